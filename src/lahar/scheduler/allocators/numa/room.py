"""What one node's cells can do for a pod, given what runs there and what is kept for others."""

from functools import lru_cache
from typing import NamedTuple

from lahar.api.numa import BEST_EFFORT, SINGLE_NUMA_NODE
from lahar.api.numa_cells import Counts, Layout
from lahar.cluster.nodes.arrays import LARGEST
from lahar.scheduler.allocators.numa.kubelet import admit, covers, less
from lahar.scheduler.allocators.numa.request import CpuGrant


class Use(NamedTuple):
    layout: Layout
    idle: Counts
    """What the kubelet has free. It knows nothing of `kept`."""
    kept: tuple[CpuGrant, ...] = ()
    """For holds and nominated pods."""


class Room(NamedTuple):
    slots: int
    """At most how many such pods fit; 0 if none does."""
    cells: int
    """How many cells the first would use."""


@lru_cache(maxsize=16384)
def room_for(use: Use, containers: tuple[int, ...]) -> Room:
    layout, idle, kept = use
    cpus = admit(layout, idle, containers)
    if cpus is None:
        return Room(0, 0)
    cells = sum(map(bool, cpus))
    if layout.policy == BEST_EFFORT:
        return Room(LARGEST, cells)
    # The kubelet cannot be steered to another cell, so the pod waits if it would take a kept one.
    if kept and _lack(use, less(idle, cpus)) > _lack(use, idle):
        return Room(0, 0)
    free = [each for each in idle if each > 0]
    slots = sum(free) // sum(containers)
    if layout.policy == SINGLE_NUMA_NODE:
        slots = min(slots, sum(each // max(containers) for each in free))
    return Room(slots, cells)


def _lack(use: Use, free: Counts) -> int:
    """How many CPUs the pods in `kept` would lack. One whose cell is taken may use another."""
    displaced = []
    for grant in use.kept:
        if covers(free, grant.cpus):
            free = less(free, grant.cpus)
        else:
            displaced.append(grant)
    for grant in displaced:
        free = less(free, admit(use.layout, free, grant.containers) or grant.cpus)
    return -sum(each for each in free if each < 0)
