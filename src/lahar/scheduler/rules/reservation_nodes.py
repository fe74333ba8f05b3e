"""Chooses each reservation's nodes. No node is in two reservations at one time."""

from collections.abc import Callable
from typing import NamedTuple

from lahar.api.quantity import Resources
from lahar.api.reservation import take_nodes
from lahar.api.taints import HARD_EFFECTS, closes_node
from lahar.cluster.model.reservation import Reservation
from lahar.cluster.model.task import LEAVING, Task
from lahar.cluster.nodes.arrays import Mask
from lahar.cluster.state import Cluster

Evictable = Callable[[Task, float], bool]
"""Whether a pod could be evicted at a time."""
_ON_EVERY_NODE = ("DaemonSet", "Node")
"""The owners of daemons and static pods, which make no node worse than another."""


class _Choice(NamedTuple):
    rows: list[int]
    shortfall: str


_Choices = dict[Reservation, _Choice]


def choose_nodes(cluster: Cluster, now: float, evictable: Evictable) -> bool:
    """Returns whether any reservation's nodes changed.

    Those that take all their selected nodes go first, and then the oldest. If that leaves one
    short, another order is used in which it is not, and no other is instead.
    """
    selected = {each: cluster.nodes.matching(each.terms.selector) for each in cluster.reservations}

    def choose(order: list[Reservation]) -> _Choices:
        chosen: _Choices = {}
        for each in sorted(order, key=lambda each: bool(each.terms.resources)):
            chosen[each] = _choose(cluster, each, selected[each], chosen, now, evictable)
        return chosen

    best = choose(cluster.reservations)
    sized = [each for each in cluster.reservations if each.terms.resources]
    if any(a is not b and a.terms.overlaps(b.terms) for a in _short(best) for b in sized):
        # Admission has accepted them with the least choice first, so begin with that order.
        order = sorted(selected, key=lambda r: int(selected[r].sum()) if r.terms.resources else 0)
        tried = [list(best)]
        for _ in sized:
            other = choose(order)
            if _short(other) < _short(best):
                best = other
            tried.append(list(other))
            short = _short(other)
            order = [r for r in other if not r.terms.resources]
            order += sorted((r for r in other if r.terms.resources), key=lambda r: r not in short)
            if not _short(best) or order in tried:
                break
    changed = False
    for each, (rows, shortfall) in best.items():
        each.shortfall = shortfall
        if (named := {row: cluster.nodes.names[row] for row in sorted(rows)}) != each.rows:
            each.set_rows(named)
            changed = True
    return changed


def _short(chosen: _Choices) -> set[Reservation]:
    return {each for each, choice in chosen.items() if choice.shortfall and each.terms.resources}


def _choose(
    cluster: Cluster,
    reservation: Reservation,
    selected: Mask,
    earlier: _Choices,
    now: float,
    evictable: Evictable,
) -> _Choice:
    terms, left = reservation.terms, selected.copy()
    overlapping = [
        r for r in cluster.reservations if r is not reservation and r.terms.overlaps(terms)
    ]
    rivals = [r for r in earlier if r in overlapping and selected[earlier[r].rows].any()]
    for other in rivals:
        left[earlier[other].rows] = False
    rows: list[int] = left.nonzero()[0].tolist()
    if not (rows or rivals):
        return _Choice([], "it selects no node")
    others = f"reservation {rivals[0].name}{' and others' * (len(rivals) > 1)}" if rivals else ""
    if not terms.resources:
        return _Choice(rows, others and f"it overlaps {others}, and does without the nodes in both")
    later = {row for other in overlapping if other not in earlier for row in other.rows}
    rows, lacking = _best(cluster, reservation, rows, later, now, evictable)
    return _Choice(rows, lacking and f"it lacks {lacking}{others and f' beside {others}'}")


def _best(
    cluster: Cluster,
    reservation: Reservation,
    rows: list[int],
    later: set[int],
    now: float,
    evictable: Evictable,
) -> tuple[list[int], str]:
    """The nodes that give its resources, and what they still lack. `later` are the rows of the
    reservations that choose after it."""
    nodes, terms, had = cluster.nodes, reservation.terms, reservation.rows
    is_active = reservation.is_active(now)
    taints = [[t for t in each or () if t.effect in HARD_EFFECTS] for each in nodes.taints.code_of]
    closed = [any(map(closes_node, each)) for each in taints]

    def serves(row: int) -> bool:
        # A node under maintenance is expected to be cordoned, and to go down.
        if row in had and not terms.queues and (is_active or nodes.cordoned[row]):
            return True
        return not (nodes.cordoned[row] or closed[nodes.taints.codes[row]])

    def is_evicted(task: Task, row: int) -> bool:
        if not (terms.evict and task.job):
            return False
        # It finishes with a node that it has begun to empty, or those evictions were in vain.
        begun = task.state is LEAVING or (is_active and row in had)
        return begun or evictable(task, max(now, terms.start))

    def cost(row: int) -> tuple[float, ...]:
        tasks = cluster.tasks_on.get(row, ())
        in_use = not terms.queues or any(t.job and reservation.is_for(t.job.queue) for t in tasks)
        if is_active and row in had and in_use:
            return ()
        late = [task for task in tasks if _is_late(reservation, task, now)]
        free_at = max((t.end(now) for t in late if not is_evicted(t, row)), default=terms.start)
        is_dedicated = bool(taints[nodes.taints.codes[row]]) and row not in had
        is_others = row in later and row not in had
        among_equals = (row not in had, len(tasks), nodes.rank.item(row))
        return is_others, is_dedicated, bool(late), free_at, *among_equals

    def size(row: int) -> Resources:
        return {name: nodes.allocatable[name].item(row) for name in terms.resources}

    ordered = sorted(filter(serves, rows), key=cost)
    names, lacking = take_nodes(terms.resources, ((nodes.names[r], size(r)) for r in ordered))
    return [nodes.row_of[name] for name in names], lacking


def _is_late(reservation: Reservation, task: Task, now: float) -> bool:
    """Another scheduler's pod counts only if it uses a resource that is reserved."""
    if task.job:
        return reservation.is_overrun_by(task, now)
    terms, owner = reservation.terms, task.pod.metadata.controller
    if owner and owner.kind in _ON_EVERY_NODE:
        return False
    return any(map(task.shape.request.get, terms.resources)) and task.end(now) > terms.start
