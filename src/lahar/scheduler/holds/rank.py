"""The order in which waiting jobs hold room, and whose hold binds whom."""

import sys
from typing import NamedTuple

from lahar.cluster.model.job import Job
from lahar.cluster.model.task import FOREVER
from lahar.scheduler.framework.policy import Policy

IN_ORDER = sys.float_info.max
"""As `Rank.due`, puts a job after all whose waiting time is up, and lets it hold at once."""


class Rank(NamedTuple):
    """A job's position among the jobs that may hold. The lowest goes first."""

    minus_priority: int
    due: float
    """When it begins to hold against jobs of equal priority, or `IN_ORDER`."""
    order: tuple[float, ...]

    def outranks(self, other: "Rank", now: float) -> bool:
        return self[0] < other[0] or (self < other and (self.due <= now or self.due == IN_ORDER))


def rank_of(job: Job, policy: Policy, now: float) -> Rank:
    due = due_time(job, policy)
    if policy.config.holds_in_order and now < due < FOREVER:
        return Rank(-job.priority, IN_ORDER, policy.job_key(job))
    return Rank(-job.priority, due, (job.arrival,))


def due_time(job: Job, policy: Policy) -> float:
    """When the job's waiting time is up."""
    if policy.gangs and job.interrupted:
        return 0.0  # its running members are idle until it is whole
    return job.created + policy.waiting_time(job) if policy.short_of_minimum(job) else FOREVER
