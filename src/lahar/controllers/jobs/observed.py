"""One Job as the watch has shown it, with what has been worked out from it and its pods."""

from collections.abc import Collection

from msgspec.structs import replace

from lahar.api.batch import Job, JobStatus
from lahar.api.pod import Pod
from lahar.controllers.jobs import phases
from lahar.controllers.jobs.context import Context
from lahar.controllers.jobs.disruptions import Disruptions
from lahar.controllers.jobs.finalizers import Finalizers
from lahar.controllers.jobs.indexes import Indexes
from lahar.controllers.jobs.job_info import JobInfo
from lahar.controllers.jobs.job_pods import Deletions, JobPods
from lahar.controllers.jobs.record import RECORD, PodHistory, Record, record_of


class ObservedJob:
    """A Job's latest version, with its parsed spec, its stored record and its classified pods."""

    def __init__(self, context: Context, job: Job, pods: Collection[Pod], now: float) -> None:
        self._context = context
        self.job, self.ref = job, job.ref
        self.info, self.record = JobInfo(job), record_of(job)
        self.phase = job.status.state.phase or phases.PENDING
        self.disruptions = Disruptions(context, job)
        self.finalizers = Finalizers(context.workqueue)
        self._deletions = Deletions()
        self._rebuild_pods(PodHistory.load(self.record), pods, now)
        self._stored: PodHistory | None = None
        """The history in `record`, once it has been needed."""

    def update(self, job: Job, pods: Collection[Pod], now: float) -> None:
        """Take a newer version of the Job, and classify its pods afresh if that is needed."""
        old, new, history = self.job.status, job.status, self.job_pods.history
        self.job = job
        if new.state.phase != old.state.phase:
            self.phase = new.state.phase or phases.PENDING
            self._context.unwritten.pop(self.ref.uid, None)
        restarts = old.retry_count + self.record.free_restarts
        if new.controlled_resources.get(RECORD) != old.controlled_resources.get(RECORD):
            self.record, self._stored = record_of(job), None
        self.finalizers.recheck()
        changed = job.spec is not self.info.spec and job.spec != self.info.spec
        if changed:
            self.info = JobInfo(job)
        elif self.phase in phases.FINAL and self.has_only_finished(pods):
            self.job_pods.stop()
            return
        if new.version != old.version:
            history = history.after_renewal(self.record.renewal)
        elif new.retry_count + self.record.free_restarts != restarts:
            history = history.after_restart(self.record.restart)
        elif not changed and (old.state.phase in phases.STOPPED) == (self.phase in phases.STOPPED):
            return
        unsaved = self.job_pods.disruptions
        self._rebuild_pods(history, pods, now)
        self.job_pods.disruptions += unsaved

    def has_only_finished(self, pods: Collection[Pod]) -> bool:
        """Return True if stopping the Job would change nothing for any of its pods."""
        return not self.job_pods.leaving and all(pod.finished for pod in pods)

    def pods_under(
        self, status: JobStatus, record: Record, history: PodHistory, pods: Collection[Pod]
    ) -> JobPods:
        """Return the pods as they will be classified once `status` and `record` are stored."""
        workqueue, job = self._context.workqueue, replace(self.job, status=status)
        finalizers = Finalizers(workqueue)
        job_pods = JobPods(job, self.info, record, history.copy(), self._deletions, finalizers)
        job_pods.fill(pods, workqueue.now)
        return job_pods

    def unsaved(self, task: str) -> Indexes:
        """Return the task's pods whose latest outcome is not in the Job's status yet."""
        if self.phase in phases.FINAL:
            return 0
        if self.disruptions.patch(self.job):
            return ~0
        if self._stored is None:
            self._stored = PodHistory.load(self.record)
        return self.job_pods.history.differences(self._stored, task)

    def _rebuild_pods(self, history: PodHistory, pods: Collection[Pod], now: float) -> None:
        """Classify all the Job's pods afresh."""
        record = self.record
        job_pods = JobPods(self.job, self.info, record, history, self._deletions, self.finalizers)
        job_pods.fill(pods, now)
        job_pods.history_changed |= job_pods.history.stored_in(record) != record
        self.job_pods = job_pods
