"""Keeps each job's place in line, its charges and its stand-ins in step with the job."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial

from lahar.cluster.intake import Intake
from lahar.cluster.job import Job
from lahar.cluster.task import State, Task
from lahar.cluster.templates import expected_pods
from lahar.scheduler.dispatch import Dispatcher
from lahar.scheduler.enqueue import Enqueue
from lahar.scheduler.holds import Holds
from lahar.scheduler.line import Lane, Line
from lahar.scheduler.reservations import Awaiting, Reservations
from lahar.scheduler.session import Session
from lahar.scheduler.start import POD_CREATION_TIME, Starter
from lahar.scheduler.status import Reporter, phase_of
from lahar.scheduler.timers import Timers
from lahar.scheduler.wait import Cause, Trigger

GANG_COMPLETION_TIME = 120.0
"""How long a gang may stay partly bound after its last bind, before it is released."""
_PASSING = (Cause.PODS, Cause.STARTING, Cause.EVICTING)


@dataclass(eq=False)
class Roster:
    session: Session
    intake: Intake
    line: Line
    holds: Holds
    enqueue: Enqueue
    starter: Starter
    timers: Timers
    reservations: Reservations
    dispatcher: Dispatcher
    reporter: Reporter

    def __post_init__(self) -> None:
        self._cluster = self.session.cluster
        self._reclaims = any(
            each.endswith("reclaim") for each in self.session.policy.config.actions
        )
        self._expected_when: dict[Job, Hashable] = {}
        self._pods_seen: dict[Job, int] = {}

    def refresh(self, job: Job, now: float) -> None:
        """Put a job that changed where it now belongs."""
        if job.group is None or not self.intake.is_ours(job):
            self._forget(job)
            return
        job.phase = phase_of(job)
        self._expect_pods(job, now)
        self.reporter.note(job)
        started = self.session.policy.started(job)
        torn = self._watch_torn(job, now, started)
        reserved = job in self.reservations.by_job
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
            self.charge(job, lane)
        else:
            self.holds.withdraw(job)
            self.line.leave(job)
            self.timers.cancel(("turn", job))
            self.charge(job, None)

    def charge(self, job: Job, lane: Lane | None) -> None:
        wait = lane.wait if lane else None
        possible = wait is None or wait.cause not in (Cause.NEVER, Cause.INVALID)
        if lane and wait is None and self._reclaims:
            # Nobody may be evicted for a share that is swollen by a job that can never start.
            if lane.possible is None and (demands := self.session.demands(job)):
                lane.possible = any(map(self.session.could_ever_start, demands))
            possible = lane.possible is not False
        blocked = wait is not None and wait.cause not in _PASSING
        if self.enqueue.charge(
            job,
            possible=possible,
            blocked=blocked or job.stalled_at is not None,
            reserved=job in self.reservations.by_job,
        ):
            self.line.happened |= Trigger.ADMISSION

    def _forget(self, job: Job) -> None:
        self.starter.cancel(job)
        self.holds.withdraw(job)
        self.line.leave(job)
        if self.enqueue.charge(job, possible=False, blocked=False, reserved=False):
            self.line.happened |= Trigger.ADMISSION
        for timer in ("turn", "torn"):
            self.timers.cancel((timer, job))
        for book in (self._expected_when, self._pods_seen):
            book.pop(job, None)
        self.dispatcher.refusals.pop(job, None)
        self.reporter.forget(job)
        self.intake.discard_if_gone(job)

    def _expect_pods(self, job: Job, now: float) -> None:
        """Stand in for a Job's gang while it has too few pods to be judged by."""
        if job.owner is None and not job.expected:
            return
        pods, session = self.intake.pods, self.session
        reservation = self.reservations.by_job.get(job)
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
                self.starter.cancel(job)
            for pod in expected_pods(self._cluster, job):
                pods.enter(Task(pod, pods.shapes.of(pod), expected=True), job, now)

    def _watch_torn(self, job: Job, now: float, started: bool) -> bool:
        """A gang that was only partly bound is completed before all else, or released."""
        states = job.states
        begun = job.phase == "Inqueue" and states[State.PLACED] and not states[State.SUCCEEDED]
        # Pods that came with their nodes, and have no member waiting, were not torn by a bind.
        begun = begun and bool(job.placed_at or states[State.PENDING] or job.owner)
        # Only the binds that the API server shows count: the rest may be refused again and again.
        if not (begun and job.bound and self.session.policy.gangs):
            self.timers.cancel(("torn", job))
            job.torn = None
        else:
            if job.torn is None or job.bound > job.torn[0]:
                job.torn = (job.bound, now)
            release_at = job.torn[1] + GANG_COMPLETION_TIME
            self.timers.set(("torn", job), release_at, partial(self._release, job, release_at))
        return bool(begun and not started and states[State.PENDING])

    def _release(self, job: Job, now: float) -> None:
        self.starter.cancel(job)
        job.torn = None
        message = (
            f"Pod is evicted, because the rest of its gang could not be bound within "
            f"{GANG_COMPLETION_TIME:.0f} seconds"
        )
        withheld = self._cluster.withheld
        members = [task for task in job.placed() if task.confirmed or task in withheld]
        self.dispatcher.evict(members, message, now)
        self._cluster.changes.jobs[job] = None

    def _signature(self, job: Job, urgent: bool) -> Hashable:
        """Jobs with equal signatures fare alike in a turn, their time limits aside."""
        kinds = tuple(
            (kind, len(tasks), tasks[0].pod.spec.preemption_policy)
            for kind, tasks in job.pending.items()
            if kind.expected == bool(job.expected)
        )
        alone = urgent or job.ready or job.fault or job in self.dispatcher.refusals
        # Without a gang to place, only its own pods can say why it waits.
        alone = alone or (not kinds and bool(job.tasks or job.expected))
        spec = job.spec
        return (
            alone and (job, urgent, job.ready, job.fault, job.version),
            (job.queue, job.priority, spec.priority_class_name, job.admitted, job.waiting_time),
            (spec.min_member, tuple(spec.min_task_member.items()), spec.network_topology),
            (tuple(job.min_resources.items()), job.key.partition("/")[0], job.was_evicted),
            len(spec.sub_group_policy) and job.version,
            kinds,
        )
