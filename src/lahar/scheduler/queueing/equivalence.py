"""Equivalence classes: waiting jobs so alike that one scheduling attempt decides for all."""

from bisect import bisect_left
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from lahar.api.quantity import Resources
from lahar.cluster.model.job import Job
from lahar.cluster.model.queues import Queue
from lahar.cluster.model.task import FOREVER
from lahar.scheduler.framework.hints import Hint
from lahar.scheduler.framework.policy import Policy
from lahar.scheduler.framework.wait import LoanTime, Reason

JobKey = tuple[float, ...]
"""A job's place in its queue; lower goes first."""


@dataclass(slots=True, eq=False)
class EquivalenceClass:
    """Waiting jobs, in queue order, that differ only in how long they will run."""

    key: Hashable
    queue: Queue
    priority: int
    urgent: bool
    """Its one job is nominated, partly bound or on top, and goes before those of every queue."""
    job_keys: list[JobKey] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)
    limits: list[float] = field(default_factory=list)
    predictions: list[float] = field(default_factory=list)
    """With `limits`, the two parts of each job's `LoanTime`."""
    reason: Reason | None = None
    """Why its last attempt failed."""
    rival: "EquivalenceClass | None" = None
    """The class that would have evicted it at once, if that is the reason."""
    feasible: bool | None = None
    """Whether an empty cluster would take its jobs, once that is known."""
    amounts: Resources | None = None
    """What one of its jobs needs to start, if there is only one way to start it."""
    loan_time: LoanTime | None = None
    """If holds block its first job, the longest that could then be backfilled."""
    hints: tuple[Hint, ...] = ()
    """Those of its jobs that were attempted since it last woke, until it sleeps on them all."""
    may_hold: bool = False
    over_share: bool = False
    """Whether its next attempt may go beyond its queue's fair share."""
    generation: int = 0
    """Changes whenever it is requeued or put to sleep, which invalidates its older heap entries."""

    def waits_for(self, other: "EquivalenceClass") -> bool:
        """Whether it waits only because `other` would evict it, or would evict its rival."""
        seen, rival = {self}, self.rival
        while rival is not None and rival is not other and rival not in seen:
            seen.add(rival)
            rival = rival.rival
        return rival is other

    def index(self, key: JobKey) -> int:
        return bisect_left(self.job_keys, key)

    def loan_time_at(self, index: int) -> LoanTime:
        return LoanTime(self.limits[index], self.predictions[index])

    def borrowers(self, after: int, most: LoanTime) -> Iterator[int]:
        """The index of the first job from `after` whose limit, or prediction, is within `most`."""
        for times, longest in zip((self.limits, self.predictions), most, strict=True):
            if longest > 0 and min(times[after:], default=FOREVER) <= longest:
                yield next(n for n in range(after, len(times)) if times[n] <= longest)


def equivalence_key(job: Job, policy: Policy, *, alone: bool) -> Hashable:
    """Everything that an attempt reads from a job. With `alone`, the key is unique to the job."""
    classes = job.pending_classes()
    alone = alone or bool(job.ready or job.fault or job.dependent_minimums or job.interrupted)
    alone = alone or job.has_ended
    # With no pending pods to compare, the reason for its wait is its own.
    alone = alone or (not classes and bool(job.tasks or job.owner or job.pods_gone))
    standing = (job.queue, job.priority, job.admitted, job.was_evicted, job.pods_gone, job.on_hold)
    if alone:
        # The versions cover its spec and its pods.
        own = (job, job.ready, job.fault, job.has_ended, job.version, job.owner_version, *classes)
        return own, standing, policy.equivalence_key(job)
    pods: list[Hashable] = []
    for each in classes:
        for part, tasks in job.interchangeable(each).items():
            pods += part, len(tasks)
    spec = job.spec
    return (
        standing,
        (spec.priority_class_name, job.waiting_time, job.is_service),
        (spec.min_member, tuple(spec.min_task_member.items()), spec.network_topology),
        (tuple((spec.min_resources or {}).items()), job.namespace),
        bool(spec.sub_group_policy) and (job, job.version),
        tuple(pods),
        policy.equivalence_key(job),
    )
