"""The informers of several kinds, as one source of changes."""

import asyncio
from collections.abc import Iterable
from typing import Protocol

from lahar.api.meta import Object, Ref
from lahar.kube.client import Client
from lahar.kube.informer import WATCH_SECONDS, Informer

_MAX_HANDSHAKES = 4  # on a slow CPU, connecting for all kinds at once would time them all out


class Listener(Protocol):
    def changed(self, obj: Object, gone: bool) -> None: ...

    def malformed(self, ref: Ref, cause: str) -> None: ...


class Cache:
    def __init__(
        self, client: Client, kinds: Iterable[type[Object]], watch_seconds: int = WATCH_SECONDS
    ) -> None:
        self.informers = {
            kind: Informer(
                client, kind, self._changed, self._malformed, watch_seconds=watch_seconds
            )
            for kind in kinds
        }
        self._listener: Listener | None = None

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for informer in self.informers.values():
                tasks.create_task(informer.run())

    def listen(self, listener: Listener) -> None:
        """Show `listener` all objects and then each change, in place of the last listener."""
        self._listener = listener
        for informer in self.informers.values():
            for obj in informer.objects.values():
                listener.changed(obj, False)

    async def wait_for_sync(self) -> None:
        for informer in self.informers.values():
            await informer.synced.wait()

    async def catch_up(self) -> None:
        """Return once every change made before this call has been seen."""
        connecting = asyncio.Semaphore(_MAX_HANDSHAKES)
        await asyncio.gather(*(each.catch_up(connecting) for each in self.informers.values()))

    def replaced(self, ref: Ref) -> bool:
        """Return True if the object has been recreated with another uid than that of `ref`."""
        informer = self.informers.get(ref.kind)
        known = informer.objects.get(ref.key) if informer and ref.uid else None
        return known is not None and known.metadata.uid != ref.uid

    def _changed(self, obj: Object, gone: bool) -> None:
        if self._listener:
            self._listener.changed(obj, gone)

    def _malformed(self, ref: Ref, cause: str) -> None:
        if self._listener:
            self._listener.malformed(ref, cause)
