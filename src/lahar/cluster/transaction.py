"""One undo log for gang placement, eviction dry runs, holds and explanations."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Protocol

from lahar.api.quantity import Resources
from lahar.cluster.kept_room import HeldRoom, KeptRoom
from lahar.cluster.model.queues import Queue
from lahar.cluster.model.task import NOWHERE, PENDING, PLACED, Assignment, Task
from lahar.cluster.state import Cluster

_NO_HOLDS = nullcontext()


class Held(Protocol):
    """What one hold keeps on nodes, and in its queue."""

    kept: HeldRoom
    quota: Resources

    @property
    def queue(self) -> Queue: ...


class Transaction:
    """Logs the inverse of each change, so a dry run copies nothing and undo is exact.

    A task that is placed here keeps its state, and stays in its job's pending list, until
    `commit`: only its row says where it is.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._undo: list[Callable[[], object]] = []

    def place(self, assignment: Assignment) -> None:
        self._cluster.attach(*assignment)
        self._undo.append(partial(self._cluster.detach, assignment.task))

    def remove(self, task: Task) -> Assignment:
        """Take `task` off its node. Placing the result puts it back, with the same grants."""
        assignment = Assignment(task, task.row, task.grants)
        self._cluster.detach(task)
        self._undo.append(partial(self._cluster.attach, *assignment))
        return assignment

    def release(self, room: KeptRoom) -> None:
        if self._cluster.is_kept(room):
            self._cluster.release(room)
            self._undo.append(partial(self._cluster.keep, room))

    def charge(self, queue: Queue, task: Task, amounts: Resources) -> None:
        """Count `amounts` as kept for the task's job in its queue, and on no node."""

        def count(sign: int) -> None:
            queue.count("reserved", amounts, sign)
            for tally in self._cluster.tallies:
                tally.count(task, NOWHERE, amounts, sign, kept=True)

        count(1)
        self._undo.append(partial(count, -1))

    def assign(self, target: object, attribute: str, value: object) -> None:
        """Set an attribute until the rollback."""
        self._undo.append(partial(setattr, target, attribute, getattr(target, attribute)))
        setattr(target, attribute, value)

    def on_rollback(self, undo: Callable[[], object]) -> None:
        self._undo.append(undo)

    def savepoint(self) -> int:
        return len(self._undo)

    def rollback(self, savepoint: int = 0) -> None:
        while len(self._undo) > savepoint:
            self._undo.pop()()

    @contextmanager
    def dry_run(self) -> Iterator[None]:
        savepoint = self.savepoint()
        try:
            yield
        finally:
            self.rollback(savepoint)

    def holding(self, holds: Sequence[Held], *, nodes: bool = True) -> AbstractContextManager[None]:
        """Count these holds as taken, until the block ends. What is placed in it stays.

        Without `nodes`, only their quota is counted.
        """
        return self._holding(holds, nodes) if holds else _NO_HOLDS

    @contextmanager
    def _holding(self, holds: Sequence[Held], nodes: bool) -> Iterator[None]:
        def count(sign: int) -> None:
            for hold in holds:
                if hold.quota:
                    hold.queue.count("held", hold.quota, sign)
                if nodes:
                    self._cluster.count_held(hold.kept, sign)

        count(1)
        try:
            yield
        finally:
            count(-1)

    def assume_started(self, placed: Sequence[Assignment], now: float) -> None:
        """Until the rollback, let tasks that are placed here be victims like running ones."""
        job, in_prebind = placed[0].task.job, self._cluster.in_prebind
        assert job is not None
        self.assign(job, "states", job.states | {PLACED: job.states[PLACED] + len(placed)})
        for task, _, _ in placed:
            self.assign(task, "state", PLACED)
            self.assign(task, "started", now)
            in_prebind.add(task)
            self.on_rollback(partial(in_prebind.remove, task))

    def commit(self, placed: Sequence[Assignment], now: float) -> None:
        """Keep every change, and mark `placed`, which are pending tasks of one job, as placed."""
        self._undo.clear()
        job = placed[0].task.job if placed else None
        if job is None:
            return
        for task, _, _ in placed:
            job.remove_pending(task)
            task.state, task.started, task.planned = PLACED, now, True
            self._cluster.events.placed.append(task)
        job.states[PENDING] -= len(placed)
        job.states[PLACED] += len(placed)
        job.placed_at = now
