"""What each node is doing, for `lahar node list` and the live page."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Literal

import msgspec

from lahar.api.core import Taint
from lahar.api.quantity import CPU, gpus_in
from lahar.api.taints import HARD_EFFECTS
from lahar.cluster.model.task import Assignment, Task
from lahar.scheduler.cycle.loop import Cycle
from lahar.scheduler.framework.wait import Cause
from lahar.scheduler.holds.hold import Hold
from lahar.scheduler.views.occupancy import cpus_by_node, gpus_by_node, out_of_service
from lahar.scheduler.views.racks import racks

NodeState = Literal["idle", "held", "mixed", "allocated", "reserved", "cordoned", "down"]
"""Slurm's words, where it has them."""
Unit = Literal["GPU", "CPU"]


class Counts(msgspec.Struct, rename="camel", kw_only=True, gc=False):
    """GPUs, or CPUs. The others add up to `size`."""

    size: int = 0
    used: int = 0
    held: int = 0
    """Unused, and kept for a job that waits or is about to start."""
    reserved: int = 0
    """Unused, in a reservation that has begun."""
    unavailable: int = 0
    """Unused, on a node that is cordoned or down."""
    idle: int = 0

    def add(self, other: "Counts") -> None:
        for name in Counts.__struct_fields__:
            setattr(self, name, getattr(self, name) + getattr(other, name))


class NodeRow(Counts):
    name: str
    rack: str
    state: NodeState
    taints: list[str]
    """Those that keep pods off, as kubectl writes them."""
    held_for: list[str]
    reservation: str
    """The one that it is in now, or else the next."""
    pods: int
    """Those of this scheduler."""
    drains_at: float
    """When those have all reached their time limits."""


def node_rows(
    cycle: Cycle, unit: Unit, is_starting: Callable[[Task], bool], most_planned: int, now: float
) -> Iterator[NodeRow]:
    """By name. The scheduler may step between two rows.

    Of the holds that the scheduler has not had to plan yet, `most_planned` are counted.
    """
    cluster, policy = cycle.session.cluster, cycle.session.policy
    nodes = cluster.nodes
    used, sizes = gpus_by_node(cluster, policy) if unit == "GPU" else cpus_by_node(cluster)
    kept: dict[int, list[Task]] = defaultdict(list)
    for task, row, _ in _kept_room(cycle, most_planned, now):
        kept[row].append(task)
    reserved = {
        row: each
        for each in sorted(cluster.reservations, key=lambda each: -each.terms.start)
        for row in each.rows
    }
    rack_of, closed = racks(cluster, policy).by_row, out_of_service(cluster)
    for name, row in sorted(nodes.row_of.items()):
        node = nodes.objects[row]
        if node is None or node.metadata.name != name:
            continue
        tasks = [task for task in cluster.tasks_on.get(row, ()) if task.job]
        starting = [task for task in tasks if is_starting(task)]
        running = [task for task in tasks if not is_starting(task)]
        size, in_use = int(sizes[row]), max(int(used[row]) - _amount(starting, unit), 0)
        coming = [] if closed[row] else [*kept.get(row, ()), *starting]
        held = min(_amount(coming, unit), size - in_use)
        state: NodeState = "held" if held else "idle"
        rest = "idle"
        if closed[row]:
            state, rest = "cordoned" if node.spec.unschedulable else "down", "unavailable"
        elif row in reserved and reserved[row].is_active(now):
            state = rest = "reserved"
        elif in_use or running:
            state = "allocated" if size and in_use == size else "mixed"
        yield NodeRow(
            name=name,
            rack=rack_of[row],
            state=state,
            taints=[_taint(each) for each in node.spec.taints if each.effect in HARD_EFFECTS],
            held_for=list(dict.fromkeys(task.job.title for task in coming if task.job)),
            reservation=reserved[row].name if row in reserved else "",
            pods=len(running),
            drains_at=max((task.end(now) for task in running), default=now),
            size=size,
            used=in_use,
            held=held,
            **{rest: size - in_use - held},
        )


def _kept_room(cycle: Cycle, most_planned: int, now: float) -> Iterator[Assignment]:
    for nomination in cycle.nominations.by_job.values():
        yield from (room.assignment for room in nomination.kept)
    for hold in _holds_in_force(cycle, most_planned, now):
        yield from hold.assignments


def _holds_in_force(cycle: Cycle, most_planned: int, now: float) -> list[Hold]:
    """Those that bind a new job of the same priority, or keep out a job that waits."""
    holds = cycle.holds
    kept_out = [
        holds.rank(each.jobs[0])
        for each in cycle.pending.classes.values()
        if each.reason and each.reason.cause is Cause.HELD
    ]
    any_due = any(rank.is_due(now) for rank in holds.ranks.values())
    return [
        hold
        for hold in holds.preview(now, most_planned if any_due else 0)
        if (rank := holds.ranks[hold.job]).is_due(now)
        or any(rank.outranks(other, now) for other in kept_out)
    ]


def _amount(tasks: Sequence[Task], unit: Unit) -> int:
    if unit == "GPU":
        return sum(gpus_in(task.shape.request) for task in tasks)
    return sum(task.shape.request.get(CPU, 0) for task in tasks) // 1000


def _taint(taint: Taint) -> str:
    return f"{taint.key}{'=' * bool(taint.value)}{taint.value}:{taint.effect}"
