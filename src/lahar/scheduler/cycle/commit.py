"""Carries out plans. Nothing else admits a job, chooses room for it, binds its pods or evicts."""

from collections.abc import Sequence
from functools import partial

from lahar.api.pod import Pod
from lahar.api.timers import Timers
from lahar.cluster.events import Freed
from lahar.cluster.model.job import Job
from lahar.cluster.model.task import FOREVER, Assignment
from lahar.scheduler.actions.action import Eviction, Plan
from lahar.scheduler.binding.dispatch import Dispatcher
from lahar.scheduler.binding.nominations import Awaiting, Nomination, Nominations
from lahar.scheduler.holds.table import Holds
from lahar.scheduler.search.session import Session

POD_CREATION_TIME = 30.0
"""How long room is kept for a job when no further pod of it appears."""


class Committer:
    def __init__(
        self,
        session: Session,
        holds: Holds,
        nominations: Nominations,
        dispatcher: Dispatcher,
        timers: Timers,
    ) -> None:
        self._timers = timers
        self._session = session
        self._cluster = session.cluster
        self._holds = holds
        self._nominations = nominations
        self._dispatcher = dispatcher

    def commit(self, plan: Plan, now: float, *, contested: bool = False) -> None:
        """Apply a plan. Plugins are called first, so that it can be undone if one raises.

        `contested` means that some waiting job may have the right to evict this one.
        """
        job, txn = plan.job, self._session.txn
        bound, kept = _split(plan)
        binding = self._dispatcher.prepare(bound, plan.lenders, now) if bound else None
        if plan.evictions:
            self._session.policy.note_evicted([each.victim for each in plan.evictions])

        for each in kept if plan.evictions is None else ():
            txn.remove(each.task)
        if bound and not job.placed_at:
            self._session.meter.job_waits.append(max(now - job.created, 0))
        txn.commit(bound, now)
        self._cluster.changes.jobs[job] = None
        if not job.admitted:
            job.phase = "Inqueue"
        earlier = self._cancel_nomination(job, plan.assignments)
        if binding:
            # A job that has evicted is bound at once, or its victims could be evicted in vain.
            has_evicted = earlier is not None and earlier.awaiting is Awaiting.VICTIMS
            self._dispatcher.bind(binding, now, contested=contested and not has_evicted)
        moved = self._session.moved_pods
        if moved.by_job and not earlier:
            moved.note_placed(job, len(plan.assignments))
        self.keep_places(plan.moves, now)
        if plan.evictions is not None:
            self._evict(job, plan.evictions, now)
            victims = [each.victim for each in plan.evictions]
            self._nominations.make(job, kept, Awaiting.VICTIMS, victims=victims, replacing=earlier)
        elif kept:
            until = creation_deadline(job, now)
            self._nominations.make(job, kept, Awaiting.PODS, until, lenders=plan.lenders)
        self._dispatcher.write_nominated_nodes(job, kept if plan.evictions is not None else ())
        if plan.overtaken:
            self._holds.note_overtaken(plan.overtaken)
        if self._holds.plans and plan.assignments and not earlier:
            rows = {each.row for each in plan.assignments}
            self._holds.note_placed(rows, job.queue, plan.respected)

    def keep_places(self, moves: Sequence[Assignment], now: float) -> None:
        """Keep these places for the replacements of pods that are evicted."""
        if moves:
            moved = self._session.moved_pods
            self._session.policy.add_rule(moved)
            until = moved.expect(moves, now)
            self._timers.set(("moved", until), until, partial(moved.expire, until))

    def release(self, job: Job) -> None:
        """Give up the room that is kept for the job."""
        self._cancel_nomination(job, ())
        self._dispatcher.write_nominated_nodes(job, ())

    def evict_all(self, job: Job, why: str, now: float) -> None:
        """Evict all the job's placed pods, with no claimant."""
        self.release(job)
        unbound = self._cluster.in_prebind
        members = [task for task in job.placed() if task.confirmed or task in unbound]
        self._dispatcher.evict([(task, "", why) for task in members], "", now)
        self._cluster.changes.jobs[job] = None

    def evict_unclaimed(self, job: Job, evictions: Sequence[Eviction], now: float) -> None:
        """Evict some of the job's pods for a rule, and not for another job."""
        if evictions:
            self._session.policy.note_evicted([each.victim for each in evictions])
            self.release(job)
            self._dispatcher.evict(evictions, "", now)

    def _evict(self, job: Job, evictions: Sequence[Eviction], now: float) -> None:
        if evictions:
            job.victims = [each.victim.key for each in evictions]
            self._dispatcher.evict(evictions, job.key, now)

    def _cancel_nomination(self, job: Job, instead: Sequence[Assignment]) -> Nomination | None:
        nomination = self._nominations.cancel(job)
        if nomination:
            self._holds.note_started(job)
            if {each.task.key: each.row for each in instead} != nomination.rows:
                given_up = (room.assignment for room in nomination.kept)
                self._cluster.events.freed += (Freed.of(task, row) for task, row, _ in given_up)
                self._holds.reset()
        return nomination


def creation_deadline(job: Job, now: float) -> float:
    """Until when room is kept for pods that the job's controller has yet to create."""
    if job.dependent_minimums and not job.awaits_gang:
        if not all(_is_ready(task.pod) for task in job.placed()):
            return FOREVER  # the tasks that they depend on are still starting
    return max(now, job.paused_until) + POD_CREATION_TIME


def _split(plan: Plan) -> tuple[Sequence[Assignment], Sequence[Assignment]]:
    """The assignments to bind now, and those whose room is to be kept."""
    if plan.evictions is not None or plan.job.awaits_gang:
        return (), plan.assignments
    if not plan.job.placeholders:
        return plan.assignments, ()
    return (
        [each for each in plan.assignments if not each.task.is_placeholder],
        [each for each in plan.assignments if each.task.is_placeholder],
    )


def _is_ready(pod: Pod) -> bool:
    status = pod.status
    return status.phase == "Running" and all(each.ready for each in status.container_statuses)
