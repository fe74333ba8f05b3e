"""`lahar simulate`."""

import sys
from threading import Event
from typing import Annotated

import typer

from lahar.cli import simulating
from lahar.cli.progress import INTERRUPTED, on_interrupt, progress
from lahar.cli.simulating import Output


def simulate(
    paths: Annotated[
        list[str],
        typer.Argument(metavar="FILE|DIR|-", help="Manifests in YAML or JSON.", show_default=False),
    ],
    config: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="A volcano-scheduler.conf, to use instead of any in the input."
        ),
    ] = None,
    until: simulating.Until = None,
    output: simulating.OutputOption = Output.TABLE,
    report: simulating.ReportPath = None,
    scheduler_name: simulating.SchedulerNames = None,
    validate: simulating.Validate = False,
) -> None:
    """Run manifests through the scheduler on a virtual clock, with no cluster."""
    import msgspec

    from lahar.cli.results import print_report, print_warnings
    from lahar.sim.inputs.files import read_setting

    end = simulating.end_of(until)
    simulating.check_report_path(report)
    setting = None if config is None else read_setting(config)
    inputs = simulating.read(paths)
    options = simulating.Options(end, scheduler_name, validate, record=bool(report))
    simulation, interrupted = simulating.Run(inputs, setting, options), Event()
    with (
        on_interrupt(interrupted.set),
        progress(lambda: [simulating.bar_of("Simulating", *simulation.reached())]),
    ):
        run = simulation.finish(interrupted.is_set)
    if run.interrupted:
        simulating.note_interruption(run.report.warnings, run.report.summary.end)
    print_warnings(run.report.warnings)
    if output is Output.JSON:
        sys.stdout.buffer.write(msgspec.json.encode(run.report) + b"\n")
    else:
        print_report(run.report)
    if report:
        simulating.write_report(report, paths, {config or "": run})
    if run.interrupted:
        raise typer.Exit(INTERRUPTED)
