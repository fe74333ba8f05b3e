"""Everything that `lahar sandbox` runs, from start to stop."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from lahar.admission import review
from lahar.api.crds import crds
from lahar.api.errors import InputError
from lahar.api.scheduling import DEFAULT_QUEUE, Queue
from lahar.daemon.main import Daemon
from lahar.daemon.settings import METRICS_ADDRESS, PAGE_ADDRESS, Settings, WebhookSettings
from lahar.kube.client import connect
from lahar.sandbox.configuration import NAMESPACE, config_map, copy_changes
from lahar.sandbox.control_plane import ControlPlane
from lahar.sandbox.kubelet import Kubelet
from lahar.sandbox.process import LOOPBACK, free_port
from lahar.sandbox.setup import (
    create_all,
    gpu_classes,
    gpu_node,
    gpu_slice,
    install_crds,
    webhook_configurations,
)
from lahar.web.server import Address

_WEBHOOK = "lahar-webhook"


async def run_sandbox(
    plane: ControlPlane,
    nodes: int,
    gpus: int,
    configuration: str,
    followed: Path | None,
    announce: Callable[[Path], None],
    stop: asyncio.Event,
    *,
    dra: bool = False,
) -> None:
    async with connect(plane.kubeconfig) as client, asyncio.TaskGroup() as tasks:
        await install_crds(client, crds())
        # Only now, or its garbage collector would not learn of the CRDs for half a minute.
        plane.start_controller_manager()
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}
        address = Address(LOOPBACK, free_port())
        await create_all(client, [namespace, *webhook_configurations(_WEBHOOK, address)])
        await client.create(config_map(configuration))
        await create_all(client, (gpu_node(index, 0 if dra else gpus) for index in range(nodes)))
        if dra:
            await create_all(client, gpu_classes())
            await create_all(client, (gpu_slice(index, gpus) for index in range(nodes)))
        background = [
            tasks.create_task(Kubelet(client).run()),
            tasks.create_task(_watch_children(plane)),
        ]
        if followed:
            background.append(tasks.create_task(copy_changes(client, followed, configuration)))
        settings = Settings(
            metrics_address=METRICS_ADDRESS,
            page_address=PAGE_ADDRESS,
            webhook=WebhookSettings(address, NAMESPACE, _WEBHOOK, review.Settings()),
        )
        lahar = tasks.create_task(Daemon(client, settings).run(stop))
        while not (stop.is_set() or await client.find(Queue.resource, "", DEFAULT_QUEUE)):
            await asyncio.sleep(0.1)
        if not stop.is_set():
            announce(plane.kubeconfig)
        await lahar
        for task in background:
            task.cancel()


async def _watch_children(plane: ControlPlane) -> None:
    while True:
        for child in plane.children.values():
            if not child.running:
                raise InputError(f"{child.name} stopped. {child.log_tail()}")
        await asyncio.sleep(1)
