"""A stand-in for every node's kubelet. It runs nothing, and reports what the pod's script says."""

import asyncio
import itertools
import logging
import math
import time
from dataclasses import dataclass

from lahar.api.errors import InputError
from lahar.api.meta import Manifest, Object, seconds, timestamp
from lahar.api.pod import Pod
from lahar.kube.client import STRATEGIC_PATCH, Client, path_of
from lahar.kube.informer import Informer
from lahar.kube.sender import Sender
from lahar.sim.script import Script, script_of

log = logging.getLogger(__name__)

_IN_FLIGHT = 16
_FIRST_BACKOFF = 10
_LONGEST_BACKOFF = 300
_KILLED = 137


class _WholePod(Object, frozen=True):
    """With the commands that the scheduler's Pod leaves out."""

    resource = Pod.resource
    spec: Manifest = {}
    status: Manifest = {}


@dataclass
class _Life:
    pod: _WholePod
    started: float
    task: asyncio.Task[None] | None = None


class Kubelet:
    def __init__(self, client: Client) -> None:
        self._informer = Informer(client, _WholePod, self._changed, fields="spec.nodeName!=")
        self._sender = Sender(client)
        self._slots = asyncio.Semaphore(_IN_FLIGHT)
        self._lives: dict[str, _Life] = {}
        self._tasks = asyncio.TaskGroup()

    async def run(self) -> None:
        async with self._tasks:
            await self._informer.run()

    def _changed(self, pod: Object, gone: bool) -> None:
        assert isinstance(pod, _WholePod)
        life = self._lives.setdefault(pod.metadata.uid, _Life(pod, time.time()))
        before, life.pod = life.pod, pod
        if life.task and (gone or _limits(before) != _limits(pod)):
            life.task.cancel()
            life.task = None
        if gone:
            del self._lives[pod.metadata.uid]
        elif life.task is None:
            life.task = self._tasks.create_task(self._live(life))

    async def _live(self, life: _Life) -> None:
        pod = life.pod
        removal, active = _limits(pod)
        deadline = life.started + active
        if pod.status.get("phase") not in ("Succeeded", "Failed"):
            try:
                left = min(removal, deadline) - time.time()
                async with asyncio.timeout(None if left == math.inf else left):
                    await self._run_containers(life)
            except TimeoutError:
                if deadline < removal:
                    await self._report(life, "Failed", _exited(_KILLED), reason="DeadlineExceeded")
        if pod.metadata.deletion_timestamp:
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod.metadata.uid}}
            async with self._slots:
                await self._sender.request("DELETE", _path(pod), options, "pods")

    async def _run_containers(self, life: _Life) -> None:
        """Return when they have ended for good."""
        script, policy = _script(life.pod), life.pod.spec.get("restartPolicy")
        for restarts in itertools.count():
            started = time.time() if restarts else life.started
            if restarts or life.pod.status.get("phase") != "Running":
                running = {"running": {"startedAt": timestamp(int(started))}}
                await self._report(life, "Running", running, restarts)
            # A container that exits cleanly and is started again changes nothing that can be seen.
            if script.seconds == math.inf or (policy == "Always" and not script.exit_code):
                await asyncio.Future()
            await asyncio.sleep(started + script.seconds - time.time())
            if life.pod.metadata.deletion_timestamp:
                return
            if policy == "Never" or not script.exit_code:
                phase = "Failed" if script.exit_code else "Succeeded"
                await self._report(life, phase, _exited(script.exit_code), restarts)
                return
            await self._report(
                life, "Running", {"waiting": {"reason": "CrashLoopBackOff"}}, restarts
            )
            await asyncio.sleep(min(_FIRST_BACKOFF * 2**restarts, _LONGEST_BACKOFF))

    async def _report(
        self, life: _Life, phase: str, state: Manifest, restarts: int = 0, reason: str | None = None
    ) -> None:
        pod, ready = life.pod, "running" in state
        now = timestamp(int(time.time()))
        conditions = {"Initialized": True, "ContainersReady": ready, "Ready": ready}
        status = {
            "phase": phase,
            "reason": reason,
            "startTime": timestamp(int(life.started)),
            "conditions": [
                {"type": kind, "status": str(holds), "lastTransitionTime": now}
                for kind, holds in conditions.items()
            ],
            "containerStatuses": [
                {"name": each["name"], "image": each.get("image", ""), "imageID": ""}
                | {"ready": ready, "started": ready, "restartCount": restarts, "state": state}
                for each in pod.spec["containers"]
            ],
        }
        patch = {"metadata": {"uid": pod.metadata.uid}, "status": status}
        async with self._slots:
            await self._sender.request(
                "PATCH", f"{_path(pod)}/status", patch, "pods", STRATEGIC_PATCH
            )


def _limits(pod: _WholePod) -> tuple[float, float]:
    """When its grace period ends, and how long it may be active."""
    removal = seconds(pod.metadata.deletion_timestamp, math.inf)
    return removal, pod.spec.get("activeDeadlineSeconds", math.inf)


def _script(pod: _WholePod) -> Script:
    try:
        return script_of({"metadata": {"annotations": pod.metadata.annotations}, "spec": pod.spec})
    except InputError as error:
        log.warning("Pod %s will run for ever: %s", pod.key, error)
        return Script(math.inf, 0)


def _exited(code: int) -> Manifest:
    reason, now = "Error" if code else "Completed", timestamp(int(time.time()))
    return {"terminated": {"exitCode": code, "reason": reason, "finishedAt": now}}


def _path(pod: _WholePod) -> str:
    return path_of(pod.resource, pod.metadata.namespace, pod.metadata.name)
