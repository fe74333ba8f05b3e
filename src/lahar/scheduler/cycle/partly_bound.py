"""Evicts a gang that a crash or a refused bind left partly bound, unless it completes in time."""

from functools import partial

from lahar.api.meta import seconds
from lahar.api.timers import Timers
from lahar.cluster.model.job import Job
from lahar.cluster.model.task import PENDING, PLACED, SUCCEEDED
from lahar.scheduler.cycle.commit import Committer
from lahar.scheduler.framework.policy import Policy

GANG_COMPLETION_TIME = 120.0
"""How long a gang may stay partly bound after its last bind, before it is evicted."""
_LONGEST_FAILOVER = 600.0


class PartlyBound:
    def __init__(self, policy: Policy, committer: Committer, timers: Timers) -> None:
        self._policy = policy
        self._committer = committer
        self._timers = timers

    def watch(self, job: Job, now: float) -> bool:
        """Set or cancel the job's deadline. Returns whether it has members placed and waiting."""
        if job.phase != "Inqueue" and job.partly_bound is None:
            return False
        states = job.states
        begun = job.phase == "Inqueue" and states[PLACED] and not states[SUCCEEDED]
        # Pods created with `nodeName` set, with no member pending, are not a gang being bound.
        begun = begun and bool(job.placed_at or states[PENDING] or job.owner)
        # Only the binds that the API server shows count: the rest may be refused again and again.
        at_risk = begun and job.bound and self._policy.gangs
        if not at_risk or (not job.placed_at and job.partly_bound is None and _has_run(job, now)):
            self.forget(job)
        else:
            if job.partly_bound is None or job.bound > job.partly_bound[0]:
                job.partly_bound = (job.bound, now)
            deadline = job.partly_bound[1] + GANG_COMPLETION_TIME
            self._timers.set(("partly bound", job), deadline, partial(self._release, job, deadline))
        return bool(begun and states[PENDING])

    def forget(self, job: Job) -> None:
        if job.partly_bound:
            self._timers.cancel(("partly bound", job))
            job.partly_bound = None

    def _release(self, job: Job, now: float) -> None:
        job.partly_bound = None
        why = f"the rest of its gang could not be bound within {GANG_COMPLETION_TIME:.0f} seconds"
        self._committer.evict_all(job, why, now)


def _has_run(job: Job, now: float) -> bool:
    """Whether a gang found partly bound had been running, and was not cut short by a crash: its
    members have run for long, or the pods that it lacks are replacements for members."""
    last_start = max((task.started for task in job.placed()), default=now)
    waiting = (task.pod.metadata for tasks in job.pending.values() for task in tasks)
    younger = [seconds(meta.creation_timestamp) > last_start for meta in waiting]
    replaced = any(younger) and (all(younger) or job.ready + sum(younger) >= job.spec.min_member)
    return replaced or now - last_start > _LONGEST_FAILOVER
