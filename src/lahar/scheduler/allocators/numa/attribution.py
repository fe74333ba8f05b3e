"""Works out which cells pods are in when `podAllocations` does not say."""

from collections.abc import Sequence
from typing import NamedTuple

from lahar.api.numa_cells import Counts, Layout
from lahar.scheduler.allocators.numa.kubelet import admit, assume, covers, less


class Unlisted(NamedTuple):
    """A pod on the node that the agent does not list."""

    containers: tuple[int, ...]
    believed: Counts | None
    """Its CPUs as predicted or worked out before."""
    is_bound: bool
    has_started: bool


def attribute(
    layout: Layout, taken: Counts, pods: Sequence[Unlisted]
) -> tuple[dict[int, Counts], Counts]:
    """Share out CPUs that are reported as taken, with no owner, among pods in order of age.

    Returns the CPUs of the pods that account for some, by index, and the CPUs that are left.
    """
    by_age = [index for index, pod in enumerate(pods) if pod.is_bound] if any(taken) else []
    best = _share_out(layout, taken, pods, by_age, afresh=False)
    if any(best[1]) and len(best[0]) < len(by_age):
        # Pods that have left since make the order of age misleading.
        by_size = sorted(by_age, key=lambda index: -sum(pods[index].containers))
        for order in (by_age, by_size, by_size[::-1]):
            other = _share_out(layout, taken, pods, order, afresh=True)
            best = other if sum(other[1]) < sum(best[1]) else best
    return best


def predict(layout: Layout, free: Counts, pods: Sequence[Unlisted]) -> list[Counts]:
    """The CPUs of pods that the report does not show yet. A belief stands while it is possible."""
    found: dict[int, Counts] = {}
    for index, pod in enumerate(pods):
        if pod.believed and covers(free, pod.believed):
            found[index], free = pod.believed, less(free, pod.believed)
    for index, pod in enumerate(pods):
        if index not in found:
            cpus = admit(layout, free, pod.containers) or pod.believed
            found[index] = cpus or assume(layout, free, pod.containers)
            free = less(free, found[index])
    return [found[index] for index in range(len(pods))]


def _share_out(
    layout: Layout, taken: Counts, pods: Sequence[Unlisted], order: list[int], *, afresh: bool
) -> tuple[dict[int, Counts], Counts]:
    found: dict[int, Counts] = {}
    for index in order:
        pod = pods[index]
        if pod.believed and not (afresh and pod.has_started) and covers(taken, pod.believed):
            found[index], taken = pod.believed, less(taken, pod.believed)
    for index in order:
        pod = pods[index]
        # CPUs elsewhere than predicted for a pod that has yet to start are likely an ended pod's.
        if index not in found and (pod.has_started or not pod.believed):
            cpus = admit(layout, taken, pod.containers)
            if cpus and covers(taken, cpus):
                found[index], taken = cpus, less(taken, cpus)
    return found, taken
