"""`lahar record`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from lahar.api.duration import parse_duration
from lahar.api.errors import InputError, at
from lahar.cli.connection import Context, Kubeconfig, Master, split_key
from lahar.cli.periods import DEFAULT_DATABASE, DatabaseOption

if TYPE_CHECKING:
    import asyncio


def record(
    database: DatabaseOption = DEFAULT_DATABASE,
    keep: Annotated[
        str, typer.Option(metavar="DURATION", help="Remove what ended longer ago than this.")
    ] = "400d",
    user_label: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY", help="A label or annotation that names a job's user."),
    ] = None,
    model_label: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY", help="A label that names the model of a node's GPUs."),
    ] = None,
    scheduler_configmap: Annotated[
        str, typer.Option(metavar="NAMESPACE/NAME", help="The configuration to record for replays.")
    ] = "volcano-system/volcano-scheduler-configmap",
    listen_address: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Serve /metrics, /healthz and /readyz here."),
    ] = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    master: Master = None,
) -> None:
    """Watch a cluster, under any scheduler, and keep its history. It changes nothing there."""
    from contextlib import nullcontext

    from lahar.daemon.process import run_until_signalled, start_logging
    from lahar.history.database import Database
    from lahar.history.recorder import Recorder, Settings
    from lahar.kube.client import connect
    from lahar.web.server import Address, application, serving

    with at("--keep"):
        if not (seconds := parse_duration(keep)):
            raise InputError("it must be more than 0")
    with at("--listen-address"):
        address = None if listen_address is None else Address.parse(listen_address)
    configmap = split_key("--scheduler-configmap", scheduler_configmap)
    settings = Settings(seconds, configmap, user_label or (), model_label or ())

    async def main(stop: "asyncio.Event") -> None:
        async with connect(kubeconfig, context, master) as client:
            recorder = Recorder(client, opened, settings)
            app = application(lambda: None, recorder.problem, recorder.metrics)
            async with serving(app, address) if address else nullcontext():
                await recorder.run(stop)

    with Database(database) as opened:
        # The thread that writes gives up the GIL for each row, and would wait 5 ms to get it back.
        sys.setswitchinterval(1e-4)
        start_logging()
        run_until_signalled(main)
