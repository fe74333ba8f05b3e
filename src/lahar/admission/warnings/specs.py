"""Warnings about spec fields that need a plugin, an action or another object to have effect."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any

import msgspec

from lahar.admission.fields import quoted
from lahar.admission.warnings.field_warning import FieldWarning, needs
from lahar.admission.warnings.parts import Part
from lahar.api import quantity
from lahar.api.batch import JobSpec, TaskSpec
from lahar.api.core import BudgetSpec, NodeSpec
from lahar.api.features import Feature
from lahar.api.flow import JobFlowSpec
from lahar.api.pod import PodSpec
from lahar.api.quantity import parse_resources
from lahar.api.scheduling import ROOT_QUEUE, HyperNodeSpec, PodGroupSpec, QueueAffinity, QueueSpec
from lahar.api.templates import task_minimum

_Row = tuple[str, Feature, Callable[[Any], object]]
"""A field, what it needs, and whether a spec sets it."""


def _sets_deserved(queue: QueueSpec) -> bool:
    """Return True if `deserved` is more than the copy of the guarantee that admission requires."""
    return bool(queue.deserved) and (
        parse_resources(queue.deserved) != parse_resources(queue.guarantee.resource)
    )


def _pod_affinity(field: str, part: str) -> Callable[[PodSpec], object]:
    return lambda pod: pod.affinity and getattr(getattr(pod.affinity, field), part)


def _spreads(when: str) -> Callable[[PodSpec], bool]:
    return lambda pod: any(c.when_unsatisfiable == when for c in pod.topology_spread_constraints)


_FIELDS: dict[type, list[_Row]] = {
    QueueSpec: [
        ("weight", Feature.WEIGHTS, lambda queue: queue.weight > 1),
        ("deserved", Feature.DESERVED, _sets_deserved),
        ("capability", Feature.QUEUE_LIMITS, lambda queue: queue.capability),
        ("guarantee", Feature.QUEUE_LIMITS, lambda queue: queue.guarantee.resource),
        ("priority", Feature.QUEUE_ORDER, lambda queue: queue.priority),
        ("affinity", Feature.NODE_GROUPS, lambda q: q.affinity not in (None, QueueAffinity())),
        ("dequeueStrategy", Feature.HOLDS, lambda queue: queue.dequeue_strategy == "fifo"),
    ],
    JobSpec: [
        (
            "minAvailable",
            Feature.GANGS,
            lambda job: (job.min_available or sum(map(task_minimum, job.tasks))) > 1,
        ),
        ("networkTopology", Feature.TOPOLOGY, lambda job: job.network_topology),
    ],
    PodGroupSpec: [
        ("minMember", Feature.GANGS, lambda group: group.min_member > 1),
        ("networkTopology", Feature.TOPOLOGY, lambda group: group.network_topology),
        (
            "subGroupPolicy[].networkTopology",
            Feature.TOPOLOGY,
            lambda group: any(each.network_topology for each in group.sub_group_policy),
        ),
    ],
    PodSpec: [
        ("nodeSelector", Feature.NODE_AFFINITY, lambda pod: pod.node_selector),
        *(
            (f"affinity.{name}: {part}", feature, _pod_affinity(field, part))
            for name, field, required, preferred in (
                ("nodeAffinity", "node_affinity", Feature.NODE_AFFINITY, Feature.PREFERRED_NODES),
                ("podAffinity", "pod_affinity", Feature.POD_AFFINITY, Feature.PREFERRED_PODS),
                (
                    "podAntiAffinity",
                    "pod_anti_affinity",
                    Feature.POD_AFFINITY,
                    Feature.PREFERRED_PODS,
                ),
            )
            for part, feature in (("required", required), ("preferred", preferred))
        ),
        ("topologySpreadConstraints", Feature.SPREAD, _spreads("DoNotSchedule")),
        ("topologySpreadConstraints", Feature.PREFERRED_SPREAD, _spreads("ScheduleAnyway")),
        (
            "containers[].ports[].hostPort",
            Feature.HOST_PORTS,
            lambda pod: any(port.host_port for each in pod.containers for port in each.ports),
        ),
    ],
    NodeSpec: [
        ("unschedulable", Feature.CORDONS, lambda node: node.unschedulable),
        (
            "taints",
            Feature.TAINTS,
            lambda node: any(taint.effect != "PreferNoSchedule" for taint in node.taints),
        ),
    ],
    HyperNodeSpec: [("members", Feature.TOPOLOGY, lambda hyper_node: hyper_node.members)],
}
_VGPU_SHARES = (quantity.VGPU_MEMORY, quantity.VGPU_PERCENTAGE, quantity.VGPU_CORES)
_CARD_RESOURCES = {
    quantity.GPU_MEMORY: Feature.GPU_MEMORY,
    quantity.GPU_NUMBER: Feature.GPU_NUMBER,
    quantity.VGPU_NUMBER: Feature.VGPU,
}


def spec_warnings(part: Part) -> Iterable[FieldWarning]:
    if isinstance(part.spec, PodSpec) and part.prefix:
        return _template_warnings(part.prefix, msgspec.json.encode(part.spec))
    return _warnings(part.prefix, part.spec)


@lru_cache(maxsize=256)
def _template_warnings(prefix: str, spec: bytes) -> tuple[FieldWarning, ...]:
    """The warnings about a template's spec, given as JSON. Cached, as many Jobs share one."""
    return tuple(_warnings(prefix, msgspec.json.decode(spec, type=PodSpec)))


def _warnings(prefix: str, spec: object) -> Iterator[FieldWarning]:
    path = f"{prefix}spec"
    for field, feature, is_set in _FIELDS.get(type(spec), ()):
        if is_set(spec):
            yield needs(f"{path}.{field}", feature)
    if isinstance(spec, TaskSpec) and spec.topology_policy not in ("", "none"):
        yield needs(f"{prefix}topologyPolicy", Feature.NUMA)
    match spec:
        case QueueSpec():
            yield from _queue(spec)
        case JobSpec() | PodGroupSpec():
            yield from _priority(path, spec.priority_class_name)
        case TaskSpec(partition_policy=policy) if policy and policy.network_topology:
            yield needs(f"{prefix}partitionPolicy.networkTopology", Feature.TOPOLOGY)
        case PodSpec():
            # A pod that the API server has admitted keeps its priority if the class is deleted.
            yield from _priority(path, spec.priority_class_name, resolved=spec.priority is not None)
            yield from _pod(path, spec)
        case BudgetSpec():
            lacking = Feature.DISRUPTION_BUDGETS
            message = f"spec: does not limit Lahar's evictions without {lacking.value}"
            yield FieldWarning(message, (lacking,), only_with=Feature.EVICTION)
        case HyperNodeSpec():
            for index, member in enumerate(spec.members):
                if member.selector.label_match and not member.selector.label_match.compile():
                    place = f"spec.members[{index}].selector.labelMatch"
                    yield FieldWarning(f"{place}: it is empty, so it selects nothing")
        case JobFlowSpec():
            for name, times in Counter(flow.name for flow in spec.flows).items():
                if times > 1:
                    yield FieldWarning(
                        f"spec.flows: {quoted(name)} is listed again, but runs only once"
                    )


def _queue(queue: QueueSpec) -> Iterator[FieldWarning]:
    if _sets_deserved(queue):
        message = f"spec.deserved: is not taken back from borrowers without {Feature.RECLAIM.value}"
        yield FieldWarning(message, (Feature.RECLAIM,))
    if queue.parent not in ("", ROOT_QUEUE):
        tree = Feature.QUEUE_TREE
        message = f"spec.parent: has no effect on shares and limits without {tree.value}"
        yield FieldWarning(message, (tree, Feature.INHERITED_NODE_GROUPS))


def _priority(path: str, name: str, *, resolved: bool = False) -> Iterator[FieldWarning]:
    if name:
        path, plugin = f"{path}.priorityClassName", Feature.PRIORITY
        yield FieldWarning(f"{path}: neither orders nor preempts without {plugin.value}", (plugin,))
        if not resolved:
            yield FieldWarning(
                f"{path}: there is no PriorityClass {quoted(name)}", unless_class=name
            )


def _pod(path: str, pod: PodSpec) -> Iterator[FieldWarning]:
    if any(volume.persistent_volume_claim or volume.ephemeral for volume in pod.volumes):
        feature = Feature.VOLUMES
        yield FieldWarning(
            f"{path}.volumes: claims are not bound without {feature.value}", (feature,)
        )
    for field, containers in (
        ("containers", pod.containers),
        ("initContainers", pod.init_containers),
    ):
        for index, container in enumerate(containers):
            limits = container.resources.limits if container.resources else {}
            place = f"{path}.{field}[{index}].resources.limits"
            asked = {name for name, amount in limits.items() if amount not in (0, "0")}
            for name, feature in _CARD_RESOURCES.items():
                if name in asked:
                    yield FieldWarning(
                        f"{place}: {name} gets no card without {feature.value}", (feature,)
                    )
            for name in sorted(asked):
                if name.startswith("huawei.com/Ascend") and name.endswith(("-memory", "-core")):
                    yield FieldWarning(
                        f"{place}: {name} gets no chip without {Feature.VNPU.value}",
                        (Feature.VNPU,),
                    )
            if quantity.VGPU_NUMBER not in asked:
                for name in filter(asked.__contains__, _VGPU_SHARES):
                    yield FieldWarning(
                        f"{place}: {name} needs {quantity.VGPU_NUMBER} beside it, or the device "
                        "plugin gives the container no card"
                    )
