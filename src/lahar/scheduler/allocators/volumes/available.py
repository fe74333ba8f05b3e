"""What a StorageClass can supply: unbound volumes, and capacity for new ones."""

from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from lahar.api.errors import InputError
from lahar.api.quantity import Quantity, amount
from lahar.api.selectors import NodeSelector, NodeSelectorTerm
from lahar.api.storage import CSIStorageCapacity, PersistentVolume, PersistentVolumeClaim
from lahar.cluster.nodes.arrays import LARGEST, Amounts, Mask, Rows, Scores
from lahar.cluster.state import Cluster
from lahar.scheduler.allocators.volumes.topology import Topology

NO_VOLUME = np.iinfo(np.intp).max
_REMEMBERED_REQUESTS = 64


class AvailableVolumes:
    """One class's available volumes, smallest first. They are grouped by node affinity."""

    def __init__(
        self,
        volumes: Iterable[PersistentVolume],
        taken: Collection[str],
        topology: Topology,
        rows: int,
    ) -> None:
        self.volumes = sorted(volumes, key=lambda volume: (volume.size, volume.key))
        self._index = {volume.key: index for index, volume in enumerate(self.volumes)}
        self._free = np.array([volume.key not in taken for volume in self.volumes], dtype=bool)
        groups: dict[NodeSelector | None, int] = {}
        affinities = (volume.spec.node_affinity.required for volume in self.volumes)
        self._group_of = np.array(
            [groups.setdefault(each, len(groups)) for each in affinities], np.intp
        )
        self._groups = len(groups)
        self._pairs = topology.pairs(list(groups))
        self._rows = rows
        self._sizes = np.array([*(volume.size for volume in self.volumes), 0], dtype=float)
        self._suiting: dict[str, Mask] = {}

    def mark(self, name: str, *, free: bool) -> None:
        if name in self._index:
            self._free[self._index[name]] = free

    def pick(self, claim: PersistentVolumeClaim, earlier: Sequence[Rows]) -> Rows:
        """Each node's smallest volume for the claim, apart from the same pod's earlier picks."""
        groups, rows = self._pairs
        left = self._free & self._suits(claim)
        best = np.full(self._rows, NO_VOLUME)
        for _ in range(len(earlier) + 1):
            indexes, first = left.nonzero()[0], np.full(self._groups, NO_VOLUME)
            np.minimum.at(first, self._group_of[indexes], indexes)
            offered = first[groups]
            for picks in earlier:
                offered[offered == picks[rows]] = NO_VOLUME
            np.minimum.at(best, rows, offered)
            left[first[first != NO_VOLUME]] = False
        return best

    def sizes(self, picks: Rows) -> Scores:
        """The size of each node's pick; 0 where it has none."""
        sizes: Scores = self._sizes[np.minimum(picks, len(self.volumes))]
        return sizes

    def _suits(self, claim: PersistentVolumeClaim) -> Mask:
        request = repr(claim.spec)
        if request not in self._suiting:
            if len(self._suiting) >= _REMEMBERED_REQUESTS:
                self._suiting.clear()
            self._suiting[request] = np.array([each.suits(claim) for each in self.volumes], bool)
        return self._suiting[request]


class StorageCapacity:
    """The capacity that a CSI driver reports for one class."""

    def __init__(self, cluster: Cluster, class_name: str, topology: Topology) -> None:
        selectors, sizes = [], []
        for pool in cluster.stored(CSIStorageCapacity).values():
            if pool.storage_class_name != class_name or pool.node_topology is None:
                continue
            try:
                labels = pool.node_topology.compile()
                total = _bytes(pool.capacity, LARGEST)
                largest = _bytes(pool.maximum_volume_size, _bytes(pool.capacity, -1))
            except InputError as error:
                cluster.changes.faults.append((pool.ref, f"{error}; its capacity is not used"))
                continue
            selectors.append(NodeSelector((NodeSelectorTerm(labels),)) if labels else None)
            sizes.append((total, largest))
        self._total, self._largest = np.array(sizes, dtype=np.int64).reshape(-1, 2).T
        self._pairs = topology.pairs(selectors)
        self._rows = cluster.nodes.size

    def largest(self, assumed: Mapping[int, int]) -> Amounts:
        """The largest volume that each node can get, less the bytes in `assumed`, by row."""
        pools, rows = self._pairs
        by_row = np.zeros(self._rows)
        by_row[list(assumed)] = list(assumed.values())
        spent = np.bincount(pools, by_row[rows], len(self._total))
        left = np.where(spent > 0, np.minimum(self._largest, self._total - spent), self._largest)
        largest = np.full(self._rows, -1, dtype=np.int64)
        np.maximum.at(largest, rows, left[pools].astype(np.int64))
        return largest


def _bytes(quantity: Quantity | None, default: int) -> int:
    return default if quantity is None else min(amount("storage", quantity), LARGEST)
