"""The defaults that Volcano's optional webhooks give: resource groups, the queue allocation gate,
and the queue that a namespace names."""

from collections.abc import Collection, Sequence

from lahar.admission.resource_groups import ResourceGroup
from lahar.api.keys import GROUP_NAME, POD_QUEUE
from lahar.api.meta import Manifest
from lahar.api.queue_gate import QUEUE_GATE
from lahar.api.scheduling import DEFAULT_QUEUE


def in_resource_group(pod: Manifest, namespace: str, groups: Sequence[ResourceGroup]) -> Manifest:
    """The pod as the first group that it belongs to changes it."""
    group = next((each for each in groups if each.has(namespace, _annotations(pod))), None)
    return pod | {"spec": group.applied_to(pod.get("spec") or {})} if group else pod


def is_for(pod: Manifest, scheduler_names: Collection[str]) -> bool:
    """Whether one of these schedulers is to place the pod."""
    spec = pod.get("spec") or {}
    return spec.get("schedulerName") in scheduler_names and not spec.get("nodeName")


def with_queue_gate(pod: Manifest) -> Manifest:
    gates, gate = pod["spec"].get("schedulingGates") or [], {"name": QUEUE_GATE}
    if _annotations(pod).get(QUEUE_GATE) != "true" or gate in gates:
        return pod
    return pod | {"spec": pod["spec"] | {"schedulingGates": [*gates, gate]}}


def pod_in_queue(pod: Manifest, queue: str) -> Manifest:
    """A pod that names neither a PodGroup nor a queue of its own gets `queue`.

    The pod is marked, and not its group, because it may be bound before that exists.
    """
    marks = _annotations(pod)
    if not queue or GROUP_NAME in marks or marks.get(POD_QUEUE, "") not in ("", DEFAULT_QUEUE):
        return pod
    metadata = (pod.get("metadata") or {}) | {"annotations": marks | {POD_QUEUE: queue}}
    return pod | {"metadata": metadata}


def in_queue(manifest: Manifest, old: Manifest | None, queue: str) -> Manifest:
    """A new Job or PodGroup in the default queue gets `queue`, and keeps it if applied again."""
    spec = manifest.get("spec") or {}
    was_elsewhere = old is not None and (old.get("spec") or {}).get("queue") != queue
    if not queue or was_elsewhere or (spec.get("queue") or DEFAULT_QUEUE) != DEFAULT_QUEUE:
        return manifest
    return manifest | {"spec": spec | {"queue": queue}}


def _annotations(manifest: Manifest) -> dict[str, str]:
    return (manifest.get("metadata") or {}).get("annotations") or {}
