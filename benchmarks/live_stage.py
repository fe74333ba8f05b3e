"""A filled control plane that each contender gets a fresh copy of, and what is watched on it."""

import asyncio
import os
import shutil
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from benchmarks.live_binder import BarePod
from benchmarks.live_workloads import SCHEDULER_NAME
from lahar.api.crds import crds
from lahar.api.devices import ResourceClaimTemplate
from lahar.api.meta import Manifest, Object
from lahar.api.pod import Pod
from lahar.api.scheduling import PodGroup
from lahar.kube.client import Client, connect
from lahar.kube.events import EVENTS
from lahar.kube.informer import Informer
from lahar.sandbox.control_plane import ControlPlane
from lahar.sandbox.process import LOOPBACK, Child, free_port
from lahar.sandbox.setup import create_all, install_crds
from lahar.scheduler.framework.config import DEFAULT_CONFIG

CONTENDERS = ("lahar", "kube-scheduler", "binder")
_ROOT = Path(__file__).resolve().parents[1]


class BenchmarkError(Exception):
    """A contender failed, or did its job wrongly, so there is no figure to report."""


class _Event(Object, frozen=True):
    resource = EVENTS


async def fill(directory: Path, manifests: Iterable[Manifest]) -> Path:
    """The data folder of an etcd that holds `manifests`. One made earlier is used again."""
    if not (directory / "filled").exists():
        shutil.rmtree(directory, ignore_errors=True)
        with ControlPlane(directory) as plane:
            async with connect(plane.kubeconfig) as client:
                await install_crds(client, crds())
                await create_all(client, manifests)
                if await client.items(ResourceClaimTemplate.resource):
                    await _make_claims(plane, client)
        (directory / "filled").touch()
    return directory / "etcd"


async def _make_claims(plane: ControlPlane, client: Client) -> None:
    """Let the controller manager make the claims that pods' templates call for."""

    def waits(pod: Manifest) -> bool:
        made = "resourceClaimStatuses" in pod["status"]
        return not made and "resourceClaimTemplateName" in pod["spec"]["resourceClaims"][0]

    plane.start_controller_manager()
    while any(map(waits, await client.items(Pod.resource))):
        await asyncio.sleep(5)


class Stage:
    """One contender's run. Times are on the monotonic clock."""

    def __init__(
        self, plane: ControlPlane, client: Client, tasks: asyncio.TaskGroup, patience: float
    ) -> None:
        self.client = client
        self.placed: dict[str, str] = {}
        self.bound_at: dict[str, float] = {}
        self.started = 0.0
        self.page = f"{LOOPBACK}:{free_port()}"
        self._plane = plane
        self._tasks = tasks
        self._patience = patience
        self._watches: list[asyncio.Task[None]] = []
        self._child: Child | None = None
        self._metrics = f"{LOOPBACK}:{free_port()}"

    async def start(self, contender: str, fields: str = "") -> None:
        """Start it, and record the binding of every pod that `fields` selects."""
        await self.watch(BarePod, fields, self.pod_changed)
        self.launch(contender)

    def launch(self, contender: str, config: str = DEFAULT_CONFIG) -> None:
        self.started = time.monotonic()
        if contender == "kube-scheduler":
            self._child = self._plane.start_kube_scheduler()
        elif contender == "lahar":
            path = self._plane.directory / "volcano-scheduler.conf"
            path.write_text(config)
            flags = (f"--listen-address={self._metrics}", f"--scheduler-conf={path}")
            self.start_lahar("--leader-elect=false", f"--page-address={self.page}", *flags)
        else:
            self._spawn([sys.executable, "-m", "benchmarks.live_binder", self._plane.kubeconfig])

    def start_lahar(self, *flags: str) -> Child:
        """One more replica, which is the contender from now on."""
        command = [Path(sys.executable).with_name("lahar"), "run", "--enable-healthz=false"]
        common = [f"--kubeconfig={self._plane.kubeconfig}", f"--scheduler-name={SCHEDULER_NAME}"]
        return self._spawn([*command, *common, *flags])

    def _spawn(self, command: list[str | Path]) -> Child:
        name = f"contender-{len(self._plane.children)}"
        self._child = Child(command, self._plane.directory / f"{name}.log", _ROOT)
        self._plane.children[name] = self._child
        return self._child

    async def watch(
        self,
        kind: type[Object],
        fields: str = "",
        changed: Callable[[Object, bool], None] = lambda obj, gone: None,
    ) -> dict[str, Object]:
        informer = Informer(self.client, kind, changed, fields=fields)
        self._watches.append(self._tasks.create_task(informer.run()))
        await informer.synced.wait()
        return informer.objects

    async def until(self, what: str, count: Callable[[], int], wanted: int) -> None:
        """Wait for `count` to reach `wanted`, for as long as it keeps rising."""
        assert self._child
        best, progressed = -1, 0.0
        while (now := count()) < wanted:
            if now > best:
                best, progressed = now, time.monotonic()
            if not self._child.running or time.monotonic() - progressed > self._patience:
                raise BenchmarkError(f"only {now} of {wanted} {what}. {self._child.log_tail()}")
            await asyncio.sleep(0.1)

    async def until_told(self, pods: int, groups: int) -> None:
        """Wait for each pod's Event and each PodGroup's status."""
        events = await self.watch(_Event, "reason=Scheduled,involvedObject.kind=Pod")
        await self.until("Events arrived", events.__len__, pods)
        running = set()

        def changed(group: Object, gone: bool) -> None:
            if isinstance(group, PodGroup) and group.status.phase == "Running":
                running.add(group.key)

        await self.watch(PodGroup, changed=changed)
        await self.until("PodGroups are Running", running.__len__, groups)

    async def lahar_metric(self, name: str) -> list[Sample]:
        async with aiohttp.request("GET", f"http://{self._metrics}/metrics") as response:
            families = text_string_to_metric_families(await response.text())
        return [sample for family in families for sample in family.samples if sample.name == name]

    def usage(self) -> dict[str, float]:
        """What the contender has used so far, from Linux's /proc."""
        assert self._child
        process = Path(f"/proc/{self._child.process.pid}")
        user, system = (process / "stat").read_text().rpartition(")")[2].split()[11:13]
        peak = (process / "status").read_text().partition("VmHWM:")[2].split()[0]
        seconds = (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
        return {"peak MiB": int(peak) / 1024, "CPU s": seconds}

    def stop_watching(self) -> None:
        for task in self._watches:
            task.cancel()

    def pod_changed(self, pod: Object, gone: bool) -> None:
        assert isinstance(pod, BarePod)
        if pod.spec.node_name:
            self.placed[pod.metadata.name] = pod.spec.node_name
            self.bound_at.setdefault(pod.metadata.name, time.monotonic())


@asynccontextmanager
async def stage(data: Path, directory: Path, patience: float) -> AsyncIterator[Stage]:
    shutil.rmtree(directory, ignore_errors=True)
    shutil.copytree(data, directory / "etcd")
    with ControlPlane(directory) as plane:
        async with connect(plane.kubeconfig) as client, asyncio.TaskGroup() as tasks:
            yield (staged := Stage(plane, client, tasks, patience))
            staged.stop_watching()
