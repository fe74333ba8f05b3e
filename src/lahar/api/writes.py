"""The interface between deciders and drivers.

A decider (the scheduler, or the controllers) takes watch events and returns API writes, with no I/O
of its own. A driver connects it to a real or a simulated API server.

The driver shows a decider every object of the kinds it watches, then each change. It calls `step`
after changes and at the time that the last step asked for, and sends the writes returned. Writes to
one object happen in order; writes to different objects may overlap. The result of every write but
an Event is passed to `settle` exactly once, before or after the watch shows its effect.
"""

from dataclasses import dataclass, field
from enum import Enum
from typing import Literal, NamedTuple, Protocol

from lahar.api.meta import Manifest, Object, Ref


@dataclass(slots=True, eq=False)
class Create:
    target: Ref
    manifest: Manifest


@dataclass(slots=True, eq=False)
class Patch:
    """A JSON merge patch. A `metadata.resourceVersion` in it makes it conditional."""

    target: Ref
    patch: Manifest
    status: bool = False
    """It changes `status`, so it goes to that subresource if the kind has one."""
    strategic: bool = False
    """For pods only: `status.conditions` and `metadata.finalizers` merge and are not replaced."""
    trailing: bool = False
    """Low priority: other writes go first, but unlike an Event it is never dropped."""


@dataclass(slots=True, eq=False)
class Delete:
    target: Ref
    propagation: Literal["Background", "Foreground"] = "Background"


@dataclass(slots=True, eq=False)
class Bind:
    target: Ref
    node: str
    annotations: dict[str, str] = field(default_factory=dict)
    cards: tuple[int, ...] = ()
    """The GPUs that the annotations name, by index."""


@dataclass(slots=True, eq=False)
class Evict:
    """Give a pod the DisruptionTarget condition, then delete it with its own grace period."""

    target: Ref
    message: str
    action: str = ""
    """The action that chose the pod."""
    claimant: str = ""
    """The key of the PodGroup that it makes room for."""
    why: str = ""
    """The cause that `message` gives, as a clause."""


@dataclass(slots=True, eq=False)
class Event:
    """A Kubernetes Event about `target`. It has low priority, and its result is not reported."""

    target: Ref
    type: Literal["Normal", "Warning"]
    reason: str
    message: str


Write = Create | Patch | Delete | Bind | Evict | Event


class Failure(Enum):
    NOT_FOUND = "not found"
    ALREADY_EXISTS = "already exists"
    CONFLICT = "conflict"
    """A precondition failed: another uid or resource version, or a pod that is bound already."""
    DENIED = "denied"
    """Invalid, forbidden or over quota. Asking again at once would not help."""
    UNKNOWN = "unknown"
    """No clear answer came, so the write may have been applied."""


class Refusal(NamedTuple):
    """Why a write failed, with the API server's message."""

    failure: Failure
    message: str


class Step(NamedTuple):
    """What a decider returns from one step."""

    writes: list[Write]
    wake_at: float | None = None
    """When to step again even if nothing changes. `now` means that work is left."""


class Decider(Protocol):
    """The scheduler or the controllers. It does no I/O, and every `now` is Unix seconds."""

    @property
    def watches(self) -> tuple[type[Object], ...]: ...

    def observe(self, obj: Object, now: float) -> None:
        """`obj` was created or changed. It may be a repeat, or have an old name and a new uid."""

    def forget(self, obj: Object, now: float) -> None:
        """`obj`, in its last known state, is gone."""

    def settle(self, write: Write, refusal: Refusal | None, now: float) -> None:
        """Take the result of a write from an earlier step. `refusal` is None if it succeeded."""

    def step(self, now: float) -> Step: ...
