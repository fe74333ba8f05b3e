"""Packs or spreads resource by resource, and keeps other pods off scarce hardware."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

import msgspec
import numpy as np

from lahar.api.errors import InputError, at
from lahar.api.quantity import CPU, MEMORY
from lahar.cluster.model.task import Task
from lahar.cluster.nodes.arrays import Scores
from lahar.scheduler.framework.arguments import Arguments
from lahar.scheduler.framework.hooks import Filter, LoadScore, Plugin, Restrict
from lahar.scheduler.framework.load import Load
from lahar.scheduler.framework.verdict import Rejection, Verdict

_POD_TYPE = "volcano.sh/resource-strategy-scoring-type"
_POD_WEIGHTS = "volcano.sh/resource-strategy-weight"
_PROPORTION_UNITS = {CPU: 1000, MEMORY: 10**9}


class _Strategy(NamedTuple):
    packs: bool
    weight: float


class ResourceStrategyFit(Plugin, Restrict, Filter, LoadScore):
    def configure(self, arguments: Arguments) -> None:
        self._weight = 100 * arguments.number("resourceStrategyFitWeight", 10)
        with at("resources"):
            given = _mapping(arguments.get("resources")) or {CPU: None, MEMORY: None}
            self._strategies = {name: _strategy(name, each) for name, each in given.items()}
        with at("sra"):
            self._scarce = _scarce(Arguments(_mapping(arguments.get("sra"))))
        with at("proportional"):
            self._proportions = _proportions(Arguments(_mapping(arguments.get("proportional"))))
        if not self._proportions:
            self.without = (Filter,)

    def restrict(self, task: Task) -> Iterator[Rejection]:
        """Rules out no node. It runs once for a shape, so it reports invalid annotations."""
        _, fault = _override(task.shape.annotations)
        if fault and task.job and task.job.group:
            self.cluster.changes.faults.append((task.job.group.ref, f"{fault}; it is not used"))
        yield from ()

    def filter(self, task: Task) -> Iterator[Rejection]:
        free, request = self.cluster.nodes.free, task.shape.request
        if self._proportions.keys().isdisjoint(request):
            for scarce, amounts in self._proportions.items():
                for name in (name for name in amounts if name in request):
                    kept = free[scarce] * amounts[name]
                    short = (kept > 0) & (free[name] - request[name] < kept)
                    yield Rejection(short, Verdict.BUSY, f"{name} is kept for idle {scarce}")

    def score_load(self, load: Load) -> Scores | None:
        strategies = _override(load.shape.annotations)[0] or self._strategies
        scores, weights = np.zeros(len(load.rows)), 0.0
        for name in load.shape.request:
            if strategy := _lookup(strategies, name):
                fraction = load.fraction(name)
                scores += strategy.weight * (fraction if strategy.packs else 1 - fraction)
                weights += strategy.weight
        scores *= self._weight / (weights or 1)
        for name, worth in self._scarce.items():
            scores += worth * (load.allocatable(name) <= 0)
        return scores


def _lookup(strategies: Mapping[str, _Strategy], resource: str) -> _Strategy | None:
    """The strategy for the exact resource name, or else for the longest matching prefix."""
    if resource in strategies:
        return strategies[resource]
    prefixes = [key for key in strategies if key.endswith("*") and resource.startswith(key[:-1])]
    return strategies[max(prefixes, key=len)] if prefixes else None


def _override(annotations: Mapping[str, str]) -> tuple[dict[str, _Strategy], str]:
    """A pod's own strategies, or what is wrong with them."""
    if _POD_TYPE not in annotations and _POD_WEIGHTS not in annotations:
        return {}, ""
    return _read_override(annotations.get(_POD_TYPE, ""), annotations.get(_POD_WEIGHTS, ""))


@lru_cache(maxsize=256)
def _read_override(kind: str, weights: str) -> tuple[dict[str, _Strategy], str]:
    if not kind or not weights:
        return {}, f"{_POD_TYPE} and {_POD_WEIGHTS} work only together"
    try:
        given = msgspec.json.decode(weights, type=dict[str, float])
        return {name: _strategy(name, {"type": kind, "weight": w}) for name, w in given.items()}, ""
    except (msgspec.DecodeError, InputError) as error:
        return {}, f"{_POD_TYPE} with {_POD_WEIGHTS}: {error}"


def _strategy(name: str, given: object) -> _Strategy:
    with at(name):
        if name == "*" or "*" in name[:-1]:
            raise InputError("a * may only follow a prefix, as in nvidia.com/*")
        arguments = Arguments(_mapping(given))
        kind = arguments.text("type", "LeastAllocated")
        if kind not in ("MostAllocated", "LeastAllocated"):
            raise InputError(f"type: {kind[:40]!r} is not MostAllocated or LeastAllocated")
        strategy = _Strategy(kind == "MostAllocated", arguments.number("weight", 1) or 1)
        _refuse_unknown(arguments)
        return strategy


def _scarce(arguments: Arguments) -> dict[str, float]:
    """What a node scores for lacking each scarce resource."""
    enabled, total = arguments.flag("enable", False), 100 * arguments.number("weight", 1)
    given = Arguments(_mapping(arguments.get("resourceWeight")))
    weights = {name: given.number(name, 1) for name in arguments.names("resources")}
    _refuse_unknown(arguments)
    return {name: total * w / sum(weights.values()) for name, w in weights.items() if w and enabled}


def _proportions(arguments: Arguments) -> dict[str, dict[str, float]]:
    """The CPU and memory to keep for each idle unit of each scarce resource."""
    enabled, names = arguments.flag("enable", False), arguments.names("resources")
    given = Arguments(_mapping(arguments.get("resourceProportion")))
    proportions = {
        name: {key: given.number(f"{name}.{key}", 0) * n for key, n in _PROPORTION_UNITS.items()}
        for name in names
    }
    _refuse_unknown(arguments)
    return proportions if enabled else {}


def _refuse_unknown(arguments: Arguments) -> None:
    if unknown := arguments.warnings():
        raise InputError(unknown[0])


def _mapping(value: object) -> dict[str, object]:
    if not isinstance(value, dict | None):
        raise InputError(f"expected a mapping of keys to values, not {str(value)[:40]!r}")
    return {str(key): each for key, each in (value or {}).items()}


PLUGIN = ResourceStrategyFit
