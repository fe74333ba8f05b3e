"""Reads cards from nodes and requests for them from pods, and counts each card's use."""

from collections import Counter
from collections.abc import Mapping
from itertools import groupby
from typing import Literal, NamedTuple

import numpy as np

from lahar.api import keys
from lahar.api.core import Node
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


class ContainerRequest(NamedTuple):
    """What one container wants: `cards` distinct cards that each supply this much."""

    cards: int
    memory: int = 0
    percent: int = 0
    """Of the card's memory; it wins over `memory`."""
    cores: int = 0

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
            self.changed_at = resized(self.changed_at, rows)

    def count(self, row: int, shares: Shares, sign: int) -> None:
        for share in shares:
            self.used_memory[row, share.card] += sign * share.memory
            self.used_cores[row, share.card] += sign * share.cores
            self.users[row, share.card] += sign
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
        room: Mask = users < self.slots[rows]
        room &= self.used_memory[rows] + self.needed(ask, rows) <= self.memory[rows]
        room &= users == 0 if ask.cores >= ALL_CORES else cores + max(ask.cores, 1) <= ALL_CORES
        return room

    def read_shares(self, row: int, request: CardRequest, marks: Mapping[str, str]) -> Shares:
        """The cards that a bound pod's annotations name."""
        cards = self.cards.get(row, ())
        if not cards:
            return ()
        if request.sharing == "vgpu":
            with at(keys.VGPU_IDS):
                return _read_vgpu_ids(marks.get(keys.VGPU_IDS, ""), cards)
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
        "".join(f"{cards[card].uuid},NVIDIA,{memory},{cores}:" for _, card, memory, cores in own)
        for _, own in groupby(shares, lambda share: share.container)
    )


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


def _read_vgpu_ids(text: str, cards: tuple[Card, ...]) -> Shares:
    index_of = {card.uuid: index for index, card in enumerate(cards)}
    shares = []
    for ask, container in enumerate(text.split(";")):
        for entry in filter(None, container.split(":")):
            fields = entry.split(",")
            if len(fields) != 4 or fields[0] not in index_of:
                raise InputError(f"{entry[:80]!r} is not uuid,type,memory,cores for a known card")
            shares.append(Share(ask, index_of[fields[0]], _whole(fields[2]), _whole(fields[3])))
    return tuple(shares)


def _read_indexes(text: str) -> list[int]:
    return [_whole(part.strip()) for part in text.split(",") if part.strip()]


def _whole(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= 15):
        raise InputError(f"{text[:40]!r} is not a whole number")
    return int(text)
