"""What `simulate` and `compare` share: their options, a run, and its report."""

import gc
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import StrEnum
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lahar.api.duration import format_duration, parse_duration
from lahar.api.errors import InputError, at
from lahar.cli.printing import plain

if TYPE_CHECKING:
    from lahar.sim.inputs.files import Inputs, Setting
    from lahar.sim.results.recording import Recording
    from lahar.sim.simulation import Simulation

_PROGRESS_AFTER_INSTANTS = 500


class Output(StrEnum):
    TABLE = "table"
    JSON = "json"


Until = Annotated[
    str | None,
    typer.Option(
        metavar="TIME", help="Stop at this time, such as 90s or 7d, not when the work is done."
    ),
]
OutputOption = Annotated[Output, typer.Option("--output", "-o", help="What to print.")]
ReportPath = Annotated[
    Path | None,
    typer.Option(metavar="FILE.html", help="Also write a self-contained page with charts."),
]
SchedulerNames = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME", help="A schedulerName to serve; may be repeated.", show_default="volcano"
    ),
]
Validate = Annotated[
    bool, typer.Option("--validate", help="Check the scheduler's invariants after every step.")
]


def end_of(until: str | None) -> float | None:
    with at("--until"):
        return None if until is None else parse_duration(until)


def read(paths: Sequence[str]) -> "Inputs":
    from lahar.sim.inputs.files import read_objects

    # The input lives to the end, so looking for cycles in it is wasted time.
    gc.disable()
    try:
        inputs = read_objects(paths)
        gc.freeze()
        gc.set_threshold(100_000, 1000, 1000)
    finally:
        gc.enable()
    return inputs


def run(
    inputs: "Inputs",
    setting: "Setting | None",
    end: float | None,
    scheduler_names: Sequence[str] | None,
    validate: bool,
    *,
    record: bool,
    name: str = "",
) -> "Recording":
    """Run one simulation. Holds and usage are recorded only if `record`. `name` labels it."""
    from lahar.scheduler.checker import ViolationError
    from lahar.sim.results.recording import Recorder
    from lahar.sim.results.report import report
    from lahar.sim.simulation import Simulation

    if name:
        gc.collect()  # an earlier run's cluster is full of cycles
    names = scheduler_names or ["volcano"]
    simulation = Simulation(inputs, setting, scheduler_names=names, validate=validate)
    recorder = Recorder(simulation)
    try:
        with _progress(simulation, end, plain(name) or "Simulating") as show:

            def tick() -> None:
                show()
                if record:
                    recorder.note()

            simulation.run(end, tick)
    except ViolationError as error:
        moment = format_duration(simulation.clock.elapsed)
        under = f" under {plain(name)}" if name else ""
        sys.exit(f"lahar: the scheduler violated an invariant at {moment}{under}: {error}")
    return recorder.recording(report(simulation))


def check_report_path(path: Path | None) -> None:
    """Check --report before a long run. Requiring .html keeps a typo from overwriting an input."""
    if path is None:
        return
    with at(f"--report {path}"):
        if path.suffix.lower() not in (".html", ".htm"):
            raise InputError("the name must end in .html")
        if not os.path.isdir(path.parent):  # noqa: PTH112 (Path.is_dir can raise)
            raise InputError(f"there is no directory {path.parent}")
        if find_spec("plotly") is None:
            raise InputError(
                "reports need plotly, which Lahar's container image leaves out. "
                "Install Lahar with pip instead."
            )


def write_report(path: Path, sources: Sequence[str], runs: Mapping[str, "Recording"]) -> None:
    from lahar.pages.report import report_page
    from lahar.sim.inputs.files import name_of

    page = report_page([name_of(source) for source in sources], runs)
    try:
        path.write_text(page, encoding="utf-8", errors="replace")
    except OSError as error:
        raise InputError(f"--report {path}: {error.strerror}") from None


@contextmanager
def _progress(
    simulation: "Simulation", end: float | None, title: str
) -> Iterator[Callable[[], None]]:
    """Yield a callback that shows a progress bar on a terminal, once the run proves long."""
    if not sys.stderr.isatty():
        yield lambda: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    progress = Progress(console=Console(stderr=True), transient=True, refresh_per_second=4)
    task = progress.add_task("")
    instants = 0

    def tick() -> None:
        nonlocal instants
        instants += 1
        if instants >= _PROGRESS_AFTER_INSTANTS and instants % 20 == 0:
            elapsed = simulation.clock.elapsed
            label = f"{escape(title)}: {format_duration(elapsed):>6}"
            total = end or simulation.horizon
            progress.update(task, completed=elapsed, total=total, description=label)
            progress.start()

    try:
        yield tick
    finally:
        if instants >= _PROGRESS_AFTER_INSTANTS:
            progress.stop()
