"""Checks that a node's NUMA cells can hold its pods, from the Numatopology and the pods alone.

The check does not predict the kubelet. It objects when no arrangement of the unlisted pods would
leave room for the new one.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache

from lahar.api.errors import InputError
from lahar.api.numa import POLICY_ANNOTATION, Numatopology, NumatopologySpec
from lahar.api.numa_cells import report_of
from lahar.api.pod import Pod
from lahar.api.quantity import CPU, MEMORY, amount, parse_resources
from lahar.scheduler.checker.record import Entry, Record

_MOST_CONTAINERS = 24
"""Past this many, only their total is checked."""


def objections(record: Record, entry: Entry, node: str, others: Sequence[Entry]) -> Iterator[str]:
    if not record.switched_on("numa-aware", "Predicate"):
        return
    wanted = _exclusive(entry.pod)
    if wanted is None:
        return
    spec = _valid_spec(record, node)
    policy = spec.policies["TopologyManagerPolicy"] if spec else "none"
    named = entry.pod.metadata.annotations.get(POLICY_ANNOTATION) or "none"
    if named not in ("none", policy):
        yield f"it needs the NUMA policy {named}, and the node has {policy}"
    elif spec and wanted and policy != "best-effort":
        free, unlisted = _use(spec, [each for each in others if each.node == node])
        sizes = Counter(info.numa for info in spec.cpu_detail.values())
        widest = max(sizes.values()) if policy == "restricted" else float("inf")
        # Pods that already overfill the node show that the object is wrong, not the scheduler.
        present = unlisted if _can_hold(free, unlisted, widest) else []
        if not _can_hold(free, [*present, *wanted], widest):
            yield "the CPUs of a NUMA cell are given out twice"
        for cpus in (each for each in wanted if each > widest):
            largest = sorted(sizes.values(), reverse=True)
            cells = next((n for n in range(len(sizes) + 1) if sum(largest[:n]) >= cpus), 0)
            if sum(sorted(free, reverse=True)[:cells]) < cpus:
                yield f"{cpus} CPUs would span more NUMA cells than they must"


def _valid_spec(record: Record, node: str) -> NumatopologySpec | None:
    found = record.all(Numatopology).get(node)
    try:
        return found.spec if found and report_of(found.spec) else None
    except InputError:
        return None


def _exclusive(pod: Pod) -> list[int] | None:
    """The whole CPUs of each container that keeps running; None unless the pod is Guaranteed."""
    spec, wanted = pod.spec, []
    if spec.resources and (spec.resources.limits or spec.resources.requests):
        return None
    for index, container in enumerate(spec.containers + spec.init_containers):
        if container.resources is None:
            return None
        try:
            limits = parse_resources(container.resources.limits)
            requests = parse_resources(container.resources.requests)
        except InputError:
            return None
        for name in (CPU, MEMORY):
            if not limits.get(name) or requests.get(name, limits[name]) != limits[name]:
                return None
        stays = index < len(spec.containers) or container.restart_policy == "Always"
        if stays and limits[CPU] % 1000 == 0:
            wanted.append(limits[CPU] // 1000)
    return wanted


def _use(spec: NumatopologySpec, neighbours: list[Entry]) -> tuple[list[int], list[int]]:
    """The CPUs in each cell that are not certainly taken, and the unlisted pods' containers."""
    detail = {int(name): info for name, info in spec.cpu_detail.items()}
    order = sorted(detail, key=lambda n: (detail[n].socket, detail[n].numa, detail[n].core, n))
    free = set(order[(amount(CPU, spec.res_reserved.get(CPU) or 0) + 999) // 1000 :])
    listed = [
        (pod, {n for c in pod.container_allocations for n in _cpus(c.allocations.get(CPU, ""))})
        for pod in spec.pod_allocations
        if pod.uid or pod.name
    ]
    if listed:
        free &= _cpus(spec.resources[CPU].allocatable).union(*(cpus for _, cpus in listed))
    unlisted = []
    for entry in neighbours:
        meta, wanted = entry.pod.metadata, _exclusive(entry.pod) or []
        for pod, cpus in listed if wanted and entry.pod.spec.node_name else ():
            same_name = (pod.namespace or "default", pod.name) == (meta.namespace, meta.name)
            if pod.uid == meta.uid or (same_name and not entry.planned):
                if len(cpus) >= sum(wanted):
                    free, wanted = free - cpus, []
        unlisted += wanted
    return list(Counter(detail[cpu].numa for cpu in free).values()), unlisted


def _cpus(text: str) -> set[int]:
    ranges = (part.split("-") for part in text.split(",") if part.strip())
    return {cpu for ends in ranges for cpu in range(int(ends[0]), int(ends[-1]) + 1)}


def _can_hold(free: list[int], containers: list[int], widest: float) -> bool:
    """Whether each container of up to `widest` CPUs can have one cell, and the rest any CPUs."""
    narrow = sorted((each for each in containers if each <= widest), reverse=True)

    @cache
    def packs(cells: tuple[int, ...], done: int) -> bool:
        return done == len(narrow) or any(
            packs(tuple(sorted((*cells[:at], n - narrow[done], *cells[at + 1 :]))), done + 1)
            for at, n in enumerate(cells)
            if n >= narrow[done]
        )

    fits_in_total = sum(containers) <= sum(free)
    return fits_in_total and (len(narrow) > _MOST_CONTAINERS or packs(tuple(free), 0))
