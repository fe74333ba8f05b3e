"""A cycle: take in what changed, then give turns until no job has one."""

import logging
from functools import cache, partial

from lahar.api import batch, scheduling
from lahar.api.core import (
    Namespace,
    Node,
    PodDisruptionBudget,
    PriorityClass,
    ResourceQuota,
    RuntimeClass,
)
from lahar.api.meta import Object
from lahar.api.pod import Pod
from lahar.cluster.intake.objects import Intake
from lahar.cluster.model.job import Job
from lahar.cluster.model.task import FOREVER, NOWHERE, Task
from lahar.cluster.state import Changes
from lahar.scheduler.actions.enqueue import Enqueue
from lahar.scheduler.actions.evict import Evictions
from lahar.scheduler.binding.dispatch import Dispatcher
from lahar.scheduler.binding.nominations import Nominations
from lahar.scheduler.cycle.attempt import Turns
from lahar.scheduler.cycle.commit import Starter
from lahar.scheduler.cycle.job_sync import Roster
from lahar.scheduler.framework.timers import Timers
from lahar.scheduler.framework.wait import Blocked, Cause, Next, Trigger, Triggers, Wait
from lahar.scheduler.holds.table import Holds
from lahar.scheduler.queueing.pending import Lane, Line
from lahar.scheduler.search.session import Session
from lahar.scheduler.status.groups import Reporter

_WRITES_PER_STEP = 400
_TURNS_PER_STEP = 1000
_RETRY_AFTER_ERROR = 300.0
_log = logging.getLogger(__name__)

_RESHAPING: set[type[Object]] = {Node, scheduling.Queue, scheduling.HyperNode}
_TRIGGERS: dict[type[Object], Triggers] = {
    Namespace: Trigger.ROOM,
    Pod: Trigger.ROOM,  # another scheduler's nomination
    scheduling.PodGroup: Trigger.ROOM | Trigger.VICTIMS | Trigger.HOLDS | Trigger.ADMISSION,
    PodDisruptionBudget: Trigger.VICTIMS,
    PriorityClass: Trigger.VICTIMS,
    ResourceQuota: Trigger.ADMISSION,
    RuntimeClass: Trigger.NONE,
    batch.Job: Trigger.NONE,
}


class Cycle:
    def __init__(
        self,
        session: Session,
        intake: Intake,
        timers: Timers,
        nominations: Nominations,
        dispatcher: Dispatcher,
        reporter: Reporter,
    ) -> None:
        self.session = session
        self.strict = False
        """Whether an error in one job's turn is raised, instead of making that job wait."""
        self.line = Line(session.policy)
        self.holds = Holds(session, self.line, nominations)
        self.enqueue = Enqueue(session)
        evictions = Evictions(session)
        self._starter = Starter(session, self.line, self.holds, evictions, nominations, dispatcher)
        self.turns = Turns(
            session, self.holds, self.enqueue, evictions, self._starter, nominations, dispatcher
        )
        parts = (session, intake, self.line, self.holds, self.enqueue, self._starter)
        self._roster = Roster(*parts, timers, nominations, dispatcher, reporter)
        self.prebinder = dispatcher.prebinder
        self._cluster = session.cluster
        self._timers = timers
        self.nominations = nominations
        self._dispatcher = dispatcher
        self._reporter = reporter

    def close(self) -> None:
        """Take this configuration's counts out of the cluster."""
        self.holds.reset()
        self.enqueue.clear()
        self._timers.cancel_all("turn", "torn", "overrun", "cooldown")

    def run(self, now: float) -> bool:
        """Returns whether turns are left: a long cycle is cut so that watches are served."""
        self._timers.fire(now)
        self._take_in(now, first=True)
        for _ in range(_TURNS_PER_STEP):
            due = self.line.next()
            if due is None or len(self._dispatcher.writes) >= _WRITES_PER_STEP:
                break
            job, lent = due
            lane = self.line.places[job][0]
            self._follow(job, lane, self._take_turn(job, lane, now, lent=lent), now, lent=lent)
            self._take_in(now)
        self.holds.enforce()
        return self.line.next() is not None

    def _take_turn(self, job: Job, lane: Lane, now: float, *, lent: bool) -> Next | Blocked:
        try:
            return self.turns.take(job, lane, now, lent=lent)
        except Exception as error:
            # A plugin that chokes on one job must not stop the rest of the cluster.
            if self.strict:
                raise
            _log.exception("Scheduling %s failed", job.key)
            self.session.txn.rollback()
            wait = Wait(Cause.INVALID, f"scheduling it failed with {type(error).__name__}: {error}")
            return Blocked(wait, Trigger.NONE, until=now + _RETRY_AFTER_ERROR)

    def _follow(
        self, job: Job, lane: Lane, outcome: Next | Blocked, now: float, *, lent: bool
    ) -> None:
        if outcome is Next.PROGRESS:
            self._cluster.changes.jobs[job] = None
            self.line.wake_lane(lane)
        elif isinstance(outcome, Next):
            self._set_may_hold(lane, self.session.policy.short_of_minimum(job))
            self.line.defer(job)
        else:
            self._block(job, lane, outcome, now, lent=lent)

    def _block(self, job: Job, lane: Lane, blocked: Blocked, now: float, *, lent: bool) -> None:
        before, lane.wait = lane.wait, blocked.wait
        self._set_may_hold(lane, blocked.may_hold)
        if blocked.triggers & (Trigger.PLACEMENT | Trigger.VOLUMES):
            self.holds.hope(lane)
        if before is None or (before.cause is Cause.NEVER) != (blocked.wait.cause is Cause.NEVER):
            for each in lane.jobs:
                self._roster.charge(each, lane)
            if before is not None or blocked.wait.cause is Cause.NEVER:
                self._share_out(now)
        if before != blocked.wait and (before is None or before.summary != blocked.wait.summary):
            self._reporter.note_cause(lane.jobs)
        if blocked.until < FOREVER:
            self._timers.set(("turn", job), blocked.until, partial(self.line.wake_job, job))
        held = blocked.triggers & Trigger.HOLDS
        if not (held and self.line.pass_on(job, blocked.gap, self.holds.plans, lent=lent)):
            self.line.sleep(lane, blocked.triggers)

    def _set_may_hold(self, lane: Lane, may_hold: bool) -> None:
        if lane.may_hold != may_hold:
            lane.may_hold = may_hold
            for job in lane.jobs:
                (self.holds.line_up if may_hold else self.holds.withdraw)(job)

    def _take_in(self, now: float, *, first: bool = False) -> None:
        cluster, line = self._cluster, self.line
        changes = cluster.changes
        if changes.kinds or changes.freed or changes.arrived:
            line.happened |= self._take_in_events(changes, now)
        nominated = []
        while changes.jobs:
            jobs, changes.jobs = changes.jobs, {}
            for job in jobs:
                self._roster.refresh(job, now)
                changes.jobs.pop(job, None)
                if first and job.nominated:
                    job.nominated = False
                    nominated.append(job)
        if cluster.usable.tolerations_changed:
            cluster.usable.tolerations_changed = False
            self.holds.reset()
            line.happened |= Trigger.ROOM
        if first:
            self._share_out(now)
            for job in sorted(nominated, key=self.session.policy.job_key):
                if job in self.line.places and job not in self.nominations.by_job:
                    self._starter.recover(job, now)
                    self._roster.refresh(job, now)
        if line.happened:
            line.wake(line.happened)
            line.happened = Trigger.NONE

    def _share_out(self, now: float) -> None:
        if self.session.refresh(now):
            self.holds.reset()
            self.line.happened |= Trigger.VICTIMS | Trigger.HOLDS
        self.line.reorder_queues()

    def _take_in_events(self, changes: Changes, now: float) -> Triggers:
        cluster, happened = self._cluster, Trigger.NONE
        kinds, freed, arrived = changes.kinds, changes.freed, changes.arrived
        changes.kinds, changes.freed, changes.arrived = set(), [], []
        if not kinds.isdisjoint(_RESHAPING):
            self._reshape(resized=Node in kinds)
        for kind in kinds - _RESHAPING:
            happened |= _TRIGGERS.get(kind, Trigger.VOLUMES)
        if Pod in kinds or scheduling.PodGroup in kinds:
            self.holds.reset()
        if freed:
            happened |= Trigger.ROOM
            self.holds.note_freed(freed, now)
            rows = list({each.row for each in freed})
            most_idle = cache(lambda name: int(cluster.nodes.idle[name][rows].max()))
            self.line.wake_for(most_idle)
            happened |= Trigger.IDLE if cluster.overrun else Trigger.NONE
            cluster.recycle_rows(set(rows))
            self.line.reorder_queues()
        if arrived:
            happened |= Trigger.PLACEMENT | Trigger.VICTIMS
            self.holds.note_placed({task.row for task in arrived if not task.planned}, None)
            for task in arrived:
                self._watch(task, now)
        return happened

    def _reshape(self, *, resized: bool) -> None:
        """Nodes, queues or topology changed, so nothing that was known of a waiting job stands."""
        cluster = self._cluster
        cluster.nodes.epoch += 1
        self.holds.reset()
        for queue in list(cluster.queues.by_name.values()):
            cluster.queues.discard_if_unused(queue)
        cluster.queues.replant()
        for lane in self.line.lanes.values():
            lane.possible = None
            self.line.wake_lane(lane)
        if resized:
            cluster.changes.jobs |= dict.fromkeys(self.line.places)

    def _watch(self, task: Task, now: float) -> None:
        """Set the times at which a running task becomes evictable."""
        if task.lenders and task.row != NOWHERE and task.limit < FOREVER:
            self._timers.set(
                ("overrun", task.key), task.started + task.limit, partial(self._overrun, task)
            )
        if (
            self.turns.evictions.rules
            and (until := self.session.policy.protected_until(task)) > now
        ):
            self._timers.set(
                ("cooldown", task.key), until, partial(self.line.wake, Trigger.VICTIMS)
            )

    def _overrun(self, task: Task) -> None:
        if task.row != NOWHERE:
            self._cluster.overrun[task] = None
            self.line.wake(Trigger.ROOM | Trigger.IDLE)
