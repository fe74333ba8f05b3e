"""Gets one claim of a placed pod bound to a volume that the pod's node can reach."""

from collections.abc import Iterator, Sequence

from lahar.api.storage import (
    BOUND_BY_CONTROLLER,
    SELECTED_NODE,
    PersistentVolume,
    PersistentVolumeClaim,
)
from lahar.cluster.model.task import Assignment
from lahar.scheduler.allocators.volumes.binder import Assumption, VolumeBinder
from lahar.scheduler.framework.precondition import Failed, Precondition, Subject, Unmet


class ClaimBound(Precondition):
    def __init__(
        self, binder: VolumeBinder, assignment: Assignment, key: str, keys: Sequence[str]
    ) -> None:
        """`key` is one of the pod's claims, `keys`."""
        super().__init__(assignment)
        self._binder = binder
        self._keys = keys
        self._key = key
        self._uid = ""
        self._volume = ""
        self._assumption: Assumption | None = None

    def subjects(self) -> Iterator[Subject]:
        yield PersistentVolumeClaim, self._key
        if self._volume:
            yield PersistentVolume, self._volume

    def check(self, now: float) -> Unmet | Failed | None:
        binder, key = self._binder, self._key
        claim = binder.claims.existing(self.assignment.task, key)
        if claim is None and not self._uid:
            return Unmet(f"claim {key} is created")
        if (failure := self.undone()) or claim is None:
            return failure
        self._uid = claim.metadata.uid
        binding = Unmet(f"claim {key} is bound to a volume")
        if claim.spec.volume_name:
            self._volume = claim.spec.volume_name
            volume = binder.claims.volumes.get(self._volume)
            if volume is None or not claim.bound:
                return binding
            if binder.topology.of_volume(volume)[self.assignment.row]:
                return None
            return Failed(f"claim {key} got a volume that node {self._node} cannot reach", False)
        if not binder.claims.binds_late(claim):
            return binding
        if volume := binder.pre_bound_to(claim):
            self._volume = volume.key
            return binding
        provisioning = Unmet(f"a volume is provisioned for claim {key}")
        if claim.selected_node:
            return provisioning
        assumption = self._assume()
        if assumption is None:
            return Failed(f"no volume is left for claim {key} on node {self._node}")
        if assumption.volume:
            return self._bind(claim, assumption.volume, binding)
        if (
            self.changed
            and self.changed.metadata.resource_version != claim.metadata.resource_version
        ):
            # Removing the annotation is how a provisioner asks for another node.
            return Failed(f"no volume could be provisioned for claim {key} on node {self._node}")
        marks = {SELECTED_NODE: binder.cluster.nodes.names[assumption.row]}
        return provisioning._replace(change=(claim, {"metadata": {"annotations": marks}}))

    def undone(self) -> Failed | None:
        claim = self._binder.claims.existing(self.assignment.task, self._key)
        if not claim or claim.metadata.deletion_timestamp or self._uid not in ("", claim.ref.uid):
            return Failed(f"claim {self._key} was deleted", pause=False)
        return None

    def close(self) -> None:
        if self._assumption:
            self._assumption.writers -= 1
            self._assumption = None
            self._binder.drop_if_unused(self._key)

    @property
    def _node(self) -> str:
        return self._binder.cluster.nodes.names[self.assignment.row]

    def _assume(self) -> Assumption | None:
        if self._assumption is None:
            assumed = self._binder.assumed
            if self._key not in assumed:
                self._binder.assume_for(self.assignment.task, self._keys, self.assignment.row)
            if self._key in assumed:
                self._assumption = assumed[self._key]
                self._assumption.writers += 1
        return self._assumption

    def _bind(self, claim: PersistentVolumeClaim, name: str, binding: Unmet) -> Unmet | Failed:
        """Name the claim in the volume; Kubernetes' volume controller does the rest."""
        self._volume = name
        volume = self._binder.claims.volumes.get(name)
        if volume and volume.is_for(claim):
            return binding
        if volume is None or not volume.available:
            return Failed(f"volume {name} is no longer available to claim {claim.key}", False)
        patch = {
            "metadata": {"annotations": {BOUND_BY_CONTROLLER: "yes"}},
            "spec": {"claimRef": claim.reference},
        }
        return binding._replace(change=(volume, patch))
