"""Checks of single fields. Each takes the field's path, to name it in the message."""

import re
from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import NoReturn, TypeVar

import msgspec

from lahar.api.duration import parse_duration
from lahar.api.errors import InputError
from lahar.api.keys import TIME_LIMIT
from lahar.api.meta import ObjectMeta
from lahar.api.quantity import Quantity, Resources, parse_resources
from lahar.api.scheduling import NetworkTopology
from lahar.api.selectors import LabelSelector

T = TypeVar("T")

_PART = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_DNS_LABEL = re.compile(_PART)
_DNS_NAME = re.compile(rf"{_PART}(\.{_PART})*")
_LABEL_VALUE = re.compile("[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_LETTERS = "lower-case letters, digits and '-', starting and ending with a letter or digit"


def deny(path: str, problem: str) -> NoReturn:
    raise InputError(f"{path}: {problem}")


def quoted(text: str) -> str:
    return repr(text if len(text) <= 80 else text[:80] + "...")


def read(path: str, data: object, shape: type[T]) -> T:
    """Convert `data` to the type `shape`, or deny it with the path of the bad field."""
    try:
        return msgspec.convert(data, shape)
    except msgspec.ValidationError as error:
        problem, _, inner = str(error).partition(" - at `$")
        deny((path + inner.rstrip("`")).lstrip("."), problem)


def one_of(path: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        deny(path, f"{quoted(value)} is not one of {', '.join(filter(None, choices))}")


def within(path: str, value: int | None, least: int = 0, most: int = 2**31 - 1) -> None:
    if value is not None and not least <= value <= most:
        deny(path, f"{value} is below {least}" if value < least else f"{value} is above {most}")


def distinct(path: str, what: str, names: Iterable[str]) -> None:
    seen = set()
    for name in names:
        if name in seen:
            deny(path, f"duplicate {what} {quoted(name)}")
        seen.add(name)


def dns_label(path: str, name: str) -> None:
    if len(name) > 63 or not _DNS_LABEL.fullmatch(name):
        deny(path, f"{quoted(name)} must be 1 to 63 {_LETTERS}")


def dns_name(path: str, name: str, longest: int = 253) -> None:
    if len(name) > longest:
        deny(path, f"{quoted(name)} has {len(name)} characters, and the limit is {longest}")
    if not _DNS_NAME.fullmatch(name):
        deny(path, f"{quoted(name)} must be {_LETTERS}")


def object_name(path: str, name: str) -> None:
    """Accept a DNS subdomain or, as Volcano does, a qualified name."""
    if not name:
        deny(path, "is empty")
    if not _is_label_key(name):
        dns_name(path, name)


def labels(path: str, pairs: Mapping[str, str]) -> None:
    for key, value in pairs.items():
        if not _is_label_key(key):
            deny(path, f"{quoted(key)} is not a label key such as app or example.com/team")
        if value and not _LABEL_VALUE.fullmatch(value):
            deny(f"{path}[{key}]", f"{quoted(value)} must be at most 63 letters, digits, - _ or .")


def duration(path: str, text: str) -> None:
    try:
        parse_duration(text)
    except InputError as error:
        deny(path, str(error))


def resources(path: str, quantities: Mapping[str, Quantity]) -> Resources:
    try:
        return parse_resources(quantities)
    except InputError as error:
        deny(path, str(error))


def selector(path: str, value: LabelSelector | None) -> None:
    try:
        if value is not None:
            value.compile()
    except InputError as error:
        deny(path, str(error))


def network_topology(path: str, topology: NetworkTopology | None) -> None:
    if topology is None:
        return
    one_of(f"{path}.mode", topology.mode, ("hard", "soft"))
    within(f"{path}.highestTierAllowed", topology.highest_tier_allowed)
    if topology.highest_tier_allowed is not None and topology.highest_tier_name:
        deny(path, "set highestTierAllowed or highestTierName, not both")


def lahar_annotations(path: str, metadata: ObjectMeta) -> None:
    for key, value in metadata.annotations.items():
        if key == TIME_LIMIT:
            duration(f"{path}.annotations[{key}]", value)
        elif key.startswith("lahar.") and _resembles_time_limit(key):
            deny(f"{path}.annotations", f"{quoted(key)} is unknown; did you mean {TIME_LIMIT}?")


def acyclic(path: str, what: str, needs: Mapping[str, Collection[str]]) -> None:
    """Deny unknown names and cycles in `needs`, which maps each name to its dependencies."""
    for name, others in needs.items():
        for other in others:
            if other not in needs:
                deny(path, f"{quoted(name)} depends on {quoted(other)}, which is not a {what} here")
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        deny(path, f"dependsOn forms a cycle: {' -> '.join(reversed(error.args[1]))}")


@lru_cache(maxsize=1024)
def _is_label_key(key: str) -> bool:
    prefix, slash, name = key.rpartition("/")
    if slash and (len(prefix) > 253 or not _DNS_NAME.fullmatch(prefix)):
        return False
    return _LABEL_VALUE.fullmatch(name) is not None


@lru_cache(maxsize=256)
def _resembles_time_limit(key: str) -> bool:
    # Other keys pass, so that an object annotated by a newer Lahar is still admitted.
    name, known = key.partition("/")[2], TIME_LIMIT.partition("/")[2]
    return bool(get_close_matches(name.lower(), [known], cutoff=0.8))
