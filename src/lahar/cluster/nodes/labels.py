"""Node labels as columns, so that a selector is judged against every node at once."""

from collections.abc import Collection, Hashable, Mapping
from typing import Generic, TypeVar

import numpy as np

from lahar.api.selectors import Requirement
from lahar.cluster.nodes.arrays import Amounts, Mask, resized

Value = TypeVar("Value", bound=Hashable)


class Categories(Generic[Value]):
    """A column of repeating values, each stored as a small code. Code 0 is no value."""

    def __init__(self, size: int) -> None:
        self.codes: Amounts = np.zeros(size, dtype=np.int64)
        self.code_of: dict[Value | None, int] = {None: 0}

    def set(self, row: int, value: Value | None) -> None:
        if len(self.code_of) > 2 * len(self.codes) + 16:
            self._drop_unused()
        self.codes[row] = self.code_of.setdefault(value, len(self.code_of))

    def grow(self, size: int) -> None:
        self.codes = resized(self.codes, size)

    def domain_sums(self, by_row: Mapping[int, int]) -> Amounts:
        """For each node, the sum of `by_row` over all nodes that share its value."""
        totals = np.zeros(len(self.code_of), dtype=np.int64)
        np.add.at(totals, self.codes[list(by_row)], list(by_row.values()))
        totals[0] = 0
        return totals[self.codes]

    def near(self, rows: Collection[int]) -> Mask:
        """The nodes that share their value with one of `rows`."""
        marked = np.zeros(len(self.code_of), dtype=bool)
        marked[self.codes.take(list(rows))] = True
        marked[0] = False
        return marked.take(self.codes)

    def _drop_unused(self) -> None:
        values = list(self.code_of)
        used = np.union1d(self.codes, [0])
        self.codes = np.searchsorted(used, self.codes)
        self.code_of = {values[old]: new for new, old in enumerate(used)}


def meets(column: Categories[str], requirement: Requirement) -> Mask:
    if requirement.operator in ("In", "NotIn"):
        # Hostnames give as many values as nodes, so look up only the values named.
        accepted = np.full(len(column.code_of), requirement.operator == "NotIn")
        named = [column.code_of[value] for value in requirement.values if value in column.code_of]
        accepted[named] = requirement.operator == "In"
    else:
        accepted = np.array([requirement.accepts(value) for value in column.code_of])
    return accepted[column.codes]
