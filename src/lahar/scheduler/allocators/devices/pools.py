"""Reads a pool of devices from its ResourceSlices."""

import math
from collections.abc import Callable, Iterable
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from lahar.api import devices as api
from lahar.api.core import Taint
from lahar.api.errors import InputError, at
from lahar.api.quantity import Quantity, parse_quantity
from lahar.api.selectors import NodeSelector

PoolId = tuple[str, str]
"""The driver and the pool's name."""
DeviceId = tuple[str, str, str]
"""The driver, the pool and the device's name."""
CounterId = tuple[str, str]
"""The name of a counter set in a pool, and of a counter in it."""
NANO = 10**9


class Device(NamedTuple):
    id: DeviceId
    spec: api.Device
    reach: str | NodeSelector | None
    """The name of its node, or the nodes that reach it; None for all."""
    taints: tuple[Taint, ...]
    counters: tuple[tuple[CounterId, int], ...]
    """What it draws from its pool's counters while it is in use."""


class Pool(NamedTuple):
    devices: dict[str, Device]
    counters: dict[CounterId, int]
    complete: bool


@lru_cache(maxsize=4096)
def nanos(quantity: Quantity) -> int:
    """In billionths, which is as exact as Kubernetes' quantities are."""
    return math.ceil(parse_quantity(quantity) * NANO)


def format_nanos(amount: int) -> str:
    return f"{amount}n" if amount % NANO else str(Fraction(amount, NANO))


def read_pool(
    slices: Iterable[api.ResourceSlice],
    taints: Callable[[api.Device, api.ResourceSliceSpec], tuple[Taint, ...]],
) -> Pool:
    """Only the slices of the latest generation count. Raises InputError if the pool is invalid."""
    specs = [each.spec for each in sorted(slices, key=lambda each: each.key)]
    generation = max(spec.pool.generation for spec in specs)
    specs = [spec for spec in specs if spec.pool.generation == generation]
    pool = Pool({}, {}, len(specs) >= specs[0].pool.resource_slice_count)
    for spec in specs:
        for counter_set in spec.shared_counters:
            for name, counter in counter_set.counters.items():
                pool.counters[counter_set.name, name] = nanos(counter.value)
        for device in spec.devices:
            with at(f"device {device.name}"):
                if device.name in pool.devices:
                    raise InputError("it is listed twice")
                pool.devices[device.name] = _device(device, spec, taints(device, spec))
    return pool


def consumption(capacity: api.Capacity, requested: Quantity | None) -> int | None:
    """How much of a shared device's capacity a request takes; None if its policy refuses it."""
    policy = capacity.request_policy or api.RequestPolicy()
    if requested is None:
        return nanos(capacity.value if policy.default is None else policy.default)
    amount = nanos(requested)
    if policy.valid_values:
        return min((n for n in map(nanos, policy.valid_values) if n >= amount), default=None)
    if limits := policy.valid_range:
        amount = max(amount, least := nanos(limits.min))
        if step := nanos(limits.step or 0):
            amount += (least - amount) % step
        if limits.max is not None and amount > nanos(limits.max):
            return None
    return amount


def _device(device: api.Device, spec: api.ResourceSliceSpec, taints: tuple[Taint, ...]) -> Device:
    placed = device if spec.per_device_node_selection else spec
    reach = placed.node_name or placed.node_selector
    if reach is None and not placed.all_nodes:
        raise InputError("it has none of nodeName, nodeSelector and allNodes")
    for term in reach.node_selector_terms if isinstance(reach, NodeSelector) else ():
        for requirement in term.match_expressions:
            requirement.check(numeric=True)
    for capacity in device.capacity.values():
        nanos(capacity.value)
        consumption(capacity, None)
        consumption(capacity, 0)
    counters = tuple(
        ((each.counter_set, name), nanos(counter.value))
        for each in device.consumes_counters
        for name, counter in each.counters.items()
    )
    return Device((spec.driver, spec.pool.name, device.name), device, reach, taints, counters)
