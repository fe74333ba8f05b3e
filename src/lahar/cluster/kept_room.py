"""Room that is kept on a node for a pod that is not there yet."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

import numpy as np

from lahar.api.quantity import Resources, add
from lahar.cluster.model.task import FOREVER, Assignment, Task
from lahar.cluster.nodes.table import NodeTable

Member = TypeVar("Member")


@dataclass(slots=True, eq=False)
class KeptRoom:
    assignment: Assignment
    amounts: Resources
    counter: Literal["reserved", "pipelined", "held"]
    """The queue's counter that it goes to. Reserved room is idle now. Pipelined and held room
    comes from terminating pods first."""
    awaited: Task | None = None
    """Of the terminating pods on its node that a nomination needs, the last to go."""

    @property
    def due(self) -> float:
        """Only pods that are gone by this time can supply it."""
        if self.awaited:
            return self.awaited.gone_by
        return FOREVER if self.counter == "held" else -FOREVER


class HeldRoom:
    """All the room that one hold keeps. It is taken and given back around each attempt of another
    job, so it is summed into arrays once."""

    def __init__(self, rooms: Sequence[KeptRoom] = ()) -> None:
        self.assignments = [room.assignment for room in rooms]
        self.by_row: dict[int, list[KeptRoom]] = {}
        for room in rooms:
            self.by_row.setdefault(room.assignment.row, []).append(room)
        self.rows = np.fromiter(self.by_row, dtype=np.intp)
        sums = {
            name: [sum(room.amounts.get(name, 0) for room in some) for some in self.by_row.values()]
            for name in {name for room in rooms for name in room.amounts}
        }
        self.amounts = {name: np.array(each) for name, each in sums.items() if any(each)}
        """By resource, the amount on each of `rows`."""


class KeptOnNodes:
    """Takes kept room out of each node's free room, unless terminating pods will supply it."""

    def __init__(self, nodes: NodeTable) -> None:
        self._nodes = nodes
        self._kept: dict[int, dict[KeptRoom, None]] = {}
        self.held: dict[HeldRoom, None] = {}
        """The holds that count now."""
        self._leaving: dict[int, dict[Task, None]] = {}
        self._supplied: dict[int, Resources] = {}
        """By row, the part of its kept room that terminating pods will supply."""

    def count_kept(self, room: KeptRoom, sign: int) -> None:
        row = room.assignment.row
        _note(self._kept, row, room, sign)
        self._nodes.reserve(row, room.amounts, sign)
        if row in self._leaving:
            self._resupply(row)

    def count_held(self, held: HeldRoom, sign: int) -> None:
        if sign > 0:
            self.held[held] = None
        else:
            del self.held[held]
        if held.amounts:
            self._nodes.reserve_on_rows(held.rows, held.amounts, sign)
        for row in self._leaving.keys() & held.by_row.keys():
            self._resupply(row)

    def has_leaving(self, held: HeldRoom) -> bool:
        """Whether a pod is terminating on one of the hold's nodes."""
        return not self._leaving.keys().isdisjoint(held.by_row.keys())

    def count_leaving(self, task: Task, row: int, sign: int) -> None:
        _note(self._leaving, row, task, sign)
        if row in self._kept or self.held:
            self._resupply(row)

    def last_awaited(self, row: int, wanted: Resources) -> Task | None:
        """The terminating pod whose end will first leave `wanted` free; None if it is free now."""
        lacking = {name: n - self._nodes.free_on(row, name) for name, n in wanted.items()}
        # What they supply to room that was kept earlier cannot be used twice.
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
        rooms = list(self._kept.get(row, ()))
        rooms += (room for held in self.held for room in held.by_row.get(row, ()))
        if not rooms or row not in self._leaving:
            return
        # As pods go and kept room falls due, the largest shortage is what must stay idle.
        timeline = [(task.gone_by, -1, task.shape.footprint) for task in self._leaving[row]]
        timeline += [(room.due, 1, room.amounts) for room in rooms]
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
