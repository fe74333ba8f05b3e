"""The queues, their tree, and what each has in use."""

from __future__ import annotations

import math
from collections.abc import Iterator
from operator import attrgetter
from typing import TYPE_CHECKING, Literal, get_args

from lahar.api import scheduling
from lahar.api.errors import InputError, at
from lahar.api.quantity import Resources, add, parse_resources
from lahar.api.queue_rules import NO_RULES, Stated
from lahar.api.scheduling import ROOT_QUEUE, QueueSpec

if TYPE_CHECKING:
    from lahar.cluster.model.job import Job

QueueCounter = Literal[
    "allocated",
    "leaving",
    "reserved",
    "pipelined",
    "held",
    "wanted",
    "declared",
    "backlog",
    "elastic",
    "in_reservation",
]


_COUNTERS: tuple[QueueCounter, ...] = get_args(QueueCounter)
_CAPABILITY = attrgetter("capability")


class Queue:
    """Every amount includes the queue's descendants."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.object: scheduling.Queue | None = None
        self.spec = QueueSpec()
        self.capability: Resources = {}
        self.deserved: Resources = {}
        self.guarantee: Resources = {}
        self.stated: Stated = {}
        """The rules in its own annotations."""
        self.stated_top: list[str] = []
        self.rules = NO_RULES
        """Those in force, inherited ones included."""
        self.lineage: tuple[Queue, ...] = (self,)
        """Itself and its ancestors by `spec.parent`, even where `capacity` does not nest queues."""
        self.children: list[Queue] = []
        self.jobs: dict[Job, None] = {}
        self.spec_fault = ""
        self.tree_fault = ""
        self.revision = 0
        """Rises when any of its own amounts changes."""
        self._running: dict[int, int] = {}
        """By priority, how many of its own jobs have pods on nodes."""

        self.allocated: Resources = {}
        """Requested by pods on nodes, terminating ones included."""
        self.leaving: Resources = {}
        self.reserved: Resources = {}
        """Idle room kept for pods that are about to be bound."""
        self.pipelined: Resources = {}
        """Kept for nominated pods whose victims are terminating."""
        self.held: Resources = {}
        """Kept by the holds that apply to the job being attempted."""
        self.wanted: Resources = {}
        """Requested by pending pods that could ever fit."""
        self.declared: Resources = {}
        """`minResources` of admitted jobs for which no pod has asked yet."""
        self.backlog: Resources = {}
        """`minResources` of admitted jobs that were tried and must wait."""
        self.elastic: Resources = {}
        """Allocated above the jobs' `minResources`."""
        self.in_reservation: Resources = {}
        """Used or kept on nodes that are reserved for it now, which counts against no share."""
        self.set_path((self,))

    def __repr__(self) -> str:
        return f"<Queue {self.name}>"

    def set_path(self, path: tuple[Queue, ...]) -> None:
        self.path = path
        """Itself, then its ancestors up to the root."""
        self._totals: dict[QueueCounter, list[Resources]] = {
            counter: [getattr(each, counter) for each in path] for counter in _COUNTERS
        }

    @property
    def lowest_priority(self) -> float:
        """The lowest priority among its own jobs that have pods on nodes."""
        return min(self._running, default=math.inf)

    def count_running(self, priority: int, sign: int) -> None:
        """Note that one of its own jobs got its first pod on a node (1), or lost its last (-1)."""
        if count := self._running.get(priority, 0) + sign:
            self._running[priority] = count
        else:
            del self._running[priority]

    @property
    def limited(self) -> bool:
        return any(map(_CAPABILITY, self.path))

    def count(self, counter: QueueCounter, amounts: Resources, sign: int) -> None:
        self.revision += 1
        for resource, value in amounts.items():
            value *= sign
            for total in self._totals[counter]:
                total[resource] = total.get(resource, 0) + value

    def committed(self, resource: str) -> int:
        """What counts against a limit: leaving pods still do."""
        beyond_leaving = self.pipelined.get(resource, 0) - self.leaving.get(resource, 0)
        kept = self.reserved.get(resource, 0) + self.held.get(resource, 0)
        return self.allocated.get(resource, 0) + kept + max(beyond_leaving, 0)

    def usage(self, resource: str) -> int:
        """What counts for fairness: its use once all that was decided has happened."""
        coming = self.reserved.get(resource, 0) + self.pipelined.get(resource, 0)
        apart = self.leaving.get(resource, 0) + self.in_reservation.get(resource, 0)
        return self.allocated.get(resource, 0) - apart + coming

    def subtree(self) -> Iterator[Queue]:
        stack = [self]
        while stack:
            queue = stack.pop()
            stack += reversed(queue.children)
            yield queue


class Queues:
    """A queue exists here while its object does, or while a job names it."""

    def __init__(self) -> None:
        self.root = Queue(ROOT_QUEUE)
        self.by_name = {ROOT_QUEUE: self.root}
        self.nested = False
        """Whether `spec.parent` counts; otherwise every queue is a child of the root."""
        self.epoch = 0
        self.enforce_limits = False
        """Whether some queue enforces time limits."""
        self.top: dict[str, int] = {}
        """By uid or name, the jobs that go before all others; the highest number first."""
        self.touched: dict[Queue, None] = {}
        """Queues whose status may be out of date."""

    def get(self, name: str) -> Queue:
        if name not in self.by_name:
            queue = self.by_name[name] = Queue(name)
            queue.set_path((queue, self.root))
            self.root.children.append(queue)
        return self.by_name[name]

    def discard_if_unused(self, queue: Queue) -> None:
        unused = queue.object is None and not queue.jobs and not queue.children
        if unused and queue is not self.root:
            del self.by_name[queue.name]
            queue.path[1].children.remove(queue)
            self.epoch += 1

    def set(self, queue: Queue, source: scheduling.Queue | None) -> None:
        queue.object, queue.spec = source, source.spec if source else QueueSpec()
        queue.spec_fault = ""
        try:
            with at("capability"):
                queue.capability = parse_resources(queue.spec.capability)
            with at("deserved"):
                queue.deserved = parse_resources(queue.spec.deserved)
            with at("guarantee"):
                queue.guarantee = parse_resources(queue.spec.guarantee.resource)
        except InputError as error:
            queue.capability, queue.deserved, queue.guarantee = {}, {}, {}
            queue.spec_fault = str(error)
        self.touched[queue] = None
        self.epoch += 1

    def rebuild_tree(self) -> None:
        """Rebuild the tree after parents changed, moving each queue's amounts with it."""
        paths = {queue: self._path(queue) for queue in self.by_name.values()}
        if all(queue.path == path for queue, path in paths.items()):
            return
        own = {(queue, counter): _own(queue, counter) for queue in paths for counter in _COUNTERS}
        for queue, path in paths.items():
            queue.set_path(path)
            queue.children = []
            for counter in _COUNTERS:
                getattr(queue, counter).clear()
        for queue in self.by_name.values():
            if queue is not self.root:
                queue.path[1].children.append(queue)
        for (queue, counter), amounts in own.items():
            queue.count(counter, amounts, 1)
        self.epoch += 1

    def _path(self, queue: Queue) -> tuple[Queue, ...]:
        """A queue that cannot reach the root is put right under it, with the fault noted."""
        queue.tree_fault = ""
        path = [queue]
        while path[-1] is not self.root:
            name = (self.nested and path[-1].spec.parent) or ROOT_QUEUE
            parent = self.by_name.get(name)
            if parent is None or (parent.object is None and parent is not self.root):
                queue.tree_fault = f"the parent queue {name} of {path[-1].name} does not exist"
            elif parent in path:
                queue.tree_fault = f"its parents form a cycle through {name}"
            else:
                path.append(parent)
                continue
            return (queue, self.root)
        return tuple(path)

    def lineage(self, queue: Queue) -> tuple[Queue, ...]:
        """The queue and its ancestors by `spec.parent`, as far as they exist, and the root."""
        ancestry: dict[Queue, None] = {}
        ancestor: Queue | None = queue
        while ancestor and ancestor not in ancestry:
            ancestry[ancestor] = None
            ancestor = self.by_name.get(ancestor.spec.parent)
        return tuple(ancestry | {self.root: None})

    def fault(self, queue: Queue) -> str:
        """Why jobs cannot run in `queue`, if they cannot."""
        if queue.object is None:
            return f"queue {queue.name} does not exist"
        for each in queue.path:
            if fault := each.spec_fault or each.tree_fault:
                return f"queue {each.name} is broken: {fault}"
            if each.object and each.object.status.state not in ("", "Open"):
                return f"queue {each.name} is {each.object.status.state.lower()}, not open"
        if self.nested and queue.children:
            return f"queue {queue.name} has child queues, and only a leaf queue runs jobs"
        return ""


def _own(queue: Queue, counter: QueueCounter) -> Resources:
    amounts: Resources = dict(getattr(queue, counter))
    for child in queue.children:
        add(amounts, getattr(child, counter), -1)
    return amounts
