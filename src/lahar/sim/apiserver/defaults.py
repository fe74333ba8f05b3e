"""The defaults that Kubernetes gives pods and nodes."""

from lahar.api.core import SYSTEM_PRIORITIES, PriorityClass, RuntimeClass
from lahar.api.errors import InputError
from lahar.api.meta import Manifest
from lahar.sim.apiserver.store import Store

DEFAULT_SCHEDULER = "default-scheduler"


def node_defaults(manifest: Manifest) -> Manifest:
    """Return the node with capacity, allocatable and a Ready condition, if any is missing."""
    status = dict(manifest.get("status", {}))
    if not status.get("allocatable") and "capacity" in status:
        status["allocatable"] = status["capacity"]
    if not status.get("capacity") and "allocatable" in status:
        status["capacity"] = status["allocatable"]
    conditions = status.get("conditions", [])
    if not any(condition.get("type") == "Ready" for condition in conditions):
        status["conditions"] = [*conditions, {"type": "Ready", "status": "True"}]
    return manifest | {"status": status}


def pod_defaults(manifest: Manifest, store: Store, *, admitted: bool = False) -> Manifest:
    """Return the pod with its defaults. Raise InputError if the API server would refuse it.

    An `admitted` pod comes from a live cluster, and its classes may be missing from the dump.
    """
    spec = dict(manifest.get("spec", {}))
    if not spec.get("containers"):
        raise InputError("spec.containers: a pod needs at least one container")
    host_network = bool(spec.get("hostNetwork"))
    for field in ("containers", "initContainers"):
        if field in spec:
            spec[field] = [_container(each, host_network) for each in spec[field]]
    spec["schedulerName"] = spec.get("schedulerName") or DEFAULT_SCHEDULER
    spec["restartPolicy"] = spec.get("restartPolicy") or "Always"
    _resolve_priority(spec, store, admitted)
    if spec.get("runtimeClassName") and not admitted:
        _resolve_runtime(spec, store)
    return manifest | {"spec": spec, "status": {"phase": "Pending"} | manifest.get("status", {})}


def _container(container: Manifest, host_network: bool) -> Manifest:
    resources = container.get("resources") or {}
    if limits := resources.get("limits"):
        resources = resources | {"requests": limits | resources.get("requests", {})}
    container = container | {"resources": resources}
    if host_network and "ports" in container:
        ports = [
            port | {"hostPort": port.get("hostPort") or port.get("containerPort", 0)}
            for port in container["ports"]
        ]
        container = container | {"ports": ports}
    return container


def _resolve_priority(spec: Manifest, store: Store, admitted: bool) -> None:
    classes = store.table(PriorityClass)
    name = spec.get("priorityClassName")
    if name:
        chosen = classes[name].obj if name in classes else None
        if chosen is None and name in SYSTEM_PRIORITIES:
            chosen = PriorityClass(value=SYSTEM_PRIORITIES[name])
        if chosen is None and not admitted and "priority" not in spec:
            raise InputError(f"spec.priorityClassName: there is no PriorityClass {name!r}")
    elif "priority" in spec:
        chosen = None
    else:
        defaults = (entry.obj for entry in classes.values() if entry.obj.global_default)
        chosen = min(defaults, key=lambda each: each.value, default=None)
        if chosen is not None:
            spec["priorityClassName"] = chosen.metadata.name
    chosen = chosen or PriorityClass()
    spec.setdefault("priority", chosen.value)
    spec.setdefault("preemptionPolicy", chosen.preemption_policy)


def _resolve_runtime(spec: Manifest, store: Store) -> None:
    name = spec["runtimeClassName"]
    entry = store.table(RuntimeClass).get(name)
    if entry is None:
        raise InputError(f"spec.runtimeClassName: there is no RuntimeClass {name!r}")
    if overhead := entry.obj.overhead.pod_fixed:
        spec["overhead"] = overhead
    if wanted := entry.obj.scheduling.node_selector:
        selector = spec.get("nodeSelector", {})
        for label, value in wanted.items():
            if selector.get(label, value) != value:
                raise InputError(f"spec.nodeSelector.{label}: RuntimeClass {name} needs {value!r}")
        spec["nodeSelector"] = selector | wanted
    own = spec.get("tolerations", [])
    added = entry.manifest.get("scheduling", {}).get("tolerations", ())
    if added:
        spec["tolerations"] = [*own, *(each for each in added if each not in own)]
