"""Starts everything that `lahar run` consists of, and stops it in order."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import partial

from aiohttp import web

from lahar.api.core import Node
from lahar.api.errors import InputError
from lahar.api.meta import Object, Ref
from lahar.api.scheduling import ROOT_QUEUE, Queue
from lahar.api.writes import Event
from lahar.controllers.manager import Controllers
from lahar.daemon.configuration import Configuration
from lahar.daemon.geometries_configmap import GeometriesConfigMap
from lahar.daemon.node_usage import UsageFetcher
from lahar.daemon.page import LivePage
from lahar.daemon.preflight import preflight
from lahar.daemon.settings import HEALTH_ADDRESS, METRICS_ADDRESS, PAGE_ADDRESS, Settings
from lahar.daemon.state_configmap import StateConfigMap
from lahar.daemon.telemetry import Telemetry
from lahar.daemon.term import Deciders, LeaderTerm
from lahar.kube.cache import Cache
from lahar.kube.client import Client, qualified
from lahar.kube.election import Election
from lahar.kube.sender import RateLimiter, Sender
from lahar.scheduler.framework.config import DEFAULT_CONFIG
from lahar.web.page import is_loopback, page_application
from lahar.web.server import Address, Check, application, serving

log = logging.getLogger(__name__)

_STUCK_SECONDS = 300


class Daemon:
    def __init__(self, client: Client, settings: Settings) -> None:
        self._client = client
        self._settings = settings
        self._configurations: list[Configuration] = []
        if settings.scheduler:
            place = settings.scheduler_conf
            self._configurations.append(
                Configuration(
                    client, "scheduler", place, DEFAULT_CONFIG, self._check_scheduler_conf
                )
            )
        if settings.controllers:
            place, fallback_note = settings.controller_conf, "HyperNode discovery is off"
            self._configurations.append(
                Configuration(client, "controller", place, "", _check_controllers, fallback_note)
            )
        deciding = settings.scheduler or settings.controllers
        election_config = settings.election if deciding else None
        self._election = Election(client, election_config) if election_config else None
        self._rate_limiter = (
            RateLimiter(settings.write_rate, settings.write_burst) if settings.write_rate else None
        )
        self._usage = UsageFetcher(client, self._usage_fetched)
        self._telemetry = Telemetry(self._configurations, self._usage)
        self._term: LeaderTerm | None = None
        self._page = LivePage(client, self._election)
        self.page_address: Address | None = None
        """Where the live page is, once it is served."""
        self._geometries = GeometriesConfigMap(client, self._show_scheduler)
        self._readiness: list[Check] = [self._cache_not_synced] if deciding else []
        self._webhook = None
        if settings.webhook:
            from lahar.daemon.webhook import WebhookServer  # its cryptography takes 8 MiB

            alone, place = not settings.scheduler, settings.scheduler_conf
            parse = settings.parse_scheduler_conf
            configuration = (
                Configuration(client, "scheduler", place, "", parse, "No default is assumed")
                if alone
                else self._configurations[0]
            )
            self._webhook = WebhookServer(client, settings.webhook, configuration, follow=alone)
            self._readiness.append(self._webhook.unready)
            self._telemetry.configurations += filter(None, [self._webhook.admission_conf])

    async def run(self, stop: asyncio.Event) -> None:
        """Work until `stop` is set."""
        async with AsyncExitStack() as servers:
            await self._serve_http(servers)
            async with asyncio.TaskGroup() as tasks:
                working = []
                if self._configurations:
                    working.append(tasks.create_task(self._run_deciders()))
                if self._webhook:
                    working.append(tasks.create_task(self._webhook.run()))
                await stop.wait()
                log.info("Stopping")
                if self._term:
                    await self._term.drain()
                for task in working:
                    task.cancel()
            if self._election:
                await self._election.release()

    async def _run_deciders(self) -> None:
        for configuration in self._configurations:
            await configuration.load()
        deciders = self._new_deciders()
        kinds = dict.fromkeys(kind for each in deciders.all for kind in each.watches)
        await preflight(self._client, self._settings, kinds)
        if self._election:
            await self._election.drop_forbidden_leases()
        cache = Cache(self._client, kinds, self._settings.watch_seconds)
        sender = Sender(self._client, self._permit, cache.replaced)
        self._telemetry.cache, self._telemetry.sender, self._page.cache = cache, sender, cache
        component = self._settings.scheduler_names[0]
        state = StateConfigMap.beside(self._client, self._configurations[0])
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(cache.run())
            if self._settings.scheduler:
                await self._geometries.follow(self._configurations[0].text, tasks)
                self._usage.follow(self._configurations[0].text, tasks)
            for configuration in self._configurations:
                tasks.create_task(self._follow(configuration, tasks))
            while True:
                self._term = LeaderTerm(deciders, sender, component, self._telemetry.stepped, state)
                self._telemetry.term = self._page.term = self._term
                for each in self._geometries.objects.values():
                    self._show_scheduler(each, False)
                await self._show_usage()
                self._report_skipped_plugins()
                await self._term.run(cache, self._election)
                deciders = self._new_deciders()

    def _new_deciders(self) -> Deciders:
        texts = {each.component: each.text for each in self._configurations}
        return Deciders(self._settings, texts)

    async def _follow(self, configuration: Configuration, tasks: asyncio.TaskGroup) -> None:
        async for _ in configuration.changes(self._report):
            is_schedulers = configuration.component == "scheduler"
            if is_schedulers:
                await self._geometries.follow(configuration.text, tasks)
            if term := self._term:
                change = partial(term.deciders.configure, configuration.component)
                await term.runner.reconfigure(partial(change, configuration.text))
            if is_schedulers:
                self._geometries.forget_others()
                self._usage.follow(configuration.text, tasks)
                self._report_skipped_plugins()

    def _check_scheduler_conf(self, text: str) -> None:
        for warning in self._settings.parse_scheduler_conf(text).warnings:
            log.warning("Scheduler configuration: %s", warning)

    def _report_skipped_plugins(self) -> None:
        scheduler = self._term.deciders.scheduler if self._term else None
        if scheduler and (names := scheduler.config.skipped_plugins):
            target = self._configurations[0].source or Ref(Queue, "", ROOT_QUEUE)
            message = f"Lahar schedules without the unknown plugins {', '.join(names)}"
            self._report(Event(target, "Warning", "UnknownPluginsSkipped", message[:1000]))

    async def _usage_fetched(self) -> None:
        if cache := self._telemetry.cache:
            informer = cache.informers[Node]
            self._usage.check_names(informer.objects if informer.synced.is_set() else ())
        await self._show_usage()

    async def _show_usage(self) -> None:
        if (term := self._term) and (scheduler := term.deciders.scheduler) and self._usage.source:
            samples = self._usage.samples
            await term.runner.reconfigure(lambda: scheduler.observe_usage(samples, time.time()))

    def _show_scheduler(self, obj: Object, gone: bool) -> None:
        if self._term and self._term.deciders.scheduler:
            self._term.runner.show(self._term.deciders.scheduler, obj, gone)

    def _report(self, event: Event) -> None:
        if self._term:
            self._term.runner.report(event)

    async def _permit(self) -> None:
        if self._rate_limiter:
            await self._rate_limiter.wait()
        if self._election:
            await self._election.permit()

    async def _serve_http(self, servers: AsyncExitStack) -> None:
        settings = self._settings
        for address in dict.fromkeys((settings.metrics_address, settings.health_address)):
            if address is None:
                continue
            metrics = self._telemetry.render if address == settings.metrics_address else None
            probes = partial(application, self._unhealthy, self._unready, metrics)
            if (served := await self._listen(servers, probes, address)) not in (None, address):
                log.info("Metrics are at http://%s/metrics", served)
        if address := settings.page_address:
            page = partial(page_application, self._page.routes(), address)
            if served := await self._listen(servers, page, address):
                self.page_address = served
                log.info("The live page is at http://%s/", served)
                if not is_loopback(served.host):
                    log.warning("Whoever can reach it sees every job: it has no authentication")

    async def _listen(
        self, servers: AsyncExitStack, app: Callable[[], web.Application], address: Address
    ) -> Address | None:
        try:
            return await servers.enter_async_context(serving(app(), address))
        except InputError as error:
            # A default port that is taken is not fatal: a second Lahar may run on this machine.
            if not any(address is each for each in (METRICS_ADDRESS, HEALTH_ADDRESS, PAGE_ADDRESS)):
                raise
            if self._settings.any_free_port:
                return await self._listen(servers, app, address._replace(port=0))
            log.warning("Carrying on, but %s", error)
            return None

    def _unhealthy(self) -> str | None:
        since = self._term.runner.busy_since if self._term else None
        if since and time.monotonic() - since > _STUCK_SECONDS:
            return f"one step has been running for over {_STUCK_SECONDS} s"
        return None

    def _unready(self) -> str | None:
        return "; ".join(filter(None, (check() for check in self._readiness))) or None

    def _cache_not_synced(self) -> str | None:
        if self._term and self._term.warm:
            return None
        informers = self._telemetry.cache.informers if self._telemetry.cache else {}
        waiting = [kind for kind, each in informers.items() if not each.synced.is_set()]
        return f"reading {', '.join(qualified(kind.resource) for kind in waiting) or 'the cluster'}"


def _check_controllers(text: str) -> None:
    Controllers().configure(text)
