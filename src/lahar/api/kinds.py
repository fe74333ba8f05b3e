"""The kinds that Lahar knows, and the decoding of manifests into typed objects."""

from typing import TypeVar

import msgspec

from lahar.api import (
    batch,
    bus,
    core,
    cron,
    devices,
    flow,
    numa,
    pod,
    reservation,
    scheduling,
    storage,
)
from lahar.api.errors import InputError
from lahar.api.meta import Manifest, Object

Kind = TypeVar("Kind", bound=Object)


def group_of(api_version: str) -> str:
    """The API group in an `apiVersion`; the core group is the empty string."""
    return api_version.rpartition("/")[0]


KINDS: dict[tuple[str, str], type[Object]] = {
    (group_of(kind.resource.api_version), kind.resource.kind): kind
    for module in (
        batch,
        bus,
        core,
        cron,
        devices,
        flow,
        numa,
        pod,
        reservation,
        scheduling,
        storage,
    )
    for kind in vars(module).values()
    if isinstance(kind, type) and issubclass(kind, Object) and kind is not Object
}
"""By API group and kind: `Job` alone is ambiguous."""


def find_kind(api_version: str, kind: str) -> type[Object] | None:
    return KINDS.get((group_of(api_version), kind))


def decode(manifest: Manifest) -> Object:
    """Decode a manifest into the type that its `apiVersion` and `kind` name."""
    api_version, name = str(manifest.get("apiVersion")), str(manifest.get("kind"))
    kind = find_kind(api_version, name)
    if kind is None:
        raise InputError(f"{name} of {api_version} is not a kind that Lahar knows")
    return decode_as(kind, manifest)


def decode_as(kind: type[Kind], manifest: Manifest) -> Kind:
    try:
        return msgspec.convert(manifest, kind)
    except msgspec.ValidationError as error:
        cause, _, field = str(error).partition(" - at `$.")
        raise InputError(f"{field.rstrip('`')}: {cause}" if field else cause) from None
