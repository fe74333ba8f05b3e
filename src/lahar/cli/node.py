"""`lahar node`."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from lahar.api.duration import format_duration
from lahar.api.errors import InputError
from lahar.api.meta import Manifest
from lahar.cli.connection import Output, on_cluster
from lahar.cli.printing import print_data, print_table
from lahar.cli.snapshot import SchedulerConfigMap, SchedulerName, dry_run_of

if TYPE_CHECKING:
    from lahar.kube.client import Client
    from lahar.scheduler.views.node_rows import NodeRow

app = typer.Typer(no_args_is_help=True, help="See what the nodes are doing.")

_GPUS = ("gpus", "used", "held", "reserved", "unavailable", "idle")
_GPU_HEADER = ("GPUs", "Used", "Held", "Reserved", "Unavailable", "Idle")


@app.command("list")
@on_cluster
async def list_nodes(
    client: "Client",
    by: Annotated[
        str, typer.Option(metavar="LABEL", help="One row for each value of this label.")
    ] = "",
    output: Output = None,
    scheduler: SchedulerName = "volcano",
    scheduler_configmap: SchedulerConfigMap = None,
) -> None:
    """Count each node's GPUs: used, held for a waiting job, reserved, unavailable and idle."""
    state = (await dry_run_of(client, scheduler_configmap, scheduler)).state
    nodes = list(state.node_rows("GPU"))
    if by and nodes and not any(by in state.node_labels(node.name) for node in nodes):
        raise InputError(f"--by: no node has the label {by}")
    items: list[Manifest]
    if by:
        groups: dict[str, list[NodeRow]] = {}
        for node in nodes:
            groups.setdefault(state.node_labels(node.name).get(by, ""), []).append(node)
        items = [{"value": value} | _group(groups[value], state.now) for value in sorted(groups)]
        keys, header = ("value", "nodes", "freeNodes"), (by, "Nodes", "FreeNodes")
    else:
        items = [{"name": n.name, "state": n.state} | _group([n], state.now) for n in nodes]
        keys, header = ("name", "state", "pods"), ("Name", "State", "Pods")
    if output:
        print_data(items, output)
        return
    print_table(
        [*header, *_GPU_HEADER, "DrainsIn", "Reservation", "Taints"],
        (
            [
                *(item[key] for key in (*keys, *_GPUS)),
                "" if item["drainsIn"] is None else format_duration(item["drainsIn"]),
                ",".join(item["reservations"]),
                ",".join(item["taints"]),
            ]
            for item in items
        ),
    )


def _group(nodes: Sequence["NodeRow"], now: float) -> Manifest:
    counts = {"gpus": sum(node.size for node in nodes)}
    counts |= {key: sum(getattr(node, key) for node in nodes) for key in _GPUS[1:]}
    drains = max(node.drains_at for node in nodes) - now
    return counts | {
        "nodes": len(nodes),
        "freeNodes": sum(node.state == "idle" for node in nodes),
        "pods": sum(node.pods for node in nodes),
        "drainsIn": round(drains) if drains < math.inf else None,
        "reservations": sorted({node.reservation for node in nodes} - {""}),
        "taints": sorted({taint for node in nodes for taint in node.taints}),
    }
