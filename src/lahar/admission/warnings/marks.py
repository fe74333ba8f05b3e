"""Labels and annotations: where each is read, what it needs, and what values it takes."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from lahar.admission.fields import quoted
from lahar.admission.warnings.doubt import Doubt, needs
from lahar.admission.warnings.parts import Part, Place
from lahar.api import keys
from lahar.api.duration import parse_duration
from lahar.api.errors import InputError
from lahar.api.features import Feature
from lahar.api.scheduling import DEFAULT_QUEUE


class _Home(NamedTuple):
    places: Place
    words: str


class _Mark(NamedTuple):
    home: _Home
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
_MODE = _matching("(?i)hard|soft", "hard or soft")

_GROUPS = Place.JOB | Place.GROUP | Place.WORKLOAD
_ON_GROUP = _Home(_GROUPS, "a Job, a PodGroup or the pods' owner")
_ON_ANY_WORK = _Home(_GROUPS | Place.POD, "a Job, a PodGroup, a pod or its owner")
_ON_POD = _Home(Place.POD, "the pod or pod template")
_ON_POD_OR_JOB = _Home(Place.POD | Place.JOB, "the pod, the pod template or a Volcano Job")
_ON_ORDINARY_POD = _Home(Place.ORDINARY_POD, "a pod or pod template that names no PodGroup")
_ON_WORKLOAD = _Home(Place.WORKLOAD, "the Deployment, StatefulSet or other owner of the pods")
_ON_QUEUE = _Home(Place.QUEUE, "a Queue")

_MARKS = {
    keys.PREEMPTABLE: _Mark(_ON_POD_OR_JOB, None, _BOOLEAN, may_be_label=True),
    keys.COOLDOWN_TIME: _Mark(_ON_POD_OR_JOB, Feature.COOLDOWN, parse_duration, may_be_label=True),
    keys.TIME_LIMIT: _Mark(_ON_ANY_WORK, None, parse_duration),
    "volcano.sh/sla-waiting-time": _Mark(_ON_GROUP, Feature.WAITING_TIME, parse_duration),
    "sla-waiting-time": _Mark(
        _Home(Place.JOB | Place.GROUP, "a Job or a PodGroup"), Feature.WAITING_TIME, parse_duration
    ),
    **dict.fromkeys(
        (f"volcano.sh/task-topology-{x}" for x in ("affinity", "anti-affinity", "task-order")),
        _Mark(_ON_GROUP, Feature.TASK_TOPOLOGY),
    ),
    "scheduling.volcano.sh/group-min-member": _Mark(_ON_WORKLOAD, Feature.GANGS, _COUNT),
    "volcano.sh/network-topology-mode": _Mark(_ON_ORDINARY_POD, Feature.TOPOLOGY, _MODE),
    "volcano.sh/network-topology-highest-tier": _Mark(_ON_ORDINARY_POD, Feature.TOPOLOGY, _TIER),
    keys.GROUP_NAME: _Mark(_ON_POD),
    "volcano.sh/task-priority": _Mark(_ON_POD, Feature.PRIORITY, _WHOLE),
    **dict.fromkeys(
        ("volcano.sh/resource-strategy-scoring-type", "volcano.sh/resource-strategy-weight"),
        _Mark(_ON_POD, Feature.RESOURCE_STRATEGY),
    ),
    **dict.fromkeys(
        (
            *("nvidia.com/use-gputype", "nvidia.com/nouse-gputype"),
            *("volcano.sh/vgpu-use-gpuuuid", "volcano.sh/vgpu-nouse-gpuuuid"),
            *("volcano.sh/vgpu-mode", "volcano.sh/vgpu-podgroup-policy"),
        ),
        _Mark(_ON_POD, Feature.VGPU),
    ),
    **dict.fromkeys(
        ("volcano.sh/hierarchy", "volcano.sh/hierarchy-weights"),
        _Mark(_ON_QUEUE, Feature.DRF_HIERARCHY),
    ),
    keys.NODEGROUP_LIMITS: _Mark(_ON_QUEUE, Feature.NODE_GROUPS),
    keys.CAPABILITY_BY_LABEL: _Mark(_ON_QUEUE),
}


def mark_doubts(part: Part) -> Iterator[Doubt]:
    meta = part.metadata
    for field, marks in (("annotations", meta.annotations), ("labels", meta.labels)):
        for key, value in marks.items():
            if key in _MARKS:
                path = f"{part.prefix}metadata.{field}[{key}]"
                read = field == "annotations" or _MARKS[key].may_be_label
                if read or key not in meta.annotations:
                    yield from _judge(path, _MARKS[key], value, part.place, read=read)
            elif key in (keys.POD_QUEUE, keys.QUEUE_NAME) and _names_a_queue_in_vain(part, value):
                yield Doubt(
                    f"{part.prefix}metadata.{field}[{key}]: has no effect here; the queue is set "
                    f"by spec.queue, or by the annotation {keys.POD_QUEUE} of a pod or pod "
                    "template that names no PodGroup"
                )


def _judge(path: str, mark: _Mark, value: str, place: Place, *, read: bool) -> Iterator[Doubt]:
    if not place & mark.home.places:
        yield Doubt(f"{path}: has no effect here; it belongs on {mark.home.words}")
    elif not read:
        yield Doubt(f"{path}: has no effect as a label; it must be an annotation")
    else:
        try:
            mark.parse(value)
        except InputError as error:
            yield Doubt(f"{path}: {error}")
        if mark.feature:
            yield needs(path, mark.feature)


def _names_a_queue_in_vain(part: Part, queue: str) -> bool:
    # Operators repeat their PodGroup's queue on its pods, and the pod alone cannot confirm that.
    unknown = part.place is Place.MEMBER and keys.GROUP_NAME in part.metadata.annotations
    return not unknown and queue not in ("", part.queue or DEFAULT_QUEUE)
