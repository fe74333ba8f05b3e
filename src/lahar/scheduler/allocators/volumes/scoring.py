"""kube-scheduler's score for storage capacity: how much of a node's storage a pod's unbound claims
would take, mapped through `volumebinding.shape`."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from lahar.api.errors import InputError, at
from lahar.api.storage import PersistentVolumeClaim
from lahar.cluster.model.task import Task
from lahar.cluster.nodes.arrays import Mask, Scores
from lahar.scheduler.allocators.volumes.binder import VolumeBinder
from lahar.scheduler.framework.arguments import Arguments
from lahar.scheduler.framework.hooks import Score

_WEIGHT, _SHAPE = "volumebinding.weight", "volumebinding.shape"


class Curve(NamedTuple):
    utilizations: list[float]
    scores: list[float]


def read_curve(arguments: Arguments) -> Curve | None:
    """None if the arguments of `predicates` do not ask for this score."""
    weight, points = arguments.number(_WEIGHT, 1), []
    for entry in arguments.items(_SHAPE):
        point = arguments.nested(_SHAPE, entry)
        with at(_SHAPE):
            points.append((point.number("utilization", 0), point.number("score", 0)))
    utilizations = [utilization for utilization, _ in points]
    if utilizations != sorted(set(utilizations)) or any(u > 100 or s > 10 for u, s in points):
        raise InputError(f"{_SHAPE}: utilization must rise from 0 to 100, with scores up to 10")
    if not weight or not (points or arguments.get(_WEIGHT)):
        return None
    points = points or [(0, 10), (100, 0)]
    return Curve([u for u, _ in points], [10 * weight * score for _, score in points])


class StorageScore(Score):
    def __init__(
        self,
        curve: Curve,
        binder: VolumeBinder,
        unbound: Callable[[Task], Sequence[PersistentVolumeClaim]],
    ) -> None:
        self._curve = curve
        self._binder = binder
        self._unbound = unbound

    def score(self, task: Task, fits: Mask) -> Scores | None:
        if not (claims := self._unbound(task)):
            return None
        wanted: dict[str, Scores] = defaultdict(lambda: np.zeros(len(fits)))
        offered: dict[str, Scores] = defaultdict(lambda: np.zeros(len(fits)))
        provisioned: dict[str, Scores] = defaultdict(lambda: np.zeros(len(fits)))
        for option in self._binder.options(claims):
            if not option.decided:
                name, sizes = option.claim.class_name, self._binder.sizes_picked(option)
                wanted[name] += (sizes > 0) * float(option.claim.size)
                offered[name] += sizes
                provisioned[name] += (sizes == 0) * float(option.claim.size)
        existing = self._mean([(wanted[name], offered[name]) for name in wanted], len(fits))
        pools = [(sizes, self._binder.capacity(name)) for name, sizes in provisioned.items()]
        # As in kube-scheduler, volumes to be provisioned count only where none is found.
        return np.nan_to_num(np.where(np.isnan(existing), self._mean(pools, len(fits)), existing))

    def _mean(self, classes: list[tuple[Scores, Scores]], rows: int) -> Scores:
        """The mean score over the classes that a node has; NaN where it has none."""
        total, count = np.zeros((2, rows))
        for wanted, size in classes:
            counts = (wanted > 0) & (size > 0)
            total += counts * np.interp(100 * wanted / np.maximum(size, 1), *self._curve)
            count += counts
        return np.where(count > 0, total / np.maximum(count, 1), np.nan)
