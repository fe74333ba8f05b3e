"""Plotly figures, as plain data."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any, NamedTuple

from lahar.sim.results.recording import Level
from lahar.sim.results.results import JobRow
from lahar.sim.results.summary import has_waited, waits_of

Figure = dict[str, Any]

QUOTA_LINES = {
    "deserved": {"color": "#1d2733", "dash": "dash"},
    "guarantee": {"color": "#2f7d4f", "dash": "dot"},
    "capability": {"color": "#d1342f", "dash": "solid"},
}
_MOST_POINTS = 600


class Unit(NamedTuple):
    seconds: float
    suffix: str

    @classmethod
    def for_length(cls, length: float) -> "Unit":
        units = (cls(86400, "d"), cls(3600, "h"), cls(60, "m"))
        return next((unit for unit in units if length >= 3 * unit.seconds), cls(1, "s"))


def usage_chart(levels: Sequence[tuple[float, Level]], end: float, colour: str) -> Figure:
    """One queue's use over time, against those of its quotas that it has."""
    unit = Unit.for_length(end)
    levels = [*levels, (end, levels[-1][1])]

    def steps(field: str, **line: object) -> Figure:
        points = [(time, getattr(level, field)) for time, level in levels]
        corners = [p for i, p in enumerate(points[:-1]) if not i or p[1] != points[i - 1][1]]
        corners.append(points[-1])
        return {
            "name": field,
            "x": [round(time / unit.seconds, 5) for time, _ in corners],
            "y": [value and round(value, 2) for _, value in corners],
            "mode": "lines",
            "line": {"shape": "hv", "width": 1.5, **line},
        }

    used = steps("used", color=colour) | {"fill": "tozeroy", "fillcolor": f"{colour}55"}
    quotas = [
        steps(field, **line)
        for field, line in QUOTA_LINES.items()
        if any(getattr(level, field) is not None for _, level in levels)
    ]
    layout = {
        "xaxis": {"ticksuffix": unit.suffix, "range": [0, end / unit.seconds]},
        "yaxis": {"rangemode": "tozero"},
        "height": 190,
    }
    return {"data": [used, *quotas], "layout": layout}


def waits_chart(groups: Mapping[str, tuple[Sequence[JobRow], str]]) -> Figure:
    """For each group and its colour, the share of jobs that waited no longer than each time.

    Jobs that never started count, so their group's curve stays short of 100%.
    """
    waits = {name: _waits(jobs) for name, (jobs, _) in groups.items()}
    longest = max([1.0, *(each[-1] for each, _ in waits.values() if each)]) * 1.04
    unit = Unit.for_length(longest)
    curves = []
    for name, (started, total) in waits.items():
        # Evenly spaced points draw the steep part of a curve; the longest waits draw its tail.
        stride = len(started) // _MOST_POINTS + 1
        points = sorted({0.0, *started[::stride], *started[-_MOST_POINTS // 4 :], longest})
        curve = {
            "name": escape(name, quote=False),  # Plotly reads tags in text
            "x": [round(wait / unit.seconds, 4) for wait in points],
            "y": [round(bisect_right(started, wait) / max(total, 1), 4) for wait in points],
            "mode": "lines",
            "line": {"shape": "hv", "width": 2, "color": groups[name][1]},
        }
        curves += [curve] if total else []
    layout = {
        "xaxis": {"ticksuffix": unit.suffix},
        "yaxis": {"tickformat": ".0%", "hoverformat": ".1%", "range": [0, 1.03]},
        "showlegend": True,
        "height": 230,
    }
    return {"data": curves, "layout": layout}


def _waits(jobs: Sequence[JobRow]) -> tuple[list[float], int]:
    started = sorted(job.wait for job in jobs if has_waited(job))
    return started, len(started) + waits_of(jobs).never_started
