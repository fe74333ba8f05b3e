"""The devices of one claim, and their form in the claim's status."""

import uuid
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import msgspec

from lahar.api.devices import AllocationResult, DeviceClass, ResourceClaim
from lahar.api.meta import Manifest
from lahar.api.selectors import NodeSelector, NodeSelectorTerm, Requirement
from lahar.scheduler.allocators.devices.pools import Device, DeviceId, format_nanos, nanos


class Result(NamedTuple):
    request: str
    device: DeviceId
    admin_access: bool = False
    share: tuple[tuple[str, int], ...] | None = None
    """What it consumes of each capacity, if other claims may use the device too."""


class Allocation(NamedTuple):
    results: tuple[Result, ...]
    nodes: NodeSelector | None
    """Those that reach all its devices; None for every node."""


class Granted(NamedTuple):
    """One claim of a placed pod."""

    entry: str
    """Its name in the pod's `resourceClaims`; empty for the pod's extended resources."""
    key: str
    """The claim's key if pods may share it, else one that is made from the pod's."""
    allocation: Allocation


Grant = tuple[Granted, ...]


def read_allocation(status: AllocationResult) -> Allocation:
    """Raises InputError for a malformed quantity."""
    results = []
    for each in status.devices.results:
        consumed = tuple(sorted((name, nanos(n)) for name, n in each.consumed_capacity.items()))
        device, share = (each.driver, each.pool, each.device), consumed if each.share_id else None
        results.append(Result(each.request, device, bool(each.admin_access), share))
    return Allocation(tuple(results), status.node_selector)


def nodes_reaching(devices: Iterable[Device], node: str) -> NodeSelector | None:
    """The `nodeSelector` of an allocation of these devices that is made for `node`."""
    expressions: dict[Requirement, None] = {}
    fields: dict[Requirement, None] = {}
    for device in devices:
        terms = device.reach.node_selector_terms if isinstance(device.reach, NodeSelector) else ()
        if isinstance(device.reach, str) or device.spec.binds_to_node or len(terms) > 1:
            by_name = Requirement("metadata.name", "In", (node,))
            return NodeSelector((NodeSelectorTerm(match_fields=(by_name,)),))
        for term in terms:
            expressions |= dict.fromkeys(term.match_expressions)
            fields |= dict.fromkeys(term.match_fields)
    if not (expressions or fields):
        return None
    return NodeSelector((NodeSelectorTerm(tuple(expressions), tuple(fields)),))


def allocation_status(
    allocation: Allocation, claim: ResourceClaim, classes: Mapping[str, DeviceClass]
) -> Manifest:
    """The claim's `status.allocation`, with the configuration that its drivers need."""
    requests = claim.spec.devices.alternatives
    results = []
    for index, result in enumerate(allocation.results):
        fields = ("request", "driver", "pool", "device")
        entry: Manifest = dict(zip(fields, (result.request, *result.device), strict=True))
        if result.admin_access:
            entry["adminAccess"] = True
        if tolerations := requests[result.request].tolerations:
            entry["tolerations"] = [{"operator": t.operator} | _plain(t) for t in tolerations]
        if result.share is not None:
            seed = f"{claim.metadata.uid}/{claim.metadata.resource_version}/{index}"
            entry["shareID"] = str(uuid.uuid5(uuid.NAMESPACE_OID, seed))
            entry["consumedCapacity"] = {name: format_nanos(n) for name, n in result.share}
        results.append(entry)
    chosen = list(dict.fromkeys(result.request for result in allocation.results))
    by_class: dict[str, list[str]] = {}
    for name in chosen:
        by_class.setdefault(requests[name].device_class_name, []).append(name)
    config = [
        {"source": "FromClass", "requests": names, "opaque": each.opaque}
        for name, names in by_class.items()
        for each in (classes[name].spec.config if name in classes else ())
    ]
    served = {*chosen, *(name.partition("/")[0] for name in chosen)}
    config += (
        {"source": "FromClaim", "requests": list(each.requests), "opaque": each.opaque}
        for each in claim.spec.devices.config
        if not each.requests or served.intersection(each.requests)
    )
    status: Manifest = {"devices": {"results": results} | ({"config": config} if config else {})}
    if allocation.nodes:
        status["nodeSelector"] = _plain(allocation.nodes)
    return status


def _plain(value: object) -> Manifest:
    """As JSON would give it, with lists and not tuples."""
    plain: Manifest = msgspec.json.decode(msgspec.json.encode(value))
    return plain
