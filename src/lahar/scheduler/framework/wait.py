"""Why a job's turn did not start it, and what would give it another."""

import re
from enum import Enum
from typing import NamedTuple

from lahar.cluster.model.task import FOREVER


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
    for_nodes: bool = False
    """More nodes would lift that refusal."""

    @property
    def summary(self) -> tuple[Cause, str, str]:
        """What stays the same while only numbers change."""
        return self.cause, self.detail, re.sub(r"[\d.]+\w*", "", self.refusal)


class Trigger:
    """Changes that could help a waiting job; one to nodes or queues helps every job.

    They are plain bits because `enum.Flag` is too slow for every turn.
    """

    NONE = 0
    ROOM = 1 << 0
    """Pods left, or room that was kept is free again."""
    PLACEMENT = 1 << 1
    """A pod was placed, which may satisfy an affinity or lift a skew."""
    VICTIMS = 1 << 2
    """More pods may be evictable."""
    HOLDS = 1 << 3
    ADMISSION = 1 << 4
    VOLUMES = 1 << 5
    IDLE = 1 << 6
    """A node on which pods ended now has the idle resources for one of its pods."""


Triggers = int


class Next(Enum):
    PROGRESS = "something about the job changed, so it takes its place in line anew"
    LEND = "it is beyond its queue's share, and has another turn after those within theirs"


class Blocked(NamedTuple):
    wait: Wait
    triggers: Triggers
    may_hold: bool = False
    until: float = FOREVER
    """When it has another turn at the latest."""
    gap: float = 0.0
    """A job like it whose time limit is at most this might run in held room."""
