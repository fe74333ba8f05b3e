"""`lahar simulate`."""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from lahar.api.duration import format_duration, parse_duration
from lahar.api.errors import at

if TYPE_CHECKING:
    from lahar.sim.simulation import Simulation

_QUIET_INSTANTS = 500


class Output(StrEnum):
    TABLE = "table"
    JSON = "json"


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
    until: Annotated[
        str | None,
        typer.Option(
            metavar="TIME", help="Stop at this time, such as 90s or 7d, not when the work is done."
        ),
    ] = None,
    output: Annotated[Output, typer.Option("--output", "-o", help="What to print.")] = Output.TABLE,
    scheduler_name: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="A schedulerName to serve; may be repeated.",
            show_default="volcano",
        ),
    ] = None,
    validate: Annotated[
        bool, typer.Option("--validate", help="Check the scheduler's promises after every step.")
    ] = False,
) -> None:
    """Run manifests through the scheduler on a virtual clock, with no cluster."""
    import msgspec

    from lahar.scheduler.checker import ViolationError
    from lahar.sim.files import read_objects, read_setting
    from lahar.sim.report import report
    from lahar.sim.simulation import Simulation

    with at("--until"):
        end = None if until is None else parse_duration(until)
    # The input and the history live to the end, so looking for cycles in them is wasted time.
    gc.disable()
    setting = None if config is None else read_setting(config)
    names = scheduler_name or ["volcano"]
    simulation = Simulation(read_objects(paths), setting, scheduler_names=names, validate=validate)
    gc.freeze()
    gc.set_threshold(100_000, 1000, 1000)
    gc.enable()
    try:
        with _progress(simulation, end) as tick:
            simulation.run(end, tick)
    except ViolationError as error:
        moment = format_duration(simulation.clock.elapsed)
        sys.exit(f"lahar: the scheduler broke a promise at {moment}: {error}")
    result = report(simulation)

    from lahar.cli.results import print_report, print_warnings

    print_warnings(result.warnings)
    if output is Output.JSON:
        sys.stdout.buffer.write(msgspec.json.encode(result) + b"\n")
    else:
        print_report(result)


@contextmanager
def _progress(simulation: "Simulation", end: float | None) -> Iterator[Callable[[], None] | None]:
    """A bar on a terminal, once the run has proved to be a long one."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    progress = Progress(console=Console(stderr=True), transient=True, refresh_per_second=4)
    task = progress.add_task("Simulating")
    instants = 0

    def tick() -> None:
        nonlocal instants
        instants += 1
        if instants >= _QUIET_INSTANTS and instants % 20 == 0:
            elapsed = simulation.clock.elapsed
            label = f"Simulating: {format_duration(elapsed):>6}"
            total = end or simulation.horizon
            progress.update(task, completed=elapsed, total=total, description=label)
            progress.start()

    try:
        yield tick
    finally:
        if instants >= _QUIET_INSTANTS:
            progress.stop()
