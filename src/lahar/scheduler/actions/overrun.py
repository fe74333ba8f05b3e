"""Takes a holder's room back from jobs that borrowed it and have overrun their time limits."""

from collections.abc import Collection, Iterable, Sequence

from lahar.cluster.model.job import Job
from lahar.cluster.model.queues import Queue
from lahar.cluster.model.task import FOREVER, NOWHERE, State, Task
from lahar.cluster.nodes.arrays import Mask
from lahar.cluster.state import Cluster
from lahar.scheduler.actions.action import Attempt, Eviction, Plan
from lahar.scheduler.actions.evicting import NO_VICTIMS, EvictingAction, Found
from lahar.scheduler.framework.hints import ANY_EVENT
from lahar.scheduler.framework.hooks import Protect, VictimSearch
from lahar.scheduler.framework.wait import Wait
from lahar.scheduler.search.demand import Demand
from lahar.scheduler.search.node_candidates import Candidates, Price
from lahar.scheduler.search.victim_rules import protection


class Overrun(EvictingAction):
    evicts = False
    """False because it never evicts a job that has just started, so it creates no rivals."""

    def attempt(self, attempt: Attempt) -> Plan | Wait | None:
        return super().attempt(attempt) if self.session.cluster.overrun else None

    def without_search(self, demand: Demand, now: float) -> Wait | None:
        return None if self._borrowers(demand.job) else Wait(NO_VICTIMS)

    def search(self, demand: Demand, now: float, within: Mask | None) -> Found | Wait:
        session, job, borrowers = self.session, demand.job, self._borrowers(demand.job)
        overdue = [task for task in borrowers if task.eviction_backoff_until <= now]
        search = VictimSearch(job, demand.tasks, demand.amounts, False, now)
        candidates = _Overdue(session.cluster, overdue, search, session.policy.protectors)
        room = session.find_room(demand, candidates, within)
        if room is None or not room.victims:
            backoffs = (
                task.eviction_backoff_until
                for task in borrowers
                if task.eviction_backoff_until > now
            )
            return Wait(NO_VICTIMS, (ANY_EVENT,), min(backoffs, default=FOREVER))
        why = f"it overran its time limit in room held for {job.name}"
        return Found(room.assignments, [Eviction(task, self.name, why) for task in room.victims])

    def _borrowers(self, job: Job) -> list[Task]:
        return [
            task
            for task in self.session.cluster.overrun
            if task.loan and job.uid in task.loan.lenders
        ]


class _Overdue(Candidates):
    """Borrowers as victims. Each goes with its whole job."""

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
