"""Which waiting jobs hold room, and which other jobs must respect each hold.

A hold is planned only once a job that it outranks could otherwise take room, and is kept until a
change could move it. It counts in the cluster's state only inside `Transaction.holding`.
"""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from functools import partial
from weakref import WeakSet

from lahar.api.timers import Timers
from lahar.cluster.events import EventBatch, Freed
from lahar.cluster.model.job import Job
from lahar.cluster.model.queues import Queue
from lahar.cluster.model.task import FOREVER
from lahar.scheduler.binding.nominations import Nominations
from lahar.scheduler.framework.policy import DEFAULT_WAITING_TIME
from lahar.scheduler.holds.budget import Budget
from lahar.scheduler.holds.hold import Hold
from lahar.scheduler.holds.older_jobs import OlderJobs
from lahar.scheduler.holds.planner import HoldPlanner
from lahar.scheduler.holds.rank import IN_ORDER, Rank, due_time, rank_of
from lahar.scheduler.queueing.charges import ANYWHERE
from lahar.scheduler.queueing.equivalence import EquivalenceClass
from lahar.scheduler.queueing.pending import PendingQueue
from lahar.scheduler.search.demand import Demand
from lahar.scheduler.search.session import Session

MOST_HOLDS = 64
_LONG_BACKLOG = 16
_MOST_INCREMENTAL_CHANGES = 32


class Holds:
    def __init__(
        self, session: Session, pending: PendingQueue, nominations: Nominations, timers: Timers
    ) -> None:
        self._session = session
        self._timers = timers
        self._pending = pending
        self._nominations = nominations
        self._planner = HoldPlanner(session, nominations)
        self.patience = self._planner.patience
        self.misses = self._planner.misses
        self._budget = Budget(session.cluster.nodes, session.policy.config.max_held)
        self.older_jobs = OlderJobs(session, pending, self._planner)
        self.now = 0.0
        self.ranks: dict[Job, Rank] = {}
        self._ranked: list[tuple[Rank, Job]] = []
        self.plans: dict[Job, Hold] = {}
        self._infeasible: set[EquivalenceClass | Job] = set()
        """The jobs and classes that would not fit even after all batch work has ended."""
        self.overtaken: WeakSet[Job] = WeakSet()
        """The holders whose room was taken by another queue that was within its share."""
        self._active: list[Hold] = []
        """The holds of the first `_scanned` of the ranked jobs, in order."""
        self._scanned = 0
        self._at_limit: set[EquivalenceClass] = set()
        self._per_pool: Counter[tuple[Queue, int]] = Counter()

    def rank(self, job: Job) -> Rank:
        return rank_of(job, self._session.policy, self.now)

    def is_outdated(self, job: Job) -> bool:
        """Whether the job has changed since it was ranked, or since its hold was planned."""
        if job in self.plans and self.plans[job].version != job.version:
            return True
        return job in self.ranks and self.ranks[job] != self.rank(job)

    def add(self, job: Job) -> None:
        """Add a job that could not be scheduled, and so may hold."""
        if job not in self.ranks and self._session.policy.config.holds:
            rank = self.ranks[job] = self.rank(job)
            if bisect_left(self._ranked, (rank,)) < self._scanned:
                self._rescan()
            insort(self._ranked, (rank, job))
            if rank.due == IN_ORDER:
                due = due_time(job, self._session.policy)
                self._timers.set(("due", job), due, partial(self._note_overdue, job))

    def adopt(self, hold: Hold) -> None:
        """Take over a hold from another `Scheduler` instance. Its job must have been added."""
        hold.update_kept_room(self._session.cluster)
        self.plans[hold.job] = hold
        self._rescan()

    def remove(self, job: Job) -> None:
        if job in self.ranks:
            index = bisect_left(self._ranked, (self.ranks.pop(job),))
            del self._ranked[index]
            self._timers.cancel(("due", job))
            self.older_jobs.forget(job)
            self._budget.forget(job)
            self._infeasible.discard(job)
            if job in self.plans:
                self._drop(self.plans[job])
            elif index < self._scanned:
                self._rescan()

    def forget(self, job: Job) -> None:
        """Remove a job that is no longer waiting, and its record of lapses."""
        self.remove(job)
        self.patience.forget(job)
        self.misses.forget(job)

    def against(
        self, demand: Demand, now: float, *, over_share: bool, planning: bool = True
    ) -> tuple[list[Hold], list[Hold]]:
        """The holds that a demand must respect, and those that it should avoid if it can."""
        found = list(self.ahead_of(demand, now, over_share=over_share, planning=planning))
        return [h for h, firm in found if firm], [h for h, firm in found if not firm]

    def ahead_of(
        self, demand: Demand, now: float, *, over_share: bool, planning: bool = True
    ) -> Iterator[tuple[Hold, bool]]:
        """The holds that bear on a demand, in order, each with whether it must be respected.

        A hold never keeps another queue from its own share. A holder within its queue's share
        blocks every job that is beyond its own. Each hold is planned only when it is asked for.
        With `planning` off, none is planned or dropped.
        """
        if not self._ranked:
            return
        moved = self._session.moved_pods.by_job
        if moved and demand.job.workload_uid in moved:
            return  # it only takes back room like that which it gave up
        rank, policy = self.ranks.get(demand.job) or self.rank(demand.job), self._session.policy
        # Room that goes to work which never ends is lost, so older jobs hold against it at once.
        by = IN_ORDER if demand.never_ends else now
        holds: Iterable[Hold]
        if planning:
            holds = self._planned_down_to(None if over_share else rank, by, now)
        else:
            holds = sorted(self.plans.values(), key=self._rank_of)
        within_share: bool | None = None
        for hold in self._competing(holds, demand):
            theirs = self.ranks[hold.job]
            ahead = theirs.outranks(rank, by)
            if hold.queue is demand.queue or not policy.shares or hold.job.top or demand.job.top:
                if ahead:
                    yield hold, True
            elif (
                (hold.entitled or theirs.due <= by)
                if ahead
                else (over_share and self._is_within_share(hold))
            ):
                if within_share is None:
                    within_share = not over_share and policy.within_share(
                        demand.queue, demand.amounts
                    )
                yield hold, not within_share

    def all(self, now: float) -> list[Hold]:
        """Plan every hold that would bind a new job of the lowest priority."""
        return list(self._planned_down_to(None, now, now))

    def preview(self, now: float, most: int) -> list[Hold]:
        """Like `all`, but it plans at most so many, and in a copy of this table: a hold that was
        planned early could have other nodes than one planned when it is needed."""
        if not most:
            return list(self.plans.values())
        other = Holds(self._session, self._pending, self._nominations, Timers())
        other.now, other.ranks = self.now, self.ranks
        other._ranked = self._ranked[: self._scanned + MOST_HOLDS]  # attempts that fail cost too
        other.plans, other._infeasible = dict(self.plans), set(self._infeasible)
        other._budget = copy(self._budget)
        other.misses.records = dict(self.misses.records)
        other.patience.records = self.patience.copy_of_records()
        other._rescan()
        with self._session.txn.dry_run():
            self._session.txn.assign(self._session.cluster, "events", EventBatch())
            for hold in other._planned_down_to(None, now, now):
                most -= self.plans.get(hold.job) is not hold
                if not most:
                    break
        return list(other.plans.values())

    def binding(self, demand: Demand, now: float) -> list[Hold]:
        """The planned holds that keep nodes or quota from a waiting job. Changes nothing."""
        urgent = self._pending.places[demand.job][0].urgent
        over_share = not urgent and self._session.policy.is_over_share(demand.queue, demand.amounts)
        must, _ = self.against(demand, now, over_share=over_share, planning=False)
        pool = self._session.pool(demand)
        return [h for h in must if h.nodes & pool or (h.quota and h.queue is demand.queue)]

    def share_is_held(self, demand: Demand, holds: Iterable[Hold]) -> bool:
        """Whether `demand` would use fair share that a holder in its own queue needs.

        This applies only after another queue has taken that holder's nodes. That queue then goes
        beyond its own share, where it must respect holds.
        """
        queue, within_share = demand.queue, self._session.policy.within_share
        for hold in holds:
            if hold.job in self.overtaken and hold.queue is queue:
                wanted = hold.demand.amounts
                alone = {name: n - queue.usage(name) for name, n in wanted.items()}
                both = {
                    name: wanted[name] + n for name, n in demand.amounts.items() if name in wanted
                }
                return bool(both) and within_share(queue, alone) and not within_share(queue, both)
        return False

    def note_overtaken(self, holds: Iterable[Hold]) -> None:
        """Another queue, being within its share, has taken the room of these holds."""
        for hold in holds:
            self.overtaken.add(hold.job)

    def note_placed(
        self, rows: set[int], queue: Queue | None, respected: Sequence[Hold] = ()
    ) -> None:
        """Drop the holds whose nodes or quota a placement took, unless it `respected` them."""
        for hold in list(self.plans.values()):
            taken = not rows.isdisjoint(hold.rows) or (hold.keeps_quota and hold.queue is queue)
            if taken and hold not in respected:
                self._drop(hold)

    def note_started(self, job: Job) -> None:
        """Holds that waited for the job's placeholders, or for it to start, are planned again."""
        for hold in list(self.plans.values()):
            if job in hold.behind:
                self._drop(hold)

    def note_unschedulable(self, job: Job, equivalents: EquivalenceClass) -> None:
        """Retry the hold of a job that was found infeasible, if it has pod affinity, device or
        similar filters: the change that woke it may have made a hold possible."""
        if equivalents in self._infeasible:
            if any(self._session.policy.filter_hints(tasks[0]) for tasks in job.pending.values()):
                self._infeasible.remove(equivalents)
                self._rescan()

    def note_freed(self, freed: list[Freed], now: float) -> None:
        for row in {each.row for each in freed}:
            # Invalidate the node's cached candidates, even if only an expected end changed.
            self._session.cluster.nodes.touch(row)
        given_up_ended = self.patience.note_freed(freed, now)
        if self._infeasible and (given_up_ended or any(each.is_service for each in freed)):
            self._infeasible.clear()
            self._rescan()
        if self.plans and len(freed) > _MOST_INCREMENTAL_CHANGES:
            self.reset()
        elif self.plans:
            earlier: list[Hold] = []
            for hold in sorted(self.plans.values(), key=self._rank_of):
                if hold.job in self.plans and self._planner.update(hold, earlier, freed, now):
                    earlier.append(hold)
                else:
                    self._drop(hold)

    def reset(self) -> None:
        for hold in list(self.plans.values()):
            self._drop(hold)
        self._infeasible.clear()
        self._rescan()
        self._planner.forget_old_nodes()

    def note_predictions(self) -> None:
        """More run times are known, so plan again if some hold has no expected start."""
        if any(hold.predicts and hold.expected == FOREVER for hold in self.plans.values()):
            self.reset()
            self._planner.forget_predictions()

    def _planned_down_to(self, rank: Rank | None, by: float, now: float) -> Iterator[Hold]:
        """The holds of the jobs that outrank `rank` by that time, or of all, planned as they are
        reached."""
        for hold in [hold for hold in self.plans.values() if hold.expires <= now]:
            if hold.lapses <= now:
                self.patience.lapse(hold.job)
            self._drop(hold)
        yield from self._active
        while self._scanned < len(self._ranked) and len(self._active) < MOST_HOLDS:
            next_rank, job = self._ranked[self._scanned]
            if rank and next_rank.ends_those_above(rank, by):
                break
            self._scanned += 1
            equivalents = self._pending.places[job][0]
            passed_over = equivalents in self._at_limit or equivalents in self._infeasible
            if job in self.plans or not (
                passed_over
                or job in self._infeasible
                or self._planner.exceeds_limit(equivalents.queue, equivalents.amounts)
            ):
                if planned := self._consider(job, equivalents, now):
                    yield planned

    def _consider(self, job: Job, equivalents: EquivalenceClass, now: float) -> Hold | None:
        hold = self.plans.get(job)
        for demand in [hold.demand] if hold else self._session.demands(job):
            pool, due = (demand.queue, self._session.pool(demand)), self.ranks[job].due
            full = self._per_pool[pool] >= self._most_holds(job, now) and not job.top
            if full or not self._budget.allows(job, demand.amounts, due if due <= now else FOREVER):
                self._at_limit.add(equivalents)
                if hold:
                    self._drop(hold, rescan=False)
                return None
            if hold := hold or self._plan(demand, now):
                self._per_pool[pool] += 1
                self._budget.take(demand.amounts)
                self.plans[job] = hold
                self._active.append(hold)
                return hold
        self._budget.forget(job)
        self._infeasible.add(job if self.patience.given_up(job) else equivalents)
        return None

    def _note_overdue(self, job: Job) -> None:
        self.remove(job)
        self.misses.forget(job)
        self.add(job)
        self._pending.wake_job(job)

    def _plan(self, demand: Demand, now: float) -> Hold | None:
        hold = self._planner.plan(demand, list(self._competing(self._active, demand)), now)
        # Later plans were made without this one.
        for later in list(self.plans.values()) if hold else ():
            if hold and _overlap(hold, later) and later not in self._active:
                self._drop(later, rescan=False)
        return hold

    def _competing(self, holds: Iterable[Hold], demand: Demand) -> Iterator[Hold]:
        """The holds that could affect the demand: all, if its filters depend on other nodes."""
        session, pool = self._session, None
        for hold in holds:
            if pool is None:
                pool = ANYWHERE if session.filter_hints(demand) else session.pool(demand)
            if hold.nodes & pool or hold.keeps_quota or hold.depends_on_shares:
                yield hold

    def _most_holds(self, job: Job, now: float) -> int:
        """How many jobs may hold on one set of nodes. In a long backlog that is past the default
        waiting time only one does: freed room goes to them in order anyway, and each further hold
        idles nodes."""
        policy = self._session.policy
        behind = self._ranked[self._scanned + _LONG_BACKLOG : self._scanned + _LONG_BACKLOG + 1]
        crowded = any(rank[0] == -job.priority and rank.due <= now for rank, _ in behind)
        by_default = policy.waiting_time(job) == DEFAULT_WAITING_TIME
        return (
            min(policy.config.max_holds, 1) if crowded and by_default else policy.config.max_holds
        )

    def _rank_of(self, hold: Hold) -> Rank:
        return self.ranks[hold.job]

    def _is_within_share(self, hold: Hold) -> bool:
        """Whether the holder is within its share. Holders beyond theirs could deadlock."""
        return hold.entitled and self._session.policy.within_share(hold.queue, hold.demand.amounts)

    def _drop(self, hold: Hold, *, rescan: bool = True) -> None:
        if self.plans.get(hold.job) is not hold:
            return
        del self.plans[hold.job]
        self._session.cluster.events.holders.add(hold.job)
        for later in list(self.plans.values()):
            if hold.job in later.behind:
                self._drop(later, rescan=rescan)
        if rescan:
            if hold.demand.never_ends:
                self._infeasible.clear()
            self._rescan()

    def _rescan(self) -> None:
        self._active, self._scanned = [], 0
        self._at_limit.clear()
        self._per_pool.clear()
        self._budget.clear()
        if self._infeasible:
            self._infeasible = {
                each for each in self._infeasible if isinstance(each, Job) or each.jobs
            }


def _overlap(one: Hold, other: Hold) -> bool:
    return bool(one.nodes & other.nodes) or (one.keeps_quota and one.queue is other.queue)
