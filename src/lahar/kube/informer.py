"""A copy of all objects of one kind, kept current by a list and then a watch."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, nullcontext
from functools import partial
from http import HTTPStatus

import msgspec

from lahar.api.meta import Model, Object, Ref, key_of
from lahar.kube.backoff import back_off
from lahar.kube.client import Client, path_of, qualified
from lahar.kube.decoding import at_any_depth, check_depth, read
from lahar.kube.transport import ApiError, Status

log = logging.getLogger(__name__)

WATCH_SECONDS = 30
_ABSENT_SECONDS = 10  # between checks for a kind that the cluster does not serve
_BACKOFF_RESET_SECONDS = 5
_MAX_EVENTS_CAUGHT_UP = (
    1000  # a watch that ends after more events may have had others still to send
)


class _WatchEvent(msgspec.Struct, gc=False):
    type: str
    object: msgspec.Raw


class _Identity(Model, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""


class _Identified(Model, frozen=True):
    """The fields that can be decoded even from a malformed object."""

    metadata: _Identity


_decode_events = msgspec.json.Decoder(_WatchEvent).decode_lines
_identify = partial(at_any_depth, msgspec.json.Decoder(_Identified).decode)


class Informer:
    """Calls `changed(obj, gone)` for each change, and `malformed` for what cannot be decoded.

    An object that turns malformed keeps its last good state.
    """

    def __init__(
        self,
        client: Client,
        kind: type[Object],
        changed: Callable[[Object, bool], None],
        malformed: Callable[[Ref, str], None] = lambda ref, cause: None,
        *,
        namespace: str = "",
        fields: str = "",
        watch_seconds: int = WATCH_SECONDS,
    ) -> None:
        self.kind = kind
        self.objects: dict[str, Object] = {}
        self.synced = asyncio.Event()
        self.lists = 0
        self.failing = False
        self._client = client
        self._changed = changed
        self._malformed = malformed
        self._namespace = namespace
        self._query = {"fieldSelector": fields} if fields else {}
        self._watch_seconds = watch_seconds
        self._decoder = msgspec.json.Decoder(kind)
        # Only custom resources carry free-form templates, which the controllers walk.
        self._free_form = "volcano.sh/" in kind.resource.api_version
        self._version = ""
        self._absent = False
        self._interrupt: asyncio.Timeout | None = None
        self._connecting = asyncio.Semaphore()
        self._asked_at = 0.0  # when the current watch was requested
        self._caught_up = asyncio.Event()
        self._caught_up.set()

    async def run(self) -> None:
        failures = 0
        while True:
            started = time.monotonic()
            try:
                if not self._version:
                    await self._list()
                await self._watch()
                failures = 0
            except ApiError as error:
                # Time alone proves nothing, as a connection may take long to fail.
                lasted = not self.failing and time.monotonic() - started > _BACKOFF_RESET_SECONDS
                failures = 1 if lasted else failures + 1
                await self._recover(error, failures)

    async def catch_up(self, connecting: asyncio.Semaphore | None = None) -> None:
        """Return once every change made before this call has been seen. It takes a second.

        Resource versions cannot tell, as a quiet watch looks just like a stalled one. A new
        watch that the server itself ends has delivered all that there was. `connecting` is held
        during each try to open that watch.
        """
        if self._absent:
            return
        self._connecting = connecting or self._connecting
        self._caught_up.clear()
        if self._interrupt and not self._interrupt.expired():
            self._interrupt.reschedule(0)
        await self._caught_up.wait()

    async def _list(self) -> None:
        unseen = set(self.objects)
        async for page in self._client.pages(self.kind.resource, self._namespace, self._query):
            if page.whole:
                unseen = set(self.objects)
            for item in page.items or ():
                unseen.discard(self._store(item)[0])
        for key in unseen:
            self._changed(self.objects.pop(key), True)
        self._version = page.metadata.resource_version
        self._absent = False
        self.lists += 1
        self.synced.set()

    async def _watch(self) -> None:
        catching_up = not self._caught_up.is_set()
        count = 0
        try:
            async with asyncio.timeout(None) as self._interrupt:
                async for changes in self._stream(catching_up):
                    count += len(changes)
                    for change in changes:
                        self._apply(change)
        except TimeoutError:
            return
        finally:
            self._interrupt = None
        early = time.monotonic() - self._asked_at < 0.9  # as the server does to a reader that lags
        if early and not count:
            raise ApiError(0, "the watch ended at once")
        if catching_up and not early and count < _MAX_EVENTS_CAUGHT_UP:
            self._caught_up.set()

    async def _stream(self, catching_up: bool) -> AsyncIterator[list[_WatchEvent]]:
        query = self._query | {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": str(1 if catching_up else self._watch_seconds),
        }
        path = path_of(self.kind.resource, self._namespace)
        # The server ends the watch on time, so one that lasts longer has stalled. A short one gets
        # as long as the usual, since it needs a new connection just when we are busiest.
        limit = self._watch_seconds + max(2, self._watch_seconds / 6)
        async with AsyncExitStack() as stack:
            async with self._connecting if catching_up else nullcontext():
                self._asked_at = time.monotonic()
                opening = self._client.transport.open("GET", path, query=query, seconds=limit)
                response = await stack.enter_async_context(opening)
            self.failing = False
            rest = b""
            async for chunk in response.content.iter_any():
                lines, _, rest = (rest + chunk).rpartition(b"\n")
                yield read(_decode_events, lines)

    def _apply(self, change: _WatchEvent) -> None:
        if change.type in ("ADDED", "MODIFIED"):
            _, self._version = self._store(change.object)
        elif change.type == "ERROR":
            status = msgspec.json.decode(change.object, type=Status)
            raise ApiError(status.code, status.message, status.reason)
        else:
            identity = _identify(change.object).metadata
            self._version = identity.resource_version
            if change.type == "DELETED":
                self._remove(key_of(identity.namespace, identity.name), change.object)

    def _store(self, raw: msgspec.Raw) -> tuple[str, str]:
        """Returns the object's key and resource version."""
        try:
            obj = self._decode(raw)
        except msgspec.ValidationError as error:
            return self._reject(_identify(raw).metadata, str(error))
        key, version = obj.key, obj.metadata.resource_version
        known = self.objects.get(key)
        if known is None or known.metadata.resource_version != version:
            self.objects[key] = obj
            self._changed(obj, False)
        return key, version

    def _decode(self, raw: msgspec.Raw) -> Object:
        if self._free_form:
            check_depth(raw)
        return at_any_depth(self._decoder.decode, raw)

    def _reject(self, identity: _Identity, cause: str) -> tuple[str, str]:
        ref = Ref(self.kind, identity.namespace, identity.name, identity.uid)
        known = self.objects.get(ref.key)
        if known and known.metadata.uid != ref.uid:
            self._changed(self.objects.pop(ref.key), True)
        self._malformed(ref, cause)
        return ref.key, identity.resource_version

    def _remove(self, key: str, raw: msgspec.Raw) -> None:
        if known := self.objects.pop(key, None):
            try:
                last = self._decode(raw)
            except msgspec.ValidationError:
                last = known
            self._changed(last, True)

    async def _recover(self, error: ApiError, failures: int) -> None:
        if error.code == HTTPStatus.NOT_FOUND:
            self._treat_as_empty()
            await asyncio.sleep(_ABSENT_SECONDS)
            return
        # The server has dropped the history we need, or was restored to an earlier state.
        if error.code == HTTPStatus.GONE or "Too large resource version" in str(error):
            log.info("Listing %s again: %s", self._name, error)
            self._version = ""
        elif failures.bit_count() == 1 and (failures > 1 or error.retry_after is None):
            # Log at powers of two. Skip a first 429, which a server sends while it warms a cache.
            log.warning("Cannot watch %s: %s", self._name, error)
        self.failing = True
        await back_off(failures, error)

    def _treat_as_empty(self) -> None:
        """Count a kind that gives 404 as synced, but keep the objects already cached.

        A restarting server also answers 404 for a moment. If the CRD was really deleted, the watch
        has reported the deletion of each object.
        """
        if not self._absent:
            # Kubernetes' own kinds come with its version and feature gates, which is no fault.
            built_in = ".k8s.io/" in self.kind.resource.api_version
            level = logging.INFO if built_in else logging.WARNING
            log.log(level, "The cluster does not serve %s; carrying on without", self._name)
        self._absent, self.failing = True, False
        self._version = ""
        self.synced.set()
        self._caught_up.set()

    @property
    def _name(self) -> str:
        return qualified(self.kind.resource)
