"""Enforces a queue's capability of vGPU memory where a pod's charge depends on its card."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from lahar.api.quantity import VGPU_MEMORY
from lahar.cluster.model.inventory import Inventory
from lahar.cluster.model.queues import Queue
from lahar.cluster.model.task import Task
from lahar.scheduler.allocators.gpus.cards import Card, CardRequest, CardTable, Shares
from lahar.scheduler.allocators.gpus.picker import CardPicker
from lahar.scheduler.framework.verdict import Rejection, Verdict


def over_capability(
    gpus: Inventory[CardRequest, Shares],
    table: CardTable,
    picker: CardPicker,
    rows: int,
    task: Task,
) -> Iterator[Rejection]:
    """A percentage is judged by each node's largest card, and a request on a node with MIG cards
    by the instances that it would get."""
    request = gpus.request_of(task)
    varies = request.by_percentage or (table.mig_rows and request.sharing == "vgpu")
    if not (varies and task.job and task.job.queue):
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
            left = limit - queue.committed(VGPU_MEMORY)
            never, spent = granted > limit, granted > left
            cards = sum(ask.cards for ask in request.containers)
            for row in table.mig_rows:
                if cards * int(table.largest[row].max()) > left:
                    never[row] |= _least(request, table.cards[row]) > limit
                    spent[row] |= sum(each.memory for each in picker.pick(task, row)) > left
            yield Rejection(never, Verdict.NEVER, reason)
            yield Rejection(spent, Verdict.BUSY, reason, partial(_users, gpus, queue))


def _least(request: CardRequest, cards: tuple[Card, ...]) -> int:
    """The least memory that it could be granted on these cards, however they are cut."""
    total = 0
    for ask in request.containers:
        sizes = [ask.taken_from(card) for card in cards if card.mode != "mig"]
        for card in cards:
            instances = (each.memory for geometry in card.geometries for each in geometry)
            sizes += (memory for memory in instances if memory >= ask.taken_from(card))
        total += ask.cards * min(sizes, default=0)
    return total


def _users(gpus: Inventory[CardRequest, Shares], top: Queue, _row: int) -> Iterator[Task]:
    jobs = (job for queue in top.subtree() for job in queue.jobs)
    return (task for job in jobs for task in job.placed() if gpus.grant_in(task.grants))
