"""Room that is kept on a node for a pod that is not there yet."""

from dataclasses import dataclass
from typing import Literal, TypeVar

from lahar.api.quantity import Resources, add
from lahar.cluster.model.task import FOREVER, Assignment, Task
from lahar.cluster.nodes.table import NodeTable

Member = TypeVar("Member")


@dataclass(slots=True, eq=False)
class Claim:
    assignment: Assignment
    amounts: Resources
    counter: Literal["reserved", "pipelined", "held"]
    """The queue's counter that it goes to. Reserved room is idle now. Claimed and held room comes
    from terminating pods first."""
    awaited: Task | None = None
    """Of the terminating pods on its node that a nomination needs, the last to go."""

    @property
    def due(self) -> float:
        """Only pods that are gone by this time can supply it."""
        if self.awaited:
            return self.awaited.gone_by
        return FOREVER if self.counter == "held" else -FOREVER


class NodeClaims:
    """Withholds from each node's free room what its claims will not get from terminating pods."""

    def __init__(self, nodes: NodeTable) -> None:
        self._nodes = nodes
        self._claims: dict[int, dict[Claim, None]] = {}
        self._leaving: dict[int, dict[Task, None]] = {}
        self._supplied: dict[int, Resources] = {}
        """By row, the part of its claims that terminating pods will supply."""

    def count_claim(self, claim: Claim, sign: int) -> None:
        row = claim.assignment.row
        _note(self._claims, row, claim, sign)
        self._nodes.reserve(row, claim.amounts, sign)
        if row in self._leaving:
            self._resupply(row)

    def count_leaving(self, task: Task, row: int, sign: int) -> None:
        _note(self._leaving, row, task, sign)
        if row in self._claims:
            self._resupply(row)

    def last_awaited(self, row: int, wanted: Resources) -> Task | None:
        """The terminating pod whose end will first leave `wanted` free; None if it is free now."""
        lacking = {name: n - self._nodes.free_on(row, name) for name, n in wanted.items()}
        # What they supply to earlier claims is not to be had a second time.
        short = {name for name, n in lacking.items() if n > 0}
        add(lacking, {name: n for name, n in self._supplied.get(row, {}).items() if name in short})
        last = None
        for task in sorted(self._leaving.get(row, ()), key=lambda each: each.gone_by):
            if all(lacking[name] <= 0 for name in short):
                break
            add(lacking, (last := task).shape.footprint, -1)
        return last

    def _resupply(self, row: int) -> None:
        self._nodes.reserve(row, self._supplied.pop(row, {}), 1)
        if row not in self._claims or row not in self._leaving:
            return
        # On a timeline of pods going and claims falling due, the deepest lack must stay idle.
        timeline = [(task.gone_by, -1, task.shape.footprint) for task in self._leaving[row]]
        timeline += [(claim.due, 1, claim.amounts) for claim in self._claims[row]]
        lack: Resources = {}
        deepest: Resources = {}
        supplied: Resources = {}
        for _, sign, amounts in sorted(timeline, key=lambda each: each[:2]):
            add(lack, amounts, sign)
            if sign > 0:
                add(supplied, amounts)
                deepest |= {name: max(deepest.get(name, 0), lack[name]) for name in amounts}
        add(supplied, deepest, -1)
        self._supplied[row] = supplied
        self._nodes.reserve(row, supplied, -1)


def _note(by_row: dict[int, dict[Member, None]], row: int, member: Member, sign: int) -> None:
    if sign > 0:
        by_row.setdefault(row, {})[member] = None
    else:
        del by_row[row][member]
        if not by_row[row]:
            del by_row[row]
