"""Delays the binds of a placed gang until every member's preconditions are met.

The gang has its room meanwhile. If one member fails, or time runs out, all are unplaced.
"""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from lahar.api.core import Node
from lahar.api.duration import format_duration
from lahar.api.meta import Manifest, Object
from lahar.api.pod import Pod
from lahar.api.scheduling import HyperNode
from lahar.api.timers import Timers
from lahar.api.writes import Failure, Patch, Refusal, Write
from lahar.cluster.model.job import Job
from lahar.cluster.model.task import FOREVER, PLACED, Assignment, Task
from lahar.cluster.state import Cluster
from lahar.scheduler.framework.allocator import allocators_of
from lahar.scheduler.framework.config import BIND_TIMEOUT
from lahar.scheduler.framework.precondition import Failed, Precondition, Subject, Unmet

_REPORT_AFTER = 5.0
_RETRY_AFTER = 1.0
_log = logging.getLogger(__name__)


@dataclass(slots=True, eq=False)
class _Batch:
    """Pods that are bound together."""

    job: Job
    assignments: list[Assignment]
    bind: Callable[[list[Assignment]], None]
    unmet: dict[Precondition, str]
    """The preconditions that are not met yet, each with its reason."""
    met: list[Precondition] = field(default_factory=list)
    later: list[Precondition] = field(default_factory=list)
    """Those that delay only their own pod."""
    followers: list["_Batch"] = field(default_factory=list)
    """Pods beyond the gang's minimum, which must not start before it."""
    follows: bool = False
    timed: bool = True
    slow: bool = False
    watches: set[tuple[Subject, Precondition | None]] = field(default_factory=set)
    nodes: dict[int, Node | None] = field(default_factory=dict)
    """By row, as they were when the wait began."""
    overcommitted: set[tuple[str, str]] = field(default_factory=set)
    """The nodes and queues that lacked a resource even then."""
    terms: object = None
    """The PodGroup, queues and topology as they were at the placement."""
    device_revisions: dict[int, int] = field(default_factory=dict)


class _Change(NamedTuple):
    batch: _Batch
    precondition: Precondition
    target: Object


class Prebinder:
    def __init__(
        self,
        cluster: Cluster,
        timers: Timers,
        send: Callable[[Write], None],
        undo: Callable[[Job, list[Task], Failed, float], None],
    ) -> None:
        self.strict = False
        """Whether to raise an error in a precondition, and not only log it."""
        self.timeout = BIND_TIMEOUT
        """How long a gang waits for its preconditions."""
        self.by_job: dict[Job, dict[_Batch, None]] = {}
        self._cluster = cluster
        self._timers = timers
        self._send = send
        self._undo = undo
        self._by_task: dict[Task, _Batch] = {}
        self._gang_batch: dict[Job, _Batch] = {}
        self._watchers: dict[Subject, dict[tuple[_Batch, Precondition | None], None]] = {}
        self._due: dict[tuple[_Batch, Precondition | None], None] = {}
        """To be checked: one precondition, or with None that the pods and nodes still exist."""
        self._in_flight: dict[Write, _Change] = {}
        self._writing: set[Precondition] = set()
        self._written_on: dict[Subject, str] = {}
        """The version that each object's latest change was for; a second would only conflict."""

    def add(
        self,
        assignments: list[Assignment],
        preconditions: list[Precondition],
        bind: Callable[[list[Assignment]], None],
        now: float,
    ) -> None:
        """Call `bind` for these pods of one job once the preconditions are met."""
        job = assignments[0].task.job
        assert job is not None
        batch = _Batch(
            job, assignments, bind, {each: "" for each in preconditions if not each.alone}
        )
        batch.later = [each for each in preconditions if each.alone]
        if job in self._gang_batch:
            batch.follows = True
            self._gang_batch[job].followers.append(batch)
        elif job.ready - len(assignments) < job.spec.min_member:
            self._gang_batch[job] = batch
        self._open(batch, now)

    def notice(self, obj: Object) -> None:
        self._due.update(self._watchers.get((type(obj), obj.key), {}))

    @property
    def is_due(self) -> bool:
        """Whether `advance` has something to check, and perhaps to bind."""
        return bool(self._due)

    @property
    def due_checks(self) -> int:
        """Each of them may make a write at the next `advance`."""
        return len(self._due)

    def advance(self, now: float) -> bool:
        """Check the preconditions that are due. Return True if room was freed as a result."""
        if not self._due:
            return False
        while self._due:
            due, self._due = self._due, {}
            for batch, precondition in due:
                if self._is_open(batch):
                    self._check(batch, precondition, now)
        return bool(self._cluster.events.freed)

    def settle(self, write: Write, refusal: Refusal | None, now: float) -> None:
        if write not in self._in_flight:
            if refusal:
                self._due.update(self._watchers.get((write.target.kind, write.target.key), {}))
            return
        batch, precondition, target = self._in_flight.pop(write)
        self._writing.discard(precondition)
        subject = (type(target), target.key)
        if refusal is None:
            precondition.changed = target
        elif refusal.failure is Failure.DENIED:
            self._write_again(subject)
            what = f"{target.resource.kind} {target.key}"
            self._fail(batch, Failed(f"a change to {what} was refused: {refusal.message}"), now)
        elif refusal.failure is Failure.UNKNOWN:
            self._timers.set(write, now + _RETRY_AFTER, partial(self._write_again, subject))
        self._due[batch, precondition] = None

    def abandon(self, task: Task, reason: str, now: float) -> None:
        """Unplace a task that is in prebind, and those that cannot start without it."""
        self._fail(self._by_task[task], Failed(reason, pause=False), now)

    def reason(self, job: Job, *, only_slow: bool = False) -> str | None:
        for batch in self.by_job.get(job, ()):
            reasons = list(dict.fromkeys(filter(None, batch.unmet.values())))
            if reasons and (batch.slow or not only_slow):
                more = f" (and for {len(reasons) - 1} more)" if len(reasons) > 1 else ""
                limit = f", for up to {format_duration(self.timeout)}" if batch.timed else ""
                return f"room is kept for it while {reasons[0]}{more}{limit}"
        return None

    def _open(self, batch: _Batch, now: float) -> None:
        self.by_job.setdefault(batch.job, {})[batch] = None
        batch.nodes = {row: self._cluster.nodes.objects[row] for _, row, _ in batch.assignments}
        batch.device_revisions = {row: self._cluster.device_revisions[row] for row in batch.nodes}
        batch.terms = self._terms(batch.job)
        batch.overcommitted = self._overcommitted(batch.assignments)
        for task, row, _ in batch.assignments:
            self._by_task[task] = batch
            self._cluster.in_prebind.add(task)
            self._watch(batch, None, [(Pod, task.key), (Node, self._cluster.nodes.names[row])])
        self._due.update({(batch, each): None for each in (None, *batch.unmet)})
        self._timers.set(("slow", batch), now + _REPORT_AFTER, partial(self._mark_slow, batch))
        if batch.timed:
            end = now + self.timeout
            self._timers.set(("expiry", batch), end, partial(self._expire, batch, end))

    def _is_open(self, batch: _Batch) -> bool:
        return batch in self.by_job.get(batch.job, ())

    def _check(self, batch: _Batch, precondition: Precondition | None, now: float) -> None:
        if precondition is None:
            if failure := self._vanished(batch.assignments):
                self._fail(batch, failure, now)
                return
        elif precondition in batch.unmet and precondition not in self._writing:
            answer = self._vanished([precondition.assignment]) or self._ask(
                batch, precondition, now
            )
            if isinstance(answer, Unmet) and answer.change and not batch.timed:
                # A lock that is taken for a pod that is then not bound stays until it is stale.
                answer = self._outdated(batch) or answer
            if isinstance(answer, Failed):
                self._fail(batch, answer, now)
                return
            if answer:
                self._wait_for(batch, precondition, answer)
            else:
                del batch.unmet[precondition]
                batch.met.append(precondition)
                self._close_one(precondition)
        if not batch.unmet and not batch.follows:
            self._release(batch, now)

    def _ask(self, batch: _Batch, precondition: Precondition, now: float) -> Unmet | Failed | None:
        """Check a precondition, and watch its objects. An error in it fails only its own gang."""
        try:
            answer = precondition.check(now)
            if isinstance(answer, Unmet):
                self._watch(batch, precondition, precondition.subjects())
        except Exception as error:
            if self.strict:
                raise
            _log.exception("Preparing to bind %s failed", precondition.assignment.task.key)
            return Failed(f"preparing its bind failed with {type(error).__name__}: {error}")
        return answer

    def _vanished(self, assignments: list[Assignment]) -> Failed | None:
        nodes = self._cluster.nodes
        for task, row, _ in assignments:
            if not self._is_placed(task) or task.job is None or task.row != row:
                return Failed(f"pod {task.key} is gone", pause=False)
            if not nodes.present[row]:
                return Failed(f"node {nodes.names[row]} is gone", pause=False)
        return None

    def _outdated(self, batch: _Batch) -> Failed | None:
        """Why the placement no longer holds, if so: a node may have been cordoned, say, or have
        taken another scheduler's pods."""
        nodes = self._cluster.nodes
        if failure := next(filter(None, (each.undone() for each in batch.met)), None):
            return failure
        # A batch with no precondition has not waited, or is a forward run's, which meets none.
        for each in batch.assignments if batch.met or batch.unmet else ():
            if not all(allocator.is_ready(each) for allocator in allocators_of(each.task)):
                return Failed(f"something that pod {each.task.key} needs has changed", pause=False)
        # Of the pods that take a node's lock one by one, the rest must follow the first.
        if batch.terms != self._terms(batch.job) and (batch.timed or self._none_bound(batch.job)):
            return Failed("its PodGroup, a queue or the topology has changed", pause=False)
        for row, old in batch.nodes.items():
            if batch.device_revisions[row] != self._cluster.device_revisions[row]:
                return Failed(f"the devices of node {nodes.names[row]} have changed", pause=False)
            new = nodes.objects[row]
            if old and new and (old.spec, old.metadata.labels) != (new.spec, new.metadata.labels):
                return Failed(f"node {nodes.names[row]} has changed", pause=False)
        if short := self._overcommitted(batch.assignments) - batch.overcommitted:
            return Failed("{} now lacks {}".format(*min(short)), pause=False)
        return None

    def _none_bound(self, job: Job) -> bool:
        return all(task in self._cluster.in_prebind for task in job.placed())

    def _terms(self, job: Job) -> object:
        cluster = self._cluster
        return job.group is None, job.spec, cluster.queues.epoch, cluster.revisions[HyperNode]

    def _overcommitted(self, assignments: list[Assignment]) -> set[tuple[str, str]]:
        nodes, short = self._cluster.nodes, set()
        for task, row, _ in assignments:
            for resource in task.shape.footprint:
                if nodes.idle[resource][row] < 0:
                    short.add((f"node {nodes.names[row]}", resource))
            # A running job may have been moved into its queue.
            for queue in task.job.queue.path if task.job and task.job.queue else ():
                for resource in queue.capability.keys() & task.charge.keys():
                    if queue.usage(resource) > queue.capability[resource] > 0:
                        short.add((f"queue {queue.name}", resource))
        return short

    def _is_placed(self, task: Task) -> bool:
        return self._cluster.tasks.get(task.key) is task and task.state is PLACED

    def _wait_for(self, batch: _Batch, precondition: Precondition, unmet: Unmet) -> None:
        batch.unmet[precondition] = unmet.reason
        if unmet.until < FOREVER:
            check = partial(self._make_due, batch, precondition)
            self._timers.set(precondition, unmet.until, check)
        if unmet.change:
            target, body = unmet.change
            subject, version = (type(target), target.key), target.metadata.resource_version
            if self._written_on.get(subject) != version:
                self._written_on[subject] = version
                metadata: Manifest = body.get("metadata", {}) | {"resourceVersion": version}
                patch = Patch(target.ref, body | {"metadata": metadata}, status="status" in body)
                self._in_flight[patch] = _Change(batch, precondition, target)
                self._writing.add(precondition)
                self._send(patch)

    def _make_due(self, batch: _Batch, precondition: Precondition) -> None:
        self._due[batch, precondition] = None

    def _write_again(self, subject: Subject) -> None:
        self._written_on.pop(subject, None)
        self._due.update(self._watchers.get(subject, {}))

    def _watch(
        self, batch: _Batch, precondition: Precondition | None, subjects: Iterable[Subject]
    ) -> None:
        for subject in subjects:
            batch.watches.add((subject, precondition))
            self._watchers.setdefault(subject, {})[batch, precondition] = None

    def _release(self, batch: _Batch, now: float) -> None:
        if failure := self._vanished(batch.assignments) or self._outdated(batch):
            self._fail(batch, failure, now)
            return
        self._close(batch)
        own: dict[Assignment, list[Precondition]] = {}
        for each in batch.later:
            own.setdefault(each.assignment, []).append(each)
        batch.bind([assignment for assignment in batch.assignments if assignment not in own])
        for assignment, preconditions in own.items():
            unmet = dict.fromkeys(preconditions, "")
            self._open(_Batch(batch.job, [assignment], batch.bind, unmet, timed=False), now)
        for follower in batch.followers:
            follower.follows = False
            self._due[follower, None] = None

    def _fail(self, batch: _Batch, failure: Failed, now: float) -> None:
        tasks = []
        together = self._is_open(batch) and not batch.timed and self._none_bound(batch.job)
        failing = list(self.by_job[batch.job]) if together else [batch, *batch.followers]
        for each in filter(self._is_open, failing):
            self._close(each)
            tasks += [t for t, _, _ in each.assignments if self._is_placed(t) and not t.confirmed]
        if tasks:
            self._undo(batch.job, tasks, failure, now)

    def _expire(self, batch: _Batch, now: float) -> None:
        waiting = next(filter(None, batch.unmet.values()), "its gang is prepared")
        limit = format_duration(self.timeout)
        self._fail(batch, Failed(f"it gave up after waiting {limit} while {waiting}"), now)

    def _mark_slow(self, batch: _Batch) -> None:
        batch.slow = True
        self._cluster.changes.jobs[batch.job] = None

    def _close(self, batch: _Batch) -> None:
        job = batch.job
        del self.by_job[job][batch]
        if not self.by_job[job]:
            del self.by_job[job]
        if self._gang_batch.get(job) is batch:
            del self._gang_batch[job]
        for assignment in batch.assignments:
            del self._by_task[assignment.task]
            self._cluster.in_prebind.remove(assignment.task)
        for precondition in batch.unmet:
            self._close_one(precondition)
        for subject, watcher in batch.watches:
            del self._watchers[subject][batch, watcher]
            if not self._watchers[subject]:
                del self._watchers[subject]
                self._written_on.pop(subject, None)
        for timer in ("slow", "expiry"):
            self._timers.cancel((timer, batch))

    def _close_one(self, precondition: Precondition) -> None:
        self._timers.cancel(precondition)
        try:
            precondition.close()
        except Exception:
            if self.strict:
                raise
            _log.exception("Cleaning up for %s failed", precondition.assignment.task.key)
