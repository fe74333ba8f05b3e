"""What an admissible object asks for that Lahar will not do."""

from collections.abc import Iterator

from lahar.admission import fields
from lahar.api.batch import Job, JobSpec
from lahar.api.core import Node
from lahar.api.cron import CronJob
from lahar.api.flow import JobFlow, JobTemplate
from lahar.api.meta import Manifest, Object, ObjectMeta
from lahar.api.plugins import JOB_PLUGINS, read_flags
from lahar.api.pod import Pod, PodSpec, PodTemplate
from lahar.api.scheduling import Queue

_TDM = "the tdm plugin"
_COLOCATION = "colocation"
_MARKS = {
    "volcano.sh/revocable-zone": _TDM,
    "volcano.sh/jdb-min-available": _TDM,
    "volcano.sh/jdb-max-unavailable": _TDM,
    "volcano.sh/numa-topology-policy": "the numa-aware plugin",
    "volcano.sh/qos-level": _COLOCATION,
    "volcano.sh/colocation": _COLOCATION,
    "volcano.sh/enable-quota-burst": _COLOCATION,
    "volcano.sh/oversubscription": _COLOCATION,
    "volcano.sh/oversubscription-cpu": _COLOCATION,
    "volcano.sh/oversubscription-memory": _COLOCATION,
    "volcano.sh/resource-group": "a webhook on pods",
    "scheduling.volcano.sh/queue-allocation-gate": "a webhook on pods",
}
"""Labels and annotations, with what gives them meaning."""


def unsupported(kind: type[Object], manifest: Manifest) -> Iterator[str]:
    """One sentence for each, beginning with its field. Raises InputError if it is malformed."""
    obj = fields.read("", manifest, kind)
    yield from _marks("metadata", obj.metadata)
    match obj:
        case Pod():
            yield from _pod("spec", obj.spec)
        case Job():
            yield from _job("spec", obj.spec)
        case JobTemplate():
            yield from _job("spec", fields.read("spec", obj.spec, JobSpec))
        case CronJob():
            path = "spec.jobTemplate.spec"
            yield from _job(path, fields.read(path, obj.spec.job_template.spec, JobSpec))
        case JobFlow():
            for index, flow in enumerate(obj.spec.flows):
                if flow.patch:
                    yield f"spec.flows[{index}].patch: has no effect, as in Volcano"
                if flow.depends_on and flow.depends_on.probe:
                    yield f"spec.flows[{index}].dependsOn.probe: has no effect, as in Volcano"
        case Queue():
            if manifest.get("spec", {}).get("extendClusters"):
                yield _lacks("spec.extendClusters", "forwarding to other clusters")
            for name in obj.spec.capability | obj.spec.deserved | obj.spec.guarantee.resource:
                if "deviceclass/" in name:
                    yield _lacks(f"spec: {name}", "dynamic resource allocation")
        case Node():
            if ",mig:" in obj.metadata.annotations.get("volcano.sh/node-vgpu-register", ""):
                yield _lacks("metadata: volcano.sh/node-vgpu-register", "dynamic MIG")


def _marks(path: str, metadata: ObjectMeta) -> Iterator[str]:
    for key in metadata.labels | metadata.annotations:
        if key in _MARKS and metadata.setting(key) not in ("", "none", "false"):
            yield _lacks(f"{path}: {key}", _MARKS[key])
    if metadata.annotations.get("volcano.sh/vgpu-mode") == "mig":
        yield _lacks(f"{path}: volcano.sh/vgpu-mode", "dynamic MIG")


def _job(path: str, spec: JobSpec) -> Iterator[str]:
    for name, arguments in spec.plugins.items():
        for problem in read_flags(name, arguments)[1] if name in JOB_PLUGINS else ():
            yield f"{path}.plugins.{name}: {problem}, so it has no effect"
    for index, task in enumerate(spec.tasks):
        place = f"{path}.tasks[{index}]"
        if task.topology_policy not in ("", "none"):
            yield _lacks(f"{place}.topologyPolicy", "the numa-aware plugin")
        template = fields.read(f"{place}.template", task.template, PodTemplate)
        yield from _marks(f"{place}.template.metadata", template.metadata)
        yield from _pod(f"{place}.template.spec", template.spec)


def _pod(path: str, spec: PodSpec) -> Iterator[str]:
    if spec.resource_claims:
        yield _lacks(f"{path}.resourceClaims", "dynamic resource allocation")
    asked = {
        name
        for container in spec.containers + spec.init_containers
        if container.resources
        for name in container.resources.limits | container.resources.requests
    }
    for name in sorted(asked):
        if name.startswith("huawei.com/") and name.endswith(("-memory", "-core")):
            yield _lacks(f"{path}: {name}", "sharing of Ascend devices")


def _lacks(path: str, feature: str) -> str:
    return f"{path}: needs {feature}, which Lahar does not have"
