"""Sets of pod indexes as the bits of an integer, so that set operations need no loop over pods."""

import re
from collections.abc import Iterator

from lahar.api.templates import MAX_REPLICAS

Indexes = int


def span(first: int, stop: int) -> Indexes:
    """Return the indexes from `first` up to, but not including, `stop`."""
    first, stop = max(first, 0), min(stop, MAX_REPLICAS)
    return (1 << stop) - (1 << first) if first < stop else 0


def ascending(indexes: Indexes) -> Iterator[int]:
    while indexes:
        lowest = indexes & -indexes
        yield lowest.bit_length() - 1
        indexes ^= lowest


def to_text(indexes: Indexes) -> str:
    """Format as ranges, such as `0-3,7`."""
    runs = (run.span() for run in re.finditer("1+", f"{indexes:b}"[::-1]))
    return ",".join(f"{a}" if b == a + 1 else f"{a}-{b - 1}" for a, b in runs)


def from_text(text: str) -> Indexes:
    indexes = 0
    for first, last in re.findall("([0-9]{1,6})(?:-([0-9]{1,6}))?", text):
        indexes |= span(int(first), int(last or first) + 1)
    return indexes
