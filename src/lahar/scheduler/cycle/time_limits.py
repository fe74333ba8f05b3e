"""Ends a job for good at its time limit, where its queue has `lahar.dev/enforce-time-limit`.

A Volcano Job is terminated by a Command. Any other workload would make its pods again, so its
PodGroup is first marked as ended, which keeps those from being scheduled.
"""

from collections.abc import Iterable
from functools import partial
from weakref import WeakKeyDictionary

import msgspec

from lahar.api import batch, keys
from lahar.api.bus import Command
from lahar.api.duration import format_duration
from lahar.api.meta import OwnerReference, Ref
from lahar.api.timers import Timers
from lahar.api.writes import Create, Event, Patch, Write
from lahar.cluster.events import Freed
from lahar.cluster.model.job import Job
from lahar.cluster.model.task import FOREVER, LEAVING, PLACED, Task
from lahar.cluster.state import Cluster
from lahar.scheduler.actions.action import Eviction
from lahar.scheduler.cycle.commit import Committer

_REASON = "TimeLimitExceeded"
_RETRY_AFTER = 30.0


class TimeLimits:
    def __init__(self, cluster: Cluster, committer: Committer, timers: Timers) -> None:
        self._cluster = cluster
        self._committer = committer
        self._timers = timers
        self._endings: WeakKeyDictionary[Job, Write] = WeakKeyDictionary()

    def note(self, placed: Iterable[Task], freed: Iterable[Freed]) -> None:
        """`placed` has the pods whose limits were edited too."""
        for each in freed:
            # A pod that is leaving comes back if the API server refuses its eviction.
            if each.job and not (each.job.states[PLACED] or each.job.states[LEAVING]):
                self._timers.cancel(("time limit", each.job))
                self._endings.pop(each.job, None)
        for task in placed:
            job = task.job
            if job and task.state is PLACED and job.is_limit_enforced:
                end = task.started + (0 if job.has_ended else task.enforced_limit)
                if end < (self._timers.time_of(("time limit", job)) or FOREVER):
                    self._check_at(job, max(end, self._cluster.now))

    def ended_by(self, write: Write) -> Job | None:
        """The job that this write ends, if it is the latest such write for that job."""
        return next((job for job, each in self._endings.items() if each is write), None)

    def _check_at(self, job: Job, time: float) -> None:
        self._timers.set(("time limit", job), time, partial(self._check, job))

    def _check(self, job: Job) -> None:
        now, placed = self._cluster.now, job.placed()
        if not (job.group and job.is_limit_enforced and job.queue):
            return
        if not placed:
            if job.states[LEAVING]:
                self._check_at(job, now + _RETRY_AFTER)
            return
        first = min(placed, key=lambda task: task.started + task.enforced_limit)
        end = first.started + first.enforced_limit
        if now < end and not job.has_ended:
            if end < FOREVER:
                self._check_at(job, end)
            return
        self._check_at(job, now + _RETRY_AFTER)
        if job.has_ended:
            why = "its job has reached its time limit"
            bound = [t for t in placed if t.confirmed or t in self._cluster.in_prebind]
            self._committer.evict_unclaimed(job, [Eviction(t, "limit", why) for t in bound], now)
            return
        message = (
            f"It has run for its time limit of {format_duration(first.enforced_limit)}, which "
            f"queue {job.queue.name} enforces"
        )
        writes = self._cluster.changes.writes
        mark = {"metadata": {"annotations": {keys.ENDED: "v1,time-limit"}}}
        if job not in self._endings:
            writes.append(Event((job.owner or job.group).ref, "Warning", _REASON, message))
        ending = _terminate(job.owner, message) if job.owner else Patch(job.group.ref, mark)
        writes.append(ending)
        self._endings[job] = ending


def _terminate(job: batch.Job, message: str) -> Write:
    meta, resource = job.metadata, Command.resource
    owner = OwnerReference(job.resource.api_version, job.resource.kind, meta.name, meta.uid)
    target = Ref(Command, meta.namespace, f"time-limit-{meta.uid}")
    named = msgspec.to_builtins(owner)
    metadata = {"namespace": target.namespace, "name": target.name, "ownerReferences": [named]}
    head = {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata}
    body = {"action": "TerminateJob", "target": named, "reason": _REASON, "message": message}
    return Create(target, head | body)
