"""`lahar tune`."""

import sys
from collections.abc import Sequence
from contextlib import closing
from enum import StrEnum
from importlib.util import find_spec
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Annotated

import typer

from lahar.api.duration import format_duration, parse_duration
from lahar.api.errors import InputError, at
from lahar.cli import simulating
from lahar.cli.progress import INTERRUPTED, Bar, on_interrupt, progress
from lahar.cli.simulating import Output

if TYPE_CHECKING:
    from lahar.sim.inputs.files import Inputs, Setting
    from lahar.tuning.space import Candidate, Space
    from lahar.tuning.store import Store
    from lahar.tuning.tasks import Workers

_TARGET = Path("tuned.conf")


class Objective(StrEnum):
    SLOWDOWN = "slowdown"
    MEAN_WAIT = "mean-wait"
    P99_WAIT = "p99-wait"
    LONGEST_WAIT = "longest-wait"
    UTILISATION = "utilisation"
    LOST = "lost"


def tune(
    paths: Annotated[
        list[str],
        typer.Argument(
            metavar="FILE|DIR|-", help="A cluster and its history of jobs.", show_default=False
        ),
    ],
    config: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="The volcano-scheduler.conf to improve, if not that of the input."
        ),
    ] = None,
    vary: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=VALUE,...",
            help="Try only these changes, such as allocate.holdPatience=6h,48h or fairshare=on; "
            "may be repeated.",
        ),
    ] = None,
    objective: Annotated[Objective, typer.Option(help="What to improve.")] = Objective.SLOWDOWN,
    max_wait: Annotated[
        str | None,
        typer.Option(
            metavar="TIME",
            help="Reject a configuration under which any job waits longer.",
            show_default="twice the longest wait under yours",
        ),
    ] = None,
    max_lost: Annotated[
        str,
        typer.Option(
            metavar="PERCENT", help="Reject one that loses more of the work than this, and yours."
        ),
    ] = "5%",
    holdout: Annotated[
        str,
        typer.Option(
            metavar="PERCENT", help="The latest jobs, which the search does not see, to check on."
        ),
    ] = "30%",
    write: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Where to write the chosen configuration.",
            show_default="tuned.conf",
        ),
    ] = None,
    workers: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=1, max=4096, help="How many runs at once.", show_default="all cores"
        ),
    ] = None,
    dask: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Send the runs to the Dask scheduler there."),
    ] = None,
    store: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="Where finished runs are kept, so that a search resumes.",
            show_default="~/.cache/lahar/tune",
        ),
    ] = None,
    output: simulating.OutputOption = Output.TABLE,
    scheduler_name: simulating.SchedulerNames = None,
    skip_unknown_plugins: simulating.SkipUnknownPlugins = False,
) -> None:
    """Search for a better scheduler configuration on a history of jobs, and write it."""
    import msgspec

    from lahar.cli.results import print_warnings
    from lahar.cli.tune_results import print_tuning
    from lahar.sim.inputs.files import read_setting
    from lahar.tuning.changes import usual_changes
    from lahar.tuning.judging import Goal
    from lahar.tuning.listed import listed_changes
    from lahar.tuning.parts import Split
    from lahar.tuning.runs import Runs
    from lahar.tuning.search import Search
    from lahar.tuning.space import Space
    from lahar.tuning.workload import Workload
    from lahar.tuning.writing import check_target, write_config

    with at("--max-wait"):
        longest = None if max_wait is None else parse_duration(max_wait)
    goal = Goal(objective.value, longest, _percentage("--max-lost", max_lost))
    if (unseen := _percentage("--holdout", holdout)) > 0.9:
        raise InputError("--holdout: at most 90% may be held out")
    _check_dask(dask, workers)
    setting = None if config is None else read_setting(config)
    inputs = simulating.configured(simulating.read(paths), setting, skip_unknown_plugins)
    target, kept = write or _TARGET, _store(store)
    with at(str(target)):
        check_target(target, [*paths, config or "-"], named=write is not None)
    space, workload = Space(_setting_of(inputs)), Workload(inputs)
    changes = listed_changes(vary, space) if vary else usual_changes(space.config, workload)
    split, interrupted = Split(workload, unseen), Event()

    with closing(_workers(dask, workers)) as pool:
        runs = Runs(pool, kept, scheduler_name or ["volcano"], interrupted.is_set)
        search = Search(space, split, runs, goal)
        with on_interrupt(interrupted.set), progress(lambda: [Bar(search.doing, runs.done)]):
            result = search.run(changes, exhaustive=bool(vary))

    chosen = None if result.chosen is None else space.candidates[result.chosen]
    if chosen is None:
        result.warnings.insert(0, "interrupted; this is the result so far. Run it again to resume.")
    if kept.problem:
        result.warnings.append(f"finished runs could not be kept in {kept.problem}")
    result.warnings += _input_warnings(inputs, space, chosen)
    if chosen is not None:
        result.warnings += write_config(target, space.setting.text, chosen)
    print_warnings(result.warnings)
    print(
        f"lahar: {runs.simulated:,} runs took {format_duration(runs.cpu_seconds)} of CPU; "
        f"{runs.stored:,} more were in the store",
        file=sys.stderr,
    )
    if output is Output.JSON:
        sys.stdout.buffer.write(msgspec.json.encode(result) + b"\n")
    else:
        print_tuning(result, str(target))
    if chosen is None:
        raise typer.Exit(INTERRUPTED)


def _percentage(flag: str, text: str) -> float:
    from lahar.scheduler.framework.arguments import Arguments

    if (part := Arguments({flag: text}).percentage(flag)) is None:
        raise InputError(f"{flag}: expected a percentage, such as 10%")
    return part


def _setting_of(inputs: "Inputs") -> "Setting":
    """The input's latest configuration, which is the one that a change would replace."""
    from lahar.scheduler.framework.config import DEFAULT_CONFIG
    from lahar.sim.inputs.files import Setting

    settings = [Setting(DEFAULT_CONFIG, "the default configuration"), *inputs.scheduler_confs]
    return max(reversed(settings), key=lambda each: each.at)


def _store(directory: Path | None) -> "Store":
    from lahar.sandbox.binaries import cache_directory
    from lahar.tuning.store import Store

    if directory is None:
        return Store(cache_directory() / "tune")
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"--store {directory}: {error.strerror}") from None
    return Store(directory)


def _check_dask(address: str | None, workers: int | None) -> None:
    if address is None:
        return
    if not address.strip():
        raise InputError("--dask: expected an address, such as tcp://127.0.0.1:8786")
    if workers is not None:
        raise InputError("--workers counts local processes, so it cannot be used with --dask")
    if find_spec("distributed") is None:
        raise InputError("--dask needs Dask: install Lahar with its extra, as lahar[dask]")


def _workers(address: str | None, count: int | None) -> "Workers":
    if address is None:
        from lahar.tuning.processes import LocalWorkers, usable_cores

        return LocalWorkers(count or usable_cores())
    from lahar.tuning.dask_workers import DaskWorkers

    with at(f"--dask {address}"):
        workers = DaskWorkers(address.strip())
    if not workers.threads:
        print("lahar: the Dask cluster has no workers yet; waiting for some", file=sys.stderr)
    return workers


def _input_warnings(inputs: "Inputs", space: "Space", chosen: "Candidate | None") -> Sequence[str]:
    """As `simulate` gives them, and the fields that the chosen changes leave without effect."""
    from lahar.sim.inputs.warnings import input_warnings

    own = [f"{space.setting.place}: {each}" for each in space.config.warnings]
    configs = [space.config, *([space.parsed(chosen.edits)] if chosen else ())]
    return [*inputs.warnings, *own, *input_warnings(inputs.objects, configs)]
