"""Shapes: what pods need from a node. Pods with equal needs share one, and are filtered once."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import msgspec

from lahar.api.errors import InputError, at
from lahar.api.keys import PREEMPTABLE, REVOCABLE_ZONE
from lahar.api.pod import (
    NodeAffinity,
    Pod,
    PodSpec,
    PreferredNodes,
    ResourceRequirements,
    Toleration,
)
from lahar.api.quantity import CPU, MEMORY, NOT_ON_NODES, PODS, Resources
from lahar.api.requests import pod_requests
from lahar.api.selectors import NodeSelector, Selector, selector_of
from lahar.cluster.model.inventory import AnyInventory
from lahar.cluster.model.terms import PodRules, Query, label_keys, pod_rules
from lahar.cluster.nodes.arrays import LARGEST

# What kube-scheduler's scores assume of a container that requests nothing.
_NOMINAL = {CPU: 100, MEMORY: 200 * 2**20}
_NO_RESOURCES = ResourceRequirements()

_NO_SPEC = PodSpec()

_PLUGINS_ANNOTATIONS = (
    REVOCABLE_ZONE,
    PREEMPTABLE,
    "volcano.sh/resource-strategy-scoring-type",
    "volcano.sh/resource-strategy-weight",
)


class NodeRules(NamedTuple):
    """What a pod asks of a node's labels and taints."""

    selector: Selector = ()
    required: NodeSelector | None = None
    preferred: tuple[PreferredNodes, ...] = ()
    tolerations: tuple[Toleration, ...] = ()


class HostPort(NamedTuple):
    protocol: str
    port: int
    address: str
    """Empty for every address."""


@dataclass(slots=True, eq=False, weakref_slot=True)
class Shape:
    request: Resources = field(default_factory=dict)
    """The effective request, without zeros."""
    is_best_effort: bool = True
    """It asks for no resource and no device."""
    footprint: Resources = field(default_factory=lambda: {PODS: 1})
    """The request, plus one of the node's `pods`."""
    charge: Resources = field(default_factory=dict)
    """The least that its queue is charged: the request, amended by its inventories."""
    padding: Resources = field(default_factory=dict)
    """What scores add to the request for containers that ask for no CPU or memory."""
    node_rules: NodeRules = field(default_factory=NodeRules)
    pod_rules: PodRules | None = None
    queries: tuple[Query, ...] = ()
    ports: tuple[HostPort, ...] = ()
    images: tuple[str, ...] = ()
    requests: dict[AnyInventory, Any] = field(default_factory=dict)
    """Its request for each inventory that it asks anything of, in the inventories' order."""
    annotations: dict[str, str] = field(default_factory=dict)
    """Those of its annotations that bear on where it goes."""
    spec: PodSpec = _NO_SPEC
    """That of one of its pods. Only the containers and resources are the same for all."""
    fault: str = ""
    """Why it cannot be scheduled at all."""
    common: "Shape | None" = None
    """If the pod names claims: the shape that it shares with pods that differ only in those."""

    def charge_with(self, grants: Iterable[tuple[AnyInventory, Any]]) -> Resources:
        """What the pod's queue is charged when the pod holds these grants."""
        charge = self.request
        for inventory, grant in grants:
            if inventory in self.requests:
                if amended := inventory.charge(self.requests[inventory], grant):
                    charge = charge | amended
        return charge


class Shapes:
    """Gives equal pods the same Shape, for as long as one of them exists."""

    def __init__(self) -> None:
        self._known: WeakValueDictionary[Hashable, Shape] = WeakValueDictionary()
        self._last: tuple[Hashable, Shape] = (b"", Shape())
        self._encode = msgspec.msgpack.Encoder().encode
        self._inventories: list[AnyInventory] = []
        self._naming_claims: list[AnyInventory] = []
        self._reading_objects: list[AnyInventory] = []
        self._others: list[AnyInventory] = []
        self._annotations = frozenset(_PLUGINS_ANNOTATIONS)
        self._labels: list[str] = []

    def add_inventory(self, inventory: AnyInventory) -> None:
        self._inventories.append(inventory)
        self._annotations = self._annotations.union(inventory.annotations)
        if inventory.reads_objects:
            self._reading_objects.append(inventory)
        else:
            (self._naming_claims if inventory.names_claims else self._others).append(inventory)

    def reset(self) -> None:
        """Work out every shape anew from now on."""
        self._known.clear()
        self._last = (b"", Shape())
        self._labels = [key for each in self._inventories for key in each.labels]

    def update_charges(self) -> None:
        """For an inventory to call when the least charge for a request may have changed."""
        for shape in self._known.values():
            shape.charge = shape.charge_with([(each, None) for each in shape.requests])

    def of(self, pod: Pod) -> Shape:
        spec, meta, status = pod.spec, pod.metadata, pod.status
        about_pods = spec.affinity or spec.topology_spread_constraints
        plain = self._annotations.isdisjoint(meta.annotations)
        annotations = None if plain else self._annotations_of(pod)
        claims, fault = _requests(pod, self._naming_claims)
        resolved, unresolved = _requests(pod, self._reading_objects)
        fault = fault or unresolved
        signature: Hashable = self._encode(
            (
                (spec.containers, spec.init_containers, spec.resources, spec.overhead),
                (spec.node_selector, spec.affinity, spec.tolerations, spec.host_network),
                spec.topology_spread_constraints,
                about_pods and (meta.namespace, [meta.labels.get(k) for k in label_keys(spec)]),
                fault or (claims and [each in claims for each in self._naming_claims]),
                annotations,
                [meta.labels.get(key) for key in self._labels] if self._labels else None,
                status.container_statuses and _resized(pod),
            )
        )
        if resolved:
            signature = (signature, *resolved.items())
        # Equal pods mostly come one after another.
        if signature != self._last[0]:
            shape = self._known.get(signature)
            if shape is None:
                shape = self._known[signature] = _shape_of(pod)
                shape.annotations = annotations or {}
                requests, other_fault = _requests(pod, self._others)
                shape.fault = shape.fault or other_fault or fault
                shape.is_best_effort = not (shape.request or resolved)
                for inventory, request in resolved.items():
                    shape.request = shape.request | inventory.footprint(request)
                    shape.footprint = shape.request | {PODS: 1}
                if requests or resolved:
                    self._set_requests(shape, requests | resolved)
            self._last = (signature, shape)
        if not claims:
            return self._last[1]
        common, key = self._last[1], (signature, *claims.values())
        shape = self._known.get(key)
        if shape is None:
            shape = self._known[key] = replace(common, common=common)
            self._set_requests(shape, common.requests | claims)
        return shape

    def _set_requests(self, shape: Shape, requests: dict[AnyInventory, Any]) -> None:
        shape.requests = {each: requests[each] for each in self._inventories if each in requests}
        shape.charge = shape.charge_with([(each, None) for each in shape.requests])

    def _annotations_of(self, pod: Pod) -> dict[str, str]:
        given = pod.metadata.annotations
        return {key: given[key] for key in sorted(self._annotations.intersection(given))}


def _requests(pod: Pod, inventories: list[AnyInventory]) -> tuple[dict[AnyInventory, Any], str]:
    """The pod's requests for these inventories; or else none, and what is wrong with one."""
    requests = {}
    try:
        for inventory in inventories:
            if (request := inventory.request(pod)) is not None:
                requests[inventory] = request
    except InputError as error:
        return {}, str(error)
    return requests, ""


def _resized(pod: Pod) -> object:
    """What the kubelet really gave the containers, if that is not what the spec says."""
    wanted = {each.name: each.resources for each in pod.spec.init_containers + pod.spec.containers}
    statuses = pod.status.container_statuses + pod.status.init_container_statuses
    given = [
        (each.name, each.resources, each.allocated_resources)
        for each in statuses
        if (spec := wanted.get(each.name) or _NO_RESOURCES) != (each.resources or spec)
        or (each.allocated_resources or spec.requests) != spec.requests
    ]
    return (given, pod.status.condition("PodResizePending")) if given else ()


def _shape_of(pod: Pod) -> Shape:
    spec, meta = pod.spec, pod.metadata
    shape = Shape(spec=spec)
    try:
        with at("resources"):
            request = pod_requests(spec, pod.status)
            for name in NOT_ON_NODES:
                request.pop(name, None)
            shape.request = {name: min(value, LARGEST) for name, value in request.items()}
            shape.charge = shape.request
            shape.footprint = shape.request | {PODS: 1}
            nominal = pod_requests(spec, pod.status, _NOMINAL)
            extra = {name: nominal.get(name, 0) - request.get(name, 0) for name in _NOMINAL}
            shape.padding = {name: value for name, value in extra.items() if value > 0}
        shape.ports = _host_ports(spec)
        shape.images = tuple(each.image for each in spec.init_containers + spec.containers)
        with at("affinity"):
            shape.node_rules = _node_rules(spec)
            shape.pod_rules = pod_rules(spec, meta.namespace, meta.labels)
        shape.queries = shape.pod_rules.queries if shape.pod_rules else ()
    except InputError as error:
        shape.fault = str(error)
    return shape


def _node_rules(spec: PodSpec) -> NodeRules:
    affinity = spec.affinity.node_affinity if spec.affinity else NodeAffinity()
    required = affinity.required.node_selector_terms if affinity.required else ()
    for term in (*required, *(each.preference for each in affinity.preferred)):
        for requirement in term.match_expressions:
            requirement.check(numeric=True)
        for requirement in term.match_fields:
            if requirement.key != "metadata.name" or requirement.operator not in ("In", "NotIn"):
                raise InputError("matchFields takes only metadata.name, with In or NotIn")
    selector = selector_of(spec.node_selector or {})
    return NodeRules(selector, affinity.required, affinity.preferred, spec.tolerations)


def _host_ports(spec: PodSpec) -> tuple[HostPort, ...]:
    sidecars = (each for each in spec.init_containers if each.restart_policy == "Always")
    return tuple(
        HostPort(port.protocol or "TCP", number, "" if port.host_ip == "0.0.0.0" else port.host_ip)
        for container in (*sidecars, *spec.containers)
        for port in container.ports
        if (number := port.host_port or (port.container_port if spec.host_network else 0))
    )
