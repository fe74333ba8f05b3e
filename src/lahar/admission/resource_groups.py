"""Reads `volcano-admission.conf`, whose resource groups steer pods to their own nodes."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from lahar.admission import fields
from lahar.api.documents import parse_config_file
from lahar.api.errors import InputError, at
from lahar.api.meta import Manifest, Model
from lahar.api.pod import Affinity, Toleration

ADMISSION_CONF = "volcano-admission.conf"
RESOURCE_GROUP = "volcano.sh/resource-group"


class _Match(Model, frozen=True, forbid_unknown_fields=True):
    key: str = ""
    value: tuple[str, ...] | None = None


class _Entry(Model, frozen=True, forbid_unknown_fields=True):
    resource_group: str = ""
    object: _Match | None = None
    scheduler_name: str = ""
    labels: dict[str, str | bool | int] | None = None
    tolerations: tuple[Manifest, ...] | None = None
    affinity: str | Manifest | None = None


class _Document(Model, frozen=True, forbid_unknown_fields=True):
    resource_groups: tuple[_Entry, ...] | None = None


class ResourceGroup(NamedTuple):
    namespaces: frozenset[str]
    annotations: frozenset[tuple[str, str]]
    """A pod in one of the namespaces, or with one of these, belongs to the group."""
    scheduler_name: str
    node_selector: dict[str, str]
    tolerations: Sequence[Manifest]
    affinity: Manifest | None

    def has(self, namespace: str, annotations: Mapping[str, str]) -> bool:
        return namespace in self.namespaces or not self.annotations.isdisjoint(annotations.items())

    def applied_to(self, spec: Manifest) -> Manifest:
        own = spec.get("tolerations") or []
        changes = {
            "schedulerName": self.scheduler_name,
            "nodeSelector": (spec.get("nodeSelector") or {}) | self.node_selector,
            "tolerations": [*own, *(each for each in self.tolerations if each not in own)],
            "affinity": spec.get("affinity") or self.affinity,
        }
        return spec | {key: value for key, value in changes.items() if value}


def parse_resource_groups(text: str) -> list[ResourceGroup]:
    """Raises InputError if the text is invalid."""
    with at("it is not valid YAML"):
        document = parse_config_file(text)
    groups = []
    for index, entry in enumerate(fields.read("", document or {}, _Document).resource_groups or ()):
        with at(f"resourceGroups[{index}]"):
            groups.append(_group(entry))
    return groups


def _group(entry: _Entry) -> ResourceGroup:
    match = entry.object or _Match()
    fields.one_of("object.key", match.key, ("namespace", "annotation", ""))
    values, by_namespace = match.value or (), match.key == "namespace"
    annotations = set() if by_namespace else set(map(_annotation, values))
    if not match.key and entry.resource_group:
        annotations.add((RESOURCE_GROUP, entry.resource_group))
    fields.read("tolerations", list(entry.tolerations or ()), list[Toleration])
    labels = entry.labels or {}
    return ResourceGroup(
        frozenset(values if by_namespace else ()),
        frozenset(annotations),
        entry.scheduler_name,
        {key: str(v).lower() if isinstance(v, bool) else str(v) for key, v in labels.items()},
        entry.tolerations or (),
        _affinity(entry.affinity) if entry.affinity else None,
    )


def _annotation(text: str) -> tuple[str, str]:
    key, colon, value = text.partition(":")
    if not (colon and key.strip()):
        raise InputError(f"object.value: {fields.quoted(text)} is not of the form 'key: value'")
    return key.strip(), value.strip().strip("'\"")


def _affinity(given: str | Manifest) -> Manifest:
    try:
        affinity = (
            msgspec.json.decode(given, type=dict[str, Any]) if isinstance(given, str) else given
        )
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"affinity: it is not a JSON object: {error}") from None
    fields.read("affinity", affinity, Affinity)
    return affinity
