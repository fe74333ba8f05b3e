"""Adds up a run's idle GPU-hours by their cause."""

from collections import defaultdict
from itertools import pairwise

import msgspec

from lahar.pages.report.stories import JobIndex
from lahar.sim.results.recording import Recording

_MOST_NAMED = 3
_NAME_A_JOB = ("held", "starting", "nodes")


class Part(msgspec.Struct):
    """What one job, queue or reservation accounts for."""

    name: str
    job: int | None
    hours: float


class Idle(msgspec.Struct):
    cause: str
    hours: float
    largest: list[Part]
    others: int
    """How many more parts there are."""


def idle_by_cause(recording: Recording) -> list[Idle]:
    """The greatest comes first."""
    end, index = recording.report.summary.end, JobIndex(recording.report.jobs)
    hours: dict[str, dict[tuple[str, int | None], float]] = defaultdict(lambda: defaultdict(float))
    changes = [each for each in recording.idleness if each[0] < end]
    for (since, idle), (until, _) in pairwise([*changes, (end, {})]):
        for why, gpus in idle.items():
            job = index.at(why.name, since) if why.cause in _NAME_A_JOB else None
            hours[why.cause][why.name, job] += gpus * (until - since) / 3600
    causes = []
    for cause, parts in hours.items():
        named = sorted((key for key in parts if key[0]), key=parts.__getitem__, reverse=True)
        largest = [Part(*key, round(parts[key], 1)) for key in named[:_MOST_NAMED]]
        causes.append(Idle(cause, round(sum(parts.values()), 1), largest, len(named[_MOST_NAMED:])))
    return sorted((each for each in causes if each.hours), key=lambda each: -each.hours)
