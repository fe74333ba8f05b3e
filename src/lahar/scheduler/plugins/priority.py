"""Higher priority goes first, and may preempt lower."""

from collections.abc import Sequence

from lahar.cluster.job import Job
from lahar.cluster.task import Task
from lahar.scheduler.plugin import Eviction, Plugin


class Priority(Plugin):
    def job_order(self, job: Job) -> float:
        return -job.priority

    def task_order(self, task: Task) -> float:
        return -task.priority

    def starving(self, job: Job) -> bool:
        return bool(job.pending)

    def preemptable(self, eviction: Eviction, victim: Task) -> bool:
        if victim.job is eviction.claimant:
            return victim.priority < min(task.priority for task in eviction.tasks)
        return victim.job is not None and victim.job.priority < eviction.claimant.priority

    def protects(self, eviction: Eviction, victims: Sequence[Task]) -> str | None:
        job = victims[0].job
        if not eviction.reclaim and job and job.priority > eviction.claimant.priority:
            return "their priority is higher (plugin priority)"
        return None


PLUGIN = Priority
