"""`lahar queue`. Here `-n` is the name, as in vcctl: queues have no namespace."""

import sys
from collections import Counter
from contextlib import suppress
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from lahar.api.core import ConfigMap
from lahar.api.errors import InputError
from lahar.api.kinds import decode_as
from lahar.api.meta import Manifest
from lahar.api.scheduling import DEFAULT_QUEUE, ROOT_QUEUE, PodGroup, Queue
from lahar.cli.connection import Output, issue_command, names_of, on_cluster
from lahar.cli.files import submit
from lahar.cli.printing import print_data, print_object, print_objects, print_table
from lahar.cli.queue_share import share
from lahar.cli.queue_tree import forest, print_tree
from lahar.cli.snapshot import SchedulerConfigMap

if TYPE_CHECKING:
    from lahar.kube.client import Client

app = typer.Typer(no_args_is_help=True, help="Manage queues, and see what they use.")

app.command()(share)

Name = Annotated[
    str, typer.Option("--name", "-n", autocompletion=names_of(Queue), help="The queue's name.")
]
_PHASES = ("Inqueue", "Pending", "Running", "Unknown", "Completed")


class State(StrEnum):
    OPEN = "Open"
    CLOSED = "Closed"


class Action(StrEnum):
    OPEN = "open"
    CLOSE = "close"
    UPDATE = "update"


@app.command()
@on_cluster
async def create(
    client: "Client",
    name: Annotated[str, typer.Option("--name", "-n", help="The queue's name.")],
    weight: Annotated[
        int, typer.Option("--weight", "-w", min=1, max=65535, help="Its share, under proportion.")
    ] = 1,
    state: Annotated[
        State,
        typer.Option("--state", "-S", case_sensitive=False, help="A closed queue takes no jobs."),
    ] = State.OPEN,
    scheduler_configmap: SchedulerConfigMap = None,
) -> None:
    """Create a queue."""
    manifest = {"apiVersion": Queue.resource.api_version, "kind": Queue.resource.kind}
    spec = {"metadata": {"name": name}, "spec": {"weight": weight}}
    created = await submit(client, Queue, manifest | spec)
    if state is State.CLOSED:
        await issue_command(client, "CloseQueue", created)
    print(f"Created queue {name}")
    if weight != 1:
        await _warn_if_weights_are_unused(client, scheduler_configmap)


@app.command()
@on_cluster
async def operate(
    client: "Client",
    name: Name,
    action: Annotated[
        Action, typer.Option("--action", "-a", case_sensitive=False, help="What to do.")
    ],
    weight: Annotated[
        int | None, typer.Option("--weight", "-w", min=1, max=65535, help="For --action update.")
    ] = None,
    scheduler_configmap: SchedulerConfigMap = None,
) -> None:
    """Open or close a queue, or update its weight."""
    if (action is Action.UPDATE) != (weight is not None):
        raise InputError("--action update needs --weight, and no other action takes it")
    if action is Action.UPDATE:
        await client.patch(Queue.resource, "", name, {"spec": {"weight": weight}})
        print(f"Set the weight of queue {name} to {weight}")
        await _warn_if_weights_are_unused(client, scheduler_configmap)
        return
    if action is Action.CLOSE and name == ROOT_QUEUE:
        raise InputError("the root queue cannot be closed")
    queue = await client.get(Queue.resource, "", name)
    await issue_command(client, f"{action.title()}Queue", queue)
    print(f"{'Opening' if action is Action.OPEN else 'Closing'} queue {name}")


@app.command("list")
@on_cluster
async def list_queues(client: "Client", output: Output = None) -> None:
    """List queues, with their PodGroups counted by phase."""
    found = await client.items(Queue.resource)
    if output:
        print_objects(found, output)
    else:
        await _print_queues(client, found)


@app.command()
@on_cluster
async def get(client: "Client", name: Name, output: Output = None) -> None:
    """Show one queue."""
    found = await client.get(Queue.resource, "", name)
    if output:
        print_object(found, output)
    else:
        await _print_queues(client, [found])


@app.command()
@on_cluster
async def delete(client: "Client", name: Name) -> None:
    """Delete a queue."""
    await client.delete(Queue.resource, "", name)
    print(f"Deleted queue {name}")


@app.command()
@on_cluster
async def tree(
    client: "Client",
    all_resources: Annotated[
        bool, typer.Option("--all-resources", help="Also show resources that no quota names.")
    ] = False,
    output: Output = None,
) -> None:
    """Show the tree of queues, with what each uses against its quota, and what waits in it."""
    from lahar.kube.transport import ApiError

    queues = [decode_as(Queue, each) for each in await client.items(Queue.resource)]
    groups = None
    try:
        groups = [decode_as(PodGroup, each) for each in await client.items(PodGroup.resource)]
    except ApiError as error:
        print(f"Warning: waiting jobs are not shown: {error}", file=sys.stderr)
    roots = forest(queues, groups)
    if output:
        print_data({"queues": roots}, output)
    else:
        print_tree(roots, all_resources)


async def _print_queues(client: "Client", manifests: list[Manifest]) -> None:
    groups = (decode_as(PodGroup, each) for each in await client.items(PodGroup.resource))
    counts = Counter(
        (group.spec.queue or DEFAULT_QUEUE, group.status.phase or "Pending") for group in groups
    )
    print_table(
        ["Name", "Weight", "State", "Parent", *_PHASES],
        (
            [queue.metadata.name, queue.spec.weight, queue.status.state, queue.spec.parent]
            + [counts[queue.metadata.name, phase] for phase in _PHASES]
            for queue in (decode_as(Queue, each) for each in manifests)
        ),
    )


async def _warn_if_weights_are_unused(client: "Client", configmap: str | None) -> None:
    from lahar.kube.transport import ApiError
    from lahar.scheduler.framework.config import config_key, parse_config

    if client.transport.warnings:  # the webhooks have warned already
        return
    place = configmap or "volcano-system/volcano-scheduler-configmap"
    namespace, _, name = place.partition("/")
    with suppress(ApiError, InputError):  # one may manage queues without permission to read it
        data = (await client.get(ConfigMap.resource, namespace, name)).get("data", {})
        config = parse_config(data.get(config_key(data), ""), skip_unknown_plugins=True)
        if not config.plugin("proportion"):
            advice = " Under capacity, set spec.deserved." if config.plugin("capacity") else ""
            cause = f"{place} lacks the proportion plugin"
            print(f"Warning: the weight has no effect, as {cause}.{advice}", file=sys.stderr)
