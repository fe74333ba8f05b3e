"""Has `shuffle` move pods from nodes whose measured load is high to nodes where it is low."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from lahar.api.errors import InputError
from lahar.api.quantity import CPU, MEMORY, PODS
from lahar.api.requests import qos_rank
from lahar.cluster.model.task import FOREVER, PLACED, Assignment, Task
from lahar.cluster.nodes.arrays import Mask, Scores
from lahar.scheduler.framework.arguments import Arguments, mapping, unknown
from lahar.scheduler.framework.hooks import Plugin, Shuffle, Shuffler

_RESOURCES = (CPU, MEMORY, PODS)
_STRATEGY = "lowNodeUtilization"
_UNBUILT = (
    *("offlineOnly", "lowPriorityFirst", "shortLifeTimeFirst", "bigObjectFirst"),
    "moreReplicasFirst",
)


class _Thresholds(NamedTuple):
    """Percentages, one for each of `_RESOURCES`."""

    low: Scores
    target: Scores


class _Change(NamedTuple):
    """The load that a move took off a node or put on it, which samples show only by degrees."""

    time: float
    node: str
    percent: Scores


class Rescheduling(Plugin, Shuffle):
    def configure(self, arguments: Arguments) -> None:
        self._interval = max(arguments.duration("interval") or 300.0, 1.0)
        arguments.duration("metricsPeriod")
        self._strategies = _strategies(arguments)
        self._queues = {str(name) for name in arguments.items("queueSelector")}
        selector = mapping(arguments.get("labelSelector")).items()
        self._labels = {key: str(v).lower() if type(v) is bool else str(v) for key, v in selector}
        self._due: float | None = None
        self._changes: list[_Change] = []

    def shuffle(self, shuffler: Shuffler, now: float) -> float:
        usage = self.cluster.usage
        usage.expire(now)
        if self._due is None:
            self._due = now + self._interval
        if usage.is_frozen or not usage.samples:
            return FOREVER
        if now >= self._due:
            self._due = now + self._interval
            load = self._load(now)
            for thresholds in self._strategies:
                self._level(shuffler, load, thresholds, now)
        return self._due

    def _load(self, now: float) -> Scores:
        """Percentages, by row and resource, as they will be once earlier moves show in full."""
        nodes, usage = self.cluster.nodes, self.cluster.usage
        pods = 100 * (nodes.allocatable[PODS] - nodes.idle[PODS]) * nodes.inverse(PODS)
        load = np.stack([usage.percent(CPU), usage.percent(MEMORY), pods], 1)
        self._changes = [each for each in self._changes if now < each.time + usage.period]
        for time, node, percent in self._changes:
            if node in nodes.row_of:
                load[nodes.row_of[node], :2] += percent[:2] * (1 - (now - time) / usage.period)
        return load

    def _level(self, shuffler: Shuffler, load: Scores, thresholds: _Thresholds, now: float) -> None:
        nodes, target = self.cluster.nodes, thresholds.target
        measured = nodes.present & ~np.isnan(load[:, :2]).all(axis=1)
        low = measured & ~nodes.cordoned & (load < thresholds.low).all(axis=1)
        high = np.flatnonzero(measured & ~low & (load > target).any(axis=1) & low.any()).tolist()
        for row in sorted(high, key=lambda row: (-np.nansum(load[row, :2]), nodes.rank[row])):
            for task in sorted(filter(self._selects, self.cluster.tasks_on[row]), key=_order):
                if not (excess := load[row] > target).any():
                    break
                shares = self._shares(task)
                roomy: Mask = low & (load + shares <= target).all(axis=1)
                if shares[row, excess].any() and roomy.any():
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
                changes[row] = changes.get(row, 0) + sign * self._shares(task)[row]
        if any((load[row] + changes[row] > target).any() for _, row, _ in after):
            return False
        for row, change in changes.items():
            load[row] += change
            self._changes.append(_Change(now, self.cluster.nodes.names[row], change))
        return True

    def _shares(self, task: Task) -> Scores:
        """The percentage of each node that the pod is taken to use, by row and resource."""
        shape, nodes = task.shape, self.cluster.nodes
        amounts = {n: shape.footprint.get(n, 0) + shape.padding.get(n, 0) for n in _RESOURCES}
        return np.stack([100.0 * n * nodes.inverse(name) for name, n in amounts.items()], 1)

    def _selects(self, task: Task) -> bool:
        if not (task.job and task.job.queue and task.state is PLACED):
            return False
        if self._queues and self._queues.isdisjoint(each.name for each in task.job.queue.path):
            return False
        return self._labels.items() <= task.pod.metadata.labels.items()


def _order(task: Task) -> tuple[int, int, int, str]:
    assert task.job is not None
    return task.job.priority, task.priority, qos_rank(task.pod.spec), task.key


def _strategies(arguments: Arguments) -> list[_Thresholds]:
    strategies = []
    for entry in arguments.items("strategies"):
        strategy = arguments.nested("strategies", entry)
        name, params = strategy.text("name"), strategy.section("params")
        if name in _UNBUILT:
            strategy.warn(name, "Volcano never built this strategy")
        elif name != _STRATEGY:
            raise InputError(f"strategies: {unknown('strategy', name, [_STRATEGY])}")
        else:
            params.accept("nodeFit")
            sections = (params.section("thresholds"), params.section("targetThresholds"))
            percents = (
                [each.within(name, 100, 0, 100) for name in _RESOURCES] for each in sections
            )
            strategies.append(_Thresholds(*map(np.array, percents)))
    return strategies


PLUGIN = Rescheduling
