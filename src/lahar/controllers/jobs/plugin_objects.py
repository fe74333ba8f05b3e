"""Creates and deletes the Services, ConfigMaps, Secrets and NetworkPolicies of a Job's plugins.

These kinds are not watched, as a cluster has many and some are confidential. What is known of them
comes from the answers to writes, and from the Job's `controlledResources`.
"""

from functools import partial

from lahar.api.batch import Job
from lahar.api.meta import Ref
from lahar.api.writes import Create, Delete, Failure, Patch
from lahar.controllers.jobs.job_info import JobInfo
from lahar.controllers.jobs.plugins.base import PluginObject
from lahar.controllers.objects import creation, owned_by
from lahar.controllers.workqueue import Expectation, WorkQueue


def sizes_of(info: JobInfo) -> str:
    """Return the tasks' replica counts as text, to tell when the plugins' objects are stale."""
    return ",".join(str(task.replicas) for task in info.spec.tasks) if info.plugins else ""


class PluginObjects:
    """The objects that one Job's plugins need."""

    def __init__(self, workqueue: WorkQueue, job: Job, info: JobInfo, sizes: str) -> None:
        self._workqueue = workqueue
        self._written: dict[Ref, str | None] = {}
        """The objects that may exist, with the sizes they are known to be written for."""
        self._existing: set[Ref] = set()
        """The objects that are known to exist."""
        for plugin in info.plugins:
            if f"plugin-{plugin.name}" in job.status.controlled_resources:
                for wanted in plugin.objects():
                    target = _target(job, wanted)
                    self._written[target] = sizes
                    self._existing.add(target)

    def ensure(self, job: Job, info: JobInfo) -> bool:
        """Create or update the objects. Return True once all exist and match the Job's size."""
        self._warn(job, info)
        sizes, ready = sizes_of(info), True
        for plugin in info.plugins:
            for wanted in plugin.objects():
                target = _target(job, wanted)
                written = self._written.get(target)
                if written == sizes or (written is not None and not wanted.follows_size):
                    continue
                ready = False
                if not self._workqueue.in_flight(target) and self._workqueue.spend(wanted.cost):
                    self._write(job, wanted, target, sizes)
        return ready

    def delete(self, job: Job) -> bool:
        """Delete the objects. Return True once all are gone."""
        for target in self._written:
            self._workqueue.send(
                Delete(target), job.ref, reason="PluginError", on_done=self._deleted
            )
        return not self._written

    def _warn(self, job: Job, info: JobInfo) -> None:
        for plugin in info.plugins:
            place = f"spec.plugins.{plugin.name}"
            for problem in plugin.problems:
                self._workqueue.warn(job.ref, "PluginError", f"{place}: {problem}; it is ignored")
            for warning in plugin.warnings:
                self._workqueue.warn(job.ref, "PluginWarning", f"{place}: {warning}")

    def _write(self, job: Job, wanted: PluginObject, target: Ref, sizes: str) -> None:
        metadata = {"ownerReferences": owned_by(job)}
        write: Create | Patch
        if target in self._existing:
            # It may be left from an earlier Job of this name, and about to be collected.
            write = Patch(target, {"metadata": metadata, **wanted.update()})
        else:
            write = creation(target, metadata, wanted.body())
        self._written.setdefault(target, None)
        on_done = partial(self._answered, sizes)
        self._workqueue.send(write, job.ref, reason="PluginError", on_done=on_done)

    def _answered(self, sizes: str, expectation: Expectation) -> None:
        if expectation.failure is None:
            self._written[expectation.target] = sizes
        if expectation.failure in (None, Failure.ALREADY_EXISTS):
            self._existing.add(expectation.target)
        elif expectation.failure is Failure.NOT_FOUND:
            self._existing.discard(expectation.target)

    def _deleted(self, expectation: Expectation) -> None:
        self._existing.discard(expectation.target)
        self._written[expectation.target] = None
        if expectation.failure in (None, Failure.NOT_FOUND):
            del self._written[expectation.target]


def _target(job: Job, wanted: PluginObject) -> Ref:
    return Ref(wanted.kind, job.metadata.namespace, wanted.name)
