"""When a job stood in line: before its start, and again whenever it had lost its pods."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter

from lahar.api.batch import Job
from lahar.api.meta import seconds
from lahar.api.scheduling import PodGroup
from lahar.api.templates import gang_size
from lahar.sim.history import Life, PodRun

Span = tuple[float, float]
"""From and until when; infinity if it lasts."""


def waits_in_line(head: Life, pods: Sequence[Life], runs: Sequence[PodRun]) -> list[Span]:
    """`head` is the Job, PodGroup or pod that stands for the job."""
    obj = head.entry.obj
    submitted, ended = seconds(obj.metadata.creation_timestamp), _or_never(head.end)
    if not runs:
        if type(obj) is PodGroup and pods:
            ended = min(ended, max(_or_never(pod.end) for pod in pods))
        return merged([(submitted, ended)])
    started = min(run.start for run in runs)
    waits = [(submitted, started)]
    if type(obj) is Job:
        # Its pods do not exist until it is admitted, so it is in line without them.
        if len(runs) > 1 or runs[0].outcome not in ("succeeded", "running") or head.end is None:
            wanted = _between(head.pauses, started, _last_need(runs, ended))
            waits += _overlap(_shortfalls(runs, gang_size(obj)), wanted)
    elif len(pods) > 1:
        starts = {run.pod: run.start for run in runs}
        pending = (
            (
                seconds(pod.entry.obj.metadata.creation_timestamp),
                starts.get(pod.entry, _or_never(pod.end)),
            )
            for pod in pods
        )
        minimum = obj.spec.min_member if type(obj) is PodGroup else 1
        waits += _overlap(_shortfalls(runs, minimum), merged(pending))
    return merged(waits)


def merged(spans: Iterable[Span]) -> list[Span]:
    """In order, with those that touch joined and the empty ones left out."""
    joined: list[Span] = []
    for start, end in sorted(span for span in spans if span[0] < span[1]):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(joined[-1][1], end)
        else:
            joined.append((start, end))
    return joined


def _shortfalls(runs: Sequence[PodRun], minimum: int) -> Iterator[Span]:
    """When none of its pods ran, or a loss had left it with fewer than its minimum."""
    changes = [(run.start, 1, 0, False) for run in runs]
    for run in runs:
        if run.end is not None:
            kept = run.lost_at is None or run.lost_at > run.end
            changes.append((run.end, -1, int(kept), not kept))
            if kept and run.lost_at is not None:
                changes.append((run.lost_at, 0, -1, True))
    running = done = most = 0
    since, broken = None, False
    for time, instant in groupby(sorted(changes), itemgetter(0)):
        for _, started, ended, lost in instant:
            running, done, broken = running + started, done + ended, broken or lost
        # The members that ended before a dump was taken have no runs.
        most = max(most, running + done)
        broken = broken and running + done < min(minimum, most)
        if broken or not running:
            since = time if since is None else since
        elif since is not None:
            yield since, time
            since = None
    if since is not None:
        yield since, math.inf


def _last_need(runs: Sequence[PodRun], ended: float) -> float:
    """A Job whose last pod ended by itself was only waiting to be called finished."""
    last = max(runs, key=lambda run: _or_never(run.end))
    by_itself = last.lost_at is None and last.outcome in ("succeeded", "failed")
    return min(_or_never(last.end), ended) if by_itself and ended < math.inf else ended


def _between(pauses: Iterable[Span], start: float, end: float) -> Iterator[Span]:
    for paused, resumed in pauses:
        yield start, min(paused, end)
        start = max(start, resumed)
    yield start, end


def _overlap(first: Iterable[Span], second: Iterable[Span]) -> Iterator[Span]:
    """Both must be in order."""
    ones, others = iter(first), iter(second)
    one, other = next(ones, None), next(others, None)
    while one and other:
        yield max(one[0], other[0]), min(one[1], other[1])
        if one[1] < other[1]:
            one = next(ones, None)
        else:
            other = next(others, None)


def _or_never(moment: float | None) -> float:
    return math.inf if moment is None else moment
