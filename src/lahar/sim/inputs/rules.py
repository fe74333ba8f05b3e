"""Validates an input beyond the types of its fields, as the API server and the simulator need."""

import re
from collections.abc import Callable, Iterator
from difflib import get_close_matches

from lahar.admission import fields
from lahar.admission.pods import check_template
from lahar.api.batch import Job
from lahar.api.core import BatchJob, DaemonSet, Node, PodDisruptionBudget, PriorityClass
from lahar.api.cron import CronJob
from lahar.api.devices import DEVICE_KINDS
from lahar.api.duration import parse_duration
from lahar.api.errors import InputError, at
from lahar.api.flow import JobTemplate
from lahar.api.keys import TIME_LIMIT
from lahar.api.kinds import decode_as
from lahar.api.meta import Manifest, Object
from lahar.api.node_usage import LOAD, parse_load
from lahar.api.pod import Pod
from lahar.api.queue_rules import PARSERS as QUEUE_RULES
from lahar.api.templates import MAX_REPLICAS
from lahar.sim.apiserver.server import from_cluster
from lahar.sim.inputs.devices import check_devices
from lahar.sim.inputs.fields import WORKLOADS
from lahar.sim.inputs.recorded import RECORDED, parse_recorded
from lahar.sim.inputs.script import (
    DELETE_AT,
    EVICT_AFTER,
    EXIT_CODE,
    EXIT_CODE_ON_TERM,
    KUBELET,
    PROVISION_TIME,
    RUN_FOR,
    SUBMIT_AT,
    parse_exit_code,
    parse_kubelet_state,
)

_POD_ANNOTATIONS = (RUN_FOR, EXIT_CODE, EXIT_CODE_ON_TERM, EVICT_AFTER)
_ANNOTATIONS = (SUBMIT_AT, DELETE_AT, *_POD_ANNOTATIONS, KUBELET, PROVISION_TIME, TIME_LIMIT, LOAD)
_PARSERS: dict[str, Callable[[str], object]] = {
    EXIT_CODE: parse_exit_code,
    EXIT_CODE_ON_TERM: parse_exit_code,
    KUBELET: parse_kubelet_state,
    LOAD: parse_load,
}
_UNSIMULATED = (
    *("persistentVolumeClaimRetentionPolicy", "ordinals", "paused"),
    *("podFailurePolicy", "successPolicy", "backoffLimitPerIndex"),
)


def check_rules(kind: type[Object], manifest: Manifest) -> list[str]:
    """Raise InputError for what cannot be simulated. Return warnings about what is ignored."""
    meta, spec = manifest["metadata"], manifest.get("spec", {})
    warnings = [] if kind is Pod else _check_annotations("metadata", meta, _POD_ANNOTATIONS)
    for path, template in _templates(kind, manifest):
        misplaced = () if kind is Pod else (SUBMIT_AT, DELETE_AT)
        own = template.get("metadata", {})
        warnings += _check_annotations(f"{path}metadata", own, misplaced)
        restarts = template.get("spec", {}).get("restartPolicy", "Always") == "Always"
        if restarts and RUN_FOR in own.get("annotations", ()):
            warnings.append(
                f"{path}spec.restartPolicy is Always, so the pod does not end after {RUN_FOR}"
            )
        # Admission looks at the templates of Volcano's kinds.
        if (kind is Pod or kind in WORKLOADS) and not from_cluster(manifest):
            try:
                check_template(path.rstrip("."), template)
            except InputError as error:
                raise InputError(str(error).lstrip(".")) from None
    if kind in WORKLOADS:
        _check_workload(kind, spec)
        if not from_cluster(manifest):
            warnings += (f"spec.{name}: not simulated" for name in _UNSIMULATED if name in spec)
    elif kind is Job:
        replicas = pod_count(kind, manifest)
        if replicas > MAX_REPLICAS:
            fields.deny(
                "spec.tasks", f"{replicas:,} replicas are over the limit of {MAX_REPLICAS:,}"
            )
    elif kind is Node:
        warnings += _check_node(manifest)
    elif kind is PodDisruptionBudget:
        _check_budget(spec)
    elif kind is PriorityClass:
        fields.within("value", manifest.get("value"), -(2**31))
        policy = manifest.get("preemptionPolicy", "Never")
        fields.one_of("preemptionPolicy", policy, ("PreemptLowerPriority", "Never"))
    elif kind in DEVICE_KINDS:
        check_devices(decode_as(kind, manifest))
    elif kind is DaemonSet and not from_cluster(manifest):
        warnings.append("DaemonSets are not expanded; list their pods, or make the nodes smaller")
    return warnings


def pod_count(kind: type[Object], manifest: Manifest) -> int:
    spec = manifest.get("spec", {})
    if kind is Job:
        return sum(max(task.get("replicas", 0), 0) for task in spec.get("tasks", ()))
    if kind in WORKLOADS:
        return int(max(spec.get(size, 0) for size in ("replicas", "parallelism", "completions")))
    return kind is Pod


def _templates(kind: type[Object], manifest: Manifest) -> Iterator[tuple[str, Manifest]]:
    """Each pod or pod template in a manifest, after the path that leads to it."""
    path, spec = "spec", manifest.get("spec", {})
    if kind is Pod:
        yield "", manifest
    elif kind in WORKLOADS:
        yield "spec.template.", spec.get("template", {})
    elif kind in (Job, JobTemplate, CronJob):
        if kind is CronJob:
            path, spec = "spec.jobTemplate.spec", spec.get("jobTemplate", {}).get("spec", {})
        for index, task in enumerate(spec.get("tasks", ())):
            yield f"{path}.tasks[{index}].template.", task.get("template", {})


def _check_annotations(path: str, meta: Manifest, misplaced: tuple[str, ...]) -> list[str]:
    warnings = []
    for key, value in meta.get("annotations", {}).items():
        if not key.startswith("lahar."):
            continue
        place = f"{path}.annotations[{key}]"
        if key in misplaced:
            where = "a pod or a pod template" if RUN_FOR in misplaced else "the object itself"
            warnings.append(f"{place}: ignored; it belongs on {where}")
        elif key in _ANNOTATIONS:
            with at(place):
                _PARSERS.get(key, parse_duration)(value)
        elif key == RECORDED:
            with at(place):
                parse_recorded(value)
        elif key not in QUEUE_RULES:
            names = {known.partition("/")[2]: known for known in _ANNOTATIONS}
            if close := get_close_matches(key.partition("/")[2].lower()[:80], names, 1, 0.75):
                fields.deny(place, f"unknown annotation; did you mean {names[close[0]]}?")
    warnings += [
        f"{path}.labels[{key}]: ignored; it must be an annotation"
        for key in meta.get("labels", ())
        if key in _ANNOTATIONS and key != TIME_LIMIT
    ]
    return warnings


def _check_workload(kind: type[Object], spec: Manifest) -> None:
    for field in ("replicas", "parallelism", "completions", "backoffLimit"):
        most = MAX_REPLICAS if field != "backoffLimit" else 2**31 - 1
        fields.within(f"spec.{field}", spec.get(field), 0, most)
    policy = spec.get("template", {}).get("spec", {}).get("restartPolicy", "Always")
    policies = ("OnFailure", "Never") if kind is BatchJob else ("Always",)
    fields.one_of("spec.template.spec.restartPolicy", policy, policies)
    for index, claim in enumerate(spec.get("volumeClaimTemplates", ())):
        name = claim.get("metadata", {}).get("name", "")
        fields.dns_label(f"spec.volumeClaimTemplates[{index}].metadata.name", name)
    for field, other in (("strategy", "Recreate"), ("updateStrategy", "OnDelete")):
        strategy = spec.get(field, {})
        fields.one_of(f"spec.{field}.type", strategy.get("type", other), ("RollingUpdate", other))
        for limit in ("maxSurge", "maxUnavailable"):
            value = strategy.get("rollingUpdate", {}).get(limit, 0)
            _check_count(f"spec.{field}.rollingUpdate.{limit}", value, r"\d{1,9}%")


def _check_node(manifest: Manifest) -> list[str]:
    for index, taint in enumerate(manifest.get("spec", {}).get("taints", ())):
        effects = ("NoSchedule", "PreferNoSchedule", "NoExecute")
        fields.one_of(f"spec.taints[{index}].effect", taint["effect"], effects)
    status = manifest.get("status", {})
    if status and "pods" not in (status.get("allocatable") or status.get("capacity", {})):
        return ['status.allocatable has no `pods`, so no pod fits; the usual value is "110"']
    return []


def _check_budget(spec: Manifest) -> None:
    if "minAvailable" in spec and "maxUnavailable" in spec:
        fields.deny("spec", "set minAvailable or maxUnavailable, not both")
    for field in ("minAvailable", "maxUnavailable"):
        _check_count(f"spec.{field}", spec.get(field, 0), r"(100|\d\d?)%")


def _check_count(path: str, value: object, percentage: str) -> None:
    is_count = type(value) is int and value >= 0
    if not is_count and not re.fullmatch(percentage, str(value), re.ASCII):
        fields.deny(path, "expected a whole number or a percentage such as 50%")
