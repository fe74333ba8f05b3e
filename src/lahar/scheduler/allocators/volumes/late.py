"""Claims that wait for their first consumer: where each can be met, and what is promised to it."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lahar.api.errors import InputError
from lahar.api.storage import (
    CSIDriver,
    CSIStorageCapacity,
    PersistentVolume,
    PersistentVolumeClaim,
)
from lahar.cluster.model.peers import ByRow, bump
from lahar.cluster.model.task import Task
from lahar.cluster.nodes.arrays import LARGEST, Mask, Rows
from lahar.cluster.state import Cluster
from lahar.scheduler.allocators.volumes.claims import Claims
from lahar.scheduler.allocators.volumes.reach import Reach
from lahar.scheduler.allocators.volumes.stock import NO_VOLUME, Pools, Shelf

_MANY_NODES = frozenset({"ReadWriteMany", "ReadOnlyMany"})


@dataclass(slots=True, eq=False)
class Promise:
    claim: PersistentVolumeClaim
    row: int
    volume: str
    """Empty if one is to be provisioned for the node at `row`."""
    writers: int = 0
    """While it is being written to the API server, no dry run can take it back."""


class Option(NamedTuple):
    claim: PersistentVolumeClaim
    nodes: Mask
    """Where it can be met."""
    reason: str
    """Why not elsewhere."""
    settled: bool = True
    """Its volume or its node is decided already."""
    picks: Rows | None = None
    """Each node's volume, by its place on the shelf."""


class LateBinder:
    def __init__(
        self, cluster: Cluster, claims: Claims, reach: Reach, in_use: Container[str]
    ) -> None:
        """`in_use` has the keys of the claims whose pods are on nodes or have room kept."""
        self._in_use = in_use
        self.promises: dict[str, Promise] = {}
        self.cluster = cluster
        self.claims = claims
        self.reach = reach
        self._taken: dict[str, Promise] = {}
        self._provisioning: dict[str, ByRow] = defaultdict(dict)
        """By class, the bytes promised on each node."""
        self._filed: dict[str, PersistentVolume] = {}
        self._available: dict[str, dict[str, PersistentVolume]] = defaultdict(dict)
        self._set_aside: dict[str, dict[str, PersistentVolume]] = {}
        """By the key of the claim that they name."""
        self._shelves: dict[str, Shelf] = {}
        self._pools: dict[str, tuple[int, Pools]] = {}
        self._epoch = cluster.nodes.epoch

    def volume_changed(self, name: str) -> None:
        if old := self._filed.pop(name, None):
            self._available[old.class_name].pop(name, None)
            self._mark(old.class_name, name)
            if named := old.spec.claim_ref:
                del self._set_aside[named.key][name]
                if not self._set_aside[named.key]:
                    del self._set_aside[named.key]
        volume = self.claims.volumes.get(name)
        if volume:
            self._filed[name] = volume
            if named := volume.spec.claim_ref:
                self._set_aside.setdefault(named.key, {})[name] = volume
            elif volume.available:
                self._available[volume.class_name][name] = volume
                self._shelves.pop(volume.class_name, None)
        if name in self._taken and not (volume and volume.available):
            self.drop(self._taken[name].claim.key)

    def claim_changed(self, key: str) -> None:
        claim = self.claims.stored.get(key)
        if claim is None or claim.spec.volume_name:
            self.drop(key)

    def options(self, claims: Sequence[PersistentVolumeClaim]) -> Iterator[Option]:
        """For one pod's claims. As in kube-scheduler, the smallest is matched first, and a
        volume is provisioned only where none exists."""
        earlier: dict[str, list[Rows]] = defaultdict(list)
        for claim in sorted(claims, key=lambda claim: claim.size):
            if option := self._settled(claim):
                yield option
                continue
            nodes, reason = self._provisionable(claim)
            picks = None
            if self._available.get(claim.class_name):
                picks = self._shelf(claim.class_name).pick(claim, earlier[claim.class_name])
                earlier[claim.class_name].append(picks)
                nodes |= picks != NO_VOLUME
            yield Option(claim, nodes, reason, settled=False, picks=picks)

    def assume_for(self, task: Task, keys: Iterable[str], row: int) -> None:
        """Choose a volume, or provisioning on this node, for each undecided claim of a pod."""
        try:
            claims = [each for each in self.claims.usable(task, keys) if not each.bound]
        except InputError:
            return
        for claim, nodes, _, settled, picks in list(self.options(claims)):
            if settled or not nodes[row]:
                continue
            promise = self.promises[claim.key] = Promise(claim, row, "")
            if picks is None or picks[row] == NO_VOLUME:
                bump(self._provisioning[claim.class_name], row, claim.size)
            else:
                promise.volume = self._shelf(claim.class_name).volumes[picks[row]].key
                self._taken[promise.volume] = promise
                self._mark(claim.class_name, promise.volume)

    def drop(self, key: str) -> None:
        if promise := self.promises.pop(key, None):
            claim = promise.claim
            if promise.volume:
                del self._taken[promise.volume]
                self._mark(claim.class_name, promise.volume)
            else:
                bump(self._provisioning[claim.class_name], promise.row, -claim.size)

    def drop_if_unused(self, key: str) -> None:
        promise = self.promises.get(key)
        if promise and not promise.writers and key not in self._in_use:
            self.drop(key)

    def set_aside_for(self, claim: PersistentVolumeClaim) -> PersistentVolume | None:
        """The volume that names the claim, and that Kubernetes is about to bind to it."""
        for volume in self._set_aside.get(claim.key, {}).values():
            if volume.is_for(claim) and volume.holds(claim):
                if volume.class_name == claim.class_name and not volume.metadata.deletion_timestamp:
                    return volume
        return None

    def _settled(self, claim: PersistentVolumeClaim) -> Option | None:
        nodes, promise = self.cluster.nodes, self.promises.get(claim.key)
        volume = self.set_aside_for(claim)
        if volume is None and promise:
            volume = self.claims.volumes.get(promise.volume)
        if volume and not claim.selected_node:
            reason = f"out of reach of volume {volume.key}"
            return Option(claim, self.reach.of_volume(volume), reason)
        if promise and not _MANY_NODES.isdisjoint(claim.spec.access_modes):
            # Its reach is unknown until it exists, and the members are checked against it then.
            # Keeping them to one node meanwhile would keep a large gang waiting for ever.
            allowed = self.reach.of_class(self.claims.classes[claim.class_name])
            return Option(claim, allowed, _outside(claim))
        name = claim.selected_node or (nodes.names[promise.row] if promise else "")
        if not name:
            return None
        only = np.zeros(nodes.size, dtype=bool)
        if name in nodes.row_of:
            only[nodes.row_of[name]] = True
        if not promise:
            only &= self._provisionable(claim)[0]
        return Option(claim, only, f"claim {claim.key} is to be provisioned for node {name}")

    def _provisionable(self, claim: PersistentVolumeClaim) -> tuple[Mask, str]:
        cluster, name = self.cluster, claim.class_name
        storage_class = self.claims.classes[name]
        if not storage_class.provisions:
            nowhere = np.zeros(cluster.nodes.size, dtype=bool)
            return nowhere, f"no available volume for claim {claim.key}"
        allowed = self.reach.of_class(storage_class)
        driver = cluster.stored(CSIDriver).get(storage_class.provisioner)
        if not (driver and driver.spec.storage_capacity):
            return allowed, _outside(claim)
        self._check_epoch()
        revision = cluster.revisions[CSIStorageCapacity]
        if name not in self._pools or self._pools[name][0] != revision:
            self._pools[name] = (revision, Pools(cluster, name, self.reach))
        allowed &= self._pools[name][1].largest(self._provisioning[name]) >= min(
            claim.size, LARGEST
        )
        return allowed, f"not enough storage of class {name} for claim {claim.key}"

    def _shelf(self, name: str) -> Shelf:
        self._check_epoch()
        if name not in self._shelves:
            volumes, rows = self._available[name].values(), self.cluster.nodes.size
            self._shelves[name] = Shelf(volumes, self._taken, self.reach, rows)
        return self._shelves[name]

    def _mark(self, class_name: str, volume: str) -> None:
        if class_name in self._shelves:
            free = volume in self._available[class_name] and volume not in self._taken
            self._shelves[class_name].mark(volume, free=free)

    def _check_epoch(self) -> None:
        if self._epoch != self.cluster.nodes.epoch:
            self._shelves, self._pools, self._epoch = {}, {}, self.cluster.nodes.epoch


def _outside(claim: PersistentVolumeClaim) -> str:
    return f"outside the allowedTopologies of StorageClass {claim.class_name}"
