"""What queues may use: capabilities, guarantees, and limits by the label of a node."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from lahar.api import keys
from lahar.api.core import Node
from lahar.api.errors import InputError
from lahar.api.label_limits import OTHER_VALUES, label_limits, nodegroup_limits
from lahar.api.quantity import CPU, MEMORY, PODS, Quantity, Resources, parse_resources
from lahar.api.scheduling import ROOT_QUEUE, Queue
from lahar.scheduler.checker.cards import shares_of
from lahar.scheduler.checker.chips import chip_shares, memory_of
from lahar.scheduler.checker.devices import held_by, is_served_by_claims
from lahar.scheduler.checker.record import Entry, Record, total, with_granted

_QUEUE_PLUGINS = ("proportion", "capacity")


def objections(record: Record, entry: Entry, node: Node, others: Sequence[Entry]) -> Iterator[str]:
    """Which limit of a queue `entry` would break on `node`, with `others` where they are."""
    yield from _over_label_limits(record, entry, node, others)
    if _enforced(record):
        yield from _over_capability(record, entry, others)
        yield from _against_guarantees(record, entry, node, others)


def overgranted(record: Record, entry: Entry, others: Sequence[Entry]) -> Iterator[str]:
    """Which capability is exceeded by the vGPU memory and cores that `entry` is bound with."""

    def granted(each: Entry) -> Counter[str]:
        node = record.all(Node).get(each.node)
        shares = (
            shares_of(record, each, node) if node and each.node in record.sizes else None
        ) or ()
        of_cards = Counter(with_granted({}, each.pod, [(s.memory, s.cores) for s in shares]))
        return of_cards + memory_of(chip_shares(record, each))

    if _enforced(record):
        for resource, wanted in granted(entry).items():
            for name in _path(record, entry):
                used = sum(granted(each)[resource] for each in _inside(record, name, others))
                if used + wanted > _capability(record, name).get(resource, used + wanted):
                    yield f"queue {name} exceeds its capability of {resource}"


def over_device_capability(record: Record, entry: Entry, others: Sequence[Entry]) -> Iterator[str]:
    """Which capability is exceeded by the devices of the claims that `entry` is bound with."""
    if entry.pod.spec.resource_claims and _enforced(record):
        bound = [each for each in others if each.binding or each.pod.spec.node_name]
        for name in _path(record, entry):
            held = held_by(record, [entry, *_inside(record, name, bound)])
            for resource in held_by(record, [entry]):
                if held[resource] > _capability(record, name).get(resource, held[resource]):
                    yield f"queue {name} exceeds its capability of {resource}"


def broken_guarantees(
    record: Record, victim: Entry, claimant: str, switch: str, staying: Sequence[Entry]
) -> Iterator[str]:
    """The guarantees that `staying` falls short of, once `victim` is reclaimed for `claimant`."""
    if any(record.switched_on(name, switch) for name in _QUEUE_PLUGINS):
        for name in sorted(set(_path(record, victim)) - set(record.queues_of(claimant))):
            used = total(_inside(record, name, staying))
            for resource, floor in _guarantee(record, name).items():
                if resource != PODS and victim.footprint.get(resource) and used[resource] < floor:
                    yield f"queue {name} falls below its guarantee of {resource}"


def _over_capability(record: Record, entry: Entry, others: Sequence[Entry]) -> Iterator[str]:
    for name in _path(record, entry):
        if limits := _capability(record, name):
            used = total(_inside(record, name, others))
            for resource, limit in limits.items():
                if (wanted := entry.footprint.get(resource)) and used[resource] + wanted > limit:
                    yield f"queue {name} exceeds its capability of {resource}"


def _against_guarantees(
    record: Record, entry: Entry, node: Node, others: Sequence[Entry]
) -> Iterator[str]:
    """A pod beyond its queue's guarantee must leave room for the unused part of all others.

    That applies under each ancestor's capability, and on the nodes. Terminating pods count as gone
    there, because their room may already be kept for a queue that is below its guarantee.
    """
    guaranteed = {each for name in record.all(Queue) for each in _guarantee(record, name)}
    if record.in_own_reservation(entry, node.key):
        return
    # Room that is kept on a node out of service meets a guarantee, and takes none of the idle room.
    nodes = record.all(Node)
    aside = (e for e in record.nominated if e.node in nodes and not record.is_open(nodes[e.node]))
    others = [e for e in (*others, *aside) if not record.in_own_reservation(e, e.node)]
    guaranteed = {each for each in guaranteed if not is_served_by_claims(record, each)}
    for resource in sorted(guaranteed & entry.footprint.keys() - {PODS}):
        wanted, staying = entry.footprint[resource], [e for e in others if not e.leaving]
        for name in _path(record, entry):
            reserved = _unused_guarantees(record, name, resource, [*others, entry])
            if (
                not reserved
                or _unused_guarantees(record, name, resource, others) - reserved >= wanted
            ):
                continue
            spare = []
            if limit := _capability(record, name).get(resource):
                spare.append(limit - total(_inside(record, name, staying))[resource])
            if name == ROOT_QUEUE and record.is_open(node):
                spare.append(_idle(record, resource, staying))
            if any(each - wanted < reserved for each in spare):
                yield f"it takes {resource} that is guaranteed to another queue under {name}"


def _unused_guarantees(record: Record, parent: str, resource: str, pods: Sequence[Entry]) -> int:
    """What the children of `parent` are guaranteed and do not use."""
    nested, reserved = record.switched_on("capacity", "Hierarchy"), 0
    for name, queue in record.all(Queue).items():
        if name != ROOT_QUEUE and ((nested and queue.spec.parent) or ROOT_QUEUE) == parent:
            floor = _guarantee(record, name).get(resource, 0)
            unused = floor and floor - total(_inside(record, name, pods))[resource]
            reserved += max(unused, _unused_guarantees(record, name, resource, pods))
    return reserved


def _idle(record: Record, resource: str, pods: Sequence[Entry]) -> int:
    """The unused room on the nodes that are in service."""
    used: Counter[str] = Counter()
    for each in pods:
        used[each.node] += each.footprint.get(resource, 0)
    names = (node.key for node in record.nodes() if record.is_open(node))
    return sum(max(record.sizes[name].get(resource, 0) - used[name], 0) for name in names)


def _over_label_limits(
    record: Record, entry: Entry, node: Node, others: Sequence[Entry]
) -> Iterator[str]:
    def own_queue(each: Entry) -> str:
        return next(iter(_path(record, each)), "")

    nodes = record.all(Node)
    for queue, label, limits, covers_descendants in _label_limits(record, own_queue(entry), node):
        used = total(
            other
            for other in others
            if other.node in record.sizes
            if nodes[other.node].metadata.labels.get(label) == node.metadata.labels[label]
            if queue in record.lineage(own_queue(other))[: None if covers_descendants else 1]
        )
        for resource, limit in limits.items():
            if (wanted := entry.footprint.get(resource)) and used[resource] + wanted > limit:
                yield f"queue {queue.key} exceeds its limit of {resource} by {label}"


def _label_limits(
    record: Record, name: str, node: Node
) -> Iterator[tuple[Queue, str, Resources, bool]]:
    """The limits on this node: whose, for which label, and whether descendants share them."""
    labels = node.metadata.labels
    for queue in record.lineage(name):
        annotations = queue.metadata.annotations
        if keys.CAPABILITY_BY_LABEL in annotations:
            with suppress(InputError):
                for label, by_value in label_limits(annotations).items():
                    if label in labels:
                        limits = by_value.get(labels[label], by_value.get(OTHER_VALUES, {}))
                        yield queue, label, limits, True
        if queue.key == name and keys.NODEGROUP in labels and record.config.plugin("nodegroup"):
            with suppress(InputError):
                limits = nodegroup_limits(annotations).get(labels[keys.NODEGROUP], {})
                yield queue, keys.NODEGROUP, limits, False


def _enforced(record: Record) -> bool:
    return any(record.switched_on(name, "Allocatable") for name in _QUEUE_PLUGINS)


def _path(record: Record, entry: Entry) -> list[str]:
    return record.queues_of(entry.group)


def _inside(record: Record, queue: str, pods: Iterable[Entry]) -> Iterator[Entry]:
    return (each for each in pods if queue in _path(record, each))


def _capability(record: Record, name: str) -> Resources:
    """As in Volcano, a zero for CPU or memory is no limit."""
    queue = record.all(Queue).get(name)
    return {
        resource: limit
        for resource, limit in _amounts(queue.spec.capability if queue else {}).items()
        if resource != PODS and (limit or resource not in (CPU, MEMORY))
    }


def _guarantee(record: Record, name: str) -> Resources:
    queue = record.all(Queue).get(name)
    return _amounts(queue.spec.guarantee.resource if queue else {})


def _amounts(quantities: dict[str, Quantity]) -> Resources:
    try:
        return parse_resources(quantities) if quantities else {}
    except InputError:
        return {}
