"""The flags and the client that all commands that talk to a cluster share."""

import inspect
import re
import sys
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import nullcontext, suppress
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from lahar.api.bus import Command
from lahar.api.errors import InputError
from lahar.api.meta import Manifest, Object
from lahar.api.scheduling import Queue
from lahar.cli.naming import NameArgument
from lahar.cli.printing import Format, plain
from lahar.cli.progress import progress

if TYPE_CHECKING:
    from lahar.kube.client import Client

T = TypeVar("T")
_COMPLETION_SECONDS = 2
_PANEL = "Connection"

Kubeconfig = Annotated[
    Path | None,
    typer.Option("--kubeconfig", "-k", help="Default: as kubectl.", rich_help_panel=_PANEL),
]
Context = Annotated[
    str | None, typer.Option("--context", help="A kubeconfig context.", rich_help_panel=_PANEL)
]
Master = Annotated[
    str | None, typer.Option("--master", "-s", help="The API server's URL.", rich_help_panel=_PANEL)
]
Namespace = Annotated[str, typer.Option("--namespace", "-n", help="Default: the context's.")]
FileNamespace = Annotated[
    str | None, typer.Option("--namespace", "-n", help="Default: the file's, else the context's.")
]
AllNamespaces = Annotated[
    bool, typer.Option("--all-namespaces", "-A", help="Look in every namespace.")
]
Output = Annotated[Format | None, typer.Option("--output", "-o", help="Print data, not a table.")]

_CONNECTION = [
    inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
    for name, annotation in (("kubeconfig", Kubeconfig), ("context", Context), ("master", Master))
]


def with_client(
    work: Callable[["Client"], Awaitable[T]],
    kubeconfig: Path | None,
    context: str | None,
    master: str | None,
    seconds: float | None = None,
) -> T:
    import asyncio

    from lahar.kube.client import connect
    from lahar.kube.transport import ApiError

    async def connected() -> T:
        async with asyncio.timeout(seconds), connect(kubeconfig, context, server=master) as client:
            try:
                # Only now, as connecting may have asked the user to log in.
                with progress("Asking the cluster") if seconds is None else nullcontext():
                    return await work(client)
            except ApiError as error:
                # A missing object comes with a reason; a missing kind does not.
                if error.code == HTTPStatus.NOT_FOUND and not error.reason:
                    raise InputError(
                        f"{error}. Does the cluster have the CRDs? "
                        "Install them with: lahar crds | kubectl apply -f -"
                    ) from None
                raise
            finally:
                for warning in client.transport.warnings:
                    print(f"Warning: {plain(warning)}", file=sys.stderr)

    return asyncio.run(connected())


def split_key(flag: str, text: str) -> tuple[str, str]:
    """Return the two parts of a flag's NAMESPACE/NAME, or raise InputError."""
    if not re.fullmatch(r"[a-z0-9-]+/[a-z0-9.-]+", text):
        raise InputError(f"{flag}: {text!r} is not NAMESPACE/NAME")
    namespace, name = text.split("/")
    return namespace, name


def on_cluster(work: Callable[..., Coroutine[Any, Any, None]]) -> Callable[..., None]:
    """Turn `work` into a command that has the connection flags, and passes it a client first.

    If `work` has a flag `name`, the name can also be given as an argument. An empty `namespace`
    becomes the context's.
    """
    own = list(inspect.signature(work).parameters.values())[1:]
    naming = NameArgument(own) if any(each.name == "name" for each in own) else None

    def command(**options: Any) -> None:
        connection = [options.pop(each.name) for each in _CONNECTION]
        if naming:
            naming.resolve(options)

        async def in_context(client: "Client") -> None:
            if options.get("namespace") == "":
                options["namespace"] = client.namespace
            await work(client, **options)

        with_client(in_context, *connection)

    parameters = [*(naming.parameters if naming else own), *_CONNECTION]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    command.__name__, command.__doc__ = work.__name__, work.__doc__
    return command


def names_of(kind: type[Object]) -> Callable[[typer.Context, str], list[str]]:
    """Return a shell completer for names of this kind. On an error or a timeout it offers none."""

    def complete(ctx: typer.Context, incomplete: str) -> list[str]:
        namespace = ctx.params.get("namespace")
        kubeconfig, context, master = (ctx.params.get(each.name) for each in _CONNECTION)
        with suppress(InputError, TimeoutError):
            found = with_client(
                lambda client: client.items(kind.resource, namespace or client.namespace),
                kubeconfig,
                context,
                master,
                _COMPLETION_SECONDS,
            )
            names = (each["metadata"]["name"] for each in found)
            return [name for name in names if name.startswith(incomplete)]
        return []

    return complete


InQueue = Annotated[
    str, typer.Option("--queue", "-q", autocompletion=names_of(Queue), help="Only this queue's.")
]


async def issue_command(client: "Client", action: str, target: Manifest) -> None:
    metadata = target["metadata"]
    reference = {key: target[key] for key in ("apiVersion", "kind")}
    reference |= {key: metadata[key] for key in ("name", "uid")}
    command = {
        "apiVersion": Command.resource.api_version,
        "kind": Command.resource.kind,
        "metadata": {
            "generateName": f"{metadata['name']}-{action.lower()}-",
            "namespace": metadata.get("namespace", "default"),
            "ownerReferences": [reference],
        },
        "action": action,
        "target": reference,
    }
    await client.create(command)
