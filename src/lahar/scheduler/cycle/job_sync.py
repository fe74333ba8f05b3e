"""When a job changes, updates its entry in the pending queue, its charges and its placeholders."""

from dataclasses import dataclass

from lahar.api.timers import Timers
from lahar.cluster.intake.objects import Intake
from lahar.cluster.model.job import Job
from lahar.cluster.model.task import FOREVER
from lahar.scheduler.actions.action import Action
from lahar.scheduler.binding.dispatch import Dispatcher
from lahar.scheduler.binding.nominations import Nominations
from lahar.scheduler.cycle.commit import Committer
from lahar.scheduler.cycle.partly_bound import PartlyBound
from lahar.scheduler.cycle.placeholders import Placeholders
from lahar.scheduler.framework.wait import STOPPED, Cause
from lahar.scheduler.holds.table import Holds
from lahar.scheduler.queueing.charges import Charges
from lahar.scheduler.queueing.equivalence import EquivalenceClass, equivalence_key
from lahar.scheduler.queueing.pending import PendingQueue
from lahar.scheduler.search.session import Session
from lahar.scheduler.status.groups import Reporter, phase_of

_TRANSIENT = (Cause.PODS, Cause.STARTING, Cause.EVICTING)
HOPELESS = (Cause.NEVER, *STOPPED)
"""A job that waits for one of these is charged to no one."""


@dataclass(eq=False)
class JobSync:
    session: Session
    intake: Intake
    pending: PendingQueue
    holds: Holds
    charges: Charges
    committer: Committer
    timers: Timers
    nominations: Nominations
    dispatcher: Dispatcher
    reporter: Reporter
    actions: list[Action]

    def __post_init__(self) -> None:
        session = self.session
        self._reclaims = any(each.endswith("reclaim") for each in session.policy.config.actions)
        self._keyed = [
            each
            for each in self.actions
            if type(each).equivalence_key is not Action.equivalence_key
        ]
        self._partly_bound = PartlyBound(session.policy, self.committer, self.timers)
        self._placeholders = Placeholders(
            session, self.intake.pods, self.pending, self.committer, self.nominations
        )

    def sync(self, job: Job, now: float) -> None:
        if job.group is None or not self.intake.is_ours(job):
            self._forget(job)
            return
        job.phase = phase_of(job)
        policy = self.session.policy
        started = policy.started(job)
        self._placeholders.update(job, now, started=started)
        self.reporter.note(job)
        nomination = self.nominations.by_job.get(job)
        partly_bound = self._partly_bound.watch(job, now) and not started
        if not (job.pending or nomination or (not started and job.phase != "Completed")):
            if job in self.pending.places:
                self._dequeue(job)
            # A job that runs with just what it declared leaves nothing to charge.
            if job.ready and job.allocated == job.min_resources:
                self.charges.remove(job)
            else:
                self.charge(job, None)
            return
        urgency: float | None = nomination.serial if nomination else None
        # After a restart, the room of dependent tasks must be kept again before all else.
        if urgency is None and (partly_bound or (started and job.dependents_lacking())):
            urgency = FOREVER
        if urgency is None and job.top and not started:
            urgency = FOREVER
        alone = urgency is not None or job in self.dispatcher.refusals
        before = self.pending.class_of(job)
        key = equivalence_key(job, policy, alone=alone)
        for action in self._keyed:
            key = (key, action.equivalence_key(job))
        equivalents = self.pending.add(job, key, urgency)
        if before is not equivalents or self.holds.is_outdated(job):
            self.holds.remove(job)
        if equivalents.may_hold:
            self.holds.add(job)
        self.charge(job, equivalents)

    def charge(self, job: Job, equivalents: EquivalenceClass | None) -> None:
        reason = equivalents.reason if equivalents else None
        feasible = reason is None or reason.cause not in HOPELESS
        if equivalents and reason is None and self._reclaims:
            # A job that can never start must not raise its queue's share, which causes evictions.
            for demand in self.session.iter_demands(job) if equivalents.feasible is None else ():
                equivalents.feasible = self.session.could_ever_start(demand)
                if equivalents.feasible:
                    break
            feasible = equivalents.feasible is not False
        blocked = (
            reason is not None and reason.cause not in _TRANSIENT
        ) or job.stalled_at is not None
        nomination = self.nominations.by_job.get(job)
        self.charges.update(job, feasible=feasible, blocked=blocked, nomination=nomination)

    def _dequeue(self, job: Job) -> None:
        self.holds.forget(job)
        self.pending.remove(job)
        self.timers.cancel(("attempt", job))

    def _forget(self, job: Job) -> None:
        self.committer.release(job)
        self._dequeue(job)
        self.charges.remove(job)
        self._partly_bound.forget(job)
        self._placeholders.forget(job)
        self.dispatcher.refusals.pop(job, None)
        self.reporter.forget(job)
        self.intake.discard_if_gone(job)
