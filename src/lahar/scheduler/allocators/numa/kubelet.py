"""Predicts whether the kubelet admits a pod, and from which cells it takes the CPUs.

Admission depends only on how many CPUs each cell has free, so single CPUs are not followed.
"""

from collections.abc import Sequence
from itertools import accumulate
from operator import sub

from lahar.api.numa import BEST_EFFORT, RESTRICTED
from lahar.api.numa_cells import Counts, Layout


def admit(layout: Layout, free: Counts, containers: Sequence[int]) -> Counts | None:
    """The CPUs that the pod gets; None if the node's policy refuses it."""
    if layout.policy == BEST_EFFORT:
        return assume(layout, free, containers)
    left = [max(each, 0) for each in free]
    before = tuple(left)
    for wanted in containers:
        most = _fewest_cells(layout.sizes, wanted) if layout.policy == RESTRICTED else 1
        if not 0 < _fewest_cells(left, wanted) <= most:
            return None
        _take(layout, left, wanted)
    return less(before, left)


def assume(layout: Layout, free: Counts, containers: Sequence[int]) -> Counts:
    """The CPUs of a pod that runs whatever the policy says, even if too few are free."""
    left = [max(each, 0) for each in free]
    before = tuple(left)
    for wanted in containers:
        if _fewest_cells(left, wanted):
            _take(layout, left, wanted)
        else:
            left[left.index(max(left))] -= wanted
    return less(before, left)


def less(counts: Sequence[int], taken: Sequence[int]) -> Counts:
    return tuple(map(sub, counts, taken))


def covers(free: Counts, cpus: Counts) -> bool:
    return all(wanted <= have for have, wanted in zip(free, cpus, strict=True) if wanted)


def _fewest_cells(counts: Sequence[int], wanted: int) -> int:
    """How many cells it takes to have `wanted` CPUs; 0 if all of them have too few."""
    sums = accumulate(sorted(counts, reverse=True))
    return next((cells for cells, total in enumerate(sums, 1) if total >= wanted), 0)


def _take(layout: Layout, free: list[int], wanted: int) -> None:
    """Take cells that are entirely free while they are needed whole, then fill the fullest."""
    cells = _narrowest(free, wanted)
    for cell in cells:
        if free[cell] == layout.sizes[cell] <= wanted:
            wanted, free[cell] = wanted - free[cell], 0
    for cell in sorted(cells, key=free.__getitem__):
        taken = min(max(free[cell], 0), wanted)
        wanted, free[cell] = wanted - taken, free[cell] - taken


def _narrowest(free: list[int], wanted: int) -> list[int]:
    """The fewest cells that have the CPUs. Of such sets, the kubelet prefers the lowest as a bit
    mask: the one whose highest cell is lowest, and so on down."""
    cells: list[int] = []
    for others in reversed(range(_fewest_cells(free, wanted))):
        highest = next(
            cell
            for cell in range(others, len(free))
            if free[cell] + sum(sorted(free[:cell], reverse=True)[:others]) >= wanted
        )
        cells.insert(0, highest)
        wanted -= free[highest]
    return cells
