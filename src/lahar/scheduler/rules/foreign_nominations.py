"""Keeps Lahar's pods out of room that another scheduler has freed for a pod of its own."""

from collections.abc import Sequence

from lahar.api.quantity import Resources, add
from lahar.cluster.model.shape import HostPort, Shape
from lahar.cluster.model.task import Task
from lahar.cluster.nodes.arrays import Mask
from lahar.cluster.nodes.table import NodeTable
from lahar.cluster.state import Cluster
from lahar.scheduler.framework.hooks import Filter
from lahar.scheduler.framework.verdict import Rejection, Verdict


class ForeignNominations(Filter):
    """As in kube-scheduler, a pod with a `nominatedNodeName` counts on that node
    against pods of no higher priority."""

    def __init__(self, cluster: Cluster) -> None:
        self._nodes = cluster.nodes
        self._nominees = cluster.nominees

    def filter(self, task: Task) -> Sequence[Rejection]:
        if not self._nominees:
            return ()
        by_row: dict[int, list[Shape]] = {}
        for pod, shape in self._nominees.values():
            row = self._nodes.row_of.get(pod.status.nominated_node_name)
            if row is not None and (pod.spec.priority or 0) >= (task.pod.spec.priority or 0):
                by_row.setdefault(row, []).append(shape)
        if not by_row:
            return ()
        taken = rows_taken(self._nodes, task.shape, by_row)
        return [Rejection(taken, Verdict.BUSY, "nominated for a pod of another scheduler")]


def rows_taken(nodes: NodeTable, shape: Shape, by_row: dict[int, list[Shape]]) -> Mask:
    """The nodes on which a pod of `shape` would leave no room for the pods that are to come."""

    def is_taken(row: int) -> bool:
        wanted: Resources = {}
        for other in by_row[row]:
            add(wanted, other.footprint)
        return any(
            name in wanted and wanted[name] + own > nodes.free_on(row, name)
            for name, own in shape.footprint.items()
        ) or any(_clash(a, b) for a in shape.ports for other in by_row[row] for b in other.ports)

    return nodes.mask(filter(is_taken, by_row))


def _clash(one: HostPort, other: HostPort) -> bool:
    same_address = one.address == other.address or not (one.address and other.address)
    return one[:2] == other[:2] and same_address
