"""The arguments of the `deviceshare` plugin."""

import re
from typing import NamedTuple

from lahar.api.errors import InputError
from lahar.scheduler.framework.arguments import Arguments
from lahar.scheduler.framework.config import Config

_SWITCHES = {
    "gpu-memory": "GPUSharingEnable",
    "gpu-number": "GPUNumberEnable",
    "vgpu": "VGPUEnable",
}
_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?")

Rule = tuple[tuple[str, str], ...]
"""Labels. Two vGPU pods that both have all of them never share a card."""


class Settings(NamedTuple):
    enabled: frozenset[str] = frozenset()
    """The ways of sharing that are switched on."""
    schedule_policy: str = ""
    schedule_weight: float = 0
    node_lock: bool = False
    exclusive_rules: tuple[Rule, ...] = ()
    ascend: bool = False
    configmap: str = ""
    """The key of the ConfigMap with MIG geometries and vNPUs, if it is needed."""


def read_settings(arguments: Arguments) -> Settings:
    enabled = frozenset(
        sharing
        for sharing, switch in _SWITCHES.items()
        if arguments.flag(f"deviceshare.{switch}", False)
    )
    policy = arguments.text("deviceshare.SchedulePolicy")
    if policy not in ("", "binpack", "spread"):
        raise InputError(f"deviceshare.SchedulePolicy: {policy!r} is not binpack or spread")
    weight = arguments.number("deviceshare.ScheduleWeight", 0)
    node_lock = arguments.flag("deviceshare.NodeLockEnable", False)
    arguments.refuse("deviceshare.AscendMindClusterVNPUEnable", "Ascend vNPU through MindCluster")
    ascend = arguments.flag("deviceshare.AscendHAMiVNPUEnable", False)
    namespace = _name(arguments, "deviceshare.KnownGeometriesCMNamespace", "kube-system")
    name = _name(arguments, "deviceshare.KnownGeometriesCMName", "volcano-vgpu-device-config")
    configmap = f"{namespace}/{name}" if ascend or "vgpu" in enabled else ""
    return Settings(enabled, policy, weight, node_lock, _rules(arguments), ascend, configmap)


def geometries_configmap(config: Config) -> str:
    """The key of the ConfigMap that the scheduler needs to be shown, or else ""."""
    plugin = config.plugin("deviceshare")
    return read_settings(Arguments(plugin.arguments)).configmap if plugin else ""


def _name(arguments: Arguments, key: str, default: str) -> str:
    name = arguments.text(key) if arguments.get(key) else default
    if not _NAME.fullmatch(name):
        raise InputError(f"{key}: {name[:80]!r} is not a valid name")
    return name


def _rules(arguments: Arguments) -> tuple[Rule, ...]:
    key = "deviceshare.GPUExclusiveRules"
    listed = arguments.get(key) or []
    if not isinstance(listed, list) or not all(isinstance(each, dict) and each for each in listed):
        raise InputError(f"{key}: expected a list of maps, each with at least one label")
    rules = []
    for labels in listed:
        for label, value in labels.items():
            if not isinstance(value, str | int):
                raise InputError(f"{key}: {label}: expected a string")
        texts = {k: v if isinstance(v, str) else str(v).lower() for k, v in labels.items()}
        rules.append(tuple(sorted(texts.items())))
    return tuple(dict.fromkeys(rules))
