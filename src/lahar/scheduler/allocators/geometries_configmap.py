"""Finds the ConfigMap with `device-config.yaml` among the objects that the scheduler has seen."""

from collections.abc import Callable
from typing import TypeVar

from lahar.api.core import ConfigMap
from lahar.api.device_config import DEVICE_CONFIG, problems_in
from lahar.api.errors import InputError
from lahar.cluster.state import Cluster

Section = TypeVar("Section")


def read_section(
    cluster: Cluster, key: str, read: Callable[[str], Section], *, missing: Section | None = None
) -> tuple[Section | None, str]:
    """One section of the file; or else None, and why there is none."""
    found = cluster.stored(ConfigMap).get(key)
    if found is None or DEVICE_CONFIG not in found.data:
        return missing, "" if missing else f"no {DEVICE_CONFIG} was read from ConfigMap {key}"
    try:
        return read(found.data[DEVICE_CONFIG]), ""
    except InputError as error:
        return None, f"ConfigMap {key} is invalid: {error}"


def report_problems(cluster: Cluster, key: str) -> None:
    if found := cluster.stored(ConfigMap).get(key):
        for problem in problems_in(found.data.get(DEVICE_CONFIG, "")):
            if (found.ref, problem) not in cluster.changes.faults:
                cluster.changes.faults.append((found.ref, problem))
