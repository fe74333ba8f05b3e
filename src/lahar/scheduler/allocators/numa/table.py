"""Counts the use of each node's cells, and keeps what that means for each request as arrays."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from lahar.api.numa import BEST_EFFORT
from lahar.api.numa_cells import Counts, Layout, Report
from lahar.cluster.nodes.arrays import LARGEST, Amounts, Mask, resized
from lahar.cluster.nodes.table import NodeTable
from lahar.scheduler.allocators.numa.kubelet import admit, less
from lahar.scheduler.allocators.numa.request import CpuGrant
from lahar.scheduler.allocators.numa.room import Use, room_for

_CACHED_REQUESTS = 256


@dataclass(slots=True)
class Rooms:
    """Each node's `Room` for one request, as of a `CellTable`'s clock."""

    slots: Amounts
    cells: Amounts
    clock: int = 0


class CellTable:
    def __init__(self, nodes: NodeTable, running: Callable[[int], Iterable[CpuGrant]]) -> None:
        """`running` gives the grants of the pods on a row. Any others that are counted are kept."""
        self.reports: dict[int, Report] = {}
        self.unowned: dict[int, Counts] = {}
        """The CPUs that are reported as taken, and that no pod accounts for."""
        self._nodes = nodes
        self._running = running
        self._rows: dict[Layout, set[int]] = {}
        self._strict = 0
        self._counted: dict[int, Counter[CpuGrant]] = defaultdict(Counter)
        self._uses: dict[int, Use] = {}
        self._rooms: dict[tuple[int, ...], Rooms] = {}
        self._clock = 0
        self._changed_at: Amounts = np.zeros(0, dtype=np.int64)

    @property
    def may_refuse(self) -> bool:
        """Whether any node has a policy that refuses pods."""
        return self._strict > 0

    def set(self, row: int, report: Report | None) -> None:
        if old := self.reports.pop(row, None):
            del self.unowned[row]
            self._strict -= old.layout.policy != BEST_EFFORT
            self._rows[old.layout].remove(row)
            if not self._rows[old.layout]:
                del self._rows[old.layout]
        if report:
            self.reports[row], self.unowned[row] = report, report.unlisted
            self._strict += report.layout.policy != BEST_EFFORT
            self._rows.setdefault(report.layout, set()).add(row)
        self._touch(row)

    def set_unowned(self, row: int, cpus: Counts) -> None:
        self.unowned[row] = cpus
        self._touch(row)

    def count(self, row: int, grant: CpuGrant, sign: int) -> None:
        counted = self._counted[row]
        counted[grant] += sign
        if not counted[grant]:
            del counted[grant]
        self._touch(row)

    def use(self, row: int) -> Use:
        if row not in self._uses:
            layout, others = self.reports[row].layout, dict(self._counted[row])
            idle = less(layout.usable, self.unowned[row])
            for grant in self._running(row):
                idle = less(idle, grant.cpus)
                others[grant] -= 1
            # Room that was kept before the node's cells changed is in none of them.
            kept = [
                g for g, n in others.items() if n and len(g.cpus) == len(idle) for _ in range(n)
            ]
            self._uses[row] = Use(layout, idle, tuple(sorted(kept)))
        return self._uses[row]

    def with_policy(self, policy: str) -> Mask:
        return self._where(lambda layout: layout.policy == policy)

    def too_small(self, containers: tuple[int, ...]) -> Mask:
        """The nodes that would refuse the pod even if they were empty."""
        return self._where(lambda layout: admit(layout, layout.usable, containers) is None)

    def rooms(self, containers: tuple[int, ...]) -> Rooms:
        """Do not change the result."""
        rooms, size = self._rooms.get(containers), self._nodes.size
        if rooms is None or len(rooms.slots) != size:
            if len(self._rooms) >= _CACHED_REQUESTS:
                del self._rooms[next(iter(self._rooms))]
            rooms = Rooms(np.full(size, LARGEST), np.zeros(size, dtype=np.int64))
            self._rooms[containers] = rooms
        if rooms.clock < self._clock:
            for row in (self._changed_at > rooms.clock).nonzero()[0].tolist():
                room = room_for(self.use(row), containers) if row in self.reports else (LARGEST, 0)
                rooms.slots[row], rooms.cells[row] = room
            rooms.clock = self._clock
        return rooms

    def _where(self, holds: Callable[[Layout], bool]) -> Mask:
        found = (rows for layout, rows in self._rows.items() if holds(layout))
        return self._nodes.mask(row for rows in found for row in rows)

    def _touch(self, row: int) -> None:
        if row >= len(self._changed_at):
            self._changed_at = resized(self._changed_at, self._nodes.size)
        self._changed_at[row] = self._clock = self._clock + 1
        self._uses.pop(row, None)
