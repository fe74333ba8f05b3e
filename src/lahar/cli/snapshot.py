"""`lahar snapshot`, and the reading of a live cluster that `lahar explain` shares."""

import sys
import time
from itertools import chain
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from lahar.api.core import BatchJob, Node, ReplicaSet, StatefulSet
from lahar.api.devices import DEVICE_KINDS
from lahar.api.errors import InputError
from lahar.api.meta import Manifest, Object
from lahar.api.numa import Numatopology
from lahar.api.pod import Pod
from lahar.api.reservation import Reservation
from lahar.cli.connection import Context, Kubeconfig, Master, split_key, with_client
from lahar.cli.printing import Format, print_yaml

if TYPE_CHECKING:
    from lahar.kube.client import Client
    from lahar.sim.explain.dry_run import DryRun
    from lahar.sim.inputs.files import Inputs

SchedulerName = Annotated[
    str, typer.Option("--scheduler", "-S", help="The schedulerName that Lahar answers to.")
]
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


async def dry_run_of(client: "Client", configmap: str | None, scheduler: str) -> "DryRun":
    """The scheduler, run on a copy of the cluster."""
    from lahar.cli.results import print_warnings
    from lahar.scheduler.framework.config import parse_config
    from lahar.sim.explain.dry_run import DryRun, DryRunOptions
    from lahar.sim.inputs.timeline import start_of

    inputs, _, warnings = await take_snapshot(client, configmap)
    print_warnings(warnings)
    config = parse_config(inputs.scheduler_confs[-1].text, skip_unknown_plugins=True)
    return DryRun(inputs.objects, DryRunOptions(config, start_of(inputs.objects), [scheduler]))


async def take_snapshot(client: "Client", configmap: str | None) -> Snapshot:
    from lahar.daemon.configuration import Configuration
    from lahar.daemon.geometries_configmap import read_once
    from lahar.daemon.node_usage import annotate, fetch_once
    from lahar.daemon.state_configmap import StateConfigMap
    from lahar.kube.access import (
        Permission,
        missing_permissions,
        missing_resources,
        require_permissions,
    )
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
    taken = Snapshot(Inputs(), [], [])
    optional = [kind for kind in kinds if kind in (Numatopology, Reservation, *DEVICE_KINDS)]
    needed = [Permission("list", kind.resource) for kind in kinds if kind not in optional]
    await require_permissions(client, needed)
    lacking = await missing_permissions(client, (Permission("list", k.resource) for k in optional))
    for permission in lacking:
        kinds = [kind for kind in kinds if kind.resource != permission.resource]
        taken.warnings.append(
            f"you may not list {permission.resource.plural}, so they are left out"
        )
    # A configuration that Lahar would refuse is saved all the same: --config can replace it.
    configuration = Configuration(client, "scheduler", configmap, "", lambda _: None)
    await configuration.load()
    found = {
        kind: [redact(kind, each) for each in await client.items(kind.resource)] for kind in kinds
    }
    found |= {kind: batch_workloads(found[Pod], found[kind]) for kind in owners}
    geometries = await read_once(client, configuration.text, taken.warnings)
    samples = await fetch_once(client, configuration.text, taken.warnings)
    for node in found[Node]:
        annotate(node, samples)
    manifests = chain(geometries, *found.values())

    if not configuration.text:
        taken.warnings.append("no scheduler ConfigMap was read, so the default is used")
    state: dict[str, str] = {}
    own = StateConfigMap.beside(client, configuration)
    try:
        state |= await own.read() if configuration.configmap else {}
        if place := _fair_share_configmap(configuration.text):
            state |= await own.at(place).read()
    except ApiError as error:
        taken.warnings.append(f"what the scheduler has learned is left out: {error}")
    for manifest in (header(time.time(), configuration.text or DEFAULT_CONFIG, state), *manifests):
        try:
            taken.inputs.add(manifest, "the cluster")
            taken.manifests.append(manifest)
        except InputError as error:
            taken.warnings.append(f"{error}; it is left out")
    # A Lahar that runs with this configuration skips them too.
    confs = taken.inputs.scheduler_confs
    confs[:] = [each._replace(skip_unknown_plugins=True) for each in confs]
    return taken


def _fair_share_configmap(scheduler_conf: str) -> tuple[str, str] | None:
    from lahar.scheduler.framework.config import parse_config
    from lahar.scheduler.rules.fairshare_settings import FairShareSettings

    try:
        settings = FairShareSettings.of(parse_config(scheduler_conf, skip_unknown_plugins=True))
    except InputError:
        return None
    return settings.configmap if settings else None
