"""Delayed volume binding (`WaitForFirstConsumer`): where a claim can get a volume, and which."""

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
from lahar.cluster.nodes.arrays import LARGEST, Mask, Rows, Scores
from lahar.cluster.state import Cluster
from lahar.scheduler.allocators.volumes.available import (
    NO_VOLUME,
    AvailableVolumes,
    StorageCapacity,
)
from lahar.scheduler.allocators.volumes.claims import Claims
from lahar.scheduler.allocators.volumes.topology import Topology

_MANY_NODES = frozenset({"ReadWriteMany", "ReadOnlyMany"})


@dataclass(slots=True, eq=False)
class Assumption:
    """A choice for a claim that the API server does not show yet, as in kube-scheduler's cache."""

    claim: PersistentVolumeClaim
    row: int
    volume: str
    """Empty if one is to be provisioned for the node at `row`."""
    writers: int = 0
    """How many pods are writing it to the API server. Until they finish, it cannot be dropped."""


class Option(NamedTuple):
    """The nodes on which one unbound claim can get a volume."""

    claim: PersistentVolumeClaim
    nodes: Mask
    reason: str
    """Why the other nodes are rejected."""
    decided: bool = True
    """Its volume or its node is decided already."""
    picks: Rows | None = None
    """For each node, the index in `AvailableVolumes.volumes` of the volume that it would get."""


class VolumeBinder:
    def __init__(
        self, cluster: Cluster, claims: Claims, topology: Topology, in_use: Container[str]
    ) -> None:
        """`in_use` has the keys of the claims whose pods are on nodes or have room kept."""
        self._in_use = in_use
        self.assumed: dict[str, Assumption] = {}
        self.cluster = cluster
        self.claims = claims
        self.topology = topology
        self._taken: dict[str, Assumption] = {}
        self._provisioning: dict[str, ByRow] = defaultdict(dict)
        """By StorageClass, the bytes that are to be provisioned for each node."""
        self._known: dict[str, PersistentVolume] = {}
        self._available: dict[str, dict[str, PersistentVolume]] = defaultdict(dict)
        self._pre_bound: dict[str, dict[str, PersistentVolume]] = {}
        """Volumes that have a `claimRef`, by the key of that claim."""
        self._matchers: dict[str, AvailableVolumes] = {}
        self._pools: dict[str, tuple[int, StorageCapacity]] = {}
        self._epoch = cluster.nodes.epoch

    def volume_changed(self, name: str) -> None:
        if old := self._known.pop(name, None):
            self._available[old.class_name].pop(name, None)
            self._mark(old.class_name, name)
            if named := old.spec.claim_ref:
                del self._pre_bound[named.key][name]
                if not self._pre_bound[named.key]:
                    del self._pre_bound[named.key]
        volume = self.claims.volumes.get(name)
        if volume:
            self._known[name] = volume
            if named := volume.spec.claim_ref:
                self._pre_bound.setdefault(named.key, {})[name] = volume
            elif volume.available:
                self._available[volume.class_name][name] = volume
                self._matchers.pop(volume.class_name, None)
        if name in self._taken and not (volume and volume.available):
            self.drop(self._taken[name].claim.key)

    def claim_changed(self, key: str) -> None:
        claim = self.claims.stored.get(key)
        if claim is None or claim.spec.volume_name:
            self.drop(key)

    def options(self, claims: Sequence[PersistentVolumeClaim]) -> Iterator[Option]:
        """An option for each of one pod's claims. As in kube-scheduler, the smallest is matched
        first, and a volume is provisioned only where none exists."""
        earlier: dict[str, list[Rows]] = defaultdict(list)
        for claim in sorted(claims, key=lambda claim: claim.size):
            if option := self._decided(claim):
                yield option
                continue
            nodes, reason = self._provisionable(claim)
            picks = None
            if self._available.get(claim.class_name):
                picks = self._matcher(claim.class_name).pick(claim, earlier[claim.class_name])
                earlier[claim.class_name].append(picks)
                nodes |= picks != NO_VOLUME
            yield Option(claim, nodes, reason, decided=False, picks=picks)

    def assume_for(self, task: Task, keys: Iterable[str], row: int) -> None:
        """Choose a volume, or provisioning on this node, for each undecided claim of a pod."""
        try:
            claims = [each for each in self.claims.usable(task, keys) if not each.bound]
        except InputError:
            return
        for claim, nodes, _, decided, picks in list(self.options(claims)):
            if decided or not nodes[row]:
                continue
            assumption = self.assumed[claim.key] = Assumption(claim, row, "")
            if picks is None or picks[row] == NO_VOLUME:
                bump(self._provisioning[claim.class_name], row, claim.size)
            else:
                assumption.volume = self._matcher(claim.class_name).volumes[picks[row]].key
                self._taken[assumption.volume] = assumption
                self._mark(claim.class_name, assumption.volume)

    def sizes_picked(self, option: Option) -> Scores:
        """The size of the existing volume that each node would give the claim, or 0."""
        if option.picks is None:
            return np.zeros(self.cluster.nodes.size)
        return self._matcher(option.claim.class_name).sizes(option.picks)

    def capacity(self, class_name: str) -> Scores:
        """The largest volume that each node can be provisioned, where its driver reports that."""
        return self._capacity(class_name).largest(self._provisioning[class_name]).astype(float)

    def drop(self, key: str) -> None:
        if assumption := self.assumed.pop(key, None):
            claim = assumption.claim
            if assumption.volume:
                del self._taken[assumption.volume]
                self._mark(claim.class_name, assumption.volume)
            else:
                bump(self._provisioning[claim.class_name], assumption.row, -claim.size)

    def drop_if_unused(self, key: str) -> None:
        assumption = self.assumed.get(key)
        if assumption and not assumption.writers and key not in self._in_use:
            self.drop(key)

    def pre_bound_to(self, claim: PersistentVolumeClaim) -> PersistentVolume | None:
        """The volume that names the claim, and that Kubernetes is about to bind to it."""
        for volume in self._pre_bound.get(claim.key, {}).values():
            if volume.is_for(claim) and volume.holds(claim):
                if volume.class_name == claim.class_name and not volume.metadata.deletion_timestamp:
                    return volume
        return None

    def _decided(self, claim: PersistentVolumeClaim) -> Option | None:
        nodes, assumption = self.cluster.nodes, self.assumed.get(claim.key)
        volume = self.pre_bound_to(claim)
        if volume is None and assumption:
            volume = self.claims.volumes.get(assumption.volume)
        if volume and not claim.selected_node:
            reason = f"out of reach of volume {volume.key}"
            return Option(claim, self.topology.of_volume(volume), reason)
        if assumption and not _MANY_NODES.isdisjoint(claim.spec.access_modes):
            # Its reach is unknown until it exists, and the members are checked against it then.
            # Keeping them to one node meanwhile would keep a large gang waiting for ever.
            allowed = self.topology.of_class(self.claims.classes[claim.class_name])
            return Option(claim, allowed, _outside(claim))
        name = claim.selected_node or (nodes.names[assumption.row] if assumption else "")
        if not name:
            return None
        only = np.zeros(nodes.size, dtype=bool)
        if name in nodes.row_of:
            only[nodes.row_of[name]] = True
        if not assumption:
            only &= self._provisionable(claim)[0]
        return Option(claim, only, f"claim {claim.key} is to be provisioned for node {name}")

    def _provisionable(self, claim: PersistentVolumeClaim) -> tuple[Mask, str]:
        cluster, name = self.cluster, claim.class_name
        storage_class = self.claims.classes[name]
        if not storage_class.provisions:
            nowhere = np.zeros(cluster.nodes.size, dtype=bool)
            return nowhere, f"no available volume for claim {claim.key}"
        allowed = self.topology.of_class(storage_class)
        driver = cluster.stored(CSIDriver).get(storage_class.provisioner)
        if not (driver and driver.spec.storage_capacity):
            return allowed, _outside(claim)
        allowed &= self._capacity(name).largest(self._provisioning[name]) >= min(
            claim.size, LARGEST
        )
        return allowed, f"not enough storage of class {name} for claim {claim.key}"

    def _capacity(self, name: str) -> StorageCapacity:
        self._check_epoch()
        revision = self.cluster.revisions[CSIStorageCapacity]
        if name not in self._pools or self._pools[name][0] != revision:
            self._pools[name] = (revision, StorageCapacity(self.cluster, name, self.topology))
        return self._pools[name][1]

    def _matcher(self, name: str) -> AvailableVolumes:
        self._check_epoch()
        if name not in self._matchers:
            volumes, rows = self._available[name].values(), self.cluster.nodes.size
            self._matchers[name] = AvailableVolumes(volumes, self._taken, self.topology, rows)
        return self._matchers[name]

    def _mark(self, class_name: str, volume: str) -> None:
        if class_name in self._matchers:
            free = volume in self._available[class_name] and volume not in self._taken
            self._matchers[class_name].mark(volume, free=free)

    def _check_epoch(self) -> None:
        if self._epoch != self.cluster.nodes.epoch:
            self._matchers, self._pools, self._epoch = {}, {}, self.cluster.nodes.epoch


def _outside(claim: PersistentVolumeClaim) -> str:
    return f"outside the allowedTopologies of StorageClass {claim.class_name}"
