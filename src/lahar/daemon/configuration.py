"""A configuration that is read from a file or a ConfigMap, and again when that changes."""

import asyncio
import fnmatch
import logging
from collections.abc import AsyncIterator, Callable
from http import HTTPStatus
from pathlib import Path

from lahar.api.core import ConfigMap
from lahar.api.documents import decode_text
from lahar.api.errors import InputError, at
from lahar.api.meta import Object, Ref
from lahar.api.writes import Event
from lahar.kube.access import Permission, missing_permissions, require_permissions
from lahar.kube.client import Client
from lahar.kube.informer import Informer
from lahar.kube.transport import ApiError
from lahar.scheduler.framework.config import CONFIG_KEYS, config_key

log = logging.getLogger(__name__)

_MAX_BYTES = 1 << 20  # all that a ConfigMap can hold
_POLL_SECONDS = 0.5
_LAST_GOOD = "The last good configuration stays in use"


class Configuration:
    """The text of a component's configuration: the last valid one, or else `default`.

    `check` raises InputError for an invalid text. That stops Lahar at start-up, unless there is a
    `fallback_note`, which tells the operator what running with `default` means.
    """

    def __init__(
        self,
        client: Client,
        component: str,
        place: Path | str | None,
        default: str,
        check: Callable[[str], object],
        fallback_note: str = "",
    ) -> None:
        self.component = component
        self.text = default
        self.accepted = True
        """Whether the latest text is the one in use."""
        self.configmap: tuple[str, str] | None = None
        """The namespace and name of the ConfigMap that it was first read from, if any."""
        self._client = client
        self._optional = place is None
        self._place = place or f"volcano-system/volcano-{component}-configmap"
        self._check = check
        self._required = not fallback_note
        self._fallback_note = fallback_note or _LAST_GOOD
        self._follow = True
        self.source: Ref | None = None
        """The ConfigMap, while there is one."""

    async def load(self) -> None:
        """Read the configuration for the first time."""
        with at(self._name):
            if isinstance(self._place, Path):
                text: str | InputError | None = _read(self._place)
            else:
                text = await self._first_from_configmap(self._place)
            if text is None:
                log.info("Using the default %s configuration", self.component)
            elif not (error := self._validate(text)):
                assert isinstance(text, str)
                self.text, self._fallback_note = text, _LAST_GOOD
                log.info("Using the %s configuration in %s", self.component, self._name)
            elif self._required:
                raise error
            else:
                self._reject(error)

    async def changes(self, report: Callable[[Event], None]) -> AsyncIterator[None]:
        """Yield each time that `text` has changed.

        An invalid one is passed to `report` as an Event.
        """
        if not self._follow:
            return
        place = self._place
        async for text in _poll(place) if isinstance(place, Path) else self._watch(place):
            if error := self._validate(text):
                message = self._reject(error)
                if self.source:
                    report(Event(self.source, "Warning", "InvalidConfiguration", message))
                continue
            self.accepted, self._fallback_note = True, _LAST_GOOD
            if isinstance(text, str) and text != self.text:
                self.text = text
                yield
                log.info("Reloaded the %s configuration from %s", self.component, self._name)

    def _validate(self, text: str | InputError) -> InputError | None:
        if isinstance(text, InputError):
            return text
        try:
            if text != self.text:
                self._check(text)
        except InputError as error:
            return error
        return None

    def _reject(self, error: InputError) -> str:
        self.accepted = False
        message = f"{error}. {self._fallback_note}"
        log.error("%s: %s", self._name, message)
        return message

    async def _first_from_configmap(self, place: str) -> str | InputError | None:
        namespace, _, name = place.partition("/")
        verbs = ("get", "list", "watch")
        permissions = [Permission(verb, ConfigMap.resource, "", namespace, name) for verb in verbs]
        if not self._optional:
            await require_permissions(self._client, permissions)
        elif await missing_permissions(self._client, permissions):
            log.warning("Not watching %s, which this user may not read", self._name)
            self._follow = False
            return None
        try:
            found = await self._client.get(ConfigMap.resource, namespace, name)
        except ApiError as error:
            if error.code == HTTPStatus.NOT_FOUND:
                return None if self._optional else InputError(str(error))
            raise InputError(str(error)) from None
        self.configmap = namespace, name
        self.source = Ref(ConfigMap, namespace, name, found["metadata"]["uid"])
        return self._text_in(found.get("data", {}))

    async def _watch(self, place: str) -> AsyncIterator[str | InputError]:
        namespace, _, name = place.partition("/")
        events: asyncio.Queue[tuple[Object, bool]] = asyncio.Queue()
        informer = Informer(
            self._client,
            ConfigMap,
            lambda obj, gone: events.put_nowait((obj, gone)),
            namespace=namespace,
            fields=f"metadata.name={name}",
        )
        watching = asyncio.create_task(informer.run())
        try:
            while True:
                obj, gone = await events.get()
                assert isinstance(obj, ConfigMap)
                self.source = None if gone else obj.ref
                try:
                    yield InputError("it was deleted") if gone else self._text_in(obj.data)
                except InputError as error:
                    yield error
        finally:
            watching.cancel()

    def _text_in(self, data: dict[str, str]) -> str:
        if self.component != "scheduler":
            keys = sorted(fnmatch.filter(data, f"volcano-{self.component}*.conf"), key=len)
            return data[keys[0]] if keys else ""
        if not (key := config_key(data)):
            raise InputError(f"it has none of the keys {', '.join(CONFIG_KEYS)}")
        return data[key]

    @property
    def _name(self) -> str:
        return str(self._place) if isinstance(self._place, Path) else f"ConfigMap {self._place}"


async def _poll(path: Path) -> AsyncIterator[str | InputError]:
    """Yield the file's text when it changes. A mounted ConfigMap changes by a swap of symlinks."""
    previous = yielded = None
    while True:
        await asyncio.sleep(_POLL_SECONDS)
        try:
            reading: str | InputError = await asyncio.to_thread(_read, path)
        except InputError as error:
            reading = error
        # Two equal readings, so as not to catch an editor halfway through saving.
        if str(reading) == previous != yielded:
            yielded = previous
            yield reading
        previous = str(reading)


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise InputError(error.strerror or "it cannot be read") from None
    if len(data) > _MAX_BYTES:
        raise InputError("it is larger than the limit of 1 MiB")
    return decode_text(data)
