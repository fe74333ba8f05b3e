"""`lahar import`."""

import sys
from collections.abc import Callable, Iterable
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from lahar.api.errors import InputError, at
from lahar.api.meta import Manifest
from lahar.api.quantity import CPU, GPU, MEMORY, Resources, amount
from lahar.cli.printing import plain
from lahar.cli.progress import progress

if TYPE_CHECKING:
    from lahar.sim.inputs.traces.dates import DateOptions
    from lahar.sim.inputs.traces.trace import Trace

app = typer.Typer(no_args_is_help=True, help="Turn a trace into manifests for `lahar simulate`.")

_NOT_TEXT = {
    ".gz": "unpack it first",
    ".zip": "unpack it first",
    ".xlsx": "save it as CSV",
    ".xls": "save it as CSV",
    ".ods": "save it as CSV",
}


class DateOrder(StrEnum):
    DAY_FIRST = "day-first"
    MONTH_FIRST = "month-first"


class QueueBy(StrEnum):
    PARTITION = "Partition"
    ACCOUNT = "Account"
    QOS = "QOS"


Nodes = Annotated[
    str,
    typer.Option(
        metavar="N|MODEL=N,...",
        help="The cluster's nodes, in all or by GPU model.",
        show_default=False,
    ),
]
NodeGpus = Annotated[
    int | None, typer.Option(min=1, max=1024, help="Each node's GPUs.", show_default="8")
]
NodeCpus = Annotated[
    int | None,
    typer.Option(min=1, max=100_000, help="Each node's CPUs.", show_default="from the jobs"),
]
NodeMemory = Annotated[
    str | None, typer.Option(metavar="QUANTITY", help="Each node's memory.", show_default="1Ti")
]
Limits = Annotated[
    str,
    typer.Option(
        metavar="declared|exact|none|FACTOR",
        help="The time limit that jobs declare: the file's, their duration, none, or a multiple.",
    ),
]
Dates = Annotated[
    DateOrder | None, typer.Option(help="How to read 01/02/2024, if no other date shows it.")
]
Timezone = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="The zone of dates that state none, such as Europe/Berlin.",
        show_default="UTC",
    ),
]


def _file(metavar: str, description: str) -> object:
    return typer.Argument(metavar=f"{metavar}|-", help=description, show_default=False)


@app.command()
def sacct(
    trace: Annotated[str, _file("FILE", "What `sacct -P` printed, with its header.")],
    nodes: Nodes,
    gpus_per_node: NodeGpus = None,
    cpus_per_node: NodeCpus = None,
    memory_per_node: NodeMemory = None,
    queue_by: Annotated[
        QueueBy | None,
        typer.Option(
            case_sensitive=False, help="The column that names queues.", show_default="partition"
        ),
    ] = None,
    limits: Limits = "declared",
    dates: Dates = None,
    timezone: Timezone = None,
) -> None:
    """Print Slurm's accounting as nodes and Jobs, one JSON object a line."""
    from lahar.sim.inputs.traces.sacct import read_sacct

    options = _date_options(dates, timezone)
    size = _stated_size(gpus_per_node, cpus_per_node, memory_per_node)
    column = queue_by.value if queue_by else None
    _import(trace, lambda text: read_sacct(text, column, options), nodes, size, limits)


@app.command()
def csv(
    trace: Annotated[
        str,
        _file(
            "FILE.csv",
            "With the columns job_id, submission_time, duration and num_gpu, "
            "and any of queue, user, model, priority, limit and start_time.",
        ),
    ],
    nodes: Nodes = "64",
    gpus_per_node: NodeGpus = None,
    cpus_per_node: NodeCpus = None,
    memory_per_node: NodeMemory = None,
    limits: Limits = "declared",
    dates: Dates = None,
    timezone: Timezone = None,
) -> None:
    """Print a table of jobs as nodes and Jobs, one JSON object a line."""
    from lahar.sim.inputs.traces.general import read_csv
    from lahar.sim.inputs.traces.nodes import NODE_GPUS

    options, gpus = _date_options(dates, timezone), gpus_per_node or NODE_GPUS
    size = _stated_size(gpus_per_node, cpus_per_node, memory_per_node)
    _import(trace, lambda text: read_csv(text, gpus, options), nodes, size, limits)


@app.command()
def swf(
    trace: Annotated[str, _file("FILE.swf", "A log in the Standard Workload Format.")],
    processors: Annotated[
        int | None,
        typer.Option(min=1, max=10**8, help="The machine's.", show_default="the log's MaxProcs"),
    ] = None,
    limits: Limits = "declared",
) -> None:
    """Print a log of the Parallel Workloads Archive as a node and Jobs, one JSON object a line."""
    from lahar.sim.inputs.files import name_of
    from lahar.sim.inputs.traces import nodes, replay
    from lahar.sim.inputs.traces.swf import read_swf

    set_limits, text = _limit_setter(limits), _read(trace)
    with at(name_of(trace)), progress("Reading the trace"):
        log = read_swf(text)
        if (count := processors or log.processors) is None:
            raise InputError("its header has no MaxProcs; give --processors")
    set_limits(log.trace)
    pools, size = [nodes.Pool(1)], nodes.with_pod_slots({CPU: 1000 * count})
    _report(
        log.trace, nodes.describe(pools, size), nodes.size_warnings(log.trace.jobs, pools, size)
    )
    print_manifests(nodes.nodes(pools, size), replay.workload(log.trace.jobs))


@app.command()
def itp(
    trace: Annotated[
        str, _file("FILE.csv", "With the columns job_id, submission_time, duration and num_gpu.")
    ],
    nodes: Annotated[int, typer.Option(min=1, max=100_000, help="Nodes of 8 GPUs.")] = 64,
    limits: Annotated[
        str,
        typer.Option(
            metavar="exact|none|FACTOR",
            help="The time limit that jobs declare: their duration, none, or a multiple of it.",
        ),
    ] = "none",
) -> None:
    """Print a trace of Microsoft's ITP clusters as nodes and Jobs, one JSON object a line."""
    from lahar.sim.inputs.files import name_of
    from lahar.sim.inputs.itp import manifests, parse_trace

    factor, text = _factor(limits), _read(trace)
    with at(name_of(trace)), progress("Reading the trace"):
        jobs = parse_trace(text)
    print_manifests(manifests(jobs, nodes, factor))


def print_manifests(*parts: Iterable[Manifest]) -> None:
    import msgspec

    for manifests in parts:
        sys.stdout.buffer.writelines(msgspec.json.encode(each) + b"\n" for each in manifests)


def _import(
    path: str, read: Callable[[str], "Trace"], count: str, stated: Resources, limits: str
) -> None:
    from lahar.sim.inputs.files import name_of
    from lahar.sim.inputs.traces import nodes, replay

    with at("--nodes"):
        pools = nodes.parse_pools(count)
    set_limits, text = _limit_setter(limits), _read(path)
    with at(name_of(path)), progress("Reading the trace"):
        trace = read(text)
    set_limits(trace)
    jobs = trace.jobs
    with at("--nodes"):
        pools = nodes.pools_for(jobs, pools)
    size = nodes.node_size(jobs, stated)
    _report(trace, nodes.describe(pools, size), nodes.size_warnings(jobs, pools, size))
    config = nodes.packing_config(gpus=GPU in size, shares=len({job.queue for job in jobs}) > 1)
    print_manifests([replay.config_map(config)], nodes.nodes(pools, size), replay.workload(jobs))


def _read(path: str) -> str:
    from lahar.sim.inputs.files import read_text

    for suffix, remedy in _NOT_TEXT.items():
        if path.lower().endswith(suffix):
            raise InputError(f"{path}: only text is read; {remedy}")
    return read_text(path)


def _report(trace: "Trace", cluster: str, warnings: Iterable[str]) -> None:
    from lahar.cli.results import print_warnings

    print(plain(f"lahar: {len(trace.jobs):,} job(s) on {cluster}"), file=sys.stderr)
    print_warnings([*trace.notes, *warnings])


def _stated_size(gpus: int | None, cpus: int | None, memory: str | None) -> Resources:
    with at("--memory-per-node"):
        size = amount(MEMORY, memory) if memory else None
        if size is not None and size < 1 << 20:
            raise InputError(f"{memory} is in bytes; give it a unit, as in 512Gi")
    stated = {GPU: gpus, CPU: cpus and 1000 * cpus, MEMORY: size}
    return {name: value for name, value in stated.items() if value}


def _date_options(order: DateOrder | None, zone: str | None) -> "DateOptions":
    from zoneinfo import ZoneInfo

    from lahar.sim.inputs.traces.dates import DateOptions

    day_first = None if order is None else order is DateOrder.DAY_FIRST
    try:
        return DateOptions(day_first, ZoneInfo(zone) if zone else None)
    except (KeyError, ValueError, OSError):
        raise InputError(f"--timezone: {zone!r} is not a name such as Europe/Berlin") from None


def _limit_setter(limits: str) -> Callable[["Trace"], None]:
    """Check --limits before the file is read."""
    if limits == "declared":
        return lambda _trace: None
    factor = _factor(limits)
    return lambda trace: trace.set_limits(factor)


def _factor(limits: str) -> float | None:
    if limits in ("exact", "none"):
        return 1.0 if limits == "exact" else None
    try:
        if 0.01 <= float(limits) <= 1000:
            return float(limits)
    except ValueError:
        pass
    raise InputError(f"--limits: {limits!r} is not exact, none or a factor from 0.01 to 1000")
