"""Reads and follows the one ConfigMap that `deviceshare` takes MIG geometries and vNPUs from."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from lahar.api.core import ConfigMap
from lahar.api.device_config import DEVICE_CONFIG, problems_in
from lahar.api.errors import InputError
from lahar.api.meta import Manifest, Object
from lahar.kube.access import Permission, missing_permissions
from lahar.kube.client import Client
from lahar.kube.informer import Informer
from lahar.kube.transport import ApiError
from lahar.scheduler.allocators.gpus.settings import geometries_configmap
from lahar.scheduler.framework.config import parse_config

log = logging.getLogger(__name__)

_RETRY_SECONDS = 10
_FIRST_READ_SECONDS = 10
_WITHOUT = "MIG cards are not used, and Ascend chips have the default templates"


class GeometriesConfigMap:
    """Calls `changed(obj, gone)` for each change. No failure to read it stops anything."""

    def __init__(self, client: Client, changed: Callable[[Object, bool], None]) -> None:
        self.objects: dict[str, Object] = {}
        self._client = client
        self._changed = changed
        self._key = ""
        self._watching: asyncio.Task[None] | None = None

    async def follow(self, scheduler_conf: str, tasks: asyncio.TaskGroup) -> None:
        """Watch the one that this configuration names, if any. Return once it has been read."""
        key = _key_in(scheduler_conf)
        if key == self._key:
            return
        self.stop()
        self._key = key
        if key:
            tried = asyncio.Event()
            self._watching = tasks.create_task(self._watch(key, tried))
            with suppress(TimeoutError):
                await asyncio.wait_for(tried.wait(), _FIRST_READ_SECONDS)

    def forget_others(self) -> None:
        """Call it once the configuration that `follow` was given is in force."""
        for key in self.objects.keys() - {self._key}:
            self._changed(self.objects.pop(key), True)

    def stop(self) -> None:
        if self._watching:
            self._watching.cancel()

    async def _watch(self, key: str, tried: asyncio.Event) -> None:
        namespace, _, name = key.partition("/")
        while problem := await self._lack_of_rights(namespace, name):
            if not tried.is_set():
                log.warning("Cannot read ConfigMap %s: %s. Meanwhile %s", key, problem, _WITHOUT)
                tried.set()
            await asyncio.sleep(_RETRY_SECONDS)
        fields = f"metadata.name={name}"
        informer = Informer(self._client, ConfigMap, self._note, namespace=namespace, fields=fields)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(informer.run())
            await informer.synced.wait()
            if not informer.objects:
                log.info("There is no ConfigMap %s, so %s", key, _WITHOUT)
            tried.set()

    async def _lack_of_rights(self, namespace: str, name: str) -> str:
        needed = [Permission(v, ConfigMap.resource, "", namespace, name) for v in ("list", "watch")]
        try:
            missing = await missing_permissions(self._client, needed)
        except ApiError as error:
            return str(error)
        return "this user may not list and watch it" if missing else ""

    def _note(self, obj: Object, gone: bool) -> None:
        assert isinstance(obj, ConfigMap)
        if gone:
            self.objects.pop(obj.key, None)
        else:
            self.objects[obj.key] = obj
        if gone or DEVICE_CONFIG not in obj.data:
            what = "was deleted" if gone else f"has no key {DEVICE_CONFIG}"
            log.warning("ConfigMap %s %s, so %s", obj.key, what, _WITHOUT)
        else:
            log.info("Read %s from ConfigMap %s", DEVICE_CONFIG, obj.key)
            for problem in problems_in(obj.data[DEVICE_CONFIG]):
                log.error("ConfigMap %s: %s", obj.key, problem)
        self._changed(obj, gone)


async def read_once(client: Client, scheduler_conf: str, warnings: list[str]) -> list[Manifest]:
    """The ConfigMap that this configuration names, if it exists, with only that one key."""
    namespace, _, name = _key_in(scheduler_conf).partition("/")
    try:
        found = await client.find(ConfigMap.resource, namespace, name) if name else None
    except ApiError as error:
        warnings.append(f"ConfigMap {namespace}/{name} was not read: {error}")
        return []
    if not found or DEVICE_CONFIG not in found.get("data", ()):
        return []
    metadata = {"name": name, "namespace": namespace}
    data = {DEVICE_CONFIG: found["data"][DEVICE_CONFIG]}
    return [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}]


def _key_in(scheduler_conf: str) -> str:
    try:
        return geometries_configmap(parse_config(scheduler_conf, skip_unknown_plugins=True))
    except InputError:
        return ""  # whoever reads the configuration reports that
