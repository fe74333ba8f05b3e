"""What happened to each job, step by step: its waits and why, its runs, and the work it lost."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Literal, TypeVar

import msgspec

from lahar.api.quantity import gpus_in
from lahar.pages.report.labels import natural
from lahar.sim.results.recording import Kept, Recording
from lahar.sim.results.results import JobEnding, JobRow, Run, Wait, title_of
from lahar.sim.results.wait_reasons import WaitReason
from lahar.sim.results.waiting import merged

T = TypeVar("T")

_EARLIER = "it was waiting already when the snapshot was taken"
_UNSEEN = "the scheduler had nothing to place: its pods or its PodGroup did not exist"


class Step(msgspec.Struct, rename="camel", omit_defaults=True, gc=False):
    kind: Literal["wait", "hold", "eviction", "run", "loss"]
    """For `hold` and `eviction`, room is kept for the job while pods end, or are evicted."""
    start: float
    end: float | None = None
    """None if it lasts to the end of the run."""
    reasons: list[WaitReason] = []
    pods: int = 0
    nodes: list[str] = []
    outcomes: dict[str, int] = {}
    """How many of the pods ended in each way."""
    cause: str = ""
    hours: float = 0.0
    """GPU-hours that were lost."""
    to: int | None = None
    """The index of the job that they were lost to."""


class Story(msgspec.Struct, rename="camel", gc=False):
    """Figures are rounded as the command line prints them."""

    title: str
    queue: str
    pods: int
    gpus: int
    submitted: float
    finished: float | None
    outcome: JobEnding
    wait: int
    evictions: int
    lost: float
    reason: str | None
    """Why it waits at the end, in full."""
    steps: list[Step]


class JobIndex:
    """Finds a job's index by its name. A job may take the name of one that went before it."""

    def __init__(self, jobs: Sequence[JobRow]) -> None:
        self._jobs = jobs
        self._by_name = _grouped(range(len(jobs)), lambda index: jobs[index].job)

    def at(self, name: str | None, time: float) -> int | None:
        if (same_name := self._by_name.get(name)) is None:
            return None
        submitted = bisect_right(same_name, time, key=lambda index: self._jobs[index].submitted)
        return same_name[max(submitted - 1, 0)]


def stories(recording: Recording) -> list[Story]:
    """In the order of the report's jobs."""
    report, index = recording.report, JobIndex(recording.report.jobs)
    runs = _grouped(report.runs, attrgetter("job_index"))
    kept = _grouped(recording.kept, lambda each: index.at(each.job, each.start))
    told = []
    for number, job in enumerate(report.jobs):
        steps = [
            *(_wait(job, wait, recording) for wait in job.waits),
            *_kept_room(kept.get(number, []), report.summary.end),
            *_runs(runs.get(number, [])),
            *_losses(runs.get(number, []), index),
        ]
        story = Story(
            *(title_of(job), job.queue, job.pods, job.gpus),
            *(job.submitted, job.finished, job.outcome),
            wait=round(job.wait),
            evictions=job.evictions,
            lost=round(job.gpu_hours_lost, 1),
            reason=job.reason,
            steps=sorted(steps, key=lambda step: (step.start, step.kind != "loss")),
        )
        told.append(story)
    return told


def _wait(job: JobRow, wait: Wait, recording: Recording) -> Step:
    """Its reasons add up to its length."""
    end = recording.report.summary.end if wait.end is None else wait.end
    reasons = recording.reasons.between(job.job, wait.start, end)
    if wait.start < 0:
        reasons.insert(0, WaitReason(wait.start, min(end, 0) - wait.start, "earlier", _EARLIER))
    unseen = round(end - wait.start - sum(each.seconds for each in reasons), 3)
    if unseen >= 1 or not reasons:
        stuck = job.reason if wait.end is None and not reasons else None
        reasons.append(WaitReason(wait.start, unseen, "unseen", stuck or _UNSEEN))
    rounded = [each._replace(seconds=round(each.seconds)) for each in reasons]
    return Step("wait", wait.start, wait.end, reasons=rounded)


def _kept_room(kept: Sequence[Kept], end: float) -> Iterator[Step]:
    """One step for each stretch of time in which some room is kept, wherever it moves."""
    for same in _grouped(kept, attrgetter("purpose")).values():
        starts = [each.start for each in same]
        for start, until in merged((k.start, end if k.end is None else k.end) for k in same):
            during = same[bisect_left(starts, start) : bisect_left(starts, until)]
            yield Step(same[0].purpose, start, until, nodes=_nodes(during))


def _runs(runs: Sequence[Run]) -> Iterator[Step]:
    for together in _grouped(runs, attrgetter("start")).values():
        ends = [run.end for run in together if run.end is not None]
        yield Step(
            "run",
            together[0].start,
            max(ends) if len(ends) == len(together) else None,
            pods=len(together),
            nodes=_nodes(together),
            outcomes=dict(Counter(run.outcome for run in together)),
        )


def _losses(runs: Sequence[Run], index: JobIndex) -> Iterator[Step]:
    lost = [(run.lost_at, run) for run in runs if run.lost_at is not None]
    lost.sort(key=lambda each: (each[0], each[1].outcome != "evicted"))
    for together in _grouped(lost, lambda each: (each[0], each[1].cause)).values():
        time, first = together[0]
        pods = [run for _, run in together]

        seconds = (
            gpus_in(r.requests) * ((time if r.end is None else r.end) - r.start) for r in pods
        )
        yield Step(
            "loss",
            time,
            time,
            pods=len(pods),
            nodes=_nodes(pods),
            outcomes=dict(Counter(run.outcome for run in pods)),
            cause=first.cause or "",
            hours=round(sum(seconds) / 3600, 1),
            to=index.at(first.evicted_for, time),
        )


def _nodes(places: Iterable[Run | Kept]) -> list[str]:
    return sorted({each.node for each in places}, key=natural)


def _grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> dict[Hashable, list[T]]:
    groups: dict[Hashable, list[T]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups
