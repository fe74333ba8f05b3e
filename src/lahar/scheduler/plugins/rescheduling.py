"""Has `shuffle` move pods from nodes whose measured load is high to nodes where it is low."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from lahar.api.errors import InputError, at
from lahar.api.node_usage import STALE_AFTER
from lahar.api.quantity import CPU, MEMORY, PODS
from lahar.api.requests import qos_rank
from lahar.cluster.model.shape import Shape
from lahar.cluster.model.task import FOREVER, PLACED, Assignment, Task
from lahar.cluster.node_usage import LoadChange
from lahar.cluster.nodes.arrays import Mask, Scores
from lahar.scheduler.framework.arguments import Arguments, mapping, unknown
from lahar.scheduler.framework.hooks import Plugin, Shuffle, Shuffler

_RESOURCES = (CPU, MEMORY, PODS)
_BURSTABLE = 1
_STRATEGY = "lowNodeUtilization"
_UNBUILT = (
    *("offlineOnly", "lowPriorityFirst", "shortLifeTimeFirst", "bigObjectFirst"),
    "moreReplicasFirst",
)
_PODS_PER_STEP = 1000
"""A round that has looked at this many goes on in the next step, so that scheduling goes on too."""
_MOVES_PER_ROUND = 500
"""In pods. Each kept place slows every attempt until its replacement has come."""


class _Thresholds(NamedTuple):
    """Percentages, one for each of `_RESOURCES`."""

    low: Scores
    target: Scores


class Rescheduling(Plugin, Shuffle):
    def configure(self, arguments: Arguments) -> None:
        self._interval = max(arguments.duration("interval") or 300.0, 1.0)
        arguments.duration("metricsPeriod")
        self._strategies = _strategies(arguments)
        self._queues = {str(name) for name in arguments.items("queueSelector")}
        with at("labelSelector"):
            self._labels = _labels(arguments.get("labelSelector"))
        self._due: float | None = None
        self._left: list[tuple[_Thresholds, str]] = []
        """The high nodes that this round has yet to relieve, the last first."""
        self._moved = 0

    def shuffle(self, shuffler: Shuffler, now: float) -> float:
        usage = self.cluster.usage
        usage.expire(now)
        if self._due is None:
            self._due = now + self._interval
        if usage.is_frozen or not usage.samples:
            return FOREVER
        if not self._left and now >= self._due:
            self._due, self._moved, load = now + self._interval, 0, self._load(now)
            strategies = self._strategies
            self._left = [(each, node) for each in strategies for node in self._high(load, each)]
            self._left.reverse()
        if self._left:
            self._go_on(shuffler, now)
        return now if self._left else self._due

    def _load(self, now: float) -> Scores:
        """Percentages, by row and resource, as they will be once earlier moves show in full."""
        nodes, usage = self.cluster.nodes, self.cluster.usage
        pods = 100 * (nodes.allocatable[PODS] - nodes.idle[PODS]) * nodes.inverse(PODS)
        load = np.stack([usage.percent(CPU), usage.percent(MEMORY), pods], 1)
        oldest = now - usage.period - STALE_AFTER
        usage.changes = [each for each in usage.changes if oldest < each.time]
        for time, node, percent in usage.changes:
            if node in nodes.row_of and (sample := usage.samples.get(node)):
                # By the sample's time, as one that is not renewed shows no more of the move.
                shown = min(max(min(now, sample.time) - time, 0) / usage.period, 1)
                load[nodes.row_of[node], :2] += percent * (1 - shown)
        return load

    def _low(self, load: Scores, thresholds: _Thresholds) -> Mask:
        nodes = self.cluster.nodes
        low: Mask = nodes.present & ~nodes.cordoned & (load < thresholds.low).all(axis=1)
        return low

    def _high(self, load: Scores, thresholds: _Thresholds) -> list[str]:
        """The busiest first; none unless some node is low."""
        nodes, low = self.cluster.nodes, self._low(load, thresholds)
        high = self._measured(load) & ~low & (load > thresholds.target).any(axis=1) & low.any()
        rows, busy = np.flatnonzero(high), np.nansum(load[:, :2], axis=1)
        return [nodes.names[row] for row in rows[np.lexsort((nodes.rank[rows], -busy[rows]))]]

    def _measured(self, load: Scores) -> Mask:
        measured: Mask = self.cluster.nodes.present & ~np.isnan(load[:, :2]).all(axis=1)
        return measured

    def _go_on(self, shuffler: Shuffler, now: float) -> None:
        load, thresholds, pods = self._load(now), self._left[-1][0], 0
        low, measured = self._low(load, thresholds), self._measured(load)
        while self._left and self._left[-1][0] is thresholds and pods < _PODS_PER_STEP:
            row = self.cluster.nodes.row_of.get(self._left.pop()[1])
            if row is not None and measured[row] and not low[row]:
                pods += len(self.cluster.tasks_on[row])
                self._relieve(shuffler, row, low, load, thresholds.target, now)
            if self._moved >= _MOVES_PER_ROUND:
                self._left.clear()

    def _relieve(
        self, shuffler: Shuffler, row: int, low: Mask, load: Scores, target: Scores, now: float
    ) -> None:
        nodes = self.cluster.nodes
        for task in sorted(filter(self._selects, self.cluster.tasks_on[row]), key=_order):
            if not (excess := load[row] > target).any() or self._moved >= _MOVES_PER_ROUND:
                break
            if not self._shares(task.shape, row)[excess].any():
                continue
            roomy = low.copy()
            for column, name in enumerate(_RESOURCES):
                added = _hundredfold(task.shape, name) * nodes.inverse(name)
                roomy &= load[:, column] + added <= target[column]
            if roomy.any():
                resource = _RESOURCES[excess.argmax()]
                why = f"it is moved off node {nodes.names[row]}, whose {resource} usage is high"
                shuffler.move(task, roomy, why, partial(self._accept, load, target, now))

    def _accept(
        self,
        load: Scores,
        target: Scores,
        now: float,
        before: Sequence[Assignment],
        after: Sequence[Assignment],
    ) -> bool:
        """Count a move in `load`, unless it would take a node above the target."""
        changes: dict[int, Scores] = {}
        for sign, places in ((-1, before), (1, after)):
            for task, row, _ in places:
                changes[row] = changes.get(row, 0) + sign * self._shares(task.shape, row)
        if any((load[row] + changes[row] > target).any() for _, row, _ in after):
            return False
        for row, change in changes.items():
            load[row] += change
            node = self.cluster.nodes.names[row]
            self.cluster.usage.changes.append(LoadChange(now, node, change[:2]))
        self._moved += len(after)
        return True

    def _shares(self, shape: Shape, row: int) -> Scores:
        """The percentage of the node that such a pod is taken to use, by resource."""
        inverse = self.cluster.nodes.inverse
        return np.array([_hundredfold(shape, name) * inverse(name)[row] for name in _RESOURCES])

    def _selects(self, task: Task) -> bool:
        if not (task.job and task.job.queue and task.state is PLACED):
            return False
        if self._queues and self._queues.isdisjoint(each.name for each in task.job.queue.path):
            return False
        return self._labels.items() <= task.pod.metadata.labels.items()


def _hundredfold(shape: Shape, resource: str) -> float:
    """What such a pod is taken to use, scaled so that its part of a node is a percentage."""
    return 100.0 * (shape.footprint.get(resource, 0) + shape.padding.get(resource, 0))


def _order(task: Task) -> tuple[int, int, int, str]:
    assert task.job is not None
    qos = _BURSTABLE
    with suppress(InputError):  # a limit that is too large to read is above its request
        qos = qos_rank(task.pod.spec)
    return task.job.priority, task.priority, qos, task.key


def _labels(given: object) -> dict[str, str]:
    labels = mapping(given)
    for key, value in labels.items():
        if isinstance(value, dict | list):
            raise InputError(f"{key[:60]}: expected labels with one value each, such as team: a")
    return {key: str(v).lower() if type(v) is bool else str(v) for key, v in labels.items()}


def _strategies(arguments: Arguments) -> list[_Thresholds]:
    strategies = []
    if not (entries := arguments.items("strategies")):
        arguments.warn("strategies", f"there is none; add {_STRATEGY}")
    for entry in entries:
        strategy = arguments.nested("strategies", entry)
        name, params = strategy.text("name"), strategy.section("params")
        if name in _UNBUILT:
            strategy.warn(name, "Volcano never built this strategy")
        elif name != _STRATEGY:
            raise InputError(f"strategies: {unknown('strategy', name, [_STRATEGY])}")
        else:
            params.accept("nodeFit")
            low, target = (_percents(params, key) for key in ("thresholds", "targetThresholds"))
            strategies.append(_Thresholds(low, target))
    return strategies


def _percents(params: Arguments, key: str) -> Scores:
    section = params.section(key)
    percents = np.array([section.within(name, 100, 0, 100) for name in _RESOURCES], dtype=float)
    if percents.min() == 100:
        params.warn(key, "none is below 100, so no node is high")
    return percents


PLUGIN = Rescheduling
