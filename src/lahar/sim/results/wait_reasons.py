"""Why each job waited, from moment to moment.

Jobs that are alike share one record, so a reason that changes costs the same for one waiting job
as for thousands.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from lahar.cluster.model.job import Job
from lahar.scheduler.views.diagnosis import Detail
from lahar.scheduler.views.inspection import Alike, Inspection

_PERIODS_COMPARED = 32


class WaitReason(NamedTuple):
    """The part of a wait that had one cause."""

    since: float
    """When the cause first applied."""
    seconds: float
    cause: str
    message: str
    """Of the messages with that cause, one that stood long."""


@dataclass(slots=True)
class _Period:
    start: float
    message: str
    before: float
    """The length of all earlier periods with its cause."""
    end: float = math.inf


_ByCause = dict[str, list[_Period]]


@dataclass(slots=True)
class _Stay:
    """A job's time among one set of jobs that are alike."""

    periods: _ByCause
    start: float
    end: float = math.inf


class WaitReasons:
    def __init__(self) -> None:
        self.stays: dict[str, list[_Stay]] = {}
        """By the job's name."""

    def between(self, job: str, start: float, end: float) -> list[WaitReason]:
        """One for each cause, in order. They leave out any time that the scheduler did not see."""
        stays, found = self.stays.get(job, []), dict[str, list[WaitReason]]()
        for stay in (stays[index] for index in _indexes(stays, start, end)):
            for each in _reasons(stay.periods, max(start, stay.start), min(end, stay.end)):
                found.setdefault(each.cause, []).append(each)
        return sorted(
            max(parts, key=attrgetter("seconds"))._replace(
                since=parts[0].since, seconds=sum(each.seconds for each in parts)
            )
            for parts in found.values()
        )


@dataclass(slots=True)
class _Tracked:
    periods: _ByCause = field(default_factory=dict)
    current: _Period | None = None
    summary: Hashable = None
    jobs: list[Job] = field(default_factory=list)


class ReasonRecorder:
    def __init__(self) -> None:
        self.recorded = WaitReasons()
        self._tracked: dict[Hashable, _Tracked] = {}
        self._stays: dict[Job, _Stay] = {}

    def note(self, state: Inspection, now: float) -> None:
        before, self._tracked = self._tracked, {}
        for alike in state.waiting_alike():
            tracked = before.pop(alike.identity) if alike.identity in before else _Tracked()
            self._tracked[alike.identity] = tracked
            if tracked.jobs != alike.jobs:
                self._set_jobs(tracked, list(alike.jobs), now)
            if tracked.current is None or tracked.summary != alike.summary:
                _begin_period(tracked, alike, state, now)
        for tracked in before.values():
            self._set_jobs(tracked, [], now)

    def _set_jobs(self, tracked: _Tracked, jobs: list[Job], now: float) -> None:
        old, new = _differing(tracked.jobs, jobs)
        tracked.jobs = jobs
        for job in old - new:
            if self._stays[job].periods is tracked.periods:  # or it has just joined others
                self._stays.pop(job).end = now
        for job in new - old:
            if job in self._stays:
                self._stays[job].end = now
            self._stays[job] = _Stay(tracked.periods, now)
            self.recorded.stays.setdefault(job.name, []).append(self._stays[job])


def _differing(old: list[Job], new: list[Job]) -> tuple[set[Job], set[Job]]:
    """Both lists, less what they surely share. Most often the first job left, or a last came."""
    if new[: len(old)] == old:
        return set(), set(new[len(old) :])
    if (left := len(old) - len(new)) > 0 and old[left:] == new:
        return set(old[:left]), set()
    return set(old), set(new)


def _begin_period(tracked: _Tracked, alike: Alike, state: Inspection, now: float) -> None:
    if tracked.current:
        tracked.current.end = now
    tracked.summary, tracked.current = alike.summary, None
    if diagnosis := state.diagnosis(alike.jobs[0], Detail.BRIEF):
        periods = tracked.periods.setdefault(diagnosis.cause.value, [])
        before = periods[-1].before + periods[-1].end - periods[-1].start if periods else 0.0
        tracked.current = _Period(now, diagnosis.brief, before)
        periods.append(tracked.current)


def _reasons(by_cause: _ByCause, start: float, end: float) -> Iterator[WaitReason]:
    def length(period: _Period) -> float:
        return min(period.end, end) - max(period.start, start)

    for cause, periods in by_cause.items():
        if indexes := _indexes(periods, start, end):
            first, last = periods[indexes[0]], periods[indexes[-1]]
            seconds = last.before - first.before + min(last.end, end) - last.start
            seconds -= max(start - first.start, 0)
            compared = indexes[:: len(indexes) // _PERIODS_COMPARED + 1]
            longest = max((periods[index] for index in compared), key=length)
            if seconds > 0:
                yield WaitReason(max(first.start, start), seconds, cause, longest.message)


def _indexes(spans: list[_Period] | list[_Stay], start: float, end: float) -> range:
    """Of those that overlap the time from `start` to `end`."""
    first = bisect_right(spans, start, key=attrgetter("end"))
    return range(first, bisect_left(spans, end, key=attrgetter("start")))
