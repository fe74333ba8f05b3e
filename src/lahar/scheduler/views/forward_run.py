"""Runs a second scheduler into the future, to see when it starts the jobs that wait now.

Every pod ends as predicted, or else at its time limit, or else never. No new job arrives. This
module plays the API server, the kubelets and the controllers for that scheduler.
"""

from collections.abc import Iterator
from heapq import heappop, heappush
from typing import Protocol

from msgspec.structs import replace

from lahar.api.meta import Object
from lahar.api.pod import Pod, PodStatus
from lahar.api.scheduling import PodGroup
from lahar.api.writes import Bind, Decider, Evict, Write
from lahar.cluster.model.job import Job
from lahar.cluster.model.task import FOREVER, NOWHERE, State, Task
from lahar.cluster.prediction.predictor import quantile
from lahar.scheduler.cycle.loop import Cycle
from lahar.scheduler.views.carry_over import CarryOver
from lahar.scheduler.views.snapshot import running, terminating, uncreated_pods

WORK_PER_JOB = 1000
"""A run for N jobs may do N times this much work, in the units of `Meter.work`."""
WORK_PER_LOAD = 10
"""It may also do this many times the work that it took to load the cluster, because on a large
cluster many pods may have to end before the first job starts."""
_LATE_SECONDS = 30
"""A pod that ends at its limit is seen to end a little later. Until then it is not overrunning."""
_TWO_DAYS = 48 * 3600.0
_WORK_PER_CYCLE = 5
_WORK_PER_ATTEMPT = 3


class Engine(Decider, Protocol):
    cycle: Cycle


class ForwardRun:
    """Iterate over `slices` to run it. `starts` then has the start of each job that had to wait."""

    def __init__(
        self, engine: Engine, now: float, waiting: set[str], depth: int, quantile: float
    ) -> None:
        """`engine` has seen nothing yet. The run ends when `depth` of the `waiting` jobs, which
        are given by the keys of their PodGroups, have started. A pod runs for as long as that
        `quantile` of the pods like it."""
        self.predicted = False
        """Whether the prediction for some pod differs from its time limit."""
        self.starts: dict[str, float] = {}
        self.cut_short = False
        """Whether it hit its depth or work limit, so that a deeper run might start more jobs."""
        self._engine = engine
        self._cycle = engine.cycle
        self._cluster = engine.cycle.session.cluster
        self._now = self._began = now
        self._waiting = waiting
        self._depth = depth
        self._quantile = quantile
        self._run_times: dict[Task, float] = {}
        self._ends: list[tuple[float, str]] = []
        self._last_end = now
        """The latest end of a reservation, or of a pod that this run has not evicted."""
        self._evicted: set[str] = set()
        self._changed: dict[Job, None] = {}
        """Jobs whose controller may have something to do."""
        self._work = 0

    @property
    def work(self) -> int:
        """So far, in the units of `Meter.work`."""
        attempts = _WORK_PER_ATTEMPT * self._cycle.revision
        return self._work + attempts + self._cycle.session.meter.work

    def slices(self, batches: list[list[Object]], carry_over: CarryOver) -> Iterator[None]:
        """Pauses after each object that it loads, and after each cycle."""
        for batch in batches:
            if type(batch[0]) is PodGroup and not self._cluster.jobs:
                self._cycle.sync_jobs(self._now)  # queues' rules give pods their limits
            for each in batch:
                self._observe(each)
                yield
            if type(batch[0]) is PodGroup:
                job = self._cluster.jobs[batch[0].key]
                carry_over.restore_job(self._cycle, job, self._now)
                if job.placeholders:
                    self._run_controller(job)
        carry_over.restore_holds(self._cycle, self._now)
        self._last_end = max([self._last_end, *(r.terms.end for r in self._cluster.reservations)])
        most_work = self.work * (1 + WORK_PER_LOAD) + WORK_PER_JOB * self._depth
        while self.work < most_work:
            writes, wake_at = self._engine.step(self._now)
            self._work += _WORK_PER_CYCLE + len(self._cluster.queues.by_name) // 16
            for write in writes:
                self._carry_out(write)
            if not self._waiting:
                return
            if len(self.starts) >= self._depth:
                break
            if not writes and not self._advance(FOREVER if wake_at is None else wake_at):
                return
            changed, self._changed = self._changed, {}
            for job in changed:
                self._run_controller(job)
            yield
        self.cut_short = True

    def _observe(self, obj: Object) -> None:
        self._engine.observe(obj, self._now)
        self._work += 2
        if type(obj) is Pod and (end := self._end_of(obj.key)) < FOREVER:
            heappush(self._ends, (end, obj.key))
            if obj.key not in self._evicted:
                self._last_end = max(self._last_end, end)

    def _carry_out(self, write: Write) -> None:
        self._engine.settle(write, None, self._now)
        key = write.target.key
        if isinstance(write, Bind):
            task = self._cluster.tasks[key]
            self._observe(running(task.pod, write.node, self._now, write.annotations))
            if job := task.job:
                if job.key in self._waiting and self._cycle.session.policy.started(job):
                    self._waiting.remove(job.key)
                    if self._now > self._began:
                        self.starts[job.key] = self._now
                if job.placeholders or job.states[State.PLACED] == job.spec.min_member:
                    self._changed[job] = None
        elif isinstance(write, Evict):
            task = self._cluster.tasks[key]
            self._evicted.add(key)
            self._observe(terminating(task.pod, task.gone_by))
        elif job := self._cycle.time_limits.ended_by(write):
            self._end_for_good(job)
        elif write.target.kind is PodGroup and self._cluster.jobs[key].placeholders:
            self._changed[self._cluster.jobs[key]] = None

    def _advance(self, wake_at: float) -> bool:
        """Go to the next time at which something happens. Return False if there is none."""
        ends = self._ends
        while ends and ends[0][0] != self._end_of(ends[0][1]):
            heappop(ends)
        coming = min(ends[0][0] if ends else FOREVER, wake_at)
        # Windows that come every day would keep the run going, with nothing new after the second.
        has_windows = self._cycle.session.policy.config.plugin("tdm")
        if coming == FOREVER or (has_windows and coming > self._last_end + _TWO_DAYS):
            return False
        self._now = max(coming, self._now)
        while ends and ends[0][0] <= self._now:
            end, key = heappop(ends)
            if end == self._end_of(key):
                self._end(self._cluster.tasks[key])
        return True

    def _end_of(self, key: str) -> float:
        task = self._cluster.tasks.get(key)
        if task is None or task.row == NOWHERE:
            return FOREVER
        if task not in self._run_times:
            self._run_times[task] = self._run_time(task)
        end = task.started + self._run_times[task]
        if self._began - _LATE_SECONDS < end < self._began:
            end = self._began + 1
        # A terminating pod may end by itself before its grace period does.
        gone_by = task.end(self._now) if task.state is State.LEAVING else FOREVER
        return min(gone_by, end if end >= self._now else FOREVER)

    def _run_time(self, task: Task) -> float:
        runs = self._cluster.predictor.similar_runs(task, max(self._began - task.started, 0))
        self.predicted |= bool(runs) and not runs[0] == runs[-1] == task.limit
        return quantile(runs, self._quantile) if runs else task.limit

    def _end(self, task: Task) -> None:
        pod, job = task.pod, task.job
        if job and job.owner and (pod.terminating or job.states[State.PLACED] == 1):
            self._changed[job] = None
        if not pod.terminating:
            self._observe(replace(pod, status=replace(pod.status, phase="Succeeded")))
            return
        self._engine.forget(pod, self._now)
        # The replacement of a pod that was terminating before the run may exist already.
        if task.key in self._evicted and pod.metadata.controller and job and not job.owner:
            meta = replace(pod.metadata, deletion_timestamp=None)
            self._observe(Pod(meta, replace(pod.spec, node_name=""), PodStatus()))

    def _end_for_good(self, job: Job) -> None:
        for each in (*(task.pod for task in job.tasks.values()), job.owner, job.group):
            if each:
                self._engine.forget(each, self._now)

    def _run_controller(self, job: Job) -> None:
        """Create the pods that a Volcano Job lacks, or delete it once all have succeeded."""
        for pod in list(uncreated_pods(self._cluster, job)):
            self._observe(pod)
        if job.owner and job.group and 0 < job.states[State.SUCCEEDED] == len(job.tasks):
            for each in (job.owner, job.group):
                self._engine.forget(each, self._now)
