"""The ConfigMap in which what the scheduler has learned outlives a restart."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from http import HTTPStatus

from lahar.api.core import ConfigMap
from lahar.daemon.configuration import Configuration
from lahar.kube.client import Client
from lahar.kube.runner import Runner
from lahar.kube.transport import ApiError
from lahar.scheduler.saved_state import SavedState

log = logging.getLogger(__name__)

_SAVE_SECONDS = 60
_TIMEOUT_SECONDS = 3


class StateConfigMap:
    """It stands beside the scheduler's ConfigMap, or in the client's namespace if there is none."""

    def __init__(self, client: Client, configuration: Configuration) -> None:
        self._client = client
        namespace, name = configuration.configmap or (client.namespace, "lahar")
        self._place = namespace, f"{name}-state"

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
    """Loads the state when a term of leadership begins, and saves it until the term ends.

    A failure is only logged. Nothing is saved until what is stored has been read.
    """

    def __init__(self, configmap: StateConfigMap, state: SavedState, runner: Runner) -> None:
        self._configmap = configmap
        self._state = state
        self._runner = runner
        self._stored: dict[str, str] | None = None
        self._failing = False

    async def sync(self) -> None:
        await self._attempt(self._load if self._stored is None else self._save)

    async def run(self, leading: Callable[[], bool]) -> None:
        while True:
            await asyncio.sleep(_SAVE_SECONDS)
            if leading():
                await self.sync()

    async def _load(self) -> None:
        data = await self._configmap.read()
        await self._runner.reconfigure(partial(self._restore, data))
        self._stored = data

    def _restore(self, data: dict[str, str]) -> None:
        for warning in self._state.restore(data):
            log.warning("%s: %s", self._configmap, warning)

    async def _save(self) -> None:
        data = await self._runner.call(self._state.data)
        if self._stored is not None and not data.items() <= self._stored.items():
            await self._configmap.write(data)
            self._stored |= data

    async def _attempt(self, action: Callable[[], Awaitable[None]]) -> None:
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                await action()
            self._failing = False
        except (ApiError, TimeoutError) as error:
            if not self._failing:
                cause = str(error) or "no answer"
                log.warning("Run times will not outlive a restart: %s: %s", self._configmap, cause)
            self._failing = True
