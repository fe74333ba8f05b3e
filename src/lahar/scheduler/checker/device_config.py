"""The checker's own reading of what `device-config.yaml` says about cards and chips."""

import json
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from lahar.api.core import ConfigMap, Node
from lahar.api.device_config import (
    DEFAULT_VNPUS,
    DEVICE_CONFIG,
    Nvidia,
    VnpuModel,
    Vnpus,
    read_nvidia,
    read_vnpus,
)
from lahar.api.errors import InputError
from lahar.api.quantity import Resources
from lahar.scheduler.framework.config import Config


class DeviceConfig(NamedTuple):
    nvidia: Nvidia | None = None
    vnpus: Vnpus | None = None

    @staticmethod
    def of(config: Config, configmaps: Mapping[str, ConfigMap]) -> "DeviceConfig":
        plugin = config.plugin("deviceshare")
        if plugin is None or not plugin.on("Predicate"):
            return DeviceConfig()
        given = {k.removeprefix("deviceshare."): v for k, v in plugin.arguments.items()}
        namespace = given.get("KnownGeometriesCMNamespace") or "kube-system"
        name = given.get("KnownGeometriesCMName") or "volcano-vgpu-device-config"
        found = configmaps.get(f"{namespace}/{name}")
        nvidia, vnpus = _sections(found.data.get(DEVICE_CONFIG) if found else None)
        vgpu, ascend = (
            str(given.get(switch)).lower() == "true"
            for switch in ("VGPUEnable", "AscendHAMiVNPUEnable")
        )
        return DeviceConfig(nvidia if vgpu else None, vnpus if ascend else None)

    @property
    def models(self) -> tuple[VnpuModel, ...]:
        return self.vnpus.configs if self.vnpus else ()

    def instances(self, card_type: str) -> dict[str, int] | None:
        """The memory of each MIG instance, by `group-position`. None if the type is not listed."""
        if self.nvidia is None:
            return {}
        for entry in self.nvidia.known_mig_geometries:
            if any(name in card_type for name in entry.models):
                return {
                    f"{group.group}-{position}": memory // (self.nvidia.gpu_memory_factor or 1)
                    for group in entry.allowed_geometries
                    for position, memory in enumerate(
                        each.memory for each in group.geometries for _ in range(each.count)
                    )
                }
        return None

    def unlisted(self, node: Node, size: Resources) -> Resources:
        """The memory and cores of a node's Ascend chips, which count as allocatable."""
        amounts = {}
        for model in self.models:
            if size.get(model.resource_name) and (chips := chips_on(node, model).values()):
                memory = (max(each.get("devmem", 0), model.largest_request) for each in chips)
                amounts[model.resource_memory_name] = sum(memory)
                cores = (max(each.get("devcore", 0), 100) for each in chips)
                amounts[model.resource_core_name] = sum(cores)
        return amounts


def chips_on(node: Node, model: VnpuModel) -> dict[str, dict[str, Any]]:
    """By id; none if the annotation is malformed."""
    text = node.metadata.annotations.get(f"hami.io/node-register-{model.common_word}", "")
    with suppress(ValueError, TypeError, KeyError, AttributeError, RecursionError):
        listed = json.loads(text)
        chips = {each["id"]: each for each in listed if set(each["id"]).isdisjoint(",:;")}
        numbers = (
            each.get(k, 0) for each in listed for k in ("index", "count", "devmem", "devcore")
        )
        if (
            len(chips) == len(listed) <= 128
            and all(type(n) is int and 0 <= n <= 2**40 for n in numbers)
            and all(each["id"] and type(each.get("health", False)) is bool for each in listed)
        ):
            return chips
    return {}


@lru_cache(8)
def _sections(text: str | None) -> DeviceConfig:
    if text is None:
        return DeviceConfig(None, DEFAULT_VNPUS)
    nvidia = vnpus = None
    with suppress(InputError):
        nvidia = read_nvidia(text)
    with suppress(InputError):
        vnpus = read_vnpus(text)
    return DeviceConfig(nvidia, vnpus)
