"""A job is a PodGroup and its pods."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

from lahar.api import batch, templates
from lahar.api.disruptions import Disruption
from lahar.api.quantity import Resources, add
from lahar.api.scheduling import PodGroup, PodGroupSpec, SubGroupPolicy, workload_of
from lahar.cluster.model.shape import Shape
from lahar.cluster.model.task import (
    FOREVER,
    GATED,
    LEAVING,
    PENDING,
    PLACED,
    SUCCEEDED,
    State,
    Task,
)

if TYPE_CHECKING:
    from lahar.cluster.model.peers import MatchingPods
    from lahar.cluster.model.queues import Queue

_ORDER = attrgetter("order")
_NO_PODS = dict.fromkeys(State, 0)
NO_SPEC = PodGroupSpec()
_CREATING = ("", "Pending", "Running", "Restarting")
_TEMPLATE_HASH = "pod-template-hash"
DISRUPTION_MEMORY = 3600.0
"""For how long a job avoids a node that disrupted it, once its back-off has ended."""


@dataclass(slots=True, eq=False)
class Subgroup:
    """The pods of one `subGroupPolicy` with equal label values, such as a task's partition."""

    policy: SubGroupPolicy
    values: tuple[str, ...]
    ready: int = 0
    tasks: dict[Task, None] = field(default_factory=dict)


class TaskClass(NamedTuple):
    """Pending tasks of one class are interchangeable, apart from the claims that they name."""

    shape: Shape
    role: str
    priority: int
    peers: tuple[MatchingPods, ...]
    subgroup: Subgroup | None
    is_placeholder: bool
    may_preempt: bool

    @staticmethod
    def of(task: Task) -> TaskClass:
        preempts = task.pod.spec.preemption_policy != "Never"
        return TaskClass(
            task.shape.common or task.shape,
            task.role,
            task.priority,
            task.peers,
            task.subgroup,
            task.is_placeholder,
            preempts,
        )


@dataclass(slots=True, weakref_slot=True, eq=False, repr=False)
class Job:
    key: str
    namespace: str = field(init=False)
    group: PodGroup | None = None
    spec: PodGroupSpec = NO_SPEC
    role_minimums: dict[str, int] = field(default_factory=dict)
    """`minTaskMember`, which binds only if `minMember` covers all of it."""
    owner_key: str = ""
    """The key of the Volcano Job that its PodGroup names as its owner."""
    owner: batch.Job | None = None
    owner_creates: bool = False
    """Whether it is a Volcano Job's, and the controller would create the pods that it lacks."""
    owner_waits: bool = False
    """Whether its Volcano Job has a task with `dependsOn`."""
    automatic: bool = False
    """Its PodGroup was made by the controller for pods that already existed."""
    had_pods: bool = False
    disruptions: tuple[Disruption, ...] = ()
    """The latest of its pods that the cluster ended, oldest first."""
    queue: Queue | None = None
    priority: int = 0
    created: float = 0.0
    placed_at: float = 0.0
    arrival: int = 0
    """Breaks ties in age."""
    min_resources: Resources = field(default_factory=dict)
    own_limit: float | None = None
    """The time limit that its PodGroup or its Job declares."""
    declared_limit: float = FOREVER
    """That limit, or its queue's default, and at most `max_limit`."""
    is_limit_default: bool = False
    """`declared_limit` comes from its queue, so a pod's `activeDeadlineSeconds` replaces it."""
    max_limit: float = FOREVER
    is_limit_enforced: bool = False
    user: str = ""
    on_hold: bool = False
    """Its user or an administrator has told it not to start."""
    has_ended: bool = False
    """It was ended at its time limit, and is not to run again."""
    top: int = 0
    """Above 0 if an administrator has put it first; the highest goes first."""
    waiting_time: float | None = None
    """Its own `sla-waiting-time`."""
    fault: str = ""
    phase: str = "Pending"
    """The PodGroup's phase as last decided, which the API server may not show yet."""
    version: int = 0
    """Rises when its spec or its pending tasks change."""
    gates_removed: int = 0
    """How many of its pods have been seen to lose the queue allocation gate."""
    owner_version: int = 0
    """Rises when what its Job would create may have changed."""
    nomination_to_recover: bool = False
    """A pending pod has a `nominatedNodeName` that has yet to be recovered after a restart."""
    was_evicted: bool = False
    victims: list[str] = field(default_factory=list)
    """The keys of the pods that were last evicted for it."""
    partly_bound: tuple[int, float] | None = None
    """While its gang is partly bound: how many members are, and since when."""
    stalled_at: int | None = None
    """How many pods it had when its Job was last seen to create no more."""
    outlasted_its_name: bool = False
    """The predictor has counted one of its pods as an unfinished run."""

    tasks: dict[str, Task] = field(default_factory=dict)
    placeholders: dict[str, Task] = field(default_factory=dict)
    """Tasks for pods that its Volcano Job has yet to create, so that room is found first."""
    placeholder_roles: dict[str, int] = field(default_factory=dict)
    dependent_minimums: dict[str, int] = field(default_factory=dict)
    """For tasks with `dependsOn`, the pods that must have room when the gang starts."""
    pending: dict[TaskClass, list[Task]] = field(default_factory=dict)
    subgroups: dict[tuple[str, ...], Subgroup] = field(default_factory=dict)
    states: dict[State, int] = field(default_factory=_NO_PODS.copy)
    """How many real pods are in each state. Only a commit changes it, not a dry run."""
    bound: int = 0
    running: int = 0

    allocated: Resources = field(default_factory=dict)
    ready: int = 0
    """Placed and succeeded tasks, which count towards the gang."""
    ready_by_role: dict[str, int] = field(default_factory=partial(defaultdict, int))

    def __post_init__(self) -> None:
        self.namespace = self.key.partition("/")[0]

    def __repr__(self) -> str:
        return f"<Job {self.key}>"

    @property
    def uid(self) -> str:
        return self.group.metadata.uid if self.group else ""

    @property
    def workload_uid(self) -> str:
        """Stays the same when a Volcano Job restarts, though that gets a new PodGroup."""
        return self.owner.metadata.uid if self.owner else self.uid

    @property
    def name(self) -> str:
        """The key of its Volcano Job, or of its one bare pod, or else of its PodGroup."""
        if self.owner:
            return self.owner.key
        owners = self.group.metadata.owner_references if self.group else ()
        lone = len(self.tasks) == 1 and any(owner.kind == "Pod" for owner in owners)
        return next(iter(self.tasks)) if lone else self.key

    @property
    def workload(self) -> tuple[str, str]:
        """The kind and name of what its user made, such as a Deployment."""
        pod = next(iter(self.tasks.values())).pod if self.tasks else None
        if self.group is None:
            lone = pod if len(self.tasks) == 1 else None
            return ("Pod", lone.metadata.name) if lone else ("PodGroup", self.key.partition("/")[2])
        kind, name = workload_of(self.group)
        # A Deployment names its ReplicaSets after itself and this label.
        suffix = f"-{pod.metadata.labels.get(_TEMPLATE_HASH)}" if pod else "-"
        if kind == "ReplicaSet" and name.endswith(suffix):
            return "Deployment", name.removesuffix(suffix)
        return kind, name

    @property
    def workload_key(self) -> str:
        return f"{self.namespace}/{self.workload[1]}"

    @property
    def title(self) -> str:
        """For messages: its name, unless that is one which the controller made up."""
        if not self.automatic:
            return self.name
        kind = self.workload[0]
        return self.name if kind in ("Pod", "PodGroup") else f"{kind} {self.workload_key}"

    @property
    def admitted(self) -> bool:
        return self.phase != "Pending"

    def set_owner(self, owner: batch.Job | None) -> None:
        self.owner, self.owner_creates = owner, owner is not None and creates_pods(owner)
        self.owner_waits = owner is not None and any(map(templates.task_waits, owner.spec.tasks))

    def set_priority(self, priority: int) -> None:
        if self.queue and self.ready:
            self.queue.count_running(self.priority, -1)
            self.queue.count_running(priority, 1)
        self.priority = priority

    def set_spec(self, spec: PodGroupSpec, queue: Queue | None) -> None:
        """If the queue or the subgroups change, none of its tasks may be counted meanwhile."""
        if self.queue:
            del self.queue.jobs[self]
        self.spec, self.queue, minimums = spec, queue, spec.min_task_member
        self.role_minimums = minimums if spec.min_member >= sum(minimums.values()) else {}
        if queue:
            queue.jobs[self] = None

    @property
    def pods_gone(self) -> bool:
        """No pod of it runs or waits, and none is expected. A new group's pods are expected."""
        states = self.states
        if states[PLACED] or states[PENDING] or states[GATED]:
            return False
        return not self.owner_creates and (self.had_pods or self.automatic or bool(self.owner))

    @property
    def expects_pods(self) -> bool:
        """Whether the pods that it declares but lacks can be counted on to come."""
        return not (self.pods_gone or (self.owner and self.owner.status.state.blocked))

    @property
    def awaits_gang(self) -> bool:
        """Whether pods of its gang have yet to be created, other than those with `dependsOn`."""
        roles, later = self.placeholder_roles, self.dependent_minimums
        return not roles.keys() <= later.keys() if later else bool(roles)

    def pending_classes(self) -> list[TaskClass]:
        """The classes to schedule: placeholders where it has them, else real pods."""
        if not self.placeholders or not (self.states[PENDING] or self.dependent_minimums):
            return list(self.pending)
        gang, dependents, roles = self.awaits_gang, self.dependent_minimums, self.placeholder_roles
        return [
            task_class
            for task_class in self.pending
            if task_class.is_placeholder
            == (task_class.role in roles if task_class.role in dependents else gang)
        ]

    def interchangeable(self, task_class: TaskClass) -> dict[TaskClass, list[Task]]:
        """The pending tasks of a class, split by the claims that they name."""
        tasks = self.pending[task_class]
        if tasks[0].shape.common is None:
            return {task_class: tasks}
        by_shape: dict[Shape, list[Task]] = {}
        for task in tasks:
            by_shape.setdefault(task.shape, []).append(task)
        return {task_class._replace(shape=shape): alike for shape, alike in by_shape.items()}

    def dependents_lacking(self) -> dict[str, int]:
        """How many more pods each dependent task must have placed."""
        minimums, ready = self.dependent_minimums, self.ready_by_role
        return {role: n - ready[role] for role, n in minimums.items() if n > ready[role]}

    @property
    def interrupted(self) -> bool:
        """It has pods on nodes, but is short of its minimum."""
        on_nodes = self.states[PLACED] or self.states[LEAVING]
        return bool(on_nodes) and (not self.whole or bool(self.dependents_lacking()))

    @property
    def is_service(self) -> bool:
        """Whether its pending pods are replicas that never finish, such as a Deployment's."""
        pod = next(iter(self.pending.values()))[0].pod if self.pending else None
        if pod is None or pod.spec.restart_policy != "Always":
            return False
        controller = pod.metadata.controller
        return self.automatic or (controller is not None and controller.api_version == "apps/v1")

    @property
    def paused_until(self) -> float:
        """After a disruption, its Job creates no pod before this time."""
        return max(each.until for each in self.disruptions) if self.disruptions else 0.0

    def recent_disruptions(self, now: float) -> list[Disruption]:
        return [each for each in self.disruptions if now < each.until + DISRUPTION_MEMORY]

    @property
    def whole(self) -> bool:
        """Enough of its pods are placed, in every role and subgroup that has a minimum."""
        if self.ready < self.spec.min_member:
            return False
        for role in self.role_minimums:
            if self.ready_by_role[role] < self.role_minimums[role]:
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
        tasks = chain(self.tasks.values(), self.placeholders.values())
        return [task for task in tasks if task.state is PLACED and task.row >= 0]

    def count_ready(self, task: Task, sign: int) -> None:
        self.ready += sign
        if self.queue and self.ready == (sign > 0):
            self.queue.count_running(self.priority, sign)
        self.ready_by_role[task.role] += sign
        if task.subgroup:
            task.subgroup.ready += sign
        if task.state is not SUCCEEDED:
            charge = task.shape.charge_with(task.grants) if task.grants else task.shape.request
            add(self.allocated, charge, sign)

    def count_state(self, task: Task, sign: int) -> None:
        if task.state is PENDING:
            (self.add_pending if sign > 0 else self.remove_pending)(task)
        if task.is_placeholder:
            roles = self.placeholder_roles
            roles[task.role] = roles.get(task.role, 0) + sign
            if not roles[task.role]:
                del roles[task.role]
        else:
            self.states[task.state] += sign
            if task.pod.spec.node_name:
                self.bound += sign
            if task.state is PLACED and task.pod.status.phase == "Running":
                self.running += sign

    def add_pending(self, task: Task) -> None:
        self.version += 1
        alike = self.pending.setdefault(TaskClass.of(task), [])
        if alike and task.order < alike[-1].order:
            insort(alike, task, key=_ORDER)
        else:
            alike.append(task)

    def remove_pending(self, task: Task) -> None:
        self.version += 1
        if len(self.pending) == 1:
            [(task_class, alike)] = self.pending.items()
        else:
            alike = self.pending[task_class := TaskClass.of(task)]
        start = 0 if alike[0] is task else bisect_left(alike, task.order, key=_ORDER)
        del alike[alike.index(task, start)]
        if not alike:
            del self.pending[task_class]


def creates_pods(owner: batch.Job) -> bool:
    return owner.status.state.phase in _CREATING and not owner.metadata.deletion_timestamp
