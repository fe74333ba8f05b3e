"""What each node is doing, for `lahar node list`."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from lahar.api.quantity import is_gpu
from lahar.api.taints import HARD_EFFECTS, closes_node
from lahar.cluster.model.task import Task
from lahar.scheduler.cycle.loop import Cycle
from lahar.scheduler.holds.rank import IN_ORDER
from lahar.scheduler.views.occupancy import gpus_by_node


class NodeRow(NamedTuple):
    name: str
    labels: Mapping[str, str]
    closed: str
    """`cordoned` or `down` if it takes no pods."""
    is_tainted: bool
    reservation: str
    """The one that it is in now, or else the next."""
    is_reserved_now: bool
    gpus: int
    used: int
    held: int
    """Idle, and kept for a job that waits or is about to start."""
    pods: int
    """Those of this scheduler."""
    drains_at: float
    """When those have all reached their time limits."""


def node_rows(cycle: Cycle, now: float) -> Iterator[NodeRow]:
    """Pods that this scheduler has placed itself count as held room, and not as running."""
    cluster, nodes = cycle.session.cluster, cycle.session.cluster.nodes
    used, sizes = gpus_by_node(cluster, cycle.session.policy)
    kept = Counter[int]()
    rooms = [room for each in cycle.nominations.by_job.values() for room in each.kept]
    for task, row, _ in [room.assignment for room in rooms]:
        kept[row] += _gpus(task)
    for hold in cycle.holds.all(now):
        rank = cycle.holds.ranks[hold.job]
        for task, row, _ in hold.assignments if rank.due <= now or rank.due == IN_ORDER else ():
            kept[row] += _gpus(task)
    reserved = {
        row: each
        for each in sorted(cluster.reservations, key=lambda each: -each.terms.start)
        for row in each.rows
    }
    taints = list(nodes.taints.code_of)
    for name, row in sorted(nodes.row_of.items()):
        if (node := nodes.objects[row]) is None:
            continue
        tasks = [task for task in cluster.tasks_on.get(row, ()) if task.job]
        running = [task for task in tasks if not task.planned]
        starting = sum(_gpus(task) for task in tasks if task.planned)
        hard = [t for t in taints[nodes.taints.codes[row]] or () if t.effect in HARD_EFFECTS]
        in_use = max(int(used[row]) - starting, 0)
        yield NodeRow(
            name=name,
            labels=node.metadata.labels,
            closed="cordoned" if node.spec.unschedulable else "down" * any(map(closes_node, hard)),
            is_tainted=bool(hard),
            reservation=reserved[row].name if row in reserved else "",
            is_reserved_now=row in reserved and reserved[row].is_active(now),
            gpus=int(sizes[row]),
            used=in_use,
            held=max(min(kept[row] + starting, int(sizes[row]) - in_use), 0),
            pods=len(running),
            drains_at=max((task.end(now) for task in running), default=now),
        )


def _gpus(task: Task) -> int:
    return sum(amount for name, amount in task.shape.request.items() if is_gpu(name))
