"""Follows the Reservations: chooses their nodes, and evicts from those that ask for it."""

from lahar.api import reservation as api
from lahar.api.errors import InputError
from lahar.api.meta import seconds, timestamp
from lahar.api.timers import Timers
from lahar.cluster.model.job import Job
from lahar.cluster.model.reservation import Reservation
from lahar.cluster.model.task import PLACED, Task
from lahar.scheduler.actions.action import Eviction
from lahar.scheduler.cycle.commit import Committer
from lahar.scheduler.framework.hooks import VictimSearch
from lahar.scheduler.rules.reservation_nodes import choose_nodes
from lahar.scheduler.search.session import Session
from lahar.scheduler.search.victim_rules import protection
from lahar.scheduler.search.victims import breaks_gang
from lahar.scheduler.status.reservations import ReservationStatuses

_REVIEW_SECONDS = 60.0
"""How soon after a pod comes or goes the nodes, the late jobs and the evictions are reviewed."""
_BOUNDARY, _REVIEW = ("reservations", "boundary"), ("reservations", "review")


class Reservations:
    def __init__(
        self, session: Session, committer: Committer, statuses: ReservationStatuses, timers: Timers
    ) -> None:
        self._session = session
        self._cluster = session.cluster
        self._committer = committer
        self._statuses = statuses
        self._timers = timers

    def update(self, now: float) -> None:
        """Call it after nodes, queues or Reservations have changed."""
        cluster = self._cluster
        stored = cluster.stored(api.Reservation).values()
        known = {each.object.ref: each for each in cluster.reservations}
        if not (stored or known):
            return
        oldest_first = sorted(stored, key=lambda r: (seconds(r.metadata.creation_timestamp), r.key))
        read = (self._read(each, known.get(each.ref), now) for each in oldest_first)
        cluster.reservations = [each for each in read if each]
        if bool(known) != bool(cluster.reservations):
            cluster.changes.jobs |= {job: None for job in cluster.jobs.values() if job.pending}
        choose_nodes(cluster, now, self._is_evictable)
        terms = [each.terms for each in cluster.reservations]
        coming = [time for each in terms for time in (each.notice, each.start, each.end)]
        self._timers.cancel(_BOUNDARY)
        if coming:
            self._timers.set(_BOUNDARY, min(t for t in coming if t > now), self._note_change)
            self._timers.set(_REVIEW, now, self._review)

    def note_pods(self, now: float) -> None:
        """Call it when pods have come or gone."""
        if _REVIEW not in self._timers:
            self._timers.set(_REVIEW, now + _REVIEW_SECONDS, self._review)

    def _read(
        self, source: api.Reservation, known: Reservation | None, now: float
    ) -> Reservation | None:
        cluster = self._cluster
        try:
            terms = api.terms_of(source)
        except InputError as error:
            cluster.changes.faults.append((source.ref, f"{error}; it reserves nothing"))
            self._statuses.note_over(source, "Invalid", str(error))
            return None
        if terms.end <= now:
            self._statuses.note_over(source, "Expired", "")
        if terms.start < seconds(source.metadata.creation_timestamp) - api.START_TOLERANCE:
            rest = "it holds for the rest of its duration" if now < terms.end else "it is over"
            fault = f"spec.start: {timestamp(terms.start)} had passed when it was made; {rest}"
            cluster.changes.faults.append((source.ref, fault))
        if terms.end <= now:
            return None
        names = known.rows.values() if known else source.status.nodes
        rows = {cluster.nodes.row_of[name]: name for name in names if name in cluster.nodes.row_of}
        return Reservation(source, terms, cluster.nodes, rows)

    def _note_change(self) -> None:
        self._cluster.events.kinds.add(api.Reservation)

    def _review(self) -> None:
        cluster, now = self._cluster, self._cluster.now
        # Otherwise `update` is about to run, and has the reservations reviewed after it.
        if cluster.events.kinds:
            self.note_pods(now)
            return
        if choose_nodes(cluster, now, self._is_evictable):
            self._note_change()
        for each in cluster.reservations:
            if each.terms.evict and each.is_active(now) and not self._evict(each, now):
                self.note_pods(now)
            self._statuses.note(each, now)

    def _evict(self, reservation: Reservation, now: float) -> bool:
        """Evict the other work from its nodes. Returns False if some must stay for now."""
        by_job: dict[Job, list[Task]] = {}
        for row in reservation.rows:
            for task in self._cluster.tasks_on.get(row, ()):
                if task.state is PLACED and task.job and reservation.is_overrun_by(task, now):
                    by_job.setdefault(task.job, []).append(task)
        why, done = f"reservation {reservation.name} has begun", True
        for job, tasks in by_job.items():
            if not _can_spare(job, tasks) and self._try_evicting(job, job.placed(), why, now):
                continue
            for task in tasks:
                done &= _can_spare(job, [task]) and self._try_evicting(job, [task], why, now)
        return done

    def _try_evicting(self, job: Job, tasks: list[Task], why: str, now: float) -> bool:
        """Evict all these pods, or none."""
        unbound = self._cluster.in_prebind
        if (
            not all(task.confirmed or task in unbound for task in tasks)
            or any(now < task.eviction_backoff_until for task in tasks)
            or self._is_protected(job, tasks, now)
        ):
            return False
        evictions = [Eviction(task, "reservation", why) for task in tasks]
        self._committer.evict_unclaimed(job, evictions, now)
        return True

    def _is_evictable(self, task: Task, time: float) -> bool:
        return task.job is not None and not self._is_protected(task.job, [task], time)

    def _is_protected(self, job: Job, tasks: list[Task], time: float) -> bool:
        search = VictimSearch(job, (), {}, False, time)
        return job.group is None or bool(protection(self._session.policy.protectors, search, tasks))


def _can_spare(job: Job, tasks: list[Task]) -> bool:
    return not (breaks_gang(job, tasks) or any(task.subgroup for task in tasks))
