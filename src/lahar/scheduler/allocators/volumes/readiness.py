"""Sees one claim of a placed pod through to being bound within its node's reach."""

from collections.abc import Iterator

from lahar.api.storage import (
    BOUND_BY_CONTROLLER,
    SELECTED_NODE,
    PersistentVolume,
    PersistentVolumeClaim,
)
from lahar.cluster.model.task import Assignment
from lahar.scheduler.allocators.volumes.claims import is_owned
from lahar.scheduler.allocators.volumes.judge import VolumeJudge
from lahar.scheduler.allocators.volumes.late import Promise
from lahar.scheduler.framework.precondition import Failed, Precondition, Subject, Unmet


def unready_claims(judge: VolumeJudge, assignment: Assignment) -> Iterator[Precondition]:
    for key in assignment.task.shape.volume_claims:
        claim = _own_claim(judge, assignment, key)
        if claim is None or not claim.bound:
            yield _ClaimBound(judge, assignment, key)


def _own_claim(
    judge: VolumeJudge, assignment: Assignment, key: str
) -> PersistentVolumeClaim | None:
    claim = judge.claims.stored.get(key)
    foreign = (
        claim
        and key in assignment.task.pod.claim_templates
        and not is_owned(claim, assignment.task)
    )
    return None if foreign else claim


class _ClaimBound(Precondition):
    def __init__(self, judge: VolumeJudge, assignment: Assignment, key: str) -> None:
        super().__init__(assignment)
        self._judge = judge
        self._key = key
        self._uid = ""
        self._volume = ""
        self._promise: Promise | None = None

    def subjects(self) -> Iterator[Subject]:
        yield PersistentVolumeClaim, self._key
        if self._volume:
            yield PersistentVolume, self._volume

    def check(self, now: float) -> Unmet | Failed | None:
        judge, key = self._judge, self._key
        claim = _own_claim(judge, self.assignment, key)
        if claim is None and not self._uid:
            return Unmet(f"claim {key} is created")
        if not claim or claim.metadata.deletion_timestamp or self._uid not in ("", claim.ref.uid):
            return Failed(f"claim {key} was deleted", pause=False)
        self._uid = claim.metadata.uid
        binding = Unmet(f"claim {key} is bound to a volume")
        if claim.spec.volume_name:
            self._volume = claim.spec.volume_name
            volume = judge.claims.volumes.get(self._volume)
            if volume is None or not claim.bound:
                return binding
            if judge.reach.of_volume(volume)[self.assignment.row]:
                return None
            return Failed(f"claim {key} got a volume that node {self._node} cannot reach", False)
        if not judge.claims.binds_late(claim):
            return binding
        if volume := judge.binder.set_aside_for(claim):
            self._volume = volume.key
            return binding
        provisioning = Unmet(f"a volume is provisioned for claim {key}")
        if claim.selected_node:
            return provisioning
        promise = self._promised()
        if promise is None:
            return Failed(f"no volume is left for claim {key} on node {self._node}")
        if promise.volume:
            return self._bind(claim, promise.volume, binding)
        if (
            self.changed
            and self.changed.metadata.resource_version != claim.metadata.resource_version
        ):
            # Removing the annotation is how a provisioner asks for another node.
            return Failed(f"no volume could be provisioned for claim {key} on node {self._node}")
        marks = {SELECTED_NODE: judge.nodes.names[promise.row]}
        return provisioning._replace(change=(claim, {"metadata": {"annotations": marks}}))

    def close(self) -> None:
        if self._promise:
            self._promise.writers -= 1
            self._promise = None
            self._judge.let_go(self._key)

    @property
    def _node(self) -> str:
        return self._judge.nodes.names[self.assignment.row]

    def _promised(self) -> Promise | None:
        if self._promise is None:
            promises = self._judge.binder.promises
            if self._key not in promises:
                self._judge.promise(self.assignment.task, self.assignment.row)
            if self._key in promises:
                self._promise = promises[self._key]
                self._promise.writers += 1
        return self._promise

    def _bind(self, claim: PersistentVolumeClaim, name: str, binding: Unmet) -> Unmet | Failed:
        """Name the claim in the volume; Kubernetes' volume controller does the rest."""
        self._volume = name
        volume = self._judge.claims.volumes.get(name)
        if volume and volume.is_for(claim):
            return binding
        if volume is None or not volume.available:
            return Failed(f"volume {name} is no longer available to claim {claim.key}", False)
        patch = {
            "metadata": {"annotations": {BOUND_BY_CONTROLLER: "yes"}},
            "spec": {"claimRef": claim.reference},
        }
        return binding._replace(change=(volume, patch))
