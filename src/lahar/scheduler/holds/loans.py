"""Loans: held room is lent to work that will be gone before the holder's expected start."""

from collections.abc import Iterable

from lahar.cluster.model.task import FOREVER, Assignment
from lahar.scheduler.framework.hooks import VictimSearch
from lahar.scheduler.framework.policy import Policy
from lahar.scheduler.holds.hold import Hold
from lahar.scheduler.search.demand import Demand
from lahar.scheduler.search.victim_rules import protection


def loan_time(policy: Policy, demand: Demand, now: float) -> float:
    """How long the demand would use held room. If its pods are protected from eviction, only
    `activeDeadlineSeconds` counts, as nothing else would stop an overrun."""
    longest = max(task.limit for task in demand.tasks)
    if longest < FOREVER:
        search = VictimSearch(demand.job, demand.tasks, demand.amounts, False, now)
        if protection(policy.protectors, search, demand.tasks):
            return max(task.deadline for task in demand.tasks)
    return longest


def touched_by(holds: list[Hold], demand: Demand, assignments: Iterable[Assignment]) -> list[Hold]:
    """Those of `holds` whose nodes or quota the demand would use."""
    rows = {each.row for each in assignments} if holds else set()
    return [
        hold
        for hold in holds
        if not rows.isdisjoint(hold.rows) or (hold.quota and hold.queue is demand.queue)
    ]
