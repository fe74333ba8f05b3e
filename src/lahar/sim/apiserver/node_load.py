"""Stands in for a metrics source: a Node's annotation `lahar.dev/load` gives its measured load."""

from collections.abc import Iterable
from contextlib import suppress

from lahar.api.core import Node
from lahar.api.errors import InputError
from lahar.api.node_usage import LOAD, Sample, parse_load


def samples_of(nodes: Iterable[Node]) -> dict[str, Sample]:
    samples = {}
    for node in nodes:
        if text := node.metadata.annotations.get(LOAD):
            with suppress(InputError):  # a file with a malformed one is refused when it is read
                samples[node.key] = parse_load(text)
    return samples
