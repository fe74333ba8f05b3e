"""Keeps pods off nodes whose measured load is high, and prefers those where it is low."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from weakref import WeakKeyDictionary

import numpy as np
import numpy.typing as npt

from lahar.api.errors import InputError, at
from lahar.api.quantity import CPU, MEMORY, amount
from lahar.api.requests import pod_limits
from lahar.cluster.model.shape import Shape
from lahar.cluster.model.task import FOREVER, Task
from lahar.cluster.nodes.arrays import LARGEST, Mask, Scores
from lahar.scheduler.framework.arguments import Arguments
from lahar.scheduler.framework.hooks import Filter, LoadScore, Plugin, Timed
from lahar.scheduler.framework.load import Load
from lahar.scheduler.framework.verdict import Rejection, Verdict

_RESOURCES = (CPU, MEMORY)
Estimate = npt.NDArray[np.float64]
"""Whole amounts of CPU and memory, so that sums are exact: one row without risk, one with."""


class Usage(Plugin, Filter, LoadScore, Timed):
    def configure(self, arguments: Arguments) -> None:
        self._weight = 100 * arguments.number("usage.weight", 5)
        weights = np.array([arguments.number(f"{name}.weight", 1) for name in _RESOURCES])
        self._weights = weights / (weights.sum() or 1)
        thresholds = arguments.section("thresholds")
        self._thresholds = {
            CPU: thresholds.within("cpu", 80, 0, 100),
            MEMORY: thresholds.within("mem", 80, 0, 100),
        }
        self._estimator = _Estimator(arguments.section("estimator"))
        self._recent: Counter[tuple[Task, int, Shape]] = Counter()
        """The pods on nodes whose load is too new to be in the samples."""
        self._estimates = np.zeros((0, 2, 2))
        """By row, the sum for those pods."""
        self._recent_since = self.cluster.now - self.cluster.usage.interval
        self._seen = (-1, -1)
        self._overloaded: dict[str, Mask] = {}
        self.cluster.add_pod_counter(self)

    def advance(self, now: float) -> float:
        cluster, usage = self.cluster, self.cluster.usage
        usage.expire(now)
        if self._seen != (usage.revision, cluster.nodes.epoch):
            self._seen = (usage.revision, cluster.nodes.epoch)
            cluster.nodes.touch_all()
            before, self._overloaded = self._overloaded, self._above_thresholds()
            cluster.events.anything |= _rows(before) != _rows(self._overloaded)
        if self._recent_since + 1 <= now - usage.interval:
            self._forget_older(now - usage.interval)
        return usage.expires if self._overloaded else FOREVER

    def filter(self, task: Task) -> Iterator[Rejection]:
        if self._seen[1] != self.cluster.nodes.epoch:
            self.advance(self.cluster.now)
        for name, nodes in self._overloaded.items():
            reason = f"{name} usage above {self._thresholds[name]:g}%"
            yield Rejection(nodes, Verdict.NEVER, reason)

    def score_load(self, load: Load) -> Scores | None:
        cluster, rows = self.cluster, load.rows
        if not cluster.usage.samples:
            return None
        measured = np.stack([cluster.usage.percent(name)[rows] for name in _RESOURCES], 1) / 100
        per_unit = np.stack([cluster.nodes.inverse(name)[rows] for name in _RESOURCES], 1)
        earlier_copies = np.reshape(load.copies, (-1, 1, 1)) - 1
        estimates = self._sums()[rows] + earlier_copies * self._estimator.of(load.shape)
        # A node with no sample counts as full, and so scores nothing.
        plain, risky = (np.fmin(measured + estimates[:, i] * per_unit, 1) for i in (0, 1))
        at_risk = plain @ self._weights >= self._estimator.risk_threshold
        scores: Scores = (1 - np.where(at_risk[:, None], risky, plain)) @ self._weights
        return scores * self._weight

    def count(self, task: Task, row: int, sign: int) -> None:
        key = (task, row, task.shape)
        if self._is_recent(task) if sign > 0 else key in self._recent:
            self._add(key, sign)

    def _add(self, key: tuple[Task, int, Shape], count: int) -> None:
        self._recent[key] += count
        if not self._recent[key]:
            del self._recent[key]
        self._sums()[key[1]] += count * self._estimator.of(key[2])

    def _is_recent(self, task: Task) -> bool:
        return task.pod.status.phase != "Running" or task.started > self._recent_since

    def _forget_older(self, since: float) -> None:
        self._recent_since = since
        for key, count in list(self._recent.items()):
            if not self._is_recent(key[0]):
                self._add(key, -count)
                self.cluster.nodes.touch(key[1])

    def _sums(self) -> Estimate:
        if lacking := self.cluster.nodes.size - len(self._estimates):
            self._estimates = np.concatenate([self._estimates, np.zeros((lacking, 2, 2))])
        return self._estimates

    def _above_thresholds(self) -> dict[str, Mask]:
        percent = self.cluster.usage.percent
        above = {name: percent(name) > most for name, most in self._thresholds.items()}
        return {name: nodes for name, nodes in above.items() if nodes.any()}


class _Estimator:
    """What a pod is expected to use, from its requests and limits."""

    def __init__(self, arguments: Arguments) -> None:
        self._request_ratio = arguments.within("request_ratio", 0.7, 0, 1)
        self._burst_ratio = arguments.within("burst_ratio", 0, 0, 1)
        self.risk_threshold = arguments.within("risk_threshold", 0.6, 0, 1)
        self._risk_factor = arguments.within("risk_factor", 1.2, 1, 1e9)
        self._best_effort = [
            _quantity(arguments, "be_cpu", CPU, 250, "m"),
            _quantity(arguments, "be_mem", MEMORY, 200, "Mi"),
        ]
        self._known: WeakKeyDictionary[Shape, Estimate] = WeakKeyDictionary()

    def of(self, shape: Shape) -> Estimate:
        if shape not in self._known:
            self._known[shape] = self._estimate(shape).round()
        return self._known[shape]

    def _estimate(self, shape: Shape) -> Estimate:
        risks = np.array([[1], [self._risk_factor]])
        if shape.is_best_effort:
            return np.outer(risks, self._best_effort).astype(np.float64)
        limits = {}
        with suppress(InputError):
            limits = pod_limits(shape.spec)
        request = np.array([shape.request.get(name, 0) for name in _RESOURCES], dtype=float)
        limit = np.maximum(request, [min(limits.get(name, 0), LARGEST) for name in _RESOURCES])
        plain = request * self._request_ratio + (limit - request) * self._burst_ratio
        estimate: Estimate = np.minimum(risks * plain, limit)
        return estimate


def _quantity(arguments: Arguments, key: str, resource: str, default: int, unit: str) -> int:
    """A number without quotes is in `unit`, as in Volcano."""
    value = arguments.get(key)
    value = default if value is None else value
    with at(f"estimator: {key}"):
        given = f"{value}{unit}" if isinstance(value, int) else str(value)
        return min(amount(resource, given), LARGEST)


def _rows(overloaded: dict[str, Mask]) -> set[int]:
    return {row for nodes in overloaded.values() for row in np.flatnonzero(nodes).tolist()}


PLUGIN = Usage
