"""Fakes of Kubernetes' volume controllers, and of the provisioner of every StorageClass."""

from collections.abc import Callable
from functools import partial

from lahar.api.core import Node
from lahar.api.duration import parse_duration
from lahar.api.meta import Manifest
from lahar.api.pod import Pod
from lahar.api.quantity import amount
from lahar.api.selectors import matches
from lahar.api.storage import (
    BIND_COMPLETED,
    SELECTED_NODE,
    CSINode,
    CSIStorageCapacity,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
    default_class,
)
from lahar.sim.apiserver.clock import Clock
from lahar.sim.apiserver.store import Entry, Store
from lahar.sim.inputs.script import PROVISION_TIME

_Claim = Entry[PersistentVolumeClaim]
_COPIED = ("labels", "annotations")
_INHERITED = ("accessModes", "volumeMode", "volumeAttributesClassName")


class Volumes:
    def __init__(self, store: Store, clock: Clock, awaits: Callable[[float], None]) -> None:
        """`awaits` is called with each future time at which a volume will be provisioned."""
        self._store = store
        self._clock = clock
        self._awaits = awaits
        self._claims = store.table(PersistentVolumeClaim)
        self._volumes = store.table(PersistentVolume)
        self._classes = store.table(StorageClass)
        self._unbound: dict[_Claim, None] = {}
        self._available: dict[Entry[PersistentVolume], None] = {}
        self._named_by: dict[str, Entry[PersistentVolume]] = {}
        """By the key of a claim, the volume that names it."""
        self._provisioning: set[_Claim] = set()
        self._pool_of: dict[str, Entry[CSIStorageCapacity]] = {}
        self._blocked_pods: dict[str, Entry[Pod]] = {}
        """By claim key, the pod whose ephemeral claim has the name of another claim."""
        self._due: dict[_Claim, None] = {}
        store.watch(PersistentVolumeClaim, self._claim_changed)
        store.watch(PersistentVolume, self._volume_changed)
        store.watch(StorageClass, lambda _: self._enqueue(*self._unbound))
        store.watch(Pod, self._pod_changed)

    def _pod_changed(self, entry: Entry[Pod]) -> None:
        pod = entry.obj
        if pod.spec.volumes and not pod.spec.node_name and pod.claim_templates:
            self._clock.soon(partial(self._create_claims, entry))

    def _claim_changed(self, entry: _Claim) -> None:
        if entry.gone or entry.obj.bound:
            self._unbound.pop(entry, None)
        else:
            self._unbound[entry] = None
            self._enqueue(entry)
        if entry.gone:
            self._clock.soon(partial(self._reclaim, entry.obj))
            if pod := self._blocked_pods.pop(entry.obj.key, None):
                self._pod_changed(pod)

    def _volume_changed(self, entry: Entry[PersistentVolume]) -> None:
        named = entry.obj.spec.claim_ref
        self._available.pop(entry, None)
        if entry.gone:
            return
        if named:
            self._named_by[named.key] = entry
            self._enqueue(*filter(None, [self._claims.get(named.key)]))
        elif entry.obj.available:
            self._available[entry] = None
            self._enqueue(*self._unbound)

    def _enqueue(self, *claims: _Claim) -> None:
        if claims and not self._due:
            self._clock.soon(self._sync_due)
        self._due.update(dict.fromkeys(claims))

    def _sync_due(self) -> None:
        due, self._due = self._due, {}
        for entry in due:
            if entry in self._unbound:
                self._sync(entry)

    def _create_claims(self, entry: Entry[Pod]) -> None:
        meta = entry.obj.metadata
        owner = {"apiVersion": "v1", "kind": "Pod", "name": meta.name, "uid": meta.uid}
        for volume in () if entry.gone else entry.manifest["spec"]["volumes"]:
            if "ephemeral" not in volume:
                continue
            name = f"{meta.name}-{volume.get('name', '')}"
            if existing := self._claims.get(f"{meta.namespace}/{name}"):
                if self._store.controller_of(existing.obj) is not entry:
                    self._blocked_pods[existing.obj.key] = entry
                continue
            template = volume["ephemeral"].get("volumeClaimTemplate", {})
            own: Manifest = {"name": name, "namespace": meta.namespace}
            own |= {"ownerReferences": [owner | {"controller": True}]}
            metadata = {k: v for k, v in template.get("metadata", {}).items() if k in _COPIED}
            claim = _manifest("PersistentVolumeClaim", metadata | own, template.get("spec", {}))
            self._store.add(PersistentVolumeClaim, claim)

    def _sync(self, entry: _Claim) -> None:
        claim = entry.obj
        if claim.spec.volume_name:
            volume = self._volumes.get(claim.spec.volume_name)
            if volume and (volume.obj.available or volume.obj.is_for(claim)):
                self._bind(entry, volume)
            return
        volume = self._named_by.get(claim.key)
        if volume and not volume.gone and volume.obj.is_for(claim) and volume.obj.holds(claim):
            self._bind(entry, volume)
            return
        if claim.spec.storage_class_name is None and not claim.class_name:
            if name := default_class(each.obj for each in self._classes.values()):
                self._store.patch(entry, {"spec": {"storageClassName": name}})
                return
        found = self._classes.get(claim.class_name)
        late = found is not None and found.obj.binds_late
        matching = [
            each
            for each in (() if late else self._available)
            if each.obj.class_name == claim.class_name and each.obj.suits(claim)
        ]
        if matching:
            self._bind(entry, min(matching, key=lambda each: each.obj.size))
        elif found and found.obj.provisions and (claim.selected_node or not late):
            if entry not in self._provisioning:
                self._provisioning.add(entry)
                delay = parse_duration(found.obj.metadata.annotations.get(PROVISION_TIME, "0s"))
                self._clock.at(self._clock.now + delay, partial(self._provision, entry, found.obj))
                self._awaits(self._clock.now + delay)

    def _bind(self, claim: _Claim, volume: Entry[PersistentVolume]) -> None:
        bound = {"status": {"phase": "Bound"}}
        self._store.patch(volume, {"spec": {"claimRef": claim.obj.reference}, **bound})
        metadata = {"annotations": {BIND_COMPLETED: "yes"}}
        self._store.patch(
            claim, {"metadata": metadata, "spec": {"volumeName": volume.obj.key}, **bound}
        )

    def _provision(self, entry: _Claim, storage_class: StorageClass) -> None:
        self._provisioning.remove(entry)
        claim = entry.obj
        if entry not in self._unbound or (storage_class.binds_late and not claim.selected_node):
            return
        name, node = f"pvc-{claim.metadata.uid}", self._store.table(Node).get(claim.selected_node)
        if name in self._volumes:
            return
        if claim.selected_node and not (node and self._take_capacity(name, claim, node.obj)):
            self._store.patch(entry, {"metadata": {"annotations": {SELECTED_NODE: None}}})
            return
        asked = entry.manifest.get("spec", {})
        spec: Manifest = {key: asked[key] for key in _INHERITED if key in asked} | {
            "capacity": {"storage": str(claim.size)},
            "storageClassName": storage_class.key,
            "persistentVolumeReclaimPolicy": storage_class.reclaim_policy,
            "csi": {"driver": storage_class.provisioner, "volumeHandle": name},
            "claimRef": claim.reference,
        }
        if labels := self._topology(storage_class, node.obj if node else None):
            term = [{"key": k, "operator": "In", "values": [v]} for k, v in labels.items()]
            spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": term}]}}
        self._store.add(PersistentVolume, _manifest("PersistentVolume", {"name": name}, spec))

    def _topology(self, storage_class: StorageClass, node: Node | None) -> dict[str, str]:
        """The labels of the nodes that will reach a new volume."""
        allowed = [term.match_label_expressions for term in storage_class.allowed_topologies]
        if node is None:
            return {
                each.key: each.values[0] for term in allowed[:1] for each in term if each.values
            }
        keys = [each.key for term in allowed for each in term]
        registered = self._store.table(CSINode).get(node.key)
        for driver in (registered.obj.spec.drivers or ()) if registered else ():
            if driver.name == storage_class.provisioner:
                keys += driver.topology_keys or ()
        return {key: node.metadata.labels[key] for key in keys if key in node.metadata.labels}

    def _take_capacity(self, volume: str, claim: PersistentVolumeClaim, node: Node) -> bool:
        pools = [
            each
            for each in self._store.table(CSIStorageCapacity).values()
            if each.obj.storage_class_name == claim.class_name and each.obj.capacity is not None
            if each.obj.node_topology
            and matches(each.obj.node_topology.compile(), node.metadata.labels)
        ]
        pool = next((each for each in pools if _left(each) >= claim.size), None)
        if pool:
            self._pool_of[volume] = pool
            self._store.patch(pool, {"capacity": str(_left(pool) - claim.size)})
        return pool is not None or not pools

    def _reclaim(self, claim: PersistentVolumeClaim) -> None:
        volume = self._volumes.get(claim.spec.volume_name)
        if volume is None or not volume.obj.is_for(claim):
            return
        self._named_by.pop(claim.key, None)
        if volume.obj.spec.reclaim_policy != "Delete":
            self._store.patch(volume, {"status": {"phase": "Released"}})
            return
        self._store.remove(volume)
        pool = self._pool_of.pop(volume.obj.key, None)
        if pool and not pool.gone:
            self._store.patch(pool, {"capacity": str(_left(pool) + volume.obj.size)})


def _left(pool: Entry[CSIStorageCapacity]) -> int:
    return amount("storage", pool.obj.capacity or 0)


def _manifest(kind: str, metadata: Manifest, spec: Manifest) -> Manifest:
    return {"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": spec}
