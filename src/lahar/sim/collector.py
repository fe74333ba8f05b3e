"""Keeps Python's cycle collector from walking a simulation's objects again and again."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_YOUNG_OBJECTS = 2_000_000


@contextmanager
def rare_collections() -> Iterator[None]:
    """Nearly all that a simulation keeps lives to its end, so there is little to find."""
    before = gc.get_threshold()
    gc.set_threshold(_YOUNG_OBJECTS, 100, 100)
    try:
        yield
    finally:
        gc.set_threshold(*before)
