"""`lahar sandbox`."""

import shlex
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

import typer

from lahar.api.errors import InputError, at

if TYPE_CHECKING:
    from lahar.sandbox.nodes import Fleet
    from lahar.web.server import Address


def sandbox(
    nodes: Annotated[
        int | None, typer.Option(help="How many nodes. Default: 4.", min=0, max=100_000)
    ] = None,
    gpus: Annotated[
        int | None, typer.Option(help="GPUs of 80 GiB on each. Default: 8.", min=0, max=64)
    ] = None,
    nodes_file: Annotated[
        str | None,
        typer.Option(
            help="Take the Nodes from this file, such as `kubectl get nodes -o yaml` writes.",
            metavar="FILE",
        ),
    ] = None,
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
    page_address: Annotated[
        str | None,
        typer.Option(
            help="For the live page. Default: 127.0.0.1:8090, or else a free port.",
            metavar="HOST:PORT",
        ),
    ] = None,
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

    page = _page_address(page_address)
    fleet = _fleet(nodes, gpus, nodes_file, dra=dra)
    configuration = read_configuration(scheduler_conf)
    kubectl = binary("kubectl")

    def announce(kubeconfig: Path, page: "Address") -> None:
        print(f"The sandbox is ready, with {len(fleet.nodes)} nodes. In another terminal:\n")
        print(f"  export KUBECONFIG={shlex.quote(str(kubeconfig))}")
        print(f"  {shlex.quote(str(kubectl))} get nodes,queues\n")
        print(f"Its live page is at http://{page}/\n", flush=True)

    start_logging()
    with (
        TemporaryDirectory(prefix="lahar-sandbox-") as files,
        ControlPlane(Path(files), device_gates=dra) as plane,
    ):
        arguments = (plane, fleet, configuration, scheduler_conf, page, announce)
        run_until_signalled(partial(run_sandbox, *arguments))


def _page_address(text: str | None) -> "Address":
    from lahar.daemon.settings import PAGE_ADDRESS
    from lahar.web.page import is_loopback
    from lahar.web.server import Address

    with at("--page-address"):
        address = PAGE_ADDRESS if text is None else Address.parse(text)
        if not is_loopback(address.host):
            raise InputError(f"a sandbox listens only on loopback, as in 127.0.0.1:{address.port}")
    return address


def _fleet(nodes: int | None, gpus: int | None, file: str | None, *, dra: bool) -> "Fleet":
    from lahar.cli.results import print_warnings
    from lahar.sandbox.nodes import alike, read_nodes

    if file is None:
        return alike(4 if nodes is None else nodes, 8 if gpus is None else gpus, dra=dra)
    if nodes is not None or gpus is not None or dra:
        raise InputError("--nodes-file cannot be given with --nodes, --gpus or --dra")
    fleet, warnings = read_nodes(file)
    print_warnings(warnings)
    return fleet
