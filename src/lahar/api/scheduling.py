"""Volcano's PodGroup, Queue and HyperNode."""

from collections.abc import Mapping
from datetime import datetime

from msgspec import field

from lahar.api.meta import Model, Object, Resource
from lahar.api.quantity import Quantity
from lahar.api.selectors import LabelSelector

_SCHEDULING = "scheduling.volcano.sh/v1beta1"
ROOT_QUEUE = "root"
DEFAULT_QUEUE = "default"


class NetworkTopology(Model, frozen=True):
    mode: str = "hard"
    highest_tier_allowed: int | None = None
    highest_tier_name: str = ""


class SubGroupPolicy(Model, frozen=True):
    name: str = ""
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    sub_group_size: int = 1
    min_sub_groups: int = 0
    network_topology: NetworkTopology | None = None


class PodGroupSpec(Model, frozen=True):
    min_member: int = 0
    min_task_member: dict[str, int] = {}
    min_resources: dict[str, Quantity] | None = None
    queue: str = ""
    priority_class_name: str = ""
    network_topology: NetworkTopology | None = None
    sub_group_policy: tuple[SubGroupPolicy, ...] = ()


class PodGroupCondition(Model, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    transition_id: str = field(default="", name="transitionID")
    last_transition_time: datetime | None = None


class PodGroupStatus(Model, frozen=True):
    phase: str = ""
    conditions: tuple[PodGroupCondition, ...] = ()
    running: int = 0
    succeeded: int = 0
    failed: int = 0


class PodGroup(Object, frozen=True):
    resource = Resource(_SCHEDULING, "PodGroup", "podgroups", status_subresource=False)
    spec: PodGroupSpec = PodGroupSpec()
    status: PodGroupStatus = PodGroupStatus()

    @property
    def is_automatic(self) -> bool:
        """Whether a controller made it for ordinary pods. It is then named after an owner's uid."""
        prefix, _, uid = self.metadata.name.partition("-")
        return prefix == "podgroup" and any(uid == o.uid for o in self.metadata.owner_references)


class Guarantee(Model, frozen=True):
    resource: dict[str, Quantity] = {}


class NodeGroups(Model, frozen=True):
    required: tuple[str, ...] = field(
        default=(), name="requiredDuringSchedulingIgnoredDuringExecution"
    )
    preferred: tuple[str, ...] = field(
        default=(), name="preferredDuringSchedulingIgnoredDuringExecution"
    )


class QueueAffinity(Model, frozen=True):
    node_group_affinity: NodeGroups = NodeGroups()
    node_group_anti_affinity: NodeGroups = NodeGroups()


class QueueSpec(Model, frozen=True):
    weight: int = 1
    capability: dict[str, Quantity] = {}
    deserved: dict[str, Quantity] = {}
    guarantee: Guarantee = Guarantee()
    reclaimable: bool = True
    priority: int = 0
    parent: str = ""
    affinity: QueueAffinity | None = None
    dequeue_strategy: str = "traverse"


class QueueStatus(Model, frozen=True):
    state: str = ""
    allocated: dict[str, Quantity] = {}


class Queue(Object, frozen=True):
    resource = Resource(_SCHEDULING, "Queue", "queues", namespaced=False)
    spec: QueueSpec = QueueSpec()
    status: QueueStatus = QueueStatus()


class ExactMatch(Model, frozen=True):
    name: str = ""


class RegexMatch(Model, frozen=True):
    pattern: str = ""


class MemberSelector(Model, frozen=True):
    exact_match: ExactMatch | None = None
    regex_match: RegexMatch | None = None
    label_match: LabelSelector | None = None


class Member(Model, frozen=True):
    type: str
    selector: MemberSelector = MemberSelector()


class HyperNodeSpec(Model, frozen=True):
    tier: int = 0
    tier_name: str = ""
    members: tuple[Member, ...] = ()


class HyperNodeStatus(Model, frozen=True):
    node_count: int = 0


class HyperNode(Object, frozen=True):
    resource = Resource("topology.volcano.sh/v1alpha1", "HyperNode", "hypernodes", namespaced=False)
    spec: HyperNodeSpec = HyperNodeSpec()
    status: HyperNodeStatus = HyperNodeStatus()


Queues = Mapping[str, Queue]


def workload_of(group: PodGroup) -> tuple[str, str]:
    """The kind and name of what its user made: the group's owner, or else the group."""
    owner = group.metadata.controller or next(iter(group.metadata.owner_references), None)
    if owner is None:
        return PodGroup.resource.kind, group.metadata.name
    return "Job.batch" if owner.api_version == "batch/v1" else owner.kind, owner.name
