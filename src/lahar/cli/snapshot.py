"""`lahar snapshot`, and the reading of a live cluster that `lahar explain` shares."""

import sys
import time
from itertools import chain
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from lahar.api.core import BatchJob, ReplicaSet, StatefulSet
from lahar.api.errors import InputError
from lahar.api.meta import Manifest, Object
from lahar.api.pod import Pod
from lahar.cli.connection import Context, Kubeconfig, Master, split_key, with_client
from lahar.cli.printing import Format, print_yaml

if TYPE_CHECKING:
    from lahar.kube.client import Client
    from lahar.sim.inputs.files import Inputs

SchedulerConfigMap = Annotated[
    str | None,
    typer.Option(
        metavar="NAMESPACE/NAME",
        help="The scheduler's ConfigMap. Default: volcano-system/volcano-scheduler-configmap.",
        rich_help_panel="Connection",
    ),
]


class Snapshot(NamedTuple):
    inputs: "Inputs"
    manifests: list[Manifest]
    warnings: list[str]


def snapshot(
    output: Annotated[Format, typer.Option("--output", "-o", help="The format.")] = Format.YAML,
    scheduler_configmap: SchedulerConfigMap = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    master: Master = None,
) -> None:
    """Print a cluster as manifests for simulate and explain, with no commands, env or secrets."""
    import msgspec

    from lahar.cli.results import print_warnings

    taken = with_client(
        lambda client: take_snapshot(client, scheduler_configmap), kubeconfig, context, master
    )
    print_warnings(taken.warnings)
    if output is Format.YAML:
        print_yaml(*taken.manifests)
    else:
        listed = {"apiVersion": "v1", "kind": "List", "items": taken.manifests}
        sys.stdout.buffer.write(msgspec.json.encode(listed) + b"\n")


async def take_snapshot(client: "Client", configmap: str | None) -> Snapshot:
    from lahar.daemon.configuration import Configuration
    from lahar.daemon.state_configmap import StateConfigMap
    from lahar.kube.access import Permission, missing_resources, require_permissions
    from lahar.kube.transport import ApiError
    from lahar.scheduler.engine import Scheduler
    from lahar.scheduler.framework.config import DEFAULT_CONFIG
    from lahar.sim.inputs.files import Inputs
    from lahar.sim.inputs.snapshot import batch_workloads, header, redact

    if configmap:
        split_key("--scheduler-configmap", configmap)
    owners: tuple[type[Object], ...] = (ReplicaSet, StatefulSet, BatchJob)
    absent = await missing_resources(client, (kind.resource for kind in Scheduler.watches))
    kinds = [kind for kind in (*owners, *Scheduler.watches) if kind.resource not in absent]
    await require_permissions(client, (Permission("list", kind.resource) for kind in kinds))
    # A configuration that Lahar would refuse is saved all the same: --config can replace it.
    configuration = Configuration(client, "scheduler", configmap, "", lambda _: None)
    await configuration.load()
    found = {
        kind: [redact(kind, each) for each in await client.items(kind.resource)] for kind in kinds
    }
    found |= {kind: batch_workloads(found[Pod], found[kind]) for kind in owners}
    manifests = chain.from_iterable(found.values())

    taken = Snapshot(Inputs(), [], [])
    if not configuration.text:
        taken.warnings.append("no scheduler ConfigMap was read, so the default is used")
    state = None
    if configuration.configmap:
        try:
            state = await StateConfigMap(client, configuration).read()
        except ApiError as error:
            taken.warnings.append(f"no run time is predicted: {error}")
    for manifest in (header(time.time(), configuration.text or DEFAULT_CONFIG, state), *manifests):
        try:
            taken.inputs.add(manifest, "the cluster")
            taken.manifests.append(manifest)
        except InputError as error:
            taken.warnings.append(f"{error}; it is left out")
    return taken
