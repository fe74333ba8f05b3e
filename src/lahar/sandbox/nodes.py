"""The nodes of a sandbox: alike and made up, or read from a file."""

from pathlib import Path
from typing import NamedTuple

from lahar.api.core import Node
from lahar.api.errors import InputError
from lahar.api.meta import Manifest
from lahar.sandbox.setup import gpu_classes, gpu_node, gpu_slice
from lahar.sim.apiserver.defaults import node_defaults
from lahar.sim.inputs.files import Input, read_objects

MOST_NODES = 100_000


class Fleet(NamedTuple):
    nodes: list[Manifest]
    devices: list[Manifest]
    """The objects of Dynamic Resource Allocation that publish their GPUs."""


def alike(count: int, gpus: int, *, dra: bool) -> Fleet:
    nodes = [gpu_node(index, 0 if dra else gpus) for index in range(count)]
    slices = [gpu_slice(index, gpus) for index in range(count) if dra]
    return Fleet(nodes, [*gpu_classes(), *slices] if dra else [])


def read_nodes(path: str | Path) -> tuple[Fleet, list[str]]:
    """The Nodes in a file, as `lahar simulate` reads them, and warnings of what is left out."""
    inputs = read_objects([path])
    nodes: dict[str, Input] = {}
    for each in inputs.objects:
        if each.kind is Node and nodes.setdefault(each.ref.name, each) is not each:
            raise InputError(f"{each.place}: it is also at {nodes[each.ref.name].source}")
    if not 0 < len(nodes) <= MOST_NODES:
        raise InputError(f"{path}: it has {len(nodes):,} Nodes, and needs 1 to {MOST_NODES:,}")
    warnings = inputs.warnings
    if others := sorted({each.kind.resource.kind for each in inputs.objects} - {"Node"}):
        warnings.append(f"{path}: only Nodes are taken; use kubectl for {', '.join(others)}")
    if timed := [name for name, each in nodes.items() if each.submit_at or each.delete_at]:
        warnings.append(f"{path}: {len(timed)} Nodes have times to come or go, which are not used")
    return Fleet([_as_new(each.manifest) for each in nodes.values()], []), warnings


def _as_new(node: Manifest) -> Manifest:
    """Without what tied it to the cluster that it may have come from."""
    kept = ("name", "labels", "annotations")
    metadata = {key: value for key, value in node["metadata"].items() if key in kept}
    return node_defaults(node | {"metadata": metadata})
