"""Plans one job's hold: the nodes that come free first, and the pods that must end on them."""

from collections.abc import Iterable, Sequence

from lahar.api.quantity import Resources
from lahar.cluster.events import Freed
from lahar.cluster.model.queues import Queue
from lahar.cluster.model.reservation import Reservation
from lahar.cluster.model.task import FOREVER, State, Task
from lahar.cluster.nodes.arrays import Amounts, Mask
from lahar.scheduler.binding.nominations import Nominations
from lahar.scheduler.framework.hooks import Shortfall
from lahar.scheduler.holds.expected_ends import (
    ExpectedEnds,
    assume_nominated_started,
    assume_started,
)
from lahar.scheduler.holds.hold import Awaited, Hold
from lahar.scheduler.holds.misses import Misses
from lahar.scheduler.holds.patience import Patience
from lahar.scheduler.rules.reserved_nodes import closed_at
from lahar.scheduler.search.demand import Demand
from lahar.scheduler.search.node_candidates import cost_of
from lahar.scheduler.search.session import Session


class HoldPlanner:
    def __init__(self, session: Session, nominations: Nominations) -> None:
        self._session = session
        self._nominations = nominations
        self._ends = {each: ExpectedEnds(session.cluster, predicts=each) for each in (False, True)}
        config = session.policy.config
        self.misses = Misses(config.max_hold_misses * config.predicts_run_times, config.hold_slack)
        self.patience = Patience(config.hold_patience)

    def plan(self, demand: Demand, earlier: Sequence[Hold], now: float) -> Hold | None:
        """The job's hold; None if it would not fit after all batch work and `earlier` end."""
        if not self._session.cluster.reservations:
            return self._plan(demand, earlier, now, None, -FOREVER)
        tasks = [pods[0] for pods in demand.pod_sets]
        ends = {
            each.terms.end
            for each in self._session.cluster.reservations
            if any(each.closes_at(t) < FOREVER and self._may_use(t, each) for t in tasks)
        }
        for opens in (-FOREVER, *sorted(ends)):
            if hold := self._plan_from(opens, demand, earlier, now):
                return hold
        return None

    def _may_use(self, task: Task, reservation: Reservation) -> bool:
        return bool((self._session.fit.possible(task) & reservation.nodes).any())

    def _plan_from(
        self, opens: float, demand: Demand, earlier: Sequence[Hold], now: float
    ) -> Hold | None:
        """A hold that may use the nodes of the reservations that end by `opens`."""
        cluster = self._session.cluster
        closed = closed_at(cluster, demand.tasks, opens)
        hold = self._plan(demand, earlier, now, None if closed is None else ~closed, opens)
        if hold and hold.expected < FOREVER:
            # By the time that the room is free, a reservation may keep the job off it.
            later = closed_at(cluster, demand.tasks, hold.expected)
            if later is not None and any(later[each.row] for each in hold.assignments):
                within = ~later if closed is None else ~(later | closed)
                return self._plan(demand, earlier, now, within, opens)
        return hold

    def _plan(
        self, demand: Demand, earlier: Sequence[Hold], now: float, within: Mask | None, opens: float
    ) -> Hold | None:
        session, policy = self._session, self._session.policy
        lacking = policy.shortfall(demand.queue, demand.quota)
        if lacking and lacking.wanted > lacking.limit:
            return None
        ends = self._ends[self.misses.may_predict(demand.job, now)]
        if given_up := self.patience.given_up(demand.job):
            ends = ExpectedEnds(session.cluster, given_up, predicts=ends.predicts)
        ends.advance(now)
        shared = len(session.cluster.queues.by_name) > 2 and bool(policy.shares)
        over = [each for each in session.cluster.reservations if each.terms.end <= opens]
        with session.txn.dry_run():
            if over:
                rest = [each for each in session.cluster.reservations if each not in over]
                session.txn.assign(session.cluster, "reservations", rest)
            ahead = self._ahead_of(demand, earlier)
            ends.expected_starts = {hold.job.key: hold.expected for hold in ahead}
            assume_nominated_started(session, self._nominations, now)
            for hold in ahead:
                assume_started(session, list(hold.awaited), hold.assignments, hold.start)
            lacking = lacking or policy.shortfall(demand.queue, demand.quota)
            room = session.find_room(demand, ends, within)
            if room is None:
                return None
            awaited = {t: Awaited(t.row, t.end(now), ends.end(t)) for t in room.victims}
            if shared:
                assume_started(session, room.victims, [], 0)
            entitled = not shared or policy.within_share(demand.queue, demand.amounts)
        behind = {task.job for task in room.victims if task.state is State.PENDING}
        facts = (entitled, shared, demand.job.version, behind)
        quota_in = _quota_in(demand.queue, lacking, awaited.values())
        hold = Hold(demand, room.assignments, awaited, ends.predicts, quota_in, *facts)
        if over:
            hold.wait_until(opens, {row for each in over if each.terms.queues for row in each.rows})
        self._set_terms(hold, now)
        return hold

    def eventual_room(self, demand: Demand, now: float) -> Hold | None:
        """A hold of all the room in which the demand would fit once batch work has ended."""
        session, ends = self._session, self._ends[False]
        ends.advance(now)
        with session.txn.dry_run():
            assume_nominated_started(session, self._nominations, now)
            room = session.find_room(demand, ends)
        if room is None:
            return None
        hold = Hold(demand, room.assignments, {}, False, None, True, False, 0, set())
        hold.update_kept_room(session.cluster)
        return hold

    def forget_old_nodes(self) -> None:
        for ends in self._ends.values():
            ends.forget_old_nodes()

    def forget_predictions(self) -> None:
        self._ends[True].tables.clear()

    def exceeds_limit(self, queue: Queue, amounts: Resources | None) -> bool:
        """Whether the amounts are more than the queue may have, so that no wait would help."""
        lacking = self._session.policy.shortfall(queue, amounts) if amounts else None
        return lacking is not None and lacking.wanted > lacking.limit

    def update(self, hold: Hold, earlier: Sequence[Hold], freed: list[Freed], now: float) -> bool:
        """Update a hold for pods that left. Return False if a better place may have appeared."""
        elsewhere = []
        for each in freed:
            if each.task in hold.awaited and each.task.row != each.row:
                del hold.awaited[each.task]
            elif each.row in hold.rows or (hold.keeps_quota and each.task.job is not None):
                return False
            else:
                elsewhere.append(each.row)
        if len(elsewhere) < len(freed):
            self._session.cluster.events.holders.add(hold.job)
            self._set_terms(hold, now)
        self._ends[hold.predicts].advance(now)
        better = self._better_among(elsewhere, hold) if elsewhere and hold.awaited else []
        return not (better and self._could_move_to(better, hold, earlier))

    def _set_terms(self, hold: Hold, now: float) -> None:
        hold.update_start(now)
        hold.update_kept_room(self._session.cluster)
        self.patience.watch(hold, now)
        self.misses.set_lending(hold)
        for each in self._session.cluster.reservations:
            for task, row, _ in hold.assignments:
                if row in each.rows and each.terms.end > hold.opens:
                    hold.closes = min(hold.closes, each.closes_at(task))

    def _better_among(self, rows: list[int], hold: Hold) -> list[int]:
        """Those of `rows` on which room would come sooner, or with fewer pods to wait for."""
        fit, ends = self._session.fit, self._ends[hold.predicts]
        tasks = (pods[0] for pods in hold.demand.pod_sets)
        usable = [(task, row) for task in tasks for row in rows if fit.possible(task)[row]]
        candidates = [(ends.table(task.shape).on(row), row) for task, row in usable]
        costs = [(each.cost, row) for each, row in candidates if each]
        if all(cost.top > (hold.expected,) for cost, _ in costs):
            return []
        by_row: dict[int, list[Task]] = {}
        for task, (row, _, _) in hold.awaited.items():
            by_row.setdefault(row, []).append(task)
        worst = ((hold.expected,), max(cost_of(ends, each).weight for each in by_row.values()))
        return [row for cost, row in costs if cost[:2] < worst]

    def _could_move_to(self, rows: list[int], hold: Hold, earlier: Sequence[Hold]) -> bool:
        """False if no topology domain could take the whole gang sooner, and none with one of
        `rows` could take it as soon."""
        session, demand = self._session, hold.demand
        if len(demand.pod_sets) > 1 or hold.expected == FOREVER:
            return True
        task, count, ahead = demand.tasks[0], len(demand.tasks), self._ahead_of(demand, earlier)
        size = session.cluster.nodes.allocatable
        starts = self._ends[hold.predicts].table(task.shape).tops(session.fit.possible(task))
        slots = self._slots_beside(task, ahead, hold.expected)
        sooner, in_time = slots * (starts < hold.expected), slots * (starts <= hold.expected)
        rows = [row for row in rows if slots[row]]
        if not demand.job.spec.network_topology:
            return bool(rows)
        return any(
            domain is None
            or sooner.dot(domain) >= count
            or (domain[rows].any() and in_time.dot(domain) >= count)
            for domain in session.placer.domains(
                demand.job, None, demand.pod_sets, None, size, widest=True, ordered=False
            )
        )

    def _slots_beside(self, task: Task, holds: Sequence[Hold], until: float) -> Amounts:
        """How many such tasks each node takes beside the holders that will run there `until`."""
        size = self._session.cluster.nodes.allocatable
        room = {name: size[name].copy() for name in task.shape.footprint}
        for hold in holds:
            for other, row, _ in hold.assignments:
                lasts = min(other.limit, self._session.cluster.predictor.of(other).upper_quartile)
                if hold.expected + lasts >= until:
                    for name, left in room.items():
                        left[row] -= other.shape.footprint.get(name, 0)
        return self._session.fit.slots(task, room)

    def _ahead_of(self, demand: Demand, earlier: Sequence[Hold]) -> list[Hold]:
        """The holds that go before the demand. If it is within its queue's share, that leaves out
        the holds of other queues that would exceed their shares."""
        within_share = self._session.policy.within_share
        others = [hold for hold in earlier if hold.queue is not demand.queue]
        if not others or not within_share(demand.queue, demand.amounts):
            return list(earlier)
        over_share = {hold for hold in others if not within_share(hold.queue, hold.demand.amounts)}
        return [hold for hold in earlier if hold not in over_share]


def _quota_in(queue: Queue, lacking: Shortfall | None, awaited: Iterable[Awaited]) -> Queue | None:
    """The queue in which a holder keeps quota: its own, or the root if it only lacks a part of the
    cluster beside other queues' guarantees. Every pod's end then gives it some."""
    if queue.limited:
        # A hold with a known start keeps quota too, or the queue's limit could delay it.
        return queue if lacking or all(each.expected < FOREVER for each in awaited) else None
    if lacking is None:
        return None
    return queue if lacking.soft else lacking.queue
