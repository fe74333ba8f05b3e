"""`lahar run --dry-run`: watches a cluster that another scheduler runs, and only logs.

The scheduler relies on its writes being applied, and here none is. So each pass simulates a fresh
copy of the cluster, and logs what Lahar would do if it took over at that moment.
"""

import asyncio
import logging
import time
from contextlib import AsyncExitStack, suppress

from lahar.api.core import Node
from lahar.api.errors import InputError
from lahar.api.meta import Object, Ref
from lahar.controllers.manager import Controllers
from lahar.daemon.configuration import Configuration
from lahar.daemon.geometries_configmap import GeometriesConfigMap
from lahar.daemon.node_usage import UsageFetcher, annotate
from lahar.daemon.preflight import watch_permissions
from lahar.daemon.settings import HEALTH_ADDRESS, Settings
from lahar.kube.access import missing_permissions, require_permissions
from lahar.kube.cache import Cache
from lahar.kube.client import Client, qualified
from lahar.scheduler.engine import Scheduler
from lahar.scheduler.framework.config import DEFAULT_CONFIG
from lahar.sim.explain.takeover import PlannedAction, planned_actions
from lahar.sim.inputs.files import Setting
from lahar.sim.inputs.live_objects import KINDS_WITH_TEMPLATES, inputs_from
from lahar.web.server import application, serving

log = logging.getLogger(__name__)

_MIN_INTERVAL = 0.25
_MAX_INTERVAL = 60.0  # time alone changes decisions too, as when a waiting time ends
_IDLE_FACTOR = 3


class DryRun:
    def __init__(self, client: Client, settings: Settings) -> None:
        if settings.webhook or not settings.scheduler:
            raise InputError("--dry-run tries the scheduler alone: it needs it on, and no webhooks")
        self._client = client
        self._settings = settings
        self._configuration = Configuration(
            client,
            "scheduler",
            settings.scheduler_conf,
            DEFAULT_CONFIG,
            settings.parse_scheduler_conf,
        )
        self._changed = asyncio.Event()
        self._ready = False
        self._geometries = GeometriesConfigMap(client, self.changed)
        self._usage = UsageFetcher(client, self._usage_changed)

    async def run(self, stop: asyncio.Event) -> None:
        """Work until `stop` is set."""
        await self._configuration.load()
        for warning in self._settings.parse_scheduler_conf(self._configuration.text).warnings:
            log.warning("Scheduler configuration: %s", warning)
        await require_permissions(
            self._client, await watch_permissions(self._client, Scheduler.watches)
        )
        kinds = [*await self._controllers_kinds(), *Scheduler.watches]
        cache = Cache(self._client, kinds, self._settings.watch_seconds)
        cache.listen(self)
        async with AsyncExitStack() as servers, asyncio.TaskGroup() as tasks:
            await self._serve_probes(servers)
            await self._geometries.follow(self._configuration.text, tasks)
            self._usage.follow(self._configuration.text, tasks)
            jobs = (cache.run(), self._follow(tasks), self._report(cache))
            working = [tasks.create_task(each) for each in jobs]
            await stop.wait()
            for task in working:
                task.cancel()
            self._geometries.stop()
            self._usage.stop()

    async def _usage_changed(self) -> None:
        self._changed.set()

    def changed(self, obj: Object, gone: bool) -> None:
        self._changed.set()

    def malformed(self, ref: Ref, cause: str) -> None:
        log.warning("Ignoring %s %s: %s", ref.kind.resource.kind, ref.key, cause)

    async def _controllers_kinds(self) -> list[type[Object]]:
        """Return the kinds that only the controllers watch, less any that we may not read."""
        kinds = [kind for kind in Controllers().watches if kind not in Scheduler.watches]
        permissions = await watch_permissions(self._client, kinds)
        denied = {
            permission.resource
            for permission in await missing_permissions(self._client, permissions)
        }
        if denied:
            names = ", ".join(sorted(map(qualified, denied)))
            log.warning("Simulating without %s, which this user may not read", names)
        return [
            KINDS_WITH_TEMPLATES.get(kind, kind) for kind in kinds if kind.resource not in denied
        ]

    async def _serve_probes(self, servers: AsyncExitStack) -> None:
        address = self._settings.health_address
        app = application(lambda: None, lambda: None if self._ready else "reading the cluster")
        try:
            if address:
                await servers.enter_async_context(serving(app, address))
        except InputError as error:
            if address is not HEALTH_ADDRESS:
                raise
            log.warning("Carrying on, but %s", error)

    async def _follow(self, tasks: asyncio.TaskGroup) -> None:
        async for _ in self._configuration.changes(lambda event: None):
            await self._geometries.follow(self._configuration.text, tasks)
            self._geometries.forget_others()
            self._usage.follow(self._configuration.text, tasks)
            self._changed.set()

    async def _report(self, cache: Cache) -> None:
        await cache.wait_for_sync()
        log.info("Dry run: nothing is written. Each decision is logged once")
        self._ready = True
        logged: set[tuple[str, str]] = set()
        while True:
            self._changed.clear()
            informers = cache.informers.values()
            objects = [each for informer in informers for each in informer.objects.values()]
            objects += self._geometries.objects.values()
            started = time.monotonic()
            found = await asyncio.to_thread(self._simulate, objects)
            for each in found:
                if (each.job, each.summary) not in logged:
                    log.info("Would %s", each.text)
            logged = {(each.job, each.summary) for each in found}
            worked = time.monotonic() - started
            await asyncio.sleep(max(_MIN_INTERVAL, _IDLE_FACTOR * worked))
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), _MAX_INTERVAL)

    def _simulate(self, objects: list[Object]) -> list[PlannedAction]:
        settings = self._settings
        now = time.time()
        skip = settings.skip_unknown_plugins
        try:
            inputs = inputs_from(objects, settings.scheduler_names, now)
            for each in inputs.objects:
                if each.kind is Node:
                    annotate(each.manifest, self._usage.samples)
            return planned_actions(
                inputs,
                Setting(self._configuration.text, "the configuration", skip_unknown_plugins=skip),
                now,
                scheduler_names=settings.scheduler_names,
                default_queue=settings.default_queue,
                node_selector=settings.node_selector,
                inherit_owner_annotations=settings.inherit_owner_annotations,
            )
        except InputError as error:
            log.error("This state of the cluster could not be simulated: %s", error)
            return []
