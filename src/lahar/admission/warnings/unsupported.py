"""Warnings about features that Lahar does not support under any configuration."""

from collections.abc import Iterator

from lahar.admission.warnings.field_warning import FieldWarning, unsupported
from lahar.admission.warnings.parts import Part
from lahar.api.batch import JobSpec
from lahar.api.flow import JobFlowSpec
from lahar.api.meta import Manifest, ObjectMeta
from lahar.api.plugins import JOB_PLUGINS, read_flags
from lahar.api.pod import PodSpec
from lahar.api.scheduling import QueueSpec

_COLOCATION = "colocation"
_UNSUPPORTED_KEYS = {
    "volcano.sh/qos-level": _COLOCATION,
    "volcano.sh/colocation": _COLOCATION,
    "volcano.sh/enable-quota-burst": _COLOCATION,
    "volcano.sh/oversubscription": _COLOCATION,
    "volcano.sh/oversubscription-cpu": _COLOCATION,
    "volcano.sh/oversubscription-memory": _COLOCATION,
}
"""Labels and annotations, each with the part of Volcano that reads it."""


def unsupported_warnings(part: Part, manifest: Manifest) -> Iterator[FieldWarning]:
    """Yield the warnings about `part`. `manifest` is the whole object that it belongs to."""
    spec, path = part.spec, f"{part.prefix}spec"
    yield from _metadata(f"{part.prefix}metadata", part.metadata)
    match spec:
        case PodSpec():
            yield from _pod(path, spec)
        case JobSpec():
            for name, arguments in spec.plugins.items():
                for problem in read_flags(name, arguments)[1] if name in JOB_PLUGINS else ():
                    yield FieldWarning(f"{path}.plugins.{name}: {problem}, so it has no effect")
        case JobFlowSpec():
            for index, flow in enumerate(spec.flows):
                place = f"spec.flows[{index}]"
                if flow.patch:
                    yield FieldWarning(f"{place}.patch: has no effect, as in Volcano")
                if flow.depends_on and flow.depends_on.probe:
                    yield FieldWarning(f"{place}.dependsOn.probe: has no effect, as in Volcano")
        case QueueSpec():
            if manifest.get("spec", {}).get("extendClusters"):
                yield unsupported("spec.extendClusters", "forwarding to other clusters")


def _metadata(path: str, metadata: ObjectMeta) -> Iterator[FieldWarning]:
    for key in metadata.labels | metadata.annotations:
        if key in _UNSUPPORTED_KEYS and metadata.setting(key) not in ("", "none", "false"):
            yield unsupported(f"{path}: {key}", _UNSUPPORTED_KEYS[key])


def _pod(path: str, spec: PodSpec) -> Iterator[FieldWarning]:
    asked = {
        name
        for container in spec.containers + spec.init_containers
        if container.resources
        for name in container.resources.limits | container.resources.requests
    }
    if "huawei.com/npu-core" in asked:
        yield unsupported(f"{path}: huawei.com/npu-core", "Ascend vNPU through MindCluster")
