"""Keeps the status of PodGroups, Queues and waiting pods up to date, writing only what changed."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import NamedTuple

from lahar.api.meta import Manifest, Ref, timestamp
from lahar.api.quantity import format_resources
from lahar.api.writes import Event, Failure, Patch, Refusal, Write
from lahar.cluster.job import Job
from lahar.cluster.queues import Queue
from lahar.cluster.state import Cluster
from lahar.cluster.task import State, Task
from lahar.scheduler.timers import Timers

LONGEST_MESSAGE = 1000
_JOBS_PER_STEP = 100
_RETRY_AFTER = 5.0
_FREE_REWRITES = 3
_LONGEST_PAUSE = 300.0
_REMEMBERED_FAULTS = 10_000
_SCHEDULED = "tasks in gang are ready to be scheduled"


def phase_of(job: Job) -> str:
    finished = job.states[State.SUCCEEDED] + job.states[State.FAILED]
    was_running = job.phase in ("Running", "Unknown")
    if job.running and not job.whole:
        # A gang that never was whole stays Inqueue, which tells a restart to complete it.
        return "Unknown" if was_running else "Inqueue"
    if job.bound >= max(job.spec.min_member, 1):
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
class _Written:
    counts: Manifest | None = None
    version: str = ""
    """The group's resource version when `counts` was sent."""
    in_flight: int = 0
    summary: object = None
    message: str = ""
    pod_reason: str = ""
    pods_version: int = -1
    rewrites: int = 0
    quiet_until: float = 0.0


class Reporter:
    def __init__(self, cluster: Cluster, timers: Timers, *, narrate: bool) -> None:
        self._cluster = cluster
        self._timers = timers
        self._narrate = narrate
        self._changed: dict[Job, None] = {}
        self._admitted: dict[Job, None] = {}
        self._written: dict[Job, _Written] = {}
        self._told: dict[Job, dict[Task, str]] = {}
        self._sent: dict[Write, Job | Queue | Task] = {}
        self._queues: dict[Queue, tuple[str, Manifest]] = {}
        self._faults: dict[tuple[Ref, str], None] = {}

    def note(self, job: Job) -> None:
        self._changed[job] = None
        if job.phase == "Inqueue" and job.group and job.group.status.phase != "Inqueue":
            self._admitted[job] = None

    def note_cause(self, jobs: list[Job]) -> None:
        """These jobs now wait for another reason."""
        if self._narrate:
            self._changed.update(dict.fromkeys(jobs))

    def forget(self, job: Job) -> None:
        for book in (self._changed, self._admitted, self._written, self._told):
            book.pop(job, None)
        self._timers.cancel(("status", job))

    def report(self, story_of: Callable[[Job], Story | None], now: float) -> list[Write]:
        writes: list[Write] = []
        for job in self._due():
            self._report_job(job, story_of(job) if self._narrate else None, now, writes)
        faults, self._cluster.changes.faults = self._cluster.changes.faults, []
        if self._narrate:
            self._report_queues(writes)
            for fault in faults:
                if fault not in self._faults:
                    self._faults[fault] = None
                    writes.append(Event(fault[0], "Warning", "Invalid", fault[1][:LONGEST_MESSAGE]))
                    if len(self._faults) > _REMEMBERED_FAULTS:
                        del self._faults[next(iter(self._faults))]
        return writes

    @property
    def behind(self) -> bool:
        return bool(self._changed)

    def _due(self) -> list[Job]:
        """Admissions at once, as pods wait for them; of the rest, only a slice in each step."""
        due = list(self._admitted | dict.fromkeys(islice(self._changed, _JOBS_PER_STEP)))
        self._admitted = {}
        for job in due:
            self._changed.pop(job, None)
        if not self._changed:
            self._changed = {}  # an emptied dict stays slow to iterate
        return due

    def settle(self, write: Write, refusal: Refusal | None, now: float) -> None:
        subject = self._sent.pop(write, None)
        retry = refusal is not None and refusal.failure is not Failure.NOT_FOUND
        if isinstance(subject, Queue):
            if retry:
                self._timers.set(
                    ("status", subject), now + _RETRY_AFTER, partial(self._redo, subject)
                )
        elif isinstance(subject, Task):
            if retry and (job := subject.job) in self._written and subject.state is State.PENDING:
                assert job is not None
                self._told.get(job, {}).pop(subject, None)
                self._timers.set(("status", job), now + _RETRY_AFTER, partial(self._retell, job))
        elif subject is not None and subject in self._written:
            written = self._written[subject]
            written.in_flight -= 1
            if retry:
                written.counts = written.summary = None
                self._timers.set(
                    ("status", subject), now + _RETRY_AFTER, partial(self.note, subject)
                )

    def _redo(self, queue: Queue) -> None:
        self._queues.pop(queue, None)
        self._cluster.queues.touched[queue] = None

    def _retell(self, job: Job) -> None:
        self._written[job].pods_version = -1
        self.note(job)

    def _report_job(self, job: Job, story: Story | None, now: float, writes: list[Write]) -> None:
        group = job.group
        assert group is not None
        if not group.metadata.uid:
            return  # it is only assumed so far
        written = self._written.setdefault(job, _Written())
        status: Manifest = {"phase": job.phase}
        shown: Manifest = {"phase": group.status.phase or ("" if self._narrate else "Pending")}
        if self._narrate:
            succeeded, failed = job.states[State.SUCCEEDED], job.states[State.FAILED]
            status |= {"running": job.running, "succeeded": succeeded, "failed": failed}
            shown |= {
                name: getattr(group.status, name) for name in ("running", "succeeded", "failed")
            }
        # What was sent counts until the watch shows something newer.
        lagging = written.in_flight or written.version == group.metadata.resource_version
        known = written.counts if written.counts and lagging else shown
        condition = self._condition(job, story, written, now, writes) if self._narrate else None
        if story and written.message:
            self._tell_pods(job, written, now, writes)
        # While its binds are on their way, the next word on a group is that it runs.
        binding = job.phase == "Inqueue" and job.ready and job.whole and not job.owner
        if condition is None and (status == known or binding):
            return
        written.counts, written.version = dict(status), group.metadata.resource_version
        if condition:
            status["conditions"] = [condition]
        awaited = known["phase"] in ("", "Pending") and job.admitted and not job.ready
        patch = Patch(group.ref, {"status": status}, status=True, trailing=not awaited)
        written.in_flight += 1
        self._sent[patch] = job
        writes.append(patch)

    def _condition(
        self, job: Job, story: Story | None, written: _Written, now: float, writes: list[Write]
    ) -> Manifest | None:
        """The group's one condition, if the cause of its wait changed or the wait ended."""
        assert job.group is not None
        shown = job.group.status.conditions[-1:]
        running = job.whole and job.phase in ("Running", "Completed")
        if story is None:
            self._told.pop(job, None)
            written.message = ""
        summary = "Scheduled" if running else story and story.summary
        if summary is None or summary == written.summary:
            if running and story and written.pods_version != job.version:
                written.message, short = story.tell()
                written.pod_reason = _pod_reason(short)
            return None
        if running:
            written.summary, written.rewrites, written.quiet_until = summary, 0, 0.0
            if story:
                written.message, short = story.tell()
                written.pod_reason = _pod_reason(short)
            if shown and shown[0].type == "Scheduled":
                return None
            writes.append(Event(job.group.ref, "Normal", "Scheduled", "pod group is ready"))
            return _group_condition("Scheduled", _SCHEDULED, "", now)
        if now < written.quiet_until:
            self._timers.set(("status", job), written.quiet_until, partial(self.note, job))
            return None
        assert story is not None
        # A cause that keeps changing is rewritten ever more rarely.
        written.rewrites += 1
        if written.rewrites > _FREE_REWRITES:
            written.quiet_until = now + min(2.0 ** min(written.rewrites, 16), _LONGEST_PAUSE)
        message, short = story.tell()
        written.summary, written.message = summary, message[:LONGEST_MESSAGE]
        written.pod_reason, written.pods_version = _pod_reason(short), -1
        if shown and (shown[0].type, shown[0].message) == ("Unschedulable", written.message):
            return None
        writes.append(Event(job.group.ref, "Warning", "Unschedulable", written.message))
        return _group_condition("Unschedulable", "NotEnoughResources", written.message, now)

    def _tell_pods(self, job: Job, written: _Written, now: float, writes: list[Write]) -> None:
        """A pod is told once for each reason; new numbers are not worth thousands of writes."""
        if written.pods_version == job.version:
            return
        written.pods_version = job.version
        told, reason = self._told.setdefault(job, {}), written.pod_reason
        for kind, tasks in job.pending.items():
            for task in () if kind.expected else tasks:
                shown = task.pod.status.condition("PodScheduled")
                if told.get(task, shown and shown.reason) == reason:
                    continue
                told[task] = reason
                condition = {
                    "type": "PodScheduled",
                    "status": "False",
                    "reason": reason,
                    "message": written.message[:LONGEST_MESSAGE],
                    "lastTransitionTime": timestamp(int(now)),
                }
                # The version keeps this from landing after the pod's bind.
                version = {"resourceVersion": task.pod.metadata.resource_version}
                body = {"metadata": version, "status": {"conditions": [condition]}}
                patch = Patch(task.pod.ref, body, status=True, strategic=True, trailing=True)
                self._sent[patch] = task
                writes += [
                    patch,
                    Event(task.pod.ref, "Warning", "FailedScheduling", condition["message"]),
                ]
        if len(told) > 2 * len(job.tasks):
            self._told[job] = {task: each for task, each in told.items() if task.job is job}

    def _report_queues(self, writes: list[Write]) -> None:
        queues = self._cluster.queues
        stale, queues.touched = queues.touched, {}
        for queue in {each: None for leaf in stale for each in leaf.path}:
            if queue.object is None:
                self._queues.pop(queue, None)
                continue
            amounts = {name: n - queue.leaving.get(name, 0) for name, n in queue.allocated.items()}
            amounts = {"cpu": 0, "memory": 0} | {name: n for name, n in amounts.items() if n}
            uid, last = self._queues.get(queue, ("", {}))
            if uid != queue.object.metadata.uid:
                last = dict(queue.object.status.allocated)
            allocated = format_resources(amounts)
            if allocated != last:
                self._queues[queue] = (queue.object.metadata.uid, allocated)
                gone = dict.fromkeys([*last, *queue.object.status.allocated])
                body = {"status": {"allocated": gone | allocated}}
                patch = Patch(queue.object.ref, body, status=True, trailing=True)
                self._sent[patch] = queue
                writes.append(patch)


def _pod_reason(short_of_nodes: bool) -> str:
    """A cluster autoscaler buys nodes for the reason Unschedulable alone."""
    return "Unschedulable" if short_of_nodes else "Queued"


def _group_condition(kind: str, reason: str, message: str, now: float) -> Manifest:
    condition = {"type": kind, "status": "True", "reason": reason}
    condition["lastTransitionTime"] = timestamp(int(now))
    return condition | {"message": message} if message else condition
