"""The claim that the scheduler itself makes for a pod's extended resources."""

import hashlib
from collections.abc import Iterator, Sequence

from lahar.api.devices import EXTENDED_CLAIM, FINALIZER, ResourceClaim
from lahar.api.meta import Manifest, Ref
from lahar.api.pod import Pod
from lahar.cluster.model.task import Assignment
from lahar.scheduler.allocators.devices.requests import Extended
from lahar.scheduler.framework.precondition import Precondition, Subject, Unmet


def extended_claim(pod: Pod, extended: Sequence[Extended]) -> Ref:
    """The name follows from what it is for, so that a restart makes no second claim."""
    meta = pod.metadata
    digest = hashlib.sha256(repr((meta.uid, *map(tuple, extended))).encode()).hexdigest()
    name = f"{meta.name[:200].rstrip('.-')}-extended-resources-{digest[:8]}"
    return Ref(ResourceClaim, meta.namespace, name)


def extended_manifest(pod: Pod, extended: Sequence[Extended]) -> Manifest:
    ref, meta = extended_claim(pod, extended), pod.metadata
    owner = {"apiVersion": "v1", "kind": "Pod", "name": meta.name, "uid": meta.uid}
    requests = [
        {"name": e.request, "exactly": {"deviceClassName": e.device_class, "count": e.devices}}
        for e in extended
    ]
    return {
        "apiVersion": ResourceClaim.resource.api_version,
        "kind": ResourceClaim.resource.kind,
        "metadata": {
            "name": ref.name,
            "namespace": ref.namespace,
            "annotations": {EXTENDED_CLAIM: "true"},
            "finalizers": [FINALIZER],
            "ownerReferences": [owner | {"controller": True}],
        },
        "spec": {"devices": {"requests": requests}},
    }


class ExtendedClaimNamed(Precondition):
    """The pod's status tells the kubelet which claim has each container's devices, if any has."""

    def __init__(self, assignment: Assignment, extended: Sequence[Extended]) -> None:
        super().__init__(assignment)
        self._extended = extended

    def subjects(self) -> Iterator[Subject]:
        yield Pod, self.assignment.task.key

    def check(self, now: float) -> Unmet | None:
        pod = self.assignment.task.pod
        name = extended_claim(pod, self._extended).name if self._extended else ""
        if self.changed or pod.status.extended_resource_claim_status.resource_claim_name == name:
            return None
        mappings = [
            {"containerName": e.container, "resourceName": e.resource, "requestName": e.request}
            for e in self._extended
        ]
        named = {"resourceClaimName": name, "requestMappings": mappings} if name else None
        patch = {"status": {"extendedResourceClaimStatus": named}}
        return Unmet("its pods are told of their claims", (pod, patch))
