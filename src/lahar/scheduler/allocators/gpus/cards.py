"""Reads cards from nodes and requests for them from pods, and counts each card's use."""

from collections import Counter
from collections.abc import Mapping
from itertools import chain, groupby
from typing import Literal, NamedTuple

import numpy as np

from lahar.api import keys
from lahar.api.core import Node
from lahar.api.device_config import Nvidia
from lahar.api.errors import InputError, at
from lahar.api.pod import PodSpec
from lahar.api.quantity import (
    GPU,
    GPU_MEMORY,
    GPU_NUMBER,
    VGPU_CORES,
    VGPU_MEMORY,
    VGPU_NUMBER,
    VGPU_PERCENTAGE,
    Resources,
    parse_resources,
)
from lahar.api.requests import container_limits, pod_limits
from lahar.cluster.nodes.arrays import LARGEST, Amounts, Mask, Rows, resized
from lahar.scheduler.allocators.gpus import mig
from lahar.scheduler.allocators.gpus.mig import Geometry, Instance
from lahar.scheduler.allocators.gpus.settings import Rule

VGPU_REGISTER = "volcano.sh/node-vgpu-register"
UNHEALTHY_IDS = "volcano.sh/gpu-unhealthy-ids"
GROUP_POLICY = "volcano.sh/vgpu-podgroup-policy"
CARD_SELECTORS = (
    *("nvidia.com/use-gputype", "nvidia.com/nouse-gputype", "volcano.sh/vgpu-mode"),
    *("volcano.sh/vgpu-use-gpuuuid", "volcano.sh/vgpu-nouse-gpuuuid"),
)
GPU_COUNT = "nvidia.com/gpu.count"

_RESOURCES = {GPU_MEMORY, GPU_NUMBER, VGPU_NUMBER, VGPU_MEMORY, VGPU_PERCENTAGE}

MOST_CARDS = 128
ALL_CORES = 100
Sharing = Literal["gpu-memory", "gpu-number", "vgpu"]


class Card(NamedTuple):
    memory: int
    healthy: bool = True
    slots: int = LARGEST
    """How many containers may share it."""
    uuid: str = ""
    """Only vGPU cards have one."""
    model: str = ""
    mode: str = ""
    geometries: tuple[Geometry, ...] = ()
    """In the mode `mig`, the ways to cut it."""


class ContainerRequest(NamedTuple):
    """What one container wants: `cards` distinct cards that each supply this much."""

    cards: int
    memory: int = 0
    percent: int = 0
    """Of the card's memory; it wins over `memory`."""
    cores: int = 0
    rules: tuple[Rule, ...] = ()
    """The exclusive rules that its pod matches."""

    def taken_from(self, card: Card) -> int:
        return card.memory * self.percent // 100 if self.percent else self.memory

    def share(self, container: int, index: int, card: Card) -> "Share":
        return Share(container, index, self.taken_from(card), self.cores)


class CardRequest(NamedTuple):
    sharing: Sharing
    containers: tuple[ContainerRequest, ...]
    lacks_number: bool = False
    """A container asks for vGPU memory but names no `vgpu-number`."""

    @property
    def by_percentage(self) -> bool:
        return self.sharing == "vgpu" and any(ask.percent for ask in self.containers)

    def least_granted(self, smallest_card: int) -> Resources:
        """The vGPU memory and cores that it takes from all its cards together, at the least."""
        card = Card(smallest_card)
        return _vgpu_amounts(
            sum(ask.cards * ask.taken_from(card) for ask in self.containers),
            sum(ask.cards * ask.cores for ask in self.containers),
        )


class Share(NamedTuple):
    """A share of one card that one container has."""

    container: int
    """Its index in `CardRequest.containers`."""
    card: int
    memory: int
    cores: int
    group: str = ""
    """With `position`, its MIG instance."""
    position: int = 0

    @property
    def instance(self) -> Instance:
        return Instance(self.memory, self.group, self.position)


Shares = tuple[Share, ...]


def granted(shares: Shares) -> Resources:
    """The memory and cores of these shares of vGPU cards."""
    return _vgpu_amounts(sum(each.memory for each in shares), sum(each.cores for each in shares))


def _vgpu_amounts(memory: int, cores: int) -> Resources:
    return {name: min(n, LARGEST) for name, n in ((VGPU_MEMORY, memory), (VGPU_CORES, cores)) if n}


class CardTable:
    """The size and use of every card, in arrays indexed by node row and card."""

    def __init__(self) -> None:
        self.cards: dict[int, tuple[Card, ...]] = {}
        nothing: Amounts = np.zeros((0, 0), dtype=np.int64)
        self.memory = self.slots = self.used_memory = self.used_cores = self.users = nothing
        self.mig_rows: set[int] = set()
        """The rows that have a card in the mode `mig`, or one with a MIG instance in use."""
        self.is_cut = self.free_instances = self.largest_free = self.largest = nothing
        """For those rows: 1 for such a card; how many instances it has free at most; and its
        largest free instance, now and if it were unused, or -1."""
        self._instances: dict[tuple[int, int], Counter[Instance]] = {}
        self._rule_users: dict[Rule, Amounts] = {}
        self.also_whole: set[int] = set()
        """The rows whose cards are offered as `nvidia.com/gpu` too."""
        self._vgpu_sizes: Counter[int] = Counter()
        self.clock = 0
        self.changed_at: Amounts = np.zeros(0, dtype=np.int64)
        """The `clock` at each row's last change in use."""

    def set(self, row: int, cards: tuple[Card, ...], rows: int) -> None:
        self.grow(rows, len(cards))
        self._vgpu_sizes -= Counter(each.memory for each in self.cards.get(row, ()) if each.uuid)
        self._vgpu_sizes += Counter(each.memory for each in cards if each.uuid)
        self.cards[row] = cards
        self.memory[row] = self.slots[row] = 0
        for index, card in enumerate(cards):
            self.memory[row, index] = card.memory
            self.slots[row, index] = card.slots if card.healthy else 0
        self._survey(row)

    @property
    def smallest_vgpu(self) -> int:
        return min(self._vgpu_sizes, default=0)

    def grow(self, rows: int, width: int = 0) -> None:
        shape = (rows, max(width, self.memory.shape[1]))
        if shape != self.memory.shape:
            arrays = (self.memory, self.slots, self.used_memory, self.used_cores, self.users)
            self.memory, self.slots, self.used_memory, self.used_cores, self.users = (
                resized(array, *shape) for array in arrays
            )
            arrays_of_mig = (self.is_cut, self.free_instances, self.largest_free, self.largest)
            self.is_cut, self.free_instances, self.largest_free, self.largest = (
                resized(array, *shape) for array in arrays_of_mig
            )
            self._rule_users = {k: resized(v, *shape) for k, v in self._rule_users.items()}
            self.changed_at = resized(self.changed_at, rows)

    def count(self, row: int, shares: Shares, sign: int, rules: tuple[Rule, ...] = ()) -> None:
        cut = row in self.mig_rows
        for share in shares:
            if share.group:
                taken = self._instances.pop((row, share.card), Counter())
                taken[share.instance] += sign
                if taken := +taken:
                    self._instances[row, share.card] = taken
                cut = True
            for rule in rules:
                self._users_under(rule)[row, share.card] += sign
            self.used_memory[row, share.card] += sign * share.memory
            self.used_cores[row, share.card] += sign * share.cores
            self.users[row, share.card] += sign
        if cut:
            self._survey(row)
        self.clock += 1
        self.changed_at[row] = self.clock

    def needed(
        self, ask: ContainerRequest, rows: int | slice | Rows = slice(None)
    ) -> Amounts | int:
        """The memory that `ask` takes from each card."""
        return self.memory[rows] * ask.percent // 100 if ask.percent else ask.memory

    def fitting(self, ask: ContainerRequest, rows: int | slice | Rows = slice(None)) -> Mask:
        """The cards that have room for `ask`."""
        users, cores = self.users[rows], self.used_cores[rows]
        needed = self.needed(ask, rows)
        room: Mask = self.used_memory[rows] + needed <= self.memory[rows]
        if self.mig_rows:
            room = np.where(self.is_cut[rows], needed <= self.largest_free[rows], room)
        room &= users < self.slots[rows]
        for rule in ask.rules:
            room &= self._users_under(rule)[rows] == 0
        room &= users == 0 if ask.cores >= ALL_CORES else cores + max(ask.cores, 1) <= ALL_CORES
        return room

    def large_enough(self, ask: ContainerRequest) -> Mask:
        """The cards that would have the memory for `ask` if they were unused."""
        large: Mask = self.needed(ask) <= (
            np.where(self.is_cut, self.largest, self.memory) if self.mig_rows else self.memory
        )
        return large

    def share(self, row: int, index: int, container: int, ask: ContainerRequest) -> Share:
        """What `ask` would get now of a card that has room for it."""
        card = self.cards[row][index]
        share = ask.share(container, index, card)
        if card.geometries and (found := mig.first_fit(self._free(row, index), share.memory)):
            return Share(container, index, found.memory, ask.cores, found.group, found.position)
        return share

    def serves(self, row: int, share: Share, ask: ContainerRequest) -> bool:
        """Whether `share`, of a card that has room for `ask`, is of the right size and free."""
        card = self.cards[row][share.card]
        plain = ask.share(share.container, share.card, card)
        if not card.geometries:
            return share == plain
        is_free = any(share.instance in each for each in self._free(row, share.card))
        return is_free and share.memory >= plain.memory and share.cores == plain.cores

    def _users_under(self, rule: Rule) -> Amounts:
        if rule not in self._rule_users:
            self._rule_users[rule] = np.zeros_like(self.users)
        return self._rule_users[rule]

    def _free(self, row: int, index: int) -> tuple[Geometry, ...]:
        taken = self._instances.get((row, index), Counter())
        if self.users[row, index] > taken.total():
            return ()  # a user has no known instance, and could be on any
        return mig.free_instances(self.cards[row][index].geometries, taken)

    def _survey(self, row: int) -> None:
        """Work out what is free on the row's MIG cards."""
        self.mig_rows.discard(row)
        self.is_cut[row] = 0
        for index, card in enumerate(self.cards.get(row, ())):
            if card.mode == "mig" or (row, index) in self._instances:
                free = self._free(row, index)
                self.mig_rows.add(row)
                self.is_cut[row, index] = 1
                self.free_instances[row, index] = max(map(len, free), default=0)
                self.largest_free[row, index] = mig.largest(free)
                whole = mig.largest(card.geometries) if card.mode == "mig" else card.memory
                self.largest[row, index] = whole

    def read_shares(self, row: int, request: CardRequest, marks: Mapping[str, str]) -> Shares:
        """The cards that a bound pod's annotations name."""
        cards = self.cards.get(row, ())
        if not cards:
            return ()
        if request.sharing == "vgpu":
            with at(keys.VGPU_IDS):
                return _read_vgpu_ids(marks.get(keys.VGPU_IDS, ""), cards, request)
        with at(keys.GPU_INDEX):
            indexes = _read_indexes(marks.get(keys.GPU_INDEX, ""))
            if any(index >= len(cards) for index in indexes):
                raise InputError(f"the node has only {len(cards)} cards")
        ask = request.containers[0]
        return tuple(ask.share(0, index, cards[index]) for index in indexes)


def card_request(spec: PodSpec) -> CardRequest | None:
    # Sidecars come first, as the kubelet asks the device plugin for their cards first.
    sidecars = (each for each in spec.init_containers if each.restart_policy == "Always")
    limits = [container_limits(container) for container in (*sidecars, *spec.containers)]
    if not spec.init_containers and all(map(_RESOURCES.isdisjoint, limits)):
        return None
    wanting = [
        each
        for each in limits
        if each.get(VGPU_NUMBER) or each.get(VGPU_MEMORY) or each.get(VGPU_PERCENTAGE)
    ]
    virtual = tuple(
        ContainerRequest(
            cards=each.get(VGPU_NUMBER) or 1,
            memory=min(each.get(VGPU_MEMORY, 0), LARGEST),
            percent=min(each.get(VGPU_PERCENTAGE) or (0 if each.get(VGPU_MEMORY) else 100), 101),
            cores=min(each.get(VGPU_CORES, 0), ALL_CORES),
        )
        for each in wanting
    )
    if virtual:
        return CardRequest("vgpu", virtual, not all(each.get(VGPU_NUMBER) for each in wanting))
    most = pod_limits(spec)
    if memory := min(most.get(GPU_MEMORY, 0), LARGEST):
        return CardRequest("gpu-memory", (ContainerRequest(1, memory=memory),))
    if number := min(most.get(GPU_NUMBER, 0), LARGEST):
        return CardRequest("gpu-number", (ContainerRequest(number, percent=100, cores=ALL_CORES),))
    return None


def cards_of(node: Node) -> tuple[Card, ...]:
    annotations = node.metadata.annotations
    if annotations.get(VGPU_REGISTER):
        with at(VGPU_REGISTER):
            entries = [entry for entry in annotations[VGPU_REGISTER].split(":") if entry.strip()]
            _check_count(len(entries))
            return tuple(map(_read_registered, entries))
    size = parse_resources(node.status.allocatable | node.status.capacity)
    count = size.get(GPU_NUMBER, 0)
    if not count:
        return ()
    _check_count(count)
    with at(UNHEALTHY_IDS):
        unhealthy = _read_indexes(annotations.get(UNHEALTHY_IDS, ""))
    memory = min(size.get(GPU_MEMORY, 0) // count, LARGEST)
    return tuple(Card(memory, healthy=index not in unhealthy) for index in range(count))


def with_geometries(cards: tuple[Card, ...], nvidia: Nvidia) -> tuple[Card, ...]:
    """Give each MIG card its geometries. One of a type that has none is shared as `hami-core`."""

    def completed(card: Card) -> Card:
        found = mig.geometries_for(card.model, nvidia)
        return card._replace(mode="hami-core") if found is None else card._replace(geometries=found)

    return tuple(completed(card) if card.mode == "mig" else card for card in cards)


def offered_twice(node: Node, cards: tuple[Card, ...]) -> bool:
    """Whether `nvidia.com/gpu` names the same cards: the node has as many of them, and its label
    does not say that there are enough cards for both."""
    whole = parse_resources(node.status.allocatable | node.status.capacity).get(GPU, 0)
    count = node.metadata.labels.get(GPU_COUNT, "")
    enough = count.isascii() and count.isdigit() and int(count[:9]) >= whole + len(cards)
    return whole == len(cards) and not enough


def format_vgpu_ids(shares: Shares, cards: tuple[Card, ...]) -> str:
    """The value of the VGPU_IDS annotation."""
    return ";".join(
        "".join(f"{_id_of(each, cards)},NVIDIA,{each.memory},{each.cores}:" for each in own)
        for _, own in groupby(shares, lambda share: share.container)
    )


def _id_of(share: Share, cards: tuple[Card, ...]) -> str:
    uuid = cards[share.card].uuid
    return f"{uuid}[{share.group}-{share.position}]" if share.group else uuid


def _check_count(count: int) -> None:
    if count > MOST_CARDS:
        raise InputError(f"{count} cards are more than the limit of {MOST_CARDS} a node")


def _read_registered(entry: str) -> Card:
    fields = [field.strip() for field in entry.split(",")]
    if len(fields) not in (5, 6) or not fields[0]:
        raise InputError(f"{entry[:80]!r} is not uuid,slots,memory,type,healthy,mode")
    # Device plugins before 1.10 write no mode.
    uuid, slots, memory, model, healthy = fields[:5]
    mode = "mig" if fields[5:] == ["mig"] else "hami-core"
    return Card(
        _whole(memory), healthy.lower() in ("true", "t", "1"), _whole(slots), uuid, model, mode
    )


def _read_vgpu_ids(text: str, cards: tuple[Card, ...], request: CardRequest) -> Shares:
    index_of = {card.uuid: index for index, card in enumerate(cards)}
    shares = []
    for ask, container in enumerate(text.split(";")):
        for entry in filter(None, container.split(":")):
            fields = entry.split(",")
            uuid, _, instance = fields[0].partition("[")
            if len(fields) != 4 or uuid not in index_of:
                raise InputError(f"{entry[:80]!r} is not uuid,type,memory,cores for a known card")
            share = Share(ask, index_of[uuid], _whole(fields[2]), _whole(fields[3]))
            card = cards[share.card]
            shares.append(_in_instance(share, instance, card, request) if instance else share)
    return tuple(shares)


def _in_instance(share: Share, text: str, card: Card, request: CardRequest) -> Share:
    """Add the instance that `group-position]` names. Any other text names one that no geometry
    has, which keeps new pods off that card."""
    group, _, position = text.removesuffix("]").rpartition("-")
    if not (group and position.isascii() and position.isdigit() and len(position) < 9):
        return share._replace(group=text, position=-1)
    share = share._replace(group=group, position=int(position))
    # Volcano writes the memory that was asked for, and not the instance's.
    if any(share.memory == ask.taken_from(card) for ask in request.containers):
        for each in chain.from_iterable(card.geometries):
            if (each.group, each.position) == (group, share.position):
                return share._replace(memory=max(each.memory, share.memory))
    return share


def _read_indexes(text: str) -> list[int]:
    return [_whole(part.strip()) for part in text.split(",") if part.strip()]


def _whole(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= 15):
        raise InputError(f"{text[:40]!r} is not a whole number")
    return int(text)
