"""PodGroups for ordinary pods: one for each owner, or for each pod that has none.

A group follows its newest pod, also after that pod has gone, so a rolling update changes it once.
Only what changed in the pods is written, so an edit of the group itself stands until then.
"""

from collections.abc import Callable, Collection

import msgspec

from lahar.api import keys
from lahar.api.core import BatchJob, DaemonSet, ReplicaSet, StatefulSet
from lahar.api.errors import InputError
from lahar.api.meta import Manifest, Object, Ref, key_of, seconds
from lahar.api.pod import Pod
from lahar.api.scheduling import DEFAULT_QUEUE, PodGroup
from lahar.api.templates import MAX_REPLICAS
from lahar.api.writes import Delete
from lahar.controllers.group_specs import MIN_MEMBER, count, current_fields, desired_fields
from lahar.controllers.objects import Index, creation, merge_patch, owned_by, send_patch
from lahar.controllers.store import Store
from lahar.controllers.workqueue import Expectation, WorkQueue

OWNER_TIMEOUT = 2.0
"""How long a pod waits for the watch to show its owner, who may set the size of its gang."""

_PREFIX = "podgroup-"
_OWNERS = (ReplicaSet, StatefulSet, DaemonSet, BatchJob)
_FIXED_IN_A_POD = ("minResources", "priorityClassName")


class GroupController:
    """Creates a PodGroup for pods that have none, and annotates them with its name.

    Its keys are those of the PodGroups.
    """

    def __init__(
        self, store: Store, workqueue: WorkQueue, scheduler_names: Collection[str], *, inherit: bool
    ) -> None:
        self._workqueue, self._scheduler_names, self._inherit = workqueue, scheduler_names, inherit
        self._groups = store.watch(PodGroup, self._on_group)
        self._members: Index[Pod] = Index()
        """By group, the pods that have not finished and are not terminating."""
        self._unannotated: Index[Pod] = Index()
        """By group, the members that still need the group-name annotation."""
        self._owners: dict[str, Object] = {}
        self._newest: dict[str, Pod] = {}
        self._last_applied: dict[str, bytes] = {}
        """By group, the fields last applied from a pod, as JSON to save memory."""
        store.watch(Pod, self._on_pod)
        for kind in _OWNERS:
            store.watch(kind, self._on_owner)

    def reconcile(self, key: str, now: float) -> None:
        group, owner = self._groups.get(key), self._owners.get(key)
        if group is None:
            self._last_applied.pop(key, None)
        if not self._members[key]:
            self._newest.pop(key, None)
            idle = isinstance(owner, ReplicaSet | StatefulSet) and owner.spec.replicas == 0
            if idle and group and not group.metadata.deletion_timestamp:
                self._workqueue.send(Delete(group.ref), group.ref)
            return
        pod = self._newest[key]
        deadline = _created(pod) + OWNER_TIMEOUT
        if self._inherit and owner is None and _has_watched_owner(pod) and now < deadline:
            self._workqueue.requeue_at(deadline)
            return
        try:
            if group is None:
                self._create(key, pod, owner)
            elif not self._update(group, pod, owner):
                return  # a new pod must not be scheduled by what an older one asked for
        except InputError as error:
            self._workqueue.warn(pod.ref, "PodGroupError", str(error))
            return
        self._annotate(key)

    def _create(self, key: str, pod: Pod, owner: Object | None) -> None:
        meta, wanted = pod.metadata, self._wanted(pod, owner, 1)
        # Blocking an owner's deletion would need permissions on every kind of owner.
        owners = [
            msgspec.to_builtins(msgspec.structs.replace(each, block_owner_deletion=False))
            for each in meta.owner_references
        ]
        metadata = {
            "labels": wanted["labels"],
            "annotations": wanted["annotations"],
            "ownerReferences": owners if meta.controller else owned_by(pod, blocking=False),
        }
        target = Ref(PodGroup, meta.namespace, key.rpartition("/")[2])
        write = creation(target, metadata, {"spec": {"queue": DEFAULT_QUEUE} | wanted["spec"]})
        self._workqueue.send(
            write, pod.ref, reason="PodGroupError", on_done=self._record_applied(key, wanted)
        )
        if owner and keys.POD_QUEUE in owner.metadata.annotations and "queue" not in wanted["spec"]:
            problem = f"{keys.POD_QUEUE} has no effect here; put it on the pod template"
            self._workqueue.warn(owner.ref, "PodGroupError", problem)

    def _update(self, group: PodGroup, pod: Pod, owner: Object | None) -> bool:
        """Patch the group with what changed in its pod or owner.

        Return True if it was up to date.
        """
        key, size = group.key, max(group.spec.min_member, 1)
        wanted = self._wanted(pod, owner, size)
        encoded, resized = msgspec.json.encode(wanted), wanted["spec"]["minMember"] != size
        if self._last_applied.get(key) == encoded and not resized:
            return True
        current = current_fields(group)
        if key in self._last_applied:
            before = msgspec.json.decode(self._last_applied[key])
        elif equal := self._break_tie(key, current, owner):
            self._newest[key] = equal
            before = wanted = self._wanted(equal, owner, size)
        else:
            before = _guess_last_applied(current, wanted, younger=_created(pod) > _created(group))
        if resized:
            before["spec"] |= {"minMember": size, "minResources": None}
        patch = _patch(before, wanted, current)
        if patch:
            send_patch(
                self._workqueue,
                group,
                patch,
                conditional=False,
                on_done=self._record_applied(key, wanted),
            )
        else:
            self._last_applied[key] = msgspec.json.encode(wanted)
        return not patch

    def _break_tie(self, key: str, current: Manifest, owner: Object | None) -> Pod | None:
        """Return a pod, created in the same second as the newest, whose fields the group has.

        Creation times are whole seconds, so after a restart this tells which pod was the newest.
        """
        newest, size = self._newest[key], current["spec"].get("minMember", 1)
        if self._unannotated[key]:
            return None
        for pod in self._members[key].values():
            if _created(pod) == _created(newest):
                wanted = self._wanted(pod, owner, size)
                if wanted | {"spec": {"queue": DEFAULT_QUEUE} | wanted["spec"]} == current:
                    return pod
        return None

    def _record_applied(self, key: str, wanted: Manifest) -> Callable[[Expectation], None]:
        """Return a callback that records `wanted` as last applied if the write succeeds."""

        def note(expectation: Expectation) -> None:
            if expectation.refusal is None:
                self._last_applied[key] = msgspec.json.encode(wanted)

        return note

    def _wanted(self, pod: Pod, owner: Object | None, size: int) -> Manifest:
        """Return the fields that the group should have. The owner's annotation overrides `size`."""
        if owner is None or not self._inherit:
            return desired_fields(pod, None, size)
        text = owner.metadata.annotations.get(MIN_MEMBER, "1")
        if not count(text):
            problem = f"{MIN_MEMBER}: {text[:60]!r} is not a number from 1 to {MAX_REPLICAS}"
            self._workqueue.warn(owner.ref, "PodGroupError", f"{problem}; using 1")
        return desired_fields(pod, owner, count(text) or 1)

    def _annotate(self, key: str) -> None:
        def recheck(expectation: Expectation) -> None:
            self._note_unannotated(key, self._members[key].get(expectation.target.name))

        patch = {"metadata": {"annotations": {keys.GROUP_NAME: key.rpartition("/")[2]}}}
        for name, pod in list(self._unannotated[key].items()):
            if self._workqueue.in_flight(pod.ref):
                continue
            if not self._workqueue.spend():
                return
            send_patch(self._workqueue, pod, patch, conditional=False, on_done=recheck)
            self._unannotated.drop(key, name)

    def _note_unannotated(self, key: str, pod: Pod | None) -> None:
        if pod and keys.GROUP_NAME not in pod.metadata.annotations:
            self._unannotated.put(key, pod.metadata.name, pod)

    def _group_of(self, pod: Pod | None) -> str | None:
        """The key of the group that this controller keeps for `pod`, if it does."""
        if pod is None or pod.spec.scheduler_name not in self._scheduler_names:
            return None
        meta = pod.metadata
        named = meta.annotations.get(keys.GROUP_NAME)
        if named and not named.startswith(_PREFIX):
            return None
        name = _PREFIX + (meta.controller or meta).uid
        return key_of(meta.namespace, name) if not named or named == name else None

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        key = self._group_of(new)
        if key is None and self._group_of(old) is None:
            return
        before = self._group_of(old) if _is_live(old) else None
        after = key if _is_live(new) else None
        if old and before:
            self._unannotated.drop(before, old.metadata.name)
            if before != after:
                self._members.drop(before, old.metadata.name)
                self._workqueue.enqueue(self, before)
        if new and after:
            self._members.put(after, new.metadata.name, new)
            self._note_unannotated(after, new)
            if before != after or self._unannotated[after]:
                self._workqueue.enqueue(self, after)
        if new and key:
            self._note_newest(key, new, arrived=old is None or old.ref != new.ref)

    def _note_newest(self, key: str, pod: Pod, *, arrived: bool) -> None:
        known = self._newest.get(key)
        if known is not None and known.metadata.uid == pod.metadata.uid:
            self._newest[key] = pod
            if _settings(known) != _settings(pod):
                self._workqueue.enqueue(self, key)
            return
        # Of pods made in one second, one that has no group's name yet came last.
        unannotated = arrived and keys.GROUP_NAME not in pod.metadata.annotations
        if known is None or (_created(pod), unannotated) > (_created(known), False):
            self._newest[key] = pod
            self._workqueue.enqueue(self, key)

    def _on_group(self, old: PodGroup | None, new: PodGroup | None) -> None:
        group = new or old
        if group and not (old and new) and group.metadata.name.startswith(_PREFIX):
            self._workqueue.enqueue(self, group.key)

    def _on_owner(self, old: Object | None, new: Object | None) -> None:
        owner = new or old
        assert owner
        key = key_of(owner.metadata.namespace, _PREFIX + owner.metadata.uid)
        if new:
            self._owners[key] = new
            if key in self._groups or self._members[key]:
                self._workqueue.enqueue(self, key)
        else:
            del self._owners[key]


def _has_watched_owner(pod: Pod) -> bool:
    owner = pod.metadata.controller
    return owner is not None and any(
        (owner.api_version, owner.kind) == kind.resource[:2] for kind in _OWNERS
    )


def _is_live(pod: Pod | None) -> bool:
    return pod is not None and not pod.finished and not pod.terminating


def _created(obj: Object) -> float:
    return seconds(obj.metadata.creation_timestamp)


def _settings(pod: Pod) -> tuple[object, ...]:
    """All that a group takes from a pod and that can change while the pod lives."""
    return pod.metadata.annotations, pod.metadata.labels, pod.spec.containers


def _guess_last_applied(current: Manifest, wanted: Manifest, *, younger: bool) -> Manifest:
    """Guess the last applied fields of a group that was found at start-up.

    Only a pod that is `younger` than the group can come from a changed template. A queue that no
    pod names was set by somebody else, such as a webhook.
    """
    if younger:
        spec = {k: v for k, v in current["spec"].items() if k != "queue" or k in wanted["spec"]}
        return current | {"spec": spec}
    presumed = {part: {k: current[part].get(k) for k in values} for part, values in wanted.items()}
    presumed["spec"] |= {k: v for k, v in wanted["spec"].items() if k in _FIXED_IN_A_POD}
    return presumed


def _patch(before: Manifest, wanted: Manifest, current: Manifest) -> Manifest:
    """Return the changes from `before` to `wanted` that `current` lacks, as a merge patch."""
    changes = {}
    for part, values in wanted.items():
        fields = merge_patch(before[part], values)
        new = {"queue": DEFAULT_QUEUE} | values if part == "spec" else values
        changes[part] = {k: v for k, v in merge_patch(current[part], new).items() if k in fields}
    spec = changes.pop("spec")
    patch = {"metadata": {part: values for part, values in changes.items() if values}, "spec": spec}
    return {part: values for part, values in patch.items() if values}
