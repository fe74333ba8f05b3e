"""Writes claims: one write for each version of a claim, on condition that it is still current."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from lahar.api.devices import FINALIZER, Consumer, ResourceClaim
from lahar.api.meta import Manifest, Ref
from lahar.api.pod import Pod
from lahar.api.writes import Create, Failure, Patch, Refusal, Write
from lahar.cluster.model.task import FOREVER
from lahar.cluster.state import Cluster

_RETRY_AFTER = 1.0
_RETRY_DENIED_AFTER = 10.0


@dataclass(slots=True)
class Sent:
    write: Write
    retry_at: float = FOREVER
    denial: str = ""


class ClaimWriter:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._sent: dict[str, Sent] = {}

    def outstanding(self, key: str, now: float) -> Sent | None:
        """The write that must show in the watch, or be given up, before the claim gets another."""
        sent = self._sent.get(key)
        if sent and sent.retry_at <= now:
            del self._sent[key]
            return None
        return sent

    def forget(self, key: str) -> None:
        """Call it when the claim has changed."""
        self._sent.pop(key, None)

    def settle(self, write: Write, refusal: Refusal, now: float) -> None:
        sent = self._sent.get(write.target.key)
        if sent and sent.write is write:
            denied = refusal.failure is Failure.DENIED
            sent.retry_at = now + (_RETRY_DENIED_AFTER if denied else _RETRY_AFTER)
            sent.denial = refusal.message if denied else ""

    def create(self, ref: Ref, manifest: Manifest) -> None:
        self._send(Create(ref, manifest))

    def protect(self, claim: ResourceClaim, *, protected: bool = True) -> None:
        """Without the finalizer, the controller manager would never deallocate the claim."""
        others = [each for each in claim.metadata.finalizers if each != FINALIZER]
        finalizers = [*others, FINALIZER] if protected else others
        metadata = {"resourceVersion": claim.metadata.resource_version, "finalizers": finalizers}
        self._send(Patch(claim.ref, {"metadata": metadata}))

    def reserve(
        self, claim: ResourceClaim, pods: Sequence[Pod], allocation: Manifest | None
    ) -> None:
        """Add the pods to its consumers, and allocate it too if `allocation` is given."""
        added = (Consumer("", "pods", pod.metadata.name, pod.metadata.uid) for pod in pods)
        status = _reserved_for([*claim.status.reserved_for, *added])
        self._patch_status(claim, status | ({"allocation": allocation} if allocation else {}))

    def unreserve(self, claim: ResourceClaim, staying: Sequence[Consumer]) -> None:
        """With no consumer left, the claim is deallocated."""
        cleared = {"reservedFor": None, "allocation": None, "devices": None}
        self._patch_status(claim, _reserved_for(staying) if staying else cleared)

    def _patch_status(self, claim: ResourceClaim, status: Manifest) -> None:
        metadata = {"resourceVersion": claim.metadata.resource_version}
        self._send(Patch(claim.ref, {"metadata": metadata, "status": status}, status=True))

    def _send(self, write: Write) -> None:
        self._sent[write.target.key] = Sent(write)
        self._cluster.changes.writes.append(write)


def _reserved_for(consumers: Sequence[Consumer]) -> Manifest:
    return {"reservedFor": msgspec.to_builtins(list(consumers))}
