"""Keeps the scheduler's configuration in Volcano's ConfigMap, as on a cluster.

`lahar explain`, `snapshot` and `check` read it there, and so use the one that the sandbox runs.
"""

import asyncio
import logging
from pathlib import Path

from lahar.api.core import ConfigMap
from lahar.api.errors import InputError, at
from lahar.api.meta import Manifest
from lahar.kube.client import Client
from lahar.scheduler.framework.config import DEFAULT_CONFIG, parse_config
from lahar.sim.inputs.files import read_setting

log = logging.getLogger(__name__)

NAMESPACE = "volcano-system"
_NAME = "volcano-scheduler-configmap"
_POLL_SECONDS = 0.5


def read_configuration(file: Path | None) -> str:
    if file is None:
        return DEFAULT_CONFIG
    setting = read_setting(file)
    with at(setting.place):
        parse_config(setting.text)
    return setting.text


def config_map(text: str) -> Manifest:
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"namespace": NAMESPACE, "name": _NAME},
        "data": {"volcano-scheduler.conf": text},
    }


async def copy_changes(client: Client, file: Path, copied: str) -> None:
    last_error = ""
    while True:
        await asyncio.sleep(_POLL_SECONDS)
        # An editor may remove the file while saving it, and a pipe can be read only once.
        if not file.is_file():
            continue
        try:
            if (text := read_configuration(file)) != copied:
                await client.patch(ConfigMap.resource, NAMESPACE, _NAME, config_map(text))
            copied, last_error = text, ""
        except InputError as error:
            if str(error) != last_error:
                last_error = str(error)
                log.error("%s. The last good configuration stays in use", last_error)
