"""What is kept of one run. The measures of several parts of a history add up."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

from msgspec.structs import astuple

from lahar.api.quantity import CPU, Resources, gpus_in
from lahar.sim.inputs.files import Inputs
from lahar.sim.results.report import node_sizes, report
from lahar.sim.results.results import SIZES, JobRow, Row, Run
from lahar.sim.results.summary import offered_until, size_of
from lahar.sim.results.waiting import Span, merged
from lahar.sim.simulation import Simulation
from lahar.tuning.workload import priority_class_of

ALL = "all jobs"
_SHORTEST_RUN = 10.0
"""To the bounded slowdown, a shorter run counts as this long."""
_MOST_PRIORITIES = 8
"""A log with more has a priority for each job, and not classes of jobs."""

_Holding = tuple[float, float, Resources]


class Group(Row):
    """The jobs of one queue, priority class or size."""

    jobs: int = 0
    completed: int = 0
    failed: int = 0
    waiting: int = 0
    """Those that are still in line when nothing more happens."""
    total_wait: float = 0.0
    """Of the others."""


class Use(Row):
    """Amounts of one resource, times seconds."""

    offered: float
    used: float
    """Like `offered`, only while the part's jobs arrive. Work that was lost is left out."""
    run: float
    """All that the part's jobs ran."""
    lost: float


class Measures(Row):
    groups: dict[str, Group]
    submitted: list[float]
    waits: list[float]
    """In the order of `submitted`. The jobs that are still waiting are in neither."""
    ended: int
    """The jobs that completed or failed, which are those that have a slowdown."""
    total_slowdown: float
    gpus: Use
    cpus: Use


_Totals = TypeVar("_Totals", Group, Use)


def measure(simulation: Simulation, start: float, end: float, last_arrival: float) -> Measures:
    """Measure the jobs that were submitted from `start` until before `end`."""
    result = report(simulation)
    jobs = {index: job for index, job in enumerate(result.jobs) if start <= job.submitted < end}
    runs: dict[int, list[Run]] = defaultdict(list)
    for run in result.runs:
        runs[run.job_index].append(run)
    members: dict[str, list[JobRow]] = defaultdict(list, {ALL: []})
    classes = _priority_classes(simulation.inputs)
    for job in jobs.values():
        for name in _group_names(job, classes):
            members[name].append(job)
    served = [job for job in jobs.values() if job.outcome != "waiting"]
    slowdowns = [
        _slowdown(job, runs[index])
        for index, job in jobs.items()
        if job.outcome in ("completed", "failed", "evicted") and index in runs
    ]
    own = [run for index in jobs for run in runs[index]]
    arrivals, whole = (max(start, 0), last_arrival), (0, result.summary.end)
    offered = offered_until(node_sizes(simulation), math.inf)

    def use(amount: Callable[[Resources], float]) -> Use:
        return Use(
            offered=_integral(offered, amount, arrivals),
            used=_integral(_held(result.runs, lost=False), amount, arrivals),
            run=_integral(_held(own, lost=False) + _held(own, lost=True), amount, whole),
            lost=_integral(_held(own, lost=True), amount, whole),
        )

    return Measures(
        groups={name: _group(each) for name, each in members.items()},
        submitted=[job.submitted for job in served],
        waits=[job.wait for job in served],
        ended=len(slowdowns),
        total_slowdown=math.fsum(slowdowns),
        gpus=use(gpus_in),
        cpus=use(lambda amounts: amounts.get(CPU, 0) / 1000),
    )


def combined(parts: Sequence[Measures]) -> Measures:
    names = dict.fromkeys(name for part in parts for name in part.groups)
    return Measures(
        groups={name: _sum([part.groups.get(name, Group()) for part in parts]) for name in names},
        submitted=[each for part in parts for each in part.submitted],
        waits=[each for part in parts for each in part.waits],
        ended=sum(part.ended for part in parts),
        total_slowdown=math.fsum(part.total_slowdown for part in parts),
        gpus=_sum([part.gpus for part in parts]),
        cpus=_sum([part.cpus for part in parts]),
    )


def _sum(rows: Sequence[_Totals]) -> _Totals:
    return type(rows[0])(*map(sum, zip(*map(astuple, rows), strict=True)))


def _priority_classes(inputs: Inputs) -> dict[str, str]:
    classes = {each.ref.key: name for each in inputs.objects if (name := priority_class_of(each))}
    return classes if len(set(classes.values())) <= _MOST_PRIORITIES else {}


def _group_names(job: JobRow, classes: Mapping[str, str]) -> Iterator[str]:
    yield from (ALL, f"queue {job.queue}", f"size {SIZES[size_of(job)]}")
    if job.job in classes:
        yield f"priority class {classes[job.job]}"


def _group(jobs: Sequence[JobRow]) -> Group:
    return Group(
        jobs=len(jobs),
        completed=sum(job.outcome == "completed" for job in jobs),
        failed=sum(job.outcome in ("failed", "evicted") for job in jobs),
        waiting=sum(job.outcome == "waiting" for job in jobs),
        total_wait=math.fsum(job.wait for job in jobs if job.outcome != "waiting"),
    )


def _slowdown(job: JobRow, runs: Sequence[Run]) -> float:
    """The time from its submission to its end, over what it would have taken undisturbed."""
    assert job.finished is not None
    spans = [(run.start, job.finished if run.end is None else run.end) for run in runs]
    lost = merged(span for span, run in zip(spans, runs, strict=True) if run.lost_at is not None)
    turnaround = job.finished - job.submitted
    undisturbed = turnaround - job.wait - sum(end - start for start, end in lost)
    return max(1, turnaround / max(undisturbed, _SHORTEST_RUN, *(b - a for a, b in spans)))


def _held(runs: Sequence[Run], *, lost: bool) -> list[_Holding]:
    return [
        (run.start, math.inf if run.end is None else run.end, run.requests)
        for run in runs
        if (run.lost_at is not None) == lost
    ]


def _integral(
    holdings: Sequence[_Holding], amount: Callable[[Resources], float], during: Span
) -> float:
    first, last = during
    return math.fsum(
        amount(amounts) * max(min(end, last) - max(start, first), 0)
        for start, end, amounts in holdings
    )
