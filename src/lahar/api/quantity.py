"""Resource quantities such as `500m` and `16Gi`, as exact integers."""

import math
import re
from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache

from lahar.api.errors import InputError, at

Quantity = str | int | float
Resources = dict[str, int]
"""Amounts by resource name: CPU in thousandths, all else in whole units, rounded up."""

CPU = "cpu"
MEMORY = "memory"
PODS = "pods"
GPU = "nvidia.com/gpu"
GPU_MEMORY = "volcano.sh/gpu-memory"
GPU_NUMBER = "volcano.sh/gpu-number"
VGPU_NUMBER = "volcano.sh/vgpu-number"
VGPU_MEMORY = "volcano.sh/vgpu-memory"
VGPU_CORES = "volcano.sh/vgpu-cores"
VGPU_PERCENTAGE = "volcano.sh/vgpu-memory-percentage"
DEVICE_CLASS = "deviceclass/"
"""With a DeviceClass's name after it, the resource that counts that class's devices."""
NOT_ON_NODES = (VGPU_PERCENTAGE,)
"""Written among a container's resources, although no node has any of it."""

_GPU_CLASSES = (f"{DEVICE_CLASS}gpu.", "deviceclass.resource.kubernetes.io/gpu.")
_BINARY = {f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", 1)}
_DECIMAL = {letter: 1000**power for power, letter in enumerate("kMGTPE", 1)}
_FRACTIONS = {letter: Fraction(1, 1000**power) for power, letter in enumerate("mun", 1)}
_SCALES: dict[str, int | Fraction] = {**_BINARY, **_DECIMAL, **_FRACTIONS}
_QUANTITY = re.compile(
    r"([+-]?(?:\d{1,40}\.?\d{0,40}|\.\d{1,40}))(?:[eE]([+-]?\d{1,2})|([KMGTPE]i|[numkMGTPE]))?",
    re.ASCII,
)


def parse_quantity(quantity: Quantity) -> Fraction:
    match = _QUANTITY.fullmatch(str(quantity).strip())
    if match is None:
        raise InputError(f"{str(quantity)[:60]!r} is not a quantity such as 2, 500m or 16Gi")
    number, exponent, suffix = match.groups()
    scale = _SCALES[suffix] if suffix else Fraction(10) ** int(exponent or 0)
    return Fraction(number) * scale


@lru_cache(maxsize=16384)
def amount(resource: str, quantity: Quantity) -> int:
    """Return `quantity` as an integer: millicores for CPU, else whole units, rounded up."""
    with at(resource):
        value = parse_quantity(quantity)
        if value < 0:
            raise InputError(f"{quantity} is negative")
    return math.ceil(value * 1000 if _is_cpu(resource) else value)


def parse_resources(quantities: Mapping[str, Quantity]) -> Resources:
    return {resource: amount(resource, quantity) for resource, quantity in quantities.items()}


@lru_cache(maxsize=4096)
def format_amount(resource: str, value: int) -> str:
    """Format `value` as the shortest usual quantity that is exact, such as `16Gi`."""
    if _is_cpu(resource):
        return f"{value}m" if value % 1000 else str(value // 1000)
    in_bytes = resource.removeprefix("requests.").removeprefix("limits.")
    if value and in_bytes.startswith((MEMORY, "ephemeral-storage", "hugepages-", "storage")):
        units = (*_BINARY.items(), *_DECIMAL.items())
        if exact := [(value // scale, suffix) for suffix, scale in units if value % scale == 0]:
            return "{}{}".format(*min(exact))
    return str(value)


def format_resources(resources: Mapping[str, int]) -> dict[str, str]:
    return {resource: format_amount(resource, value) for resource, value in resources.items()}


def add(total: Resources, more: Mapping[str, int], times: int = 1) -> None:
    """Add `more` to `total` in place; `times=-1` subtracts."""
    for resource, value in more.items():
        total[resource] = total.get(resource, 0) + value * times


def is_gpu(resource: str) -> bool:
    """Whether it counts whole GPUs, of any vendor."""
    return resource.endswith(("/gpu", "/gpu-number")) or resource.startswith(_GPU_CLASSES)


def gpus_in(amounts: Resources) -> int:
    return sum(count for name, count in amounts.items() if is_gpu(name))


def _is_cpu(resource: str) -> bool:
    return resource in (CPU, "requests.cpu", "limits.cpu")
