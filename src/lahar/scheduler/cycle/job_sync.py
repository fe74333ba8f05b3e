"""Keeps each job's place in line, its charges and its stand-ins in step with the job."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial

from lahar.api.meta import seconds
from lahar.cluster.intake.objects import Intake
from lahar.cluster.model.job import Job
from lahar.cluster.model.task import State
from lahar.scheduler.actions.enqueue import Enqueue
from lahar.scheduler.binding.dispatch import Dispatcher
from lahar.scheduler.binding.nominations import Nominations
from lahar.scheduler.cycle.commit import Starter
from lahar.scheduler.cycle.placeholders import Placeholders
from lahar.scheduler.framework.timers import Timers
from lahar.scheduler.framework.wait import Cause, Trigger
from lahar.scheduler.holds.table import Holds
from lahar.scheduler.queueing.pending import Lane, Line
from lahar.scheduler.search.session import Session
from lahar.scheduler.status.groups import Reporter, phase_of

GANG_COMPLETION_TIME = 120.0
"""How long a gang may stay partly bound after its last bind, before it is released."""
_LONGEST_FAILOVER = 600.0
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
    nominations: Nominations
    dispatcher: Dispatcher
    reporter: Reporter

    def __post_init__(self) -> None:
        self._cluster = self.session.cluster
        self._reclaims = any(
            each.endswith("reclaim") for each in self.session.policy.config.actions
        )
        self._placeholders = Placeholders(
            self.session, self.intake.pods, self.line, self.starter, self.nominations
        )

    def refresh(self, job: Job, now: float) -> None:
        """Put a job that changed where it now belongs."""
        if job.group is None or not self.intake.is_ours(job):
            self._forget(job)
            return
        job.phase = phase_of(job)
        self._placeholders.update(job, now)
        self.reporter.note(job)
        started = self.session.policy.started(job)
        partly_bound = self._watch_torn(job, now, started)
        reserved = job in self.nominations.by_job
        if job.pending or reserved or (not started and job.phase != "Completed"):
            before = self.line.places.get(job)
            # After a restart, the room of dependent tasks must be kept again before all else.
            urgent = partly_bound or reserved or bool(started and job.dependents_lacking())
            lane = self.line.enter(job, self._signature(job, urgent), urgent=urgent)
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
            reserved=job in self.nominations.by_job,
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
        self._placeholders.forget(job)
        self.dispatcher.refusals.pop(job, None)
        self.reporter.forget(job)
        self.intake.discard_if_gone(job)

    def _watch_torn(self, job: Job, now: float, started: bool) -> bool:
        """A gang that was only partly bound is completed before all else, or released."""
        states = job.states
        begun = job.phase == "Inqueue" and states[State.PLACED] and not states[State.SUCCEEDED]
        # Pods that came with their nodes, and have no member waiting, were not torn by a bind.
        begun = begun and bool(job.placed_at or states[State.PENDING] or job.owner)
        # Only the binds that the API server shows count: the rest may be refused again and again.
        released = begun and job.bound and self.session.policy.gangs
        if not released or (not job.placed_at and job.partly_bound is None and _has_run(job, now)):
            self.timers.cancel(("torn", job))
            job.partly_bound = None
        else:
            if job.partly_bound is None or job.bound > job.partly_bound[0]:
                job.partly_bound = (job.bound, now)
            release_at = job.partly_bound[1] + GANG_COMPLETION_TIME
            self.timers.set(("torn", job), release_at, partial(self._release, job, release_at))
        return bool(begun and not started and states[State.PENDING])

    def _release(self, job: Job, now: float) -> None:
        self.starter.cancel(job)
        job.partly_bound = None
        message = (
            f"Pod is evicted, because the rest of its gang could not be bound within "
            f"{GANG_COMPLETION_TIME:.0f} seconds"
        )
        in_prebind = self._cluster.in_prebind
        members = [task for task in job.placed() if task.confirmed or task in in_prebind]
        self.dispatcher.evict(members, message, now)
        self._cluster.changes.jobs[job] = None

    def _signature(self, job: Job, urgent: bool) -> Hashable:
        """Jobs with equal signatures fare alike in a turn, their time limits aside."""
        task_classes = tuple(
            (task_class, len(job.pending[task_class])) for task_class in job.pending_classes()
        )
        alone = urgent or job.ready or job.fault or job in self.dispatcher.refusals
        # Without a gang to place, only its own pods can say why it waits.
        alone = alone or (not task_classes and bool(job.tasks or job.owner or job.pods_gone))
        alone = alone or job.interrupted or bool(job.dependent_minimums)
        spec = job.spec
        return (
            bool(alone) and (job, urgent, job.ready, job.fault, job.version, job.owner_version),
            (job.pods_gone, job.is_service),
            (job.queue, job.priority, spec.priority_class_name, job.admitted, job.waiting_time),
            (spec.min_member, tuple(spec.min_task_member.items()), spec.network_topology),
            (tuple(job.min_resources.items()), job.namespace, job.was_evicted),
            len(spec.sub_group_policy) and job.version,
            task_classes,
        )


def _has_run(job: Job, now: float) -> bool:
    """Whether a gang that was found partly bound is at work, rather than cut short by a crash:
    its members have run for long, or the pod that waits is a replacement for one of them."""
    last_start = max((task.started for task in job.placed()), default=now)
    waiting = (task.pod.metadata for tasks in job.pending.values() for task in tasks)
    return now - last_start > _LONGEST_FAILOVER or any(
        seconds(meta.creation_timestamp) > last_start for meta in waiting
    )
