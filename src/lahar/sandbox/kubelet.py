"""A fake kubelet for every node. It runs nothing, and reports the statuses of a `PodWorker`."""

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


class _FullPod(Object, frozen=True):
    """A pod with its full spec, including the commands that `lahar.api.pod` leaves out."""

    resource = Pod.resource
    spec: Manifest = {}
    status: PodStatus = PodStatus()


@dataclass
class _BoundPod:
    pod: Pod
    worker: PodWorker
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    gone: bool = False


class Kubelet:
    def __init__(self, client: Client) -> None:
        self._pod_informer = Informer(client, _FullPod, self._on_pod, fields="spec.nodeName!=")
        self._node_informer = Informer(client, Node, self._on_node)
        self._sender = Sender(client)
        self._slots = asyncio.Semaphore(_IN_FLIGHT)
        self._pods: dict[str, _BoundPod] = {}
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
            for bound in self._pods.values():
                if bound.pod.spec.node_name == node.key:
                    self._follow(bound)

    def _on_pod(self, full: Object, gone: bool) -> None:
        assert isinstance(full, _FullPod)
        pod = Pod(full.metadata, msgspec.convert(full.spec, PodSpec), full.status)
        bound = self._pods.get(pod.metadata.uid)
        if bound is None:
            bound = _BoundPod(pod, PodWorker(pod, _script(full), time.time()))
            self._pods[pod.metadata.uid] = bound
            self._tasks.create_task(self._work(bound))
        bound.pod, bound.gone = pod, gone
        self._follow(bound)
        if gone:
            del self._pods[pod.metadata.uid]

    def _follow(self, bound: _BoundPod) -> None:
        pod = bound.pod
        bound.worker.follow(pod, self._states.get(pod.spec.node_name, KubeletState.UP))
        bound.changed.set()

    async def _work(self, bound: _BoundPod) -> None:
        while not bound.gone:
            bound.changed.clear()
            now = time.time()
            left = bound.worker.due() - now
            if left <= 0:
                await self._send(bound.pod, bound.worker.act(now, timestamp(int(now))))
                continue
            with suppress(TimeoutError):
                async with asyncio.timeout(None if left == math.inf else left):
                    await bound.changed.wait()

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


def _script(pod: _FullPod) -> Script:
    try:
        return script_of({"metadata": {"annotations": pod.metadata.annotations}, "spec": pod.spec})
    except InputError as error:
        log.warning("Pod %s will run for ever: %s", pod.key, error)
        return Script(math.inf, 0)
