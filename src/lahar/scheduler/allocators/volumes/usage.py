"""Which pods use each claim, and how many volumes each CSI driver has on each node."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lahar.api.errors import InputError
from lahar.api.storage import CSINode, PersistentVolumeClaim
from lahar.cluster.model.peers import ByRow, bump
from lahar.cluster.model.task import NOWHERE, Task
from lahar.cluster.nodes.arrays import LARGEST, Amounts, resized
from lahar.cluster.state import Cluster
from lahar.scheduler.allocators.volumes.claims import Claims
from lahar.scheduler.framework.verdict import Rejection, Verdict

# Kubernetes hands its old built-in disks to these drivers: provisioner, source, driver.
_MIGRATED = (
    ("kubernetes.io/aws-ebs", "aws_elastic_block_store", "ebs.csi.aws.com"),
    ("kubernetes.io/azure-disk", "azure_disk", "disk.csi.azure.com"),
    ("kubernetes.io/cinder", "cinder", "cinder.csi.openstack.org"),
    ("kubernetes.io/gce-pd", "gce_persistent_disk", "pd.csi.storage.gke.io"),
)
_DRIVER_OF = {provisioner: driver for provisioner, _, driver in _MIGRATED}


class Disk(NamedTuple):
    driver: str
    handle: str


class Usage:
    def __init__(self, cluster: Cluster, claims: Claims) -> None:
        self.users: dict[str, dict[Task, ByRow]] = {}
        """By claim, the tasks that are on a node or have room kept on one."""
        self.claims_of: dict[str, set[str]] = {}
        """By volume, the claims in use that name it."""
        self._volume_of: dict[str, str] = {}
        self._cluster = cluster
        self._claims = claims
        self._disks: dict[str, Disk | None] = {}
        self._rows: dict[Disk, ByRow] = {}
        self._attached: dict[str, Amounts] = {}
        self._limits: dict[str, Amounts] = {}
        self._limits_at = (-1, -1)

    def count(self, task: Task, key: str, row: int, sign: int) -> None:
        if key not in self.users:
            self.users[key], self._disks[key] = {}, self._find_disk(task, key)
            self._index(key)
        users = self.users[key]
        bump(users.setdefault(task, {}), row, sign)
        self._attach(self._disks[key], row, sign)
        if not users[task]:
            del users[task]
        if not users:
            del self.users[key], self._disks[key]
            self._index(key)

    def recount(self, key: str) -> None:
        """Call when the claim, its volume or its class changes: it may now be another disk."""
        if users := self.users.get(key):
            old, new = self._disks[key], self._find_disk(next(iter(users)), key)
            self._disks[key] = new
            self._index(key)
            for rows in users.values() if old != new else ():
                for row, count in rows.items():
                    self._attach(old, row, -count)
                    self._attach(new, row, count)

    def exclusive(self, task: Task, claim: PersistentVolumeClaim) -> Rejection:
        others = [each for each in self.users.get(claim.key, ()) if each.key != task.key]
        return Rejection(
            self._cluster.nodes.present & bool(others),
            Verdict.BUSY,
            f"ReadWriteOncePod claim {claim.key} in use",
            lambda _: [each for each in others if each.row != NOWHERE],
        )

    def limits(self, claims: Sequence[PersistentVolumeClaim]) -> Iterator[Rejection]:
        wanted: dict[str, set[Disk]] = defaultdict(set)
        for disk in filter(None, map(self._disk_of, claims)):
            wanted[disk.driver].add(disk)
        for driver, disks in wanted.items():
            if (limit := self._limit(driver)) is None:
                continue
            new = np.full(len(limit), len(disks))
            for disk in disks:
                new[list(self._rows.get(disk, ()))] -= 1
            full = (new > 0) & (self._column(driver) + new > limit)
            reason = f"attach limit of {driver}"
            yield Rejection(full, Verdict.BUSY, reason)
            yield Rejection(full & (limit < len(disks)), Verdict.NEVER, f"{reason} even when empty")

    def _index(self, key: str) -> None:
        if old := self._volume_of.pop(key, None):
            self.claims_of[old].remove(key)
            if not self.claims_of[old]:
                del self.claims_of[old]
        claim = self._claims.stored.get(key)
        if key in self.users and claim and claim.spec.volume_name:
            self._volume_of[key] = claim.spec.volume_name
            self.claims_of.setdefault(claim.spec.volume_name, set()).add(key)

    def _attach(self, disk: Disk | None, row: int, change: int) -> None:
        if disk:
            rows = self._rows.setdefault(disk, {})
            before = row in rows
            bump(rows, row, change)
            self._column(disk.driver)[row] += (row in rows) - before
            if not rows:
                del self._rows[disk]

    def _column(self, driver: str) -> Amounts:
        column, size = self._attached.get(driver), self._cluster.nodes.size
        if column is None or len(column) != size:
            column = np.zeros(size, dtype=np.int64) if column is None else resized(column, size)
            self._attached[driver] = column
        return column

    def _limit(self, driver: str) -> Amounts | None:
        cluster, nodes = self._cluster, self._cluster.nodes
        if self._limits_at != (nodes.epoch, cluster.revisions[CSINode]):
            self._limits_at = (nodes.epoch, cluster.revisions[CSINode])
            self._limits = defaultdict(lambda: np.full(nodes.size, LARGEST))
            for name, node in cluster.stored(CSINode).items():
                for each in node.spec.drivers or ():
                    if each.allocatable.count is not None and name in nodes.row_of:
                        self._limits[each.name][nodes.row_of[name]] = each.allocatable.count
        return self._limits.get(driver)

    def _find_disk(self, task: Task, key: str) -> Disk | None:
        try:
            return self._disk_of(self._claims.find(task, key))
        except InputError:
            return None

    def _disk_of(self, claim: PersistentVolumeClaim) -> Disk | None:
        volume = self._claims.volumes.get(claim.spec.volume_name)
        if volume is None:
            storage_class = self._claims.classes.get(claim.class_name)
            name = storage_class.provisioner if storage_class else ""
            return Disk(_DRIVER_OF.get(name, name), f"claim {claim.key}") if name else None
        if csi := volume.spec.csi:
            return Disk(csi.driver, csi.volume_handle)
        for _, field, driver in _MIGRATED:
            if source := getattr(volume.spec, field):
                return Disk(driver, source.volume_id or source.disk_uri or source.pd_name)
        return None
