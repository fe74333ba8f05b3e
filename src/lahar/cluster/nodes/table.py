"""The nodes, as columns: one row a node, one array a resource."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

from lahar.api.core import Node, Taint
from lahar.api.quantity import Resources, add, parse_resources
from lahar.api.selectors import NodeSelectorTerm, Selector
from lahar.cluster.nodes.arrays import LARGEST, Amounts, Cells, Mask, Rows, Scores, resized
from lahar.cluster.nodes.labels import Categories, meets

CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")
_UNREADY = {
    "False": Taint("node.kubernetes.io/not-ready", "NoSchedule"),
    "Unknown": Taint("node.kubernetes.io/unreachable", "NoSchedule"),
}


class NodeTable:
    """Arrays may be longer than the cluster; `present` marks the rows that are nodes.

    A pod may be bound to a node that is not known (yet), which gets a row all the same.
    """

    def __init__(self) -> None:
        self.size = 0
        self.row_of: dict[str, int] = {}
        self.names: list[str] = []
        self.objects: list[Node | None] = []
        self.present: Mask = np.zeros(0, dtype=bool)
        self.cordoned: Mask = np.zeros(0, dtype=bool)
        self.total: Resources = {}

        self.allocatable: dict[str, Amounts] = defaultdict(self._zeros)
        self.idle: dict[str, Amounts] = defaultdict(self._zeros)
        """What no pod uses."""
        self.free: dict[str, Amounts] = defaultdict(self._zeros)
        """What is idle and not kept for anyone either. It can be negative."""
        self.padding: dict[str, Amounts] = defaultdict(self._zeros)
        """What scores add for containers that request no CPU or memory."""

        self.offered: dict[int, Resources] = {}
        """By row, the part of `allocatable` that inventories add to what the Node lists."""

        self.taints: Categories[tuple[Taint, ...]] = Categories(0)
        self.images: dict[str, dict[int, int]] = {}
        """By image name, its size on each node that has it."""

        self.epoch = 0
        """Rises when a node comes, goes or is edited: what was cached about nodes is void."""
        self.clock = 0
        self.changed_at: Amounts = self._zeros()
        """The `clock` at each row's last change in use, for caches that refresh by row."""

        self._idle_cells = Cells(self.idle)
        self._free_cells = Cells(self.free)
        self._padding_cells = Cells(self.padding)
        self._changed_cells = self.changed_at.data
        self._labels: dict[str, Categories[str]] = {}
        self._inverses: dict[str, Scores] = {}
        self._spare_rows: list[int] = []
        self._rank: Amounts | None = None

    def row(self, name: str) -> int:
        if name not in self.row_of:
            if not self._spare_rows:
                self._grow()
            row = self.row_of[name] = self._spare_rows.pop()
            self.names[row] = name
        return self.row_of[name]

    def recycle(self, row: int) -> None:
        """Give up the row of a node that is gone and has nothing left on it."""
        del self.row_of[self.names[row]]
        self._spare_rows.append(row)

    def set(self, row: int, node: Node | None, offered: Resources | None = None) -> None:
        """`offered` counts as allocatable, in place of what the node lists of those resources."""
        offered = {name: min(n, LARGEST) for name, n in offered.items()} if node and offered else {}
        change = _size_of(node) | offered
        add(change, _size_of(self.objects[row]) | self.offered.pop(row, {}), -1)
        if offered:
            self.offered[row] = offered
        add(self.total, change)
        for resource, value in change.items():
            for columns in (self.allocatable, self.idle, self.free):
                columns[resource][row] += value
        for key, column in self._labels.items():
            column.set(row, node.metadata.labels.get(key) if node else None)
        self.taints.set(row, _taints_of(node) or None)
        self._set_images(row, node)
        if self.present[row] != (node is not None):
            self._rank = None
        self.present[row] = node is not None
        self.cordoned[row] = node is not None and node.spec.unschedulable
        self.objects[row] = node
        self._inverses.clear()
        self.epoch += 1

    def listed(self, resource: str) -> Mask:
        """The nodes whose own status has some of the resource."""
        added = self.mask(row for row, amounts in self.offered.items() if resource in amounts)
        listed: Mask = (self.allocatable[resource] > 0) & ~added
        return listed

    @property
    def rank(self) -> Amounts:
        """Each node's place in order of name, which breaks ties however the nodes arrived."""
        if self._rank is None:
            in_order = sorted(np.flatnonzero(self.present).tolist(), key=self.names.__getitem__)
            self._rank = self._zeros()
            self._rank[in_order] = np.arange(len(in_order))
        return self._rank

    def inverse(self, resource: str) -> Scores:
        """One over each node's allocatable, as multiplying is quicker than dividing."""
        if resource not in self._inverses:
            self._inverses[resource] = 1 / np.maximum(self.allocatable[resource], 1)
        return self._inverses[resource]

    def label(self, key: str) -> Categories[str]:
        if key not in self._labels:
            column = self._labels[key] = Categories(self.size)
            for row, node in enumerate(self.objects):
                if node and key in node.metadata.labels:
                    column.set(row, node.metadata.labels[key])
        return self._labels[key]

    def mask(self, rows: Iterable[int]) -> Mask:
        marked = np.zeros(self.size, dtype=bool)
        marked[list(rows)] = True
        return marked

    def matching(self, selector: Selector) -> Mask:
        matched = self.present.copy()
        for requirement in selector:
            matched &= meets(self.label(requirement.key), requirement)
        return matched

    def matching_term(self, term: NodeSelectorTerm) -> Mask:
        if not term.match_expressions and not term.match_fields:
            return np.zeros(self.size, dtype=bool)
        matched = self.matching(term.match_expressions)
        for requirement in term.match_fields:
            named = self.mask(
                self.row_of[name] for name in requirement.values if name in self.row_of
            )
            matched &= named if requirement.operator == "In" else ~named
        return matched

    def use(self, row: int, amounts: Resources, padding: Resources, sign: int) -> None:
        idle, free = self._idle_cells, self._free_cells
        for resource, value in amounts.items():
            value *= sign
            idle[resource][row] -= value
            free[resource][row] -= value
        for resource in padding:
            self._padding_cells[resource][row] += sign * padding[resource]
        self.touch(row)

    def reserve(self, row: int, amounts: Resources, sign: int) -> None:
        """Take room out of `free` (1) or give it back (-1), leaving `idle` as it is."""
        for resource, value in amounts.items():
            self._free_cells[resource][row] -= sign * value
        self.touch(row)

    def reserve_on_rows(self, rows: Rows, amounts: Mapping[str, Amounts], sign: int) -> None:
        """As `reserve`, for distinct rows with an amount for each."""
        for resource, values in amounts.items():
            self.free[resource][rows] -= sign * values
        self.clock += 1
        self.changed_at[rows] = self.clock

    def touch(self, row: int) -> None:
        """Invalidate whatever is cached about the node."""
        self._changed_cells[row] = self.clock = self.clock + 1

    def touch_all(self) -> None:
        self.clock += 1
        self.changed_at[:] = self.clock

    def free_on(self, row: int, resource: str) -> int:
        return self._free_cells[resource][row]

    def _set_images(self, row: int, node: Node | None) -> None:
        for name in _images_of(self.objects[row]):
            del self.images[name][row]
            if not self.images[name]:
                del self.images[name]
        for name, size in _images_of(node).items():
            self.images.setdefault(name, {})[row] = size

    def _zeros(self) -> Amounts:
        return np.zeros(self.size, dtype=np.int64)

    def _grow(self) -> None:
        # Every pass over the nodes pays for spare rows, so grow by little.
        extra = self.size // 8 + 4
        self._spare_rows = list(reversed(range(self.size, self.size + extra)))
        self.size += extra
        self.names += [""] * extra
        self.objects += [None] * extra
        self.present = np.append(self.present, np.zeros(extra, dtype=bool))
        self.cordoned = np.append(self.cordoned, np.zeros(extra, dtype=bool))
        self.changed_at = resized(self.changed_at, self.size)
        for columns in (self.allocatable, self.idle, self.free, self.padding):
            for resource, array in columns.items():
                columns[resource] = resized(array, self.size)
        for cells in (self._idle_cells, self._free_cells, self._padding_cells):
            cells.clear()
        self._changed_cells = self.changed_at.data
        self.taints.grow(self.size)
        for column in self._labels.values():
            column.grow(self.size)
        self._rank = None
        self._inverses.clear()
        self.epoch += 1


def _size_of(node: Node | None) -> Resources:
    if node is None:
        return {}
    size = parse_resources(node.status.allocatable or node.status.capacity)
    return {resource: min(value, LARGEST) for resource, value in size.items()}


def _taints_of(node: Node | None) -> tuple[Taint, ...]:
    """Its taints, with the one that the node controller gives a node that is not ready."""
    if node is None:
        return ()
    implied = [
        _UNREADY[condition.status]
        for condition in node.status.conditions
        if condition.type == "Ready" and condition.status in _UNREADY
    ]
    return tuple(dict.fromkeys((*node.spec.taints, *implied)))


def _images_of(node: Node | None) -> Mapping[str, int]:
    images = node.status.images if node else ()
    return {name: image.size_bytes for image in images for name in image.names or ()}
