"""How much of each node is in use, and which nodes are out of service."""

import numpy as np

from lahar.api.quantity import CPU, is_gpu
from lahar.api.taints import HARD_EFFECTS, closes_node
from lahar.cluster.nodes.arrays import Amounts, Mask
from lahar.cluster.state import Cluster
from lahar.scheduler.framework.hooks import ReportsGpus
from lahar.scheduler.framework.policy import Policy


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


def cpus_by_node(cluster: Cluster) -> tuple[Amounts, Amounts]:
    """In use, and in all. A CPU that is partly requested is in use."""
    allocatable, idle = cluster.nodes.allocatable[CPU], cluster.nodes.idle[CPU]
    size = allocatable // 1000
    return np.minimum(-((idle - allocatable) // 1000), size), size


def out_of_service(cluster: Cluster) -> Mask:
    """The nodes that are cordoned, not ready, or about to be removed."""
    nodes = cluster.nodes
    closing = [
        any(each.effect in HARD_EFFECTS and closes_node(each) for each in taints or ())
        for taints in nodes.taints.code_of
    ]
    closed: Mask = np.array(closing, dtype=bool)[nodes.taints.codes] | nodes.cordoned
    return closed
