"""Helpers that the controllers share: owner references, writes, merge patches and an index."""

import hashlib
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from lahar.api.keys import USER
from lahar.api.meta import Manifest, Object, Ref
from lahar.api.writes import Create, Patch
from lahar.controllers.workqueue import Expectation, WorkQueue

T = TypeVar("T")


def owned_by(owner: Object, *, blocking: bool = True) -> list[Manifest]:
    """`ownerReferences` that have the garbage collector delete an object with `owner`."""
    reference = {
        "apiVersion": owner.resource.api_version,
        "kind": owner.resource.kind,
        "name": owner.metadata.name,
        "uid": owner.metadata.uid,
        "controller": True,
    }
    return [reference | {"blockOwnerDeletion": True} if blocking else reference]


def owner_uid(obj: Object, kind: type[Object]) -> str | None:
    """The uid of the object that controls `obj`, if that is of this kind."""
    resource = kind.resource
    for owner in obj.metadata.owner_references:
        if owner.controller and owner.kind == resource.kind:
            return owner.uid if owner.api_version == resource.api_version else None
    return None


def creation(target: Ref, metadata: Manifest, body: Manifest) -> Create:
    """Return the write that creates `target`. Empty metadata fields are left out."""
    resource = target.kind.resource
    metadata = {key: value for key, value in metadata.items() if value}
    metadata["name"] = target.name
    if resource.namespaced:
        metadata["namespace"] = target.namespace
    header = {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata}
    return Create(target, header | body)


def send_patch(
    workqueue: WorkQueue,
    obj: Object,
    patch: Manifest,
    *,
    conditional: bool = True,
    on_done: Callable[[Expectation], None] | None = None,
) -> bool:
    """Patch `obj` or its status; if `conditional`, only at the resourceVersion that was seen."""
    ref, version = obj.ref, obj.metadata.resource_version
    if conditional:
        patch = patch | {"metadata": {**patch.get("metadata", {}), "resourceVersion": version}}
    write = Patch(ref, patch, status="status" in patch)
    return workqueue.send(write, ref, resource_version=version, on_done=on_done)


def merge_patch(old: Manifest, new: Manifest) -> Manifest:
    """The merge patch that turns `old` into `new`."""
    patch: Manifest = {key: None for key in old if key not in new}
    for key, value in new.items():
        before = old.get(key)
        if before != value:
            nested = isinstance(before, dict) and isinstance(value, dict)
            patch[key] = merge_patch(old[key], value) if nested else value
    return patch


def suffix(seed: str, length: int) -> str:
    """Return a name suffix hashed from `seed`, so a retry or a new leader picks the same name."""
    return hashlib.sha256(seed.encode()).hexdigest()[:length]


class Index(Generic[T]):
    """A two-level map, key to name to value, in insertion order. Empty keys take no memory."""

    def __init__(self) -> None:
        self._members: dict[str, dict[str, T]] = {}

    def __getitem__(self, key: str) -> dict[str, T]:
        return self._members.get(key) or {}

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def put(self, key: str, name: str, member: T) -> None:
        self._members.setdefault(key, {})[name] = member

    def drop(self, key: str, name: str) -> None:
        members = self._members.get(key)
        if members is not None:
            members.pop(name, None)
            if not members:
                del self._members[key]


def with_user(owner: Object, annotations: dict[str, str] | None) -> dict[str, str]:
    """The annotations, with the user who created `owner` in place of any that they name."""
    user = owner.metadata.annotations.get(USER)
    others = {key: value for key, value in (annotations or {}).items() if key != USER}
    return others | {USER: user} if user else others
