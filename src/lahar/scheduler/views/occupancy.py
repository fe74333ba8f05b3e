"""How full each rack and node is, as plain data for the live page."""

from typing import NamedTuple

import numpy as np

from lahar.api.quantity import CPU, is_gpu
from lahar.cluster.nodes.arrays import Amounts
from lahar.cluster.state import Cluster
from lahar.scheduler.framework.hooks import Confine, ReportsGpus
from lahar.scheduler.framework.policy import Policy

MOST_RACKS = 300
MOST_NODES = 1500
ZONE = "topology.kubernetes.io/zone"
_LABELS_SAMPLED = 32

_Racks = tuple[str, list[str], Amounts]
"""What nodes are grouped by, the names of the racks, and the index of the rack of each node."""


class NodeUse(NamedTuple):
    name: str
    used: int
    size: int
    closed: bool
    """It is cordoned or not ready."""


class Rack(NamedTuple):
    name: str
    """Empty for the nodes that are in none."""
    used: int
    size: int
    node_count: int
    nodes: list[NodeUse]
    """Empty in a cluster that is too large to show node by node."""


class Occupancy(NamedTuple):
    gpus: bool
    """Whether GPUs are counted. In a cluster with none, CPUs are."""
    used: int
    size: int
    node_count: int
    grouping: str
    """What nodes are grouped by: `HyperNode`, the key of a label, or nothing."""
    racks: list[Rack]
    rack_count: int


def occupancy(cluster: Cluster, policy: Policy) -> Occupancy:
    nodes = cluster.nodes
    used, size = gpus_by_node(cluster, policy)
    if not (gpus := bool(size.any())):
        size = nodes.allocatable[CPU] // 1000
        used = np.minimum(-((nodes.idle[CPU] - nodes.allocatable[CPU]) // 1000), size)
    rows = np.flatnonzero(nodes.present & (size > 0))
    grouping, names, codes = _hypernodes(cluster, policy) or _labelled(cluster, rows)
    counts, sizes, uses = (
        np.bincount(codes[rows], weights, len(names)).astype(np.int64)
        for weights in (None, size[rows], used[rows])
    )
    members: dict[int, list[NodeUse]] = {}
    for row in rows.tolist() if len(rows) <= MOST_NODES else ():
        node = nodes.objects[row]
        assert node is not None
        unready = any(c.type == "Ready" and c.status != "True" for c in node.status.conditions)
        use = NodeUse(
            nodes.names[row], int(used[row]), int(size[row]), node.spec.unschedulable or unready
        )
        members.setdefault(int(codes[row]), []).append(use)
    populated = sorted(np.flatnonzero(counts).tolist(), key=names.__getitem__)
    racks = [
        Rack(names[i], int(uses[i]), int(sizes[i]), int(counts[i]), members.get(i, []))
        for i in populated[:MOST_RACKS]
    ]
    totals = int(uses.sum()), int(sizes.sum()), len(rows)
    return Occupancy(gpus, *totals, grouping, racks, len(populated))


def gpus_by_node(cluster: Cluster, policy: Policy) -> tuple[Amounts, Amounts]:
    """In use, and in all. A node may offer its GPUs under several names, or in parts."""
    nodes = cluster.nodes
    size, shared, whole = (np.zeros(nodes.size, dtype=np.int64) for _ in range(3))
    for each in policy.having(ReportsGpus):
        in_use, total = each.gpus_by_node()
        shared, size = shared + in_use, size + total
    for name in filter(is_gpu, nodes.total):
        size = np.maximum(size, nodes.allocatable[name])
        taken = nodes.allocatable[name] - nodes.idle[name]
        if name.startswith("volcano.sh/"):
            shared = np.maximum(shared, taken)
        else:
            whole += taken
    return np.minimum(whole + shared, size) * nodes.present, size * nodes.present


def _hypernodes(cluster: Cluster, policy: Policy) -> _Racks | None:
    """The lowest tier, if a plugin reads the network topology."""
    tree = next((each.tree for each in policy.having(Confine)), None)
    if tree is None or len(tree) == 1:
        return None
    names, codes = [""], np.zeros(cluster.nodes.size, dtype=np.int64)
    for domain in np.flatnonzero(tree.tiers == tree.tiers[0]).tolist():
        codes[tree.mask(domain)] = len(names)
        names.append(tree.names[domain])
    return "HyperNode", names, codes


def _labelled(cluster: Cluster, rows: Amounts) -> _Racks:
    nodes = cluster.nodes
    sample = (nodes.objects[row] for row in rows[:: len(rows) // _LABELS_SAMPLED + 1].tolist())
    keys = {key for node in sample if node for key in node.metadata.labels}
    named = (key for key in sorted(keys) if key.rpartition("/")[2] in ("rack", "rack-id"))
    key = next(named, ZONE if ZONE in keys else "")
    if not key:
        return "", [""], np.zeros(nodes.size, dtype=np.int64)
    column = nodes.label(key)
    return key, [value or "" for value in column.code_of], column.codes
