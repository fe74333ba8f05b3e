"""The kinds of dynamic resource allocation (DRA): classes, slices and claims of devices."""

from msgspec import field

from lahar.api.core import Taint
from lahar.api.meta import Int64, Manifest, Model, Object, ObjectMeta, Resource
from lahar.api.pod import Pod, PodResourceClaim, Toleration
from lahar.api.quantity import Quantity
from lahar.api.selectors import NodeSelector

_VERSION = "resource.k8s.io/v1"
FINALIZER = "resource.kubernetes.io/delete-protection"
POD_CLAIM_NAME = "resource.kubernetes.io/pod-claim-name"
EXTENDED_CLAIM = "resource.kubernetes.io/extended-resource-claim"
IMPLICIT_RESOURCE = "deviceclass.resource.kubernetes.io/"
"""With a class's name after it, an extended resource that every class backs."""
MOST_DEVICES = 32
MOST_CONSUMERS = 256
"""Kubernetes' limits on one claim."""


class CelSelector(Model, frozen=True):
    expression: str = ""


class DeviceSelector(Model, frozen=True):
    cel: CelSelector = CelSelector()


class DeviceConfig(Model, frozen=True):
    """Parameters for a driver, which the scheduler only copies."""

    opaque: Manifest = {}
    requests: tuple[str, ...] = ()


class DeviceClassSpec(Model, frozen=True):
    selectors: tuple[DeviceSelector, ...] = ()
    config: tuple[DeviceConfig, ...] = ()
    extended_resource_name: str = ""


class DeviceClass(Object, frozen=True):
    resource = Resource(_VERSION, "DeviceClass", "deviceclasses", False, False)
    spec: DeviceClassSpec = DeviceClassSpec()


class Attribute(Model, frozen=True):
    """One of the four is set."""

    string: str | None = None
    version: str | None = None
    number: Int64 | None = field(default=None, name="int")
    flag: bool | None = field(default=None, name="bool")


class ValidRange(Model, frozen=True):
    min: Quantity = 0
    max: Quantity | None = None
    step: Quantity | None = None


class RequestPolicy(Model, frozen=True):
    default: Quantity | None = None
    valid_values: tuple[Quantity, ...] = ()
    valid_range: ValidRange | None = None


class Capacity(Model, frozen=True):
    value: Quantity = 0
    request_policy: RequestPolicy | None = None


class CounterValue(Model, frozen=True):
    value: Quantity = 0


class CounterSet(Model, frozen=True):
    name: str = ""
    counters: dict[str, CounterValue] = {}


class CounterConsumption(Model, frozen=True):
    counter_set: str = ""
    counters: dict[str, CounterValue] = {}


class Device(Model, frozen=True):
    name: str = ""
    attributes: dict[str, Attribute] = {}
    capacity: dict[str, Capacity] = {}
    consumes_counters: tuple[CounterConsumption, ...] = ()
    taints: tuple[Taint, ...] = ()
    allow_multiple_allocations: bool = False
    binding_conditions: tuple[str, ...] = ()
    binds_to_node: bool = False
    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False


class Pool(Model, frozen=True):
    name: str = ""
    generation: int = 0
    resource_slice_count: int = 1


class ResourceSliceSpec(Model, frozen=True):
    driver: str = ""
    pool: Pool = Pool()
    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False
    per_device_node_selection: bool = False
    shared_counters: tuple[CounterSet, ...] = ()
    listed_devices: tuple[Device, ...] | None = field(default=None, name="devices")
    """The API server writes null for none."""

    @property
    def devices(self) -> tuple[Device, ...]:
        return self.listed_devices or ()


class ResourceSlice(Object, frozen=True):
    resource = Resource(_VERSION, "ResourceSlice", "resourceslices", False, False)
    spec: ResourceSliceSpec = ResourceSliceSpec()


class TaintSelector(Model, frozen=True):
    driver: str = ""
    pool: str = ""
    device: str = ""
    device_class_name: str = ""
    selectors: tuple[DeviceSelector, ...] = ()


class DeviceTaintRuleSpec(Model, frozen=True):
    device_selector: TaintSelector | None = None
    taint: Taint | None = None


class DeviceTaintRule(Object, frozen=True):
    resource = Resource(
        "resource.k8s.io/v1alpha3", "DeviceTaintRule", "devicetaintrules", False, False
    )
    spec: DeviceTaintRuleSpec = DeviceTaintRuleSpec()


class DeviceToleration(Toleration, frozen=True):
    toleration_seconds: Int64 | None = None


class CapacityRequirements(Model, frozen=True):
    requests: dict[str, Quantity] = {}


class ExactRequest(Model, frozen=True):
    """A request's `exactly`, or one entry of its `firstAvailable`. Only the latter has a name."""

    name: str = ""
    device_class_name: str = ""
    selectors: tuple[DeviceSelector, ...] = ()
    allocation_mode: str = "ExactCount"
    count: Int64 = 1
    tolerations: tuple[DeviceToleration, ...] = ()
    admin_access: bool = False
    capacity: CapacityRequirements = CapacityRequirements()


class DeviceRequest(Model, frozen=True):
    name: str = ""
    exactly: ExactRequest | None = None
    first_available: tuple[ExactRequest, ...] = ()

    @property
    def alternatives(self) -> dict[str, ExactRequest]:
        """In order of preference, by the name that their results have."""
        if self.exactly:
            return {self.name: self.exactly}
        return {f"{self.name}/{each.name}": each for each in self.first_available}


class DeviceConstraint(Model, frozen=True):
    requests: tuple[str, ...] = ()
    match_attribute: str = ""
    distinct_attribute: str = ""


class DeviceClaim(Model, frozen=True):
    listed_requests: tuple[DeviceRequest, ...] | None = field(default=None, name="requests")
    """The API server writes null for none."""
    constraints: tuple[DeviceConstraint, ...] = ()
    config: tuple[DeviceConfig, ...] = ()

    @property
    def requests(self) -> tuple[DeviceRequest, ...]:
        return self.listed_requests or ()

    @property
    def alternatives(self) -> dict[str, ExactRequest]:
        return {name: each for r in self.requests for name, each in r.alternatives.items()}


class ResourceClaimSpec(Model, frozen=True):
    devices: DeviceClaim = DeviceClaim()


class AllocatedDevice(Model, frozen=True):
    request: str = ""
    driver: str = ""
    pool: str = ""
    device: str = ""
    admin_access: bool | None = None
    tolerations: tuple[DeviceToleration, ...] = ()
    share_id: str = field(default="", name="shareID")
    consumed_capacity: dict[str, Quantity] = {}


class AllocatedDevices(Model, frozen=True):
    results: tuple[AllocatedDevice, ...] = ()


class AllocationResult(Model, frozen=True):
    devices: AllocatedDevices = AllocatedDevices()
    node_selector: NodeSelector | None = None


class Consumer(Model, frozen=True):
    api_group: str = ""
    resource: str = ""
    name: str = ""
    uid: str = ""

    @property
    def is_pod(self) -> bool:
        return self.resource == "pods" and not self.api_group


class ResourceClaimStatus(Model, frozen=True):
    allocation: AllocationResult | None = None
    reserved_for: tuple[Consumer, ...] = ()


class ResourceClaim(Object, frozen=True):
    resource = Resource(_VERSION, "ResourceClaim", "resourceclaims")
    spec: ResourceClaimSpec = ResourceClaimSpec()
    status: ResourceClaimStatus = ResourceClaimStatus()

    @property
    def results(self) -> tuple[AllocatedDevice, ...]:
        return self.status.allocation.devices.results if self.status.allocation else ()

    def is_reserved_for(self, pod: Pod) -> bool:
        return any(each.uid == pod.metadata.uid for each in self.status.reserved_for)

    def is_owned_by(self, pod: Pod) -> bool:
        owner = self.metadata.controller
        return owner is not None and owner.uid == pod.metadata.uid


class ResourceClaimTemplateSpec(Model, frozen=True):
    metadata: ObjectMeta = ObjectMeta()
    spec: ResourceClaimSpec = ResourceClaimSpec()


class ResourceClaimTemplate(Object, frozen=True):
    resource = Resource(_VERSION, "ResourceClaimTemplate", "resourceclaimtemplates", True, False)
    spec: ResourceClaimTemplateSpec = ResourceClaimTemplateSpec()


DEVICE_KINDS: tuple[type[Object], ...] = (
    *(DeviceClass, DeviceTaintRule, ResourceSlice),
    *(ResourceClaimTemplate, ResourceClaim),
)


def qualified(name: str, driver: str) -> str:
    """The full name of an attribute or a capacity. One with no domain is in its driver's."""
    return name if "/" in name else f"{driver}/{name}"


def claim_name(pod: Pod, entry: PodResourceClaim) -> str | None:
    """The claim behind an entry of `spec.resourceClaims`. It is None until one has been made from
    the template, and empty if the pod turned out to need none."""
    if entry.resource_claim_name:
        return entry.resource_claim_name
    made = (each for each in pod.status.resource_claim_statuses if each.name == entry.name)
    return next((each.resource_claim_name for each in made), None)


def claim_names(pod: Pod) -> list[str]:
    """All the claims that the pod is known to use, the one for its extended resources included."""
    names = [claim_name(pod, entry) for entry in pod.spec.resource_claims]
    names.append(pod.status.extended_resource_claim_status.resource_claim_name)
    return list(dict.fromkeys(filter(None, names)))
