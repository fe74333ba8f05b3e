"""Tries an action for a job whose queue has reserved nodes.

Those nodes are no part of what the queues share, so the pods that go there count only against
capabilities. Which pods do is known only from a plan. So some are assumed to, and the action is
tried again with fewer until its plan bears that out.
"""

from lahar.cluster.model.task import Task
from lahar.cluster.nodes.arrays import Mask
from lahar.scheduler.actions.action import Action, Attempt, Plan
from lahar.scheduler.actions.allocate import Allocate
from lahar.scheduler.framework.hints import ANY_POD_IS_PLACED, ANY_POD_LEAVES, SHARES_CHANGE
from lahar.scheduler.framework.wait import OVER_SHARE, Cause, Reason, Wait
from lahar.scheduler.holds.hold import Hold
from lahar.scheduler.rules.reserved_nodes import assuming_reserved
from lahar.scheduler.search.demand import Demand
from lahar.scheduler.search.session import Session

# The action's own hints are not enough, as they compare the queue's use without the assumption.
_USE_CHANGES = Wait(Reason(Cause.NODES), (ANY_POD_LEAVES, ANY_POD_IS_PLACED, SHARES_CHANGE))


class AllocateReserved(Allocate):
    """Allocates wholly on reserved nodes, where only capabilities limit a gang."""

    def _refusal(self, attempt: Attempt, holds: list[Hold]) -> Wait | None:
        demand, now = attempt.demand, attempt.now
        shortfall = self.session.policy.shortfall(demand.queue, demand.amounts)
        vote = self.admissions.vote(demand.job, demand, now, must_wait=False)
        if (shortfall and not shortfall.is_of_sharing) or not (vote.admit or vote.for_nodes):
            return Wait(Reason(Cause.QUOTA), (ANY_POD_LEAVES,))
        return None


def wholly_inside(action: Action, attempt: Attempt, reserved: Mask) -> Plan | Wait:
    """Try the action on the reserved nodes alone."""
    tasks = frozenset(attempt.demand.tasks)
    action.within = reserved
    try:
        return _attempt(action, attempt._replace(over_share=False), tasks)
    finally:
        action.within = None


def partly_inside(action: Action, attempt: Attempt, reserved: Mask) -> Plan | Wait:
    """Try the action on all nodes, for a gang of which some pods go to the reserved ones."""
    txn, demand = action.session.txn, attempt.demand
    assumed = _most_that_fit(action.session, demand, reserved) if len(demand.tasks) > 1 else None
    savepoint = txn.savepoint()
    while assumed:
        outcome = _attempt(action, attempt, assumed)
        if isinstance(outcome, Wait) or not outcome.assignments:
            return outcome
        landed = frozenset(task for task, row, _ in outcome.assignments if reserved[row])
        if assumed <= landed:
            return outcome
        txn.rollback(savepoint)
        assumed = landed if len(landed) < len(assumed) else landed & assumed
    return _USE_CHANGES


def _attempt(action: Action, attempt: Attempt, assumed: frozenset[Task]) -> Plan | Wait:
    session, demand = action.session, attempt.demand
    with assuming_reserved(session.cluster, demand.queue, assumed):
        outcome = None if session.exceeded(demand) else action.attempt(attempt)
    if outcome is None or outcome is OVER_SHARE:
        return _USE_CHANGES
    return outcome if isinstance(outcome, Plan) else outcome.also(_USE_CHANGES)


def _most_that_fit(session: Session, demand: Demand, reserved: Mask) -> frozenset[Task]:
    """Of each set of pods, as many as the reserved nodes would take if they were empty."""
    size = session.cluster.nodes.allocatable
    counts = (int(session.fit.slots(pods[0], size)[reserved].sum()) for pods in demand.pod_sets)
    return frozenset(
        task for pods, count in zip(demand.pod_sets, counts, strict=True) for task in pods[:count]
    )
