"""Objects in memory, with uids, resource versions, watches, finalizers and garbage collection.

A stored manifest is never changed: each version is a new one that shares the unchanged parts.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

from msgspec.structs import replace

from lahar.api.errors import InputError
from lahar.api.kinds import decode_as
from lahar.api.meta import Manifest, Object, Ref, key_of, timestamp
from lahar.api.pod import Pod
from lahar.api.writes import Failure, Refusal
from lahar.sim.apiserver.clock import Clock
from lahar.sim.apiserver.patches import merged

MAX_OBJECTS = 2_000_000

Kind = TypeVar("Kind", bound=Object)


class RefusedError(Exception):
    def __init__(self, failure: Failure, message: str) -> None:
        super().__init__(message)
        self.refusal = Refusal(failure, message)


@dataclass(slots=True, eq=False)
class Entry(Generic[Kind]):
    """A stored object in its latest version. The entry stays the same across updates."""

    obj: Kind
    manifest: Manifest
    rank: int
    """Its position in the input. An object that a controller creates gets its owner's."""
    gone: bool = False


class Store:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._tables: dict[type[Object], dict[str, Entry[Any]]] = defaultdict(dict)
        self._by_uid: dict[str, Entry[Any]] = {}
        self._serials = itertools.count(1)
        self._dependents: dict[str, dict[str, Entry[Any]]] = {}
        self._removed: set[str] = set()
        self._awaiting_dependents: set[str] = set()
        self._watchers: dict[type[Object], list[Callable[[Entry[Any]], None]]] = defaultdict(list)
        self._versions = itertools.count(1)
        self._ranks = itertools.count(1)

    def __len__(self) -> int:
        return len(self._by_uid)

    def watch(self, kind: type[Kind], watcher: Callable[[Entry[Kind]], None]) -> None:
        """Call `watcher` after each change to an object of `kind`. It must not write.

        Asking again does nothing, so a watcher can begin whenever it first has a reason to.
        """
        if watcher not in self._watchers[kind]:
            self._watchers[kind].append(watcher)

    def table(self, kind: type[Kind]) -> dict[str, Entry[Kind]]:
        """The objects of one kind by key, oldest first. For reading only."""
        return self._tables[kind]

    def entries(self) -> list[Entry[Any]]:
        return list(self._by_uid.values())

    def find(self, ref: Ref) -> Entry[Any]:
        entry = self._tables[ref.kind].get(ref.key)
        if entry is None:
            raise RefusedError(Failure.NOT_FOUND, f"{describe(ref)} not found")
        if ref.uid and ref.uid != entry.obj.metadata.uid:
            raise RefusedError(Failure.CONFLICT, f"{describe(ref)} has another uid")
        return entry

    def controller_of(self, obj: Object) -> Entry[Any] | None:
        owner = obj.metadata.controller
        return self._by_uid.get(owner.uid) if owner else None

    def dependents(self, owner: Object, kind: type[Kind]) -> list[Entry[Kind]]:
        entries = self._dependents.get(owner.metadata.uid, {}).values()
        return [entry for entry in entries if type(entry.obj) is kind]

    def add(self, kind: type[Kind], manifest: Manifest, rank: int | None = None) -> Entry[Kind]:
        """Store a new object. A uid and a creation time that it has already are kept."""
        if len(self._by_uid) >= MAX_OBJECTS:
            raise InputError(f"the cluster has grown past the limit of {MAX_OBJECTS:,} objects")
        meta = dict(manifest["metadata"])
        key = key_of(meta.get("namespace", ""), meta["name"])
        if key in self._tables[kind]:
            raise RefusedError(Failure.ALREADY_EXISTS, f"{kind.resource.kind} {key} already exists")
        owners = meta.get("ownerReferences", [])
        if rank is None:
            rank = self._inherited_rank(owners)
        version = next(self._versions)
        uid = meta.get("uid")
        # People copy an object of a dump to make another, uid and all.
        while not uid or uid in self._by_uid or uid in self._removed:
            uid = meta["uid"] = f"{rank:08x}-0000-4000-8000-{next(self._serials):012x}"
        if "creationTimestamp" not in meta:
            meta["creationTimestamp"] = self._clock.timestamp
        meta.setdefault("generation", 1)
        meta["resourceVersion"] = str(version)
        manifest = manifest | {"metadata": meta}
        entry = Entry(_decode(kind, manifest), manifest, rank)
        self._tables[kind][key] = self._by_uid[uid] = entry
        self._link(entry)
        self._notify(entry)
        if owners:
            self._collect_if_orphaned(entry)
        return entry

    def next_rank(self) -> int:
        return next(self._ranks)

    def update(self, entry: Entry[Kind], manifest: Manifest) -> None:
        """Replace the manifest. As on a real server, a write that changes nothing is no event."""
        old, before = entry.obj, entry.manifest
        if manifest == before:
            return
        version = str(next(self._versions))
        meta = manifest["metadata"] | {"resourceVersion": version}
        if manifest.get("spec") != before.get("spec"):
            meta["generation"] = old.metadata.generation + 1
        manifest = manifest | {"metadata": meta}
        new = _decode_changes(old, before, manifest)
        old_finalizers, new_finalizers = old.metadata.finalizers, new.metadata.finalizers
        if old.metadata.deletion_timestamp and not set(new_finalizers) <= set(old_finalizers):
            message = "metadata.finalizers: none can be added to an object that is being deleted"
            raise RefusedError(Failure.DENIED, message)
        entry.obj, entry.manifest = new, manifest
        if new.metadata.owner_references != old.metadata.owner_references:
            self._unlink(old)
            self._link(entry)
        self._notify(entry)
        if old_finalizers and not new_finalizers:
            self._finish_deletion(entry)

    def update_status(self, entry: Entry[Kind], status: Manifest) -> None:
        """Replace the status alone. Most writes do, and the rest need not be decoded again."""
        old, before = entry.obj, entry.manifest
        if status == before.get("status"):
            return
        version = str(next(self._versions))
        meta = replace(old.metadata, resource_version=version)
        decoded: Any = _decode(type(old), {"status": status})
        entry.obj = replace(old, metadata=meta, status=decoded.status)
        entry.manifest = {
            **before,
            "metadata": {**before["metadata"], "resourceVersion": version},
            "status": status,
        }
        self._notify(entry)

    def patch(self, entry: Entry[Kind], patch: Manifest) -> None:
        self.update(entry, merged(entry.manifest, patch))

    def delete(self, entry: Entry[Kind], *, foreground: bool = False, force: bool = False) -> None:
        """Delete an object once it has no finalizers.

        A running pod also gets its grace period, which the kubelet ends, unless `force` is set.
        """
        obj, meta = entry.obj, entry.obj.metadata
        if entry.gone:
            return
        dependents = self._dependents.get(meta.uid)
        if meta.deletion_timestamp is not None:
            if not force:
                return
            if meta.deletion_grace_period_seconds:
                self._mark_deleted(entry, 0)
        elif isinstance(obj, Pod) and obj.spec.node_name and not obj.finished:
            grace = 0 if force else max(obj.spec.termination_grace_period_seconds, 0)
            self._mark_deleted(entry, grace)
        elif foreground and dependents:
            self._mark_deleted(entry, 0)
            self._awaiting_dependents.add(meta.uid)
            for dependent in list(dependents.values()):
                self.delete(dependent, foreground=True)
        elif meta.finalizers:
            self._mark_deleted(entry, 0)
        else:
            self.remove(entry)
        self._finish_deletion(entry)

    def remove(self, entry: Entry[Kind]) -> None:
        """Remove an object now, whatever its finalizers, and garbage-collect its dependents."""
        if entry.gone:
            return
        obj, uid = entry.obj, entry.obj.metadata.uid
        entry.gone = True
        del self._tables[type(obj)][obj.key]
        del self._by_uid[uid]
        self._removed.add(uid)
        self._unlink(obj)
        self._notify(entry)
        for dependent in list(self._dependents.get(uid, {}).values()):
            self._collect_if_orphaned(dependent)
        for owner in obj.metadata.owner_references:
            waiting = owner.uid in self._awaiting_dependents and owner.uid in self._by_uid
            if waiting and owner.uid not in self._dependents:
                self._awaiting_dependents.remove(owner.uid)
                self._finish_deletion(self._by_uid[owner.uid])

    def _inherited_rank(self, owners: list[Manifest]) -> int:
        for owner in owners:
            if known := self._by_uid.get(owner.get("uid", "")):
                return known.rank
        return self.next_rank()

    def _mark_deleted(self, entry: Entry[Kind], grace: int) -> None:
        deadline = timestamp(self._clock.now + grace)
        fields = {"deletionTimestamp": deadline, "deletionGracePeriodSeconds": grace}
        if entry.obj.metadata.deletion_timestamp is None:
            fields["generation"] = entry.obj.metadata.generation + 1
        self.patch(entry, {"metadata": fields})

    def _finish_deletion(self, entry: Entry[Any]) -> None:
        meta = entry.obj.metadata
        waits = meta.finalizers or meta.deletion_grace_period_seconds
        if meta.deletion_timestamp and not waits and meta.uid not in self._awaiting_dependents:
            self.remove(entry)

    def _collect_if_orphaned(self, entry: Entry[Any]) -> None:
        # An owner that never existed here does not count as deleted: a dump may lack its kind.
        for owner in entry.obj.metadata.owner_references:
            if owner.uid not in self._removed and owner.uid not in self._awaiting_dependents:
                return
        self._clock.soon(partial(self.delete, entry))

    def _link(self, entry: Entry[Any]) -> None:
        meta = entry.obj.metadata
        for owner in meta.owner_references:
            self._dependents.setdefault(owner.uid, {})[meta.uid] = entry

    def _unlink(self, obj: Object) -> None:
        for owner in obj.metadata.owner_references:
            siblings = self._dependents.get(owner.uid, {})
            siblings.pop(obj.metadata.uid, None)
            if not siblings:
                self._dependents.pop(owner.uid, None)

    def _notify(self, entry: Entry[Any]) -> None:
        for watcher in self._watchers[type(entry.obj)]:
            watcher(entry)


def describe(ref: Ref) -> str:
    return f"{ref.kind.resource.kind} {ref.key}"


def _decode_changes(old: Kind, before: Manifest, manifest: Manifest) -> Kind:
    """Decode a new version, which shares the old one's spec and status if they are the same."""
    changed, kept = dict(manifest), {}
    for part in ("spec", "status"):
        if part in changed and changed[part] == before.get(part) and hasattr(old, part):
            kept[part] = getattr(old, part)
            del changed[part]
    return replace(_decode(type(old), changed), **kept)


def _decode(kind: type[Kind], manifest: Manifest) -> Kind:
    try:
        return decode_as(kind, manifest)
    except InputError as error:
        raise RefusedError(Failure.DENIED, str(error)) from None
