"""Gives a Volcano Job placeholder tasks, made from its templates, until its pods exist."""

from collections import Counter
from collections.abc import Hashable

from lahar.cluster.intake.placeholders import dependent_minimums, dependent_pods, gang_pods
from lahar.cluster.intake.pods import PodIntake
from lahar.cluster.model.job import Job
from lahar.cluster.model.task import FOREVER, PENDING, Task
from lahar.scheduler.binding.nominations import Awaiting, Nomination, Nominations
from lahar.scheduler.cycle.commit import Committer, creation_deadline
from lahar.scheduler.queueing.pending import PendingQueue
from lahar.scheduler.search.session import Session


class Placeholders:
    def __init__(
        self,
        session: Session,
        pods: PodIntake,
        pending: PendingQueue,
        committer: Committer,
        nominations: Nominations,
    ) -> None:
        self._session = session
        self._pods = pods
        self._pending = pending
        self._committer = committer
        self._nominations = nominations
        self._made_for: dict[Job, Hashable] = {}
        self._progress: dict[Job, Hashable] = {}

    def update(self, job: Job, now: float, *, started: bool) -> None:
        """Make the job's placeholders anew if what they stand for has changed."""
        if job.owner is None and not job.placeholders:
            job.dependent_minimums = {}
            return
        nomination = self._nominations.by_job.get(job)
        if nomination and nomination.awaiting is Awaiting.PODS and job.placeholders:
            self._extend(job, nomination, now)
        if job.stalled_at != len(job.tasks):
            job.stalled_at = None
        job.dependent_minimums = dependent_minimums(job)
        if started and not (job.placeholders or job.dependent_minimums):
            self._made_for.pop(job, None)
            return
        stalled = job.stalled_at is not None
        for_gang = not (
            stalled
            or started
            or (job.states[PENDING] and self._session.demand_builder.has_gang(job))
        )
        dependents = {} if stalled or not job.dependent_minimums else _uncreated(job)
        others = len(job.tasks) - job.states[PENDING]
        circumstances = (for_gang, job.ready, others, job.owner_version, *dependents.items())
        if self._made_for.get(job) == circumstances:
            return
        self._made_for[job] = circumstances
        self._pods.withdraw_placeholders(job)
        cluster = self._session.cluster
        if for_gang and nomination:
            self._committer.release(job)
        pods = list(gang_pods(cluster, job)) if for_gang else []
        pods += dependent_pods(cluster, job, dependents) if dependents else ()
        for pod in pods:
            self._pods.enter(Task(pod, cluster.shapes.of(pod), is_placeholder=True), job, now)

    def forget(self, job: Job) -> None:
        self._made_for.pop(job, None)
        self._progress.pop(job, None)

    def _extend(self, job: Job, nomination: Nomination, now: float) -> None:
        """Extend the nomination while pods keep appearing, or while their creation must wait."""
        deadline = creation_deadline(job, now)
        progress = (len(job.tasks), deadline == FOREVER, job.paused_until)
        if self._progress.get(job) != progress:
            self._progress[job] = progress
            if deadline < nomination.until:
                self._pending.wake_job(job)
            nomination.until = deadline


def _uncreated(job: Job) -> dict[str, int]:
    """Those of the dependent tasks that have too few pods pending, with how many they lack."""
    pending: Counter[str] = Counter()
    for task_class, tasks in job.pending.items():
        pending[task_class.role] += 0 if task_class.is_placeholder else len(tasks)
    return {role: n for role, n in job.dependents_lacking().items() if pending[role] < n}
