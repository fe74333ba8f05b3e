"""Prints the result of a simulation for people."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from lahar.cli.printing import plain
from lahar.sim.results.formatting import count, duration, tenths
from lahar.sim.results.results import Groups, JobRow, Report, Summary, Waits, named, title_of

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

_MAX_JOBS = 60
_MAX_REASONS = 10
_MAX_WARNINGS = 20
_COLOURS = {"completed": "green", "running": "cyan", "failed": "red", "evicted": "red"}
_WAITS = ("JOBS", "NEVER RAN", "WAITING", "FAILED", "MEAN", "MEDIAN", "P99", "LONGEST")


def print_warnings(warnings: Sequence[str]) -> None:
    for warning in warnings[:_MAX_WARNINGS]:
        print(f"lahar: warning: {plain(warning)}", file=sys.stderr)
    if len(warnings) > _MAX_WARNINGS:
        print(f"lahar: {len(warnings) - _MAX_WARNINGS:,} more warnings", file=sys.stderr)


def new_console() -> "Console":
    from rich.console import Console

    # Names and reasons are the users' text, so nothing in them is markup.
    width = None if sys.stdout.isatty() else 1000
    return Console(markup=False, emoji=False, highlight=False, width=width)


def print_report(report: Report) -> None:
    console = new_console()
    if len(report.jobs) > _MAX_JOBS:
        console.print(f"{len(report.jobs):,} jobs are too many to list; -o json has them all.")
    elif report.jobs:
        console.print(_jobs_table(report.jobs))
    waiting = [job for job in report.jobs if job.reason]
    if waiting:
        console.print("\nStill waiting", style="bold")
        for job in waiting[:_MAX_REASONS]:
            console.print(plain(f"{title_of(job)}: {job.reason}"), soft_wrap=True)
        if len(waiting) > _MAX_REASONS:
            console.print(f"and {len(waiting) - _MAX_REASONS:,} more; -o json has them all.")
    if report.jobs:
        console.print()
        console.print(_waits_table(report.summary))
        console.print()
    summary = report.summary
    if summary.gpu_hours and len(summary.work_by_queue) > 1:
        console.print(_work_table(summary))
        console.print()
    if summary.recorded and summary.replayed:
        console.print(_replay_table(summary.recorded, summary.replayed))
        console.print()
    for line in _totals(summary):
        console.print(plain(line), soft_wrap=True)


def new_table(words: Sequence[str], numbers: Sequence[str]) -> "Table":
    from rich.table import Table

    table = Table(box=None, pad_edge=False, header_style="bold")
    for title in words:
        table.add_column(title, overflow="fold")
    for title in numbers:
        table.add_column(title, justify="right", no_wrap=True)
    return table


def _jobs_table(jobs: Sequence[JobRow]) -> "Table":
    from rich.text import Text

    columns = ["GPUS", "SUBMITTED", "WAITED", "ENDED", "EVICTED"]
    imported = any(job.recorded for job in jobs)
    table = new_table(("JOB", "QUEUE", "PHASE"), columns + ["RECORDED WAIT"] * imported)
    for job in jobs:
        phase = job.outcome.title() if job.outcome in ("evicted", "deleted") else job.phase
        if job.outcome == "failed" and phase == "Completed":
            phase = "Failed"
        table.add_row(
            plain(title_of(job)),
            plain(job.queue),
            Text(plain(phase), _COLOURS.get(job.outcome, "yellow")),
            str(job.gpus or "-"),
            duration(job.submitted),
            _waited(job),
            duration(job.finished),
            str(job.evictions or "-"),
            *[_recorded_wait(job)] * imported,
        )
    return table


def _waited(job: JobRow) -> str:
    if job.started is None and not job.waits:
        return "-"
    return duration(job.wait) + "+" * (job.outcome == "waiting")


def _recorded_wait(job: JobRow) -> str:
    if job.recorded is None:
        return "-"
    wait = job.recorded.wait
    return "never ran" if wait is None else duration(wait + job.recorded.later_wait)


def _waits_table(summary: Summary) -> "Table":
    table = new_table(("WAITS",), _WAITS)
    for name, waits in named(summary).items():
        table.add_row(plain(name), *_cells(waits))
    return table


def _replay_table(recorded: Groups, replayed: Groups) -> "Table":
    table = new_table(("REPLAY", ""), _WAITS)
    simulated = named(replayed)
    for name, waits in named(recorded).items():
        table.add_row(plain(name), "recorded", *_cells(waits))
        table.add_row("", "Lahar", *_cells(simulated[name]))
    return table


def _cells(waits: Waits) -> list[str]:
    counts = waits.jobs, waits.never_started, waits.in_line, waits.failed
    return [*map(count, counts), *map(duration, (waits.mean, waits.p50, waits.p99, waits.max))]


def _work_table(summary: Summary) -> "Table":
    table = new_table(("WORK",), ("GPU-HOURS", "LOST", "EVICTED"))
    for queue, work in summary.work_by_queue.items():
        hours = map(tenths, (work.gpu_hours, work.gpu_hours_lost))
        table.add_row(plain(f"queue {queue}"), *hours, count(work.evictions))
    return table


def _totals(summary: Summary) -> list[str]:
    phases = ", ".join(f"{count:,} {phase}" for phase, count in summary.phases.items())
    nodes = f"{summary.nodes:,} node{'' if summary.nodes == 1 else 's'}"
    lines = [f"Simulated     {duration(summary.end)} on {nodes}: {phases or 'no jobs'}"]
    for title, shares in (
        ("Utilisation", summary.utilisation),
        ("While queued", summary.utilisation_while_waiting),
    ):
        if used := [f"{resource} {share:.1%}" for resource, share in shares.items() if share]:
            lines.append(f"{title:13} {', '.join(used)}")
    if idle := summary.gpu_hours_idle_under_holds:
        lines.append(f"Holds         kept {idle:,.1f} GPU-hours idle")
    lines.append(f"Evictions     {summary.evictions:,}")
    if summary.gpu_hours_lost:
        lines.append(f"Lost work     {tenths(summary.gpu_hours_lost)} GPU-hours")
    return lines
