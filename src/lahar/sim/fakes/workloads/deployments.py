"""Deployments: a ReplicaSet for each template, and the rollout from one to the next."""

import hashlib
import json
from collections.abc import Callable
from math import ceil, floor

from lahar.api.core import Deployment, ReplicaSet
from lahar.api.meta import Manifest, OwnerReference, Ref, key_of
from lahar.api.pod import Pod
from lahar.sim.apiserver.patches import merged
from lahar.sim.apiserver.server import ApiServer
from lahar.sim.apiserver.store import Entry, Store
from lahar.sim.fakes.workloads.pods import PodControl, is_available, reference_to
from lahar.sim.inputs.fields import WorkloadSpec

_HASH = "pod-template-hash"

_Set = Entry[ReplicaSet]


class Deployments:
    def __init__(self, store: Store, server: ApiServer, pods: PodControl) -> None:
        self._store = store
        self._server = server
        self._pods = pods
        self.rolling: set[Entry[Deployment]] = set()
        """The Deployments in a rollout, which must be synced when any of their pods changes."""
        self._missing_sets: dict[str, OwnerReference] = {}
        """By the key of its Deployment, a ReplicaSet that pods name but that the input lacks."""

    def note_missing_set(self, entry: Entry[Pod], owner: OwnerReference) -> None:
        pod = entry.obj
        if not (entry.gone or pod.finished or pod.terminating):
            self._missing_sets[key_of(pod.metadata.namespace, owner.name.rpartition("-")[0])] = (
                owner
            )

    def sync(self, entry: Entry[Deployment], spec: WorkloadSpec) -> None:
        sets, wanted = self._store.dependents(entry.obj, ReplicaSet), _unhashed(spec.template)
        new = next((each for each in sets if _unhashed(_template(each)) == wanted), None)
        old = [each for each in sets if each is not new and self._has_pods(each)]
        new = new or self._create_set(entry.obj, spec.template, first=not sets)
        if annotations := entry.obj.metadata.annotations:
            self._store.patch(new, {"metadata": {"annotations": annotations}})
        if not old:
            self.rolling.discard(entry)
            self._resize(new, spec.replicas)
            return
        self.rolling.add(entry)
        if spec.strategy.type == "Recreate":
            for each in old:
                self._resize(each, 0)
        else:
            self._roll(spec, new, old)
        if not any(map(self._has_pods, old)):
            self.sync(entry, spec)

    def _roll(self, spec: WorkloadSpec, new: _Set, old: list[_Set]) -> None:
        """Grow the new set as far as maxSurge allows, and shrink the old as maxUnavailable does."""
        limits, size = spec.strategy.rolling_update, spec.replicas
        surge = _pods_in(limits.max_surge, size, ceil)
        needed = size - max(_pods_in(limits.max_unavailable, size, floor), not surge)
        while True:
            before = [_size(each) for each in (new, *old)]
            self._resize(new, min(size, _size(new) + max(size + surge - sum(before), 0)))
            available = {each: self._available(each) for each in old}
            spare = sum(map(_size, old)) + self._available(new) - needed
            # Pods that are not available go first, as nothing is lost with them.
            for keep in (available, dict.fromkeys(old, 0)):
                for each in old:
                    cut = max(min(_size(each) - keep[each], spare), 0)
                    self._resize(each, _size(each) - cut)
                    spare -= cut
            if before == [_size(each) for each in (new, *old)]:
                return

    def _available(self, entry: _Set) -> int:
        return min(sum(is_available(pod.obj) for pod in self._pods.live(entry.obj)), _size(entry))

    def _has_pods(self, entry: _Set) -> bool:
        pods = self._store.dependents(entry.obj, Pod)
        return _size(entry) > 0 or not all(pod.obj.finished for pod in pods)

    def _resize(self, entry: _Set, size: int) -> None:
        self._store.patch(entry, {"spec": {"replicas": size}})

    def _create_set(self, owner: Deployment, template: Manifest, *, first: bool) -> _Set:
        meta = owner.metadata
        text = json.dumps(_unhashed(template), sort_keys=True)
        digest = hashlib.sha256(text.encode()).hexdigest()[:8]
        template = merged(template, {"metadata": {"labels": {_HASH: digest}}})
        manifest: Manifest = {
            "apiVersion": "apps/v1",
            "kind": "ReplicaSet",
            "metadata": {"annotations": meta.annotations, "ownerReferences": [reference_to(owner)]},
            "spec": {"replicas": 0, "template": template},
        }
        missing = self._missing_sets.pop(owner.key, None)
        if missing is None or not first:
            target = Ref(ReplicaSet, meta.namespace, f"{meta.name}-{digest}")
            return self._server.create(target, manifest)
        # A dump has Deployments and pods but no ReplicaSets: recreate the one that owns the pods.
        manifest["metadata"] |= {
            "namespace": meta.namespace,
            "name": missing.name,
            "uid": missing.uid,
        }
        return self._store.add(ReplicaSet, manifest)


def _size(entry: _Set) -> int:
    return entry.obj.spec.replicas


def _pods_in(amount: int | str, size: int, rounded: Callable[[float], int]) -> int:
    """A number of pods, or a percentage of `size`."""
    return amount if isinstance(amount, int) else rounded(int(amount.rstrip("%")) * size / 100)


def _template(entry: _Set) -> Manifest:
    template: Manifest = entry.manifest.get("spec", {}).get("template", {})
    return template


def _unhashed(template: Manifest) -> Manifest:
    return merged(template, {"metadata": {"labels": {_HASH: None}}})
