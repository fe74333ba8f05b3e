"""The nodes that can reach a volume, a StorageClass or a CSIStorageCapacity."""

from collections.abc import Sequence

import numpy as np

from lahar.api.errors import InputError
from lahar.api.selectors import NodeSelector, NodeSelectorTerm, Requirement
from lahar.api.storage import PersistentVolume, StorageClass
from lahar.cluster.nodes.arrays import Mask, Rows
from lahar.cluster.nodes.table import NodeTable

_ZONE_LABELS = {
    f"{prefix}.kubernetes.io/{level}": f"topology.kubernetes.io/{level}"
    for prefix in ("topology", "failure-domain.beta")
    for level in ("zone", "region")
}


class Topology:
    """Caches rows and not masks, because every local volume has a selector of its own."""

    def __init__(self, nodes: NodeTable) -> None:
        self._nodes = nodes
        self._known: dict[NodeSelector | None, Rows] = {}
        self._epoch = nodes.epoch

    def rows(self, selector: NodeSelector | None) -> Rows:
        """The rows that `selector` matches. None matches all nodes; a malformed term, no node."""
        nodes = self._nodes
        if self._epoch != nodes.epoch:
            self._known, self._epoch = {}, nodes.epoch
        if selector not in self._known:
            matched = nodes.present & (selector is None)
            for term in filter(_is_valid, selector.node_selector_terms if selector else ()):
                matched |= nodes.matching_term(term)
            self._known[selector] = matched.nonzero()[0]
        return self._known[selector]

    def pairs(self, selectors: Sequence[NodeSelector | None]) -> tuple[Rows, Rows]:
        """Every (index of a selector, row that it selects), as two columns."""
        rows = [np.zeros(0, dtype=np.intp), *map(self.rows, selectors)]
        sizes = [len(each) for each in rows[1:]]
        return np.repeat(np.arange(len(selectors)), sizes), np.concatenate(rows)

    def of_volume(self, volume: PersistentVolume) -> Mask:
        return self._mask(volume.spec.node_affinity.required)

    def of_class(self, storage_class: StorageClass) -> Mask:
        terms = tuple(
            NodeSelectorTerm(
                tuple(
                    Requirement(each.key, "In", each.values) for each in t.match_label_expressions
                )
            )
            for t in storage_class.allowed_topologies
        )
        return self._mask(NodeSelector(terms) if terms else None)

    def outside_zones(self, volume: PersistentVolume) -> Mask | None:
        """The nodes that the volume's zone and region labels rule out, if it has such labels."""
        nodes, outside = self._nodes, []
        for key, newer in _ZONE_LABELS.items():
            zones = tuple(volume.metadata.labels.get(key, "").split("__"))
            if all(zones):
                own, other = (nodes.matching((Requirement(k, "In", zones),)) for k in (key, newer))
                outside.append(~np.where(nodes.label(key).codes > 0, own, other))
        if not outside:
            return None
        # A node with no such label at all is taken to be in a cluster of one zone.
        zoned = np.logical_or.reduce([nodes.label(key).codes > 0 for key in _ZONE_LABELS])
        ruled_out: Mask = zoned & np.logical_or.reduce(outside)
        return ruled_out

    def _mask(self, selector: NodeSelector | None) -> Mask:
        mask = np.zeros(self._nodes.size, dtype=bool)
        mask[self.rows(selector)] = True
        return mask


def _is_valid(term: NodeSelectorTerm) -> bool:
    try:
        for requirement in term.match_expressions:
            requirement.check(numeric=True)
    except InputError:
        return False
    return True
