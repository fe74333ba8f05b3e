"""Warnings about labels and annotations that are misplaced, malformed or need a plugin."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from lahar.admission.fields import quoted
from lahar.admission.resource_groups import RESOURCE_GROUP
from lahar.admission.warnings.field_warning import FieldWarning, needs
from lahar.admission.warnings.parts import Part, Place
from lahar.api import keys, numa
from lahar.api.duration import parse_duration
from lahar.api.errors import InputError
from lahar.api.features import Feature
from lahar.api.pod import PodSpec
from lahar.api.queue_gate import QUEUE_GATE
from lahar.api.queue_rules import PARSERS
from lahar.api.scheduling import DEFAULT_QUEUE


class _Scope(NamedTuple):
    places: Place
    description: str


class _Rule(NamedTuple):
    scope: _Scope
    feature: Feature | None = None
    parse: Callable[[str], object] = str
    """Raises InputError for a value that is not understood."""
    may_be_label: bool = False


def _matching(pattern: str, expected: str) -> Callable[[str], None]:
    def check(text: str) -> None:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise InputError(f"{quoted(text)} is not {expected}")

    return check


_BOOLEAN = _matching("[01tTfF]|true|True|TRUE|false|False|FALSE", "true or false")
_WHOLE = _matching(r"[-+]?\d{1,18}", "a whole number")
_COUNT = _matching(r"0*([1-9]\d{0,4}|100000)", "a number from 1 to 100000")
_TIER = _matching(r"\d{1,5}", "a tier's number")
_NUMA_POLICY = _matching("|".join(numa.POLICIES), f"one of none, {', '.join(numa.POLICIES)}")
_MODE = _matching("(?i)hard|soft", "hard or soft")

_GROUPS = Place.JOB | Place.GROUP | Place.WORKLOAD
_ON_GROUP = _Scope(_GROUPS, "a Job, a PodGroup or the pods' owner")
_ON_ANY_WORK = _Scope(_GROUPS | Place.POD, "a Job, a PodGroup, a pod or its owner")
_ON_GROUP_OR_ORDINARY_POD = _Scope(
    _GROUPS | Place.ORDINARY_POD, "the Job or the PodGroup, and not on its pods"
)
_ON_POD = _Scope(Place.POD, "the pod or pod template")
_ON_POD_OR_JOB = _Scope(Place.POD | Place.JOB, "the pod, the pod template or a Volcano Job")
_ON_ORDINARY_POD = _Scope(Place.ORDINARY_POD, "a pod or pod template that names no PodGroup")
_ON_WORKLOAD = _Scope(Place.WORKLOAD, "the Deployment, StatefulSet or other owner of the pods")
_ON_QUEUE = _Scope(Place.QUEUE, "a Queue")

_ON_JOB_OR_GROUP = _Scope(Place.JOB | Place.GROUP, "a Job or a PodGroup")
_FEATURES = {
    keys.PROTECTED_MAY_BORROW: Feature.QUEUE_LIMITS,
    keys.DESERVED_BY_LABEL: Feature.RECLAIM,
}

_RULES = {
    keys.PREEMPTABLE: _Rule(_ON_POD_OR_JOB, None, _BOOLEAN, may_be_label=True),
    keys.COOLDOWN_TIME: _Rule(_ON_POD_OR_JOB, Feature.COOLDOWN, parse_duration, may_be_label=True),
    keys.REVOCABLE_ZONE: _Rule(_ON_POD_OR_JOB, Feature.REVOCABLE_ZONES, _matching(r"\*?", "*")),
    **dict.fromkeys(
        (keys.JDB_MIN_AVAILABLE, keys.JDB_MAX_UNAVAILABLE),
        _Rule(
            _ON_GROUP_OR_ORDINARY_POD,
            Feature.REVOCABLE_ZONES,
            _matching(r"\d{1,9}%?", "a number or a percentage"),
        ),
    ),
    RESOURCE_GROUP: _Rule(_ON_POD, Feature.POD_WEBHOOK),
    QUEUE_GATE: _Rule(_ON_POD, Feature.POD_WEBHOOK, _BOOLEAN),
    keys.TIME_LIMIT: _Rule(_ON_ANY_WORK, None, parse_duration),
    "volcano.sh/sla-waiting-time": _Rule(_ON_GROUP, Feature.WAITING_TIME, parse_duration),
    "sla-waiting-time": _Rule(_ON_JOB_OR_GROUP, Feature.WAITING_TIME, parse_duration),
    **dict.fromkeys(
        (f"volcano.sh/task-topology-{x}" for x in ("affinity", "anti-affinity", "task-order")),
        _Rule(_ON_GROUP, Feature.TASK_TOPOLOGY),
    ),
    "scheduling.volcano.sh/group-min-member": _Rule(_ON_WORKLOAD, Feature.GANGS, _COUNT),
    "volcano.sh/network-topology-mode": _Rule(_ON_ORDINARY_POD, Feature.TOPOLOGY, _MODE),
    "volcano.sh/network-topology-highest-tier": _Rule(_ON_ORDINARY_POD, Feature.TOPOLOGY, _TIER),
    keys.GROUP_NAME: _Rule(_ON_POD),
    numa.POLICY_ANNOTATION: _Rule(_ON_POD, Feature.NUMA, _NUMA_POLICY),
    "volcano.sh/task-priority": _Rule(_ON_POD, Feature.PRIORITY, _WHOLE),
    **dict.fromkeys(
        ("volcano.sh/resource-strategy-scoring-type", "volcano.sh/resource-strategy-weight"),
        _Rule(_ON_POD, Feature.RESOURCE_STRATEGY),
    ),
    **dict.fromkeys(
        (
            *("nvidia.com/use-gputype", "nvidia.com/nouse-gputype"),
            *("volcano.sh/vgpu-use-gpuuuid", "volcano.sh/vgpu-nouse-gpuuuid"),
            *("volcano.sh/vgpu-mode", "volcano.sh/vgpu-podgroup-policy"),
        ),
        _Rule(_ON_POD, Feature.VGPU),
    ),
    **dict.fromkeys(
        ("volcano.sh/hierarchy", "volcano.sh/hierarchy-weights"),
        _Rule(_ON_QUEUE, Feature.DRF_HIERARCHY),
    ),
    keys.NODEGROUP_LIMITS: _Rule(_ON_QUEUE, Feature.NODE_GROUPS),
    keys.CAPABILITY_BY_LABEL: _Rule(_ON_QUEUE),
    **{key: _Rule(_ON_QUEUE, _FEATURES.get(key), parse) for key, parse in PARSERS.items()},
    keys.TOP: _Rule(_ON_QUEUE),
    keys.ON_HOLD: _Rule(_ON_JOB_OR_GROUP, None, _BOOLEAN),
    keys.USER: _Rule(_ON_JOB_OR_GROUP),
}


def metadata_warnings(part: Part) -> Iterator[FieldWarning]:
    meta = part.metadata
    for field, entries in (("annotations", meta.annotations), ("labels", meta.labels)):
        for key, value in entries.items():
            if key == numa.POLICY_ANNOTATION and value in ("", "none"):
                continue
            if key == QUEUE_GATE and isinstance(part.spec, PodSpec) and part.spec.scheduling_gates:
                continue  # it needs no webhook to give it the gate
            if key in _RULES:
                path = f"{part.prefix}metadata.{field}[{key}]"
                read = field == "annotations" or _RULES[key].may_be_label
                if read or key not in meta.annotations:
                    yield from _check(path, _RULES[key], value, part.place, read=read)
            elif key in (keys.POD_QUEUE, keys.QUEUE_NAME) and _names_ignored_queue(part, value):
                yield FieldWarning(
                    f"{part.prefix}metadata.{field}[{key}]: has no effect here; the queue is set "
                    f"by spec.queue, or by the annotation {keys.POD_QUEUE} of a pod or pod "
                    "template that names no PodGroup"
                )


def _check(
    path: str, rule: _Rule, value: str, place: Place, *, read: bool
) -> Iterator[FieldWarning]:
    if not place & rule.scope.places:
        yield FieldWarning(f"{path}: has no effect here; it belongs on {rule.scope.description}")
    elif not read:
        yield FieldWarning(f"{path}: has no effect as a label; it must be an annotation")
    else:
        try:
            rule.parse(value)
        except InputError as error:
            yield FieldWarning(f"{path}: {error}")
        if rule.feature:
            yield needs(path, rule.feature)


def _names_ignored_queue(part: Part, queue: str) -> bool:
    # Operators repeat their PodGroup's queue on its pods, and the pod alone cannot confirm that.
    unknown = part.place is Place.MEMBER and keys.GROUP_NAME in part.metadata.annotations
    return not unknown and queue not in ("", part.queue or DEFAULT_QUEUE)
