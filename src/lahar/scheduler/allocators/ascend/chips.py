"""Counts the use of each node's chips, and picks chips for a pod."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from lahar.scheduler.allocators.ascend.annotations import Chip, Share, Shares
from lahar.scheduler.allocators.ascend.requests import ChipRequest, ContainerRequest

ALL_CORES = 100


class Registration(NamedTuple):
    """What a node's annotations say."""

    chips: dict[str, tuple[Chip, ...]]
    """By `commonWord`. There are none of a type that is registered but cannot be used."""
    hami_core: bool


class Use(NamedTuple):
    users: int = 0
    memory: int = 0
    cores: int = 0
    percent: int = 0
    """Of the chip's cores, as pods in the mode `hami-core` have them."""
    whole: int = 0
    """How many of its users have all of it."""


ChipKey = tuple[str, str]
"""The `commonWord` and the id."""
_UNUSED = Use()


@dataclass(slots=True)
class NodeChips:
    """Use is counted by id, so it outlasts an edit of the registration."""

    registration: Registration
    use: dict[ChipKey, Use] = field(default_factory=dict)

    def count(self, shares: Shares, sign: int) -> None:
        for _, model, chip, memory, cores, hami_core in shares:
            key, whole = (model.common_word, chip), memory >= model.memory_allocatable
            change = (1, memory, 0 if hami_core else cores, cores if hami_core else 0, whole)
            before = self.use.pop(key, _UNUSED)
            after = Use(*(n + sign * more for n, more in zip(before, change, strict=True)))
            if any(after):
                self.use[key] = after

    def fitting(self, request: ChipRequest, ask: ContainerRequest) -> Iterator[tuple[Chip, Use]]:
        """The chips that have room for one container."""
        if request.hami_core and not self.registration.hami_core:
            return
        word = ask.model.common_word
        for chip in self.registration.chips.get(word, ()):
            use = self.use.get((word, chip.id), _UNUSED)
            if _has_room(chip, use, ask, hami_core=request.hami_core):
                yield chip, use

    def copies(self, request: ChipRequest) -> int:
        """At most how many such pods fit; zero only if none does."""
        if not self.pick(request):
            return 0
        ask = request.containers[0]
        room = (
            min(chip.count - use.users, (chip.devmem - use.memory) // ask.memory)
            for chip, use in self.fitting(request, ask)
        )
        return sum(room) // ask.chips

    def pick(self, request: ChipRequest, policy: str = "") -> Shares:
        """Shares for all of the pod's containers, each on other chips; or none."""
        asks = request.containers
        choices = [self._ranked(request, ask, policy) for ask in asks]
        holder: dict[ChipKey, int] = {}

        def serve(number: int, tried: set[ChipKey]) -> bool:
            """Give it one more chip, if need be by moving another container to a free one."""
            for key in sorted(choices[number], key=holder.__contains__):
                if key not in tried and holder.get(key) != number:
                    tried.add(key)
                    if key not in holder or serve(holder[key], tried):
                        holder[key] = number
                        return True
            return False

        if not all(serve(n, set()) for n, ask in enumerate(asks) for _ in range(ask.chips)):
            return ()
        return tuple(
            Share(number, ask.model, key[1], ask.memory, ask.cores, request.hami_core)
            for number, ask in enumerate(asks)
            for key in choices[number]
            if holder.get(key) == number
        )

    def still_serves(self, request: ChipRequest, shares: Shares) -> bool:
        """Whether shares that were picked earlier are still free and of the right size."""
        return len(shares) == sum(ask.chips for ask in request.containers) and all(
            any(
                share == (number, ask.model, chip.id, ask.memory, ask.cores, request.hami_core)
                for number, ask in enumerate(request.containers)
                for chip, _ in self.fitting(request, ask)
            )
            for share in shares
        )

    def score(self, request: ChipRequest, policy: str) -> float:
        """Up to 100 a chip: for how full it would be with `binpack`, else for being unused."""
        total = 0.0
        for share in self.pick(request, policy):
            word = share.model.common_word
            use = self.use.get((word, share.chip), _UNUSED)
            size = next(c.devmem for c in self.registration.chips[word] if c.id == share.chip)
            total += (use.memory + share.memory) / size if policy == "binpack" else not use.users
        return 100 * total

    def _ranked(self, request: ChipRequest, ask: ContainerRequest, policy: str) -> list[ChipKey]:
        found, word = list(self.fitting(request, ask)), ask.model.common_word
        if policy:
            found.sort(key=lambda each: -each[1].memory if policy == "binpack" else each[1].users)
        networks = Counter(chip.network for chip, _ in found)
        if word.startswith("Ascend910") and None not in networks:
            largest_first = [network for network, _ in networks.most_common()]
            found.sort(key=lambda each: largest_first.index(each[0].network))
        return [(word, chip.id) for chip, _ in found]


def _has_room(chip: Chip, use: Use, ask: ContainerRequest, *, hami_core: bool) -> bool:
    if not chip.health or use.users >= chip.count or use.memory + ask.memory > chip.devmem:
        return False
    # In hundredths of a core, so that counts and percentages add up.
    cores = max(chip.devcore, 1)
    wanted = ask.cores * (cores if hami_core else ALL_CORES)
    left = (ALL_CORES - use.percent) * cores - use.cores * ALL_CORES
    alone = ask.memory >= ask.model.memory_allocatable or wanted == ALL_CORES * cores
    if use.whole or (alone and use.users):
        return False
    return max(wanted, 1) <= left and (hami_core or ask.cores <= chip.devcore)
