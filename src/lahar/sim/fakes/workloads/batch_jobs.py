"""Kubernetes' own Jobs (`batch/v1`)."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

import msgspec

from lahar.api.core import BatchJob
from lahar.api.meta import seconds
from lahar.api.pod import Pod
from lahar.sim.apiserver.clock import Clock
from lahar.sim.apiserver.patches import merged
from lahar.sim.apiserver.store import Entry, Store
from lahar.sim.fakes.workloads.pods import PodControl
from lahar.sim.inputs.fields import BatchJobStatus, WorkloadSpec

_INDEX = "batch.kubernetes.io/job-completion-index"
_FAILURES_BEFORE_BACKOFF = 6
_BACKOFF = 600
"""Kubernetes' longest wait to replace a pod, which it reaches at the seventh failure in a row."""


@dataclass(slots=True)
class _Progress:
    """A Job's counts and timers. They are kept after its pods are deleted."""

    counted: set[Entry[Pod]] = field(default_factory=set)
    phases: Counter[str] = field(default_factory=Counter)
    done_indexes: set[str] = field(default_factory=set)
    first_undone: int = 0
    started: float | None = None
    deadline: float | None = None
    was_suspended: bool = False
    failures_in_a_row: int = 0
    backoff_until: float = 0.0


class BatchJobs:
    def __init__(
        self,
        store: Store,
        clock: Clock,
        pods: PodControl,
        sync_at: Callable[[float, Entry[BatchJob]], None],
    ) -> None:
        self._store = store
        self._clock = clock
        self._pods = pods
        self._sync_at = sync_at
        self._progress: dict[str, _Progress] = defaultdict(_Progress)

    def count(self, entry: Entry[Pod], job_uid: str) -> None:
        """Count a pod's end, once."""
        pod, progress = entry.obj, self._progress[job_uid]
        if not pod.finished or entry in progress.counted:
            return
        progress.counted.add(entry)
        progress.phases[pod.status.phase] += 1
        if pod.status.phase == "Succeeded":
            progress.done_indexes.add(pod.metadata.annotations.get(_INDEX, ""))
            progress.failures_in_a_row, progress.backoff_until = 0, 0.0
            return
        progress.failures_in_a_row += 1
        if progress.failures_in_a_row > _FAILURES_BEFORE_BACKOFF:
            progress.backoff_until = self._clock.now + _BACKOFF
            if job := self._store.controller_of(pod):
                self._sync_at(progress.backoff_until, job)

    def sync(self, entry: Entry[BatchJob], spec: WorkloadSpec) -> None:
        job, progress = entry.obj, self._progress[entry.obj.metadata.uid]
        status = msgspec.convert(entry.manifest.get("status", {}), BatchJobStatus)
        now, ends = self._clock.now, ("Complete", "Failed")
        if any(each.type in ends and each.status == "True" for each in status.conditions):
            return
        if spec.suspend:
            progress.started, progress.was_suspended = None, True
            self._shrink(job, 0)
            return
        limit = spec.active_deadline_seconds
        if progress.started is None:
            progress.started = now if progress.was_suspended else seconds(status.start_time, now)
            progress.phases |= Counter(Succeeded=status.succeeded, Failed=status.failed)
        live, succeeded = self._pods.live(job), progress.phases["Succeeded"]
        restarts = sum(
            container.restart_count
            for pod in live
            for container in pod.obj.status.container_statuses
        )
        if spec.completions is None:
            left = len(live) if succeeded else spec.parallelism
            complete = bool(succeeded) and not left
        else:
            left = spec.completions - succeeded
            complete = left <= 0
        overdue = limit is not None and now >= progress.started + limit
        crashing = restarts >= max(spec.backoff_limit, 1)
        if complete or overdue or crashing or progress.phases["Failed"] > spec.backoff_limit:
            self._shrink(job, 0)
            condition = {"type": "Complete" if complete else "Failed", "status": "True"}
            self._store.patch(entry, {"status": {"conditions": [condition]}})
            return
        if limit is not None and progress.deadline != progress.started + limit:
            progress.deadline = progress.started + limit
            self._sync_at(progress.deadline, entry)
        self._shrink(job, min(left, spec.parallelism))
        if progress.backoff_until <= now:
            self._grow(job, spec, min(left, spec.parallelism))

    def _shrink(self, job: BatchJob, size: int) -> None:
        """Delete the pods beyond `size`. They do not count as failures, however they exit."""
        for pod in self._pods.surplus(job, size):
            self._progress[job.metadata.uid].counted.add(pod)
            self._store.delete(pod)

    def _grow(self, job: BatchJob, spec: WorkloadSpec, size: int) -> None:
        name, live = job.metadata.name, self._pods.live(job)
        labels = {"job-name": name, "batch.kubernetes.io/job-name": name}
        template = merged(spec.template, {"metadata": {"labels": labels}})
        if spec.completion_mode != "Indexed" or len(live) >= size:
            self._pods.scale(job, template, size)
            return
        progress = self._progress[job.metadata.uid]
        busy = {pod.obj.metadata.annotations.get(_INDEX) for pod in live}
        while str(progress.first_undone) in progress.done_indexes:
            progress.first_undone += 1
        for index in map(str, range(progress.first_undone, spec.completions or 0)):
            if len(live) >= size:
                return
            if index not in busy and index not in progress.done_indexes:
                indexed = {"metadata": {"labels": {_INDEX: index}, "annotations": {_INDEX: index}}}
                pod_name = self._pods.new_name(job, f"{index}-")
                self._pods.create(job, pod_name, merged(template, indexed))
