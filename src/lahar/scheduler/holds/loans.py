"""Loans: held room is lent to work that will be gone before the holder's expected start."""

from collections.abc import Iterable

from lahar.cluster.model.task import FOREVER, Assignment
from lahar.scheduler.framework.hooks import VictimSearch
from lahar.scheduler.framework.wait import LoanTime
from lahar.scheduler.holds.hold import Hold
from lahar.scheduler.search.demand import Demand
from lahar.scheduler.search.session import Session
from lahar.scheduler.search.victim_rules import protection


def loan_time(session: Session, demand: Demand, now: float) -> LoanTime:
    """How long the demand would use held room. If its pods are protected from eviction, only
    `activeDeadlineSeconds` counts as a limit, as nothing else would stop an overrun."""
    limit = max(task.limit for task in demand.tasks)
    predicted = session.cluster.predictor.of_pending(demand.job).at_most
    if predicted == limit:
        predicted = FOREVER  # it says nothing new
    if limit < FOREVER:
        search = VictimSearch(demand.job, demand.tasks, demand.amounts, False, now)
        if protection(session.policy.protectors, search, demand.tasks):
            limit = max(task.deadline for task in demand.tasks)
    return LoanTime(limit, predicted)


def longest_loan(holds: Iterable[Hold], now: float) -> LoanTime:
    """The longest for which any of the holds lends its room."""
    by_limit, by_prediction = zip(*(hold.loan_terms for hold in holds), strict=True)
    return LoanTime(max(by_limit) - now, max(by_prediction) - now)


def touched_by(holds: list[Hold], demand: Demand, assignments: Iterable[Assignment]) -> list[Hold]:
    """Those of `holds` whose nodes or quota the demand would use."""
    rows = {each.row for each in assignments} if holds else set()
    return [
        hold
        for hold in holds
        if not rows.isdisjoint(hold.rows) or (hold.quota and hold.queue is demand.queue)
    ]
