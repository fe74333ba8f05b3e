"""Looks up a pod's PersistentVolumeClaims, and says why one cannot be used yet."""

from collections.abc import Iterable

from lahar.api.errors import InputError
from lahar.api.meta import seconds
from lahar.api.storage import (
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
    claim_from,
    default_class,
)
from lahar.cluster.model.task import Task
from lahar.cluster.state import Cluster

_CLAIM_CREATION_TIME = 30.0


class Claims:
    def __init__(self, cluster: Cluster) -> None:
        self.stored = cluster.stored(PersistentVolumeClaim)
        self.volumes = cluster.stored(PersistentVolume)
        self.classes = cluster.stored(StorageClass)
        self.now = 0.0

    def find(self, task: Task, key: str) -> PersistentVolumeClaim:
        """The claim; for an ephemeral one that is due, its template. Raises InputError."""
        claim, template = self.stored.get(key), task.pod.claim_templates.get(key)
        if template is None or (claim and _is_owned(claim, task)):
            if claim is None:
                raise InputError(f"claim {key} does not exist")
            return claim
        if self._is_new(task):
            return claim_from(key, template, default_class(self.classes.values()))
        if claim is None:
            raise InputError(f"ephemeral claim {key} has not been created")
        raise InputError(f"ephemeral claim {key} does not belong to the pod")

    def existing(self, task: Task, key: str) -> PersistentVolumeClaim | None:
        """The claim; None if it is missing, or is an ephemeral claim of another pod."""
        claim = self.stored.get(key)
        foreign = claim and key in task.pod.claim_templates and not _is_owned(claim, task)
        return None if foreign else claim

    def usable(self, task: Task, keys: Iterable[str]) -> list[PersistentVolumeClaim]:
        """Its claims, each bound or awaiting a node. Raises InputError with the reason to wait."""
        claims = []
        for key in keys:
            claim = self.find(task, key)
            name = claim.spec.volume_name
            if claim.metadata.deletion_timestamp:
                raise InputError(f"claim {key} is being deleted")
            if claim.status.phase == "Lost" or (claim.bound and name not in self.volumes):
                raise InputError(f"claim {key} is bound to volume {name}, which does not exist")
            if claim.bound or self.binds_late(claim):
                claims.append(claim)
            elif claim.class_name and claim.class_name not in self.classes:
                raise InputError(f"claim {key} is not bound: no StorageClass {claim.class_name}")
            elif not (self._is_new(task) and key in task.pod.claim_templates):
                raise InputError(f"claim {key} is not bound")
        return claims

    def binds_late(self, claim: PersistentVolumeClaim) -> bool:
        """Whether it waits for the scheduler to choose a node."""
        storage_class = self.classes.get(claim.class_name)
        return bool(storage_class and storage_class.binds_late and not claim.spec.volume_name)

    def _is_new(self, task: Task) -> bool:
        """Whether it is a Volcano Job's new pod, whose ephemeral claims may not exist yet."""
        age = self.now - seconds(task.pod.metadata.creation_timestamp)
        return task.is_placeholder or bool(
            task.job and task.job.owner and abs(age) < _CLAIM_CREATION_TIME
        )


def _is_owned(claim: PersistentVolumeClaim, task: Task) -> bool:
    owner = claim.metadata.controller
    return owner is not None and not task.is_placeholder and owner.uid == task.pod.metadata.uid
