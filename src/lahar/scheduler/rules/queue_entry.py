"""Stops a job that its queue does not take: from another namespace, or with too long a limit.

The webhook refuses such a Volcano Job. This covers all other workloads, and rules that are set
after a job was submitted.
"""

from collections.abc import Hashable, Sequence

from lahar.api.quantity import Resources
from lahar.api.queue_rules import NO_RULES
from lahar.cluster.model.job import Job
from lahar.cluster.model.task import Task
from lahar.cluster.state import Cluster
from lahar.scheduler.framework.hooks import Exceeded, Limit, Rule


class QueueEntry(Rule, Limit):
    def __init__(self, cluster: Cluster) -> None:
        self._queues = cluster.queues

    def update(self) -> bool:
        unrestricted = (NO_RULES.namespaces, NO_RULES.max_time_limit)
        rules = (queue.rules for queue in self._queues.by_name.values())
        return any((each.namespaces, each.max_time_limit) != unrestricted for each in rules)

    def equivalence_key(self, job: Job) -> Hashable:
        return _refusal(job)

    def exceeded(self, job: Job, tasks: Sequence[Task], amounts: Resources) -> Exceeded | None:
        return Exceeded(refusal) if (refusal := _refusal(job)) else None


def _refusal(job: Job) -> str:
    if job.queue is None or job.interrupted:
        return ""
    limits = (tasks[0].declared_limit or job.own_limit or 0 for tasks in job.pending.values())
    longest = max(limits, default=job.own_limit)
    return job.queue.rules.refusal(job.queue.name, job.namespace, longest)
