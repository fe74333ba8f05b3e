"""The lines of the report's charts. Times are in seconds."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence

import msgspec

from lahar.sim.results.recording import Level
from lahar.sim.results.results import JobRow
from lahar.sim.results.summary import has_waited, waits_of

_QUOTAS = {
    "deserved": ("#1d2733", "dash"),
    "guarantee": ("#2f7d4f", "dot"),
    "capability": ("#d1342f", "solid"),
}
_MOST_POINTS = 600


class Line(msgspec.Struct):
    """It goes in steps: each y holds until the next x."""

    name: str
    colour: str
    x: list[float]
    y: list[float | None]
    dash: str = "solid"
    filled: bool = False


def usage_lines(levels: Sequence[tuple[float, Level]], end: float, colour: str) -> list[Line]:
    """One queue's use over time, and those of its quotas that it has."""
    levels = [*levels, (end, levels[-1][1])]

    def line(field: str, colour: str, dash: str = "solid") -> Line:
        points = [(time, getattr(level, field)) for time, level in levels]
        corners = [p for i, p in enumerate(points[:-1]) if not i or p[1] != points[i - 1][1]]
        corners.append(points[-1])
        x, y = [round(time) for time, _ in corners], [n and round(n, 2) for _, n in corners]
        return Line(field, colour, list(x), y, dash, filled=field == "used")

    quotas = (q for q in _QUOTAS if any(getattr(level, q) is not None for _, level in levels))
    return [line("used", colour), *(line(quota, *_QUOTAS[quota]) for quota in quotas)]


def wait_lines(groups: Mapping[str, tuple[Sequence[JobRow], str]]) -> list[Line]:
    """For each group and its colour, the share of jobs that waited no longer than each time.

    Jobs that never started count, so their group's curve stays short of 100%.
    """
    waits = {name: _waits(jobs) for name, (jobs, _) in groups.items()}
    longest = max([10.0, *(each[-1] for each, _ in waits.values() if each)]) * 1.04
    lines = []
    for name, (started, total) in waits.items():
        # Evenly spaced points draw the steep part of a curve; the longest waits draw its tail.
        stride = len(started) // _MOST_POINTS + 1
        points = sorted({0.0, *started[::stride], *started[-_MOST_POINTS // 4 :], longest})
        if total:
            shares = (round(bisect_right(started, wait) / total, 4) for wait in points)
            lines.append(Line(name, groups[name][1], points, list(shares)))
    return lines


def _waits(jobs: Sequence[JobRow]) -> tuple[list[float], int]:
    started = sorted(job.wait for job in jobs if has_waited(job))
    return started, len(started) + waits_of(jobs).never_started
