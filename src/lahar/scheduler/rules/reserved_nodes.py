"""Keeps other work off reserved nodes, and steers the queues that they are for onto them."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from lahar.api.quantity import Resources, add
from lahar.cluster.model.job import Job
from lahar.cluster.model.queues import Queue
from lahar.cluster.model.reservation import Reservation
from lahar.cluster.model.task import LEAVING, Task
from lahar.cluster.nodes.arrays import Mask, Scores
from lahar.cluster.state import Cluster
from lahar.cluster.tally import Tally
from lahar.scheduler.framework.hooks import Filter, Rule, Score
from lahar.scheduler.framework.verdict import Rejection, Verdict

_BONUS = 1e5
"""More than all plugins' scores together, and less than the penalty of a node that failed."""


class ReservedNodes(Rule, Filter, Score):
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._use = _ReservedUse(cluster)

    def update(self) -> bool:
        cluster = self._cluster
        active = [each for each in cluster.reservations if each.is_active(cluster.now)]
        reserved = {row for each in active for row in each.rows}
        if reserved != cluster.usable.reserved:
            cluster.usable.reserved = reserved
            cluster.nodes.epoch += 1
        self._use.by_row = {row: each for each in active if each.terms.queues for row in each.rows}
        (cluster.add_tally if self._use.by_row else cluster.remove_tally)(self._use)
        return bool(cluster.reservations)

    def equivalence_key(self, job: Job) -> Hashable:
        if not self._cluster.reservations:
            return None
        return tuple([tasks[0].limit for tasks in job.pending.values()])

    def filter(self, task: Task) -> Sequence[Rejection]:
        return [
            Rejection(each.nodes, Verdict.NEVER, f"in reservation {each.name}")
            for each in self._cluster.reservations
            if each.keeps_off(task, self._cluster.now)
        ]

    def score(self, task: Task, fits: Mask) -> Scores | None:
        nodes = reserved_for(self._cluster, task.job.queue if task.job else None)
        return None if nodes is None else np.where(nodes, _BONUS, 0.0)


class _ReservedUse(Tally[tuple[Queue, bool]]):
    """Takes the pods on nodes that are reserved for their queues out of the sharing."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(self._of_members)
        self._usable = cluster.usable
        self.by_row: dict[int, Reservation] = {}

    def changed(self, key: tuple[Queue, bool], charge: Resources, sign: int, *, kept: bool) -> None:
        queue, is_leaving = key
        if not is_leaving:
            queue.count("in_reservation", charge, sign)
        if not kept:
            add(self._usable.in_reservation, charge, sign)
            self._usable.forget_totals()

    def _of_members(self, task: Task, job: Job, row: int) -> Sequence[tuple[Queue, bool]]:
        is_member = row in self.by_row and self.by_row[row].is_for(job.queue)
        return ((job.queue, task.state is LEAVING),) if is_member and job.queue else ()


def reserved_for(cluster: Cluster, queue: Queue | None) -> Mask | None:
    """The nodes that are reserved for the queue now, if any are."""
    active = (each for each in cluster.reservations if each.is_active(cluster.now))
    return _union([each.nodes for each in active if each.is_for(queue)])


def in_own_reservation(cluster: Cluster, queue: Queue | None, row: int) -> bool:
    """Whether the node is reserved for the queue now."""
    return any(
        row in each.rows and each.is_active(cluster.now) and each.is_for(queue)
        for each in cluster.reservations
    )


def reserved_now(cluster: Cluster) -> list[tuple[frozenset[str], list[int]]]:
    """Which queues have which rows. A tally that depends on that is recounted when it changes."""
    active = (each for each in cluster.reservations if each.is_active(cluster.now))
    return [(each.terms.queues, list(each.rows)) for each in active if each.terms.queues]


@contextmanager
def assuming_reserved(cluster: Cluster, queue: Queue, tasks: frozenset[Task]) -> Iterator[None]:
    """In this block, these pending pods count against no share or guarantee of their queue."""
    cluster.bound_for_reservation = tasks
    amounts = assumed_reserved(cluster)
    queue.count("in_reservation", amounts, 1)
    try:
        yield
    finally:
        queue.count("in_reservation", amounts, -1)
        cluster.bound_for_reservation = frozenset()


def assumed_reserved(cluster: Cluster) -> Resources:
    """What the pods given to `assuming_reserved` request."""
    amounts: Resources = {}
    for task in cluster.bound_for_reservation:
        add(amounts, task.shape.charge)
    return amounts


def closed_at(cluster: Cluster, tasks: Sequence[Task], start: float) -> Mask | None:
    """The nodes that reservations would keep one of the tasks off, if it started then."""
    return _union([each.nodes for each in closed_by(cluster, tasks, start)])


def closed_by(cluster: Cluster, tasks: Sequence[Task], start: float) -> list[Reservation]:
    return [r for r in cluster.reservations if any(r.keeps_off(task, start) for task in tasks)]


def _union(masks: list[Mask]) -> Mask | None:
    return np.logical_or.reduce(masks) if masks else None
