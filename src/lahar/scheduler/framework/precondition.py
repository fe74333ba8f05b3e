"""A condition that must be met in the API server before a pod is bound."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import NamedTuple

from lahar.api.meta import Manifest, Object
from lahar.cluster.model.task import FOREVER, Assignment

Subject = tuple[type[Object], str]
"""An object's kind and key."""


class Unmet(NamedTuple):
    reason: str
    """Completes "room is kept for it while ..."."""
    change: tuple[Object, Manifest] | None = None
    """A merge patch to send, on condition that the object is still at this version. One with a
    `status` changes only that."""
    until: float = FOREVER
    """When to ask again even if nothing changes."""


class Failed(NamedTuple):
    reason: str
    pause: bool = True
    """Whether to back off before placing the gang again. False if a retry would differ."""


class Precondition(ABC):
    alone = False
    """If True, it delays only its own pod, and is checked after the gang's others are met."""

    def __init__(self, assignment: Assignment) -> None:
        self.assignment = assignment
        self.changed: Object | None = None
        """The patched object as it was before the API server accepted `Unmet.change`."""

    @abstractmethod
    def check(self, now: float) -> Unmet | Failed | None:
        """None if it is met. It is then not checked again."""

    def undone(self) -> Failed | None:
        """Asked of one that was met, just before the binds: whether that no longer holds."""
        return None

    @abstractmethod
    def subjects(self) -> Iterable[Subject]:
        """The objects whose change could alter the last answer of `check`."""

    def close(self) -> None:  # noqa: B027
        """Called once it is met or given up."""
