"""On which nodes a set of claims can be met, kept up to date node by node."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from lahar.api.devices import MOST_DEVICES
from lahar.api.quantity import DEVICE_CLASS
from lahar.cluster.nodes.arrays import Amounts, Mask, resized
from lahar.cluster.nodes.table import NodeTable
from lahar.scheduler.allocators.devices.allocation import Allocation
from lahar.scheduler.allocators.devices.catalog import NO_DEVICES, Catalog
from lahar.scheduler.allocators.devices.node_problem import NodeProblem
from lahar.scheduler.allocators.devices.pools import DeviceId
from lahar.scheduler.allocators.devices.requests import ClaimSpec, Extended, Requests, extended_on
from lahar.scheduler.allocators.devices.solver import (
    Charge,
    Choice,
    Problem,
    State,
    TooHardError,
    solve,
)
from lahar.scheduler.allocators.devices.usage import TAKEN, Usage

STEPS = 20_000
_STEPS_ONCE_TOO_HARD = 600
"""So that claims which are too hard on every node cost little more than on one."""
_ANSWERS_KEPT = 4096
_MATCHES_KEPT = 128
_QUOTAS_KEPT = 8
NO_FIT = -1


@dataclass(slots=True)
class _Ranks:
    values: Amounts
    clock: int = -1


class Matcher:
    def __init__(
        self, nodes: NodeTable, catalog: Catalog, requests: Requests, usage: Usage
    ) -> None:
        self.nodes = nodes
        self.catalog = catalog
        self.requests = requests
        self.usage = usage
        self.steps = STEPS
        self.clock = 0
        self.changed_at: Amounts = np.zeros(0, dtype=np.int64)
        """By row, the `clock` at which its devices, or their use, last changed."""
        self._revision = 0
        self._known: dict[object, Matches] = {}

    def set_steps(self, steps: int) -> None:
        """Bound each search for one node's devices."""
        if steps != self.steps:
            self.steps, self._known = steps, {}

    def of(self, specs: tuple[ClaimSpec, ...], extended: tuple[Extended, ...]) -> "Matches":
        self._note_changes()
        matches = self._known.pop((specs, extended), None) or Matches(self, specs, extended)
        self._known[specs, extended] = matches
        if len(self._known) > _MATCHES_KEPT:
            del self._known[next(iter(self._known))]
        matches.read_catalog()
        return matches

    def _note_changes(self) -> None:
        catalog, size = self.catalog, self.nodes.size
        if len(self.changed_at) < size:
            self.changed_at = resized(self.changed_at, size)
        if self._revision != catalog.revision:
            self.clock += 1
            self.changed_at[resized(catalog.changed_at, size) > self._revision] = self.clock
            self._revision = catalog.revision
        while self.usage.changed_pools:
            self.clock += 1
            rows = catalog.rows_of.get(self.usage.changed_pools.pop(), ())
            self.changed_at[list(rows)] = self.clock


class Matches:
    """For claims that are allocated together. Get it from `Matcher.of` before each use."""

    def __init__(
        self, matcher: Matcher, specs: tuple[ClaimSpec, ...], extended: tuple[Extended, ...]
    ) -> None:
        self._matcher = matcher
        self._specs = specs
        self._extended = extended
        self._by_row: dict[int, NodeProblem] = {}
        self._never: dict[int, str] = {}
        """By row, why a node with devices could not meet the claims even when empty."""
        self._problems: dict[Problem, Problem] = {}
        self._answers: dict[tuple[int, State], tuple[Problem, list[Choice] | None]] = {}
        """By the identity of a problem, which is slow to hash and so is kept alive here."""
        self._ranks: dict[Charge, _Ranks] = {}
        self._steps = matcher.steps
        self._read_at = (-1, -1)
        self._without_devices: Mask = np.zeros(0, dtype=bool)
        """The nodes that need no device to meet the claims."""
        self._impossible: dict[str, Mask] | None = None
        self._exceeding: dict[Charge, Mask] = {}
        requests = [each for spec in specs for each in spec.devices.alternatives.values()]
        self._classes = {each.device_class_name for each in requests}
        self._classes.update(each.device_class for each in extended)
        self.classes = ", ".join(DEVICE_CLASS + name for name in sorted(self._classes)[:3])
        """Those that the claims ask for, for a message."""

    def read_catalog(self) -> None:
        catalog, nodes = self._matcher.catalog, self._matcher.nodes
        if self._read_at == (catalog.revision, nodes.epoch):
            return
        for row in (catalog.changed_at > self._read_at[0]).nonzero()[0].tolist():
            self._by_row.pop(row, None)
            self._never.pop(row, None)
            if row in catalog.by_row:
                self._read_node(row)
        self._read_at, self._impossible, self._exceeding = (catalog.revision, nodes.epoch), None, {}
        asks_nothing = not any(spec.devices.requests for spec in self._specs)
        free = np.full(nodes.size, asks_nothing)
        for each in self._extended:
            free &= nodes.listed(each.resource)
        free[list(catalog.by_row)] = False
        if not np.array_equal(free, self._without_devices):
            self._without_devices, self._ranks = free, {}

    def impossible(self) -> dict[str, Mask]:
        """By reason, the nodes that could not meet the claims even when empty."""
        if self._impossible is None:
            nodes = self._matcher.nodes
            rows: dict[str, list[int]] = {}
            for row, reason in self._never.items():
                rows.setdefault(reason, []).append(row)
            self._impossible = {reason: nodes.mask(each) for reason, each in rows.items()}
            bare = ~(self._without_devices | nodes.mask([*self._by_row, *self._never]))
            reason = self._lack()
            self._impossible[reason] = bare | self._impossible.get(reason, False)
        return self._impossible

    def ranks(self, quota: Charge = ()) -> Amounts:
        """By row, how far down their `firstAvailable` lists the claims must go now, or NO_FIT."""
        matcher = self._matcher
        if quota not in self._ranks:
            if len(self._ranks) > _QUOTAS_KEPT:
                self._ranks.clear()
            self._ranks[quota] = _Ranks(np.where(self._without_devices, 0, NO_FIT))
        ranks = self._ranks[quota]
        if ranks.clock < matcher.clock:
            for row in (matcher.changed_at > ranks.clock).nonzero()[0].tolist():
                rank = 0 if self._without_devices[row] else NO_FIT
                if node := self._by_row.get(row):
                    choices = self._solve(node, node.state(matcher.usage)._replace(quota=quota))
                    rank = NO_FIT if choices is None else sum(c.alternative for c in choices)
                ranks.values[row] = rank
            ranks.clock = matcher.clock
        return ranks.values

    def exceeds(self, quota: Charge, *, empty: bool) -> Mask:
        """The nodes that could meet the claims, now or when `empty`, only beyond the quota."""
        if not empty:
            return (self.ranks(quota) < 0) & (self.ranks() >= 0)
        if quota not in self._exceeding:
            self._exceeding[quota] = self._matcher.nodes.mask(
                row
                for row, node in self._by_row.items()
                if self._solve(node, node.state()._replace(quota=quota)) is None
            )
        return self._exceeding[quota]

    def candidates(self, row: int) -> set[DeviceId]:
        """The node's devices that could serve one of the claims."""
        node = self._by_row.get(row)
        return {device.id for device in node.devices} if node else set()

    def allocate(
        self,
        row: int,
        quota: Charge,
        prefer: Collection[DeviceId],
        avoid: Usage,
        spare: Collection[DeviceId] = (),
    ) -> list[Allocation] | None:
        """One for each claim, then one for extended resources if the node needs it.

        It keeps to the devices in `prefer` if it can. Else it takes as few as it can of those to
        `spare`, and keeps clear of those in `avoid`.
        """
        if (node := self._by_row.get(row)) is None:
            asks_nothing = self._without_devices[row]
            return [Allocation((), None)] * len(self._specs) if asks_nothing else None
        state = node.state(self._matcher.usage)._replace(quota=quota)
        if (best := self._solve(node, state)) is None:
            return None
        for narrower in self._narrower(node, state, prefer, avoid, spare):
            choices = self._solve(node, narrower)
            if choices and [c.alternative for c in choices] == [c.alternative for c in best]:
                best = choices
                break
        return node.allocations(best, self._matcher.nodes.names[row])

    def _narrower(
        self,
        node: NodeProblem,
        state: State,
        prefer: Collection[DeviceId],
        avoid: Usage,
        spare: Collection[DeviceId],
    ) -> Iterator[State]:
        def without(base: State, closed: Collection[DeviceId]) -> State:
            pairs = zip(node.devices, base.devices, strict=True)
            return base._replace(devices=tuple(TAKEN if d.id in closed else s for d, s in pairs))

        if prefer:
            yield without(state, {d.id for d in node.devices if d.id not in prefer})
        clear = node.state(self._matcher.usage, avoid)._replace(quota=state.quota)
        pairs = zip(node.devices, state.devices, strict=True) if spare else ()
        spared = [d.id for d, s in pairs if d.id in spare and s != TAKEN]
        for given_up in range(min(len(spared), MOST_DEVICES)):
            yield from (without(each, set(spared[given_up:])) for each in (clear, state))
        yield clear

    def _read_node(self, row: int) -> None:
        matcher, specs = self._matcher, self._specs
        if extended := extended_on(matcher.nodes.objects[row], self._extended):
            specs = (*specs, matcher.requests.extended_spec(extended))
        node = NodeProblem(specs, len(self._specs), matcher.catalog.by_row.get(row, NO_DEVICES))
        if len(self._problems) > _ANSWERS_KEPT + len(self._by_row):
            self._problems.clear()
        node.problem = self._problems.setdefault(node.problem, node.problem)
        if self._solve(node, node.state()) is not None:
            self._by_row[row] = node
        elif self._steps < matcher.steps:
            self._never[row] = "the search for its devices takes too many steps"
        else:
            self._never[row] = node.hindrance or self._lack()

    def _solve(self, node: NodeProblem, state: State) -> list[Choice] | None:
        key = (id(node.problem), state)
        if key not in self._answers:
            if len(self._answers) > _ANSWERS_KEPT:
                self._answers.clear()
            try:
                choices = solve(node.problem, state, self._steps)
            except TooHardError:
                choices, self._steps = None, _STEPS_ONCE_TOO_HARD
            self._answers[key] = node.problem, choices
        return self._answers[key][1]

    def _lack(self) -> str:
        if missing := self._classes - self._matcher.catalog.classes.keys():
            return f"DeviceClass {min(missing)} does not exist"
        return f"too few devices of {self.classes} that meet its claims"
