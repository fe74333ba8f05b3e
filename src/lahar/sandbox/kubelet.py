"""A stand-in for every node's kubelet. It runs nothing, and reports what a `PodWorker` says."""

import asyncio
import logging
import math
import time
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from lahar.api.core import Node
from lahar.api.errors import InputError
from lahar.api.meta import Manifest, Object, timestamp
from lahar.api.pod import Pod, PodSpec, PodStatus
from lahar.kube.client import STRATEGIC_PATCH, Client, path_of
from lahar.kube.informer import Informer
from lahar.kube.sender import Sender
from lahar.sim.fakes.pod_worker import PodWorker
from lahar.sim.inputs.script import KubeletState, Script, kubelet_state, script_of

log = logging.getLogger(__name__)

_IN_FLIGHT = 16


class _WholePod(Object, frozen=True):
    """With the commands that the scheduler's Pod leaves out."""

    resource = Pod.resource
    spec: Manifest = {}
    status: PodStatus = PodStatus()


@dataclass
class _Resident:
    pod: Pod
    worker: PodWorker
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    gone: bool = False


class Kubelet:
    def __init__(self, client: Client) -> None:
        self._pod_informer = Informer(client, _WholePod, self._on_pod, fields="spec.nodeName!=")
        self._node_informer = Informer(client, Node, self._on_node)
        self._sender = Sender(client)
        self._slots = asyncio.Semaphore(_IN_FLIGHT)
        self._residents: dict[str, _Resident] = {}
        self._states: dict[str, KubeletState] = {}
        self._tasks = asyncio.TaskGroup()

    async def run(self) -> None:
        async with self._tasks:
            self._tasks.create_task(self._node_informer.run())
            await self._pod_informer.run()

    def _on_node(self, node: Object, gone: bool) -> None:
        try:
            state = KubeletState.UP if gone else kubelet_state(node.metadata.annotations)
        except InputError as error:
            log.warning("The kubelet of node %s stays as it was: %s", node.key, error)
            return
        if state is not self._states.get(node.key, KubeletState.UP):
            self._states[node.key] = state
            for resident in self._residents.values():
                if resident.pod.spec.node_name == node.key:
                    self._follow(resident)

    def _on_pod(self, whole: Object, gone: bool) -> None:
        assert isinstance(whole, _WholePod)
        pod = Pod(whole.metadata, msgspec.convert(whole.spec, PodSpec), whole.status)
        resident = self._residents.get(pod.metadata.uid)
        if resident is None:
            resident = _Resident(pod, PodWorker(pod, _script(whole), time.time()))
            self._residents[pod.metadata.uid] = resident
            self._tasks.create_task(self._work(resident))
        resident.pod, resident.gone = pod, gone
        self._follow(resident)
        if gone:
            del self._residents[pod.metadata.uid]

    def _follow(self, resident: _Resident) -> None:
        pod = resident.pod
        resident.worker.follow(pod, self._states.get(pod.spec.node_name, KubeletState.UP))
        resident.changed.set()

    async def _work(self, resident: _Resident) -> None:
        while not resident.gone:
            resident.changed.clear()
            now = time.time()
            left = resident.worker.due() - now
            if left <= 0:
                await self._send(resident.pod, resident.worker.act(now, timestamp(int(now))))
                continue
            with suppress(TimeoutError):
                async with asyncio.timeout(None if left == math.inf else left):
                    await resident.changed.wait()

    async def _send(self, pod: Pod, status: Manifest | None) -> None:
        meta = pod.metadata
        path = path_of(pod.resource, meta.namespace, meta.name)
        async with self._slots:
            if status is not None:
                patch = {"metadata": {"uid": meta.uid}, "status": status}
                await self._sender.request(
                    "PATCH", f"{path}/status", patch, "pods", STRATEGIC_PATCH
                )
            else:
                options = {"gracePeriodSeconds": 0, "preconditions": {"uid": meta.uid}}
                await self._sender.request("DELETE", path, options, "pods")


def _script(pod: _WholePod) -> Script:
    try:
        return script_of({"metadata": {"annotations": pod.metadata.annotations}, "spec": pod.spec})
    except InputError as error:
        log.warning("Pod %s will run for ever: %s", pod.key, error)
        return Script(math.inf, 0)
