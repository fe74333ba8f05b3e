"""`lahar simulate`."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from threading import Event
from typing import TYPE_CHECKING, Annotated

import typer

from lahar.cli import simulating
from lahar.cli.progress import INTERRUPTED, on_interrupt, progress
from lahar.cli.simulating import Output

if TYPE_CHECKING:
    from lahar.sim.inputs.files import Setting
    from lahar.sim.results.results import Report
    from lahar.sim.simulation import Simulation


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
    skip_unknown_plugins: simulating.SkipUnknownPlugins = False,
    database: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Also store the run here, for `history` and `usage`."),
    ] = None,
) -> None:
    """Run manifests through the scheduler on a virtual clock, with no cluster."""
    import msgspec

    from lahar.cli.results import print_report, print_warnings
    from lahar.sim.inputs.files import read_setting

    end = simulating.end_of(until)
    simulating.check_report_path(report)
    setting = None if config is None else read_setting(config)
    inputs = simulating.configured(simulating.read(paths), setting, skip_unknown_plugins)
    options = simulating.Options(end, scheduler_name, validate, record=bool(report))
    simulation, interrupted = simulating.Run(inputs, options), Event()
    with _storing(database, simulation.simulation, inputs.scheduler_confs) as store:
        with (
            on_interrupt(interrupted.set),
            progress(lambda: [simulating.bar_of("Simulating", *simulation.reached())]),
        ):
            run = simulation.finish(interrupted.is_set)
        store(run.report)
    if run.interrupted:
        simulating.note_interruption(run.report.warnings, run.report.summary.end)
    print_warnings(run.report.warnings)
    # First, since a reader that closes the pipe ends the command.
    try:
        if report:
            simulating.write_report(report, paths, {config or "": run})
    finally:
        if output is Output.JSON:
            sys.stdout.buffer.write(msgspec.json.encode(run.report) + b"\n")
        else:
            print_report(run.report)
    if run.interrupted:
        raise typer.Exit(INTERRUPTED)


@contextmanager
def _storing(
    location: str | None, simulation: "Simulation", configs: "Sequence[Setting]"
) -> "Iterator[Callable[[Report], None]]":
    """Opens the database before a long run, and gives the function that stores the run."""
    if location is None:
        yield lambda report: None
        return
    from lahar.history.database import Database
    from lahar.history.simulated import SimulationRecorder

    def store(report: "Report") -> None:
        with progress("Storing the run"):
            recorder.store(report.summary.end)
        if recorder.replaces:
            report.warnings.append(f"{database.name}: this run has replaced an earlier one")

    with Database(location) as database:
        recorder = SimulationRecorder(database, simulation, configs)
        yield store
