"""Keeps each of a Job's pods, by a finalizer, until its outcome is stored.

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
from lahar.controllers.agenda import Agenda, Ticket
from lahar.controllers.jobs.indexes import Indexes
from lahar.controllers.objects import owner_uid


class Verb(Enum):
    ADOPT = auto()
    MARK = auto()
    RELEASE = auto()


class Chore(NamedTuple):
    verb: Verb
    pod: Pod
    task: str
    bit: Indexes


class Tracker:
    """The writes that one Job's pods are owed."""

    def __init__(self, agenda: Agenda) -> None:
        self._agenda = agenda
        self._chores: dict[str, Chore] = {}
        """By the pod's name, until the watch shows that they are done."""
        self._due: dict[str, None] = {}
        self._parked: dict[str, None] = {}
        """Pods whose outcome was not stored yet when last looked at."""
        self._tracked: set[str] = set()
        """Uids. A finalizer that someone takes off is not put back."""
        self.doomed: set[str] = set()
        """The names of pods that the Job is removing, and that still have the finalizer."""
        self.urgent = False
        """Whether the deletion of a pod waits for the record to be stored."""

    def put(self, pod: Pod, task: str, bit: Indexes, *, doomed: bool) -> None:
        meta = pod.metadata
        self._drop(meta.name)
        verb = None
        if TRACKING in meta.finalizers:
            self._tracked.add(meta.uid)
            if doomed:
                self.doomed.add(meta.name)
            if pod.released or (doomed and pod.terminating):
                verb = Verb.RELEASE
            elif pod.terminating and not (STOPPED in meta.annotations or cause_of(pod)):
                verb = Verb.MARK
        elif task and not (doomed or pod.finished or pod.terminating or meta.uid in self._tracked):
            verb = Verb.ADOPT
        if verb:
            self._chores[meta.name] = Chore(verb, pod, task, bit)
            self._due[meta.name] = None

    def remove(self, pod: Pod) -> None:
        self._drop(pod.metadata.name)
        self._tracked.discard(pod.metadata.uid)

    def recheck(self) -> None:
        """The stored record may have caught up."""
        self._due |= self._parked
        self._parked, self.urgent = {}, False

    def work(self, job: Job, unsaved: Callable[[str], Indexes]) -> None:
        """`unsaved` gives the pods of a task of which something is known that is not stored."""
        masks: dict[str, Indexes] = {}
        for name in list(self._due):
            verb, pod, task, bit = self._chores[name]
            if self._agenda.busy(pod.ref):
                continue
            if task not in masks:
                masks[task] = unsaved(task)
            if verb is Verb.RELEASE and masks[task] & bit:
                self._parked[name] = None
                self.urgent |= pod.terminating
            elif self._agenda.afford():
                basis, then = pod.metadata.resource_version, partial(self._answered, name)
                self._agenda.send(_patch(verb, pod), job.ref, basis=basis, then=then)
            else:
                return
            del self._due[name]

    def _answered(self, name: str, ticket: Ticket) -> None:
        if name in self._chores:
            self._due[name] = None

    def _drop(self, name: str) -> None:
        self.doomed.discard(name)
        if self._chores.pop(name, None):
            self._due.pop(name, None)
            self._parked.pop(name, None)


def _patch(verb: Verb, pod: Pod) -> Patch:
    if verb is Verb.RELEASE:
        return untrack(pod.ref, trailing=not pod.terminating)
    if verb is Verb.MARK:
        return Patch(pod.ref, {"metadata": {"annotations": {STOPPED: "true"}}})
    return Patch(pod.ref, {"metadata": {"finalizers": [TRACKING]}}, strategic=True, trailing=True)


class Orphans:
    """Takes the finalizer off pods whose Job is gone or going."""

    def __init__(self, agenda: Agenda, jobs: Mapping[str, Job], pods: Mapping[str, Pod]) -> None:
        self._agenda, self._jobs, self._pods = agenda, jobs, pods

    def consider(self, pod: Pod) -> None:
        if self._is_orphan(pod):
            self._agenda.mark(self, pod.key)

    def reconcile(self, key: str, now: float) -> None:
        pod = self._pods.get(key)
        if pod and self._is_orphan(pod):
            self._agenda.send(untrack(pod.ref), pod.ref, basis=pod.metadata.resource_version)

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
