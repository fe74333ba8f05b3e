"""The volume filters, and the ledger that keeps their counts through every transaction."""

from collections.abc import Collection, Iterator
from contextlib import suppress

from lahar.api.errors import InputError
from lahar.api.meta import Object
from lahar.api.storage import (
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
)
from lahar.cluster.model.task import Task
from lahar.cluster.state import Cluster
from lahar.scheduler.allocators.volumes.claims import Claims
from lahar.scheduler.allocators.volumes.late import LateBinder
from lahar.scheduler.allocators.volumes.reach import Reach
from lahar.scheduler.allocators.volumes.usage import Usage
from lahar.scheduler.framework.verdict import Rejection, Verdict


class VolumeJudge:
    def __init__(self, cluster: Cluster, filters: Collection[str]) -> None:
        """`filters` are the names of those that are switched on."""
        self.nodes = cluster.nodes
        self.claims = Claims(cluster)
        self.reach = Reach(cluster.nodes)
        self.binder = LateBinder(cluster, self.claims, self.reach)
        self._usage = Usage(cluster, self.claims)
        self._filters = filters

    def notice(self, obj: Object) -> None:
        if isinstance(obj, PersistentVolumeClaim):
            self.binder.claim_changed(obj.key)
            self._usage.recount(obj.key)
        elif isinstance(obj, PersistentVolume):
            self.binder.volume_changed(obj.key)
            for key in list(self._usage.naming.get(obj.key, ())):
                self._usage.recount(key)
        elif isinstance(obj, StorageClass):
            for key in self._usage.users:
                self._usage.recount(key)

    def count(self, task: Task, row: int, sign: int) -> None:
        keys = task.shape.volume_claims
        if not keys:
            return
        for key in keys:
            self._usage.count(task, key, row, sign)
        if sign < 0:
            for key in keys:
                self.let_go(key)
        elif not task.confirmed and "VolumeBinding" in self._filters:
            self.promise(task, row)

    def promise(self, task: Task, row: int) -> None:
        with suppress(InputError):
            self.binder.promise([each for each in self.claims.usable(task) if not each.bound], row)

    def let_go(self, key: str) -> None:
        """Take back the promise to a claim, if nothing depends on it any more."""
        promise = self.binder.promises.get(key)
        if promise and not promise.writers and key not in self._usage.users:
            self.binder.drop(key)

    def rejections(self, task: Task) -> list[Rejection]:
        try:
            return list(self._judge(task))
        except InputError as error:
            return [Rejection(self.nodes.present, Verdict.NEVER, str(error))]

    def _judge(self, task: Task) -> Iterator[Rejection]:
        if "VolumeBinding" in self._filters:
            claims = self.claims.usable(task)
            for option in self.binder.options([each for each in claims if not each.bound]):
                yield Rejection(~option.nodes, Verdict.NEVER, option.reason)
        else:
            claims = [self.claims.find(task, key) for key in task.shape.volume_claims]
        for claim in claims:
            if volume := self.claims.volumes.get(claim.spec.volume_name):
                yield from self._located(task, claim, volume)
            if "ReadWriteOncePod" in claim.spec.access_modes:
                yield self._usage.exclusive(task, claim)
        if "NodeVolumeLimits" in self._filters:
            yield from self._usage.limits(claims)

    def _located(
        self, task: Task, claim: PersistentVolumeClaim, volume: PersistentVolume
    ) -> Iterator[Rejection]:
        if "VolumeBinding" in self._filters and volume.spec.node_affinity.required:
            reason = f"out of reach of volume {volume.key}"
            yield Rejection(~self.reach.of_volume(volume), Verdict.NEVER, reason)
        # kube-scheduler does not read the zone labels of an ephemeral volume.
        if "VolumeZone" in self._filters and claim.key not in task.pod.claim_templates:
            if (outside := self.reach.outside_zones(volume)) is not None:
                yield Rejection(outside, Verdict.NEVER, f"outside the zone of volume {volume.key}")
