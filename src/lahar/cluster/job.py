"""A job is a PodGroup and its pods."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections import defaultdict
from dataclasses import dataclass, field
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

from lahar.api import batch
from lahar.api.quantity import Resources, add
from lahar.api.scheduling import PodGroup, PodGroupSpec, SubGroupPolicy
from lahar.cluster.shape import Shape
from lahar.cluster.task import FOREVER, State, Task

if TYPE_CHECKING:
    from lahar.cluster.peers import PodSet
    from lahar.cluster.queues import Queue

_ORDER = attrgetter("order")
_STATES = tuple(State)
_NO_SPEC = PodGroupSpec()


@dataclass(slots=True, eq=False)
class Subgroup:
    """A gang inside a gang, such as one partition of a task."""

    policy: SubGroupPolicy
    values: tuple[str, ...]
    ready: int = 0
    tasks: dict[Task, None] = field(default_factory=dict)


class Kind(NamedTuple):
    """Pending tasks of one kind can stand in for each other."""

    shape: Shape
    role: str
    priority: int
    peers: tuple[PodSet, ...]
    subgroup: Subgroup | None
    expected: bool

    @staticmethod
    def of(task: Task) -> Kind:
        return Kind(task.shape, task.role, task.priority, task.peers, task.subgroup, task.expected)


class Job:
    def __init__(self, key: str) -> None:
        self.key = key
        self.group: PodGroup | None = None
        self.spec = _NO_SPEC
        self.owner: batch.Job | None = None
        self.queue: Queue | None = None
        self.priority = 0
        self.created = 0.0
        self.placed_at = 0.0
        self.arrival = 0
        """Breaks ties in age."""
        self.min_resources: Resources = {}
        self.declared_limit = FOREVER
        self.waiting_time: float | None = None
        """Its own `sla-waiting-time`."""
        self.fault = ""
        self.phase = "Pending"
        """The PodGroup's phase as last decided, which the API server may not show yet."""
        self.version = 0
        """Rises when its spec or its pending tasks change."""
        self.owner_version = 0
        """Rises when what its Job would create may have changed."""
        self.nominated = False
        """A pending pod came with a `nominatedNodeName` that has not been looked into."""
        self.was_evicted = False
        self.victims: list[str] = []
        """The keys of the pods that were last evicted for it."""
        self.torn: tuple[int, float] | None = None
        """While its gang is partly bound: how many members are, and since when."""
        self.stalled_at: int | None = None
        """How many pods it had when its Job was last seen to create no more."""

        self.tasks: dict[str, Task] = {}
        self.expected: dict[str, Task] = {}
        """Stand-ins for the gang, until its Job has created enough pods."""
        self.pending: dict[Kind, list[Task]] = {}
        self.subgroups: dict[tuple[str, ...], Subgroup] = {}
        self.states = dict.fromkeys(_STATES, 0)
        """Of the real pods, as committed; a transaction does not change it."""
        self.bound = 0
        self.running = 0

        self.allocated: Resources = {}
        self.ready = 0
        """Placed and succeeded tasks, which count towards the gang."""
        self.ready_by_role: dict[str, int] = defaultdict(int)

    def __repr__(self) -> str:
        return f"<Job {self.key}>"

    @property
    def uid(self) -> str:
        return self.group.metadata.uid if self.group else ""

    @property
    def name(self) -> str:
        """The name that its user knows it by."""
        if self.owner:
            return self.owner.key
        owners = self.group.metadata.owner_references if self.group else ()
        lone = len(self.tasks) == 1 and any(owner.kind == "Pod" for owner in owners)
        return next(iter(self.tasks)) if lone else self.key

    @property
    def admitted(self) -> bool:
        return self.phase != "Pending"

    @property
    def role_minimums(self) -> dict[str, int]:
        """`minTaskMember`, which binds only if `minMember` covers all of it."""
        minimums = self.spec.min_task_member
        return minimums if self.spec.min_member >= sum(minimums.values()) else {}

    @property
    def whole(self) -> bool:
        """Enough of its pods are placed, in every role and subgroup that has a minimum."""
        if self.ready < self.spec.min_member:
            return False
        for role, minimum in self.role_minimums.items():
            if self.ready_by_role[role] < minimum:
                return False
        policies = self.spec.sub_group_policy
        return not policies or not any(map(self.subgroups_lacking, policies))

    def subgroups_lacking(self, policy: SubGroupPolicy) -> int:
        ready = sum(
            each.policy.name == policy.name and each.ready >= policy.sub_group_size
            for each in self.subgroups.values()
        )
        return max(policy.min_sub_groups - ready, 0)

    def placed(self) -> list[Task]:
        return [
            task for task in self.tasks.values() if task.state is State.PLACED and task.row >= 0
        ]

    def count_ready(self, task: Task, sign: int) -> None:
        self.ready += sign
        self.ready_by_role[task.role] += sign
        if task.subgroup:
            task.subgroup.ready += sign
        if task.state is not State.SUCCEEDED:
            charge = task.charge_with(task.cards) if task.cards else task.shape.request
            add(self.allocated, charge, sign)

    def count_state(self, task: Task, sign: int) -> None:
        if task.state is State.PENDING:
            (self.add_pending if sign > 0 else self.remove_pending)(task)
        if not task.expected:
            self.states[task.state] += sign
            self.bound += sign * task.confirmed
            self.running += sign * (
                task.state is State.PLACED and task.pod.status.phase == "Running"
            )

    def add_pending(self, task: Task) -> None:
        self.version += 1
        alike = self.pending.setdefault(Kind.of(task), [])
        if alike and task.order < alike[-1].order:
            insort(alike, task, key=_ORDER)
        else:
            alike.append(task)

    def remove_pending(self, task: Task) -> None:
        self.version += 1
        kind = Kind.of(task)
        alike = self.pending[kind]
        start = 0 if alike[0] is task else bisect_left(alike, task.order, key=_ORDER)
        del alike[alike.index(task, start)]
        if not alike:
            del self.pending[kind]
