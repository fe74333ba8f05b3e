"""Everything that `lahar sandbox` runs, from start to stop."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from lahar.admission import review
from lahar.api.crds import crds
from lahar.api.errors import InputError
from lahar.api.scheduling import DEFAULT_QUEUE, Queue
from lahar.daemon.main import Daemon
from lahar.daemon.settings import METRICS_ADDRESS, Settings, WebhookSettings
from lahar.kube.client import connect
from lahar.sandbox.configuration import NAMESPACE, config_map, copy_changes
from lahar.sandbox.control_plane import ControlPlane
from lahar.sandbox.kubelet import Kubelet
from lahar.sandbox.nodes import Fleet
from lahar.sandbox.process import LOOPBACK, free_port
from lahar.sandbox.setup import create_all, install_crds, webhook_configurations
from lahar.web.server import Address

_WEBHOOK = "lahar-webhook"


async def run_sandbox(
    plane: ControlPlane,
    fleet: Fleet,
    configuration: str,
    followed: Path | None,
    page: Address,
    announce: Callable[[Path, Address], None],
    stop: asyncio.Event,
) -> None:
    async with connect(plane.kubeconfig) as client, asyncio.TaskGroup() as tasks:
        await install_crds(client, crds())
        # Only now, or its garbage collector would not learn of the CRDs for half a minute.
        plane.start_controller_manager()
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}
        address = Address(LOOPBACK, free_port())
        await create_all(client, [namespace, *webhook_configurations(_WEBHOOK, address)])
        await client.create(config_map(configuration))
        await create_all(client, [*fleet.nodes, *fleet.devices])
        background = [
            tasks.create_task(Kubelet(client).run()),
            tasks.create_task(_watch_children(plane)),
        ]
        if followed:
            background.append(tasks.create_task(copy_changes(client, followed, configuration)))
        settings = Settings(
            metrics_address=METRICS_ADDRESS,
            page_address=page,
            any_free_port=True,
            webhook=WebhookSettings(address, NAMESPACE, _WEBHOOK, review.Settings()),
        )
        daemon = Daemon(client, settings)
        lahar = tasks.create_task(daemon.run(stop))
        while not (stop.is_set() or await client.find(Queue.resource, "", DEFAULT_QUEUE)):
            await asyncio.sleep(0.1)
        if daemon.page_address and not stop.is_set():
            announce(plane.kubeconfig, daemon.page_address)
        await lahar
        for task in background:
            task.cancel()


async def _watch_children(plane: ControlPlane) -> None:
    while True:
        for child in plane.children.values():
            if not child.running:
                raise InputError(f"{child.name} stopped. {child.log_tail()}")
        await asyncio.sleep(1)
