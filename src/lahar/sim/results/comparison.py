"""One workload under several configurations. The JSON form is public, as a Report's is."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from lahar.sim.results.formatting import count, duration, percent, tenths
from lahar.sim.results.results import (
    SIZES,
    Groups,
    JobEnding,
    JobRow,
    Report,
    Row,
    Summary,
    Waits,
    title_of,
)

_Show = Callable[[float | None], str]


class Trial(Row):
    config: str
    summary: Summary
    starved: list[str]
    """The queues of which it leaves more jobs unstarted, in line or failed than another does."""


class JobOutcome(Row):
    """What became of one job under one configuration."""

    phase: str
    started: float | None
    finished: float | None
    wait: float | None
    evictions: int
    reason: str | None
    outcome: JobEnding
    gpu_hours_lost: float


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
    show: _Show
    better: int = -1
    """The direction in which it improves; 0 if neither."""
    never_better: Collection[int] = ()
    """The configurations that may owe a good figure to the jobs that they did not serve."""
    never_worse: Collection[int] = ()
    """Those against which the first may."""

    def gain(self, index: int) -> int:
        """1 if that configuration does better than the first, -1 if worse, else 0."""
        first, value = self.values[0], self.values[index]
        if first is None or value is None or self.show(first) == self.show(value):
            return 0
        gain = self.better if value > first else -self.better
        return 0 if index in (self.never_better if gain > 0 else self.never_worse) else gain


class _Group(NamedTuple):
    """All jobs, a queue's or those of a size, under each configuration."""

    name: str
    waits: list[Waits | None]
    recorded: Waits | None
    behind: set[int]
    """The configurations that serve it less than the first does."""
    ahead: set[int]
    """Those that serve it more."""
    queue: str | None = None


def compare(reports: Mapping[str, Report]) -> Comparison:
    tables = [_by_identity(report.jobs) for report in reports.values()]
    jobs = {key: job for table in tables for key, job in table.items()}
    changes = []
    for key, job in jobs.items():
        outcomes = [_outcome(table[key]) if key in table else None for table in tables]
        facts = {
            o and (o.started, o.finished, o.wait, o.evictions, o.gpu_hours_lost, o.outcome)
            for o in outcomes
        }
        if len(facts) > 1:
            changes.append(Change(title_of(job), job.queue, job.gpus, outcomes))
    changes.sort(key=_size_of_change, reverse=True)
    summaries = [report.summary for report in reports.values()]
    trials = []
    for name, summary in zip(reports, summaries, strict=True):
        starved = {queue for other in summaries for queue in starved_queues(summary, other)}
        trials.append(Trial(name, summary, sorted(starved)))
    return Comparison(trials, len(jobs), changes, _warnings(reports))


def starved_queues(summary: Summary, other: Summary) -> list[str]:
    """The queues that are served less in `summary` than in `other`, whatever their waits say."""
    end = max(summary.end, other.end)

    def total(waits: Waits, of: Summary) -> float:
        # A job that is in line when its run has nothing left to do would go on waiting.
        return round(waits.total + waits.in_line * (end - of.end))

    starved = []
    for queue, ours in summary.waits_by_queue.items():
        if (theirs := other.waits_by_queue.get(queue)) is None:
            continue
        more = _unserved(ours) - _unserved(theirs)
        # As many jobs may be other jobs, whose absence from the mean is what shortens it.
        flattered = (
            not more
            and ours.never_started > 0
            and (ours.mean or 0) < (theirs.mean or 0)
            and total(ours, summary) >= total(theirs, other)
        )
        fails_more = ours.failed > theirs.failed
        if more > 0 or ours.never_started > theirs.never_started or fails_more or flattered:
            starved.append(queue)
    return starved


def starvation_notes(comparison: Comparison) -> Iterator[str]:
    """Why some figures are not marked as better."""
    for trial in comparison.configs:
        if queues := trial.starved:
            names = ", ".join(queues[:5]) + (f" and {len(queues) - 5:,} more" if queues[5:] else "")
            yield (
                f"{trial.config} leaves jobs of queue{'s' * (len(queues) > 1)} {names} unstarted, "
                "waiting or failed that another serves, so their figures are not marked better."
            )


def _unserved(waits: Waits) -> int:
    return waits.never_started + waits.waiting_again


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
    waits, groups = [each.waits for each in summaries], list(_groups(summaries))
    queues = [group for group in groups if group.queue is not None]

    def cost(name: str, values: list[float | None], show: _Show = count) -> Figure:
        return Figure(name, values, show, -1, groups[0].behind)

    return {
        "Run": [
            Figure("length", [each.end for each in summaries], duration, 0),
            Figure("jobs started", [each.started for each in waits], count, 1),
            cost("jobs never started", [each.never_started for each in waits]),
            cost("jobs still waiting", [each.in_line for each in waits]),
            cost("jobs failed", [each.failed for each in waits]),
            cost("evicted pods", [each.evictions for each in summaries]),
            Figure("GPU-hours used", [each.gpu_hours for each in summaries], tenths, 0),
            cost("GPU-hours lost", [each.gpu_hours_lost for each in summaries], tenths),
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
        "Never started": _counts(queues, "never_started"),
        "Still waiting": _counts(queues, "in_line"),
        "Failed": _counts(queues, "failed"),
        "Mean wait": _times(groups, "mean"),
        "99th-percentile wait": _times(groups, "p99"),
        "Mean time from submission to completion": _times(groups, "turnaround"),
        "Evicted pods": _work(queues, summaries, "evictions", count, -1),
        "GPU-hours used": _work(queues, summaries, "gpu_hours", tenths, 0),
        "GPU-hours lost": _work(queues, summaries, "gpu_hours_lost", tenths, -1),
    }


def describe(outcome: JobOutcome | None) -> str:
    if outcome is None:
        return "never created"
    if outcome.wait is None:
        return "never starts"
    parts = [f"waits {duration(outcome.wait)}" if outcome.wait else "starts at once"]
    if outcome.evictions and outcome.outcome != "evicted":
        parts.append(f"{outcome.evictions:,} evicted")
    if outcome.outcome == "waiting":
        parts.append("still waiting")
    elif outcome.outcome == "evicted":
        parts.append(f"evicted at {duration(outcome.finished)}, never completes")
    elif outcome.finished is not None:
        stopped = outcome.phase in ("Aborted", "Terminated")
        verb = outcome.phase.lower() if stopped else outcome.outcome.replace("completed", "ends")
        parts.append(f"{verb} at {duration(outcome.finished)}")
    return ", ".join(parts)


def _counts(groups: Sequence[_Group], field: str) -> list[Figure]:
    rows = (Figure(g.name, _values(g.waits, field), count, -1, g.behind) for g in groups)
    return [row for row in rows if any(row.values)]


def _times(groups: Sequence[_Group], field: str) -> list[Figure]:
    rows = []
    for group in groups:
        name, values = group.name, _values(group.waits, field)
        if (recorded := getattr(group.recorded, field, None)) is not None:
            name += f" (recorded: {duration(recorded)})"
        if any(value is not None for value in values):
            rows.append(Figure(name, values, duration, -1, group.behind, group.ahead))
    return rows


def _work(
    queues: Sequence[_Group],
    summaries: Sequence[Summary],
    field: str,
    show: _Show,
    better: int,
) -> list[Figure]:
    rows = []
    for group in queues:
        values = _values([each.work_by_queue.get(group.queue or "") for each in summaries], field)
        if any(values):
            rows.append(Figure(group.name, values, show, better, group.behind, group.ahead))
    return rows


def _values(rows: Sequence[Row | None], field: str) -> list[float | None]:
    return [getattr(row, field, None) for row in rows]


def _shares(name: str, shares: Sequence[Mapping[str, float]]) -> Iterator[Figure]:
    for resource in sorted({key for each in shares for key, share in each.items() if share}):
        yield Figure(name.format(resource), [each.get(resource) for each in shares], percent, 1)


def _groups(summaries: Sequence[Summary]) -> Iterator[_Group]:
    first = summaries[0]
    behind = [set(starved_queues(each, first)) for each in summaries]
    ahead = [set(starved_queues(first, each)) for each in summaries]
    # A record of only some of the jobs is no measure for all.
    whole = first.recorded is not None and first.recorded.waits.jobs == first.waits.jobs

    def group(
        name: str, pick: Callable[[Summary | Groups], Waits | None], queue: str | None = None
    ) -> _Group:
        def among(starved: list[set[str]]) -> set[int]:
            return {i for i, each in enumerate(starved) if (queue in each if queue else each)}

        recorded = pick(first.recorded) if first.recorded and whole else None
        return _Group(name, [*map(pick, summaries)], recorded, among(behind), among(ahead), queue)

    def of_queue(queue: str) -> _Group:
        return group(f"queue {queue}", lambda each: each.waits_by_queue.get(queue), queue)

    def of_size(size: str) -> _Group:
        return group(SIZES[size], lambda each: each.waits_by_size[size])

    yield group("all jobs", lambda each: each.waits)
    queues = sorted({queue for each in summaries for queue in each.waits_by_queue})
    if len(queues) > 1:
        yield from map(of_queue, queues)
    if all(any(each.waits_by_size[size].jobs for each in summaries) for size in SIZES):
        yield from map(of_size, SIZES)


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
    return JobOutcome(
        job.phase,
        job.started,
        job.finished,
        None if job.started is None else job.wait,
        job.evictions,
        job.reason,
        job.outcome,
        job.gpu_hours_lost,
    )


def _size_of_change(change: Change) -> tuple[bool, bool, bool, float]:
    """Whether it starts counts most, then whether it fails, evictions, and how far times move."""
    outcomes = [outcome for outcome in change.fates if outcome]
    starts = [outcome.started for outcome in outcomes if outcome.started is not None]
    ends = [outcome.finished for outcome in outcomes if outcome.finished is not None]
    shift = max(max(each, default=0) - min(each, default=math.inf) for each in (starts, ends))
    fails = {outcome.outcome in ("failed", "evicted") for outcome in outcomes}
    evictions = {outcome.evictions for outcome in outcomes}
    return 0 < len(starts) < len(change.fates), len(fails) > 1, len(evictions) > 1, shift
