"""The cluster's side of an allocator: what pods request of it, and what they hold."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Iterable
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from lahar.api.core import Node
from lahar.api.meta import Object
from lahar.api.pod import Pod
from lahar.api.quantity import Resources

if TYPE_CHECKING:
    from lahar.cluster.model.task import Task

Request = TypeVar("Request", bound=Hashable)
Grant = TypeVar("Grant", bound=Hashable)


class Outdated(NamedTuple):
    """What the cluster has to read again after an inventory's objects have changed."""

    rows: Collection[int] = ()
    """The nodes whose devices changed."""
    requests: Iterable[Task] = ()
    """The pods whose requests may have changed."""
    grants: Iterable[Task] = ()
    """The bound pods whose grants have."""


class Inventory(ABC, Generic[Request, Grant]):
    """Tracks one kind of device that pods get piece by piece.

    A request is what a pod asks for, and a grant is the pieces that it gets on one node. Both are
    immutable values, and only the inventory looks inside them.
    """

    watches: tuple[type[Object], ...] = ()
    """The kinds that it needs in `cluster.stored`, and that `notice` is called for."""
    configmap = ""
    """The same for the one ConfigMap with this key, without a watch of them all."""
    annotations: tuple[str, ...] = ()
    """The pod annotations that it reads. They become part of the pod's shape."""
    labels: tuple[str, ...] = ()
    """The same for pod labels."""
    outdated = False
    """It sets this in `notice` or `configure` to have all nodes and pods read again."""
    names_claims = False
    """True if a request names objects, such as claims, that differ between otherwise equal pods.
    `request` is then called for every pod, and not once for each shape."""
    reads_objects = False
    """True if a request depends on watched objects. `request` is then called for every pod, and
    again for those that `catch_up` returns. Pods with unequal requests have nothing in common."""
    charged: tuple[str, ...] = ()
    """The resources that `charge` may return although the pod does not request them."""

    @abstractmethod
    def request(self, pod: Pod) -> Request | None:
        """None if the pod asks for nothing; no other method is then called for it.

        It may read the containers and `annotations`; with `names_claims` or `reads_objects`,
        anything. Raising InputError makes the pod unschedulable, with that reason.
        """

    @abstractmethod
    def recover(self, task: Task, row: int) -> Grant | None:
        """What a bound pod holds, read from API objects. This is how a restart finds grants."""

    @abstractmethod
    def count(self, task: Task, row: int, grant: Grant, sign: int) -> None:
        """Mark a grant as taken (1) or free (-1). Dry runs and holds call this too, so the same
        piece may be taken twice, and -1 must undo 1 exactly."""

    def set_node(self, row: int, node: Node | None) -> bool:
        """Read a node's devices; None if the node is gone. Return True if they changed."""
        return False

    def offers(self, row: int) -> Resources:
        """Amounts that count as allocatable on a node, whatever it lists. `set_node` or `catch_up`
        must say when they change."""
        return {}

    def notice(self, obj: Object) -> Iterable[str]:
        """Called after a watched object is added, updated or deleted. Return the names of the
        nodes whose devices that changed."""
        return ()

    def track(self, task: Task, sign: int) -> None:
        """Called when a pod with a request comes (1) or goes (-1), whether or not it is placed."""

    def catch_up(self, now: float) -> Outdated:
        """Work in what has changed. It is called when `Cluster.catch_up_by` has asked for it, and
        never in a dry run."""
        return Outdated()

    def footprint(self, request: Request) -> Resources:
        """The least that the request takes of the resources that `offers` adds to nodes."""
        return {}

    def charge(self, request: Request, grant: Grant | None) -> Resources:
        """Amounts that the pod's queue is charged in place of what the pod requests. With no
        grant yet, the least that they could be."""
        return {}

    def warning(self, request: Request) -> str:
        """A likely mistake in the request, to be reported in an Event on the pod."""
        return ""

    def request_of(self, task: Task) -> Request:
        """For a task that has a request for this inventory."""
        request: Request = task.shape.requests[self]
        return request

    def grant_in(self, grants: Grants) -> Grant | None:
        return next((grant for inventory, grant in grants if inventory is self), None)


AnyInventory = Inventory[Any, Any]
Grants = tuple[tuple[AnyInventory, Any], ...]
"""What one pod holds on one node: each grant with the inventory that it is from."""
