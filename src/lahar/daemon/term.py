"""One term of leadership: standing by, leading, and losing or releasing the Lease."""

import asyncio
import gc
import logging
import time
from collections.abc import Callable

from lahar.api.scheduling import PodGroup
from lahar.api.writes import Decider
from lahar.controllers.manager import Controllers
from lahar.daemon.settings import Settings
from lahar.daemon.state_configmap import StateConfigMap, StateKeeper
from lahar.kube.cache import Cache
from lahar.kube.election import Election
from lahar.kube.runner import Runner
from lahar.kube.sender import Sender
from lahar.kube.writer import Writer
from lahar.scheduler.engine import Scheduler

log = logging.getLogger(__name__)

# Together they stay inside the 30 s that Kubernetes gives a pod to stop.
_URGENT_SECONDS = 15
_TRAILING_SECONDS = 3


class Deciders:
    """The scheduler and the controllers, or whichever of them is enabled."""

    def __init__(self, settings: Settings, texts: dict[str, str]) -> None:
        self.scheduler: Scheduler | None = None
        self.controllers: Controllers | None = None
        self._parse = settings.parse_scheduler_conf
        self.wake: Callable[[Decider], None] = lambda decider: None
        """Set by whoever steps them."""
        if settings.scheduler:
            self.scheduler = Scheduler(
                self._parse(texts["scheduler"]),
                scheduler_names=settings.scheduler_names,
                default_queue=settings.default_queue,
                node_selector=settings.node_selector,
                validate=settings.validate,
                tell_controllers=self._tell_controllers if settings.controllers else None,
                time_zone=None,
            )
            self.scheduler.meter.stopwatch = time.perf_counter
        if settings.controllers:
            self.controllers = Controllers(
                scheduler_names=settings.scheduler_names,
                inherit_owner_annotations=settings.inherit_owner_annotations,
            )
            self.controllers.configure(texts["controller"])
        self.all: list[Decider] = [each for each in (self.scheduler, self.controllers) if each]

    def _tell_controllers(self, group: PodGroup) -> None:
        assert self.controllers
        self.controllers.note_admitted(group)
        self.wake(self.controllers)

    def configure(self, component: str, text: str) -> None:
        if component == "scheduler" and self.scheduler:
            self.scheduler.configure(self._parse(text))
        elif component == "controller" and self.controllers:
            self.controllers.configure(text)


class LeaderTerm:
    """The deciders and their writer, for one term of leadership.

    Deciders assume that their queued writes will be sent, and those are dropped with the Lease. So
    the next term gets new deciders, filled from the same cache.
    """

    def __init__(
        self,
        deciders: Deciders,
        sender: Sender,
        component: str,
        stepped: Callable[[Decider, float], None],
        state: StateConfigMap,
    ) -> None:
        self.deciders = deciders
        self.writer = Writer(sender, component)
        self.runner = Runner(deciders.all, self.writer, stepped)
        deciders.wake = self.runner.wake
        self._keeper = None
        if deciders.scheduler:
            self._keeper = StateKeeper(state, deciders.scheduler, self.runner)
        self.warm = False
        self._elected = False
        self._election: Election | None = None

    @property
    def leading(self) -> bool:
        return self._elected and (self._election is None or self._election.valid)

    async def run(self, cache: Cache, election: Election | None) -> None:
        """Fill the deciders, wait for the Lease and lead. Return if leadership is lost."""
        started = time.monotonic()
        self._election = election
        cache.listen(self.runner)
        try:
            async with asyncio.TaskGroup() as tasks:
                working = [
                    tasks.create_task(self.runner.run()),
                    tasks.create_task(self._raise_writer_failure()),
                ]
                if self._keeper:
                    working.append(tasks.create_task(self._keeper.run(lambda: self.leading)))
                await self._warm_up(cache)
                count = sum(len(informer.objects) for informer in cache.informers.values())
                log.info("Read %d objects in %.1f s", count, time.monotonic() - started)
                if election:
                    await election.acquire()
                    working.append(tasks.create_task(self._take_over(cache)))
                    await election.hold()
                    log.warning("Lost the Lease; standing by")
                    for task in working:
                        task.cancel()
                else:
                    await self._lead()
        finally:
            self._elected = False
            self.writer.stop()

    async def drain(self) -> None:
        """Stop deciding and send the queued writes, so that no gang is left partly bound."""
        self.runner.stop_stepping()
        if self.writer.urgent:
            log.info("Finishing %d writes", self.writer.urgent)
        await _until(lambda: not self.writer.urgent, _URGENT_SECONDS)
        if self._keeper and self.leading:
            await self._keeper.sync()
        await _until(lambda: not self.writer.trailing, _TRAILING_SECONDS)
        if self.writer.urgent or self.writer.trailing:
            log.warning("Leaving %d writes unsent", self.writer.urgent + self.writer.trailing)

    async def _warm_up(self, cache: Cache) -> None:
        # What is read now is long-lived, and the collector would walk it again and again.
        gc.unfreeze()
        gc.collect()
        gc.disable()
        try:
            await cache.wait_for_sync()
            await self.runner.flush()
            gc.freeze()
        finally:
            gc.enable()
        self.warm = True

    async def _take_over(self, cache: Cache) -> None:
        await cache.catch_up()  # or we might give out room that the last leader has just filled
        await self._lead()

    async def _lead(self) -> None:
        if self._keeper:
            await self._keeper.sync()
        self._elected = True
        self.runner.start_stepping()

    async def _raise_writer_failure(self) -> None:
        await self.writer.failure


async def _until(condition: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        await asyncio.sleep(0.02)
