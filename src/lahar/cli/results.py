"""Prints the result of a simulation for people."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from lahar.cli.printing import plain
from lahar.sim.results.formatting import duration
from lahar.sim.results.results import SIZES, JobRow, Report, Summary, Waits, title_of

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

_MAX_JOBS = 60
_MAX_REASONS = 10
_MAX_WARNINGS = 20
_COLOURS = {"Completed": "green", "Running": "cyan", "Failed": "red", "Terminated": "red"}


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
    for line in _totals(report.summary):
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

    table = new_table(
        ("JOB", "QUEUE", "PHASE"), ("GPUS", "SUBMITTED", "WAITED", "ENDED", "EVICTED")
    )
    for job in jobs:
        phase = "Deleted" if job.deleted and job.phase not in ("Completed", "Failed") else job.phase
        table.add_row(
            plain(title_of(job)),
            plain(job.queue),
            Text(plain(phase), _COLOURS.get(phase, "yellow")),
            str(job.gpus or "-"),
            duration(job.submitted),
            duration(None if job.started is None else job.started - job.submitted),
            duration(job.finished),
            str(job.evictions or "-"),
        )
    return table


def _waits_table(summary: Summary) -> "Table":
    table = new_table(("WAITS",), ("JOBS", "WAITING", "MEAN", "MEDIAN", "P99", "LONGEST"))
    groups: dict[str, Waits] = {"all": summary.waits}
    if len(summary.waits_by_queue) > 1:
        groups |= {f"queue {name}": waits for name, waits in summary.waits_by_queue.items()}
    if all(waits.jobs for waits in summary.waits_by_size.values()):
        groups |= {SIZES[size]: waits for size, waits in summary.waits_by_size.items()}
    for name, waits in groups.items():
        times = map(duration, (waits.mean, waits.p50, waits.p99, waits.max))
        table.add_row(plain(name), f"{waits.jobs:,}", f"{waits.waiting:,}", *times)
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
    lost = f", losing {summary.gpu_hours_lost:,.1f} GPU-hours" if summary.gpu_hours_lost else ""
    return [*lines, f"Evictions     {summary.evictions:,}{lost}"]
