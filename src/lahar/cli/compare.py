"""`lahar compare`."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lahar.api.errors import InputError, at
from lahar.cli import simulating
from lahar.cli.printing import plain
from lahar.cli.progress import INTERRUPTED
from lahar.cli.simulating import Output

if TYPE_CHECKING:
    from lahar.sim.results.comparison import Comparison

_MAX_CONFIG_BYTES = 1 << 20
_MAX_CHANGES = 20


def compare(
    paths: Annotated[
        list[str],
        typer.Argument(
            metavar="A.conf B.conf... FILE|DIR|-...",
            help="Two or more scheduler configurations, then the manifests to run under each.",
            show_default=False,
        ),
    ],
    until: simulating.Until = None,
    output: simulating.OutputOption = Output.TABLE,
    report: simulating.ReportPath = None,
    scheduler_name: simulating.SchedulerNames = None,
    validate: simulating.Validate = False,
) -> None:
    """Simulate one workload under several configurations, and set the results side by side."""
    import msgspec

    from lahar.cli.results import print_warnings
    from lahar.cli.sides import run_sides
    from lahar.scheduler.framework.config import parse_config
    from lahar.sim.inputs.files import read_setting
    from lahar.sim.results import comparison
    from lahar.sim.results.truncation import truncated

    end = simulating.end_of(until)
    simulating.check_report_path(report)
    configs, files = _split(paths)
    settings = dict(zip(_names(configs), map(read_setting, configs), strict=True))
    for setting in settings.values():
        with at(setting.place):
            parse_config(setting.text)  # now, and not after the others have run
    inputs = simulating.read(files)
    options = simulating.Options(end, scheduler_name, validate, record=bool(report))
    runs = run_sides(inputs, settings, options)
    cut = min((run.report.summary.end for run in runs.values() if run.interrupted), default=None)
    if cut is not None:
        runs = {name: truncated(run, cut) for name, run in runs.items()}
    result = comparison.compare({name: run.report for name, run in runs.items()})
    if cut is not None:
        simulating.note_interruption(result.warnings, cut)
    print_warnings(result.warnings)
    if output is Output.JSON:
        sys.stdout.buffer.write(msgspec.json.encode(result) + b"\n")
    else:
        _print(result)
    if report:
        simulating.write_report(report, files, runs)
    if cut is not None:
        raise typer.Exit(INTERRUPTED)


def _split(paths: list[str]) -> tuple[list[str], list[str]]:
    count = 0
    while count < len(paths) and _is_config(paths[count], expected=count < 2):
        count += 1
    if count < 2:
        found = f"{paths[count]} is not one" if paths[count:] else "there is only one"
        raise InputError(f"two scheduler configurations must come first, and {found}")
    if count == len(paths):
        raise InputError("the manifests to simulate must follow the configurations")
    return paths[:count], paths[count:]


def _is_config(path: str, *, expected: bool) -> bool:
    """Return True if `path` is a scheduler configuration, by its name or else its content.

    A pipe can be read only once, so it counts as one if `expected`.
    """
    from lahar.api.core import ConfigMap
    from lahar.sim.inputs.files import Inputs, read_text

    file = Path(path)
    if path == "-" or not file.is_file():
        return not file.is_dir() and (expected or file.suffix.lower() == ".conf")
    if file.suffix.lower() == ".conf":
        return True
    if file.stat().st_size > _MAX_CONFIG_BYTES:
        return False
    text = read_text(path)
    if "apiVersion" not in text:
        return bool(re.search(r"\b(actions|tiers)\b", text))
    inputs = Inputs()
    inputs.add_text(text, path)
    return bool(inputs.scheduler_confs) and all(each.kind is ConfigMap for each in inputs.objects)


def _names(paths: Sequence[str]) -> list[str]:
    """Return the shortest distinct names for the configurations."""
    for names in ([Path(path).name for path in paths], list(paths)):
        if len(set(names)) == len(paths):
            return names
    return [f"{path} ({number})" for number, path in enumerate(paths, 1)]


def _print(result: "Comparison") -> None:
    from rich.text import Text

    from lahar.cli.results import new_console, new_table
    from lahar.sim.results.comparison import describe, figures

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
