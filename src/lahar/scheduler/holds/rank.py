"""The order in which waiting jobs hold room, and whose hold binds whom."""

import sys
from typing import NamedTuple

from lahar.cluster.model.job import Job
from lahar.cluster.model.task import FOREVER
from lahar.scheduler.framework.policy import Policy

IN_ORDER = sys.float_info.max
"""As `Rank.due`, puts a job after all whose waiting time is up, and lets it hold at once."""
_ABOVE_ALL_PRIORITIES = 2**32


class Rank(NamedTuple):
    """A job's position among the jobs that may hold. The lowest goes first."""

    minus_priority: int
    standing: tuple[float, ...]
    """Its account's past use. Within one `scope`, less of it counts like a higher priority."""
    due: float
    """When it begins to hold against jobs of equal priority, or `IN_ORDER`."""
    order: tuple[float, ...]
    scope: str = ""

    def is_due(self, now: float) -> bool:
        """Whether it holds against jobs of equal priority."""
        return self.due <= now or self.due == IN_ORDER

    def outranks(self, other: "Rank", now: float) -> bool:
        if self.minus_priority != other.minus_priority:
            return self.minus_priority < other.minus_priority
        if self.standing != other.standing and self.scope == other.scope:
            return self.standing < other.standing
        return self.is_due(now) and (self.due, self.order) < (other.due, other.order)

    def ends_those_above(self, other: "Rank", now: float) -> bool:
        """Whether neither this rank nor any after it outranks `other`."""
        if other.scope:
            return self.minus_priority > other.minus_priority
        return not self.outranks(other, now)


def rank_of(job: Job, policy: Policy, now: float) -> Rank:
    if job.top and policy.short_of_minimum(job):
        return Rank(-_ABOVE_ALL_PRIORITIES - job.top, (), 0.0, (job.arrival,))
    due, (standing, scope) = due_time(job, policy), policy.standing(job)
    standing = standing if due else ()
    if policy.config.holds_in_order and now < due < FOREVER:
        return Rank(-job.priority, standing, IN_ORDER, policy.job_key(job), scope)
    return Rank(-job.priority, standing, due, (job.arrival,), scope)


def due_time(job: Job, policy: Policy) -> float:
    """When the job's waiting time is up."""
    if policy.gangs and job.interrupted:
        return 0.0  # its running members are idle until it is whole
    return job.created + policy.waiting_time(job) if policy.short_of_minimum(job) else FOREVER
