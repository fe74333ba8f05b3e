"""Checks each placement and bind."""

from collections.abc import Collection, Iterator

from lahar.api.core import Node
from lahar.api.queue_gate import is_gated
from lahar.api.scheduling import PodGroup
from lahar.scheduler.checker import (
    cards,
    chips,
    devices,
    filters,
    node_usage,
    nodegroups,
    numa,
    quotas,
    rules,
    topology,
    volumes,
)
from lahar.scheduler.checker.record import Entry, Record, gang_lack, total
from lahar.scheduler.framework.violation import require


def objections(
    record: Record, entry: Entry, node: str, others: list[Entry], *, in_order: bool = True
) -> Iterator[str]:
    """Why `entry` may not go to `node`, with `others` in place. `check_bind` checks GPU cards."""
    if node not in record.sizes:
        yield "there is no such node"
        return
    if is_gated(entry.pod):
        yield "it has a scheduling gate"
    used = total(other for other in others if other.node == node)
    counted = {
        resource: value
        for resource, value in entry.footprint.items()
        if not devices.is_served_by_claims(record, resource, node)
    }
    for resource, value in counted.items():
        if used[resource] + value > record.sizes[node].get(resource, 0):
            yield f"the node's {resource} is given out twice"
    if nominees := _nominees(record, entry, node):
        used.update(total(nominees))
        if any(used[name] + n > record.sizes[node].get(name, 0) for name, n in counted.items()):
            yield f"its room is nominated for {nominees[0].pod.key}"
    host = record.all(Node)[node]
    yield from quotas.objections(record, entry, host, others)
    yield from rules.objections(record, entry, host, others)
    yield from filters.objections(record, entry.pod, host, others, in_order=in_order)
    yield from node_usage.objections(record, entry.pod, host)
    yield from nodegroups.objections(record, entry, host)
    yield from numa.objections(record, entry, node, others)
    yield from topology.objections(record, entry, node, others)
    yield from volumes.objections(record, entry.pod, host, others)


def check_placement(
    record: Record, entry: Entry, node: str, others: list[Entry], *, in_order: bool
) -> None:
    key = entry.pod.key
    require(entry.group in record.all(PodGroup), f"{key} is placed, but has no PodGroup of ours")
    require(entry.waiting, f"{key} is placed on {node}, but was not waiting")
    found = next(objections(record, entry, node, others, in_order=in_order), None)
    require(found is None, f"{key} is placed on {node}, but {found}")


def check_bind(record: Record, entry: Entry, others: list[Entry]) -> None:
    """Check what is known only when the bind is sent: its GPU cards, and that claims are bound."""
    require(not entry.pod.spec.scheduling_gates, f"{entry.pod.key} is bound, but has a gate")
    if entry.node in record.sizes:
        rest = [other for other in others if other is not entry]
        near = [other for other in rest if other.node == entry.node]
        node = record.all(Node)[entry.node]
        found = next(cards.objections(record, entry, node, near), None)
        found = found or next(chips.objections(record, entry, node, near), None)
        found = found or next(quotas.overgranted(record, entry, rest), None)
        found = found or next(volumes.unready(record, entry.pod, node), None)
        found = found or next(devices.unready(record, entry.pod, node), None)
        found = found or next(quotas.over_device_capability(record, entry, rest), None)
        require(found is None, f"{entry.pod.key} is bound to {entry.node}, but {found}")


def check_gang(record: Record, key: str, evicted_since: Collection[Entry]) -> None:
    if record.switched_on("gang", "JobReady"):
        ready = [entry for entry in record.members[key] if entry.ready or entry in evicted_since]
        lack = gang_lack(record.all(PodGroup)[key], ready)
        require(lack is None, f"the gang {key} is placed in part: {lack}")


def _nominees(record: Record, entry: Entry, node: str) -> list[Entry]:
    """Other schedulers' pods that are about to take `node`, and that `entry` does not outrank."""
    return [
        other
        for other in record.pods.values()
        if other.pod.status.nominated_node_name == node
        and other.waiting
        and not record.schedules(other.pod)
        and (other.pod.spec.priority or 0) >= (entry.pod.spec.priority or 0)
    ]
