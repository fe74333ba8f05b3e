"""`lahar queue`. Here `-n` is the name, as in vcctl: queues have no namespace."""

from collections import Counter
from collections.abc import Iterator
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from lahar.api.errors import InputError
from lahar.api.kinds import decode_as
from lahar.api.meta import Manifest
from lahar.api.quantity import Resources, add, format_amount, parse_resources
from lahar.api.scheduling import DEFAULT_QUEUE, ROOT_QUEUE, PodGroup, Queue
from lahar.cli.connection import Output, issue_command, names_of, on_cluster
from lahar.cli.files import submit
from lahar.cli.printing import print_data, print_object, print_objects, print_table

if TYPE_CHECKING:
    from lahar.kube.client import Client

app = typer.Typer(no_args_is_help=True, help="Manage queues, and see what they use.")

Name = Annotated[
    str, typer.Option("--name", "-n", autocompletion=names_of(Queue), help="The queue's name.")
]
_PHASES = ("Inqueue", "Pending", "Running", "Unknown", "Completed")
_AMOUNTS = ("allocated", "guarantee", "deserved", "capability")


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
) -> None:
    """Create a queue."""
    manifest = {"apiVersion": Queue.resource.api_version, "kind": Queue.resource.kind}
    spec = {"metadata": {"name": name}, "spec": {"weight": weight}}
    created = await submit(client, Queue, manifest | spec)
    if state is State.CLOSED:
        await issue_command(client, "CloseQueue", created)
    print(f"Created queue {name}")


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
) -> None:
    """Open or close a queue, or update its weight."""
    if (action is Action.UPDATE) != (weight is not None):
        raise InputError("--action update needs --weight, and no other action takes it")
    if action is Action.UPDATE:
        await client.patch(Queue.resource, "", name, {"spec": {"weight": weight}})
        print(f"Set the weight of queue {name} to {weight}")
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
async def tree(client: "Client", output: Output = None) -> None:
    """Show the tree of queues, with what each uses against its quota."""
    roots = _forest([decode_as(Queue, each) for each in await client.items(Queue.resource)])
    if output:
        print_data({"queues": roots}, output)
        return
    header = ["Name", "State", "Weight", "Resource", *map(str.title, _AMOUNTS), "Used"]
    print_table(header, (row for root in roots for row in _tree_rows(root, "", "")))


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


def _forest(queues: list[Queue]) -> list[Manifest]:
    """The root first; then any queue that is cut off from it by a missing parent or a loop."""
    children: dict[str, list[Queue]] = {}
    for queue in queues:
        children.setdefault(queue.spec.parent or ROOT_QUEUE, []).append(queue)
    names = {queue.metadata.name for queue in queues}
    shown = set()
    used: dict[str, Resources] = {}

    def branch(queue: Queue) -> Manifest:
        shown.add(name := queue.metadata.name)
        below = [branch(each) for each in children.get(name, ()) if each.metadata.name not in shown]
        facts = {"name": name, "state": queue.status.state, "weight": queue.spec.weight}
        # The scheduler counts a queue's descendants only when its plugins nest queues.
        total: Resources = {}
        for child in below:
            add(total, used[child["name"]])
        own = parse_resources(queue.status.allocated)
        used[name] = total | {key: max(value, total.get(key, 0)) for key, value in own.items()}
        return facts | {"resources": _usage(queue, used[name]), "children": below}

    tops = sorted(queues, key=lambda q: (q.metadata.name != ROOT_QUEUE, q.spec.parent in names))
    return [branch(queue) for queue in tops if queue.metadata.name not in shown]


def _usage(queue: Queue, allocated: Resources) -> Manifest:
    spec = queue.spec
    given = (spec.guarantee.resource, spec.deserved, spec.capability)
    amounts = dict(zip(_AMOUNTS, (dict(allocated), *map(parse_resources, given)), strict=True))
    usage = {}
    for name in sorted(
        {name for each in amounts.values() for name, value in each.items() if value}
    ):
        used = amounts["allocated"].setdefault(name, 0)
        row: Manifest = {
            column: format_amount(name, each[name])
            for column, each in amounts.items()
            if name in each
        }
        against = next(
            (each for each in ("capability", "deserved") if amounts[each].get(name)), None
        )
        if against:
            row |= {"percent": round(100 * used / amounts[against][name]), "of": against}
        usage[name] = row
    return usage


def _tree_rows(branch: Manifest, lead: str, indent: str) -> Iterator[list[object]]:
    first = [lead + branch["name"], branch["state"], branch["weight"]]
    for name, row in (branch["resources"] or {"": {}}).items():
        used = f"{row['percent']}% of {row['of']}" if "of" in row else ""
        yield [*first, name, *(row.get(column, "") for column in _AMOUNTS), used]
        first = [indent + ("│" if branch["children"] else " "), " ", " "]
    for child in branch["children"]:
        fork, trunk = ("└─ ", "   ") if child is branch["children"][-1] else ("├─ ", "│  ")
        yield from _tree_rows(child, indent + fork, indent + trunk)
