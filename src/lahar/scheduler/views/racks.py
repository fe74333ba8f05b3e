"""Groups nodes into racks: by HyperNode, by a label that names a rack, or by zone."""

from typing import NamedTuple

import numpy as np

from lahar.cluster.state import Cluster
from lahar.scheduler.framework.hooks import Confine
from lahar.scheduler.framework.policy import Policy

ZONE = "topology.kubernetes.io/zone"
_NODES_SAMPLED = 32


class Racks(NamedTuple):
    grouping: str
    """`HyperNode`, the key of a label, or nothing."""
    by_row: list[str]
    """Each node's rack; empty if it is in none."""


def racks(cluster: Cluster, policy: Policy) -> Racks:
    return _hypernodes(cluster, policy) or _labelled(cluster)


def _hypernodes(cluster: Cluster, policy: Policy) -> Racks | None:
    """The lowest tier, if a plugin reads the network topology."""
    tree = next((each.tree for each in policy.having(Confine)), None)
    if tree is None or len(tree) == 1:
        return None
    names = np.full(cluster.nodes.size, "", dtype=object)
    for domain in np.flatnonzero(tree.tiers == tree.tiers[0]).tolist():
        names[tree.mask(domain)] = tree.names[domain]
    return Racks("HyperNode", names.tolist())


def _labelled(cluster: Cluster) -> Racks:
    nodes = cluster.nodes
    sample = nodes.objects[:: len(nodes.row_of) // _NODES_SAMPLED + 1]
    keys = {key for node in sample if node for key in node.metadata.labels}
    named = (key for key in sorted(keys) if key.rpartition("/")[2] in ("rack", "rack-id"))
    key = next(named, ZONE if ZONE in keys else "")
    return Racks(key, [node.metadata.labels.get(key, "") if node else "" for node in nodes.objects])
