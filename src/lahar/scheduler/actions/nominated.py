"""Plans for a nominated job. It evicts no further pods, and no hold can take its room."""

from lahar.cluster.model.job import Job
from lahar.cluster.model.task import FOREVER, LEAVING, NOWHERE, PENDING, Assignment
from lahar.cluster.nodes.arrays import Mask
from lahar.scheduler.actions.action import Plan
from lahar.scheduler.binding.nominations import Awaiting, Nomination, Nominations
from lahar.scheduler.framework.hints import ANY_EVENT
from lahar.scheduler.framework.wait import Cause, Reason, Wait
from lahar.scheduler.holds.table import Holds
from lahar.scheduler.rules.reserved_nodes import assuming_reserved, reserved_for
from lahar.scheduler.search.demand import Demand
from lahar.scheduler.search.session import STUCK_AFTER, Session


class Nominated:
    def __init__(self, session: Session, holds: Holds, nominations: Nominations) -> None:
        self._session = session
        self._holds = holds
        self._nominations = nominations

    def attempt(self, job: Job, nomination: Nomination, now: float) -> Plan | Wait:
        """Start the job, or go on waiting, or give the room up with a plan that has no pods."""
        session, txn, awaiting = self._session, self._session.txn, nomination.awaiting
        intact = all(map(session.cluster.is_kept, nomination.kept))
        no_pods = awaiting is Awaiting.PODS and bool(
            job.awaits_gang or (job.placeholders and intact)
        )
        if now < nomination.until and (no_pods or awaiting is Awaiting.RETRY):
            return Wait(Reason(Cause.STARTING, awaiting.value), until=nomination.until)
        if no_pods:
            txn.assign(job, "stalled_at", len(job.tasks))
        if no_pods or job.awaits_gang:
            return Plan(job)
        savepoint = txn.savepoint()
        planned = self._release(nomination)
        demands = self._demands(job, nomination.rows)
        for demand in () if self._behind_earlier(job, nomination, now) else demands:
            assignments = self._place(demand, nomination.rows, planned)
            if assignments and _has_victims_left(nomination, now):
                # It may have evicted only because the free room is held for another job.
                txn.rollback(savepoint)
                assignments = self._place_outside_holds(demand, nomination, now)
            if assignments:
                return Plan(job, assignments, lenders=nomination.lenders)
        if demands and awaiting is Awaiting.VICTIMS and not demands[0].awaits_pods:
            with session.terminating_gone(now):
                assignments = self._place(demands[0], nomination.rows, planned)
            if assignments and not (intact and set(assignments) == set(planned)):
                return Plan(job, assignments, evictions=())
            if assignments:
                txn.rollback(savepoint)
                ends = (task.gone_by + STUCK_AFTER for task in session.cluster.leaving)
                stuck = min((end for end in ends if end > now), default=FOREVER)
                return Wait(Reason(Cause.EVICTING), (ANY_EVENT,), until=stuck)
        return Plan(job)

    def recover(self, job: Job, now: float) -> Plan | None:
        """After a restart, a plan that keeps the nodes that its pods were nominated for."""
        session, row_of = self._session, self._session.cluster.nodes.row_of
        rows = {
            task.key: row_of[task.pod.status.nominated_node_name]
            for task in job.tasks.values()
            if task.state is PENDING and task.pod.status.nominated_node_name in row_of
        }
        if rows and job.queue and not session.cluster.queues.fault(job.queue):
            with session.terminating_gone(now):
                for demand in self._demands(job, rows):
                    if assignments := self._place(demand, rows, []):
                        return Plan(job, assignments, evictions=())
        return None

    def _release(self, nomination: Nomination) -> list[Assignment]:
        for room in nomination.kept:
            self._session.txn.release(room)
        return [room.assignment for room in nomination.kept]

    def _place_outside_holds(
        self, demand: Demand, nomination: Nomination, now: float
    ) -> list[Assignment] | None:
        session = self._session
        with session.txn.dry_run():
            self._release(nomination)
            over_share = session.policy.shortfall(demand.queue, demand.amounts) is not None
        holds, _ = self._holds.against(demand, now, over_share=over_share)
        planned = self._release(nomination)
        with session.txn.holding(holds):
            return self._place(demand, nomination.rows, planned)

    def _demands(self, job: Job, rows: dict[str, int]) -> list[Demand]:
        """The job's demands, starting with the one whose pods were nominated."""
        demands = self._session.demands(job)
        if demands and len(rows) > 1 and job.is_service:
            demands[0] = self._session.demand_builder.with_replicas(demands[0], len(rows))
        if len(demands) > 1:
            demands.sort(key=lambda each: not all(task.key in rows for task in each.tasks))
        return demands

    def _behind_earlier(self, job: Job, nomination: Nomination, now: float) -> bool:
        """Whether it must wait for its own victims, because the quota that is free until they
        go is kept for an earlier nominee."""
        if not _has_victims_left(nomination, now):
            return False
        limited = {each for each in job.queue.path if each.capability} if job.queue else set()
        return any(
            other.queue and not limited.isdisjoint(other.queue.path)
            for other, earlier in self._nominations.by_job.items()
            if earlier.serial < nomination.serial and earlier.awaiting is Awaiting.VICTIMS
        )

    def _place(
        self, demand: Demand, rows: dict[str, int], planned: list[Assignment]
    ) -> list[Assignment] | None:
        session = self._session
        with session.fit.preferring(planned):
            if self._is_allowed(demand):
                return session.placer.place(demand, rows)
            reserved = reserved_for(session.cluster, demand.queue)
            return None if reserved is None else self._place_reserved(demand, rows, reserved)

    def _place_reserved(
        self, demand: Demand, rows: dict[str, int], reserved: Mask
    ) -> list[Assignment] | None:
        """Place a demand that its queue allows only if enough of it goes to reserved nodes."""
        session = self._session
        inside = {key: row for key, row in rows.items() if reserved[row]}
        for preferred, within in ((rows, None), (inside, reserved)):
            with session.txn.dry_run():
                assignments = session.placer.place(demand, preferred, within) or []
            landed = frozenset(task for task, row, _ in assignments if reserved[row])
            with assuming_reserved(session.cluster, demand.queue, landed):
                allowed = landed and self._is_allowed(demand, len(landed) == len(demand.tasks))
            if allowed:
                for each in assignments:
                    session.txn.place(each)
                return assignments
        return None

    def _is_allowed(self, demand: Demand, all_reserved: bool = False) -> bool:
        shortfall = self._session.policy.shortfall(demand.queue, demand.amounts)
        if shortfall and not (shortfall.is_of_sharing if all_reserved else shortfall.soft):
            return False
        return not self._session.exceeded(demand)


def _has_victims_left(nomination: Nomination, now: float) -> bool:
    return bool(nomination.victims) and any(
        task.row != NOWHERE and task.state is LEAVING and now < task.gone_by + STUCK_AFTER
        for task in nomination.victims
    )
