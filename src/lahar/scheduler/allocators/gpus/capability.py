"""Enforces a queue's capability of vGPU memory on pods that ask for a percentage of a card."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from lahar.api.quantity import VGPU_MEMORY
from lahar.cluster.model.inventory import Inventory
from lahar.cluster.model.queues import Queue
from lahar.cluster.model.task import Task
from lahar.scheduler.allocators.gpus.cards import CardRequest, CardTable, Shares
from lahar.scheduler.framework.verdict import Rejection, Verdict


def over_capability(
    gpus: Inventory[CardRequest, Shares], table: CardTable, rows: int, task: Task
) -> Iterator[Rejection]:
    """Such a pod's charge depends on its card, so each node is judged by its largest card."""
    request = gpus.request_of(task)
    if not (request.by_percentage and task.job and task.job.queue):
        return
    for queue in task.job.queue.path:
        if VGPU_MEMORY in queue.capability:
            table.grow(rows)
            largest = table.memory.max(axis=1, initial=0)
            granted = np.zeros_like(largest)
            for ask in request.containers:
                granted += ask.cards * (largest * ask.percent // 100 if ask.percent else ask.memory)
            limit = queue.capability[VGPU_MEMORY]
            reason = f"its cards would take queue {queue.name} over its {VGPU_MEMORY} capability"
            yield Rejection(granted > limit, Verdict.NEVER, reason)
            spent = granted + queue.committed(VGPU_MEMORY) > limit
            yield Rejection(spent, Verdict.BUSY, reason, partial(_users, gpus, queue))


def _users(gpus: Inventory[CardRequest, Shares], top: Queue, _row: int) -> Iterator[Task]:
    jobs = (job for queue in top.subtree() for job in queue.jobs)
    return (task for job in jobs for task in job.placed() if gpus.grant_in(task.grants))
