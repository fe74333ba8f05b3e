"""Stops a job that its queue does not take: from another namespace, or with too long a limit.

The webhook refuses such a Volcano Job. This covers all other workloads, and rules that are set
after a job was submitted.
"""

from collections.abc import Hashable, Iterable, Sequence

from lahar.api.quantity import Resources
from lahar.api.queue_rules import NO_RULES
from lahar.cluster.model.job import Job
from lahar.cluster.model.task import FOREVER, Task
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


def refusal_of(job: Job, tasks: Iterable[Task]) -> str:
    """Why the job's queue would not take it, if it came with these pods; else ""."""
    if job.queue is None:
        return ""
    asked = (task.asked_limit or 0 for task in tasks)
    longest = max((limit if limit < FOREVER else 0 for limit in asked), default=job.own_limit)
    return job.queue.rules.refusal(job.queue.name, job.namespace, longest)


def _refusal(job: Job) -> str:
    return "" if job.interrupted else refusal_of(job, (tasks[0] for tasks in job.pending.values()))
