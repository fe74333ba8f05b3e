"""PodGroups for ordinary pods: one for each owner, or for each pod that has none."""

import re
from collections.abc import Collection

import msgspec

from lahar.api import keys
from lahar.api.core import BatchJob, DaemonSet, ReplicaSet, StatefulSet
from lahar.api.errors import InputError
from lahar.api.meta import Manifest, Object, Ref, key_of, seconds
from lahar.api.pod import Pod
from lahar.api.quantity import format_resources, parse_resources
from lahar.api.scheduling import DEFAULT_QUEUE, PodGroup
from lahar.api.templates import INHERITED_ANNOTATIONS, INHERITED_LABELS, MAX_REPLICAS
from lahar.api.writes import Delete
from lahar.controllers.agenda import Agenda, Ticket
from lahar.controllers.objects import Index, amend, creation, difference, owned_by
from lahar.controllers.quota import quota_usage
from lahar.controllers.store import Store

MIN_MEMBER = "scheduling.volcano.sh/group-min-member"
TOPOLOGY_MODE = "volcano.sh/network-topology-mode"
TOPOLOGY_TIER = "volcano.sh/network-topology-highest-tier"
OWNER_PATIENCE = 2.0
"""How long a pod waits for the watch to show its owner, who may set the size of its gang."""

_PREFIX = "podgroup-"
_OWNERS = (ReplicaSet, StatefulSet, DaemonSet, BatchJob)


class GroupController:
    """Its keys are those of the PodGroups."""

    def __init__(
        self, store: Store, agenda: Agenda, scheduler_names: Collection[str], *, inherit: bool
    ) -> None:
        self._agenda, self._scheduler_names, self._inherit = agenda, scheduler_names, inherit
        self._groups = store.watch(PodGroup, self._on_group)
        self._members: Index[Pod] = Index()
        self._unmarked: Index[Pod] = Index()
        """Members that have yet to be sent their annotation."""
        self._owners: dict[str, Object] = {}
        store.watch(Pod, self._on_pod)
        for kind in _OWNERS:
            store.watch(kind, self._on_owner)

    def reconcile(self, key: str, now: float) -> None:
        group, owner, members = self._groups.get(key), self._owners.get(key), self._members[key]
        if not members:
            idle = isinstance(owner, ReplicaSet | StatefulSet) and owner.spec.replicas == 0
            if idle and group and not group.metadata.deletion_timestamp:
                self._agenda.send(Delete(group.ref), group.ref)
            return
        pod = members[next(reversed(members))]
        deadline = seconds(pod.metadata.creation_timestamp) + OWNER_PATIENCE
        if self._inherit and owner is None and _has_watched_owner(pod) and now < deadline:
            self._agenda.wake_at(deadline)
            return
        try:
            if group is None:
                self._create(key, pod, owner)
            elif owner is not None:
                self._refresh(group, pod, owner)
        except InputError as error:
            self._agenda.warn(pod.ref, "PodGroupError", str(error))
            return
        self._annotate(key)

    def _create(self, key: str, pod: Pod, owner: Object | None) -> None:
        meta = pod.metadata
        if self._inherit and owner is not None:
            inherited = owner.metadata.annotations.items()
            annotations = {
                name: value
                for name, value in inherited
                if name.startswith("volcano.sh/") or name == keys.TIME_LIMIT
            }
        else:
            annotations = {}
        annotations |= _subset(meta.annotations, INHERITED_ANNOTATIONS)
        # Blocking an owner's deletion would take rights over every kind of owner.
        owners = [
            msgspec.to_builtins(msgspec.structs.replace(each, block_owner_deletion=False))
            for each in meta.owner_references
        ]
        metadata = {
            "labels": _subset(meta.labels, INHERITED_LABELS),
            "annotations": annotations,
            "ownerReferences": owners if meta.controller else owned_by(pod, blocking=False),
        }
        spec = self._size(pod, owner)
        spec["queue"] = meta.annotations.get(keys.POD_QUEUE) or DEFAULT_QUEUE
        if pod.spec.priority_class_name:
            spec["priorityClassName"] = pod.spec.priority_class_name
        if topology := _topology(meta.annotations):
            spec["networkTopology"] = topology
        target = Ref(PodGroup, meta.namespace, key.rpartition("/")[2])
        write = creation(target, metadata, {"spec": spec})
        self._agenda.send(write, pod.ref, reason="PodGroupError")

    def _refresh(self, group: PodGroup, pod: Pod, owner: Object) -> None:
        """Follow a change to the owner's gang size."""
        if self._inherit and self._min_member(owner) != group.spec.min_member:
            old = format_resources(parse_resources(group.spec.min_resources or {}))
            spec = difference({"minResources": old}, self._size(pod, owner))
            amend(self._agenda, group, {"spec": spec}, conditional=False)

    def _size(self, pod: Pod, owner: Object | None) -> Manifest:
        size = self._min_member(owner)
        usage = {resource: value * size for resource, value in quota_usage(pod.spec).items()}
        return {"minMember": size, "minResources": format_resources(usage)}

    def _min_member(self, owner: Object | None) -> int:
        if owner is None or not self._inherit:
            return 1
        text = owner.metadata.annotations.get(MIN_MEMBER, "1")
        if size := _count(text):
            return size
        problem = f"{MIN_MEMBER}: {text[:60]!r} is not a number from 1 to {MAX_REPLICAS}; using 1"
        self._agenda.warn(owner.ref, "PodGroupError", problem)
        return 1

    def _annotate(self, key: str) -> None:
        def recheck(ticket: Ticket) -> None:
            self._note_unmarked(key, self._members[key].get(ticket.target.name))

        patch = {"metadata": {"annotations": {keys.GROUP_NAME: key.rpartition("/")[2]}}}
        for name, pod in list(self._unmarked[key].items()):
            if self._agenda.busy(pod.ref):
                continue
            if not self._agenda.afford():
                return
            amend(self._agenda, pod, patch, conditional=False, then=recheck)
            self._unmarked.drop(key, name)

    def _note_unmarked(self, key: str, pod: Pod | None) -> None:
        if pod and keys.GROUP_NAME not in pod.metadata.annotations:
            self._unmarked.put(key, pod.metadata.name, pod)

    def _group_of(self, pod: Pod | None) -> str | None:
        """The key of the group that this controller keeps for `pod`, if it does."""
        if pod is None or pod.spec.scheduler_name not in self._scheduler_names:
            return None
        meta = pod.metadata
        named = meta.annotations.get(keys.GROUP_NAME)
        if (named and not named.startswith(_PREFIX)) or pod.finished or pod.terminating:
            return None
        name = _PREFIX + (meta.controller or meta).uid
        return key_of(meta.namespace, name) if not named or named == name else None

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        before, after = self._group_of(old), self._group_of(new)
        if old and before:
            self._unmarked.drop(before, old.metadata.name)
            if before != after:
                self._members.drop(before, old.metadata.name)
                self._agenda.mark(self, before)
        if new and after:
            self._members.put(after, new.metadata.name, new)
            self._note_unmarked(after, new)
            if before != after or self._unmarked[after]:
                self._agenda.mark(self, after)

    def _on_group(self, old: PodGroup | None, new: PodGroup | None) -> None:
        group = new or old
        if group and not (old and new) and group.metadata.name.startswith(_PREFIX):
            self._agenda.mark(self, group.key)

    def _on_owner(self, old: Object | None, new: Object | None) -> None:
        owner = new or old
        assert owner
        key = key_of(owner.metadata.namespace, _PREFIX + owner.metadata.uid)
        if new:
            self._owners[key] = new
            if key in self._groups or self._members[key]:
                self._agenda.mark(self, key)
        else:
            del self._owners[key]


def _has_watched_owner(pod: Pod) -> bool:
    owner = pod.metadata.controller
    return owner is not None and any(
        (owner.api_version, owner.kind) == kind.resource[:2] for kind in _OWNERS
    )


def _topology(annotations: dict[str, str]) -> Manifest | None:
    mode, tier = annotations.get(TOPOLOGY_MODE), annotations.get(TOPOLOGY_TIER)
    if mode is None and tier is None:
        return None
    topology: Manifest = {"mode": (mode or "hard").lower()}
    if topology["mode"] not in ("hard", "soft"):
        raise InputError(f"{TOPOLOGY_MODE}: {topology['mode'][:60]!r} is neither hard nor soft")
    if tier is not None:
        if _count(tier) is None:
            raise InputError(f"{TOPOLOGY_TIER}: {tier[:60]!r} is not a tier's number")
        topology["highestTierAllowed"] = int(tier)
    return topology


def _count(text: str) -> int | None:
    return int(text) if re.fullmatch("[0-9]{1,6}", text) and int(text) <= MAX_REPLICAS else None


def _subset(marks: dict[str, str], names: Collection[str]) -> dict[str, str]:
    return {name: marks[name] for name in names if name in marks}
