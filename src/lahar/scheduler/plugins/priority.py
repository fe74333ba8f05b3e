"""Higher priority goes first, and may preempt lower."""

from collections.abc import Sequence

from lahar.cluster.model.job import Job
from lahar.cluster.model.task import Task
from lahar.scheduler.framework.hooks import (
    JobOrder,
    Plugin,
    Preempt,
    Protect,
    Protection,
    Starving,
    TaskOrder,
    VictimSearch,
)


class Priority(Plugin, JobOrder, TaskOrder, Starving, Preempt, Protect):
    by_priority = True

    def job_order(self, job: Job) -> float:
        return -job.priority

    def task_order(self, task: Task) -> float:
        return -task.priority

    def starving(self, job: Job) -> bool:
        return bool(job.pending)

    def preemptable(self, search: VictimSearch, victim: Task) -> bool:
        if victim.job is search.claimant:
            return victim.priority < min(task.priority for task in search.tasks)
        return victim.job is not None and victim.job.priority < search.claimant.priority

    def protects(self, search: VictimSearch, victims: Sequence[Task]) -> Protection | None:
        job = victims[0].job
        if not search.reclaim and job and job.priority > search.claimant.priority:
            return Protection("their priority is higher (plugin priority)")
        return None


PLUGIN = Priority
