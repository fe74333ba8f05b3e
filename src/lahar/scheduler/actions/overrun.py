"""Takes a holder's room back from jobs that borrowed it and have overrun their time limits."""

from collections.abc import Iterable

from lahar.cluster.model.job import Job
from lahar.cluster.model.queues import Queue
from lahar.cluster.model.task import FOREVER, NOWHERE, PLACED, Task
from lahar.cluster.nodes.arrays import Mask
from lahar.scheduler.actions.action import Attempt, Eviction, Plan
from lahar.scheduler.actions.evicting import NO_VICTIMS, EvictingAction, Found
from lahar.scheduler.framework.hints import ANY_EVENT
from lahar.scheduler.framework.wait import Wait
from lahar.scheduler.search.demand import Demand
from lahar.scheduler.search.node_candidates import Price
from lahar.scheduler.search.session import Session
from lahar.scheduler.search.whole_jobs import WholeJobs


class Overrun(EvictingAction):
    evicts = False
    """False because it never evicts a job that has just started, so it creates no rivals."""

    def attempt(self, attempt: Attempt) -> Plan | Wait | None:
        return super().attempt(attempt) if self.session.cluster.overrun else None

    def quick_refusal(self, demand: Demand, now: float) -> Wait | None:
        return None if self._borrowers(demand.job) else Wait(NO_VICTIMS)

    def search(self, demand: Demand, now: float, within: Mask | None) -> Found | Wait:
        session, job, borrowers = self.session, demand.job, self._borrowers(demand.job)
        overdue = [task for task in borrowers if task.eviction_backoff_until <= now]
        room = session.find_room(demand, _Overdue(session, demand, now, overdue), within)
        if room is None or not room.victims:
            backoffs = (
                task.eviction_backoff_until
                for task in borrowers
                if task.eviction_backoff_until > now
            )
            return Wait(NO_VICTIMS, (ANY_EVENT,), min(backoffs, default=FOREVER))
        why = f"it overran its time limit in room held for {job.title}"
        return Found(room.assignments, [Eviction(task, self.name, why) for task in room.victims])

    def _borrowers(self, job: Job) -> list[Task]:
        return [
            task
            for task in self.session.cluster.overrun
            if task.loan and job.uid in task.loan.lenders
        ]


class _Overdue(WholeJobs):
    def __init__(self, session: Session, demand: Demand, now: float, overdue: list[Task]) -> None:
        super().__init__(session, demand, now)
        self._overdue = dict.fromkeys(overdue)

    def includes(self, task: Task) -> bool:
        return task in self._overdue and task.state is PLACED

    def price(self, task: Task) -> Price:
        return Price((task.job.priority if task.job else 0,), 1, work=-task.started)

    def in_queue(self, top: Queue) -> Iterable[Task]:
        return (
            task
            for task in filter(self.includes, self._overdue)
            if task.row != NOWHERE and task.job and task.job.queue and top in task.job.queue.path
        )
