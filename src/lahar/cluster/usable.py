"""How much of each resource there is to share out among the queues."""

from collections import Counter
from typing import TypeVar

import numpy as np

from lahar.api.core import Taint
from lahar.api.pod import Toleration
from lahar.api.quantity import Resources
from lahar.api.taints import HARD_EFFECTS, closes_node, tolerates
from lahar.cluster.model.queues import Queue
from lahar.cluster.model.shape import Shape
from lahar.cluster.nodes.arrays import Amounts
from lahar.cluster.nodes.table import NodeTable

Key = TypeVar("Key")


class UsableRoom:
    """The room that Lahar's pods use, plus the idle room on nodes that take new ones.

    A node that is cordoned, not ready or being removed takes none. A node with other taints
    counts for a resource only while one of Lahar's pods tolerates them and asks for it. Reserved
    nodes count only for what other work still uses there.
    """

    def __init__(self, nodes: NodeTable, root: Queue) -> None:
        self._nodes = nodes
        self._root = root
        self.overcharge: Resources = {}
        """What queues are charged for grants, beyond what their pods take from nodes."""
        self.reserved: set[int] = set()
        """The rows that are reserved now. Raise the nodes' epoch after changing them."""
        self.in_reservation: Resources = {}
        """What pods use on nodes that are reserved for their queues."""
        self._shapes: Counter[Shape] = Counter()
        self._tolerant: Counter[tuple[tuple[Toleration, ...], str]] = Counter()
        """How many shapes have these tolerations and ask for this resource."""
        self._open: dict[str, Amounts] = {}
        self.closed: set[int] = set()
        """The rows whose idle room may not count."""
        self._totals: Resources = {}
        self._epoch = -1
        self.tolerations_changed = False

    def total(self, resource: str) -> int:
        if self._epoch != self._nodes.epoch or resource not in self._totals:
            idle = int(self._nodes.idle[resource].dot(self.open_nodes(resource)))
            in_use = self._root.allocated.get(resource, 0) - self.overcharge.get(resource, 0)
            in_use -= self.in_reservation.get(resource, 0)
            self._totals[resource] = max(in_use + idle, 0)
        return self._totals[resource]

    def open_nodes(self, resource: str) -> Amounts:
        """1 for each node whose idle room counts, else 0."""
        if self._epoch != self._nodes.epoch:
            self._epoch, self._open, self._totals, self.closed = self._nodes.epoch, {}, {}, set()
        if resource not in self._open:
            self._open[resource] = self._open_nodes(resource)
        return self._open[resource]

    def forget_totals(self) -> None:
        """Call it when a pod comes or goes that is in no queue, or on a `closed` row. The others
        only turn idle room into used room and back."""
        self._totals = {}

    def count_pod(self, shape: Shape, sign: int) -> None:
        """Note that a pod of Lahar's that has tolerations came (1) or went (-1)."""
        if not _crosses_zero(self._shapes, shape, sign):
            return
        for resource in (
            *shape.request,
            *(name for each in shape.requests for name in each.charged),
        ):
            if _crosses_zero(self._tolerant, (shape.node_rules.tolerations, resource), sign):
                self.forget_totals()
                before = self._open.pop(resource, None)
                if before is not None and self._epoch == self._nodes.epoch:
                    self._open[resource] = self._open_nodes(resource)
                    self.tolerations_changed |= not np.array_equal(before, self._open[resource])

    def _open_nodes(self, resource: str) -> Amounts:
        nodes = self._nodes
        tolerant = [tolerations for tolerations, name in self._tolerant if name == resource]

        def takes_pods(taints: tuple[Taint, ...] | None) -> bool:
            hard = [each for each in taints or () if each.effect in HARD_EFFECTS]
            return not hard or (
                not any(map(closes_node, hard))
                and any(all(tolerates(some, each) for each in hard) for some in tolerant)
            )

        by_code = np.array([takes_pods(taints) for taints in nodes.taints.code_of])
        is_open: Amounts = by_code[nodes.taints.codes] & nodes.present & ~nodes.cordoned
        is_open[list(self.reserved)] = False
        self.closed.update(np.flatnonzero(~is_open).tolist())
        return is_open.astype(np.int64)


def _crosses_zero(counter: Counter[Key], key: Key, sign: int) -> bool:
    """Add `sign` to the count of `key`. Return True if it went from 0 to 1, or from 1 to 0."""
    count = counter[key] = counter[key] + sign
    if not count:
        del counter[key]
    return count == (sign > 0)
