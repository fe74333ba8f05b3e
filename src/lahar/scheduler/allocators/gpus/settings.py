"""The arguments of the `deviceshare` plugin."""

from typing import NamedTuple

from lahar.api.errors import InputError
from lahar.scheduler.framework.arguments import Arguments

_SWITCHES = {
    "gpu-memory": "GPUSharingEnable",
    "gpu-number": "GPUNumberEnable",
    "vgpu": "VGPUEnable",
}


class Settings(NamedTuple):
    enabled: frozenset[str] = frozenset()
    """The ways of sharing that are switched on."""
    schedule_policy: str = ""
    schedule_weight: float = 0
    node_lock: bool = False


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
    for key in ("KnownGeometriesCMName", "KnownGeometriesCMNamespace"):
        arguments.ignore(
            f"deviceshare.{key}",
            "renamed vGPU resources and MIG geometries are not read from that ConfigMap",
        )
    node_lock = arguments.flag("deviceshare.NodeLockEnable", False)
    arguments.refuse("deviceshare.GPUExclusiveRules", "GPU exclusivity by rule")
    for key in ("AscendMindClusterVNPUEnable", "AscendHAMiVNPUEnable"):
        arguments.refuse(f"deviceshare.{key}", "sharing Ascend devices")
    return Settings(enabled, policy, weight, node_lock)
