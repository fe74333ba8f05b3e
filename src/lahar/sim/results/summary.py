"""The figures by which one simulation is compared with another."""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, pairwise

from lahar.api.quantity import PODS, Resources
from lahar.sim.results.results import SMALL_JOB_GPUS, JobRow, Run, Summary, Waits, gpus_in

_Span = tuple[float, float]
_Holding = tuple[float, float, Resources]


def summarise(
    runs: Sequence[Run],
    jobs: Sequence[JobRow],
    sizes: Sequence[tuple[float, str, Resources]],
    idle_gpus: Sequence[tuple[float, int]],
    end: float,
) -> Summary:
    """`sizes` gives each node's size from a time on; it is empty once the node has gone.
    `idle_gpus` gives, from a time on, how many GPUs holds kept idle."""
    idle = pairwise([*(each for each in idle_gpus if each[0] < end), (end, 0)])
    idle_seconds = sum(gpus * (until - since) for (since, gpus), (until, _) in idle)
    held = [(run.start, _or(run.end, end), run.requests) for run in runs]
    offered = _offered(sizes, end)
    waiting = [(job.submitted, _or(job.started, _or(job.finished, end))) for job in jobs]
    queues: dict[str, list[JobRow]] = defaultdict(list)
    for job in jobs:
        queues[job.queue].append(job)
    evicted = [run for run in runs if run.outcome == "evicted"]
    return Summary(
        end=end,
        nodes=len({node for _, node, _ in sizes}),
        phases=dict(Counter(job.phase for job in jobs).most_common()),
        utilisation=_utilisation(held, offered, [(0.0, end)]),
        utilisation_while_waiting=_utilisation(held, offered, waiting),
        waits=waits_of(jobs),
        waits_by_queue={name: waits_of(queues[name]) for name in sorted(queues)},
        waits_by_size={
            "small": waits_of([job for job in jobs if job.gpus <= SMALL_JOB_GPUS]),
            "large": waits_of([job for job in jobs if job.gpus > SMALL_JOB_GPUS]),
        },
        evictions=len(evicted),
        gpu_hours=_gpu_hours(runs, 0.0, end),
        gpu_hours_lost=_gpu_hours(evicted, -math.inf, end),
        gpu_hours_idle_under_holds=round(idle_seconds / 3600, 3),
    )


def waits_of(jobs: Sequence[JobRow]) -> Waits:
    waits = sorted(
        round(job.started - job.submitted, 3)
        for job in jobs
        if job.started is not None and job.started >= 0
    )
    waiting = sum(job.started is None and job.finished is None for job in jobs)
    if not waits:
        return Waits(len(jobs), 0, waiting, None, None, None, None)

    def percentile(percent: int) -> float:
        return waits[math.ceil(len(waits) * percent / 100) - 1]

    mean = round(sum(waits) / len(waits), 3)
    return Waits(len(jobs), len(waits), waiting, mean, percentile(50), percentile(99), waits[-1])


def _gpu_hours(runs: Iterable[Run], start: float, end: float) -> float:
    total = sum(gpus_in(run.requests) * (_or(run.end, end) - max(run.start, start)) for run in runs)
    return round(total / 3600, 3)


def _offered(sizes: Sequence[tuple[float, str, Resources]], end: float) -> list[_Holding]:
    spans, until = [], dict[str, float]()
    for since, node, size in reversed(sizes):
        spans.append((since, until.get(node, end), size))
        until[node] = since
    return spans


def _utilisation(
    held: Iterable[_Holding], offered: Iterable[_Holding], during: Iterable[_Span]
) -> dict[str, float]:
    elapsed = _elapsed_within(during)

    def integral(holdings: Iterable[_Holding]) -> dict[str, float]:
        totals: dict[str, float] = defaultdict(float)
        for start, end, resources in holdings:
            length = elapsed(end) - elapsed(start)
            for resource, value in resources.items():
                totals[resource] += value * length
        return totals

    used = integral(held)
    return {
        resource: round(used.get(resource, 0) / total, 4)
        for resource, total in sorted(integral(offered).items())
        if total and resource != PODS
    }


def _elapsed_within(spans: Iterable[_Span]) -> Callable[[float], float]:
    """A function giving how much of the time from 0 to a moment lies in any of `spans`."""
    starts: list[float] = []
    ends: list[float] = []
    for start, end in sorted((max(start, 0), end) for start, end in spans if end > max(start, 0)):
        if ends and start <= ends[-1]:
            ends[-1] = max(ends[-1], end)
        else:
            starts.append(start)
            ends.append(end)
    before = [0.0, *accumulate(end - start for start, end in zip(starts, ends, strict=True))]

    def elapsed(moment: float) -> float:
        index = bisect_right(starts, moment) - 1
        return before[index] + min(moment, ends[index]) - starts[index] if index >= 0 else 0.0

    return elapsed


def _or(moment: float | None, otherwise: float) -> float:
    return otherwise if moment is None else moment
