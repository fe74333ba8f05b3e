"""`lahar compare`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from lahar.cli import simulating
from lahar.cli.printing import plain
from lahar.cli.progress import INTERRUPTED
from lahar.cli.simulating import Output

if TYPE_CHECKING:
    from lahar.sim.results.comparison import Comparison

_MAX_CHANGES = 20


def compare(
    paths: Annotated[
        list[str],
        typer.Argument(
            metavar="A B FILE|DIR|-...",
            help="The sides, then the manifests that they share. The sides are two or more "
            "scheduler configurations, or two files or directories of manifests. With --side, "
            "only the shared manifests.",
            show_default=False,
        ),
    ],
    side: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[NAME=]FILE,...",
            help="Manifests or a configuration to lay over the input, and compare with the input "
            "as it is; may be repeated.",
        ),
    ] = None,
    config: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="A volcano-scheduler.conf for the sides that have none."),
    ] = None,
    until: simulating.Until = None,
    output: simulating.OutputOption = Output.TABLE,
    report: simulating.ReportPath = None,
    scheduler_name: simulating.SchedulerNames = None,
    validate: simulating.Validate = False,
    skip_unknown_plugins: simulating.SkipUnknownPlugins = False,
) -> None:
    """Simulate one workload under several configurations, quotas or clusters, side by side."""
    import msgspec

    from lahar.cli.results import print_warnings
    from lahar.cli.side_files import inputs_of, read_sides
    from lahar.cli.sides import run_sides
    from lahar.sim.inputs.files import read_setting
    from lahar.sim.results import comparison
    from lahar.sim.results.truncation import truncated

    end = simulating.end_of(until)
    simulating.check_report_path(report)
    sides, files = read_sides(paths, side or ())
    setting = None if config is None else read_setting(config)
    common = simulating.configured(simulating.read(files), setting, skip_unknown_plugins)
    inputs = inputs_of(sides, common, skip_unknown_plugins)
    options = simulating.Options(end, scheduler_name, validate, record=bool(report))
    runs = run_sides(inputs, options)
    cut = min((run.report.summary.end for run in runs.values() if run.interrupted), default=None)
    if cut is not None:
        runs = {name: truncated(run, cut) for name, run in runs.items()}
        for run in runs.values():
            simulating.note_interruption(run.report.warnings, cut)
    result = comparison.compare({name: run.report for name, run in runs.items()})
    print_warnings(result.warnings)
    # First, since a reader that closes the pipe ends the command.
    try:
        if report:
            simulating.write_report(report, files, runs)
    finally:
        if output is Output.JSON:
            sys.stdout.buffer.write(msgspec.json.encode(result) + b"\n")
        else:
            _print(result)
    if cut is not None:
        raise typer.Exit(INTERRUPTED)


def _print(result: "Comparison") -> None:
    from rich.text import Text

    from lahar.cli.results import new_console, new_table
    from lahar.sim.results.comparison import describe, starvation_notes
    from lahar.sim.results.figures import figures

    console, colours = new_console(), {1: "green", 0: "", -1: "red"}
    names = [plain(trial.config) for trial in result.configs]
    table = new_table([""], names)
    for subject, rows in figures([trial.summary for trial in result.configs]).items():
        if rows:
            table.add_row(Text(subject, "bold"))
        for row in rows:
            cells = (Text(row.show(n), colours[row.gain(i)]) for i, n in enumerate(row.values))
            table.add_row(f"  {plain(row.name)}", *cells)
    console.print(table)
    for note in starvation_notes(result.configs):
        console.print(f"\n{plain(note)}", soft_wrap=True)
    if not result.changes:
        console.print("\nNo job's result differs.", style="bold")
        return
    console.print(f"\nResults differ for {len(result.changes):,} of {result.jobs:,}", style="bold")
    table = new_table(["JOB", "QUEUE", "GPUS", *names], [])
    for change in result.changes[:_MAX_CHANGES]:
        cells = (Text(describe(outcome)) for outcome in change.fates)
        table.add_row(plain(change.job), plain(change.queue), str(change.gpus or "-"), *cells)
    console.print(table)
    if len(result.changes) > _MAX_CHANGES:
        console.print(f"and {len(result.changes) - _MAX_CHANGES:,} more; -o json has them all.")
