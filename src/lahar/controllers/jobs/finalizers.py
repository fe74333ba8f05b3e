"""Keeps a finalizer on each of a Job's pods until its outcome is stored, as Kubernetes' Jobs do.

So a terminating pod without the finalizer has been counted already, if it ever will be.
"""

from collections.abc import Callable, Mapping
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

from lahar.api.batch import Job
from lahar.api.disruptions import cause_of
from lahar.api.meta import key_of
from lahar.api.pod import Pod
from lahar.api.tracking import STOPPED, TRACKING, untrack
from lahar.api.writes import Patch
from lahar.controllers.jobs.indexes import Indexes
from lahar.controllers.jobs.phases import FINAL
from lahar.controllers.objects import owner_uid
from lahar.controllers.workqueue import Expectation, WorkQueue


class Verb(Enum):
    """What a patch does to a pod."""

    ADD_FINALIZER = auto()
    MARK_STOPPED = auto()
    REMOVE_FINALIZER = auto()


class PendingPatch(NamedTuple):
    """A patch that one pod needs."""

    verb: Verb
    pod: Pod
    task: str
    bit: Indexes


class Finalizers:
    """Adds and removes the finalizers of one Job's pods."""

    def __init__(self, workqueue: WorkQueue) -> None:
        self._workqueue = workqueue
        self._patches: dict[str, PendingPatch] = {}
        """By the pod's name, until the watch shows that they are done."""
        self.due: dict[str, None] = {}
        """The names of the pods whose patch `sync` has yet to look at."""
        self._awaiting_record: dict[str, None] = {}
        """Pods whose outcome was not stored yet when last looked at."""
        self._tracked: set[str] = set()
        """Uids. A finalizer that someone takes off is not put back."""
        self.unwanted: set[str] = set()
        """The names of pods that the Job is removing, and that still have the finalizer."""
        self.urgent = False
        """Whether the deletion of a pod waits for the record to be stored."""

    def put(self, pod: Pod, task: str, bit: Indexes, *, unwanted: bool) -> None:
        """Work out which patch, if any, a new or changed pod needs."""
        meta, terminating = pod.metadata, pod.terminating
        self._drop(meta.name)
        verb = None
        if TRACKING in meta.finalizers:
            self._tracked.add(meta.uid)
            if unwanted:
                self.unwanted.add(meta.name)
            if pod.finished or (terminating and (unwanted or pod.released)):
                verb = Verb.REMOVE_FINALIZER
            elif terminating and not (STOPPED in meta.annotations or cause_of(pod)):
                verb = Verb.MARK_STOPPED
        elif task and not (unwanted or pod.finished or terminating or meta.uid in self._tracked):
            verb = Verb.ADD_FINALIZER
        if verb:
            self._patches[meta.name] = PendingPatch(verb, pod, task, bit)
            self.due[meta.name] = None

    def remove(self, pod: Pod) -> None:
        self._drop(pod.metadata.name)
        self._tracked.discard(pod.metadata.uid)

    def recheck(self) -> None:
        """Look again at the pods whose outcome was not stored, as it now may be."""
        self.due |= self._awaiting_record
        self._awaiting_record, self.urgent = {}, False

    def sync(self, job: Job, unsaved: Callable[[str], Indexes]) -> None:
        """Send the patches that are due.

        `unsaved` returns a task's pods whose outcome is not stored.
        """
        if not self.due:
            return
        masks: dict[str, Indexes] = {}
        # On a finished Job's pods the finalizer does no harm until they are deleted.
        lazy = not self._workqueue.write_status and job.status.state.phase in FINAL
        for name in list(self.due):
            verb, pod, task, bit = self._patches[name]
            if lazy and not pod.terminating:
                del self.due[name]
                continue
            if self._workqueue.in_flight(pod.ref):
                continue
            if task not in masks:
                masks[task] = unsaved(task)
            if verb is Verb.REMOVE_FINALIZER and masks[task] & bit:
                self._awaiting_record[name] = None
                self.urgent |= pod.terminating
            elif self._workqueue.spend():
                resource_version, on_done = (
                    pod.metadata.resource_version,
                    partial(self._answered, name),
                )
                self._workqueue.send(
                    _patch(verb, pod), job.ref, resource_version=resource_version, on_done=on_done
                )
            else:
                return
            del self.due[name]

    def _answered(self, name: str, expectation: Expectation) -> None:
        if name in self._patches:
            self.due[name] = None

    def _drop(self, name: str) -> None:
        self.unwanted.discard(name)
        if self._patches.pop(name, None):
            self.due.pop(name, None)
            self._awaiting_record.pop(name, None)


def _patch(verb: Verb, pod: Pod) -> Patch:
    if verb is Verb.REMOVE_FINALIZER:
        return untrack(pod.ref, trailing=not pod.terminating)
    if verb is Verb.MARK_STOPPED:
        return Patch(pod.ref, {"metadata": {"annotations": {STOPPED: "true"}}})
    return Patch(pod.ref, {"metadata": {"finalizers": [TRACKING]}}, strategic=True, trailing=True)


class Orphans:
    """Removes the finalizer from pods whose Job is deleted or terminating."""

    def __init__(
        self, workqueue: WorkQueue, jobs: Mapping[str, Job], pods: Mapping[str, Pod]
    ) -> None:
        self._workqueue, self._jobs, self._pods = workqueue, jobs, pods

    def consider(self, pod: Pod) -> None:
        if self._is_orphan(pod):
            self._workqueue.enqueue(self, pod.key)

    def reconcile(self, key: str, now: float) -> None:
        pod = self._pods.get(key)
        if pod and self._is_orphan(pod):
            self._workqueue.send(
                untrack(pod.ref), pod.ref, resource_version=pod.metadata.resource_version
            )

    def _is_orphan(self, pod: Pod) -> bool:
        meta = pod.metadata
        if TRACKING not in meta.finalizers:
            return False
        owner = meta.controller
        if owner is None or owner_uid(pod, Job) is None:
            return True
        job = self._jobs.get(key_of(meta.namespace, owner.name))
        if job and job.metadata.uid == owner.uid:
            return job.metadata.deletion_timestamp is not None
        # The watch may have yet to show its Job. If that is gone, the pod will be deleted.
        return pod.terminating
