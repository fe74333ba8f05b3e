"""The protocol for whatever is handed out piece by piece on a node, such as GPUs and volumes."""

from abc import abstractmethod
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, Any

from lahar.api.writes import Bind, Refusal, Write
from lahar.cluster.model.inventory import Grant, Grants, Inventory, Request
from lahar.cluster.model.task import Assignment, Task
from lahar.cluster.nodes.arrays import Amounts
from lahar.cluster.state import Cluster
from lahar.scheduler.framework.hints import Hint, ObjectsChange
from lahar.scheduler.framework.precondition import Precondition
from lahar.scheduler.framework.verdict import Rejection

if TYPE_CHECKING:
    from lahar.scheduler.framework.policy import Policy


class Allocator(Inventory[Request, Grant]):
    """Tracks one kind of device or volume, and chooses which of them a pending pod gets.

    What a pod asks for is its request, and what it gets is its grant. Unlike a plugin, an allocator
    is kept when the configuration changes, because its grants remain. It may also inherit plugin
    hooks such as `Score`, which are then called for every pod, but not those that vote by tier:
    `Admit`, `Starving`, `Preempt` and `Reclaim`.
    """

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster

    def configure(self, policy: "Policy") -> None:
        """Called for each new configuration."""

    def refresh(self, now: float) -> None:
        """Called before each scheduling cycle."""

    def restrict(self, task: Task) -> Iterable[Rejection]:
        """Nodes that can never serve the request. The answer is cached until a node or its
        devices change, so it must not depend on what is in use or on the pod's own claims."""
        return ()

    @abstractmethod
    def filter(self, task: Task) -> Iterable[Rejection]:
        """Nodes that cannot serve the request now. Yield a rejection even if it has no node in
        it: pods that get none are placed in batches, without being filtered again."""

    def hints(self, task: Task) -> Iterable[Hint]:
        """The changes that could undo a rejection by `filter`, besides a pod leaving that node."""
        return (ObjectsChange(self.watches),) if self.watches else ()

    def slots(self, task: Task) -> Amounts | None:
        """An upper bound on how many such pods each node could serve now, if one is known."""
        return None

    def couples_nodes(self, task: Task) -> bool:
        """True if the node chosen for this pod may limit where an equal pod can go."""
        return False

    @abstractmethod
    def choose(self, task: Task, row: int, earlier: Grants, prefer: Grant | None) -> Grant | None:
        """Choose the grant on a node that passed the filters, without marking it as used.

        `earlier` is what the allocators before this one chose. `prefer` was reserved for the pod on
        this node, and should be returned if it still meets the request.
        """

    @abstractmethod
    def prebind(self, assignment: Assignment, bind: Bind, now: float) -> Iterable[Precondition]:
        """Record the grant in `bind.annotations`, or return what must happen before the bind.
        If this raises, the whole placement is undone."""

    def refused(self, write: Write, refusal: Refusal, now: float) -> None:
        """Called when a write to a kind that it watches has failed. It may send such writes
        itself, through `cluster.changes.writes`."""

    def is_ready(self, assignment: Assignment) -> bool:
        """Asked before a bind that was put off: whether all that `prebind` found done still is."""
        return True


AnyAllocator = Allocator[Any, Any]


def allocators_of(task: Task) -> Collection[AnyAllocator]:
    """The allocators that the task has a request for."""
    return task.shape.requests  # type: ignore[return-value]
