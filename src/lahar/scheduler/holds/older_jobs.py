"""Keeps work that never ends out of room without which an older job could never start.

Only a few jobs hold at once. This covers the others, for as long as one placement takes.
"""

import heapq
from collections.abc import Collection, Iterator, Sequence

from lahar.cluster.model.job import Job
from lahar.cluster.model.task import Assignment
from lahar.scheduler.holds.hold import Hold
from lahar.scheduler.holds.planner import HoldPlanner
from lahar.scheduler.queueing.pending import PendingQueue
from lahar.scheduler.search.demand import Demand
from lahar.scheduler.search.session import Session

_JOBS_TRIED = 4


class OlderJobs:
    def __init__(self, session: Session, pending: PendingQueue, planner: HoldPlanner) -> None:
        self._session = session
        self._pending = pending
        self._planner = planner
        self._awaited: set[Job] = set()

    def starved_by(
        self, service: Demand, placed: Sequence[Assignment], respected: Collection[Hold], now: float
    ) -> Hold | None:
        """With the service `placed` in the transaction, a hold for a job that it would starve."""
        session, safe = self._session, {hold.job for hold in respected}
        older = (job for job in self._older(service, placed) if job not in safe)
        for job in heapq.nlargest(_JOBS_TRIED, older, key=self._tightness):
            demands = session.demands(job)
            if any(self._planner.eventual_room(each, now) for each in demands):
                continue
            with session.txn.dry_run():
                for each in placed:
                    session.txn.remove(each.task)
                for demand in demands:
                    if hold := self._planner.eventual_room(demand, now):
                        self._awaited.add(job)
                        return hold
        return None

    def forget(self, job: Job) -> None:
        """The job no longer waits as it did, so the services that wait for it are woken."""
        if job in self._awaited:
            self._awaited.remove(job)
            self._session.cluster.events.holders.add(job)

    def _older(self, service: Demand, placed: Sequence[Assignment]) -> Iterator[Job]:
        """One older job of each class that could use those nodes, and has no lower priority."""
        session, own = self._session, service.job
        nodes = sum({1 << each.row for each in placed})
        policy, age = session.policy, (own.created, own.arrival)
        entitled = bool(policy.shares) and policy.within_share(service.queue, service.amounts)
        for each in self._pending.classes.values():
            yields = each.priority >= own.priority and (each.queue is own.queue or not entitled)
            if each.may_hold and yields:
                job = next((job for job in each.jobs if (job.created, job.arrival) < age), None)
                if job and any(session.fit.pool(ts[0]) & nodes for ts in job.pending.values()):
                    yield job

    def _tightness(self, job: Job) -> float:
        """The part that it needs of the room that an empty cluster would have for its pods."""
        room = self._session.fit.room_when_empty
        return max(len(tasks) / max(room(tasks[0]), 1) for tasks in job.pending.values())
