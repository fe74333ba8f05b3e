"""The ConfigMap in which what the scheduler has learned outlives a restart."""

import asyncio
import logging
import time
from collections.abc import Callable
from functools import partial
from http import HTTPStatus

from lahar.api.core import ConfigMap
from lahar.daemon.configuration import Configuration
from lahar.kube.client import Client
from lahar.kube.runner import Runner
from lahar.kube.transport import ApiError
from lahar.scheduler.engine import Scheduler
from lahar.scheduler.rules.fairshare_settings import FairShareSettings
from lahar.scheduler.saved_state import SavedState

log = logging.getLogger(__name__)

_SAVE_SECONDS = 60
_TIMEOUT_SECONDS = 3


class StateConfigMap:
    def __init__(self, client: Client, place: tuple[str, str]) -> None:
        self._client = client
        self._place = place

    @staticmethod
    def beside(client: Client, configuration: Configuration) -> "StateConfigMap":
        """Lahar's own: beside the scheduler's ConfigMap, or else in the client's namespace."""
        namespace, name = configuration.configmap or (client.namespace, "lahar")
        return StateConfigMap(client, (namespace, f"{name}-state"))

    def at(self, place: tuple[str, str]) -> "StateConfigMap":
        return StateConfigMap(self._client, place)

    def __str__(self) -> str:
        return f"ConfigMap {'/'.join(self._place)}"

    async def read(self) -> dict[str, str]:
        found = await self._client.find(ConfigMap.resource, *self._place)
        data: dict[str, str] = (found or {}).get("data", {})
        return data

    async def write(self, data: dict[str, str]) -> None:
        """Other keys stay."""
        try:
            await self._client.patch(ConfigMap.resource, *self._place, {"data": data})
        except ApiError as error:
            if error.code != HTTPStatus.NOT_FOUND:
                raise
            metadata = dict(zip(("namespace", "name"), self._place, strict=True))
            head = {"apiVersion": "v1", "kind": "ConfigMap"}
            await self._client.create(head | {"metadata": metadata, "data": data})


class StateKeeper:
    """Loads the state when a term of leadership begins, and saves it until the term ends."""

    def __init__(self, own: StateConfigMap, scheduler: Scheduler, runner: Runner) -> None:
        self._scheduler = scheduler
        self._runner = runner
        self._own = _Copy(own, scheduler.saved_state, runner)
        self._volcanos: dict[tuple[str, str], _Copy] = {}

    async def sync(self, *, everything: bool = True) -> None:
        """Without `everything`, only the fair share is saved."""
        state = self._scheduler.saved_state
        await self._own.sync(state.data if everything else state.fair_share_data)
        settings = FairShareSettings.of(self._scheduler.config)
        if settings and (place := settings.configmap):
            if place not in self._volcanos:
                self._volcanos[place] = _Copy(self._own.configmap.at(place), state, self._runner)
            await self._volcanos[place].sync(state.volcano_data)

    async def run(self, leading: Callable[[], bool]) -> None:
        waited = 0.0
        while True:
            settings = FairShareSettings.of(self._scheduler.config)
            pause = min(settings.flush_interval if settings else _SAVE_SECONDS, _SAVE_SECONDS)
            await asyncio.sleep(pause)
            waited += pause
            if leading():
                await self.sync(everything=waited >= _SAVE_SECONDS)
            waited %= _SAVE_SECONDS


class _Copy:
    """One ConfigMap. A failure is only logged. Nothing is saved until it has been read."""

    def __init__(self, configmap: StateConfigMap, state: SavedState, runner: Runner) -> None:
        self.configmap = configmap
        self._state = state
        self._runner = runner
        self._stored: dict[str, str] | None = None
        self._failing = False

    async def sync(self, data_at: Callable[[float], dict[str, str]]) -> None:
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                await (self._load() if self._stored is None else self._save(data_at, self._stored))
            self._failing = False
        except (ApiError, TimeoutError) as error:
            if not self._failing:
                cause = str(error) or "no answer"
                log.warning(
                    "What is learned will not outlive a restart: %s: %s", self.configmap, cause
                )
            self._failing = True

    async def _load(self) -> None:
        data = await self.configmap.read()
        await self._runner.reconfigure(partial(self._restore, data))
        self._stored = data

    def _restore(self, data: dict[str, str]) -> None:
        for warning in self._state.restore(data, time.time()):
            log.warning("%s: %s", self.configmap, warning)

    async def _save(
        self, data_at: Callable[[float], dict[str, str]], stored: dict[str, str]
    ) -> None:
        data = await self._runner.call(lambda: data_at(time.time()))
        if changed := dict(data.items() - stored.items()):
            await self.configmap.write(changed)
            stored |= changed
