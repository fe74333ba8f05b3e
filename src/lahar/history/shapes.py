"""What is kept of a manifest: that which bears on scheduling, and no command, env or image.

The types of `lahar.api` have no field for a command or an env, and annotations go by a list.
"""

import re
from collections.abc import Mapping
from functools import lru_cache

import msgspec
from msgspec.structs import replace

from lahar.api import keys
from lahar.api.core import ConfigMap, Node, NodeStatus
from lahar.api.meta import Manifest, Object, ObjectMeta
from lahar.api.pod import Container, PodSpec, PodTemplate
from lahar.scheduler.framework.config import config_key
from lahar.sim.inputs.script import KUBELET
from lahar.sim.inputs.snapshot import header, redact

_SETTINGS = frozenset(
    {
        *(keys.PREEMPTABLE, keys.COOLDOWN_TIME, keys.TIME_LIMIT),
        *("sla-waiting-time", "volcano.sh/sla-waiting-time", "volcano.sh/task-priority"),
        *("volcano.sh/resource-strategy-scoring-type", "volcano.sh/resource-strategy-weight"),
        *("volcano.sh/vgpu-mode", "volcano.sh/vgpu-podgroup-policy"),
        *("nvidia.com/use-gputype", "nvidia.com/nouse-gputype"),
    }
)
# Device plugins rewrite the first two all the time. The others steer single jobs or a simulation.
_PASSING = re.compile(rf".*(handshake|\.lock$).*|{keys.TOP}|{KUBELET}")
# Every pod gets these from the API server, for a time that `lahar.api` does not read.
_DEFAULT_TOLERATIONS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


def settings_in(meta: ObjectMeta) -> dict[str, str]:
    """The annotations, or labels in their place, that a scheduler reads."""
    return {k: v for k, v in (meta.labels | meta.annotations).items() if k in _SETTINGS}


def shape_of(meta: ObjectMeta, spec: PodSpec) -> PodTemplate:
    def trimmed(container: Container) -> Container:
        ports = tuple(each for each in container.ports if each.host_port or spec.host_network)
        return replace(container, image="", ports=ports)

    tolerations = (
        each
        for each in spec.tolerations
        if each.key not in _DEFAULT_TOLERATIONS or each.effect != "NoExecute"
    )
    kept = replace(
        spec,
        containers=tuple(map(trimmed, spec.containers)),
        init_containers=tuple(map(trimmed, spec.init_containers)),
        tolerations=tuple(tolerations),
        node_name="",
        scheduling_gates=(),
        volumes=(),
        runtime_class_name="",
    )
    return PodTemplate(ObjectMeta(labels=meta.labels, annotations=settings_in(meta)), kept)


@lru_cache(maxsize=1024)
def spec_of(shape: str) -> PodSpec:
    """The spec in a stored shape."""
    return msgspec.json.decode(shape, type=PodTemplate).spec


def manifest_of(obj: Object) -> Manifest:
    """A node, a queue or the like, without what changes by itself."""
    if isinstance(obj, ConfigMap):
        return _configuration(obj.data)
    meta = obj.metadata
    marks = {k: v for k, v in meta.annotations.items() if not _PASSING.fullmatch(k)}
    kept = ObjectMeta(meta.name, meta.namespace, labels=meta.labels, annotations=marks)
    obj = replace(obj, metadata=kept)
    if isinstance(obj, Node):
        ready = tuple(each for each in obj.status.conditions if each.type == "Ready")
        obj = replace(obj, status=NodeStatus(allocatable=obj.status.allocatable, conditions=ready))
    manifest = redact(type(obj), msgspec.json.decode(msgspec.json.encode(obj)))
    if not isinstance(obj, Node):
        manifest.pop("status", None)
    return manifest


def as_json(value: object) -> str:
    return msgspec.json.encode(value, order="deterministic").decode()


def _configuration(data: Mapping[str, str]) -> Manifest:
    key = config_key(dict(data))
    metadata = {"name": "volcano-scheduler-configmap", "namespace": "volcano-system"}
    without_credentials = header(0, data[key])["data"] if key else {}
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": metadata,
        "data": without_credentials,
    }
