"""Kubernetes' own controllers, reduced to the pods they keep in being."""

import hashlib
import json
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import msgspec

from lahar.api.core import BatchJob, Deployment, ReplicaSet, StatefulSet
from lahar.api.meta import Manifest, Object, OwnerReference, Ref, key_of, seconds
from lahar.api.pod import Pod
from lahar.sim.clock import Clock
from lahar.sim.patches import merged
from lahar.sim.server import ApiServer
from lahar.sim.shapes import WORKLOADS, BatchJobStatus, WorkloadSpec
from lahar.sim.store import Entry, RefusedError, Store

_HASH = "pod-template-hash"
_INDEX = "batch.kubernetes.io/job-completion-index"
_RETRY_REFUSED = 60


@dataclass(slots=True)
class _Progress:
    """What a workload has come to. It outlasts the pods that it was learnt from."""

    live: dict[Entry[Pod], None] = field(default_factory=dict)
    counted: set[Entry[Pod]] = field(default_factory=set)
    phases: Counter[str] = field(default_factory=Counter)
    done_indexes: set[str] = field(default_factory=set)
    first_undone: int = 0
    template: Manifest | None = None
    started: float | None = None
    retry_at: float = 0.0


class Workloads:
    def __init__(self, store: Store, server: ApiServer, clock: Clock) -> None:
        self._store = store
        self._server = server
        self._clock = clock
        self._stale: dict[Entry[Any], None] = {}
        self._progress: dict[str, _Progress] = {}
        store.watch(Pod, self._pod_changed)
        self._lost_sets: dict[str, OwnerReference] = {}
        """By the key of its Deployment, a ReplicaSet that pods name and that is not here."""
        for kind in WORKLOADS:
            store.watch(kind, self._touch)

    def _pod_changed(self, entry: Entry[Pod]) -> None:
        pod, owner = entry.obj, entry.obj.metadata.controller
        if owner is None or not owner.api_version.startswith(("apps/", "batch/")):
            return
        progress = self._progress.setdefault(owner.uid, _Progress())
        if entry.gone or pod.finished or pod.terminating:
            progress.live.pop(entry, None)
        else:
            progress.live[entry] = None
        if pod.finished and entry not in progress.counted:
            progress.counted.add(entry)
            progress.phases[pod.status.phase] += 1
            if pod.status.phase == "Succeeded":
                progress.done_indexes.add(pod.metadata.annotations.get(_INDEX, ""))
        workload = self._store.controller_of(pod)
        if workload is not None and type(workload.obj) in WORKLOADS:
            self._touch(workload)
        elif owner.kind == "ReplicaSet" and entry in progress.live:
            deployment = key_of(pod.metadata.namespace, owner.name.rpartition("-")[0])
            self._lost_sets[deployment] = owner

    def _touch(self, entry: Entry[Any]) -> None:
        if not self._stale:
            self._clock.soon(self._sync)
        self._stale[entry] = None

    def _sync(self) -> None:
        stale, self._stale = self._stale, {}
        for entry in sorted(stale, key=lambda entry: entry.rank):
            if entry.gone or entry.obj.metadata.deletion_timestamp:
                continue
            spec = msgspec.convert(entry.manifest.get("spec", {}), WorkloadSpec)
            progress = self._progress.setdefault(entry.obj.metadata.uid, _Progress())
            try:
                match entry.obj:
                    case Deployment():
                        self._sync_deployment(entry, spec)
                    case ReplicaSet():
                        self._scale(entry, spec.template, progress, spec.replicas)
                    case StatefulSet():
                        self._sync_stateful_set(entry, spec, progress)
                    case BatchJob():
                        self._sync_job(entry, spec, progress)
            except RefusedError:
                if progress.retry_at <= self._clock.now:
                    progress.retry_at = self._clock.now + _RETRY_REFUSED
                    self._touch_at(progress.retry_at, entry)

    def _touch_at(self, when: float, entry: Entry[Any]) -> None:
        self._clock.at(when, lambda: self._touch(entry))

    def _sync_deployment(self, entry: Entry[Deployment], spec: WorkloadSpec) -> None:
        """A new template replaces all pods at once: rolling updates are not simulated."""
        current, wanted = None, _unhashed(spec.template)
        children = self._store.dependents(entry.obj, ReplicaSet)
        for child in children:
            own = child.manifest.get("spec", {}).get("template", {})
            if current is None and _unhashed(own) == wanted:
                current = child
            else:
                self._store.patch(child, {"spec": {"replicas": 0}})
        meta = entry.obj.metadata
        if current is not None:
            change = {"spec": {"replicas": spec.replicas}}
            notes = {"metadata": {"annotations": meta.annotations}} if meta.annotations else {}
            self._store.patch(current, change | notes)
            return
        digest = hashlib.sha256(json.dumps(wanted, sort_keys=True).encode()).hexdigest()[:8]
        template = merged(spec.template, {"metadata": {"labels": {_HASH: digest}}})
        manifest: Manifest = {
            "apiVersion": "apps/v1",
            "kind": "ReplicaSet",
            "metadata": {"annotations": meta.annotations, "ownerReferences": [_owner(entry.obj)]},
            "spec": {"replicas": spec.replicas, "template": template},
        }
        lost = self._lost_sets.pop(entry.obj.key, None)
        if lost is None or children:
            self._server.create(Ref(ReplicaSet, meta.namespace, f"{meta.name}-{digest}"), manifest)
        else:
            # A dump of Deployments and pods: the link between them is made again, not the pods.
            manifest["metadata"] |= {
                "namespace": meta.namespace,
                "name": lost.name,
                "uid": lost.uid,
            }
            self._store.add(ReplicaSet, manifest)

    def _scale(self, entry: Entry[Any], template: Manifest, progress: _Progress, size: int) -> None:
        for _ in range(size - len(progress.live)):
            self._create(entry.obj, self._name(entry.obj, ""), template)
        if len(progress.live) > size:
            # Pods that wait go before pods that run, and new ones before old ones.
            kept_first = sorted(progress.live, key=lambda pod: not pod.obj.spec.node_name)
            for pod in kept_first[size:]:
                self._store.delete(pod)

    def _sync_stateful_set(
        self, entry: Entry[StatefulSet], spec: WorkloadSpec, progress: _Progress
    ) -> None:
        pods = {pod.obj.metadata.name: pod for pod in self._store.dependents(entry.obj, Pod)}
        if progress.template not in (None, spec.template):
            for outdated in pods.values():
                self._store.delete(outdated)
        progress.template = spec.template
        ordered = spec.pod_management_policy != "Parallel"
        for index in range(spec.replicas):
            name = f"{entry.obj.metadata.name}-{index}"
            pod = pods.pop(name, None)
            if pod is None:
                labels = {
                    "statefulset.kubernetes.io/pod-name": name,
                    "apps.kubernetes.io/pod-index": str(index),
                }
                template = merged(spec.template, {"metadata": {"labels": labels}})
                pod = self._create(entry.obj, name, template)
            elif pod.obj.finished:
                self._store.delete(pod)
            if ordered and (pod.obj.status.phase != "Running" or pod.obj.terminating):
                return
        surplus = sorted(pods, key=lambda name: (len(name), name))
        for name in surplus[-1:] if ordered else surplus:
            self._store.delete(pods[name])

    def _sync_job(self, entry: Entry[BatchJob], spec: WorkloadSpec, progress: _Progress) -> None:
        status = msgspec.convert(entry.manifest.get("status", {}), BatchJobStatus)
        now, ends = self._clock.now, ("Complete", "Failed")
        if any(each.type in ends and each.status == "True" for each in status.conditions):
            return
        if spec.suspend:
            progress.started = None
            self._scale(entry, spec.template, progress, 0)
            return
        if progress.started is None:
            progress.started = seconds(status.start_time, now)
            progress.phases |= Counter(Succeeded=status.succeeded, Failed=status.failed)
            if spec.active_deadline_seconds is not None:
                self._touch_at(progress.started + spec.active_deadline_seconds, entry)
        succeeded = progress.phases["Succeeded"]
        restarts = sum(
            container.restart_count
            for pod in progress.live
            for container in pod.obj.status.container_statuses
        )
        limit = spec.active_deadline_seconds
        if spec.completions is None:
            left = len(progress.live) if succeeded else spec.parallelism
            complete = bool(succeeded) and not left
        else:
            left = spec.completions - succeeded
            complete = left <= 0
        overdue = limit is not None and now >= progress.started + limit
        crashing = restarts >= max(spec.backoff_limit, 1)
        if complete or overdue or crashing or progress.phases["Failed"] > spec.backoff_limit:
            self._scale(entry, spec.template, progress, 0)
            condition = {"type": "Complete" if complete else "Failed", "status": "True"}
            self._store.patch(entry, {"status": {"conditions": [condition]}})
        else:
            self._run_job(entry, spec, progress, min(left, spec.parallelism))

    def _run_job(
        self, entry: Entry[BatchJob], spec: WorkloadSpec, progress: _Progress, size: int
    ) -> None:
        name = entry.obj.metadata.name
        labels = {"job-name": name, "batch.kubernetes.io/job-name": name}
        template = merged(spec.template, {"metadata": {"labels": labels}})
        if spec.completion_mode != "Indexed" or len(progress.live) >= size:
            self._scale(entry, template, progress, size)
            return
        busy = {pod.obj.metadata.annotations.get(_INDEX) for pod in progress.live}
        while str(progress.first_undone) in progress.done_indexes:
            progress.first_undone += 1
        for index in map(str, range(progress.first_undone, spec.completions or 0)):
            if len(progress.live) >= size:
                return
            if index not in busy and index not in progress.done_indexes:
                marks = {"metadata": {"labels": {_INDEX: index}, "annotations": {_INDEX: index}}}
                self._create(entry.obj, self._name(entry.obj, f"{index}-"), merged(template, marks))

    def _name(self, owner: Object, infix: str) -> str:
        meta = owner.metadata
        return self._server.generate_name(Pod, meta.namespace, f"{meta.name}-{infix}")

    def _create(self, owner: Object, name: str, template: Manifest) -> Entry[Pod]:
        meta = template.get("metadata", {}) | {"ownerReferences": [_owner(owner)]}
        manifest = template | {"apiVersion": "v1", "kind": "Pod", "metadata": meta}
        return self._server.create(Ref(Pod, owner.metadata.namespace, name), manifest)


def _owner(obj: Object) -> Manifest:
    return {
        "apiVersion": obj.resource.api_version,
        "kind": obj.resource.kind,
        "name": obj.metadata.name,
        "uid": obj.metadata.uid,
        "controller": True,
        "blockOwnerDeletion": True,
    }


def _unhashed(template: Manifest) -> Manifest:
    return merged(template, {"metadata": {"labels": {_HASH: None}}})
