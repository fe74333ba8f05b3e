"""Keeps the room to which `consolidate` is moving pods, until their replacements take it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lahar.cluster.model.job import Job
from lahar.cluster.model.shape import Shape
from lahar.cluster.model.task import Assignment, Task
from lahar.cluster.nodes.arrays import Mask, Scores
from lahar.cluster.state import Cluster
from lahar.scheduler.framework.hooks import Filter, Score
from lahar.scheduler.framework.verdict import Rejection, Verdict
from lahar.scheduler.rules.foreign_nominations import rows_taken

_REPLACEMENT_TIME = 60.0
"""How long after its grace period a pod's replacement is waited for."""
_BONUS = 1e7
"""More than any other score, so that a replacement takes the place that was planned for it."""


@dataclass(slots=True)
class _Move:
    places: list[tuple[Shape, int]]
    until: float


class MovedPods(Filter, Score):
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.by_job: dict[str, _Move] = {}
        """By the uid of the job."""

    def expect(self, moves: Sequence[Assignment], now: float) -> float:
        """Keep these places for pods that are being evicted. Returns until when."""
        grace = max(each.task.pod.spec.termination_grace_period_seconds for each in moves)
        until = now + grace + _REPLACEMENT_TIME
        for task, row, _ in moves:
            assert task.job is not None
            move = self.by_job.setdefault(task.job.workload_uid, _Move([], until))
            move.places.append((task.shape, row))
            move.until = until
        return until

    def note_placed(self, job: Job, pods: int) -> None:
        if pods and (move := self.by_job.get(job.workload_uid)):
            del move.places[:pods]
            self._cluster.events.anything = True
            if not move.places:
                del self.by_job[job.workload_uid]

    def expire(self, now: float) -> None:
        for uid in [uid for uid, move in self.by_job.items() if move.until <= now]:
            del self.by_job[uid]
            self._cluster.events.anything = True

    def filter(self, task: Task) -> Sequence[Rejection]:
        if not self.by_job:
            return ()
        own = task.job.workload_uid if task.job else None
        by_row: dict[int, list[Shape]] = {}
        for uid, move in self.by_job.items():
            for shape, row in move.places if uid != own else ():
                by_row.setdefault(row, []).append(shape)
        taken = rows_taken(self._cluster.nodes, task.shape, by_row)
        return [Rejection(taken, Verdict.BUSY, "kept for a pod that is being moved")]

    def score(self, task: Task, fits: Mask) -> Scores | None:
        move = self.by_job.get(task.job.workload_uid) if self.by_job and task.job else None
        if move is None:
            return None
        return np.where(self._cluster.nodes.mask(row for _, row in move.places), _BONUS, 0.0)
