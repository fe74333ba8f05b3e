"""How full nodes would be with a pod added."""

import numpy as np

from lahar.cluster.model.shape import Shape
from lahar.cluster.nodes.arrays import Amounts, Rows, Scores
from lahar.cluster.nodes.table import NodeTable

_ONE = np.array(1.0)
"""A number would be converted to an array in each operation."""


class Load:
    """Some of the nodes, each with `copies` more pods of one shape. A row may repeat."""

    def __init__(
        self, nodes: NodeTable, shape: Shape, rows: Rows | None, copies: Amounts | int
    ) -> None:
        """`rows` is None for all nodes."""
        self.shape = shape
        self.rows = np.arange(nodes.size) if rows is None else rows
        # Indexing by a slice copies nothing.
        self._index = slice(None) if rows is None else rows
        self._nodes = nodes
        self.copies = copies
        self._free: dict[str, Amounts] = {}
        self._fractions: dict[str, Scores] = {}

    def allocatable(self, resource: str) -> Amounts:
        return self._nodes.allocatable[resource][self.rows]

    def free(self, resource: str) -> Amounts:
        """What each node has free before the pods are added. Do not change the result."""
        if resource not in self._free:
            self._free[resource] = self._nodes.free[resource][self._index]
        return self._free[resource]

    def fraction(self, resource: str) -> Scores:
        """The part of each node's `resource` that would be requested, from 0 to 1."""
        if resource not in self._fractions:
            asked = self.shape.request.get(resource, 0) * self.copies
            # NumPy is slow to set up an operation on arrays of mixed types.
            fraction = (asked - self.free(resource)).astype(np.float64)
            fraction *= self._nodes.inverse(resource)[self._index]
            fraction += _ONE
            self._fractions[resource] = np.minimum(fraction, _ONE, out=fraction)
        return self._fractions[resource]

    def nominal_fraction(self, resource: str) -> Scores:
        """As `fraction`, with a nominal amount for each container that requests none."""
        if resource not in self._nodes.padding and resource not in self.shape.padding:
            return self.fraction(resource)
        own = self.shape.padding.get(resource, 0) * self.copies
        padding = self._nodes.padding[resource][self._index] + own
        fraction: Scores = padding.astype(np.float64) * self._nodes.inverse(resource)[self._index]
        fraction += self.fraction(resource)
        np.minimum(fraction, _ONE, out=fraction)
        return fraction
