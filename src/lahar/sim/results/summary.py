"""The figures by which one simulation is compared with another."""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, pairwise

from lahar.api.quantity import PODS, Resources, gpus_in
from lahar.sim.results.replayed import as_recorded
from lahar.sim.results.results import (
    SIZES,
    SMALL_JOB_GPUS,
    Groups,
    JobRow,
    Run,
    Summary,
    Waits,
    Work,
)
from lahar.sim.results.waiting import Span, merged

_Holding = tuple[float, float, Resources]


def add_totals(jobs: Sequence[JobRow], runs: Sequence[Run], end: float) -> None:
    """Fill in what each job's waits and runs add up to."""
    runs_of: dict[int, list[Run]] = defaultdict(list)
    for run in runs:
        runs_of[run.job_index].append(run)
    for index, job in enumerate(jobs):
        job.wait = round(sum((_or(wait.end, end) - wait.start for wait in job.waits), 0.0), 3)
        work = _work(runs_of[index], end)
        job.evictions = work.evictions
        job.gpu_hours, job.gpu_hours_lost = work.gpu_hours, work.gpu_hours_lost


def summarise(
    runs: Sequence[Run],
    jobs: Sequence[JobRow],
    sizes: Sequence[tuple[float, str, Resources]],
    idle_gpus: Sequence[tuple[float, int]],
    end: float,
    *,
    cut: bool,
) -> Summary:
    """`sizes` gives each node's size from a time on; it is empty once the node has gone.
    `idle_gpus` gives, from a time on, how many GPUs holds kept idle. `cut` says that the run was
    stopped at `end`, and did not just run out of work."""
    idle = pairwise([*(each for each in idle_gpus if each[0] < end), (end, 0)])
    idle_seconds = sum(gpus * (until - since) for (since, gpus), (until, _) in idle)
    held = [(run.start, _or(run.end, end), run.requests) for run in runs]
    offered = offered_until(sizes, end)
    waiting = [(wait.start, _or(wait.end, end)) for job in jobs for wait in job.waits]
    groups, work = _groups(jobs), _work(runs, end)
    runs_of: dict[str, list[Run]] = {queue: [] for queue in groups.waits_by_queue}
    for run in runs:
        runs_of[jobs[run.job_index].queue].append(run)
    recorded = [as_recorded(job, job.recorded, end, cut=cut) for job in jobs if job.recorded]
    return Summary(
        end=end,
        nodes=len({node for _, node, _ in sizes}),
        phases=dict(Counter(job.phase for job in jobs).most_common()),
        utilisation=_utilisation(held, offered, [(0.0, end)]),
        utilisation_while_waiting=_utilisation(held, offered, waiting),
        waits=groups.waits,
        waits_by_queue=groups.waits_by_queue,
        waits_by_size=groups.waits_by_size,
        evictions=work.evictions,
        gpu_hours=work.gpu_hours,
        gpu_hours_lost=work.gpu_hours_lost,
        work_by_queue={queue: _work(each, end) for queue, each in runs_of.items()},
        gpu_hours_idle_under_holds=round(idle_seconds / 3600, 3),
        recorded=_groups(recorded) if recorded else None,
        replayed=_groups([job for job in jobs if job.recorded]) if recorded else None,
    )


def waits_of(jobs: Sequence[JobRow]) -> Waits:
    waits = sorted(job.wait for job in jobs if has_waited(job))
    current = [job for job in jobs if not _was_over(job)]
    unstarted = [job for job in current if job.started is None and job.outcome != "completed"]
    times = [
        job.finished - job.submitted
        for job in current
        if job.outcome == "completed" and job.finished is not None
    ]

    def percentile(percent: int) -> float | None:
        return waits[math.ceil(len(waits) * percent / 100) - 1] if waits else None

    return Waits(
        jobs=len(jobs),
        started=sum(job.started is not None and job.started >= 0 for job in jobs),
        waiting=sum(job.outcome == "waiting" for job in unstarted),
        mean=_mean(waits),
        p50=percentile(50),
        p99=percentile(99),
        max=percentile(100),
        waiting_again=sum(job.outcome == "waiting" and job.started is not None for job in jobs),
        never_started=len(unstarted),
        failed=sum(job.outcome in ("failed", "evicted") for job in current),
        total=round(sum(waits, 0.0) + sum(job.wait for job in unstarted), 3),
        turnaround=_mean(times),
    )


def has_waited(job: JobRow) -> bool:
    """Whether its wait is in the figures: it started during the run, or had to wait again."""
    if job.started is None:
        return False
    return job.started >= 0 or any(wait.start >= 0 for wait in job.waits)


def size_of(job: JobRow) -> str:
    return "small" if job.gpus <= SMALL_JOB_GPUS else "large"


def _was_over(job: JobRow) -> bool:
    """Whether a dump shows it as finished already."""
    return job.started is None and job.submitted < 0 and _or(job.finished, math.inf) <= 0


def _groups(jobs: Sequence[JobRow]) -> Groups:
    queues: dict[str, list[JobRow]] = defaultdict(list)
    for job in jobs:
        queues[job.queue].append(job)
    return Groups(
        waits_of(jobs),
        {name: waits_of(queues[name]) for name in sorted(queues)},
        {size: waits_of([job for job in jobs if size_of(job) == size]) for size in SIZES},
    )


def _mean(values: Sequence[float]) -> float | None:
    return round(sum(values) / len(values), 3) if values else None


def _work(runs: Sequence[Run], end: float) -> Work:
    return Work(
        sum(run.outcome == "evicted" for run in runs),
        _gpu_hours(runs, 0.0, end),
        _gpu_hours((run for run in runs if run.lost_at is not None), -math.inf, end),
    )


def _gpu_hours(runs: Iterable[Run], start: float, end: float) -> float:
    total = sum(gpus_in(run.requests) * (_or(run.end, end) - max(run.start, start)) for run in runs)
    return round(total / 3600, 3)


def offered_until(sizes: Sequence[tuple[float, str, Resources]], end: float) -> list[_Holding]:
    """From when until when each node had each of its sizes."""
    spans, until = [], dict[str, float]()
    for since, node, size in reversed(sizes):
        spans.append((since, until.get(node, end), size))
        until[node] = since
    return spans


def _utilisation(
    held: Iterable[_Holding], offered: Iterable[_Holding], during: Iterable[Span]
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


def _elapsed_within(spans: Iterable[Span]) -> Callable[[float], float]:
    """A function giving how much of the time from 0 to a moment lies in any of `spans`."""
    joined = merged((max(start, 0), end) for start, end in spans)
    starts, ends = [start for start, _ in joined], [end for _, end in joined]
    before = [0.0, *accumulate(end - start for start, end in joined)]

    def elapsed(moment: float) -> float:
        index = bisect_right(starts, moment) - 1
        return before[index] + min(moment, ends[index]) - starts[index] if index >= 0 else 0.0

    return elapsed


def _or(moment: float | None, otherwise: float) -> float:
    return otherwise if moment is None else moment
