"""Reads a Numatopology into counts of CPUs for each NUMA node, or cell."""

import re
from typing import NamedTuple

from lahar.api.errors import InputError, at
from lahar.api.meta import key_of
from lahar.api.numa import POLICIES, NumatopologySpec
from lahar.api.quantity import CPU, amount

MOST_CPUS = 8192
MOST_CELLS = 64
_RANGE = re.compile(r" *([0-9]{1,18})(?:-([0-9]{1,18}))? *")

Counts = tuple[int, ...]
"""A number of CPUs for each of a node's cells, lowest-numbered cell first."""


class Layout(NamedTuple):
    """What stays the same as pods come and go."""

    policy: str
    sizes: Counts
    usable: Counts
    """Without the reserved CPUs."""


class Listed(NamedTuple):
    """One entry of `podAllocations`."""

    uid: str
    cpus: Counts


class Report(NamedTuple):
    layout: Layout
    unlisted: Counts
    """The CPUs that are neither reserved, nor free, nor listed for a pod."""
    pods: dict[str, Listed]
    """By uid, and by `namespace/name`."""


def report_of(spec: NumatopologySpec) -> Report | None:
    """None if the kubelet does not align CPUs. Raises InputError."""
    policy = spec.policies.get("TopologyManagerPolicy") or "none"
    if spec.policies.get("CPUManagerPolicy") != "static" or policy == "none":
        return None
    if policy not in POLICIES:
        raise InputError(f"spec.policies: {policy[:40]!r} is not a TopologyManagerPolicy")
    with at("spec.cpuDetail"):
        cells, in_order = _read_detail(spec)
    known = sum(cells)

    def counts(cpus: int) -> Counts:
        return tuple((cpus & cell).bit_count() for cell in cells)

    with at("spec.resReserved.cpu"):
        reserved = -(-amount(CPU, spec.res_reserved.get(CPU) or 0) // 1000)
    # The kubelet reserves the first sockets, cores and threads.
    usable = sum(1 << cpu for cpu in in_order[reserved:])
    if CPU not in spec.resources:
        raise InputError("spec.numares.cpu: is missing")
    with at("spec.numares.cpu.allocatable"):
        unlisted = usable & ~_read_list(spec.resources[CPU].allocatable, known)
    pods = {}
    for index, pod in enumerate(spec.pod_allocations):
        cpus = 0
        with at(f"spec.podAllocations[{index}]"):
            for container in pod.container_allocations:
                cpus |= _read_list(container.allocations.get(CPU, ""), known)
        names = (pod.uid, pod.name and key_of(pod.namespace or "default", pod.name))
        for name in filter(None, names):
            pods[name] = Listed(pod.uid, counts(cpus))
            unlisted &= ~cpus
    return Report(Layout(policy, counts(known), counts(usable)), counts(unlisted), pods)


def _read_detail(spec: NumatopologySpec) -> tuple[list[int], list[int]]:
    """The CPUs of each cell as a set of bits, and all CPUs in order of socket and core."""
    if not 0 < len(spec.cpu_detail) <= MOST_CPUS:
        raise InputError(f"has {len(spec.cpu_detail)} CPUs, not from 1 to {MOST_CPUS}")
    cells: dict[int, int] = {}
    places = []
    for name, info in spec.cpu_detail.items():
        if not re.fullmatch("0|[1-9][0-9]{0,3}", name) or int(name) >= MOST_CPUS:
            raise InputError(f"{name[:40]!r} is not a CPU from 0 to {MOST_CPUS - 1}")
        cells[info.numa] = cells.get(info.numa, 0) | 1 << int(name)
        places.append((info.socket, info.numa, info.core, int(name)))
    if len(cells) > MOST_CELLS:
        raise InputError(f"{len(cells)} NUMA cells are more than the limit of {MOST_CELLS}")
    return [cells[number] for number in sorted(cells)], [each[-1] for each in sorted(places)]


def _read_list(text: str, known: int) -> int:
    """A list such as `0-3,8` as a set of bits."""
    if text.count(",") >= MOST_CPUS:
        raise InputError(f"the list is longer than the limit of {MOST_CPUS} CPUs")
    cpus = 0
    for part in text.split(",") if text.strip() else ():
        found = _RANGE.fullmatch(part)
        if not found or (first := int(found[1])) > (last := int(found[2] or first)):
            raise InputError(f"{part[:40]!r} is not a CPU or a range such as 0-3")
        if last >= MOST_CPUS:
            raise InputError(f"CPU {last} is past the limit of {MOST_CPUS - 1}")
        cpus |= (2 << last) - (1 << first)
    if unknown := cpus & ~known:
        raise InputError(f"CPU {unknown.bit_length() - 1} is not in spec.cpuDetail")
    return cpus
