"""Keeps the status of PodGroups and waiting pods up to date, writing only what changed."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import NamedTuple

from lahar.api.meta import Manifest, Ref, timestamp
from lahar.api.scheduling import PodGroup
from lahar.api.timers import Timers
from lahar.api.writes import Event, Patch, Refusal, Write
from lahar.cluster.intake.objects import PODS_GONE
from lahar.cluster.model.job import Job
from lahar.cluster.model.task import State, Task
from lahar.cluster.state import Cluster
from lahar.scheduler.status.outbox import Outbox, Retried
from lahar.scheduler.status.queues import QueueStatus

LONGEST_MESSAGE = 1000
_JOBS_PER_STEP = 100
_FREE_REWRITES = 3
_LONGEST_PAUSE = 300.0
_REMEMBERED_FAULTS = 10_000
_SCHEDULED = "tasks in gang are ready to be scheduled"


def phase_of(job: Job) -> str:
    finished = job.states[State.SUCCEEDED] + job.states[State.FAILED]
    enough = job.bound >= max(job.spec.min_member, 1)
    began = job.phase in ("Running", "Unknown") or (enough and job.bound == len(job.tasks))
    if job.phase == "Completed" and job.pods_gone:
        return "Completed"
    if job.phase == "Running" and job.running and enough and not job.states[State.PENDING]:
        # A member that terminates on its node still runs.
        if job.ready + job.states[State.LEAVING] >= job.spec.min_member:
            return "Running"
    if not job.whole and (job.running or (job.states[State.PLACED] and not began)):
        # A gang that never was whole stays Inqueue, which tells a restart to complete it.
        return "Unknown" if began else "Inqueue"
    if enough:
        return "Completed" if finished >= job.bound and not job.pending else "Running"
    if job.phase == "Inqueue" or job.states[State.PLACED]:
        return "Inqueue"
    return "Pending"


class Story(NamedTuple):
    """Why a job waits."""

    summary: object
    """Equal for as long as the cause is."""
    tell: Callable[[], tuple[str, bool]]
    """The message, and whether more nodes would help."""


@dataclass(slots=True)
class _Wait:
    """A job's wait, as it was last told."""

    summary: object
    message: str
    pod_reason: str
    pods_version: int = -1
    """The job's version when its pods were last told."""


@dataclass(slots=True)
class _Told:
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
    def __init__(self, cluster: Cluster, timers: Timers, *, write_status: bool) -> None:
        self._cluster = cluster
        self._timers = timers
        self._write_status = write_status
        self._outbox = Outbox(timers)
        self._queues = QueueStatus(cluster.queues)
        self._changed: dict[Job, None] = {}
        self._admitted: dict[Job, None] = {}
        self._told: dict[Job, _Told] = {}
        self._faults: dict[tuple[Ref, str], None] = {}
        self._writes: list[Write] = []

    @property
    def behind(self) -> bool:
        return bool(self._changed)

    def note(self, job: Job) -> None:
        self._changed[job] = None
        if job.phase == "Inqueue" and job.group and job.group.status.phase != "Inqueue":
            self._admitted[job] = None

    def note_cause(self, jobs: list[Job]) -> None:
        """These jobs now wait for another reason."""
        if self._write_status:
            self._changed.update(dict.fromkeys(jobs))

    def forget(self, job: Job) -> None:
        for counter in (self._changed, self._admitted, self._told):
            counter.pop(job, None)
        self._timers.cancel(("status", job))

    def settle(self, write: Write, refusal: Refusal | None, now: float) -> None:
        self._outbox.settle(write, refusal, now)

    def report(self, story_of: Callable[[Job], Story | None], now: float) -> list[Write]:
        for job in self._due():
            # A group with no uid is only assumed so far.
            if job.group and job.group.metadata.uid:
                told = self._told.get(job)
                if told is None or told.uid != job.uid:
                    told = self._told[job] = _Told(job.uid)
                if self._write_status:
                    self._follow_wait(job, told, story_of(job), now)
                self._report_group(job, job.group, told, now)
        if self._write_status:
            self._writes += map(self._outbox.send, self._queues.writes())
        if self._cluster.changes.faults:
            self._report_faults()
        writes, self._writes = self._writes, []
        return writes

    def _due(self) -> list[Job]:
        """Admissions at once, as pods wait for them; of the rest, only a slice in each step."""
        due = list(self._admitted | dict.fromkeys(islice(self._changed, _JOBS_PER_STEP)))
        self._admitted = {}
        for job in due:
            self._changed.pop(job, None)
        if not self._changed:
            self._changed = {}  # an emptied dict stays slow to iterate
        return due

    def _follow_wait(self, job: Job, told: _Told, story: Story | None, now: float) -> None:
        if story is None:
            told.wait = None
            if not job.pending:
                told.pods, told.rewrites, told.quiet_until = {}, 0, 0.0
            return
        if told.wait is None or told.wait.summary != story.summary:
            if now < told.quiet_until:
                self._timers.set(("status", job), told.quiet_until, partial(self.note, job))
                return
            # A cause that keeps changing is rewritten ever more rarely.
            told.rewrites += 1
            if told.rewrites > _FREE_REWRITES:
                told.quiet_until = now + min(2.0 ** min(told.rewrites, 16), _LONGEST_PAUSE)
            message, short_of_nodes = story.tell()
            # A cluster autoscaler buys nodes for the reason Unschedulable alone.
            reason = "Unschedulable" if short_of_nodes else "Queued"
            told.wait = _Wait(story.summary, message[:LONGEST_MESSAGE], reason)
        if told.wait.pods_version != job.version:
            told.wait.pods_version = job.version
            self._tell_pods(job, told, told.wait, now)

    def _tell_pods(self, job: Job, told: _Told, wait: _Wait, now: float) -> None:
        """A pod is told once for each reason; new numbers are not worth thousands of writes."""
        before, told.pods = told.pods, {}
        condition = _condition("PodScheduled", "False", wait.pod_reason, wait.message, now)
        for task in (
            t for kind, tasks in job.pending.items() if not kind.is_placeholder for t in tasks
        ):
            pod, told.pods[task] = task.pod, wait.pod_reason
            shown = pod.status.condition("PodScheduled")
            if before.get(task, shown and shown.reason) != wait.pod_reason:
                # The version keeps this from landing after the pod's bind.
                version = {"resourceVersion": pod.metadata.resource_version}
                body = {"metadata": version, "status": {"conditions": [condition]}}
                patch = Patch(pod.ref, body, status=True, strategic=True, trailing=True)
                self._writes += [
                    self._outbox.send(Retried(patch, task, partial(self._redo_pod, job, task))),
                    Event(pod.ref, "Warning", "FailedScheduling", wait.message),
                ]

    def _report_group(self, job: Job, group: PodGroup, told: _Told, now: float) -> None:
        status: Manifest = {"phase": job.phase}
        shown: Manifest = {"phase": group.status.phase or ("" if self._write_status else "Pending")}
        condition = None
        if self._write_status:
            succeeded, failed = job.states[State.SUCCEEDED], job.states[State.FAILED]
            status |= {"running": job.running, "succeeded": succeeded, "failed": failed}
            shown = {name: getattr(group.status, name) for name in status}
        if job.pods_gone and job.phase == "Inqueue" and not (job.automatic or job.owner):
            condition = _pods_gone(group, told, now)
        elif self._write_status:
            condition = self._new_condition(job, group, told, now)
        # What was sent counts until the watch shows something newer.
        lagging = job in self._outbox.in_flight or told.version == group.metadata.resource_version
        known = told.counts if told.counts and lagging else shown
        # While its binds are on their way, the next word on a group is that it runs.
        binding = job.phase == "Inqueue" and job.ready and job.whole and not job.owner
        if condition is None and (status == known or binding):
            return
        told.counts, told.version = status, group.metadata.resource_version
        body = {"status": status | {"conditions": [condition]} if condition else status}
        pods_wait = known["phase"] in ("", "Pending") and job.admitted and not job.ready
        patch = Patch(group.ref, body, status=True, trailing=not pods_wait)
        self._writes.append(self._outbox.send(Retried(patch, job, partial(self._redo_group, job))))

    def _new_condition(self, job: Job, group: PodGroup, told: _Told, now: float) -> Manifest | None:
        """The group's one condition, if the cause of its wait changed or the wait ended."""
        if job.whole and job.phase in ("Running", "Completed"):
            wanted, reason = ("Scheduled", ""), _SCHEDULED
            event = Event(group.ref, "Normal", "Scheduled", "pod group is ready")
        elif told.wait:
            wanted, reason = ("Unschedulable", told.wait.message), "NotEnoughResources"
            event = Event(group.ref, "Warning", "Unschedulable", told.wait.message)
        else:
            return None
        shown = [(each.type, each.message) for each in group.status.conditions[-1:]]
        if wanted in ([told.condition] if told.condition else shown):
            return None
        told.condition = wanted
        self._writes.append(event)
        return _condition(wanted[0], "True", reason, wanted[1], now)

    def _report_faults(self) -> None:
        faults, self._cluster.changes.faults = self._cluster.changes.faults, []
        for target, message in faults:
            if (target, message) not in self._faults:
                self._faults[target, message] = None
                self._writes.append(Event(target, "Warning", "Invalid", message[:LONGEST_MESSAGE]))
                if len(self._faults) > _REMEMBERED_FAULTS:
                    del self._faults[next(iter(self._faults))]

    def _redo_group(self, job: Job) -> None:
        if told := self._told.get(job):
            told.counts = told.condition = None
            self.note(job)

    def _redo_pod(self, job: Job, task: Task) -> None:
        told = self._told.get(job)
        if told and told.pods.pop(task, None) and told.wait:
            told.wait.pods_version = -1
            self.note(job)


def _pods_gone(group: PodGroup, told: _Told, now: float) -> Manifest | None:
    """The condition from which a restarted scheduler knows to charge the group nothing."""
    wanted = ("Unschedulable", "Its pods are gone. It is charged nothing until it has a pod again.")
    shown = any(each.reason == PODS_GONE for each in group.status.conditions)
    if told.condition == wanted or (told.condition is None and shown):
        return None
    told.condition = wanted
    return _condition(wanted[0], "True", PODS_GONE, wanted[1], now)


def _condition(kind: str, status: str, reason: str, message: str, now: float) -> Manifest:
    condition = {"type": kind, "status": status, "reason": reason}
    condition["lastTransitionTime"] = timestamp(int(now))
    return condition | {"message": message} if message else condition
