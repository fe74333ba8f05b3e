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
from lahar.scheduler.framework.arguments import Arguments, mapping
from lahar.scheduler.framework.hints import Hint
from lahar.scheduler.framework.hooks import Filter, LoadScore, Plugin, Restrict
from lahar.scheduler.framework.load import Load
from lahar.scheduler.framework.verdict import Rejection
from lahar.scheduler.rules.proportional import Proportions

_POD_TYPE = "volcano.sh/resource-strategy-scoring-type"
_POD_WEIGHTS = "volcano.sh/resource-strategy-weight"


class _Strategy(NamedTuple):
    packs: bool
    weight: float


class ResourceStrategyFit(Plugin, Restrict, Filter, LoadScore):
    def configure(self, arguments: Arguments) -> None:
        self._weight = 100 * arguments.number("resourceStrategyFitWeight", 10)
        with at("resources"):
            given = mapping(arguments.get("resources")) or {CPU: None, MEMORY: None}
            self._strategies = {name: _strategy(name, each) for name, each in given.items()}
        with at("sra"):
            self._scarce = _scarce(Arguments(mapping(arguments.get("sra"))))
        with at("proportional"):
            self._proportions = _proportions(Arguments(mapping(arguments.get("proportional"))))
        if not self._proportions:
            self.without = (Filter,)

    def restrict(self, task: Task) -> Iterator[Rejection]:
        """Rules out no node. It runs once for a shape, so it reports invalid annotations."""
        _, fault = _override(task.shape.annotations)
        if fault and task.job and task.job.group:
            self.cluster.changes.faults.append((task.job.group.ref, f"{fault}; it is not used"))
        yield from ()

    def filter(self, task: Task) -> Iterator[Rejection]:
        return self._proportions.filter(self.cluster.nodes, task)

    def hints(self, task: Task) -> Iterator[Hint]:
        return self._proportions.hints(task)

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
        arguments = Arguments(mapping(given))
        kind = arguments.text("type", "LeastAllocated")
        if kind not in ("MostAllocated", "LeastAllocated"):
            raise InputError(f"type: {kind[:40]!r} is not MostAllocated or LeastAllocated")
        strategy = _Strategy(kind == "MostAllocated", arguments.number("weight", 1) or 1)
        _refuse_unknown(arguments)
        return strategy


def _scarce(arguments: Arguments) -> dict[str, float]:
    """What a node scores for lacking each scarce resource."""
    enabled, total = arguments.flag("enable", False), 100 * arguments.number("weight", 1)
    given = Arguments(mapping(arguments.get("resourceWeight")))
    weights = {name: given.number(name, 1) for name in arguments.names("resources")}
    _refuse_unknown(arguments)
    return {name: total * w / sum(weights.values()) for name, w in weights.items() if w and enabled}


def _proportions(arguments: Arguments) -> Proportions:
    enabled, names = arguments.flag("enable", False), arguments.names("resources")
    given = Arguments(mapping(arguments.get("resourceProportion")))
    _refuse_unknown(arguments)
    return Proportions(names if enabled else (), given, 0)


def _refuse_unknown(arguments: Arguments) -> None:
    if unknown := arguments.warnings():
        raise InputError(unknown[0])


PLUGIN = ResourceStrategyFit
