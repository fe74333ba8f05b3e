"""Orders names, and shortens them so that they can still be told apart."""

import re
from collections.abc import Callable, Sequence
from itertools import takewhile

WIDTH = 20


def natural(name: str) -> list[tuple[int, str]]:
    """A key by which n2 comes before n10."""
    parts = re.split(r"([0-9]+)", name)
    return [(len(part) if index % 2 else 0, part) for index, part in enumerate(parts)]


def short_names(names: Sequence[str]) -> list[str]:
    """Node names in at most `WIDTH` characters, by the first way that leaves them distinct."""
    head = _shared_start(names)
    tail = _shared_start([name[head:][::-1] for name in names])
    half = WIDTH // 2
    ways: list[Callable[[str], str]] = [
        _host,
        lambda name: "…" + _host(name)[1 - WIDTH :],
        lambda name: name[: WIDTH - 1] + "…",
        lambda name: f"…{name[head : len(name) - tail]}…",
        lambda name: f"…{name[head:][: half - 2]}…{_host(name)[-half:]}",
    ]
    for way in ways:
        short = [name if len(name) <= WIDTH else way(name) for name in names]
        if len(set(short)) == len(short) and all(len(each) <= WIDTH for each in short):
            return short
    return list(names)


def _shared_start(names: Sequence[str]) -> int:
    """How many letters they all begin with."""
    columns = zip(*names, strict=False)
    return sum(1 for _ in takewhile(lambda letters: len(set(letters)) == 1, columns))


def _host(name: str) -> str:
    """Without its domain, unless it begins with an IP address."""
    return re.split(r"\.(?![0-9])", name, maxsplit=1)[0]
