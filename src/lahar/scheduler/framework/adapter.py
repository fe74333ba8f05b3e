"""Runs a plugin that is written against the public API as one of the engine's own."""

import inspect
import logging
import math
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lahar import plugin as public
from lahar.api.errors import InputError
from lahar.api.quantity import Resources, amount
from lahar.cluster.model.job import Job
from lahar.cluster.model.task import Task
from lahar.cluster.nodes.arrays import Mask, Scores
from lahar.cluster.nodes.table import NodeTable
from lahar.scheduler.framework.arguments import Arguments
from lahar.scheduler.framework.hooks import JobOrder, Plugin, Restrict, Score
from lahar.scheduler.framework.verdict import Rejection, Verdict

log = logging.getLogger(__name__)

_HOOKS = {"filter": Restrict, "score": Score, "job_order": JobOrder}


class _Pod(NamedTuple):
    requests: Mapping[str, float]
    queue: str


class _Job(NamedTuple):
    namespace: str
    queue: str
    labels: Mapping[str, str]
    min_resources: Mapping[str, float]


class _Nodes:
    """The public view of the node table, without its unused rows. Valid until a node changes."""

    def __init__(self, table: NodeTable) -> None:
        self.epoch = table.epoch
        self.rows = np.flatnonzero(table.present)
        self.scoring = False
        self._table = table
        self._labels: dict[str, NDArray[np.str_]] = {}

    def __len__(self) -> int:
        return len(self.rows)

    def label(self, key: str) -> NDArray[np.str_]:
        if key not in self._labels:
            column = self._table.label(key)
            values = np.array([value or "" for value in column.code_of])
            self._labels[key] = values[column.codes[self.rows]]
            self._labels[key].flags.writeable = False
        return self._labels[key]

    def allocatable(self, resource: str) -> Scores:
        return self._table.allocatable[resource][self.rows] / amount(resource, 1)

    def free(self, resource: str) -> Scores:
        if not self.scoring:
            raise TypeError("filter may not ask what is free, as its answer is kept")
        return np.maximum(self._table.free[resource][self.rows], 0) / amount(resource, 1)


class _Adapter(Plugin, JobOrder, Restrict, Score):
    """Calls a public plugin, and keeps its errors from stopping the scheduler. If `filter` raises,
    no node is allowed, so that no pod is bound unchecked. If `score` or `job_order` raises, it
    counts as 0."""

    name: ClassVar[str]
    wrapped: ClassVar[type[public.Plugin]]

    def configure(self, arguments: Arguments) -> None:
        given = {name: arguments.get(name) for name in inspect.signature(self.wrapped).parameters}
        try:
            self._plugin = self.wrapped(**{k: v for k, v in given.items() if v is not None})
        except Exception as error:
            raise InputError(str(error) or type(error).__name__) from None
        self._view: _Nodes | None = None
        self._failed: set[str] = set()

    def restrict(self, task: Task) -> Iterator[Rejection]:
        nodes, reason = self._nodes(scoring=False), f"refused by plugin {self.name}"
        refused = np.zeros(self.cluster.nodes.size, dtype=bool)
        try:
            if (allowed := self._plugin.filter(_pod(task), nodes)) is not None:
                refused[nodes.rows] = ~_column(allowed, bool, len(nodes))
        except Exception as error:
            refused[:], reason = True, f"plugin {self.name} failed with {type(error).__name__}"
            self._log("filter")
        yield Rejection(refused, Verdict.NEVER, reason)

    def score(self, task: Task, fits: Mask) -> Scores | None:
        nodes, scores = self._nodes(scoring=True), np.zeros(len(fits))
        try:
            if (answer := self._plugin.score(_pod(task), nodes)) is None:
                return None
            scores[nodes.rows] = _column(answer, float, len(nodes))
        except Exception:
            self._log("score")
        # A score of minus infinity would rule a node out with no reason to report.
        return np.nan_to_num(scores, nan=0, posinf=1e12, neginf=-1e12)

    def job_order(self, job: Job) -> float:
        labels = dict(job.group.metadata.labels) if job.group else {}
        view = _Job(job.key.partition("/")[0], _queue(job), labels, _in_units(job.min_resources))
        try:
            order = float(self._plugin.job_order(view))
        except Exception:
            self._log("job_order")
            return 0.0
        return 0.0 if math.isnan(order) else order

    def _nodes(self, *, scoring: bool) -> _Nodes:
        if self._view is None or self._view.epoch != self.cluster.nodes.epoch:
            self._view = _Nodes(self.cluster.nodes)
        self._view.scoring = scoring
        return self._view

    def _log(self, method: str) -> None:
        if method not in self._failed:
            self._failed.add(method)
            log.exception(
                "Plugin %s failed in %s; further failures are not logged", self.name, method
            )


def adapted(plugin_name: str, cls: type[public.Plugin]) -> type[Plugin]:
    class Adapted(_Adapter):
        name = plugin_name
        wrapped = cls
        without = tuple(
            hook
            for method, hook in _HOOKS.items()
            if getattr(cls, method) is getattr(public.Plugin, method)
        )

    return Adapted


def _column(answer: object, kind: type, size: int) -> NDArray[Any]:
    column: NDArray[Any] = np.asarray(answer, dtype=kind)
    if column.shape not in ((), (size,)):
        raise ValueError(f"expected one value for each of {size} nodes, not {column.shape}")
    return column


def _pod(task: Task) -> _Pod:
    return _Pod(_in_units(task.shape.request), _queue(task.job))


def _queue(job: Job | None) -> str:
    return job.queue.name if job and job.queue else ""


def _in_units(amounts: Resources) -> dict[str, float]:
    return {name: value / amount(name, 1) for name, value in amounts.items()}
