"""Saves the dear machines for the work that needs them."""

import numpy as np
from numpy.typing import ArrayLike

import lahar

GPU = "nvidia.com/gpu"


class Thrift(lahar.Plugin):
    def __init__(self, label: str = "example.com/spot", weight: float = 1) -> None:
        if not isinstance(weight, int | float) or weight < 0:
            raise ValueError(f"weight: {weight!r} is not a number from 0 up")
        self._label = label
        self._weight = weight

    def filter(self, pod: lahar.Pod, nodes: lahar.Nodes) -> ArrayLike | None:
        """Pods that want no GPU stay off the nodes that have some."""
        return None if GPU in pod.requests else nodes.allocatable(GPU) == 0

    def score(self, pod: lahar.Pod, nodes: lahar.Nodes) -> ArrayLike | None:
        """Spot nodes fill first."""
        return np.where(nodes.label(self._label) == "true", 100 * self._weight, 0)

    def job_order(self, job: lahar.Job) -> float:
        """Jobs that want fewer GPUs go first."""
        return job.min_resources.get(GPU, 0)
