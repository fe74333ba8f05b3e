"""Names for the arrays that hold one value for each node."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Amounts = NDArray[np.int64]
Rows = NDArray[np.intp]
Scores = NDArray[np.float64]

LARGEST = 2**50
"""Amounts are cut to this (1Pi), so that sums over thousands of pods or nodes stay exact."""


def resized(array: Amounts, *shape: int) -> Amounts:
    """A copy of `array` grown to `shape` with zeros."""
    grown = np.zeros(shape, dtype=np.int64)
    grown[tuple(slice(length) for length in array.shape)] = array
    return grown


def any_of(mask: Mask) -> bool:
    """As `mask.any()`, whose overhead is several times that of `argmax`."""
    return len(mask) > 0 and mask.item(mask.argmax())


def bits_of(mask: Mask) -> int:
    """The same set of rows as the bits of an integer."""
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")


class Cells(dict[str, memoryview]):
    """The same columns as memory views, which read and write one cell several times quicker."""

    def __init__(self, columns: Mapping[str, Amounts]) -> None:
        self._columns = columns

    def __missing__(self, name: str) -> memoryview:
        view = self[name] = self._columns[name].data
        return view
