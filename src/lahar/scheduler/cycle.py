"""A cycle: take in what changed, then give turns until no job has one."""

import logging
from collections.abc import Hashable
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
from lahar.cluster.intake import Intake
from lahar.cluster.job import Job
from lahar.cluster.state import Changes
from lahar.cluster.task import FOREVER, NOWHERE, State, Task
from lahar.cluster.templates import expected_pods
from lahar.scheduler.dispatch import Dispatcher
from lahar.scheduler.enqueue import Enqueue
from lahar.scheduler.holds import Holds
from lahar.scheduler.line import Lane, Line
from lahar.scheduler.reservations import Awaiting, Reservations
from lahar.scheduler.session import Session
from lahar.scheduler.status import Reporter, phase_of
from lahar.scheduler.timers import Timers
from lahar.scheduler.turn import POD_CREATION_TIME, Blocked, Next, Turns
from lahar.scheduler.wait import Cause, Trigger, Triggers, Wait

GANG_COMPLETION_TIME = 120.0
"""How long a gang may stay partly bound before its bound pods are released."""
_WRITES_PER_STEP = 400
_TURNS_PER_STEP = 1000
_RETRY_AFTER_ERROR = 300.0
_log = logging.getLogger(__name__)

_RESHAPING: set[type[Object]] = {Node, scheduling.Queue, scheduling.HyperNode}
_TRIGGERS: dict[type[Object], Triggers] = {
    Namespace: Trigger.ROOM,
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
        reservations: Reservations,
        dispatcher: Dispatcher,
        reporter: Reporter,
    ) -> None:
        self.session = session
        self.strict = False
        """Whether an error in one job's turn is raised, instead of making that job wait."""
        self.line = Line(session.policy)
        self.holds = Holds(session, self.line, reservations)
        self.enqueue = Enqueue(session)
        self.turns = Turns(session, self.holds, self.enqueue, reservations, dispatcher)
        self._cluster = session.cluster
        self._reclaims = any(rules.reclaim for rules in self.turns.evictions.rules)
        self._intake = intake
        self._timers = timers
        self._reservations = reservations
        self._dispatcher = dispatcher
        self._reporter = reporter
        self._expected_when: dict[Job, Hashable] = {}
        self._pods_seen: dict[Job, int] = {}

    def close(self) -> None:
        """Take this configuration's counts out of the cluster."""
        self.holds.reset()
        self.enqueue.clear()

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
            self._set_may_hold(lane, not self.session.policy.started(job))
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
                self._charge(each, lane)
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
        cluster, turns = self._cluster, self.turns
        changes = cluster.changes
        if changes.kinds or changes.freed or changes.arrived:
            turns.happened |= self._take_in_events(changes, now)
        nominated = []
        while changes.jobs:
            jobs, changes.jobs = changes.jobs, {}
            for job in jobs:
                self._refresh(job, now)
                changes.jobs.pop(job, None)
                if first and job.nominated:
                    job.nominated = False
                    nominated.append(job)
        if first:
            self._share_out(now)
            for job in sorted(nominated, key=self.session.policy.job_key):
                if job in self.line.places and job not in self._reservations.by_job:
                    turns.recover(job, now)
                    self._refresh(job, now)
        if turns.happened:
            self.line.wake(turns.happened)
            turns.happened = Trigger.NONE

    def _share_out(self, now: float) -> None:
        if self.session.policy.refresh(now):
            self.holds.reset()
            self.turns.happened |= Trigger.VICTIMS | Trigger.HOLDS
        self.line.reorder_queues()

    def _take_in_events(self, changes: Changes, now: float) -> Triggers:
        cluster, happened = self._cluster, Trigger.NONE
        kinds, freed, arrived = changes.kinds, changes.freed, changes.arrived
        changes.kinds, changes.freed, changes.arrived = set(), [], []
        if not kinds.isdisjoint(_RESHAPING):
            self._reshape(resized=Node in kinds)
        for kind in kinds - _RESHAPING:
            happened |= _TRIGGERS.get(kind, Trigger.VOLUMES)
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
        self.holds.reset()
        for queue in list(cluster.queues.by_name.values()):
            cluster.queues.discard_if_unused(queue)
        cluster.queues.replant()
        cluster.nodes.epoch += 1
        for lane in self.line.lanes.values():
            lane.possible = None
            self.line.wake_lane(lane)
        for job in self.line.places:
            if resized:
                cluster.changes.jobs[job] = None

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

    def _refresh(self, job: Job, now: float) -> None:
        """Put a job that changed where it now belongs."""
        if job.group is None or not self._intake.is_ours(job):
            self._forget(job)
            return
        job.phase = phase_of(job)
        self._expect_pods(job, now)
        self._reporter.note(job)
        started = self.session.policy.started(job)
        torn = self._watch_torn(job, now, started)
        reserved = job in self._reservations.by_job
        if job.pending or reserved or (not started and job.phase != "Completed"):
            before = self.line.places.get(job)
            lane = self.line.enter(
                job, self._signature(job, torn or reserved), urgent=torn or reserved
            )
            hold = self.holds.plans.get(job)
            stale = hold is not None and job.version != hold.version
            if stale or not before or before[0] is not lane or self.holds.reranked(job):
                self.holds.withdraw(job)
            if lane.may_hold:
                self.holds.line_up(job)
            self._charge(job, lane)
        else:
            self.holds.withdraw(job)
            self.line.leave(job)
            self._timers.cancel(("turn", job))
            self._charge(job, None)

    def _forget(self, job: Job) -> None:
        self.turns.cancel(job)
        self.holds.withdraw(job)
        self.line.leave(job)
        if self.enqueue.charge(job, possible=False, blocked=False, reserved=False):
            self.turns.happened |= Trigger.ADMISSION
        for timer in ("turn", "torn"):
            self._timers.cancel((timer, job))
        for book in (self._expected_when, self._pods_seen, self._dispatcher.refusals):
            book.pop(job, None)
        self._reporter.forget(job)
        self._intake.discard_if_gone(job)

    def _charge(self, job: Job, lane: Lane | None) -> None:
        wait = lane.wait if lane else None
        possible = wait is None or wait.cause not in (Cause.NEVER, Cause.INVALID)
        if lane and wait is None and self._reclaims:
            # Nobody may be evicted for a share that is swollen by a job that can never start.
            if lane.possible is None and (demands := self.session.demands(job)):
                lane.possible = any(map(self.turns.could_ever_start, demands))
            possible = lane.possible is not False
        blocked = wait is not None and wait.cause not in (
            Cause.PODS,
            Cause.STARTING,
            Cause.EVICTING,
        )
        if self.enqueue.charge(
            job,
            possible=possible,
            blocked=blocked or job.stalled_at is not None,
            reserved=job in self._reservations.by_job,
        ):
            self.turns.happened |= Trigger.ADMISSION

    def _expect_pods(self, job: Job, now: float) -> None:
        """Stand in for a Job's gang while it has too few pods to be judged by."""
        if job.owner is None and not job.expected:
            return
        pods, session = self._intake.pods, self.session
        reservation = self._reservations.by_job.get(job)
        if reservation and reservation.awaiting is Awaiting.PODS and job.expected:
            if self._pods_seen.get(job) != len(job.tasks):
                reservation.until = now + POD_CREATION_TIME
            self._pods_seen[job] = len(job.tasks)
        if job.stalled_at != len(job.tasks):
            job.stalled_at = None
        needed = not (
            job.stalled_at is not None
            or session.policy.started(job)
            or (job.states[State.PENDING] and session.selector.has_gang(job))
        )
        others = len(job.tasks) - job.states[State.PENDING]
        circumstances = (needed, job.ready, others, job.owner_version)
        if self._expected_when.get(job) == circumstances:
            return
        self._expected_when[job] = circumstances
        for task in list(job.expected.values()):
            pods.withdraw(task)
        if needed:
            if reservation:
                self.turns.cancel(job)
            for pod in expected_pods(self._cluster, job):
                pods.enter(Task(pod, pods.shapes.of(pod), expected=True), job, now)

    def _watch_torn(self, job: Job, now: float, started: bool) -> bool:
        """A gang that was only partly bound is completed before all else, or released."""
        torn = not started and job.phase == "Inqueue" and job.states[State.PLACED] > 0
        torn = torn and not job.states[State.SUCCEEDED] and job.states[State.PENDING] > 0
        if not torn:
            self._timers.cancel(("torn", job))
        elif ("torn", job) not in self._timers:
            release_at = now + GANG_COMPLETION_TIME
            self._timers.set(("torn", job), release_at, partial(self._release, job, release_at))
        return torn

    def _release(self, job: Job, now: float) -> None:
        self.turns.cancel(job)
        message = (
            f"Pod is evicted, because the rest of its gang could not be bound within "
            f"{GANG_COMPLETION_TIME:.0f} seconds"
        )
        self._dispatcher.evict([task for task in job.placed() if task.confirmed], message, now)
        self._cluster.changes.jobs[job] = None

    def _signature(self, job: Job, urgent: bool) -> Hashable:
        """Jobs with equal signatures fare alike in a turn, their time limits aside."""
        kinds = tuple(
            (kind, len(tasks), tasks[0].pod.spec.preemption_policy)
            for kind, tasks in job.pending.items()
            if kind.expected == bool(job.expected)
        )
        alone = urgent or job.ready or job.fault or job in self._dispatcher.refusals or not kinds
        spec = job.spec
        return (
            alone and (job, urgent, job.ready, job.fault, job.version),
            (job.queue, job.priority, spec.priority_class_name, job.admitted, job.waiting_time),
            (spec.min_member, tuple(spec.min_task_member.items()), spec.network_topology),
            (tuple(job.min_resources.items()), job.key.partition("/")[0], job.was_evicted),
            len(spec.sub_group_policy) and job.version,
            kinds,
        )
