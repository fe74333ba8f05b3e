"""`lahar explain`."""

import gc
import sys
from enum import StrEnum
from os.path import exists
from threading import Event
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from lahar.api.errors import InputError, MissingRightsError
from lahar.cli.connection import Context, Kubeconfig, Master, with_client
from lahar.cli.progress import INTERRUPTED, on_interrupt, progress
from lahar.cli.simulating import SchedulerNames, read
from lahar.cli.snapshot import SchedulerConfigMap, Snapshot, take_snapshot

if TYPE_CHECKING:
    from lahar.kube.client import Client
    from lahar.sim.explain.explanation import Explanation

_FILE_FLAGS = ("-f", "--filename")
_SUFFIXES = (".yaml", ".yml", ".json")


class Output(StrEnum):
    TEXT = "text"
    JSON = "json"


class ManyFiles(TyperCommand):
    """Lets one `-f` take several files, as a shell's `*.yaml` gives them."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spelt: list[str] = []
        for word in args:
            after_file = len(spelt) > 1 and spelt[-2] in _FILE_FLAGS
            spelt += ["-f", word] if after_file and _is_file(word) else [word]
        return super().parse_args(ctx, spelt)


def _is_file(word: str) -> bool:
    if word.startswith("-"):
        return word == "-"
    return word.lower().endswith(_SUFFIXES) or exists(word)  # noqa: PTH110 (never raises)


def explain(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="NAME",
            help="A Job, PodGroup or pod, or NAMESPACE/NAME. Default: all that wait.",
        ),
    ] = None,
    files: Annotated[
        list[str] | None,
        typer.Option(
            *_FILE_FLAGS, metavar="FILE|DIR|-...", help="Read manifests, not the live cluster."
        ),
    ] = None,
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", help="Default: any, the context's first.")
    ] = None,
    config: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="A volcano-scheduler.conf, to use instead of the one found."
        ),
    ] = None,
    output: Annotated[Output, typer.Option("--output", "-o", help="What to print.")] = Output.TEXT,
    scheduler_name: SchedulerNames = None,
    scheduler_configmap: SchedulerConfigMap = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    master: Master = None,
) -> None:
    """Say why a job waits, when it should start, and what would start it now."""
    from lahar.cli.stored_explanation import stored_explanation
    from lahar.kube.transport import ApiError
    from lahar.sim.explain import explanation
    from lahar.sim.inputs.files import read_setting

    if files and (kubeconfig or context or master or scheduler_configmap):
        raise InputError(
            "give -f or a cluster, not both. To try a file on a cluster: "
            "lahar snapshot | lahar explain NAME -f - FILE"
        )
    if name and not files and name.lower().endswith(_SUFFIXES):
        raise InputError(f"to read {name} as a file, pass it with -f")
    setting = None if config is None else read_setting(config)

    async def read_cluster(client: "Client") -> "tuple[Snapshot, str] | Explanation":
        try:
            return await take_snapshot(client, scheduler_configmap), client.namespace
        except MissingRightsError as error:
            if setting:
                raise
            try:
                return await stored_explanation(client, name, namespace or client.namespace)
            except ApiError:
                raise error from None

    if files:
        inputs, warnings, home = read(files), list[str](), "default"
    else:
        found = with_client(read_cluster, kubeconfig, context, master)
        if isinstance(found, explanation.Explanation):
            _print(found, output, named=name is not None)
            return
        (inputs, _, warnings), home = found
    # Each dry run builds a whole cluster, and the collector would walk them again and again.
    gc.set_threshold(100_000)
    names = scheduler_name or ["volcano"]
    interrupted = Event()
    with on_interrupt(interrupted.set), progress("Trying changes" if name else "Explaining"):
        result = explanation.explain(
            inputs,
            setting,
            name,
            namespace=namespace,
            default_namespace=home,
            scheduler_names=names,
            stopping=interrupted.is_set,
        )
    if name and interrupted.is_set():
        warnings.append("interrupted; other or smaller changes might also start it")
    result.warnings[:0] = warnings
    _print(result, output, named=name is not None)
    if interrupted.is_set():
        raise typer.Exit(INTERRUPTED)


def _print(result: "Explanation", output: Output, *, named: bool) -> None:
    import msgspec

    from lahar.cli.explanations import print_job, print_overview
    from lahar.cli.results import print_warnings

    print_warnings(result.warnings)
    if output is Output.JSON:
        sys.stdout.buffer.write(msgspec.json.encode(result) + b"\n")
    elif named:
        print_job(result)
    else:
        print_overview(result)
