"""Checks the use of each GPU card, from the annotations of nodes and pods."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lahar.api import keys
from lahar.api.core import Node
from lahar.api.quantity import GPU, parse_resources
from lahar.api.requests import container_limits
from lahar.scheduler.checker.record import Entry, Record

_MEMORY = "volcano.sh/gpu-memory"
_NUMBER = "volcano.sh/gpu-number"
_SWITCHES = {_MEMORY: "GPUSharingEnable", _NUMBER: "GPUNumberEnable"}


class Card(NamedTuple):
    name: str
    """Its uuid, or else its index."""
    memory: int
    healthy: bool
    slots: float = float("inf")
    mig_type: str | None = None
    """Its type, if it is registered in the mode `mig`."""


class Share(NamedTuple):
    card: int
    memory: int
    cores: int
    instance: str = ""
    """Its MIG instance, as `group-position`."""


def cards_on(node: Node) -> list[Card]:
    """Raises ValueError for annotations that cannot be read."""
    annotations = node.metadata.annotations
    if registered := annotations.get("volcano.sh/node-vgpu-register"):
        rows = [[x.strip() for x in row.split(",")] for row in registered.split(":") if row.strip()]
        return [
            Card(
                uuid,
                int(memory),
                healthy.lower() == "true",
                int(slots),
                model if mode == ["mig"] else None,
            )
            for uuid, slots, memory, model, healthy, *mode in rows
        ]
    size = parse_resources(node.status.allocatable | node.status.capacity)
    count = size.get(_NUMBER, 0)
    broken = annotations.get("volcano.sh/gpu-unhealthy-ids", "").replace(" ", "").split(",")
    names = map(str, range(min(count, 1024)))
    return [Card(name, size.get(_MEMORY, 0) // count, name not in broken) for name in names]


def shares_of(record: Record, entry: Entry, node: Node) -> list[Share] | None:
    """What a pod's annotations give it; None if they name no card of this node."""
    annotations = entry.annotations
    ids, indexes = annotations.get("volcano.sh/vgpu-ids-new"), annotations.get(keys.GPU_INDEX)
    if not ids and not (indexes and _SWITCHES.keys() & entry.footprint.keys()):
        return None
    try:
        cards = cards_on(node)
        index = [card.name for card in cards].index
        if ids:
            rows = [row.split(",") for row in ids.replace(";", ":").split(":") if row]
            shares = []
            for name, _, size, cores in rows:
                uuid, _, instance = name.partition("[")
                share = Share(index(uuid), int(size), int(cores), instance.removesuffix("]"))
                shares.append(_whole_instance(record, entry, cards[share.card], share))
            return shares
        named = [index(name.strip()) for name in str(indexes).split(",")]
    except ValueError:
        return None
    if memory := entry.footprint.get(_MEMORY):
        return [Share(card, memory, 0) for card in named]
    return [Share(card, cards[card].memory, 100) for card in named]


def _instances(record: Record, card: Card) -> dict[str, int] | None:
    """The memory of each instance that it could have; None if it is not shared by MIG."""
    return None if card.mig_type is None else record.device_config.instances(card.mig_type)


def _asked(entry: Entry, card: Card) -> list[int]:
    """The memory of `card` that each of the pod's vGPU containers asks for."""
    spec, asked = entry.pod.spec, []
    sidecars = [each for each in spec.init_containers if each.restart_policy == "Always"]
    for limits in map(container_limits, (*sidecars, *spec.containers)):
        number, memory, percent = (
            limits.get(f"volcano.sh/vgpu-{name}", 0)
            for name in ("number", "memory", "memory-percentage")
        )
        if number or memory or percent:
            asked.append(card.memory * percent // 100 if percent else memory or card.memory)
    return asked


def _whole_instance(record: Record, entry: Entry, card: Card, share: Share) -> Share:
    """A share that states only the memory asked for still has all of its instance."""
    if share.instance and share.memory in _asked(entry, card):
        size = (_instances(record, card) or {}).get(share.instance, 0)
        return share._replace(memory=max(size, share.memory))
    return share


def _miscut(instances: dict[str, int] | None, users: Sequence[Share]) -> bool:
    """Whether these shares of one card are not distinct instances of one geometry."""
    names = [share.instance for share in users]
    if instances is None:
        return any(names)
    return (
        len(set(names)) < len(names)
        or len({name.rpartition("-")[0] for name in names}) > 1
        or any(instances.get(share.instance) != share.memory for share in users)
    )


def _against_rules(
    record: Record, entry: Entry, node: Node, neighbours: Sequence[Entry], own: Sequence[Share]
) -> Iterator[str]:
    plugin = record.config.plugin("deviceshare")
    rules = plugin.arguments.get("deviceshare.GPUExclusiveRules") if plugin else None
    if not isinstance(rules, list) or keys.VGPU_IDS not in entry.annotations:
        return
    for rule in rules:
        wanted = {(k, v if isinstance(v, str) else str(v).lower()) for k, v in rule.items()}
        for other in neighbours if wanted <= entry.pod.metadata.labels.items() else ():
            theirs = {share.card for share in shares_of(record, other, node) or ()}
            if wanted <= other.pod.metadata.labels.items() and theirs & {s.card for s in own}:
                yield f"it shares a card with {other.pod.key}, against an exclusive rule"


def objections(
    record: Record, entry: Entry, node: Node, neighbours: Sequence[Entry]
) -> Iterator[str]:
    """What is wrong with the cards that a Bind gives to `entry`."""
    if not record.switched_on("deviceshare", "Predicate"):
        return
    own = shares_of(record, entry, node) if entry.bind_annotations else None
    sharing = next((name for name in _SWITCHES if name in entry.footprint), None)
    if sharing and record.flag("deviceshare", f"deviceshare.{_SWITCHES[sharing]}", False):
        wanted = 1 if sharing == _MEMORY else entry.footprint[_NUMBER]
        if len({share.card for share in own or ()}) != wanted:
            yield f"it is not given the {wanted} cards that it asks for"
    yield from _also_whole(record, entry, node, neighbours, own or ())
    if not own:
        return
    everyone = own + [
        share for other in neighbours for share in shares_of(record, other, node) or ()
    ]
    yield from _against_rules(record, entry, node, neighbours, own)
    cards = cards_on(node)
    for index in {share.card for share in own}:
        card, users = cards[index], [share for share in everyone if share.card == index]
        cores = [share.cores for share in users]
        if not card.healthy:
            yield f"card {card.name} is unhealthy"
        instances = _instances(record, card)
        if _miscut(instances, users):
            yield f"the MIG instances of card {card.name} overlap"
        if instances and min(s.memory for s in own) < min(_asked(entry, card), default=0):
            yield f"its MIG instance on card {card.name} is too small"
        if (
            (instances is None and sum(share.memory for share in users) > card.memory)
            or len(users) > (1 if 100 in cores else card.slots)
            or sum(cores) > 100
        ):
            yield f"card {card.name} is given out twice"


def _also_whole(
    record: Record, entry: Entry, node: Node, neighbours: Sequence[Entry], own: Sequence[Share]
) -> Iterator[str]:
    """Where `nvidia.com/gpu` names the same cards, a card is either shared or taken whole."""
    shared = {share.card for other in neighbours for share in shares_of(record, other, node) or ()}
    opened = {share.card for share in own} - shared
    whole = record.sizes[node.key].get(GPU, 0)
    if whole and (opened or (shared and GPU in entry.footprint)):
        count = node.metadata.labels.get("nvidia.com/gpu.count", "0")
        size = parse_resources(node.status.allocatable | node.status.capacity)[GPU]
        distinct = size != len(cards_on(node)) or (count.isdecimal() and int(count) >= 2 * size)
        taken = sum(each.footprint.get(GPU, 0) for each in (entry, *neighbours))
        if not distinct and taken + len(shared | opened) > whole:
            yield "a card is given out both whole and in shares"
