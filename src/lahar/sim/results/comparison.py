"""One workload under several configurations. The JSON form is public, as a Report's is."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from lahar.sim.results.formatting import duration
from lahar.sim.results.results import (
    JobEnding,
    JobRow,
    Report,
    Row,
    Summary,
    Waits,
    title_of,
)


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


def compare(reports: Mapping[str, Report]) -> Comparison:
    jobs = same_jobs(list(reports.values()))
    changes = [change for change, _ in changes_among(jobs)]
    return Comparison(trials_of(reports), len(jobs), changes, warnings_of(reports))


def trials_of(reports: Mapping[str, Report]) -> list[Trial]:
    summaries = [report.summary for report in reports.values()]
    trials = []
    for name, summary in zip(reports, summaries, strict=True):
        starved = {queue for other in summaries for queue in starved_queues(summary, other)}
        trials.append(Trial(name, summary, sorted(starved)))
    return trials


def same_jobs(reports: Sequence[Report]) -> list[list[JobRow | None]]:
    """Each job's row in each report; None where it was never created."""
    tables = [_by_identity(report.jobs) for report in reports]
    keys = dict.fromkeys(key for table in tables for key in table)
    return [[table.get(key) for table in tables] for key in keys]


def changes_among(jobs: Sequence[list[JobRow | None]]) -> list[tuple[Change, list[JobRow | None]]]:
    """Those of `same_jobs` whose outcome differs, greatest change first, each with its rows."""
    changes = []
    for rows in jobs:
        outcomes = [_outcome(row) if row else None for row in rows]
        facts = {
            o and (o.started, o.finished, o.wait, o.evictions, o.gpu_hours_lost, o.outcome)
            for o in outcomes
        }
        if len(facts) > 1:
            job = next(filter(None, reversed(rows)))
            changes.append((Change(title_of(job), job.queue, job.gpus, outcomes), rows))
    return sorted(changes, key=lambda each: _size_of_change(each[0]), reverse=True)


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


def starvation_notes(trials: Sequence[Trial]) -> Iterator[str]:
    """Why some figures are not marked as better."""
    for trial in trials:
        if queues := trial.starved:
            names = ", ".join(queues[:5]) + (f" and {len(queues) - 5:,} more" if queues[5:] else "")
            yield (
                f"{trial.config} leaves jobs of queue{'s' * (len(queues) > 1)} {names} unstarted, "
                "waiting or failed that another serves, so their figures are not marked better."
            )


def _unserved(waits: Waits) -> int:
    return waits.never_started + waits.waiting_again


def warnings_of(reports: Mapping[str, Report]) -> list[str]:
    """All warnings. One that only some configurations give begins with their names."""
    givers: dict[str, list[str]] = {}
    for name, report in reports.items():
        for warning in dict.fromkeys(report.warnings):
            givers.setdefault(warning, []).append(name)
    return [
        warning if len(names) == len(reports) else f"with {', '.join(names)}: {warning}"
        for warning, names in givers.items()
    ]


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
