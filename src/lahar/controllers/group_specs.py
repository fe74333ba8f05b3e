"""The fields that an automatic PodGroup inherits from a pod and the pod's owner."""

import re
from collections.abc import Collection

import msgspec

from lahar.api import keys
from lahar.api.errors import InputError
from lahar.api.meta import Manifest, Object
from lahar.api.pod import Pod
from lahar.api.quantity import format_resources, parse_resources
from lahar.api.scheduling import PodGroup
from lahar.api.templates import INHERITED_ANNOTATIONS, INHERITED_LABELS, MAX_REPLICAS
from lahar.controllers.quota import quota_usage

MIN_MEMBER = "scheduling.volcano.sh/group-min-member"
TOPOLOGY_MODE = "volcano.sh/network-topology-mode"
TOPOLOGY_TIER = "volcano.sh/network-topology-highest-tier"


def desired_fields(pod: Pod, owner: Object | None, size: int) -> Manifest:
    """Return the labels, annotations and spec for a PodGroup of `size` pods like `pod`.

    Fields that the pod does not set are left out.
    """
    meta = pod.metadata
    annotations = _inheritable(owner.metadata.annotations) if owner else {}
    usage = {resource: value * size for resource, value in quota_usage(pod.spec).items()}
    return _parts(
        _subset(meta.labels, INHERITED_LABELS),
        annotations | _subset(meta.annotations, INHERITED_ANNOTATIONS),
        minMember=size,
        minResources=format_resources(usage),
        queue=meta.annotations.get(keys.POD_QUEUE),
        priorityClassName=pod.spec.priority_class_name,
        networkTopology=_topology(meta.annotations),
    )


def current_fields(group: PodGroup) -> Manifest:
    """Return the group's current values of the fields that `desired_fields` sets."""
    spec, topology = group.spec, group.spec.network_topology
    return _parts(
        _subset(group.metadata.labels, INHERITED_LABELS),
        _inheritable(group.metadata.annotations),
        minMember=spec.min_member,
        minResources=format_resources(parse_resources(spec.min_resources or {})),
        queue=spec.queue,
        priorityClassName=spec.priority_class_name,
        networkTopology=topology and {"mode": topology.mode, **msgspec.to_builtins(topology)},
    )


def count(text: str) -> int | None:
    """Parse a number from 0 to MAX_REPLICAS. Return None for any other text."""
    return int(text) if re.fullmatch("[0-9]{1,6}", text) and int(text) <= MAX_REPLICAS else None


def _parts(labels: dict[str, str], annotations: dict[str, str], **spec: object) -> Manifest:
    stated = {field: value for field, value in spec.items() if value}
    return {"labels": labels, "annotations": annotations, "spec": stated}


def _topology(annotations: dict[str, str]) -> Manifest | None:
    mode, tier = annotations.get(TOPOLOGY_MODE), annotations.get(TOPOLOGY_TIER)
    if mode is None and tier is None:
        return None
    topology: Manifest = {"mode": (mode or "hard").lower()}
    if topology["mode"] not in ("hard", "soft"):
        raise InputError(f"{TOPOLOGY_MODE}: {topology['mode'][:60]!r} is neither hard nor soft")
    if tier is not None:
        if count(tier) is None:
            raise InputError(f"{TOPOLOGY_TIER}: {tier[:60]!r} is not a tier's number")
        topology["highestTierAllowed"] = int(tier)
    return topology


def _inheritable(annotations: dict[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in annotations.items()
        if name.startswith("volcano.sh/") or name == keys.TIME_LIMIT
    }


def _subset(values: dict[str, str], names: Collection[str]) -> dict[str, str]:
    return {name: values[name] for name in names if name in values}
