"""Names for the arrays that hold one value for each node."""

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
