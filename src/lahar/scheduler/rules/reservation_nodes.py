"""Chooses each reservation's nodes. No node is in two reservations at one time."""

from lahar.api.quantity import Resources
from lahar.api.reservation import take_nodes
from lahar.api.taints import HARD_EFFECTS, closes_node
from lahar.cluster.model.reservation import Reservation
from lahar.cluster.state import Cluster


def choose_nodes(cluster: Cluster, now: float) -> bool:
    """Those that take all their selected nodes go first, and otherwise the oldest. Returns whether
    any reservation's nodes changed."""
    earlier: list[Reservation] = []
    changed = False
    for each in sorted(cluster.reservations, key=lambda each: bool(each.terms.resources)):
        selected = cluster.nodes.matching(each.terms.selector)
        rivals = [r for r in earlier if r.terms.overlaps(each.terms) and (r.nodes & selected).any()]
        for other in rivals:
            selected &= ~other.nodes
        rows: list[int] = selected.nonzero()[0].tolist()
        others = (
            f"reservation {rivals[0].name}{' and others' * (len(rivals) > 1)}" if rivals else ""
        )
        if each.terms.resources:
            rows, lacking = _best(cluster, each, rows, now)
            each.shortfall = lacking and f"it lacks {lacking}{others and f' beside {others}'}"
        else:
            each.shortfall = others and f"it overlaps {others}, and does without the nodes in both"
        if not (rows or rivals or selected.any()):
            each.shortfall = "it selects no node"
        chosen = {row: cluster.nodes.names[row] for row in sorted(rows)}
        if chosen != each.rows:
            each.set_rows(chosen)
            changed = True
        earlier.append(each)
    return changed


def _best(
    cluster: Cluster, reservation: Reservation, rows: list[int], now: float
) -> tuple[list[int], str]:
    """The nodes that give its resources, and what they still lack."""
    nodes, terms, had = cluster.nodes, reservation.terms, reservation.rows
    is_active = reservation.is_active(now)
    taints = [[t for t in each or () if t.effect in HARD_EFFECTS] for each in nodes.taints.code_of]
    closed = [any(map(closes_node, each)) for each in taints]
    later = {
        row
        for other in cluster.reservations
        if other is not reservation and other.terms.overlaps(terms)
        for row in other.rows
    }

    def serves(row: int) -> bool:
        # A node under maintenance is expected to be cordoned, and to go down.
        if row in had and not terms.queues and (is_active or nodes.cordoned[row]):
            return True
        return not (nodes.cordoned[row] or closed[nodes.taints.codes[row]])

    def cost(row: int) -> tuple[int, ...]:
        tasks = cluster.tasks_on.get(row, ())
        in_use = not terms.queues or any(t.job and reservation.is_for(t.job.queue) for t in tasks)
        if is_active and row in had and in_use:
            return ()
        is_late = any(reservation.is_overrun_by(task, now) for task in tasks)
        is_dedicated = bool(taints[nodes.taints.codes[row]]) and row not in had
        is_others = row in later and row not in had
        return is_others, is_dedicated, is_late, row not in had, len(tasks), nodes.rank.item(row)

    def size(row: int) -> Resources:
        return {name: nodes.allocatable[name].item(row) for name in terms.resources}

    ordered = sorted(filter(serves, rows), key=cost)
    names, lacking = take_nodes(terms.resources, ((nodes.names[r], size(r)) for r in ordered))
    return [nodes.row_of[name] for name in names], lacking
