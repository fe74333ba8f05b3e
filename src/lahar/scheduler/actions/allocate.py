"""The action allocate: places a gang in free room, or in held room that it will leave in time."""

from lahar.cluster.model.task import FOREVER
from lahar.scheduler.actions.action import Action, Attempt, Plan
from lahar.scheduler.framework.hints import ANY_POD_IS_PLACED, ANY_POD_LEAVES, SHARES_CHANGE, Hint
from lahar.scheduler.framework.wait import OVER_SHARE, Cause, Reason, Wait
from lahar.scheduler.holds.hold import Hold
from lahar.scheduler.holds.loans import loan_time, touched_by
from lahar.scheduler.queueing.hints import HoldChanges, QueueHasRoom, room_hint
from lahar.scheduler.search.demand import Demand


class Allocate(Action):
    def attempt(self, attempt: Attempt) -> Plan | Wait:
        session, (demand, now, over_share, _) = self.session, attempt
        if not session.placer.has_room(demand.pod_sets, session.cluster.nodes.idle):
            return self._short_of_nodes(demand)
        must, should = self.holds.against(demand, now, over_share=over_share)
        lending: list[Hold] = []
        if must or should:
            returned_by = now + loan_time(session.policy, demand, now)
            lending = [hold for hold in (*must, *should) if returned_by <= hold.start < FOREVER]
            must, should = ([h for h in some if h not in lending] for some in (must, should))
        with session.txn.holding(must):
            if wait := self._refusal(attempt, must):
                return wait
            with session.txn.holding(should):
                assignments = session.placer.place(demand)
            respected, overtaken = must + should, []
            if assignments is None and should:
                assignments = session.placer.place(demand)
                respected, overtaken = must, touched_by(should, demand, assignments or ())
        if assignments is None:
            return self._no_placement(demand, must, now)
        lenders = tuple(hold.job.uid for hold in touched_by(lending, demand, assignments))
        return Plan(demand.job, assignments, None, lenders, respected + lending, overtaken)

    def _refusal(self, attempt: Attempt, holds: list[Hold]) -> Wait | None:
        """What stops the demand whatever the nodes have: its queue's limits, or admission."""
        policy, (demand, now, over_share, _) = self.session.policy, attempt
        # `minResources` beyond these pods are left to admission, unless a hold keeps quota.
        quota_held = any(hold.quota for hold in holds)
        shortfall = policy.shortfall(demand.queue, demand.quota if quota_held else demand.amounts)
        if shortfall and not shortfall.soft and not quota_held:
            hint = QueueHasRoom(demand.queue, shortfall.resource, shortfall.wanted, policy)
            return Wait(Reason(Cause.QUOTA, shortfall.resource), (hint,))
        if (shortfall and not shortfall.soft) or self.holds.share_is_held(demand, holds):
            return _held(holds, (ANY_POD_LEAVES, SHARES_CHANGE), now)
        if shortfall and not over_share:
            return OVER_SHARE
        vote = self.admissions.vote(demand.job, demand, now, must_wait=False)
        if vote.admit:
            return None
        wait = Wait(Reason(Cause.ENQUEUE))
        return self.admissions.refused(demand.job, demand, vote, wait, now)

    def _short_of_nodes(self, demand: Demand) -> Wait:
        """The wait for a demand that lacks free room. It names any lacking quota too, as more nodes
        would then not help."""
        session, hint = self.session, room_hint(self.session, demand)
        if exceeded := session.over_label_quota(demand):
            return Wait(Reason(Cause.QUOTA, exceeded.resource), (ANY_POD_LEAVES,))
        shortfall = demand.queue.limited and session.policy.shortfall(demand.queue, demand.amounts)
        if shortfall and not shortfall.soft:
            room = QueueHasRoom(demand.queue, shortfall.resource, shortfall.wanted, session.policy)
            return Wait(Reason(Cause.NODES, shortfall.resource), (room,))
        return Wait(Reason(Cause.NODES), (hint,))

    def _no_placement(self, demand: Demand, holds: list[Hold], now: float) -> Wait:
        session = self.session
        hints = (room_hint(session, demand), *session.filter_hints(demand))
        if holds:
            return _held(holds, hints, now)
        if exceeded := session.over_label_quota(demand):
            return Wait(Reason(Cause.QUOTA, exceeded.resource), hints)
        return Wait(Reason(Cause.NODES), hints)


def _held(holds: list[Hold], hints: tuple[Hint, ...], now: float) -> Wait:
    return Wait(
        Reason(Cause.HELD, holds[0].job.name),
        (*hints, *hints_for_holds(holds)),
        until=min(hold.expires for hold in holds),
        loan_time=max((hold.start - now for hold in holds if hold.start < FOREVER), default=0.0),
    )


def hints_for_holds(holds: list[Hold]) -> tuple[Hint, ...]:
    """Hints for a job that holds block: a hold changes, or a queue's usage or share does."""
    across_queues = any(hold.depends_on_shares for hold in holds)
    shares = (ANY_POD_LEAVES, ANY_POD_IS_PLACED, SHARES_CHANGE) if across_queues else ()
    return (*(HoldChanges(hold.job) for hold in holds), *shares)
