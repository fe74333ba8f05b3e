"""The `lahar` command."""

import sys
from typing import Annotated

import typer

from lahar.api.errors import InputError
from lahar.cli import (
    check,
    compare,
    crds,
    explain,
    flow,
    history,
    import_history,
    job,
    node,
    pod,
    queue,
    record,
    reservation,
    run,
    sandbox,
    simulate,
    snapshot,
    traces,
    tune,
    usage,
    version,
)
from lahar.cli.volcano_flags import VolcanoCommand

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"]},
)


def _version(asked: bool) -> None:
    if asked:
        version.version()
        raise typer.Exit


@app.callback()
def lahar(
    _: Annotated[
        bool, typer.Option("--version", callback=_version, help="Print the version.")
    ] = False,
) -> None:
    """A batch scheduler for Kubernetes that replaces Volcano, and its simulator."""


app.command(cls=VolcanoCommand)(run.run)
app.command()(sandbox.sandbox)
app.command()(simulate.simulate)
app.command()(compare.compare)
app.command()(tune.tune)
app.command(cls=explain.ManyFiles)(explain.explain)
app.command()(snapshot.snapshot)
app.command()(record.record)
app.command()(history.history)
app.command()(usage.usage)
traces.app.command("history")(import_history.import_history)
app.add_typer(traces.app, name="import")
app.add_typer(job.app, name="job")
app.add_typer(queue.app, name="queue")
app.add_typer(node.app, name="node")
app.add_typer(reservation.app, name="reservation")
app.add_typer(pod.app, name="pod")
app.add_typer(flow.jobflow, name="jobflow")
app.add_typer(flow.jobtemplate, name="jobtemplate")
app.command()(check.check)
app.command()(crds.crds)
app.command()(version.version)


def main(program: typer.Typer = app) -> None:
    try:
        program()
    except InputError as error:
        sys.exit(f"lahar: {error}")
