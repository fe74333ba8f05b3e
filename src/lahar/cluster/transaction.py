"""One undo log for gang placement, eviction dry runs, holds and what-if questions."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from lahar.cluster.model.task import Assignment, State, Task
from lahar.cluster.state import Claim, Cluster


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
        """Take `task` off its node. Placing the result puts it back, on the very same cards."""
        assignment = Assignment(task, task.row, task.cards)
        self._cluster.detach(task)
        self._undo.append(partial(self._cluster.attach, *assignment))
        return assignment

    def release(self, claim: Claim) -> None:
        if self._cluster.is_kept(claim):
            self._cluster.release(claim)
            self._undo.append(partial(self._cluster.claim, claim))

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

    def commit(self, placed: list[Assignment], now: float) -> None:
        """Keep every change. `placed` are the pending tasks of one job that it put on nodes."""
        self._undo.clear()
        job = placed[0].task.job
        assert job is not None
        for task, _, _ in placed:
            job.remove_pending(task)
            task.state, task.started, task.planned = State.PLACED, now, True
        job.states[State.PENDING] -= len(placed)
        job.states[State.PLACED] += len(placed)
        job.placed_at = now
        self._cluster.changes.jobs[job] = None
