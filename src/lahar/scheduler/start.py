"""Starts a job whose place is found, or keeps its room until it can start."""

from lahar.api.pod import Pod
from lahar.cluster.job import Job
from lahar.cluster.task import FOREVER, Spot, State
from lahar.scheduler.demand import Demand
from lahar.scheduler.dispatch import Dispatcher
from lahar.scheduler.evict import STUCK_AFTER, Evictions
from lahar.scheduler.holds import Holds
from lahar.scheduler.line import Line
from lahar.scheduler.reservations import Awaiting, Reservation, Reservations
from lahar.scheduler.session import Session
from lahar.scheduler.wait import Blocked, Cause, Next, Trigger, Wait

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
        reservations: Reservations,
        dispatcher: Dispatcher,
    ) -> None:
        self._session = session
        self._line = line
        self._holds = holds
        self._evictions = evictions
        self._reservations = reservations
        self._dispatcher = dispatcher

    def admit(self, job: Job) -> Next:
        if not job.admitted:
            job.phase = "Inqueue"
            self._session.cluster.changes.jobs[job] = None
        return Next.PROGRESS

    def start(
        self, demand: Demand, spots: list[Spot], lenders: tuple[str, ...], now: float
    ) -> None:
        """Bind the pods that are placed in the transaction, and keep the placeholders' room."""
        session, job = self._session, demand.job
        self.admit(job)
        if demand.expected:
            session.txn.rollback()
            self._reservations.make(job, spots, Awaiting.PODS, creation_deadline(job, now), lenders)
            return
        later = [spot for spot in spots if spot.task.expected] if job.expected else []
        if later:
            spots = [spot for spot in spots if not spot.task.expected]
            for spot in later:
                session.txn.remove(spot.task)
        if not job.placed_at:
            session.meter.job_waits.append(max(now - job.created, 0))
        session.txn.commit(spots, now)
        if later:
            self._reservations.make(job, later, Awaiting.PODS, creation_deadline(job, now), lenders)
        self._dispatcher.bind(spots, session.policy.devices, lenders, now)
        self._line.happened |= Trigger.PLACEMENT

    def await_victims(
        self, job: Job, spots: list[Spot], now: float, nominated: dict[str, int] | None = None
    ) -> None:
        self._reservations.make(job, spots, Awaiting.VICTIMS, self._next_stuck(now))
        if self._reservations.by_job[job].rows != nominated:
            self._dispatcher.nominate(job, [spot for spot in spots if not spot.task.expected])

    def resume(self, job: Job, reservation: Reservation, now: float) -> Next | Blocked:
        """The turn of a job that has room kept: no hold binds it, and it evicts no more."""
        session, awaiting = self._session, reservation.awaiting
        early = now < reservation.until
        kept = all(map(session.cluster.is_kept, reservation.claims))
        no_pods = awaiting is Awaiting.PODS and bool(job.awaits_gang or (job.expected and kept))
        if early and (awaiting is Awaiting.RETRY or no_pods):
            wait = Wait(Cause.STARTING, awaiting.value)
            return Blocked(wait, Trigger.NONE, until=reservation.until)
        self._holds.enforce()
        self._holds.note_started(job)
        self._reservations.cancel(job)
        if no_pods:
            job.stalled_at = len(job.tasks)
        demands = [] if no_pods or job.awaits_gang else session.demands(job)
        if demands and len(reservation.rows) > 1 and job.is_service:
            demands[0] = session.selector.with_replicas(demands[0], len(reservation.rows))
        demands.sort(key=lambda each: not all(task.key in reservation.rows for task in each.tasks))
        for demand in demands:
            if spots := self._fits_kept(demand, reservation):
                self.start(demand, spots, reservation.lenders, now)
                self._dispatcher.nominate(job, [])
                if {spot.task.key: spot.row for spot in spots} != reservation.rows:
                    self._line.happened |= Trigger.ROOM
                    self._holds.reset()
                return Next.PROGRESS
        if demands and awaiting is Awaiting.VICTIMS and not demands[0].expected:
            with self._evictions.leavers_gone(now):
                spots = self._fits_kept(demands[0], reservation)
            if spots:
                self.await_victims(job, spots, now, reservation.rows)
                until = self._reservations.by_job[job].until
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
        spots, with_replicas = None, session.selector.with_replicas
        if rows and job.queue and not session.cluster.queues.fault(job.queue):
            with self._evictions.leavers_gone(now):
                for demand in session.demands(job):
                    if job.is_service:
                        spots = spots or self._fits(with_replicas(demand, len(rows)), rows)
                    spots = spots or self._fits(demand, rows)
        if spots:
            self.await_victims(job, spots, now)
        else:
            self._dispatcher.nominate(job, [])

    def cancel(self, job: Job) -> None:
        """Give up the room kept for the job."""
        if self._reservations.cancel(job):
            self._line.happened |= Trigger.ROOM
            self._holds.reset()
        if job in self._dispatcher.nominated:
            self._dispatcher.nominate(job, [])

    def _next_stuck(self, now: float) -> float:
        ends = (task.gone_by + STUCK_AFTER for task in self._session.cluster.leaving)
        return min((end for end in ends if end > now), default=FOREVER)

    def _fits_kept(self, demand: Demand, reservation: Reservation) -> list[Spot] | None:
        spots = (claim.spot for claim in reservation.claims)
        kept = {(task.key, row): cards for task, row, cards in spots if cards}
        with self._session.cluster.cards.preferring(kept):
            return self._fits(demand, reservation.rows)

    def _fits(self, demand: Demand, rows: dict[str, int]) -> list[Spot] | None:
        shortfall = self._session.policy.shortfall(demand.queue, demand.amounts)
        if shortfall and not shortfall.soft:
            return None
        return self._session.placer.place(demand, rows)
