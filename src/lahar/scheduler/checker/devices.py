"""Checks the allocations that are written to ResourceClaims, and the claims of pods being bound."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fractions import Fraction

import msgspec

from lahar.api.core import Node
from lahar.api.device_selectors import selects
from lahar.api.device_taints import device_taints
from lahar.api.devices import (
    FINALIZER,
    IMPLICIT_RESOURCE,
    AllocatedDevice,
    Device,
    DeviceClass,
    DeviceTaintRule,
    ResourceClaim,
    ResourceClaimStatus,
    ResourceSlice,
    ResourceSliceSpec,
    claim_name,
    claim_names,
    qualified,
)
from lahar.api.meta import key_of
from lahar.api.pod import Pod
from lahar.api.quantity import DEVICE_CLASS, parse_quantity
from lahar.api.selectors import NodeSelector, matches
from lahar.api.taints import tolerates
from lahar.api.writes import Patch
from lahar.scheduler.checker.record import Entry, Record, footprint

_Published = Mapping[tuple[str, str, str], tuple[Device, ResourceSliceSpec]]


def is_served_by_claims(record: Record, resource: str, node: str = "") -> bool:
    """Whether claims decide who has the resource: on that node, or else on any."""
    if DEVICE_CLASS in resource or resource.startswith(IMPLICIT_RESOURCE):
        return True
    backed = (each.spec.extended_resource_name for each in record.all(DeviceClass).values())
    return resource in backed and not record.sizes.get(node, {}).get(resource)


def allocating(record: Record, write: Patch) -> Iterator[str]:
    """Why a write to a claim must not be sent. An allocation counts until the claim changes."""
    claim = record.all(ResourceClaim)[write.target.key]
    version = write.patch["metadata"].get("resourceVersion")
    if version != claim.metadata.resource_version:
        yield "it is not conditional on the version that was seen"
    status = write.patch.get("status", {})
    if not status.get("allocation"):
        bound = (e for e in _consumers(record, claim) if e.pod.spec.node_name or e.binding)
        kept = {each["uid"] for each in status.get("reservedFor") or ()}
        if "reservedFor" in status and any(e.pod.metadata.uid not in kept for e in bound):
            yield "it takes the claim from a pod that is bound"
        return
    if FINALIZER not in claim.metadata.finalizers:
        yield "the claim has no finalizer"
    allocation = msgspec.convert(status, ResourceClaimStatus).allocation
    results = allocation.devices.results if allocation else ()
    others: list[AllocatedDevice] = []
    for key, other in record.all(ResourceClaim).items():
        if other is not claim:
            sent = record.allocating.get((key, other.metadata.resource_version), ())
            others += other.results or sent
    record.allocating[claim.key, version] = results
    yield from overused(record.all(ResourceSlice).values(), results, others)


def overused(
    slices: Iterable[ResourceSlice],
    results: Sequence[AllocatedDevice],
    others: Sequence[AllocatedDevice],
) -> Iterator[str]:
    """What of the devices in `results` is given out twice, if `others` are allocated too."""
    slices = list(slices)
    published = _published(slices)
    everyone = [each for each in (*results, *others) if not each.admin_access]
    for result in (each for each in results if not each.admin_access):
        sharing = [each for each in everyone if _id(each) == _id(result)]
        if len(sharing) > 1 and not all(each.share_id for each in sharing):
            yield f"device {result.device} of pool {result.pool} is given out twice"
        device, _ = published.get(_id(result), (Device(), None))
        for name, capacity in device.capacity.items() if result.share_id else ():
            used = sum(parse_quantity(each.consumed_capacity.get(name, 0)) for each in sharing)
            if used > parse_quantity(capacity.value):
                yield f"the {name} of device {result.device} is given out twice"
        in_pool = {_id(each) for each in everyone if _id(each)[:2] == _id(result)[:2]}
        left = {
            (counter_set.name, name): parse_quantity(counter.value)
            for spec in (_latest(slices, *_id(result)[:2]) if device.consumes_counters else ())
            for counter_set in spec.shared_counters
            for name, counter in counter_set.counters.items()
        }
        for used_device in in_pool & published.keys():
            for counter, amount in _draws(published[used_device][0]).items():
                left[counter] = left.get(counter, Fraction()) - amount
        if any(left[counter] < 0 for counter in _draws(device)):
            yield f"a counter of device {result.device} is given out twice"


def unready(record: Record, pod: Pod, node: Node) -> Iterator[str]:
    """Why the pod's claims would not let it start on the node."""
    names = [claim_name(pod, each) for each in pod.spec.resource_claims]
    keys = [key_of(pod.metadata.namespace, name or "?") for name in names if name != ""]
    claims = record.all(ResourceClaim)
    wanted = {r: n for r, n in footprint(pod).items() if is_served_by_claims(record, r, node.key)}
    if wanted:
        own = (c for c in claims.values() if c.is_owned_by(pod) and c.is_reserved_for(pod))
        extended = next((each for each in own if each.key not in keys), None)
        if extended is None or len(extended.results) < sum(wanted.values()):
            yield f"no claim has devices for its {min(wanted)}"
        keys += [extended.key] if extended else []
    for key in keys:
        claim = claims.get(key)
        if not (claim and claim.status.allocation and claim.is_reserved_for(pod)):
            yield f"its claim {key} is not allocated and reserved for it"
        elif not _selects_node(claim.status.allocation.node_selector, node):
            yield f"its claim {key} is allocated for other nodes"
        elif claim.is_owned_by(pod):
            yield from (f"in its claim {key}, {each}" for each in _unmet(record, claim, node))


def held_by(record: Record, entries: Sequence[Entry]) -> Counter[str]:
    """By class, the devices of the claims that only these pods use."""
    held: Counter[str] = Counter()
    keys = {key_of(e.pod.metadata.namespace, name) for e in entries for name in claim_names(e.pod)}
    uids = {entry.pod.metadata.uid for entry in entries}
    extended = {e.pod.status.extended_resource_claim_status.resource_claim_name for e in entries}
    for claim in filter(None, map(record.all(ResourceClaim).get, keys)):
        requests = claim.spec.devices.alternatives
        if claim.metadata.name not in extended:
            if all(each.uid in uids for each in claim.status.reserved_for):
                results = (r for r in claim.results if not r.admin_access and r.request in requests)
                held.update(DEVICE_CLASS + requests[r.request].device_class_name for r in results)
    return held


def _unmet(record: Record, claim: ResourceClaim, node: Node) -> Iterator[str]:
    published = _published(list(record.all(ResourceSlice).values()))
    classes, rules = record.all(DeviceClass), record.all(DeviceTaintRule).values()
    wanted = claim.spec.devices
    counts = Counter(result.request for result in claim.results)
    for request in wanted.requests:
        chosen = [
            (each, counts[name]) for name, each in request.alternatives.items() if counts[name]
        ]
        if len(chosen) != 1 or (
            chosen[0][0].allocation_mode != "All" and chosen[0][0].count != chosen[0][1]
        ):
            yield f"request {request.name} has the wrong number of devices"
    for result in claim.results:
        exact = wanted.alternatives[result.request]
        if _id(result) not in published or exact.device_class_name not in classes:
            yield f"device {result.device} or its class does not exist"
            return
        device, spec = published[_id(result)]
        placed = device if spec.per_device_node_selection else spec
        if placed.node_name not in ("", node.key) or not _selects_node(placed.node_selector, node):
            yield f"device {result.device} is out of the node's reach"
        selectors = classes[exact.device_class_name].spec.selectors + exact.selectors
        if not selects(selectors, spec.driver, device):
            yield f"device {result.device} does not match the selectors"
        taints = device_taints(device, spec, rules, classes)
        if not all(tolerates(exact.tolerations, taint) for taint in taints):
            yield f"device {result.device} has a taint that is not tolerated"
    for constraint in wanted.constraints:
        name = constraint.match_attribute or constraint.distinct_attribute
        values = [
            {qualified(k, r.driver): v for k, v in published[_id(r)][0].attributes.items()}.get(
                name
            )
            for r in claim.results
            if not constraint.requests
            or {r.request, r.request.partition("/")[0]} & set(constraint.requests)
        ]
        different = min(len(values), 1) if constraint.match_attribute else len(values)
        if None in values or len(set(values)) != different:
            yield f"the constraint on {name} does not hold"


def _consumers(record: Record, claim: ResourceClaim) -> Iterator[Entry]:
    for each in claim.status.reserved_for:
        if entry := record.find(key_of(claim.metadata.namespace, each.name), each.uid):
            yield entry


def _latest(slices: Sequence[ResourceSlice], driver: str, pool: str) -> list[ResourceSliceSpec]:
    specs = [s.spec for s in slices if (s.spec.driver, s.spec.pool.name) == (driver, pool)]
    return [s for s in specs if s.pool.generation == max(e.pool.generation for e in specs)]


def _published(slices: Sequence[ResourceSlice]) -> _Published:
    latest: dict[tuple[str, str], int] = {}
    for spec in (each.spec for each in slices):
        pool = (spec.driver, spec.pool.name)
        latest[pool] = max(latest.get(pool, spec.pool.generation), spec.pool.generation)
    return {
        (spec.driver, spec.pool.name, device.name): (device, spec)
        for spec in (each.spec for each in slices)
        if spec.pool.generation == latest[spec.driver, spec.pool.name]
        for device in spec.devices
    }


def _draws(device: Device) -> dict[tuple[str, str], Fraction]:
    return {
        (each.counter_set, name): parse_quantity(counter.value)
        for each in device.consumes_counters
        for name, counter in each.counters.items()
    }


def _id(result: AllocatedDevice) -> tuple[str, str, str]:
    return result.driver, result.pool, result.device


def _selects_node(selector: NodeSelector | None, node: Node) -> bool:
    return selector is None or any(
        matches(term.match_expressions, node.metadata.labels)
        and matches(term.match_fields, {"metadata.name": node.key})
        for term in selector.node_selector_terms
    )
