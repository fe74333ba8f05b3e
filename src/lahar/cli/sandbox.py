"""`lahar sandbox`."""

import shlex
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer


def sandbox(
    nodes: Annotated[int, typer.Option(help="How many nodes.", min=0, max=100_000)] = 4,
    gpus: Annotated[int, typer.Option(help="GPUs of 80 GiB on each.", min=0, max=64)] = 8,
    scheduler_conf: Annotated[
        Path | None,
        typer.Option(
            help="A volcano-scheduler.conf, bare or in its ConfigMap. Reloaded on change."
        ),
    ] = None,
    dra: Annotated[
        bool,
        typer.Option(
            "--dra",
            help="Publish the GPUs in ResourceSlices, with a claim template named gpu.",
        ),
    ] = False,
) -> None:
    """Start a real Kubernetes control plane with Lahar and fake nodes, for use with kubectl.

    No container runs. A pod ends when its `lahar.dev/run-for` annotation or its `sleep N` command
    says. Everything listens on loopback, and is removed by Ctrl-C.
    """
    from functools import partial

    from lahar.daemon.process import run_until_signalled, start_logging
    from lahar.sandbox.binaries import binary
    from lahar.sandbox.configuration import read_configuration
    from lahar.sandbox.control_plane import ControlPlane
    from lahar.sandbox.main import run_sandbox

    configuration = read_configuration(scheduler_conf)
    kubectl = binary("kubectl")

    def announce(kubeconfig: Path) -> None:
        print(f"The sandbox is ready, with {nodes} nodes. In another terminal:\n")
        print(f"  export KUBECONFIG={shlex.quote(str(kubeconfig))}")
        print(f"  {shlex.quote(str(kubectl))} get nodes,queues\n", flush=True)

    start_logging()
    with (
        TemporaryDirectory(prefix="lahar-sandbox-") as files,
        ControlPlane(Path(files), device_gates=dra) as plane,
    ):
        arguments = (plane, nodes, gpus, configuration, scheduler_conf, announce)
        run_until_signalled(partial(run_sandbox, *arguments, dra=dra))
