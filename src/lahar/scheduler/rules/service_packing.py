"""Packs GPU pods that never end onto nodes with others like them, so that the rest can drain."""

from collections import Counter

import numpy as np

from lahar.api.quantity import is_gpu
from lahar.cluster.model.task import Task
from lahar.cluster.nodes.arrays import Mask, Scores
from lahar.cluster.state import Cluster


class ServicePacking:
    """It counts pods only once there is such a pod to place."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._on_rows: dict[int, Counter[Task]] | None = None

    def alike(self, task: Task, fits: Mask) -> Scores | None:
        """1 for each node that has such a pod. None for a pod that is not one, or is in a gang."""
        if not _is_gpu_service(task) or (task.job and task.job.spec.min_member > 1):
            return None
        if self._on_rows is None:
            self._on_rows = {}
            self._cluster.add_pod_counter(self)
        scores = np.zeros(len(fits))
        scores[list(self._on_rows)] = 1
        return scores

    def count(self, task: Task, row: int, sign: int) -> None:
        assert self._on_rows is not None
        if sign > 0 and _is_gpu_service(task):
            self._on_rows.setdefault(row, Counter())[task] += 1
        elif sign < 0 and task in (tasks := self._on_rows.get(row, Counter())):
            tasks -= Counter([task])
            if not tasks:
                del self._on_rows[row]


def _is_gpu_service(task: Task) -> bool:
    return task.is_service and any(map(is_gpu, task.shape.request))
