"""Parses volcano-controller.conf, which configures the discovery of HyperNodes from labels."""

import re
from typing import Any, NamedTuple

import msgspec

from lahar.api.documents import parse_config_file
from lahar.api.errors import InputError
from lahar.api.meta import Model

MAX_LENGTH = 65536
_MAX_TYPE_LENGTH = 20


class Level(NamedTuple):
    """Nodes with the same value of `label` share a HyperNode of this tier."""

    label: str
    tier: int
    fabric: str


Chain = tuple[Level, ...]
"""The levels of one type of network, from tier 1 up."""


class _Label(Model, frozen=True):
    node_label: str


class _LabelSource(Model, frozen=True):
    network_topology_types: dict[str, tuple[_Label, ...]]


class _Source(Model, frozen=True):
    source: str
    enabled: bool = False
    config: Any = None


class _File(Model, frozen=True):
    network_topology_discovery: tuple[_Source, ...] | None = None


def parse_discovery(text: str) -> tuple[Chain, ...]:
    """Return one chain for each type of network, or none if discovery is off."""
    if len(text) > MAX_LENGTH:
        raise InputError(f"it is longer than the limit of {MAX_LENGTH} characters")
    document = parse_config_file(text) or {}
    if isinstance(document, str):  # as Volcano's chart writes controller_config_override
        raise InputError("it is one string, not a map; remove any | from its first line")
    try:
        sources = msgspec.convert(document, _File).network_topology_discovery
        enabled = [source for source in sources or () if source.enabled]
        if others := [source.source for source in enabled if source.source != "label"]:
            raise InputError(f"discovery source {others[0][:60]!r} is not supported; only label is")
        if not enabled:
            return ()
        types = msgspec.convert(enabled[0].config or {}, _LabelSource).network_topology_types
    except msgspec.ValidationError as error:
        raise InputError(f"networkTopologyDiscovery: {error}") from None
    return tuple(_chain(name, labels) for name, labels in types.items())


def _chain(name: str, labels: tuple[_Label, ...]) -> Chain:
    keys = [label.node_label for label in labels]
    place = f"networkTopologyTypes.{name[:60]}"
    fabric = re.sub("[^a-z0-9]+", "-", name.lower()).strip("-")
    if not fabric or len(name) > _MAX_TYPE_LENGTH:
        raise InputError(f"{place}: the name needs 1 to {_MAX_TYPE_LENGTH} letters or digits")
    if len(keys) < 2 or not all(keys) or len(set(keys)) < len(keys):
        raise InputError(
            f"{place}: list at least two different labels, from the widest to the node's own"
        )
    return tuple(Level(key, tier, fabric) for tier, key in enumerate(reversed(keys[:-1]), 1))
