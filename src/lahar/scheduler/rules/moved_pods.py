"""Keeps room and quota for the pods that `consolidate` moves, until their replacements come."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from lahar.cluster.model.job import Job
from lahar.cluster.model.queues import Queue
from lahar.cluster.model.shape import Shape
from lahar.cluster.model.task import Assignment, Task
from lahar.cluster.nodes.arrays import Mask, Scores
from lahar.cluster.state import Cluster
from lahar.cluster.tally import Tally
from lahar.scheduler.framework.hooks import Filter, Score
from lahar.scheduler.framework.verdict import Rejection, Verdict
from lahar.scheduler.rules.foreign_nominations import rows_taken
from lahar.scheduler.rules.label_quota import LabelQuota

_REPLACEMENT_TIME = 60.0
"""How long after its grace period a pod's replacement is waited for."""
_BONUS = 1e7
"""More than any other score, so that a replacement takes the place that was planned for it."""


@dataclass(slots=True)
class _Place:
    """What a replacement needs. It is noted beforehand, as the pod and its PodGroup may go."""

    task: Task
    row: int
    job: Job
    queue: Queue
    keys: list[tuple[Tally[Any], Sequence[Any]]]


@dataclass(slots=True)
class _Move:
    places: list[_Place]
    until: float


class MovedPods(Filter, Score):
    def __init__(self, cluster: Cluster, label_quota: LabelQuota) -> None:
        self._label_quota = label_quota
        self._cluster = cluster
        self.by_job: dict[str, _Move] = {}
        """By the uid of the job."""

    def expect(self, moves: Sequence[Assignment], now: float) -> float:
        """Keep these places for pods that are being evicted. Returns until when."""
        until = replaced_by((each.task for each in moves), now)
        for task, row, _ in moves:
            job = task.job
            assert job is not None
            assert job.queue is not None
            keys = [(tally, tally.keys_of(task, job, row)) for tally in self._cluster.tallies]
            move = self.by_job.setdefault(job.workload_uid, _Move([], until))
            move.places.append(_Place(task, row, job, job.queue, keys))
            move.until = until
        return until

    @contextmanager
    def charged_against(self, job: Job) -> Iterator[None]:
        """In this block, other jobs' replacements count in their queues and under their rules."""
        others = (move for uid, move in self.by_job.items() if uid != job.workload_uid)
        places = [place for move in others for place in move.places]
        for place in places:
            self._count(place, 1)
        try:
            yield
        finally:
            for place in places:
                self._count(place, -1)

    def _count(self, place: _Place, sign: int) -> None:
        charge = place.task.shape.footprint | place.task.shape.charge
        place.queue.count("pipelined", charge, sign)
        self._label_quota.count_in(place.queue, place.task, place.row, sign)
        for tally, keys in place.keys:
            tally.add(keys, place.job, charge, sign, kept=True)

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
            for place in move.places if uid != own else ():
                by_row.setdefault(place.row, []).append(place.task.shape)
        taken = rows_taken(self._cluster.nodes, task.shape, by_row)
        return [Rejection(taken, Verdict.BUSY, "kept for a pod that is being moved")]

    def score(self, task: Task, fits: Mask) -> Scores | None:
        move = self.by_job.get(task.job.workload_uid) if self.by_job and task.job else None
        if move is None:
            return None
        return np.where(self._cluster.nodes.mask(each.row for each in move.places), _BONUS, 0.0)


def replaced_by(tasks: Iterable[Task], now: float) -> float:
    """Until when replacements are waited for, if these pods are evicted now."""
    grace = max((task.pod.spec.termination_grace_period_seconds for task in tasks), default=0)
    return now + grace + _REPLACEMENT_TIME
