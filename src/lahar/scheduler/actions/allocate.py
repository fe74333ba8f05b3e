"""The action allocate: places a gang in free room, or in held room that it will leave in time."""

from typing import NamedTuple

from lahar.cluster.model.task import FOREVER
from lahar.scheduler.actions.action import Action, Attempt, Plan
from lahar.scheduler.framework.hints import ANY_POD_IS_PLACED, ANY_POD_LEAVES, SHARES_CHANGE, Hint
from lahar.scheduler.framework.policy import Policy
from lahar.scheduler.framework.wait import OVER_SHARE, Cause, Reason, Wait
from lahar.scheduler.holds.hold import Hold
from lahar.scheduler.holds.loans import loan_time, longest_loan, touched_by
from lahar.scheduler.holds.unheld_room import UnheldRoom, UnheldRoomAppears
from lahar.scheduler.queueing.hints import ComesWithinShare, HoldChanges, QueueHasRoom, room_hint
from lahar.scheduler.search.demand import Demand


class _Holds(NamedTuple):
    must: list[Hold]
    should: list[Hold]
    """Those to keep clear of if it can."""
    lending: list[Hold]
    """Those whose room it would leave in time, by its time limit."""
    delayed: list[Hold]
    """Those whose room it is only expected to leave in time. They are planned again if it takes
    some."""
    blocked: bool = False
    """The holds in `must` leave it no room."""


class Allocate(Action):
    def attempt(self, attempt: Attempt) -> Plan | Wait:
        session, demand = self.session, attempt.demand
        if not session.placer.could_fit(demand, session.cluster.nodes.idle):
            return self._short_of_nodes(demand)
        holds = self._holds_against(attempt)
        if holds.blocked:
            with session.txn.holding(holds.must, nodes=False):
                wait = self._refusal(attempt, holds.must)
            return wait or self._no_unheld_room(attempt, holds.must)
        if not (self.holds.ranks and demand.never_ends):
            return self._place(attempt, holds)
        savepoint, starved_by = session.txn.savepoint(), self.holds.older_jobs.starved_by
        while isinstance(outcome := self._place(attempt, holds), Plan) and (
            hold := starved_by(demand, outcome.assignments, holds.must, attempt.now)
        ):
            session.txn.rollback(savepoint)
            holds.must.append(hold)
        return outcome

    def _place(self, attempt: Attempt, holds: _Holds) -> Plan | Wait:
        session, demand, (must, should, lending, delayed, _) = self.session, attempt.demand, holds
        with session.txn.holding(must):
            if wait := self._refusal(attempt, must):
                return wait
            with session.txn.holding(should):
                assignments = session.placer.place(demand, within=self.within)
            respected, overtaken = must + should, []
            if assignments is None and should:
                assignments = session.placer.place(demand, within=self.within)
                respected, overtaken = must, touched_by(should, demand, assignments or ())
        if assignments is None:
            return self._no_placement(attempt, must)
        lenders = tuple(hold.job.uid for hold in touched_by(lending, demand, assignments))
        respected = respected + [hold for hold in lending if hold not in delayed]
        return Plan(demand.job, assignments, None, (), lenders, respected, overtaken)

    def _holds_against(self, attempt: Attempt) -> _Holds:
        """Holds are planned one by one, and no further once they leave the demand no room."""
        session, (demand, now, over_share, _) = self.session, attempt
        must, should, lending, delayed = [], [], [], []
        needed = room = None
        for hold, is_firm in self.holds.ahead_of(demand, now, over_share=over_share):
            needed = needed or loan_time(session, demand, now)
            by_limit, by_prediction = hold.loan_terms
            if now + needed.limit <= by_limit:
                lending.append(hold)
                if not now + needed.limit <= hold.start < FOREVER:
                    delayed.append(hold)
            elif now + needed.predicted <= by_prediction:
                delayed.append(hold)
            elif not is_firm:
                should.append(hold)
            else:
                must.append(hold)
                room = room or UnheldRoom(session, demand)
                if not room.suffices_without(hold):
                    return _Holds(must, should, lending, delayed, blocked=True)
        return _Holds(must, should, lending, delayed)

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
            hints = (ANY_POD_LEAVES, SHARES_CHANGE, *hints_for_holds(policy, holds, attempt))
            return _held(holds, hints, now)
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

    def _no_unheld_room(self, attempt: Attempt, holds: list[Hold]) -> Wait:
        session = self.session
        room = UnheldRoomAppears.of(session, attempt.demand, holds, self.holds.plans)
        return _held(holds, (room, *_share_hints(session.policy, holds, attempt)), attempt.now)

    def _no_placement(self, attempt: Attempt, holds: list[Hold]) -> Wait:
        session, demand = self.session, attempt.demand
        hints = (room_hint(session, demand), *session.filter_hints(demand))
        if holds:
            return _held(
                holds, hints + hints_for_holds(session.policy, holds, attempt), attempt.now
            )
        if exceeded := session.over_label_quota(demand):
            return Wait(Reason(Cause.QUOTA, exceeded.resource), hints)
        return Wait(Reason(Cause.NODES), hints)


def _held(holds: list[Hold], hints: tuple[Hint, ...], now: float) -> Wait:
    return Wait(
        Reason(Cause.HELD, holds[0].job.title),
        hints,
        until=min(hold.expires for hold in holds),
        loan_time=longest_loan(holds, now),
    )


def hints_for_holds(policy: Policy, holds: list[Hold], attempt: Attempt) -> tuple[Hint, ...]:
    """Hints for a job that holds block: a hold changes, or a queue's usage or share does."""
    return (*(HoldChanges(hold.job) for hold in holds), *_share_hints(policy, holds, attempt))


def _share_hints(policy: Policy, holds: list[Hold], attempt: Attempt) -> tuple[Hint, ...]:
    """Another queue's hold stops binding if the job comes within its share, or if the job is
    beyond its share and the holder goes beyond its own."""
    queue, amounts = attempt.demand.queue, attempt.demand.amounts
    if not any(hold.depends_on_shares and hold.queue is not queue for hold in holds):
        return ()
    within = ComesWithinShare(queue, tuple(amounts.items()), policy)
    return (within, ANY_POD_IS_PLACED, SHARES_CHANGE) if attempt.over_share else (within,)
