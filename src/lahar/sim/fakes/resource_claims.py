"""A fake of Kubernetes' ResourceClaim controller.

It makes claims from templates, and deallocates a claim once the pods that had it have ended.
"""

from collections.abc import Callable
from functools import partial

import msgspec

from lahar.api.devices import (
    FINALIZER,
    POD_CLAIM_NAME,
    Consumer,
    ResourceClaim,
    ResourceClaimTemplate,
    claim_name,
    claim_names,
)
from lahar.api.meta import Manifest, Object, key_of
from lahar.api.pod import Pod
from lahar.sim.apiserver.clock import Clock
from lahar.sim.apiserver.store import Entry, Store

_COPIED = ("labels", "annotations")


class ResourceClaims:
    def __init__(
        self, store: Store, clock: Clock, generate_name: Callable[[type[Object], str, str], str]
    ) -> None:
        self._store = store
        self._clock = clock
        self._generate_name = generate_name
        self._claims = store.table(ResourceClaim)
        self._awaiting: dict[str, dict[Entry[Pod], None]] = {}
        """By the key of a template that does not exist."""
        self._ended: dict[str, set[str]] = {}
        """By claim, the uids of the pods that used it and have ended."""
        store.watch(Pod, self._pod_changed)
        store.watch(ResourceClaim, self._claim_changed)
        store.watch(ResourceClaimTemplate, self._template_changed)

    def _pod_changed(self, entry: Entry[Pod]) -> None:
        pod = entry.obj
        if pod.spec.resource_claims or self._claims:
            self._clock.soon(partial(self._sync_pod, entry))

    def _claim_changed(self, entry: Entry[ResourceClaim]) -> None:
        self._clock.soon(partial(self._sync_claim, entry))
        owner = self._store.controller_of(entry.obj)
        if entry.gone and owner and type(owner.obj) is Pod:
            self._pod_changed(owner)

    def _template_changed(self, entry: Entry[ResourceClaimTemplate]) -> None:
        for pod in self._awaiting.pop(entry.obj.key, ()):
            self._pod_changed(pod)

    def _sync_pod(self, entry: Entry[Pod]) -> None:
        pod = entry.obj
        has_ended = entry.gone or pod.finished or (pod.terminating and not pod.spec.node_name)
        if not (has_ended or pod.terminating):
            self._create_claims(entry)
        keys = (key_of(pod.metadata.namespace, name) for name in claim_names(entry.obj))
        named = filter(None, map(self._claims.get, keys))
        for claim in dict.fromkeys((*named, *self._store.dependents(pod, ResourceClaim))):
            if has_ended:
                self._ended.setdefault(claim.obj.key, set()).add(pod.metadata.uid)
                self._sync_claim(claim)
            elif pod.spec.node_name and claim.obj.metadata.name in claim_names(entry.obj):
                self._reserve(claim, pod)

    def _create_claims(self, entry: Entry[Pod]) -> None:
        pod, meta = entry.obj, entry.obj.metadata
        made = {}
        for wanted in pod.spec.resource_claims:
            name = claim_name(pod, wanted)
            if wanted.resource_claim_name or name == "":
                continue
            if name and key_of(meta.namespace, name) in self._claims:
                continue
            key = key_of(meta.namespace, wanted.resource_claim_template_name)
            if template := self._store.table(ResourceClaimTemplate).get(key):
                made[wanted.name] = self._create(
                    pod, wanted.name, template.manifest.get("spec", {})
                )
            else:
                self._awaiting.setdefault(key, {})[entry] = None
        if made:
            made = {
                s.name: s.resource_claim_name for s in pod.status.resource_claim_statuses
            } | made
            statuses = [{"name": name, "resourceClaimName": each} for name, each in made.items()]
            self._store.patch(entry, {"status": {"resourceClaimStatuses": statuses}})

    def _create(self, pod: Pod, entry_name: str, template: Manifest) -> str:
        meta = pod.metadata
        name = self._generate_name(ResourceClaim, meta.namespace, f"{meta.name}-{entry_name}-")
        owner = {"apiVersion": "v1", "kind": "Pod", "name": meta.name, "uid": meta.uid}
        metadata = {k: v for k, v in template.get("metadata", {}).items() if k in _COPIED}
        metadata |= {"name": name, "namespace": meta.namespace}
        metadata["annotations"] = metadata.get("annotations", {}) | {POD_CLAIM_NAME: entry_name}
        metadata["ownerReferences"] = [owner | {"controller": True}]
        head = {"apiVersion": ResourceClaim.resource.api_version, "kind": "ResourceClaim"}
        self._store.add(
            ResourceClaim, head | {"metadata": metadata, "spec": template.get("spec", {})}
        )
        return name

    def _reserve(self, entry: Entry[ResourceClaim], pod: Pod) -> None:
        """For a pod that was on its node from the start. A file cannot know its uid."""
        claim, meta = entry.obj, pod.metadata
        if claim.status.allocation and not claim.is_reserved_for(pod):
            others = [
                c for c in claim.status.reserved_for if not (c.is_pod and c.name == meta.name)
            ]
            self._set_consumers(entry, [*others, Consumer("", "pods", meta.name, meta.uid)])

    def _sync_claim(self, entry: Entry[ResourceClaim]) -> None:
        claim = entry.obj
        if entry.gone:
            self._ended.pop(claim.key, None)
            return
        ended, consumers = self._ended.get(claim.key, ()), claim.status.reserved_for
        staying = [each for each in consumers if each.uid not in ended]
        if len(staying) < len(consumers):
            self._set_consumers(entry, staying)
        if staying or not (consumers or claim.metadata.deletion_timestamp or ended):
            return
        if consumers or claim.metadata.deletion_timestamp:
            others = [each for each in claim.metadata.finalizers if each != FINALIZER]
            patch = {"metadata": {"finalizers": others or None}, "status": {"allocation": None}}
            self._store.patch(entry, patch)
        owner = claim.metadata.controller
        if owner and owner.uid in ended:
            self._store.delete(entry)

    def _set_consumers(self, entry: Entry[ResourceClaim], consumers: list[Consumer]) -> None:
        self._store.patch(
            entry, {"status": {"reservedFor": msgspec.to_builtins(consumers) or None}}
        )
