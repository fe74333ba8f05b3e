"""One seed: a random cluster meets a storm, is edited in calm, drains, and is taken apart."""

import math
from functools import partial
from random import Random
from weakref import proxy

from lahar.api.core import Node, ResourceQuota
from lahar.api.cron import CronJob
from lahar.api.devices import DEVICE_KINDS
from lahar.api.pod import Pod
from lahar.api.reservation import Reservation
from lahar.api.scheduling import HyperNode, PodGroup, Queue
from lahar.controllers.manager import Controllers
from lahar.scheduler.engine import Scheduler
from lahar.sim.inputs.script import RUN_FOR
from tests.builders import cluster, job
from tests.faults import administration, devices, load, standstill
from tests.faults.audit import Audit, AuditedLink
from tests.faults.clusters import LEAVES, random_cluster
from tests.faults.configs import random_config, random_state, with_hold_arguments
from tests.faults.edits import edit_cron_job, edit_group, edit_job, edits_for
from tests.faults.feasibility import check_nothing_feasible_waits
from tests.faults.features import Feature, random_features
from tests.faults.leaks import check_nothing_is_kept
from tests.faults.link import FAIR, random_weather
from tests.faults.promises import require
from tests.faults.upsets import OWNERS, upsets_for
from tests.faults.user import User
from tests.faults.workloads import LAST_INPUT, random_workloads

FIRST_ADMINISTERED = 1_000_000
"""From this seed on, there are reservations, rules on queues, fair share and job control too."""
FIRST_WITH_DEVICES = 2_000_000
"""From this seed on, pods have claims of devices, and one seed in three is administered."""
FIRST_WITH_LOAD = 3_000_000
"""From this seed on, nodes have a measured load and revocable zones in place of devices."""
VETOED = {"j0-w-1", "j0-1", "j1-m-0", "j2-w-2"}
_STORM_ENDS = LAST_INPUT + 50
_VETOES_END = 400
"""After any torn gang's time is up."""
_STILL_AFTER = 320
"""Longer than any pause after a refusal, and than any pod's run."""
_PAST_WAITING_TIME = 20_000
"""A waiting job may have a timer for the default of 4 hours."""
_UNUSED_CONFIG = "actions: allocate"
"""For the simulation's own scheduler, which the link replaces."""
_DETAILS = ("node", "message", "patch")


class Trial:
    """`log` is called with a line for each write and each upset. The seed draws what is None."""

    def __init__(self, seed, *, validate=True, weather=None, features=None, log=None):
        self.has_load = seed >= FIRST_WITH_LOAD
        self.has_devices = FIRST_WITH_DEVICES <= seed < FIRST_WITH_LOAD
        self.is_administered = seed >= FIRST_ADMINISTERED and (
            seed < FIRST_WITH_DEVICES or seed % 3 == 0
        )
        rng = self.rng = Random(seed)
        self._calm = rng.random() < 0.3
        """It has no storm to speak of. Its work never ends, and is edited all the more."""
        self._weather, self._log = weather or (FAIR if self._calm else None), log
        self.features = random_features(rng) if features is None else features
        # Few pods are evicted unless ever more urgent jobs arrive at a small cluster.
        contested = self._calm or rng.random() < 0.55
        self.objects = random_cluster(rng, self.features, contested=contested)
        endless = 1 if self._calm else rng.choice([0, 0.3, 0.7])
        self.submissions = random_workloads(rng, self.features, endless, contested=contested)
        for _, manifests in self.submissions if self.is_administered else ():
            administration.with_users(manifests, rng)
        if self.has_devices:
            self.objects = devices.with_devices(self.objects, rng)
            for _, manifests in self.submissions:
                devices.with_claims(manifests, rng)
        for _, manifests in self.submissions if self.has_load else ():
            load.with_marks(manifests, rng)
        # From a generator of their own, which leaves what the seed draws otherwise as it is.
        self._hold_rng = Random(f"holds {seed}")
        self._state = random_state(self._hold_rng)
        self.config = self._random_config()
        self._options = {
            "write_status": rng.random() < (0.6 if self._calm else 0.2),
            "validate": validate,
        }
        self.vetoed = VETOED if rng.random() < 0.15 else set()
        """Pods whose every bind is refused, for longer than their gang may stay torn."""
        self._simulation = cluster(*self.objects, config=_UNUSED_CONFIG, link=self._link).simulation
        self.store, self.clock = self._simulation.store, self._simulation.clock
        self.controllers, self.scheduler = self.links = self._simulation.links
        self.audit = Audit(self.store, self.clock)
        self.user = User(self._simulation, rng, self.features, self.tell)
        self._edits = edits_for(self.features) + administration.CHANGES * self.is_administered
        self._upsets = [*upsets_for(self.features), self.reload_configuration]
        self._upsets += devices.CHANGES * 2 * self.has_devices + load.CHANGES * 3 * self.has_load

    def run(self):
        self._weather_the_storm()
        self._edit_in_calm()
        self._drain()
        self._take_apart()
        return self

    def run_for(self, seconds):
        self._simulation.run(self.clock.elapsed + seconds, self.audit.gangs.check)
        self.audit.gangs.check()

    def reload_configuration(self, user):
        self.config = self._random_config()
        self.tell(f"  {self.config}")
        self.scheduler.decider.configure(self.config)
        self.scheduler.wake()

    def tell(self, text, write=None):
        if self._log:
            if write:
                detail = next((getattr(write, f) for f in _DETAILS if hasattr(write, f)), "")
                kind, _, name, uid = write.target
                text += f" {type(write).__name__} {kind.__name__} {name} {uid[-3:]} {detail}"
            self._log(f"{self.clock.elapsed:7g} {text}")

    def _random_config(self):
        config = random_config(self.rng, self.features)
        if self.is_administered:
            config = administration.with_administration(config, self.rng)
        if self.has_load:
            config = load.with_plugins(config, self.rng)
        return with_hold_arguments(config, self._hold_rng) if self._state else config

    def _weather_the_storm(self):
        rng, start = self.rng, self.clock.start
        if self.is_administered:
            for change in rng.choices(administration.SET_UP, k=rng.randint(1, 4)):
                self.clock.at(start, partial(self._change, change))
            for change in rng.choices(administration.CHANGES, k=rng.randint(0, 3)):
                self.clock.at(start + rng.randint(0, LAST_INPUT), partial(self._change, change))
        for at, manifests in self.submissions:
            self.clock.at(start + at, partial(self.user.submit, *manifests))
        changes = rng.choices(self._upsets, k=rng.choice([0, 1, 3, 5]))
        changes += rng.choices(self._edits, k=rng.choice([0, 1, 3]))
        changes += [edit_cron_job] * rng.randint(0, 1) * (Feature.CRON in self.features)
        for change in changes:
            # Most go wrong just when something else is happening.
            near = rng.choice([0, 10, 25, 40, rng.randint(0, LAST_INPUT)]) + rng.randint(0, 5)
            self.clock.at(start + near, partial(self._change, change))
        self.run_for(_STORM_ENDS)
        for link in self.links:
            link.weather = FAIR
        for entry in self.user.all(CronJob):
            self.user.edit(entry, {"spec": {"suspend": True}})
        self.run_for(_VETOES_END - _STORM_ENDS)
        self.vetoed = set()

    def _edit_in_calm(self):
        """With nothing else happening, no later event makes up for a wake-up that is lost."""
        self._come_to_rest()
        for _ in range(6 if self._calm else 1):
            if not self.user.all(Pod, lambda pod: not pod.finished):
                break
            self._change(
                self.rng.choice(
                    self.rng.choice([[edit_group, edit_job], self._edits, self._upsets])
                )
            )
            for entry in self.user.all(CronJob):
                self.user.edit(entry, {"spec": {"suspend": True}})
            held = self._come_to_rest()
            if self.rng.random() < 0.7:
                standstill.check_a_restart_changes_nothing(self, held)
                self._come_to_rest()
        if self._options["write_status"]:
            self.tell("an autoscaler adds nodes")
            standstill.check_an_autoscaler_is_called(self)

    def _drain(self):
        """Work with no end of its own is deleted, and one more Job comes for what is left."""
        self.tell("services end")
        self._delete(OWNERS[1:], lambda entry: RUN_FOR not in str(entry.manifest))
        self._delete(Pod, lambda entry: RUN_FOR not in entry.obj.metadata.annotations)
        self._come_to_rest(holds=False)
        if self.user.all(PodGroup):
            size = {"cpu": self.rng.choice([2, 4]), "gpus": self.rng.choice([1, 2])}
            self.user.submit(job("last", queue=self.rng.choice(LEAVES), run_for=10, **size))
            self._come_to_rest(holds=False)
        running = self.user.all(Pod, lambda pod: pod.spec.node_name and not pod.finished)
        require(not running, f"these pods never end: {[each.obj.key for each in running]}")

    def _take_apart(self):
        self.tell("all is deleted")
        self._delete((*OWNERS, Pod, PodGroup, Node, HyperNode, ResourceQuota, Reservation))
        self._delete(DEVICE_KINDS)
        self._delete(Queue, lambda entry: entry.obj.key in LEAVES[1:])
        self.run_for(_PAST_WAITING_TIME)
        for link in self.links:
            require(link.wake_at == math.inf, f"{type(link.decider).__name__} is never at rest")
            check_nothing_is_kept(link.decider, self.store)

    def _come_to_rest(self, *, holds=True):
        """Run until no pod changes, and check the standstill. Returns the groups that are held."""
        deadline = self.clock.now + 10 * _STILL_AFTER
        self.run_for(_STILL_AFTER)
        while (left := self._last_change + _STILL_AFTER - self.clock.now) > 0:
            require(self.clock.now < deadline, "pods keep changing with no cause")
            self.run_for(left)
        # With nothing left to end, a job can hold room only until a reservation is over.
        holds = holds or bool(self.user.all(Reservation))
        held = standstill.held_groups(self) if holds and self.config.holds else set()
        standstill.check_automatic_groups(self.store)
        self.audit.jobs.check_dependent_tasks()
        devices.check_no_device_leaks(self.store)
        check_nothing_feasible_waits(self, held)
        return held

    @property
    def _last_change(self):
        return max(self.audit.last_change, self.user.busy_until)

    def _link(self, decider, store, server):
        trial = proxy(self)  # or the search for leaks would reach all that the audit keeps

        def tell(group):
            trial._simulation.tell_controllers(group)

        def successor():
            if isinstance(decider, Scheduler):
                scheduler = Scheduler(self.config, tell_controllers=tell, **self._options)
                scheduler.saved_state.restore(self._state, 0)
                return scheduler
            return Controllers(write_status=self._options["write_status"])

        weather = self._weather or random_weather(self.rng)
        options = {"rng": self.rng, "weather": weather, "successor": successor}
        return AuditedLink(self, successor(), store, server, **options)

    def _change(self, change):
        self.tell(change.__name__.replace("_", " "))
        change(self.user)

    def _delete(self, kinds, wanted=lambda entry: True):
        for entry in filter(wanted, self.user.all(kinds)):
            self.store.delete(entry)


def replay_command(seed):
    return f"python -m tests.faults --replay {seed}"
