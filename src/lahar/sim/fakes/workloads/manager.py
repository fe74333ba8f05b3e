"""Runs the controller of each workload whenever the workload or one of its pods has changed."""

from typing import Any

import msgspec

from lahar.api.core import BatchJob, Deployment, ReplicaSet, StatefulSet
from lahar.api.pod import Pod
from lahar.sim.apiserver.clock import Clock
from lahar.sim.apiserver.server import ApiServer
from lahar.sim.apiserver.store import Entry, RefusedError, Store
from lahar.sim.fakes.workloads.batch_jobs import BatchJobs
from lahar.sim.fakes.workloads.deployments import Deployments
from lahar.sim.fakes.workloads.pods import PodControl
from lahar.sim.fakes.workloads.stateful_sets import StatefulSets
from lahar.sim.inputs.fields import WORKLOADS, WorkloadSpec

_RETRY_REFUSED = 60


class Workloads:
    def __init__(self, store: Store, server: ApiServer, clock: Clock) -> None:
        self._store = store
        self._clock = clock
        self._queue: dict[Entry[Any], None] = {}
        self._retry_at: dict[Entry[Any], float] = {}
        self._pods = PodControl(store, server)
        self._deployments = Deployments(store, server, self._pods)
        self._stateful_sets = StatefulSets(store, server, self._pods)
        self._batch_jobs = BatchJobs(store, clock, self._pods, self._enqueue_at)
        store.watch(Pod, self._pod_changed)
        for kind in WORKLOADS:
            store.watch(kind, self._enqueue)

    def _pod_changed(self, entry: Entry[Pod]) -> None:
        owner = entry.obj.metadata.controller
        if owner is None or not owner.api_version.startswith(("apps/", "batch/")):
            return
        self._pods.observe(entry, owner.uid)
        if owner.kind == "Job":
            self._batch_jobs.count(entry, owner.uid)
        workload = self._store.controller_of(entry.obj)
        if workload is not None and type(workload.obj) in WORKLOADS:
            self._enqueue(workload)
            if (parent := self._store.controller_of(workload.obj)) in self._deployments.rolling:
                self._enqueue(parent)
        elif owner.kind == "ReplicaSet":
            self._deployments.note_missing_set(entry, owner)

    def _enqueue(self, entry: Entry[Any]) -> None:
        if not self._queue:
            self._clock.soon(self._sync)
        self._queue[entry] = None

    def _enqueue_at(self, when: float, entry: Entry[Any]) -> None:
        self._clock.at(when, lambda: self._enqueue(entry))

    def _sync(self) -> None:
        queued, self._queue = self._queue, {}
        for entry in sorted(queued, key=lambda entry: entry.rank):
            if entry.gone or entry.obj.metadata.deletion_timestamp:
                continue
            spec = msgspec.convert(entry.manifest.get("spec", {}), WorkloadSpec)
            try:
                match entry.obj:
                    case Deployment():
                        self._deployments.sync(entry, spec)
                    case ReplicaSet():
                        self._pods.scale(entry.obj, spec.template, spec.replicas)
                    case StatefulSet():
                        self._stateful_sets.sync(entry, spec)
                    case BatchJob():
                        self._batch_jobs.sync(entry, spec)
            except RefusedError:
                if self._retry_at.get(entry, 0.0) <= self._clock.now:
                    self._retry_at[entry] = self._clock.now + _RETRY_REFUSED
                    self._enqueue_at(self._retry_at[entry], entry)
