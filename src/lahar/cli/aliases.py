"""Volcano's commands vsub, vjobs, vqueues, vcancel, vsuspend and vresume, as forms of `lahar`'s.

In these, unlike in vcctl and `lahar`, `-n` is the name and `-N` the namespace.
"""

from collections.abc import Callable
from typing import Annotated

import typer

from lahar.cli.app import app, main
from lahar.cli.connection import Context, Kubeconfig, Master

Name = Annotated[str, typer.Option("--name", "-n", help="The Job's name.")]
Namespace = Annotated[str | None, typer.Option("--namespace", "-N", help="Default: the context's.")]


def _lahar(*command: str, **flags: object) -> None:
    given = {
        key.replace("_", "-"): v for key, v in flags.items() if v is not None and v is not False
    }
    app([*command, *(f"--{key}" if v is True else f"--{key}={v}" for key, v in given.items())])


def _program(function: Callable[..., None]) -> Callable[[], None]:
    alias = typer.Typer(add_completion=False, context_settings=app.info.context_settings)
    alias.command()(function)
    return lambda: main(alias)


def _on_one_job(verb: str, description: str) -> Callable[[], None]:
    def command(
        name: Name,
        namespace: Namespace = None,
        kubeconfig: Kubeconfig = None,
        context: Context = None,
        master: Master = None,
    ) -> None:
        connection = {"kubeconfig": kubeconfig, "context": context, "master": master}
        _lahar("job", verb, name=name, namespace=namespace, **connection)

    command.__doc__ = f"{description} The same as `lahar job {verb}`."
    return _program(command)


vcancel = _on_one_job("delete", "Delete a Job.")
vsuspend = _on_one_job("suspend", "Stop a Job's pods until it is resumed.")
vresume = _on_one_job("resume", "Queue a suspended Job again.")


@_program
def vsub(
    name: Name,
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-N", envvar="VOLCANO_DEFAULT_JOB_NAMESPACE")
    ] = None,
    image: Annotated[
        str | None, typer.Option("--image", "-i", envvar="VOLCANO_DEFAULT_IMAGE")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option("--scheduler", "-S", envvar="VOLCANO_SCHEDULER_NAME")
    ] = None,
    command: Annotated[str | None, typer.Option("--command", "-c")] = None,
    minimum: Annotated[int, typer.Option("--min", "-m", min=0)] = 1,
    replicas: Annotated[int, typer.Option("--replicas", "-r", min=0)] = 1,
    requests: Annotated[str | None, typer.Option("--requests", "-R")] = None,
    limits: Annotated[str | None, typer.Option("--limits", "-L")] = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    master: Master = None,
) -> None:
    """Submit a Job. The same as `lahar job run`."""
    pod = {"image": image, "command": command, "requests": requests, "limits": limits}
    job = {"name": name, "namespace": namespace, "min": minimum, "replicas": replicas}
    connection = {"kubeconfig": kubeconfig, "context": context, "master": master}
    _lahar("job", "run", scheduler=scheduler, **job, **pod, **connection)


@_program
def vjobs(
    name: Annotated[str | None, typer.Option("--name", "-n", help="Show only this Job.")] = None,
    namespace: Namespace = None,
    all_namespaces: Annotated[bool, typer.Option("--all-namespaces")] = False,
    scheduler: Annotated[str | None, typer.Option("--scheduler", "-S")] = None,
    selector: Annotated[str | None, typer.Option(help="Part of the name.")] = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    master: Master = None,
) -> None:
    """List Jobs, or show one. The same as `lahar job list` and `lahar job view`."""
    where = {"namespace": namespace, "kubeconfig": kubeconfig, "context": context, "master": master}
    if name:
        _lahar("job", "view", name=name, **where)
    else:
        filters = {"all_namespaces": all_namespaces, "scheduler": scheduler, "selector": selector}
        _lahar("job", "list", **filters, **where)


@_program
def vqueues(
    name: Annotated[str | None, typer.Option("--name", "-n", help="Show only this queue.")] = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    master: Master = None,
) -> None:
    """List queues, or show one. The same as `lahar queue list` and `lahar queue get`."""
    verb = "get" if name else "list"
    _lahar("queue", verb, name=name or None, kubeconfig=kubeconfig, context=context, master=master)
