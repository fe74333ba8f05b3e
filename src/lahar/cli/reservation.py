"""`lahar reservation`."""

import re
import time
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from lahar.api.core import Node
from lahar.api.duration import parse_duration
from lahar.api.errors import InputError, at
from lahar.api.kinds import decode_as
from lahar.api.meta import Manifest, timestamp
from lahar.api.reservation import Reservation
from lahar.api.scheduling import Queue
from lahar.api.selectors import matches
from lahar.cli.connection import Output, names_of, on_cluster
from lahar.cli.files import submit
from lahar.cli.flags import parse_amounts, parse_selector
from lahar.cli.printing import print_object, print_objects, print_table

if TYPE_CHECKING:
    from lahar.kube.client import Client

app = typer.Typer(no_args_is_help=True, help="Keep nodes for a queue, or for maintenance.")

Name = Annotated[
    str, typer.Option("--name", "-N", autocompletion=names_of(Reservation), help="Its name.")
]
_JOBS_NAMED = 5


@app.command()
@on_cluster
async def create(
    client: "Client",
    name: Name,
    start: Annotated[
        str, typer.Option(metavar="TIME", help="Such as 2027-01-07T09:00Z, now or now+2d.")
    ],
    duration: Annotated[str, typer.Option("--duration", "--for", help="Such as 3h or 2d.")],
    selector: Annotated[
        str, typer.Option("--selector", "-l", help="Of nodes, as for kubectl. Default: all.")
    ] = "",
    gpus: Annotated[int, typer.Option(min=0, help="Take only nodes for this many GPUs.")] = 0,
    resources: Annotated[str, typer.Option(help="The same for others, such as cpu=512.")] = "",
    queue: Annotated[
        list[str] | None,
        typer.Option(
            "--queue", "-q", autocompletion=names_of(Queue), help="Who may use it. Repeatable."
        ),
    ] = None,
    maintenance: Annotated[
        bool, typer.Option("--maintenance", help="Nobody may use it, as without --queue.")
    ] = False,
    notice: Annotated[
        str, typer.Option(help="How long before to keep off work with no time limit.")
    ] = "24h",
    evict: Annotated[bool, typer.Option("--evict", help="Evict what runs at the start.")] = False,
    output: Output = None,
) -> None:
    """Reserve nodes from a start, for a duration."""
    from lahar.admission import reservations
    from lahar.cli.results import print_warnings

    if maintenance and queue:
        raise InputError("give --maintenance or --queue, not both")
    amounts = parse_amounts("--resources", resources)
    spec = {
        "start": _start(start),
        "duration": duration,
        "nodeSelector": parse_selector("--selector", selector),
        "resources": amounts | {"nvidia.com/gpu": str(gpus)} if gpus else amounts,
        "queues": [each.strip() for names in queue or () for each in names.split(",")],
        "notice": notice,
        "evict": evict,
    }
    manifest: Manifest = {
        "apiVersion": Reservation.resource.api_version,
        "kind": Reservation.resource.kind,
        "metadata": {"name": name},
        "spec": {field: value for field, value in spec.items() if value},
    }
    # The webhook checks the same, but may be off.
    new = decode_as(Reservation, manifest)
    queues = [decode_as(Queue, each) for each in await client.items(Queue.resource)]
    reservations.check_spec(new, {each.key: each for each in queues})
    others = [decode_as(Reservation, each) for each in await client.items(Reservation.resource)]
    nodes = [decode_as(Node, each) for each in await client.items(Node.resource)]
    reservations.check_against_cluster(new, None, others, nodes, time.time())
    wanted = new.spec.node_selector.compile() if new.spec.node_selector else ()
    if not any(matches(wanted, node.metadata.labels) for node in nodes):
        print_warnings(["it selects none of the present nodes"])
    created = await submit(client, Reservation, manifest)
    if output:
        print_object(created, output)
    else:
        print(f"Created reservation {name}")


@app.command("list")
@on_cluster
async def list_reservations(client: "Client", output: Output = None) -> None:
    """List reservations, with the jobs that will not end in time."""
    found = await client.items(Reservation.resource)
    if output:
        print_objects(found, output)
        return
    header = ["Name", "Phase", "Start", "Duration", "Queues", "Nodes", "LateJobs", "Message"]
    rows = (_row(decode_as(Reservation, each)) for each in found)
    print_table(header, sorted(rows, key=lambda row: str(row[2])))


@app.command()
@on_cluster
async def delete(client: "Client", name: Name) -> None:
    """Delete a reservation, which opens its nodes at once."""
    await client.delete(Reservation.resource, "", name)
    print(f"Deleted reservation {name}")


def _row(reservation: Reservation) -> list[object]:
    spec, status = reservation.spec, reservation.status
    late = list(status.late_jobs[:_JOBS_NAMED])
    more = f",+{status.late_job_count - len(late)}" if status.late_job_count > len(late) else ""
    start = timestamp(spec.start.timestamp()) if spec.start else ""
    terms = [start, spec.duration, ",".join(spec.queues) or "(maintenance)"]
    return [
        reservation.key,
        status.phase,
        *terms,
        status.node_count,
        ",".join(late) + more,
        status.message,
    ]


def _start(text: str) -> str:
    with at("--start"):
        if relative := re.fullmatch(r"now(?:\+(.+))?", text.strip()):
            return timestamp(int(time.time() + parse_duration(relative[1] or "0")))
        try:
            moment = datetime.fromisoformat(text.strip())
        except ValueError:
            raise InputError(f"{text[:60]!r} is not a time such as 2027-01-07T09:00Z") from None
        if moment.tzinfo is None:
            raise InputError(f"{text!r} has no time zone; end it with Z for UTC, or such as +01:00")
        return timestamp(moment.timestamp())
