"""The API server: it admits, refuses or carries out each write to the store."""

import itertools
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from typing import Any

from lahar.admission.reservations import check_against_cluster
from lahar.admission.review import Settings, admit, admit_deletion
from lahar.api.core import Namespace, Node
from lahar.api.disruptions import disruption_target
from lahar.api.errors import InputError
from lahar.api.kinds import KINDS, decode_as
from lahar.api.meta import Manifest, Object, Ref, key_of
from lahar.api.pod import Pod
from lahar.api.reservation import Reservation
from lahar.api.scheduling import DEFAULT_QUEUE, ROOT_QUEUE, Queue
from lahar.api.tracking import TRACKING
from lahar.api.writes import Bind, Create, Delete, Event, Evict, Failure, Patch, Refusal, Write
from lahar.sim.apiserver.clock import Clock
from lahar.sim.apiserver.defaults import node_defaults, pod_defaults
from lahar.sim.apiserver.patches import merged, reapplied, with_conditions, with_finalizers
from lahar.sim.apiserver.quotas import Quotas
from lahar.sim.apiserver.store import Entry, RefusedError, Store, describe

_MAX_EVENTS = 100_000
_SERVER_FIELDS = {"uid", "creationTimestamp", "resourceVersion", "generation", "deletionTimestamp"}
_BUILT_IN_FINALIZER = re.compile(r"[^/]*|([^/]*\.)?(kubernetes|k8s)\.io/.*")
_MUTABLE_POD_FIELDS = {"activeDeadlineSeconds", "containers", "schedulingGates", "tolerations"}
_GATED_POD_FIELDS = {"affinity", "nodeSelector"}


class ApiServer:
    """The scheduler and controllers call `write`; the simulated user calls `apply` and `delete`."""

    def __init__(self, store: Store, clock: Clock, scheduler_name: str = "volcano") -> None:
        self.events: deque[Event] = deque(maxlen=_MAX_EVENTS)
        self.cards: dict[str, tuple[int, ...]] = {}
        """The GPUs that each bound pod was given, by uid."""
        self.claimants: dict[str, str] = {}
        """By an evicted pod's uid, the key of the PodGroup that it made room for, if any."""
        self.warnings: dict[str, str] = {}
        """The latest Warning Event about each object, by uid."""
        self.refusals: dict[str, str] = {}
        """By an owner's uid, why the creation of its last dependent was denied."""
        self._store = store
        self._clock = clock
        self._settings = Settings(scheduler_name=scheduler_name, refuse_by_queue_rules=False)
        self._quotas = Quotas(store, clock)
        self._queues: dict[str, Queue] = {}
        self._namespaces: set[str] = set()
        self._applied: dict[str, Manifest] = {}
        # Counted by prefix, so that a name does not depend on what became of other workloads.
        self._suffixes: dict[str, Iterator[int]] = defaultdict(lambda: itertools.count(1))
        self._handlers: dict[type, Callable[[Any], object]] = {
            Create: lambda write: self.create(write.target, write.manifest),
            Patch: self._patch,
            Delete: self._delete,
            Bind: self._bind,
            Evict: self._evict,
            Event: self._record,
        }
        store.watch(Queue, self._queue_changed)

    def write(self, write: Write) -> Refusal | None:
        try:
            self._handlers[type(write)](write)
        except RefusedError as error:
            return error.refusal
        return None

    def create(self, target: Ref, manifest: Manifest) -> Entry[Any]:
        """Create an object for a controller. Raises RefusedError."""
        kind = target.kind
        meta: Manifest = _without_server_fields(manifest.get("metadata", {})) | {
            "name": target.name
        }
        if kind.resource.namespaced:
            meta["namespace"] = target.namespace
        manifest = manifest | {"metadata": meta}
        if kind.resource.status_subresource:
            manifest.pop("status", None)
        if target.key in self._store.table(kind):
            raise RefusedError(Failure.ALREADY_EXISTS, f"{describe(target)} already exists")
        owners = meta.get("ownerReferences", ())
        try:
            entry = self._add(kind, manifest, admitted=False, rank=None)
        except InputError as error:
            for owner in owners:
                self.refusals[owner.get("uid", "")] = f"{describe(target)} was refused: {error}"
            raise RefusedError(Failure.DENIED, str(error)) from None
        for owner in owners:
            self.refusals.pop(owner.get("uid", ""), None)
        return entry

    def apply(self, kind: type[Object], manifest: Manifest, rank: int) -> Entry[Any]:
        """Create or update an object of the input, status and all. Raises InputError."""
        meta = manifest["metadata"]
        namespace = meta.get("namespace", "")
        if "name" not in meta:
            meta = meta | {"name": self.generate_name(kind, namespace, meta["generateName"])}
            manifest = manifest | {"metadata": meta}
        if meta.get("finalizers"):
            manifest = manifest | {"metadata": meta | {"finalizers": _live_finalizers(manifest)}}
        if kind is Node:
            manifest = node_defaults(manifest)
        entry = self._store.table(kind).get(key_of(namespace, meta["name"]))
        if entry is None:
            whole = manifest
            if kind is Queue:
                whole = manifest | {"status": {"state": "Open"} | manifest.get("status", {})}
            entry = self._add(kind, whole, admitted=from_cluster(manifest), rank=rank)
        else:
            self._update(entry, manifest)
        self._applied[entry.obj.metadata.uid] = manifest
        return entry

    def delete(self, ref: Ref) -> None:
        """Delete an object for the user, if it is still there. Raises InputError."""
        entry = self._store.table(ref.kind).get(ref.key)
        if entry is None:
            return
        admit_deletion(ref.kind, ref.name, self._queues)
        if ref.kind is Namespace:
            self._namespaces.discard(ref.name)
            for kind in KINDS.values():
                for inside in list(self._store.table(kind).values()):
                    if inside.obj.metadata.namespace == ref.name:
                        self._store.delete(inside)
        self._store.delete(entry)

    def ensure_queues(self) -> None:
        """Create the two queues that exist without being declared."""
        for name, spec in ((ROOT_QUEUE, {}), (DEFAULT_QUEUE, {"parent": ROOT_QUEUE})):
            if name not in self._queues:
                body = {"spec": {"weight": 1, "reclaimable": True, **spec}}
                self._store.add(Queue, _manifest(Queue, name, status={"state": "Open"}, **body))

    def generate_name(self, kind: type[Object], namespace: str, prefix: str) -> str:
        suffixes = self._suffixes[key_of(namespace, prefix[:58])]
        names = (f"{prefix[:58]}{suffix:05x}" for suffix in suffixes)
        return next(
            name for name in names if key_of(namespace, name) not in self._store.table(kind)
        )

    def _add(
        self, kind: type[Object], manifest: Manifest, *, admitted: bool, rank: int | None
    ) -> Entry[Any]:
        namespace = manifest["metadata"].get("namespace")
        if namespace and namespace not in self._namespaces:
            self._ensure_namespace(namespace)
        if kind is Namespace:
            label = {"kubernetes.io/metadata.name": manifest["metadata"]["name"]}
            manifest = merged(manifest, {"metadata": {"labels": label}})
        if kind is Pod:
            manifest = pod_defaults(manifest, self._store, admitted=admitted)
            if not (admitted or "nodeName" in manifest["spec"]) and self._quotas.covers(namespace):
                self._quotas.admit(decode_as(Pod, manifest))
        elif not admitted:
            manifest = self._admit(kind, manifest, None)
        try:
            return self._store.add(kind, manifest, rank)
        except RefusedError as error:
            raise InputError(str(error)) from None

    def _admit(self, kind: type[Object], manifest: Manifest, old: Manifest | None) -> Manifest:
        manifest = admit(kind, manifest, old, self._queues, self._settings)
        if kind is Reservation:
            others = [entry.obj for entry in self._store.table(Reservation).values()]
            nodes = [entry.obj for entry in self._store.table(Node).values()]
            new, before = decode_as(Reservation, manifest), old and decode_as(Reservation, old)
            check_against_cluster(new, before or None, others, nodes, self._clock.now)
        return manifest

    def _ensure_namespace(self, name: str) -> None:
        self._namespaces.add(name)
        if name not in self._store.table(Namespace):
            self._add(Namespace, _manifest(Namespace, name), admitted=True, rank=0)

    def _update(self, entry: Entry[Any], manifest: Manifest) -> None:
        kind, old = type(entry.obj), entry.manifest
        before = self._applied.get(entry.obj.metadata.uid, {})
        patch = reapplied(before, manifest)
        patch["metadata"] = _without_server_fields(patch["metadata"])
        # A status in the input is only the initial one, except a node's, which has its capacity.
        if kind is not Node and manifest.get("status") in (None, before.get("status")):
            patch.pop("status", None)
        if kind is Pod:
            # The defaults of the fields that the file leaves as they were must stay.
            was: Manifest = before.get("spec") or old["spec"]
            patch["spec"] = {k: v for k, v in (patch.get("spec") or {}).items() if v != was.get(k)}
            _check_pod_update(patch["spec"], was, entry.obj)
            new = pod_defaults(merged(old, patch), self._store, admitted=True)
        elif from_cluster(manifest):
            new = merged(old, patch)
        else:
            new = self._admit(kind, merged(old, patch), old)
        try:
            self._store.update(entry, new)
        except RefusedError as error:
            raise InputError(str(error)) from None

    def _patch(self, write: Patch) -> None:
        entry = self._store.find(write.target)
        patch, current = write.patch, entry.obj.metadata
        if meta := patch.get("metadata"):
            version, uid = meta.get("resourceVersion"), meta.get("uid")
            if (version and version != current.resource_version) or (uid and uid != current.uid):
                raise RefusedError(Failure.CONFLICT, f"{describe(write.target)} has been modified")
        apart = write.target.kind.resource.status_subresource
        if apart and write.status:
            status = patch.get("status") or {}
            if write.strategic and (conditions := status.get("conditions")):
                status = status | {"conditions": with_conditions(entry.manifest, conditions)}
            self._store.update_status(entry, merged(entry.manifest.get("status", {}), status))
            return
        patch = dict(patch)
        if apart:
            patch.pop("status", None)
        if meta:
            meta = with_finalizers(entry.manifest, meta) if write.strategic else meta
            patch["metadata"] = _without_server_fields(meta)
        self._store.patch(entry, patch)

    def _delete(self, write: Delete) -> None:
        entry = self._store.find(write.target)
        self._store.delete(entry, foreground=write.propagation == "Foreground")

    def _bind(self, write: Bind) -> None:
        entry: Entry[Pod] = self._store.find(write.target)
        pod = entry.obj
        if pod.spec.node_name:
            message = f"pod {pod.key} is already assigned to node {pod.spec.node_name}"
            raise RefusedError(Failure.CONFLICT, message)
        if pod.terminating:
            raise RefusedError(Failure.CONFLICT, f"pod {pod.key} is being deleted")
        if pod.spec.scheduling_gates:
            raise RefusedError(Failure.CONFLICT, f"pod {pod.key} has scheduling gates")
        if write.cards:
            self.cards[pod.metadata.uid] = write.cards
        scheduled = {
            "type": "PodScheduled",
            "status": "True",
            "reason": None,
            "message": None,
            "lastTransitionTime": self._clock.timestamp,
        }
        status = {
            "conditions": with_conditions(entry.manifest, [scheduled]),
            "nominatedNodeName": None,
        }
        patch: Manifest = {"spec": {"nodeName": write.node}, "status": status}
        if write.annotations:
            patch["metadata"] = {"annotations": write.annotations}
        self._store.patch(entry, patch)

    def _evict(self, write: Evict) -> None:
        entry = self._store.find(write.target)
        self.claimants[entry.obj.metadata.uid] = write.claimant
        condition = disruption_target("PreemptionByScheduler", write.message, self._clock.timestamp)
        conditions = with_conditions(entry.manifest, [condition])
        self._store.patch(entry, {"status": {"conditions": conditions}})
        self._store.delete(entry)

    def _record(self, event: Event) -> None:
        self.events.append(event)
        if event.type == "Warning" and event.target.uid:
            self.warnings[event.target.uid] = event.message

    def _queue_changed(self, entry: Entry[Queue]) -> None:
        if entry.gone:
            del self._queues[entry.obj.key]
        else:
            self._queues[entry.obj.key] = entry.obj


def from_cluster(manifest: Manifest) -> bool:
    """Whether an API server wrote this, and so has admitted it already."""
    return "uid" in manifest["metadata"]


def _live_finalizers(manifest: Manifest) -> list[str]:
    """Return the object's finalizers, without those whose controllers are not simulated."""
    names: list[str] = manifest["metadata"]["finalizers"]
    if from_cluster(manifest):
        return [name for name in names if name == TRACKING]
    return [name for name in names if not _BUILT_IN_FINALIZER.fullmatch(name)]


def _without_server_fields(meta: Manifest) -> Manifest:
    if _SERVER_FIELDS.isdisjoint(meta):
        return meta
    return {field: value for field, value in meta.items() if field not in _SERVER_FIELDS}


def _manifest(kind: type[Object], name: str, **body: Manifest) -> Manifest:
    resource = kind.resource
    head = {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": {"name": name}}
    return head | body


def _check_pod_update(changes: Manifest, before: Manifest, pod: Pod) -> None:
    mutable = _MUTABLE_POD_FIELDS | (_GATED_POD_FIELDS if pod.spec.scheduling_gates else set())
    for field in sorted(changes.keys() - mutable):
        raise InputError(f"spec.{field}: it cannot be changed on a pod that exists")
    sizes = [
        [each.get("resources") for each in containers]
        for containers in (before["containers"], changes.get("containers") or before["containers"])
    ]
    if sizes[0] != sizes[1]:
        raise InputError("spec.containers: resources cannot be changed on a pod that exists")
