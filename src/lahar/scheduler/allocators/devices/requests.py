"""Works out what a pod's claims and extended resources ask for."""

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakValueDictionary

from lahar.api.core import Node
from lahar.api.device_claims import charge_per_device, check_claim, fewest_devices, least_charge
from lahar.api.device_selectors import check_selectors
from lahar.api.devices import (
    IMPLICIT_RESOURCE,
    MOST_DEVICES,
    DeviceClaim,
    DeviceRequest,
    ExactRequest,
    ResourceClaim,
    ResourceClaimTemplate,
    claim_name,
)
from lahar.api.errors import InputError, at
from lahar.api.meta import key_of
from lahar.api.pod import Pod, PodResourceClaim
from lahar.api.quantity import DEVICE_CLASS, Resources, add, amount
from lahar.api.requests import pod_requests
from lahar.cluster.state import Cluster
from lahar.scheduler.allocators.devices.catalog import Catalog, lists
from lahar.scheduler.allocators.devices.solver import MOST_PER_POD


@dataclass(slots=True, eq=False, weakref_slot=True)
class ClaimSpec:
    """Claims that ask for the same share one."""

    devices: DeviceClaim
    fault: str = ""
    charges: dict[str, Resources] = field(default_factory=dict)
    """By the name of a result's request, what the device counts for in a queue."""
    least: Resources = field(default_factory=dict)
    varies: bool = False
    """Whether its charge depends on the node."""


class PodClaim(NamedTuple):
    entry: str
    """Its name in the pod's `resourceClaims`."""
    key: str
    """The key of the claim, if the pod names one; empty for one that is made for the pod."""
    spec: ClaimSpec
    fault: str = ""
    """Why the pod cannot use it."""
    charged: bool = True
    """Of the pods that share a claim, only one is charged for it."""


class Extended(NamedTuple):
    """A container's request for an extended resource that a class backs."""

    container: str
    resource: str
    request: str
    device_class: str
    devices: int


@dataclass(slots=True, eq=False, weakref_slot=True)
class Request:
    """Pods that ask for the same share one."""

    claims: tuple[PodClaim, ...]
    extended: tuple[Extended, ...]
    least: Resources
    """What the pod's queue is charged at least."""
    footprint: Resources
    """The part of that which whole devices of its node must cover. A device that is withdrawn
    from under a pod leaves it, or the pod would seem to have one of those that remain."""


class Requests:
    def __init__(self, cluster: Cluster, catalog: Catalog) -> None:
        self.charged_pods: dict[str, str] = {}
        """By the key of a claim that pods name, the key of the one that is charged for it."""
        self._claims = cluster.stored(ResourceClaim)
        self._templates = cluster.stored(ResourceClaimTemplate)
        self._catalog = catalog
        self._specs: WeakValueDictionary[str, ClaimSpec] = WeakValueDictionary()
        self._requests: WeakValueDictionary[Hashable, Request] = WeakValueDictionary()

    def of(self, pod: Pod) -> Request | None:
        found = dict.fromkeys(self._claim(pod, entry) for entry in pod.spec.resource_claims)
        # Two entries may name one claim.
        claims = tuple({each.key or each.entry: each for each in found if each}.values())
        extended = tuple(self._extended(pod))
        if not (claims or extended):
            return None
        if len(extended) + sum(len(each.spec.devices.requests) for each in claims) > MOST_PER_POD:
            raise InputError(f"it has more than {MOST_PER_POD} requests for devices")
        least: Resources = {}
        on_node: Resources = {}
        for each in claims:
            if each.charged and not self._allocated_before(each, pod):
                add(least, each.spec.least)
                add(on_node, self._remaining(each, pod))
        footprint = {k: n for k, n in on_node.items() if n and k in self._catalog.countable}
        if lost := self._withdrawn_extended(pod, extended):
            asked = pod_requests(pod.spec)
            least |= {name: asked.get(name, 0) for name in lost}
            footprint |= {name: max(least[name] - n, 0) for name, n in lost.items()}
        key = (claims, extended, tuple(least.items()), tuple(footprint.items()))
        return self._requests.setdefault(key, Request(claims, extended, least, footprint))

    def spec_of(self, devices: DeviceClaim) -> ClaimSpec:
        key = repr((devices.requests, devices.constraints))
        if (spec := self._specs.get(key)) is None:
            spec = self._specs[key] = _read(DeviceClaim(devices.requests, devices.constraints))
            for name in {name for charge in spec.charges.values() for name in charge}:
                if not name.startswith(DEVICE_CLASS):
                    self._catalog.offer(name)
        return spec

    def extended_spec(self, extended: tuple[Extended, ...]) -> ClaimSpec:
        """The claim that stands in for these. Queues are charged the resources, and not for it."""
        requests = (
            DeviceRequest(
                e.request, ExactRequest(device_class_name=e.device_class, count=e.devices)
            )
            for e in extended
        )
        return self.spec_of(DeviceClaim(tuple(requests)))

    def _claim(self, pod: Pod, entry: PodResourceClaim) -> PodClaim | None:
        namespace, name = pod.metadata.namespace, claim_name(pod, entry)
        if name == "":
            return None
        key = key_of(namespace, name or "")
        claim = self._claims.get(key)
        if entry.resource_claim_name:
            spec = self.spec_of(claim.spec.devices if claim else DeviceClaim())
            fault = "" if claim else f"ResourceClaim {key} does not exist"
            if claim and claim.metadata.deletion_timestamp:
                fault = f"ResourceClaim {key} is being deleted"
            fault = fault or (spec.fault and f"ResourceClaim {key}: {spec.fault}")
            charged = self.charged_pods.get(key, pod.key) == pod.key
            return PodClaim(entry.name, key, spec, fault, charged)
        key = key_of(namespace, entry.resource_claim_template_name)
        if claim and claim.is_owned_by(pod):
            spec = self.spec_of(claim.spec.devices)
        elif template := self._templates.get(key):
            spec = self.spec_of(template.spec.spec.devices)
        else:
            fault = f"ResourceClaimTemplate {key} does not exist"
            if not entry.resource_claim_template_name:
                fault = f"its resourceClaims entry {entry.name} names no claim and no template"
            return PodClaim(entry.name, "", self.spec_of(DeviceClaim()), fault)
        return PodClaim(entry.name, "", spec, spec.fault and f"claim {entry.name}: {spec.fault}")

    def _allocated_before(self, wanted: PodClaim, pod: Pod) -> bool:
        """Such a claim keeps its devices, even if no slice lists them any more."""
        claim = self._claims.get(wanted.key)
        return bool(claim and claim.status.allocation and not claim.is_reserved_for(pod))

    def _remaining(self, wanted: PodClaim, pod: Pod) -> Resources:
        """The least that the claim has, or will get, of devices that are still published."""
        entry = next(each for each in pod.spec.resource_claims if each.name == wanted.entry)
        claim = self._claims.get(key_of(pod.metadata.namespace, claim_name(pod, entry) or ""))
        if claim is None or not claim.is_reserved_for(pod):
            return wanted.spec.least
        kept = Counter(DEVICE_CLASS + name for name, there in self._classes_of(claim) if there)
        return {name: min(n, kept[name]) for name, n in wanted.spec.least.items()}

    def _withdrawn_extended(self, pod: Pod, extended: tuple[Extended, ...]) -> Resources:
        """By extended resource, how many of the pod's devices are no longer published."""
        name = pod.status.extended_resource_claim_status.resource_claim_name
        if not (name and (claim := self._claims.get(key_of(pod.metadata.namespace, name)))):
            return {}
        resources = {each.device_class: each.resource for each in extended}
        lost = (name for name, there in self._classes_of(claim) if not there)
        return Counter(resources[name] for name in lost if name in resources)

    def _classes_of(self, claim: ResourceClaim) -> Iterator[tuple[str, bool]]:
        """For each device that the claim takes, its class, and whether it is still in that."""
        requests = claim.spec.devices.alternatives
        for each in claim.results:
            if each.request in requests and not each.admin_access:
                name = requests[each.request].device_class_name
                yield name, self._catalog.is_in_class((each.driver, each.pool, each.device), name)

    def _extended(self, pod: Pod) -> Iterator[Extended]:
        for index, container in enumerate(pod.spec.init_containers + pod.spec.containers):
            if container.resources is None:
                continue
            asked = container.resources.limits | container.resources.requests
            for position, resource in enumerate(sorted(asked)):
                if device_class := self._catalog.class_backing(resource):
                    if resource.startswith(IMPLICIT_RESOURCE):
                        self._catalog.offer(resource)
                    with at("resources"):
                        count = amount(resource, asked[resource])
                    if count:
                        name = f"container-{index}-request-{position}"
                        yield Extended(container.name, resource, name, device_class, count)


def extended_on(node: Node | None, extended: tuple[Extended, ...]) -> tuple[Extended, ...]:
    """Those that need a claim on this node, because no device plugin serves them there."""
    return tuple(each for each in extended if node and not lists(node, each.resource))


def _read(devices: DeviceClaim) -> ClaimSpec:
    try:
        check_claim(devices)
        for each in devices.alternatives.values():
            check_selectors(each.selectors)
    except InputError as error:
        return ClaimSpec(DeviceClaim(), str(error))
    alternatives = devices.alternatives
    fewest = (min(map(fewest_devices, each.alternatives.values())) for each in devices.requests)
    if sum(fewest) > MOST_DEVICES:
        fault = f"it asks for more than {MOST_DEVICES} devices, the most that one claim can have"
        return ClaimSpec(DeviceClaim(), fault)
    charges = {name: charge_per_device(each) for name, each in alternatives.items()}
    varies = any(each.name or each.allocation_mode == "All" for each in alternatives.values())
    return ClaimSpec(devices, "", charges, least_charge(devices), varies)
