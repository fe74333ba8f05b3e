"""Lets a pod with no owner and no PodGroup be scheduled before its PodGroup is created.

The controllers will make it a group of one, whose name and contents follow from the pod. Waiting
for that would add several round trips to the API server, so the group is assumed meanwhile.
"""

from collections.abc import Collection

from msgspec.structs import replace

from lahar.api import keys
from lahar.api.errors import InputError
from lahar.api.meta import Object, ObjectMeta, OwnerReference, key_of
from lahar.api.pod import Pod
from lahar.api.quantity import Quantity, format_resources
from lahar.api.requests import pod_requests
from lahar.api.scheduling import DEFAULT_QUEUE, PodGroup, PodGroupSpec
from lahar.cluster.state import Cluster

_TOPOLOGY = ("volcano.sh/network-topology-mode", "volcano.sh/network-topology-highest-tier")


class LonePods:
    """An assumed group has no uid, and nothing is written to it."""

    def __init__(self, cluster: Cluster, scheduler_names: Collection[str]) -> None:
        self._jobs = cluster.jobs
        self._scheduler_names = scheduler_names

    def seen_as(self, pod: Pod) -> list[Object]:
        """The objects to observe in place of a pod that names no group."""
        meta = pod.metadata
        lone = pod.spec.scheduler_name in self._scheduler_names and not meta.owner_references
        if not lone or not meta.uid or any(key in meta.annotations for key in _TOPOLOGY):
            return [pod]
        member = replace(
            pod,
            metadata=replace(meta, annotations=meta.annotations | {keys.GROUP_NAME: _name(pod)}),
        )
        if self._group(pod):
            return [member]
        try:
            resources: dict[str, Quantity] = dict(format_resources(pod_requests(pod.spec)))
        except InputError:
            return [pod]
        queue = meta.annotations.get(keys.POD_QUEUE) or DEFAULT_QUEUE
        owner = OwnerReference("v1", "Pod", meta.name, meta.uid, controller=True)
        group = PodGroup(
            ObjectMeta(
                _name(pod),
                meta.namespace,
                creation_timestamp=meta.creation_timestamp,
                owner_references=(owner,),
            ),
            PodGroupSpec(1, {}, resources, queue, pod.spec.priority_class_name),
        )
        return [group, member]

    def assumed_group(self, pod: Pod) -> PodGroup | None:
        """The group to forget along with `pod`, if the real one never came."""
        group = self._group(pod)
        return group if group and not group.metadata.uid else None

    def _group(self, pod: Pod) -> PodGroup | None:
        job = self._jobs.get(key_of(pod.metadata.namespace, _name(pod)))
        return job.group if job else None


def _name(pod: Pod) -> str:
    return f"podgroup-{pod.metadata.uid}"
