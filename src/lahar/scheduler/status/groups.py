"""Keeps the status of PodGroups and waiting pods up to date, writing only what changed."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import NamedTuple

from lahar.api.meta import Manifest, Ref, timestamp
from lahar.api.queue_gate import GATE_REMOVAL
from lahar.api.scheduling import PodGroup
from lahar.api.timers import Timers
from lahar.api.writes import Event, Patch, Refusal, Write
from lahar.cluster.intake.objects import PODS_GONE
from lahar.cluster.model.job import Job
from lahar.cluster.model.task import FAILED, LEAVING, PENDING, PLACED, SUCCEEDED, Task
from lahar.cluster.state import Cluster
from lahar.scheduler.framework.meter import Meter
from lahar.scheduler.status.direct_admissions import DirectAdmissions
from lahar.scheduler.status.outbox import Outbox, Retried
from lahar.scheduler.status.queues import QueueStatus
from lahar.scheduler.status.reservations import ReservationStatuses

LONGEST_MESSAGE = 1000
JOBS_PER_STEP = 100
QUEUES_PER_STEP = 200
WRITES_PER_STEP = 400
WORK_PER_STEP = 5_000
"""In the units of `Meter.work`. No further job's reason is worked out beyond it."""
_FREE_REWRITES = 3
_LONGEST_PAUSE = 300.0
_REMEMBERED_FAULTS = 10_000
_UNGATED = "ungated"
_SCHEDULED = "tasks in gang are ready to be scheduled"


def phase_of(job: Job) -> str:
    """The phase that its PodGroup should have now."""
    if job.phase in ("Pending", "Inqueue") and not (job.bound or job.running):
        return "Inqueue" if job.states[PLACED] else job.phase
    finished = job.states[SUCCEEDED] + job.states[FAILED]
    enough = job.bound >= max(job.spec.min_member, 1)
    began = job.phase in ("Running", "Unknown") or (enough and job.bound == len(job.tasks))
    if job.phase == "Completed" and job.pods_gone:
        return "Completed"
    if job.phase == "Running" and job.running and enough and not job.states[PENDING]:
        # A member that terminates on its node still runs.
        if job.ready + job.states[LEAVING] >= job.spec.min_member:
            return "Running"
    if not job.whole and (job.running or (job.states[PLACED] and not began)):
        # A gang that never was whole stays Inqueue, which tells a restart to complete it.
        return "Unknown" if began else "Inqueue"
    if enough:
        return "Completed" if finished >= job.bound and not job.pending else "Running"
    if job.phase == "Inqueue" or job.states[PLACED]:
        return "Inqueue"
    return "Pending"


class WaitStatus(NamedTuple):
    """Why a job waits, for its conditions and Events."""

    summary: object
    """Equal for as long as the cause is."""
    describe: Callable[[], tuple[str, bool]]
    """Works out the message, and whether more nodes would help."""
    estimate: str = ""
    """A sentence with the estimated start. Only the PodGroup's condition has it, as Events and
    the conditions of pods are not kept up to date."""


StatusOf = Callable[[Job], WaitStatus | None]


@dataclass(slots=True)
class _Wait:
    """Why a job waits, as last written."""

    summary: object
    message: str
    pod_reason: str
    since: float
    estimate: str = ""
    has_event: bool = False
    pods_version: int = -1
    """The job's version when all of its pods last had their condition."""


@dataclass(slots=True)
class _Written:
    """What was last written for one job."""

    uid: str
    counts: Manifest | None = None
    version: str = ""
    """The group's resource version when `counts` was sent."""
    condition: tuple[str, str] | None = None
    wait: _Wait | None = None
    pods: dict[Task, str] = field(default_factory=dict)
    rewrites: int = 0
    quiet_until: float = 0.0


class Reporter:
    """Makes the status writes for the jobs that it is told have changed, and for queues."""

    def __init__(
        self,
        cluster: Cluster,
        timers: Timers,
        meter: Meter,
        admissions: DirectAdmissions,
        *,
        write_status: bool,
    ) -> None:
        self._admissions = admissions
        self._cluster = cluster
        self._timers = timers
        self._meter = meter
        self._write_status = write_status
        self._outbox = Outbox(timers)
        self._queues = QueueStatus(cluster.queues)
        self.reservations = ReservationStatuses(cluster)
        self._changed: dict[Job, None] = {}
        self._admitted: dict[Job, None] = {}
        self._written: dict[Job, _Written] = {}
        self._faults: dict[tuple[Ref, str], None] = {}
        self._writes: list[Write] = []

    @property
    def behind(self) -> bool:
        """Whether something is left for the next step."""
        return bool(self._changed or (self._write_status and self._cluster.queues.touched))

    def note(self, job: Job) -> None:
        """The job has changed, so its status may have to."""
        self._changed[job] = None
        if job.phase == "Inqueue" and job.group and job.group.status.phase != "Inqueue":
            self._admitted[job] = None

    def note_status(self, job: Job) -> None:
        """The watch shows a new status, which may not be the one that was written."""
        if job in self._written:
            self.note(job)

    def note_cause(self, jobs: list[Job]) -> None:
        """These jobs now wait for another reason, or have another estimated start."""
        if self._write_status:
            self._changed.update(dict.fromkeys(jobs))

    def forget(self, job: Job) -> None:
        for jobs in (self._changed, self._admitted, self._written):
            jobs.pop(job, None)
        self._admissions.forget(job)
        self._timers.cancel(("status", job))

    def settle(self, write: Write, refusal: Refusal | None, now: float) -> None:
        self._outbox.settle(write, refusal, now)

    def report(self, status_of: StatusOf | None, now: float) -> list[Write]:
        """One step's writes. Admissions all go at once, as pods wait for them; the rest is bounded
        in jobs, work and writes, and what is left makes `behind` true."""
        if self._changed or self._admitted:
            self._report_jobs(status_of, now)
        if self._write_status:
            self._writes += map(self._outbox.send, self._queues.writes(QUEUES_PER_STEP))
        if self.reservations.due:
            self._writes += map(self._outbox.send, self.reservations.writes())
        if others := self._cluster.changes.writes:
            self._writes += others
            others.clear()
        if self._cluster.changes.faults:
            self._report_faults()
        writes, self._writes = self._writes, []
        return writes

    def _report_jobs(self, status_of: StatusOf | None, now: float) -> None:
        most_work = self._meter.work + WORK_PER_STEP
        admitted, self._admitted = self._admitted, {}
        for job in admitted | dict.fromkeys(islice(self._changed, JOBS_PER_STEP)):
            if len(self._writes) < WRITES_PER_STEP and self._meter.work < most_work:
                self._changed.pop(job, None)
                self._report_job(job, status_of, now)
            elif job in admitted:
                self._report_job(job, None, now)
        if not self._changed:
            self._changed = {}  # an emptied dict stays slow to iterate

    def _report_job(self, job: Job, status_of: StatusOf | None, now: float) -> None:
        # A group with no uid is only assumed so far.
        if job.group and (uid := job.group.metadata.uid):
            written = self._written.get(job)
            if written is None or written.uid != uid:
                written = self._written[job] = _Written(uid)
            if status_of:
                self._update_wait(job, written, status_of(job), now)
            self._report_group(job, job.group, written, now)

    def _update_wait(
        self, job: Job, written: _Written, status: WaitStatus | None, now: float
    ) -> None:
        if status is None:
            written.wait = None
            if not job.pending:
                written.pods, written.rewrites, written.quiet_until = {}, 0, 0.0
            return
        if written.wait is None or written.wait.summary != status.summary:
            if now < written.quiet_until:
                self._timers.set(("status", job), written.quiet_until, partial(self.note, job))
                if written.wait:
                    written.wait.estimate = status.estimate
                return
            # A cause that keeps changing is rewritten ever more rarely.
            written.rewrites += 1
            if written.rewrites > _FREE_REWRITES:
                written.quiet_until = now + min(2.0 ** min(written.rewrites, 16), _LONGEST_PAUSE)
            message, short_of_nodes = status.describe()
            # A cluster autoscaler buys nodes for the reason Unschedulable alone.
            reason = "Unschedulable" if short_of_nodes else "Queued"
            written.wait = _Wait(status.summary, message[:LONGEST_MESSAGE], reason, now)
        written.wait.estimate = status.estimate
        version = job.version + job.gates_removed
        if written.wait.pods_version != version:
            if self._report_pods(job, written, written.wait, now):
                written.wait.pods_version = version
            else:
                self._changed[job] = None

    def _report_pods(self, job: Job, written: _Written, wait: _Wait, now: float) -> bool:
        """Give its pending pods their condition, and return whether the step had room for all.

        A pod's is written once for each reason: new numbers are not worth thousands of writes.
        """
        tasks = [t for each, same in job.pending.items() if not each.is_placeholder for t in same]
        written.pods = {task: written.pods[task] for task in tasks if task in written.pods}
        condition = _condition("PodScheduled", "False", wait.pod_reason, wait.message, now)
        for task in tasks:
            pod = task.pod
            shown = pod.status.condition("PodScheduled")
            if pod.spec.scheduling_gates and wait.pod_reason == "Unschedulable":
                if len(self._writes) >= WRITES_PER_STEP:
                    return False
                self._remove_gate(job, task, written)
                continue
            if written.pods.get(task, shown and shown.reason) != wait.pod_reason:
                if len(self._writes) >= WRITES_PER_STEP:
                    return False
                # The version keeps this from landing after the pod's bind.
                version = {"resourceVersion": pod.metadata.resource_version}
                body = {"metadata": version, "status": {"conditions": [condition]}}
                patch = Patch(pod.ref, body, status=True, strategic=True, trailing=True)
                self._writes += [
                    self._outbox.send(Retried(patch, task, partial(self._redo_pod, job, task))),
                    Event(pod.ref, "Warning", "FailedScheduling", wait.message),
                ]
            written.pods[task] = wait.pod_reason
        return True

    def _remove_gate(self, job: Job, task: Task, written: _Written) -> None:
        """Its queue has room, so let autoscalers see it. Its condition follows the change."""
        if written.pods.get(task) != _UNGATED:
            written.pods[task] = _UNGATED
            patch = Patch(task.pod.ref, GATE_REMOVAL, trailing=True)
            redo = partial(self._redo_pod, job, task)
            self._writes.append(self._outbox.send(Retried(patch, task, redo)))

    def _report_group(self, job: Job, group: PodGroup, written: _Written, now: float) -> None:
        condition = None
        if job.phase == "Inqueue" and not (job.automatic or job.owner) and job.pods_gone:
            condition = _pods_gone(group, written, now)
        elif self._write_status:
            condition = self._new_condition(job, group, written, now)
        # While its binds are on their way, wait, and write that the group runs.
        if condition is None and job.phase == "Inqueue" and job.ready and not job.owner:
            if job.whole:
                return
        status: Manifest = {"phase": job.phase}
        if self._write_status:
            succeeded, failed = job.states[SUCCEEDED], job.states[FAILED]
            status |= {"running": job.running, "succeeded": succeeded, "failed": failed}
        # What was sent counts until the watch shows something newer.
        if written.counts and (
            job in self._outbox.in_flight or written.version == group.metadata.resource_version
        ):
            known = written.counts
        elif self._write_status:
            known = {name: getattr(group.status, name) for name in status}
        else:
            known = {"phase": group.status.phase or "Pending"}
        if condition is None and status == known:
            return
        if (
            condition is None
            and known["phase"] in ("", "Pending")
            and self._admissions.spare_write(job)
        ):
            return
        self._admissions.forget(job)
        written.counts, written.version = status, group.metadata.resource_version
        body = {"status": status | {"conditions": [condition]} if condition else status}
        pods_wait = known["phase"] in ("", "Pending") and job.admitted and not job.ready
        patch = Patch(group.ref, body, status=True, trailing=not pods_wait)
        self._writes.append(self._outbox.send(Retried(patch, job, partial(self._redo_group, job))))

    def _new_condition(
        self, job: Job, group: PodGroup, written: _Written, now: float
    ) -> Manifest | None:
        """The group's one condition, if its wait has ended or has a new cause or estimate."""
        wait = written.wait
        if job.phase in ("Running", "Completed") and job.whole:
            wanted, reason, wait = ("Scheduled", ""), _SCHEDULED, None
        elif wait:
            message = wait.message[: LONGEST_MESSAGE - len(wait.estimate)] + wait.estimate
            wanted, reason = ("Unschedulable", message), "NotEnoughResources"
        else:
            return None
        shown = [(each.type, each.message) for each in group.status.conditions[-1:]]
        if wanted in ([written.condition] if written.condition else shown):
            return None
        written.condition = wanted
        if wait is None:
            if len(job.tasks) > 1:  # a lone pod's own Event says as much
                self._writes.append(Event(group.ref, "Normal", "Scheduled", "pod group is ready"))
        elif not wait.has_event:
            wait.has_event = True
            self._writes.append(Event(group.ref, "Warning", "Unschedulable", wait.message))
        return _condition(wanted[0], "True", reason, wanted[1], wait.since if wait else now)

    def _report_faults(self) -> None:
        faults, self._cluster.changes.faults = self._cluster.changes.faults, []
        for target, message in faults:
            if (target, message) not in self._faults:
                self._faults[target, message] = None
                self._writes.append(Event(target, "Warning", "Invalid", message[:LONGEST_MESSAGE]))
                if len(self._faults) > _REMEMBERED_FAULTS:
                    del self._faults[next(iter(self._faults))]

    def _redo_group(self, job: Job) -> None:
        if written := self._written.get(job):
            written.counts = written.condition = None
            self.note(job)

    def _redo_pod(self, job: Job, task: Task) -> None:
        written = self._written.get(job)
        if written and written.pods.pop(task, None) and written.wait:
            written.wait.pods_version = -1
            self.note(job)


def _pods_gone(group: PodGroup, written: _Written, now: float) -> Manifest | None:
    """The condition from which a restarted scheduler knows to charge the group nothing."""
    wanted = ("Unschedulable", "Its pods are gone. It is charged nothing until it has a pod again.")
    shown = any(each.reason == PODS_GONE for each in group.status.conditions)
    if written.condition == wanted or (written.condition is None and shown):
        return None
    written.condition = wanted
    return _condition(wanted[0], "True", PODS_GONE, wanted[1], now)


def _condition(kind: str, status: str, reason: str, message: str, now: float) -> Manifest:
    condition = {"type": kind, "status": status, "reason": reason}
    condition["lastTransitionTime"] = timestamp(int(now))
    return condition | {"message": message} if message else condition
