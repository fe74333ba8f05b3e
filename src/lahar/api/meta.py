"""What all API objects share.

The types declare only the fields that Lahar reads, and are never changed once decoded, so every
part of the program can share one instance.
"""

from datetime import UTC, datetime
from functools import lru_cache
from typing import Annotated, Any, ClassVar, NamedTuple

import msgspec

Manifest = dict[str, Any]
"""An object, or part of one, as plain JSON data with every field kept."""

Int64 = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
"""An integer in the API server's range, so that adding it to a float cannot overflow."""

LATEST = 253402300799
"""The end of the year 9999, the last second that RFC 3339 can write."""


class Model(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    """The base of all API types: immutable, with camelCase field names in JSON."""


class OwnerReference(Model, frozen=True):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False
    block_owner_deletion: bool = False


class ObjectMeta(Model, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    deletion_grace_period_seconds: Int64 = 0
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[OwnerReference, ...] = ()
    finalizers: tuple[str, ...] = ()

    @property
    def controller(self) -> OwnerReference | None:
        for owner in self.owner_references:
            if owner.controller:
                return owner
        return None

    def setting(self, key: str) -> str | None:
        """The annotation `key`, else the label: Volcano takes many settings from either."""
        return self.annotations.get(key, self.labels.get(key))


class Resource(NamedTuple):
    """The group, version, kind and plural name under which the API server serves a kind."""

    api_version: str
    kind: str
    plural: str
    namespaced: bool = True
    status_subresource: bool = True


class Object(Model, frozen=True):
    """An API object. Each kind is a subclass, and code passes the class to mean the kind."""

    resource: ClassVar[Resource]
    metadata: ObjectMeta = ObjectMeta()

    @property
    def key(self) -> str:
        meta = self.metadata
        return f"{meta.namespace}/{meta.name}" if meta.namespace else meta.name

    @property
    def ref(self) -> "Ref":
        meta = self.metadata
        return Ref(type(self), meta.namespace, meta.name, meta.uid)


class Ref(NamedTuple):
    """A reference to an object. With a `uid`, a write fails if the object has been recreated."""

    kind: type[Object]
    namespace: str
    name: str
    uid: str = ""

    @property
    def key(self) -> str:
        return key_of(self.namespace, self.name)


def key_of(namespace: str, name: str) -> str:
    return f"{namespace}/{name}" if namespace else name


def seconds(moment: datetime | None, default: float = 0.0) -> float:
    """A timestamp as Unix seconds, the unit of every `now` in Lahar."""
    return default if moment is None else moment.timestamp()


@lru_cache(maxsize=16)
def timestamp(now: float) -> str:
    """Format Unix seconds in RFC 3339, clamped to the years 1970 to 9999."""
    text: str = msgspec.to_builtins(datetime.fromtimestamp(min(max(now, 0), LATEST), UTC))
    return text
