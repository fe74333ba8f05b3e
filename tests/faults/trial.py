"""One seed: a random cluster goes through a storm, recovers, and is taken apart."""

import math
from functools import cache, partial
from random import Random

from lahar.api.batch import Job
from lahar.api.core import Node
from lahar.api.pod import Pod
from lahar.api.scheduling import PodGroup, Queue
from lahar.api.writes import Bind, Event, Evict, Failure, Refusal
from lahar.controllers.manager import Controllers
from lahar.scheduler.engine import Scheduler
from lahar.scheduler.framework.config import parse_config
from lahar.sim.script import DELETE_AT, RUN_FOR, SUBMIT_AT
from tests.builders import amounts, cluster, pod, queue
from tests.faults.aftermath import check_feasible_jobs_finished, check_nothing_is_kept
from tests.faults.audit import Audit, require
from tests.faults.link import FAIR, FaultyLink, Weather
from tests.faults.upsets import UPSETS
from tests.scheduler.properties.worlds import (
    LAST_INPUT,
    QUEUES,
    random_config,
    random_job,
    random_needs,
    random_nodes,
    random_queues,
    vgpu_node,
)
from tests.storage import claim_spec, storage_class

STORM_ENDS = LAST_INPUT + 50
SERVICES_END = 600
"""Work with no end of its own is deleted then, long after any torn gang's time is up."""
AT_REST = 20_000
"""Past the default waiting time, for which a waiting job may have a timer."""
VETOED = {"j0-w-1", "j0-1", "j1-m-0", "j2-w-2"}
_LONGEST_BACKOFF = 60
_CONFIGS = 120
_UNUSED_CONFIG = "actions: allocate"
"""For the simulation's own scheduler, which the link replaces."""
_MOST_TURNS = 60
"""In one instant."""


def random_weather(rng):
    """Each fault is absent from half the seeds, so that it does not hide what the others do."""

    def chance(*choices):
        return rng.choice(choices) if rng.random() < 0.5 else 0

    return Weather(
        lags=rng.choice([(0,), (0, 0, 0, 1), (0, 0, 0, 0, 8), (3,)]),
        delays=rng.choice([(0,), (0,), (0, 0, 1), (0, 0, 0, 5)]),
        denied=chance(0.05, 0.2),
        lost=chance(0.05, 0.2),
        unanswered=chance(0.05, 0.3),
        repeats=chance(0.2),
        relists=chance(0.05, 0.3),
        crashes=chance(0.05, 0.25),
        outages=(0, 0, 15),
    )


def random_objects(rng):
    endless, rules = rng.choice([0, 0.3, 0.7]), rng.choice([0, 0.3, 0.5])
    # Few pods are evicted unless ever more urgent jobs arrive at a small cluster.
    contested = rng.random() < 0.6
    objects = [random_nodes(rng, rng.randint(1, 2 if contested else 3)), random_queues(rng)]
    # Jobs preempt each other, and meet a capability, only within one queue.
    crowded = rng.random() < (0.7 if contested else 0.2)
    if crowded:
        objects[1][0] = queue("a", capability=amounts(cpu=rng.randint(5, 10)))
    for index in range(rng.randint(3, 4)):
        made = random_job(rng, f"j{index}", endless=endless, rules=rules)
        parts = [made] if isinstance(made, dict) else made
        if crowded:
            parts[0]["spec"]["queue"] = "a"
        for part in parts if contested else ():
            part["spec"]["priorityClassName"] = f"priority-{index + 1}"
            part["metadata"]["annotations"][SUBMIT_AT] = f"{6 * index}s"
            part["metadata"]["annotations"].pop(DELETE_AT, None)
        if isinstance(made, dict) and rng.random() < 0.25:
            event = rng.choice(["PodEvicted", "PodFailed"])
            made["spec"]["policies"] = [{"event": event, "action": "RestartJob"}]
        if isinstance(made, dict) and rng.random() < 0.15:
            shared = claim_spec("slow", mode="ReadWriteMany")
            made["spec"]["volumes"] = [{"mountPath": "/data", "volumeClaim": shared}]
        objects.append(made)
    objects.append(storage_class("slow", takes="4s"))
    if rules:
        objects.append(vgpu_node())
    if rng.random() < 0.2:
        at = rng.randint(0, LAST_INPUT)
        objects.append(pod("lone", run_for=20, at=at, **random_needs(rng, rules)))
    return objects


@cache
def _config(number):
    """Writing and reading YAML would otherwise take a fifth of a seed's time."""
    text = random_config(Random(number))
    if number % 2 == 0 and "preempt\n" not in text and "preempt," not in text:
        text = text.replace("backfill", "backfill, preempt")
    if number % 3 == 0:
        text = text.replace(
            "      deviceshare.", "      deviceshare.NodeLockEnable: true\n      deviceshare.", 1
        )
    return text, parse_config(text)


class _AuditedLink(FaultyLink):
    def __init__(self, trial, *arguments, **options):
        self._trial, self._turns = trial, 0
        super().__init__(*arguments, **options)

    def turn(self, now):
        self._turns = self._turns + 1 if now == self.now else 0
        require(self._turns < _MOST_TURNS, f"{type(self.decider).__name__} spins")
        return super().turn(now)

    def crash(self, outage=0):
        super().crash(outage)
        self._trial.tell(f"{type(self.decider).__name__} crashes for {outage}s")
        if isinstance(self.decider, Scheduler):
            self._trial.audit.excuse(self.steps_from)
        else:
            self._trial.audit.lose_recent_successes()

    def carry_out(self, write, now):
        if type(write) is Bind:
            self._trial.audit.decided(write, self.known)
        if type(write) is not Event:
            self._trial.tell("sent", write)
        super().carry_out(write, now)

    def apply(self, write, fate):
        trial = self._trial
        if type(write) is Bind and fate != "lost" and write.target.name in trial.vetoed:
            refusal = Refusal(Failure.DENIED, "a webhook refuses it")
        else:
            refusal = super().apply(write, fate)
        trial.tell(f"{fate}, {refusal.message if refusal else 'applied'}:", write)
        if refusal is None and type(write) in (Bind, Evict):
            self.counts["binds" if type(write) is Bind else "evictions"] += 1
        if type(write) is Bind and refusal is None:
            trial.audit.bound(write)
        elif type(write) is Evict and refusal is not None:
            trial.audit.excuse(self.now + _LONGEST_BACKOFF)
        return refusal


class Trial:
    """`log` is called with a line for each write and each upset. `weather` is random if None."""

    def __init__(self, seed, *, validate=True, weather=None, log=None):
        rng = self.rng = Random(seed)
        self._weather, self._log = weather, log
        self.objects = random_objects(rng)
        self.draw_config()
        self._options = {"narrate": rng.random() < 0.25, "validate": validate}
        self.vetoed = VETOED if rng.random() < 0.15 else set()
        """Pods whose every bind is refused, for longer than their gang may stay torn."""
        self.sim = cluster(*self.objects, config=_UNUSED_CONFIG, link=self._link)
        simulation = self.sim.simulation
        self.store, self.clock = simulation.store, simulation.clock
        self.controllers, self.scheduler = self.links = simulation.links
        self.audit = Audit(self.store, self.clock)
        for upset in rng.choices(UPSETS, k=rng.choice([0, 2, 4, 7])):
            # Most go wrong just when something else is happening.
            near = rng.choice([0, 10, 25, 40, rng.randint(0, LAST_INPUT)]) + rng.randint(0, 5)
            self.clock.at(self.clock.start + near, partial(self._upset, upset))

    def run(self):
        self._run(STORM_ENDS)
        for link in self.links:
            link.weather = FAIR
        self._run(SERVICES_END)
        self.vetoed = set()
        self._delete(Job, lambda job: _endless(job.spec.tasks[0].template["metadata"]))
        self._delete(Pod, lambda pod: RUN_FOR not in pod.metadata.annotations)
        self._rest(AT_REST)
        check_feasible_jobs_finished(self.sim, self.config)

        for kind in (Job, Pod, PodGroup, Node):
            self._delete(kind)
        self._delete(Queue, lambda queue: queue.key in QUEUES[1:])
        self._rest(2 * AT_REST)
        for link in self.links:
            check_nothing_is_kept(link.decider, self.store)
        return self

    def draw_config(self):
        self.config_text, self.config = _config(self.rng.randrange(_CONFIGS))

    def pick(self, kind, wanted=lambda obj: True):
        entries = [entry for entry in self.store.table(kind).values() if wanted(entry.obj)]
        entry = self.rng.choice(entries) if entries else None
        self.tell(f"  of {entry.obj.key if entry else 'nothing'}")
        return entry

    def later(self, action):
        self.clock.at(self.clock.now + self.rng.choice([0, 0, 2, 20]), action)

    def tell(self, text, write=None):
        if self._log:
            if write:
                detail = next((getattr(write, f) for f in _DETAILS if hasattr(write, f)), "")
                kind, _, name, uid = write.target
                text += f" {type(write).__name__} {kind.__name__} {name} {uid[-3:]} {detail}"
            self._log(f"{self.clock.elapsed:7g} {text}")

    def _link(self, decider, store, server):
        def successor():
            if isinstance(decider, Scheduler):
                return Scheduler(self.config, **self._options)
            return Controllers(narrate=self._options["narrate"])

        weather = self._weather or random_weather(self.rng)
        options = {"rng": self.rng, "weather": weather, "successor": successor}
        return _AuditedLink(self, successor(), store, server, **options)

    def _upset(self, upset):
        self.tell(upset.__name__.replace("_", " "))
        upset(self)

    def _run(self, until):
        self.sim.simulation.run(until, self.audit.check_gangs)
        self.audit.check_gangs()

    def _rest(self, until):
        self._run(until)
        for link in self.links:
            require(link.wake_at == math.inf, f"{type(link.decider).__name__}: never at rest")

    def _delete(self, kind, wanted=lambda obj: True):
        for entry in list(self.store.table(kind).values()):
            if wanted(entry.obj):
                self.store.delete(entry)


_DETAILS = ("node", "message", "patch")


def _endless(metadata):
    return RUN_FOR not in metadata.get("annotations", {})


def replay_command(seed):
    return f"python -m tests.faults --replay {seed}"
