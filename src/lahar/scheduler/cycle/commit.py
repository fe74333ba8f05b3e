"""Starts a job whose place is found, or keeps its room until it can start."""

from lahar.api.pod import Pod
from lahar.cluster.model.job import Job
from lahar.cluster.model.task import FOREVER, Assignment, State
from lahar.scheduler.actions.evict import STUCK_AFTER, Evictions
from lahar.scheduler.binding.dispatch import Dispatcher
from lahar.scheduler.binding.nominations import Awaiting, Nomination, Nominations
from lahar.scheduler.framework.wait import Blocked, Cause, Next, Trigger, Wait
from lahar.scheduler.holds.table import Holds
from lahar.scheduler.queueing.pending import Line
from lahar.scheduler.search.demand import Demand
from lahar.scheduler.search.session import Session

POD_CREATION_TIME = 30.0
"""How long room is kept for a job when no further pod of it appears."""


def creation_deadline(job: Job, now: float) -> float:
    """Until when room is kept for pods that the job's controller has yet to create."""
    if job.dependent_minimums and not job.awaits_gang:
        if not all(_is_ready(task.pod) for task in job.placed()):
            return FOREVER  # the tasks that they depend on are still starting
    return max(now, job.paused_until) + POD_CREATION_TIME


def _is_ready(pod: Pod) -> bool:
    status = pod.status
    return status.phase == "Running" and all(each.ready for each in status.container_statuses)


class Starter:
    def __init__(
        self,
        session: Session,
        line: Line,
        holds: Holds,
        evictions: Evictions,
        nominations: Nominations,
        dispatcher: Dispatcher,
    ) -> None:
        self._session = session
        self._line = line
        self._holds = holds
        self._evictions = evictions
        self._nominations = nominations
        self._dispatcher = dispatcher

    def admit(self, job: Job) -> Next:
        if not job.admitted:
            job.phase = "Inqueue"
            self._session.cluster.changes.jobs[job] = None
        return Next.PROGRESS

    def start(
        self, demand: Demand, assignments: list[Assignment], lenders: tuple[str, ...], now: float
    ) -> None:
        """Bind the pods that are placed in the transaction, and keep the placeholders' room."""
        session, job = self._session, demand.job
        self.admit(job)
        if demand.awaits_pods:
            session.txn.rollback()
            self._nominations.make(
                job, assignments, Awaiting.PODS, creation_deadline(job, now), lenders
            )
            return
        later = (
            [assignment for assignment in assignments if assignment.task.is_placeholder]
            if job.placeholders
            else []
        )
        if later:
            assignments = [
                assignment for assignment in assignments if not assignment.task.is_placeholder
            ]
            for assignment in later:
                session.txn.remove(assignment.task)
        if not job.placed_at:
            session.meter.job_waits.append(max(now - job.created, 0))
        session.txn.commit(assignments, now)
        if later:
            self._nominations.make(job, later, Awaiting.PODS, creation_deadline(job, now), lenders)
        self._dispatcher.bind(assignments, session.policy.devices, lenders, now)
        self._line.happened |= Trigger.PLACEMENT

    def await_victims(
        self,
        job: Job,
        assignments: list[Assignment],
        now: float,
        nominated: dict[str, int] | None = None,
    ) -> None:
        self._nominations.make(job, assignments, Awaiting.VICTIMS, self._next_stuck(now))
        if self._nominations.by_job[job].rows != nominated:
            self._dispatcher.nominate(
                job,
                [assignment for assignment in assignments if not assignment.task.is_placeholder],
            )

    def resume(self, job: Job, nomination: Nomination, now: float) -> Next | Blocked:
        """The turn of a job that has room kept: no hold binds it, and it evicts no more."""
        session, awaiting = self._session, nomination.awaiting
        early = now < nomination.until
        kept = all(map(session.cluster.is_kept, nomination.claims))
        no_pods = awaiting is Awaiting.PODS and bool(job.awaits_gang or (job.placeholders and kept))
        if early and (awaiting is Awaiting.RETRY or no_pods):
            wait = Wait(Cause.STARTING, awaiting.value)
            return Blocked(wait, Trigger.NONE, until=nomination.until)
        self._holds.enforce()
        self._holds.note_started(job)
        self._nominations.cancel(job)
        if no_pods:
            job.stalled_at = len(job.tasks)
        demands = [] if no_pods or job.awaits_gang else session.demands(job)
        if demands and len(nomination.rows) > 1 and job.is_service:
            demands[0] = session.selector.with_replicas(demands[0], len(nomination.rows))
        demands.sort(key=lambda each: not all(task.key in nomination.rows for task in each.tasks))
        for demand in demands:
            if assignments := self._fits_kept(demand, nomination):
                self.start(demand, assignments, nomination.lenders, now)
                self._dispatcher.nominate(job, [])
                if {
                    assignment.task.key: assignment.row for assignment in assignments
                } != nomination.rows:
                    self._line.happened |= Trigger.ROOM
                    self._holds.reset()
                return Next.PROGRESS
        if demands and awaiting is Awaiting.VICTIMS and not demands[0].awaits_pods:
            with self._evictions.leavers_gone(now):
                assignments = self._fits_kept(demands[0], nomination)
            if assignments:
                self.await_victims(job, assignments, now, nomination.rows)
                until = self._nominations.by_job[job].until
                return Blocked(Wait(Cause.EVICTING), Trigger.ROOM | Trigger.VICTIMS, until=until)
        self._dispatcher.nominate(job, [])
        self._holds.reset()
        self._line.happened |= Trigger.ROOM
        return Next.PROGRESS

    def recover(self, job: Job, now: float) -> None:
        """Keep room again for pods that were nominated before a restart, or clear the marks."""
        session, row_of = self._session, self._session.cluster.nodes.row_of
        marked = {
            task.key: task
            for task in job.tasks.values()
            if task.state is State.PENDING and task.pod.status.nominated_node_name
        }
        self._dispatcher.nominated[job] = marked
        names = {key: task.pod.status.nominated_node_name for key, task in marked.items()}
        rows = {key: row_of[name] for key, name in names.items() if name in row_of}
        self._holds.enforce()
        assignments, with_replicas = None, session.selector.with_replicas
        if rows and job.queue and not session.cluster.queues.fault(job.queue):
            with self._evictions.leavers_gone(now):
                for demand in session.demands(job):
                    if job.is_service:
                        assignments = assignments or self._fits(
                            with_replicas(demand, len(rows)), rows
                        )
                    assignments = assignments or self._fits(demand, rows)
        if assignments:
            self.await_victims(job, assignments, now)
        else:
            self._dispatcher.nominate(job, [])

    def cancel(self, job: Job) -> None:
        """Give up the room kept for the job."""
        if self._nominations.cancel(job):
            self._line.happened |= Trigger.ROOM
            self._holds.reset()
        if job in self._dispatcher.nominated:
            self._dispatcher.nominate(job, [])

    def _next_stuck(self, now: float) -> float:
        ends = (task.gone_by + STUCK_AFTER for task in self._session.cluster.leaving)
        return min((end for end in ends if end > now), default=FOREVER)

    def _fits_kept(self, demand: Demand, nomination: Nomination) -> list[Assignment] | None:
        assignments = (claim.assignment for claim in nomination.claims)
        kept = {(task.key, row): cards for task, row, cards in assignments if cards}
        with self._session.cluster.cards.preferring(kept):
            return self._fits(demand, nomination.rows)

    def _fits(self, demand: Demand, rows: dict[str, int]) -> list[Assignment] | None:
        shortfall = self._session.policy.shortfall(demand.queue, demand.amounts)
        if shortfall and not shortfall.soft:
            return None
        return self._session.placer.place(demand, rows)
