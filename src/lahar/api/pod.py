"""Pods, as far as scheduling and the controllers read them."""

from datetime import datetime

from msgspec import field

from lahar.api.meta import Int64, Model, Object, ObjectMeta, Resource
from lahar.api.quantity import Quantity
from lahar.api.selectors import LabelSelector, NodeSelector, NodeSelectorTerm
from lahar.api.storage import ClaimTemplate, EphemeralVolume

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class ResourceRequirements(Model, frozen=True):
    requests: dict[str, Quantity] = {}
    limits: dict[str, Quantity] = {}


class ContainerPort(Model, frozen=True):
    container_port: int = 0
    host_port: int = 0
    host_ip: str = field(default="", name="hostIP")
    protocol: str = "TCP"


class Container(Model, frozen=True):
    name: str = ""
    image: str = ""
    resources: ResourceRequirements | None = None
    ports: tuple[ContainerPort, ...] = ()
    restart_policy: str = ""


class Toleration(Model, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


class PreferredNodes(Model, frozen=True):
    weight: int
    preference: NodeSelectorTerm = NodeSelectorTerm()


class NodeAffinity(Model, frozen=True):
    required: NodeSelector | None = field(default=None, name=_REQUIRED)
    preferred: tuple[PreferredNodes, ...] = field(default=(), name=_PREFERRED)


class PodAffinityTerm(Model, frozen=True):
    topology_key: str
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class PreferredPods(Model, frozen=True):
    weight: int
    pod_affinity_term: PodAffinityTerm


class PodAffinity(Model, frozen=True):
    required: tuple[PodAffinityTerm, ...] = field(default=(), name=_REQUIRED)
    preferred: tuple[PreferredPods, ...] = field(default=(), name=_PREFERRED)


class Affinity(Model, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()


class SpreadConstraint(Model, frozen=True):
    max_skew: int
    topology_key: str
    when_unsatisfiable: str = "DoNotSchedule"
    label_selector: LabelSelector | None = None
    min_domains: int = 1
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"
    match_label_keys: tuple[str, ...] = ()


class ClaimSource(Model, frozen=True):
    claim_name: str = ""


class Volume(Model, frozen=True):
    name: str = ""
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: EphemeralVolume | None = None


class Named(Model, frozen=True):
    name: str = ""


class PodResourceClaim(Model, frozen=True):
    name: str = ""
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class PodSpec(Model, frozen=True):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: ResourceRequirements | None = None
    overhead: dict[str, Quantity] | None = None
    node_name: str = ""
    scheduler_name: str = ""
    node_selector: dict[str, str] | None = None
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    scheduling_gates: tuple[Named, ...] = ()
    resource_claims: tuple[PodResourceClaim, ...] = ()
    volumes: tuple[Volume, ...] = ()
    host_network: bool = False
    priority: int | None = None
    priority_class_name: str = ""
    preemption_policy: str = ""
    runtime_class_name: str = ""
    restart_policy: str = "Always"
    active_deadline_seconds: Int64 | None = None
    termination_grace_period_seconds: Int64 = 30


class PodCondition(Model, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


class Terminated(Model, frozen=True):
    exit_code: int = 0
    reason: str = ""
    finished_at: datetime | None = None


class ContainerState(Model, frozen=True):
    terminated: Terminated | None = None


class ContainerStatus(Model, frozen=True):
    name: str = ""
    ready: bool = False
    restart_count: int = 0
    state: ContainerState = ContainerState()
    allocated_resources: dict[str, Quantity] | None = None
    resources: ResourceRequirements | None = None


class RequestMapping(Model, frozen=True):
    container_name: str = ""
    resource_name: str = ""
    request_name: str = ""


class MadeClaim(Model, frozen=True):
    """Names the ResourceClaim that was made for a pod."""

    name: str = ""
    resource_claim_name: str = ""
    request_mappings: tuple[RequestMapping, ...] = ()
    """For the claim that stands in for extended resources."""


class PodStatus(Model, frozen=True):
    phase: str = "Pending"
    reason: str = ""
    message: str = ""
    observed_generation: int = 0
    start_time: datetime | None = None
    nominated_node_name: str = ""
    conditions: tuple[PodCondition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    resource_claim_statuses: tuple[MadeClaim, ...] = ()
    extended_resource_claim_status: MadeClaim = MadeClaim()

    def condition(self, kind: str) -> PodCondition | None:
        for each in self.conditions:
            if each.type == kind:
                return each
        return None


class PodTemplate(Model, frozen=True):
    metadata: ObjectMeta = ObjectMeta()
    spec: PodSpec = PodSpec()


class Pod(Object, frozen=True):
    resource = Resource("v1", "Pod", "pods")
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def released(self) -> bool:
        """Whether it uses no node resources: it has finished, or only a finalizer keeps it."""
        meta = self.metadata
        forced = self.terminating and not meta.deletion_grace_period_seconds
        return self.finished or (forced and bool(meta.finalizers))

    @property
    def finished_at(self) -> datetime | None:
        """When the last of its containers ended. Sidecars, which outlive them, do not count."""
        for statuses in (self.status.container_statuses, self.status.init_container_statuses):
            endings = (each.state.terminated for each in statuses)
            if times := [each.finished_at for each in endings if each and each.finished_at]:
                return max(times)
        return None

    @property
    def claim_templates(self) -> dict[str, ClaimTemplate]:
        """The templates of its generic ephemeral volumes, by the key of the resulting claim."""
        return {
            f"{self.key}-{volume.name}": volume.ephemeral.volume_claim_template
            for volume in self.spec.volumes
            if volume.ephemeral
        }

    @property
    def terminating(self) -> bool:
        return self.metadata.deletion_timestamp is not None
