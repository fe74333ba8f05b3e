"""What `simulate` and `compare` share: their options, a run, and its report."""

import dataclasses
import gc
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from enum import StrEnum
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from lahar.api.duration import format_duration, parse_duration
from lahar.api.errors import InputError, at
from lahar.cli.printing import plain
from lahar.cli.progress import Bar, progress

if TYPE_CHECKING:
    from lahar.sim.inputs.files import Inputs, Setting
    from lahar.sim.results.recording import Recording
    from lahar.sim.simulation import Simulation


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
SkipUnknownPlugins = Annotated[
    bool,
    typer.Option("--skip-unknown-plugins", help="Go on without plugins that Lahar lacks."),
]
Validate = Annotated[
    bool, typer.Option("--validate", help="Check the scheduler's invariants after every step.")
]


def end_of(until: str | None) -> float | None:
    with at("--until"):
        return None if until is None else parse_duration(until)


class Options(NamedTuple):
    end: float | None
    scheduler_names: Sequence[str] | None
    validate: bool
    record: bool
    """Whether to record holds and usage too."""


def read(paths: Sequence[str]) -> "Inputs":
    from lahar.sim.collector import rare_collections
    from lahar.sim.inputs.files import read_objects

    # Text that is being typed in must not be drawn over.
    typed = "-" in paths and sys.stdin.isatty()
    with nullcontext() if typed else progress("Reading the input"), rare_collections():
        inputs = read_objects(paths)
        gc.freeze()
    return inputs


def configured(inputs: "Inputs", config: "Setting | None", skip_unknown_plugins: bool) -> "Inputs":
    """The input, with `config`, if it is given, in place of its own configurations."""
    settings = inputs.scheduler_confs if config is None else [config]
    skipping = [each._replace(skip_unknown_plugins=skip_unknown_plugins) for each in settings]
    return dataclasses.replace(inputs, scheduler_confs=skipping)


class Run:
    """One simulation. `name` tells it from others."""

    def __init__(self, inputs: "Inputs", options: Options, name: str = "") -> None:
        from lahar.sim.simulation import Simulation

        self._options, self._name = options, name
        names = options.scheduler_names or ["volcano"]
        self._simulation = Simulation(inputs, scheduler_names=names, validate=options.validate)

    @property
    def simulation(self) -> "Simulation":
        return self._simulation

    def reached(self) -> tuple[float, float]:
        """The simulated time so far, and the time that it is expected to end at."""
        return self._simulation.clock.elapsed, self._options.end or self._simulation.horizon

    def finish(self, stopping: Callable[[], bool]) -> "Recording":
        """Run to the end, or until `stopping` returns True."""
        from lahar.scheduler.framework.violation import ViolationError
        from lahar.sim.collector import rare_collections
        from lahar.sim.results.recording import Recorder
        from lahar.sim.results.report import report

        simulation, options = self._simulation, self._options
        recorder = Recorder(simulation)
        with rare_collections():
            try:
                simulation.run(options.end, recorder.note if options.record else None, stopping)
            except ViolationError as error:
                moment = format_duration(simulation.clock.elapsed)
                under = f" under {plain(self._name)}" if self._name else ""
                raise InputError(
                    f"the scheduler violated an invariant at {moment}{under}: {error}"
                ) from None
            recording = recorder.recording(report(simulation))
            gc.freeze()  # or the process would spend its exit freeing the cluster
        return recording


def bar_of(title: str, reached: float, end: float) -> Bar:
    return Bar(
        f"{title}: {format_duration(reached):>6}", reached / end if reached and end else None
    )


def note_interruption(warnings: list[str], end: float) -> None:
    warnings.insert(0, f"interrupted at {format_duration(end)}; this is the result so far")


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
    from lahar.pages.report.page import report_page
    from lahar.sim.inputs.files import name_of

    with progress("Drawing the report"):
        page = report_page([name_of(source) for source in sources], runs)
    try:
        path.write_text(page, encoding="utf-8", errors="replace")
    except OSError as error:
        raise InputError(f"--report {path}: {error.strerror}") from None
