"""A filter's three answers."""

from collections.abc import Callable, Iterable
from enum import IntEnum
from typing import NamedTuple

from lahar.cluster.model.task import Task
from lahar.cluster.nodes.arrays import Mask


class Verdict(IntEnum):
    FITS = 0
    BUSY = 1  # it could fit if pods left
    NEVER = 2  # it would not fit whichever pods left


class Rejection(NamedTuple):
    """The nodes that one rule rules out."""

    nodes: Mask
    verdict: Verdict
    reason: str
    obstacles: Callable[[int], Iterable[Task]] | None = None
    """Given a busy node's row, returns the pods on other nodes that cause the rejection."""
