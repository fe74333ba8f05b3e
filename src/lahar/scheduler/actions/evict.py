"""The evicting actions, and the eviction of borrowers that overrun."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from lahar.cluster.model.queues import Queue
from lahar.cluster.model.task import FOREVER, NOWHERE, State, Task
from lahar.cluster.nodes.arrays import Mask
from lahar.cluster.state import Cluster
from lahar.scheduler.framework.config import EVICTING_ACTIONS
from lahar.scheduler.framework.hooks import Protect, VictimSearch
from lahar.scheduler.search.demand import Demand
from lahar.scheduler.search.node_candidates import Candidates, Price
from lahar.scheduler.search.room import Room
from lahar.scheduler.search.session import Session
from lahar.scheduler.search.victims import VictimRules, Victims, protection

STUCK_AFTER = 60.0
"""Seconds past its grace period after which a leaving pod is no longer counted on."""


class Displacement(NamedTuple):
    plan: Room
    action: str


class Evictions:
    def __init__(self, session: Session) -> None:
        self._session = session
        policy = session.policy
        self.rules = [
            VictimRules(policy, a) for a in policy.config.actions if a in EVICTING_ACTIONS
        ]
        self._protectors = policy.having(Protect)
        self.searches = 0

    @contextmanager
    def leavers_gone(self, now: float) -> Iterator[None]:
        """A dry run in which the pods that are leaving have left."""
        txn = self._session.txn
        with txn.dry_run():
            for task in list(self._session.cluster.leaving):
                if now < task.gone_by + STUCK_AFTER:
                    txn.remove(task)
            yield

    def may_evict(self, demand: Demand, now: float) -> bool:
        """A quick look that spares most waiting jobs the search."""
        cluster = self._session.cluster
        return bool(self._overdue(demand, now)) or any(
            rules.has_candidates(demand, cluster) and not rules.bars_claimant(demand, cluster)
            for rules in self.rules
        )

    def plan(self, demand: Demand, now: float, within: Mask | None = None) -> Displacement | None:
        """The first action's plan that starts the demand. It has no victims if those that are
        leaving already make enough room."""
        session = self._session
        for rules in self.rules:
            if rules.bars_claimant(demand, session.cluster):
                continue
            meter = session.meter
            with meter.timing(meter.actions, rules.action), self.leavers_gone(now):
                victims = Victims(session.cluster, rules, demand, now)
                self.searches += bool(victims)
                plan = session.find_room(demand, victims, within) if victims else None
                if victims and plan is None and rules.may_break and not victims.breaking:
                    victims.breaking = True
                    plan = session.find_room(demand, victims, within)
            if plan:
                return Displacement(plan, rules.action)
        return None

    def recall(self, demand: Demand, now: float) -> Displacement | None:
        """A plan that takes the job's held room back from borrowers whose time is up."""
        cluster, overdue = self._session.cluster, self._overdue(demand, now)
        if not overdue:
            return None
        with self.leavers_gone(now):
            search = VictimSearch(demand.job, demand.tasks, demand.amounts, False, now)
            plan = self._session.find_room(
                demand, _Overrun(cluster, overdue, search, self._protectors)
            )
        return Displacement(plan, "overrun") if plan and plan.victims else None

    def _overdue(self, demand: Demand, now: float) -> list[Task]:
        return [
            task
            for task in self._session.cluster.overrun
            if demand.job.uid in task.lenders and task.shielded_until <= now
        ]

    def loan_time(self, demand: Demand, now: float) -> float:
        """For how long it would use held room. Pods that could not be evicted on overrunning
        count only the deadline that the kubelet enforces."""
        longest = max(task.limit for task in demand.tasks)
        if longest < FOREVER:
            search = VictimSearch(demand.job, demand.tasks, demand.amounts, False, now)
            if protection(self._protectors, search, demand.tasks):
                return max(task.deadline for task in demand.tasks)
        return longest


class _Overrun(Candidates):
    """Each goes with its whole job."""

    def __init__(
        self, cluster: Cluster, overdue: list[Task], search: VictimSearch, protectors: list[Protect]
    ) -> None:
        super().__init__(cluster)
        self._overdue = dict.fromkeys(overdue)
        self._search = search
        self._protectors = protectors

    def includes(self, task: Task) -> bool:
        return task in self._overdue and task.state is State.PLACED

    def price(self, task: Task) -> Price:
        return Price((task.job.priority if task.job else 0,), 1, work=-task.started)

    def in_queue(self, top: Queue) -> Iterable[Task]:
        return (
            task
            for task in filter(self.includes, self._overdue)
            if task.row != NOWHERE and task.job and task.job.queue and top in task.job.queue.path
        )

    def unit(self, task: Task, taken: Collection[Task]) -> Sequence[Task] | None:
        unit = task.job.placed() if task.job else [task]
        self._search.taken = taken
        return None if protection(self._protectors, self._search, unit) else unit

    def may_stay(self, spared: Sequence[Task]) -> bool:
        job = spared[0].job
        return job is None or len(job.placed()) == job.states[State.PLACED]
