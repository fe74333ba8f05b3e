"""`lahar import`."""

import sys
from typing import Annotated

import typer

from lahar.api.errors import InputError, at
from lahar.cli.progress import progress

app = typer.Typer(no_args_is_help=True, help="Turn a trace into manifests for `lahar simulate`.")


@app.command()
def itp(
    trace: Annotated[
        str,
        typer.Argument(
            metavar="FILE.csv|-",
            help="With the columns job_id, submission_time, duration and num_gpu.",
            show_default=False,
        ),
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
    import msgspec

    from lahar.sim.inputs.files import name_of, read_text
    from lahar.sim.inputs.itp import manifests, parse_trace

    factor, text = _factor(limits), read_text(trace)
    with at(name_of(trace)), progress("Reading the trace"):
        jobs = parse_trace(text)
    for manifest in manifests(jobs, nodes, factor):
        sys.stdout.buffer.write(msgspec.json.encode(manifest) + b"\n")


def _factor(limits: str) -> float | None:
    if limits in ("exact", "none"):
        return 1.0 if limits == "exact" else None
    try:
        if 0.01 <= float(limits) <= 1000:
            return float(limits)
    except ValueError:
        pass
    raise InputError(f"--limits: {limits!r} is not exact, none or a factor from 0.01 to 1000")
