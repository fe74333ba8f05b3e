"""A filter's three answers."""

from collections.abc import Callable, Iterable
from enum import IntEnum
from typing import NamedTuple

from lahar.cluster.model.task import Task
from lahar.cluster.nodes.arrays import Mask


class Verdict(IntEnum):
    FITS = 0
    BUSY = 1  # pods leaving could cure it
    NEVER = 2  # only a different node could


class Rejection(NamedTuple):
    """The nodes that one rule rules out."""

    nodes: Mask
    verdict: Verdict
    reason: str
    obstacles: Callable[[int], Iterable[Task]] | None = None
    """For a busy node's row, the pods on other nodes that stand in the way."""
