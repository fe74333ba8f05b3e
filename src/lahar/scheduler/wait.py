"""Why a job's turn did not start it, and what would give it another."""

import re
from enum import Enum, Flag, auto
from typing import NamedTuple


class Cause(Enum):
    INVALID = "invalid"
    """Its group, its queue or its pods need mending."""
    PODS = "pods"
    """Too few of its pods exist."""
    NEVER = "never"
    """Not even an empty cluster would take it."""
    ENQUEUE = "enqueue"
    """There is room, but a plugin does not admit it."""
    QUOTA = "quota"
    NODES = "nodes"
    HELD = "held"
    """The room that it needs is held for others."""
    EVICTING = "evicting"
    """Room is kept for it, and pods are leaving that room."""
    STARTING = "starting"
    """Room is kept for it while its pods are created or prepared."""


class Wait(NamedTuple):
    cause: Cause
    detail: str = ""
    refusal: str = ""
    """Why it is not admitted either."""

    @property
    def summary(self) -> tuple[Cause, str, str]:
        """What stays the same while only numbers change."""
        return self.cause, self.detail, re.sub(r"[\d.]+\w*", "", self.refusal)


class Trigger(Flag):
    """A change that could help a waiting job. One to nodes or queues helps every job."""

    NONE = 0
    ROOM = auto()
    """Pods left, or room that was kept is free again."""
    PLACEMENT = auto()
    """A pod was placed, which may satisfy an affinity or lift a skew."""
    VICTIMS = auto()
    """More pods may be evictable."""
    HOLDS = auto()
    ADMISSION = auto()
    VOLUMES = auto()
