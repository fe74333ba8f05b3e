"""Counts the nodes by the reasons for which the filters reject a pod."""

from collections import Counter

import msgspec
import numpy as np

from lahar.cluster.model.task import Task
from lahar.cluster.nodes.arrays import Mask
from lahar.scheduler.framework.verdict import Verdict
from lahar.scheduler.search.demand import Demand
from lahar.scheduler.search.session import Session

_REASONS_NAMED = 4


class NodeCounts(msgspec.Struct, rename="camel"):
    """A node counts once in the totals, and under every reason of its own verdict."""

    fit: int
    busy: int
    never: int
    busy_reasons: dict[str, int]
    never_reasons: dict[str, int]

    def __str__(self) -> str:
        parts = [f"{self.fit}/{self.fit + self.busy + self.never} nodes fit"]
        for count, what, reasons in (
            (self.busy, "busy", self.busy_reasons),
            (self.never, "never will", self.never_reasons),
        ):
            if count:
                named = [f"{n} {reason}" for reason, n in list(reasons.items())[:_REASONS_NAMED]]
                more = ", ..." if len(reasons) > _REASONS_NAMED else ""
                parts.append(f"{count} {what} ({', '.join(named)}{more})")
        return "; ".join(parts)


def count_nodes(session: Session, task: Task) -> NodeCounts:
    present = session.cluster.nodes.present
    masks: dict[Verdict, dict[str, Mask]] = {Verdict.NEVER: {}, Verdict.BUSY: {}}
    for each in session.fit.rejections(task):
        known = masks[each.verdict].get(each.reason)
        masks[each.verdict][each.reason] = each.nodes if known is None else known | each.nodes
    left = present.copy()
    totals, reasons = {}, {}
    for verdict, by_reason in masks.items():
        counts = Counter({why: _count(nodes & left) for why, nodes in by_reason.items()})
        reasons[verdict] = dict((+counts).most_common())
        before = _count(left)
        for nodes in by_reason.values():
            left &= ~nodes
        totals[verdict] = before - _count(left)
    busy, never = Verdict.BUSY, Verdict.NEVER
    return NodeCounts(_count(left), totals[busy], totals[never], reasons[busy], reasons[never])


def place_until_stuck(session: Session, demand: Demand) -> tuple[int, NodeCounts | None]:
    """Place the gang's pods in a dry run, ignoring network topology. Returns how many fit, and
    the nodes counted for the first pod that does not, if there is one."""
    placed = 0
    with session.txn.dry_run():
        for pod_set in session.placer.hardest_first(demand.pod_sets):
            done = 0
            while done < len(pod_set):
                rows = session.fit.choose(pod_set[done], len(pod_set) - done, None)
                if not rows:
                    return placed + done, count_nodes(session, pod_set[done])
                for row in rows:
                    session.placer.place_one(pod_set[done], row)
                    done += 1
            placed += done
    return placed, None


def _count(nodes: Mask) -> int:
    return int(np.count_nonzero(nodes))
