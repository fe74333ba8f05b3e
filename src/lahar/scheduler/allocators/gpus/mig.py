"""Dynamic MIG: the ways in which a card can be cut, and which of its instances are free."""

from collections.abc import Collection
from typing import NamedTuple

from lahar.api.device_config import Nvidia


class Instance(NamedTuple):
    memory: int
    """In the units of vGPU memory."""
    group: str
    position: int


Geometry = tuple[Instance, ...]
"""The instances of one group, smallest first."""


def geometries_for(model: str, nvidia: Nvidia) -> tuple[Geometry, ...] | None:
    """How a card of this type may be cut, best first. None if no entry names the type."""
    factor = nvidia.gpu_memory_factor or 1
    for entry in nvidia.known_mig_geometries:
        if any(name in model for name in entry.models):
            geometries = []
            for group in entry.allowed_geometries:
                sizes = [p.memory // factor for p in group.geometries for _ in range(p.count)]
                instances = (Instance(size, group.group, n) for n, size in enumerate(sizes))
                geometries.append(tuple(sorted(instances)))
            return tuple(filter(None, geometries))
    return None


def free_instances(
    geometries: tuple[Geometry, ...], taken: Collection[Instance]
) -> tuple[Geometry, ...]:
    """What is free in each geometry that the card could have. There is none while it has users
    that fit no one geometry, since it cannot be cut anew under them."""
    if not taken:
        return geometries
    return tuple(
        tuple(each for each in geometry if each not in taken)
        for geometry in geometries
        if all(each in geometry for each in taken)
    )


def first_fit(free: tuple[Geometry, ...], memory: int) -> Instance | None:
    """The smallest instance with that much memory, in the first geometry that has one."""
    return next((each for geometry in free for each in geometry if each.memory >= memory), None)


def largest(geometries: tuple[Geometry, ...]) -> int:
    """The memory of the largest instance; -1 if there is none."""
    return max((geometry[-1].memory for geometry in geometries if geometry), default=-1)
