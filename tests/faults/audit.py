"""Holds each write against what the API server really has, not against what a decider believes."""

from lahar.api.pod import Pod
from lahar.api.scheduling import PodGroup
from lahar.api.writes import Bind, Delete, Event, Evict, Failure, Refusal
from lahar.scheduler.engine import Scheduler
from tests.faults import devices
from tests.faults.bookings import Bookings, Sight, group_key
from tests.faults.gangs import Gangs
from tests.faults.jobs import Jobs
from tests.faults.link import FaultyLink
from tests.faults.promises import require

_LONGEST_BACKOFF = 60
_MOST_TURNS = 60
"""In one instant."""


class Audit:
    def __init__(self, store, clock):
        self.bookings, self.gangs, self.jobs = (
            Bookings(store),
            Gangs(store, clock),
            Jobs(store),
        )
        self.applied = []
        """The writes that the API server has accepted, but for Events."""
        self.populated = set()
        """The uids of the groups that have had a pod bound."""
        self.last_change = clock.now
        """Of any pod."""
        self._store, self._clock = store, clock
        store.watch(Pod, self._pod_changed)

    def _pod_changed(self, entry):
        self.last_change = self._clock.now
        group = self._store.table(PodGroup).get(group_key(entry.obj))
        if group and entry.obj.spec.node_name:
            self.populated.add(group.obj.metadata.uid)


class AuditedLink(FaultyLink):
    def __init__(self, trial, *arguments, **options):
        self._trial, self._turns, self._sights, self._sent_at = trial, 0, {}, {}
        self._resent = set()
        super().__init__(*arguments, **options)

    def step(self, now):
        self._turns = self._turns + 1 if now == self.now else 0
        require(self._turns < _MOST_TURNS, f"{type(self.decider).__name__} spins")
        return super().step(now)

    def crash(self, outage=0):
        super().crash(outage)
        self._trial.tell(f"{type(self.decider).__name__} crashes for {outage}s")
        if isinstance(self.decider, Scheduler):
            self._trial.audit.gangs.restart_time(self.steps_from)

    def carry_out(self, write, now):
        # A bind that is sent again still rests on what was known the first time.
        if type(write) is Bind and write in self._sights:
            self._resent.add(write)
        elif type(write) is Bind:
            self._sights[write], self._sent_at[write] = self._sight(write), now
        if type(write) is not Event:
            self._trial.tell("sent", write)
        super().carry_out(write, now)

    def apply(self, write, fate):
        trial, audit = self._trial, self._trial.audit
        if type(write) in (Evict, Delete) and fate in ("fine", "unanswered"):
            audit.jobs.removed_by_lahar(write.target.uid)
        if type(write) is Bind and fate != "lost" and write.target.name in trial.vetoed:
            refusal = Refusal(Failure.DENIED, "a webhook refuses it")
        else:
            refusal = super().apply(write, fate)
        trial.tell(f"{fate}, {refusal.message if refusal else 'applied'}:", write)
        if refusal is None:
            audit.applied.append(write)
            devices.check_write(self._store, write)
        if type(write) is Bind and refusal is None:
            self.counts["binds"] += 1
            pod, sight = self._store.find(write.target).obj, self._sights[write]
            audit.bookings.check(pod, sight, self._sight(write))
            audit.gangs.bound(pod, sight, self._sent_at[write], resent=write in self._resent)
        elif type(write) is Evict and refusal is None:
            self.counts["evictions"] += 1
        elif type(write) is Evict:
            audit.gangs.restart_time(self.now + _LONGEST_BACKOFF)
        return refusal

    def _sight(self, bind):
        return Sight.of(self.known, bind.node, self._trial.config)
