"""One workload under several configurations. The JSON form is public, as a Report's is."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from lahar.sim.results.formatting import count, duration, percent, tenths
from lahar.sim.results.results import SIZES, JobRow, Report, Row, Summary, Waits, title_of


class Trial(Row):
    config: str
    summary: Summary


class JobOutcome(Row):
    """What became of one job under one configuration."""

    phase: str
    started: float | None
    finished: float | None
    wait: float | None
    evictions: int
    reason: str | None


class Change(Row):
    job: str
    queue: str
    gpus: int
    fates: list[JobOutcome | None]
    """In the order of the configurations; None where the job was never created."""


class Comparison(Row):
    configs: list[Trial]
    jobs: int
    changes: list[Change]
    """The jobs whose outcome differs, greatest change first."""
    warnings: list[str]


class Figure(NamedTuple):
    """One row of the side-by-side table."""

    name: str
    values: list[float | None]
    show: Callable[[float | None], str]
    better: int = -1
    """The direction in which it improves; 0 if neither."""

    def gain(self, index: int) -> int:
        """1 if that configuration does better than the first, -1 if worse, else 0."""
        first, value = self.values[0], self.values[index]
        if first is None or value is None or self.show(first) == self.show(value):
            return 0
        return self.better if value > first else -self.better


def compare(reports: Mapping[str, Report]) -> Comparison:
    tables = [_by_identity(report.jobs) for report in reports.values()]
    jobs = {key: job for table in tables for key, job in table.items()}
    changes = []
    for key, job in jobs.items():
        outcomes = [_outcome(table[key]) if key in table else None for table in tables]
        facts = {
            o and (o.started, o.finished, o.evictions, o.finished and o.phase) for o in outcomes
        }
        if len(facts) > 1:
            changes.append(Change(title_of(job), job.queue, job.gpus, outcomes))
    changes.sort(key=_size_of_change, reverse=True)
    trials = [Trial(name, report.summary) for name, report in reports.items()]
    return Comparison(trials, len(jobs), changes, _warnings(reports))


def _warnings(reports: Mapping[str, Report]) -> list[str]:
    """All warnings. One that only some configurations give begins with their names."""
    givers: dict[str, list[str]] = {}
    for name, report in reports.items():
        for warning in dict.fromkeys(report.warnings):
            givers.setdefault(warning, []).append(name)
    return [
        warning if len(names) == len(reports) else f"with {', '.join(names)}: {warning}"
        for warning, names in givers.items()
    ]


def figures(summaries: Sequence[Summary]) -> dict[str, list[Figure]]:
    """The summaries side by side, by subject."""
    waits = [each.waits for each in summaries]
    return {
        "Run": [
            Figure("length", [each.end for each in summaries], duration, 0),
            Figure("jobs started", [each.started for each in waits], count, 1),
            Figure("jobs still waiting", [each.waiting for each in waits], count),
            Figure("evicted pods", [each.evictions for each in summaries], count),
            Figure("GPU-hours used", [each.gpu_hours for each in summaries], tenths, 0),
            Figure("GPU-hours lost", [each.gpu_hours_lost for each in summaries], tenths),
            Figure(
                "GPU-hours idle under holds",
                [each.gpu_hours_idle_under_holds for each in summaries],
                tenths,
            ),
        ],
        "Utilisation": [
            *_shares("{}", [each.utilisation for each in summaries]),
            *_shares("{} while jobs wait", [each.utilisation_while_waiting for each in summaries]),
        ],
        **{
            subject: [
                Figure(name, [getattr(each, field, None) for each in group], duration)
                for name, group in _groups(summaries)
            ]
            for subject, field in (("Mean wait", "mean"), ("99th-percentile wait", "p99"))
        },
    }


def describe(outcome: JobOutcome | None) -> str:
    if outcome is None:
        return "never created"
    if outcome.wait is None:
        return "never starts"
    parts = [f"waits {duration(outcome.wait)}" if outcome.wait else "starts at once"]
    if outcome.evictions:
        parts.append(f"{outcome.evictions:,} evicted")
    if outcome.finished is not None:
        failed = outcome.phase in ("Failed", "Aborted", "Terminated")
        verb = outcome.phase.lower() if failed else "ends"
        parts.append(f"{verb} at {duration(outcome.finished)}")
    return ", ".join(parts)


def _shares(name: str, shares: Sequence[Mapping[str, float]]) -> Iterator[Figure]:
    for resource in sorted({key for each in shares for key, share in each.items() if share}):
        yield Figure(name.format(resource), [each.get(resource) for each in shares], percent, 1)


def _groups(summaries: Sequence[Summary]) -> Iterator[tuple[str, list[Waits | None]]]:
    yield "all jobs", [each.waits for each in summaries]
    queues = sorted({queue for each in summaries for queue in each.waits_by_queue})
    for queue in queues if len(queues) > 1 else ():
        yield f"queue {queue}", [each.waits_by_queue.get(queue) for each in summaries]
    if all(any(each.waits_by_size[size].jobs for each in summaries) for size in SIZES):
        for size, name in SIZES.items():
            yield name, [each.waits_by_size[size] for each in summaries]


def _by_identity(jobs: Sequence[JobRow]) -> dict[tuple[str, str, int], JobRow]:
    """An automatic PodGroup is named after a uid, which differs from run to run."""
    seen: Counter[tuple[str, str]] = Counter()
    table = {}
    for job in jobs:
        name = job.kind, title_of(job)
        seen[name] += 1
        table[*name, seen[name]] = job
    return table


def _outcome(job: JobRow) -> JobOutcome:
    wait = None if job.started is None else round(job.started - job.submitted, 3)
    return JobOutcome(job.phase, job.started, job.finished, wait, job.evictions, job.reason)


def _size_of_change(change: Change) -> tuple[bool, bool, float]:
    """Whether it starts at all counts most, then evictions, then how far its times move."""
    outcomes = [outcome for outcome in change.fates if outcome]
    starts = [outcome.started for outcome in outcomes if outcome.started is not None]
    ends = [outcome.finished for outcome in outcomes if outcome.finished is not None]
    shift = max(max(each, default=0) - min(each, default=math.inf) for each in (starts, ends))
    return 0 < len(starts) < len(change.fates), len({o.evictions for o in outcomes}) > 1, shift
