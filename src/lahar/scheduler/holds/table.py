"""Holds: a waiting job keeps the room that it needs from the jobs that it outranks.

A hold is planned only once some outranked job could otherwise take room, and then stands until a
change could move it. It is enforced, as claims on nodes and on its queue, only during the turns of
the jobs that it binds.
"""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from weakref import WeakSet

from lahar.cluster.model.job import Job
from lahar.cluster.model.queues import Queue
from lahar.cluster.model.task import FOREVER, Assignment, State, Task
from lahar.cluster.state import Freed
from lahar.scheduler.binding.nominations import Nominations
from lahar.scheduler.framework.policy import DEFAULT_WAITING_TIME
from lahar.scheduler.framework.wait import Trigger
from lahar.scheduler.holds.expected_ends import Ends, play_out, start_nominated
from lahar.scheduler.holds.hold import Hold
from lahar.scheduler.queueing.pending import Lane, Line
from lahar.scheduler.search.demand import Demand
from lahar.scheduler.search.node_candidates import cost_of
from lahar.scheduler.search.session import Session

MOST_HOLDS = 64
_LONG_LINE = 16
_MOST_CHANGES_FOLLOWED = 32

Rank = tuple[int, float, int]
"""Higher priority, then the earlier end of the waiting time."""


class Holds:
    def __init__(self, session: Session, line: Line, nominations: Nominations) -> None:
        self._nominations = nominations
        self._session = session
        self._line = line
        self._ends = Ends(session.cluster)
        self.ranks: dict[Job, Rank] = {}
        self._waiting: list[tuple[Rank, Job]] = []
        self.plans: dict[Job, Hold] = {}
        self._hopeless: set[Lane] = set()
        """Lanes that would not fit even when all batch work has ended."""
        self._overtaken: WeakSet[Job] = WeakSet()
        self._enforced: dict[Hold, None] = {}
        # The holds of the first `_scanned` waiting jobs, in order.
        self._standing: list[Hold] = []
        self._scanned = 0
        self._full: set[Lane] = set()
        self._per_pool: Counter[tuple[Queue, int]] = Counter()

    def rank(self, job: Job) -> Rank:
        policy = self._session.policy
        due = job.created + policy.waiting_time(job) if policy.short_of_minimum(job) else FOREVER
        if policy.gangs and job.interrupted:
            due = 0.0  # it has had its turn, and keeps it
        return -job.priority, due, job.arrival

    def reranked(self, job: Job) -> bool:
        return job in self.ranks and self.ranks[job] != self.rank(job)

    def line_up(self, job: Job) -> None:
        """Note a job that was turned away, and so may hold."""
        if job not in self.ranks and self._session.policy.config.holds:
            rank = self.ranks[job] = self.rank(job)
            if bisect_left(self._waiting, (rank,)) < self._scanned:
                self._rescan()
            insort(self._waiting, (rank, job))

    def withdraw(self, job: Job) -> None:
        if job in self.ranks:
            index = bisect_left(self._waiting, (self.ranks.pop(job),))
            del self._waiting[index]
            if job in self.plans:
                self._drop(self.plans[job])
            elif index < self._scanned:
                self._rescan()

    def binding(self, demand: Demand, now: float, *, lent: bool) -> tuple[list[Hold], list[Hold]]:
        """The holds that a demand must respect, and those that it should if it can.

        No hold keeps another queue from its own share, and every holder that is within its queue's
        share keeps out a job that asks for a loan.
        """
        job, policy = demand.job, self._session.policy
        if not self._waiting:
            return [], []
        rank = self.ranks.get(job) or self.rank(job)

        def outranks(holder: Rank) -> bool:
            return holder[0] < rank[0] or (holder < rank and holder[1] <= now)

        self._ends.advance(now)
        places = self._line.places
        while self._scanned < len(self._waiting) and len(self._standing) < MOST_HOLDS:
            next_rank, holder = self._waiting[self._scanned]
            if not lent and not outranks(next_rank):
                break
            lane = places[holder][0]
            if (lane in self._full or lane in self._hopeless) and holder not in self.plans:
                self._scanned += 1
            else:
                self._consider(holder, lane, now)
        must: list[Hold] = []
        should: list[Hold] = []
        within_share: bool | None = None
        for hold in self._standing:
            holder_rank = self.ranks[hold.job]
            ahead = outranks(holder_rank)
            if hold.demand.queue is demand.queue or not policy.shares:
                if ahead:
                    must.append(hold)
            elif (hold.entitled or holder_rank[1] <= now) if ahead else (lent and self._owed(hold)):
                if within_share is None:
                    within_share = not lent and self._within_share(demand)
                (should if within_share else must).append(hold)
        return must, should

    def enforce(self, holds: Sequence[Hold] = ()) -> None:
        """Make exactly these holds count in the cluster's state."""
        if not holds and not self._enforced:
            return
        for hold in [hold for hold in self._enforced if hold not in holds]:
            self._lift(hold)
        for hold in holds:
            if hold not in self._enforced:
                self._enforced[hold] = None
                hold.demand.queue.count("held", hold.quota, 1)
                for claim in hold.claims:
                    self._session.cluster.claim(claim)

    def lenders(
        self, holds: Iterable[Hold], demand: Demand, assignments: list[Assignment]
    ) -> list[Hold]:
        """Those of `holds` whose room or quota the demand would use at `spots`."""
        rows = {assignment.row for assignment in assignments}
        return [
            hold
            for hold in holds
            if not rows.isdisjoint(hold.rows) or (hold.quota and hold.demand.queue is demand.queue)
        ]

    def note_overtaken(self, holds: Iterable[Hold]) -> None:
        """Another queue, being within its share, has taken the room of these holds."""
        self._overtaken.update(hold.job for hold in holds)

    def share_is_held(self, demand: Demand, holds: Iterable[Hold]) -> bool:
        """A holder that other queues overtake keeps its queue's share from its own queue too.
        They then get that share on loan, and a hold does bind jobs that borrow."""
        queue, within_share = demand.queue, self._session.policy.within_share
        for hold in holds:
            if hold.job in self._overtaken and hold.demand.queue is queue:
                alone = {name: n - queue.usage(name) for name, n in hold.demand.amounts.items()}
                both = {
                    name: n + demand.amounts[name]
                    for name, n in hold.demand.amounts.items()
                    if name in demand.amounts
                }
                return bool(both) and within_share(queue, alone) and not within_share(queue, both)
        return False

    def note_placed(self, rows: set[int], queue: Queue | None, heeded: Sequence[Hold] = ()) -> None:
        """Holds that were not `heeded` must be planned again if their room was taken."""
        for hold in list(self.plans.values()):
            taken = not rows.isdisjoint(hold.rows) or (
                hold.keeps_quota and hold.demand.queue is queue
            )
            if taken and hold not in heeded:
                self._drop(hold)

    def note_started(self, job: Job) -> None:
        """Holds that waited for the job's stand-ins, or for it to start, must be planned again."""
        for hold in list(self.plans.values()):
            if job in hold.behind:
                self._drop(hold)

    def note_freed(self, freed: list[Freed], now: float) -> None:
        for row in {each.row for each in freed}:
            # A change of expected end alone must outdate the node's offers too.
            self._session.cluster.nodes.touch(row)
        if any(each.is_service for each in freed):
            self.hope()
        if not self.plans:
            return
        if len(freed) > _MOST_CHANGES_FOLLOWED:
            self.reset()
            return
        self.enforce()
        self._ends.advance(now)
        for hold in list(self.plans.values()):
            if hold.job in self.plans and not self._follow(hold, freed, now):
                self._drop(hold)

    def hope(self, lane: Lane | None = None) -> None:
        """Let a lane that could not hold, or all such lanes, try again."""
        if self._hopeless and (lane is None or lane in self._hopeless):
            self._hopeless = self._hopeless - {lane} if lane else set()
            self._rescan()

    def reset(self) -> None:
        for hold in list(self.plans.values()):
            self._drop(hold)
        self._hopeless.clear()
        self._rescan()
        self._ends.advance(self._ends.now)  # lets go of the offers for nodes that have changed

    def in_order(self) -> Iterator[Job]:
        return (job for _, job in self._waiting)

    def _follow(self, hold: Hold, freed: list[Freed], now: float) -> bool:
        """Update a hold for pods that left; False if a better place may have appeared."""
        elsewhere = []
        for task, row, _ in freed:
            if task in hold.awaited and task.row != row:
                del hold.awaited[task]
            elif row in hold.rows or (hold.keeps_quota and task.job is not None):
                return False
            else:
                elsewhere.append(row)
        if len(elsewhere) < len(freed):
            hold.start = max((end for _, end in hold.awaited.values()), default=now)
            hold.stake_out(self._session.cluster.nodes)
        if not elsewhere or not hold.awaited:
            return True
        by_row: dict[int, list[Task]] = {}
        for task, (row, _) in hold.awaited.items():
            by_row.setdefault(row, []).append(task)
        worst = ((hold.start,), max(cost_of(self._ends, each).weight for each in by_row.values()))
        fit = self._session.fit
        return not any(
            (offer := self._ends.table(pod_set[0].shape).on(row)) and offer.cost[:2] < worst
            for pod_set in hold.demand.pod_sets
            for row in elsewhere
            if fit.possible(pod_set[0])[row]
        )

    def _consider(self, job: Job, lane: Lane, now: float) -> None:
        hold = self.plans.get(job)
        if hold and hold.awaited and hold.start < now:
            self._drop(hold)  # a pod has overrun its limit
            return
        self._scanned += 1
        for demand in [hold.demand] if hold else self._session.demands(job):
            pool = (demand.queue, self._session.pool(demand))
            if self._per_pool[pool] >= self._most_holds(job, now):
                self._full.add(lane)
                if hold:
                    self._drop(hold)
                return
            if hold := hold or self._plan(demand):
                self._per_pool[pool] += 1
                self.plans[job] = hold
                self._standing.append(hold)
                return
        self._hopeless.add(lane)

    def _most_holds(self, job: Job, now: float) -> int:
        """In a long line of jobs that are all overdue by the default waiting time, only the first
        holds: freed room goes to them in order anyway, and each further hold idles more nodes."""
        policy = self._session.policy
        behind = self._waiting[self._scanned + _LONG_LINE : self._scanned + _LONG_LINE + 1]
        crowded = any(rank[0] == -job.priority and rank[1] <= now for rank, _ in behind)
        by_default = policy.waiting_time(job) == DEFAULT_WAITING_TIME
        return (
            min(policy.config.max_holds, 1) if crowded and by_default else policy.config.max_holds
        )

    def _plan(self, demand: Demand) -> Hold | None:
        session, ends = self._session, self._ends
        self.enforce()
        lacking = session.policy.shortfall(demand.queue, demand.quota)
        if lacking and lacking.wanted > lacking.limit:
            return None
        ahead = self._ahead_of(demand)
        with session.txn.dry_run():
            start_nominated(session, self._nominations, ends.now)
            for earlier in ahead:
                play_out(session, list(earlier.awaited), earlier.assignments, earlier.start)
            lacking = lacking or session.policy.shortfall(demand.queue, demand.quota)
            plan = session.find_room(demand, ends)
            if plan is None:
                return None
            awaited = {task: (task.row, task.end(ends.now)) for task in plan.victims}
            entitled = True
            if len(session.cluster.queues.by_name) > 2 and session.policy.shares:
                play_out(session, plan.victims, [], 0)
                entitled = self._within_share(demand)
        start = ends.start(plan)
        # A start that is promised must not be lost to the queue's limit either.
        keeps_quota = lacking is not None or (demand.queue.limited and start < FOREVER)
        rows = {assignment.row for assignment in plan.assignments}
        behind = {task.job for task in plan.victims if task.state is State.PENDING}
        hold = Hold(
            demand,
            plan.assignments,
            awaited,
            start,
            keeps_quota,
            entitled,
            rows,
            demand.job.version,
            behind,
        )
        hold.stake_out(session.cluster.nodes)
        # Later plans were made without this one.
        for later in list(self.plans.values()):
            if later not in self._standing and _overlap(hold, later):
                self._drop(later, rescan=False)
        return hold

    def _ahead_of(self, demand: Demand) -> list[Hold]:
        """A job within its queue's share does not wait behind other queues that have had theirs."""
        others = [hold for hold in self._standing if hold.demand.queue is not demand.queue]
        if not others or not self._within_share(demand):
            return self._standing
        served = {hold for hold in others if not self._within_share(hold.demand)}
        return [hold for hold in self._standing if hold not in served]

    def _owed(self, hold: Hold) -> bool:
        """Whether it lacks only room. Borrowers would otherwise keep each other off idle nodes."""
        return hold.entitled and self._within_share(hold.demand)

    def _within_share(self, demand: Demand) -> bool:
        return self._session.policy.within_share(demand.queue, demand.amounts)

    def _drop(self, hold: Hold, *, rescan: bool = True) -> None:
        if self.plans.get(hold.job) is not hold:
            return
        del self.plans[hold.job]
        self._lift(hold)
        for later in list(self.plans.values()):
            if hold.job in later.behind:
                self._drop(later, rescan=rescan)
        if rescan:
            if any(pod_set[0].is_service for pod_set in hold.demand.pod_sets):
                self._hopeless.clear()
            self._rescan()
            self._line.wake(Trigger.HOLDS)

    def _lift(self, hold: Hold) -> None:
        if hold in self._enforced:
            del self._enforced[hold]
            hold.demand.queue.count("held", hold.quota, -1)
            for claim in hold.claims:
                self._session.cluster.release(claim)

    def _rescan(self) -> None:
        self._standing, self._scanned = [], 0
        self._full.clear()
        self._per_pool.clear()
        self._hopeless = {lane for lane in self._hopeless if lane.jobs}


def _overlap(one: Hold, other: Hold) -> bool:
    same_quota = one.keeps_quota and one.demand.queue is other.demand.queue
    return same_quota or not one.rows.isdisjoint(other.rows)
