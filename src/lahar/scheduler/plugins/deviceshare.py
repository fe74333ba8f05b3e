"""Shares GPUs card by card: `gpu-memory`, `gpu-number` and vGPU."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from lahar.api import keys
from lahar.api.errors import InputError
from lahar.cluster.arrays import Amounts, Mask, Scores
from lahar.cluster.cards import ALL_CORES, VGPU_IDS, Ask, Card, CardRequest, Grant, Grants
from lahar.cluster.task import NOWHERE, Spot, Task
from lahar.scheduler.arguments import Arguments
from lahar.scheduler.plugin import CardScore, Plugin
from lahar.scheduler.verdict import Rejection, Verdict

_SWITCHES = {
    "gpu-memory": "GPUSharingEnable",
    "gpu-number": "GPUNumberEnable",
    "vgpu": "VGPUEnable",
}
_ONE_POD_A_CARD = "volcano.sh/vgpu-podgroup-policy"


class DeviceShare(Plugin):
    def configure(self, arguments: Arguments) -> None:
        self._enabled = {
            sharing
            for sharing, switch in _SWITCHES.items()
            if arguments.flag(f"deviceshare.{switch}", False)
        }
        self._policy = arguments.text("deviceshare.SchedulePolicy")
        if self._policy not in ("", "binpack", "spread"):
            raise InputError(
                f"deviceshare.SchedulePolicy: {self._policy!r} is not binpack or spread"
            )
        self._weight = arguments.number("deviceshare.ScheduleWeight", 0)
        arguments.accept(
            "deviceshare.KnownGeometriesCMName", "deviceshare.KnownGeometriesCMNamespace"
        )
        arguments.refuse("deviceshare.NodeLockEnable", "the node lock")
        arguments.refuse("deviceshare.GPUExclusiveRules", "GPU exclusivity by rule")
        for key in ("AscendMindClusterVNPUEnable", "AscendHAMiVNPUEnable"):
            arguments.refuse(f"deviceshare.{key}", "sharing Ascend devices")
        self._suitable = lru_cache(64)(self._find_suitable)

    def restrict(self, task: Task) -> Iterator[Rejection]:
        if request := self._request(task):
            table, suitable = self.cluster.cards, self._cards_for(task, request)
            lacking = np.zeros(len(suitable), dtype=bool)
            for ask in request.asks:
                large_enough = suitable & (table.needed(ask) <= table.memory)
                lacking |= large_enough.sum(axis=1) < ask.cards
            yield Rejection(lacking, Verdict.NEVER, "too few healthy GPUs of the size and type")

    def filter(self, task: Task) -> Iterator[Rejection]:
        if request := self._request(task):
            usable = self._usable(task, request)
            full = np.zeros(len(usable), dtype=bool)
            for ask in request.asks:
                full |= (usable & self.cluster.cards.takers(ask)).sum(axis=1) < ask.cards
            if len(request.asks) > 1:
                # Containers may compete for the same cards.
                for row in (~full).nonzero()[0].tolist():
                    full[row] = not self.grant(task, row, ())
            what = (
                "free" if request.sharing == "gpu-number" else "with enough memory and cores left"
            )
            yield Rejection(full, Verdict.BUSY, f"no GPU {what}")

    def slots(self, task: Task) -> Amounts | None:
        request, table = self._request(task), self.cluster.cards
        if request is None:
            return None
        ask = request.asks[0]
        takers = self._usable(task, request) & table.takers(ask)
        copies = (table.memory - table.used_memory) // np.maximum(table.needed(ask), 1)
        slots: Amounts = (takers * (1 if ask.cores >= ALL_CORES else np.maximum(copies, 1))).sum(
            axis=1
        )
        return slots // ask.cards

    def score(self, task: Task, fits: Mask) -> Scores | None:
        request, table = self._request(task), self.cluster.cards
        if request is None or request.sharing != "vgpu" or not (self._weight and self._policy):
            return None
        usable = self._usable(task, request)
        scores = np.zeros(len(fits))
        for ask in request.asks:
            if self._policy == "binpack":
                worth = 100 * (table.used_memory + table.needed(ask)) / np.maximum(table.memory, 1)
            else:
                worth = 100.0 * (table.users == 0)
            scores += np.sort(worth * (usable & table.takers(ask)), axis=1)[:, -ask.cards :].sum(
                axis=1
            )
        return scores * self._weight

    def grant(self, task: Task, row: int, choosers: Sequence[CardScore]) -> Grants:
        request = self._request(task)
        if request is None:
            return ()
        # The filter asks with no chooser, so its choice is the one that is sure to work.
        return self._grant(task, request, row, choosers) or self._grant(task, request, row, ())

    def annotations(self, spot: Spot, now: float) -> dict[str, str]:
        request = self._request(spot.task)
        assert request is not None
        if request.sharing != "vgpu":
            indexes = ",".join(str(grant.card) for grant in spot.cards)
            return {keys.GPU_INDEX: indexes, "volcano.sh/predicate-time": str(int(now * 1e9))}
        cards = self.cluster.cards.cards[spot.row]
        ids = ";".join(
            "".join(
                f"{cards[grant.card].uuid},NVIDIA,{grant.memory},{grant.cores}:"
                for grant in spot.cards
                if grant.ask == ask
            )
            for ask in range(len(request.asks))
        )
        return {
            VGPU_IDS: ids,
            "volcano.sh/devices-to-allocate": ids,
            "volcano.sh/vgpu-node": self.cluster.nodes.names[spot.row],
            "volcano.sh/vgpu-time": str(int(now)),
            "volcano.sh/bind-time": str(int(now)),
            "volcano.sh/bind-phase": "allocating",
        }

    def _request(self, task: Task) -> CardRequest | None:
        request = task.shape.cards
        return request if request and request.sharing in self._enabled else None

    def _grant(
        self, task: Task, request: CardRequest, row: int, choosers: Sequence[CardScore]
    ) -> Grants:
        table, usable = self.cluster.cards, self._usable(task, request)[row]
        grants: Grants = ()
        for number, ask in enumerate(request.asks):
            table.count(row, grants, 1)
            takers = usable & table.takers(ask, row)
            order = self._preference(task, request, row, ask, choosers)
            table.count(row, grants, -1)
            chosen = order[takers[order]][: ask.cards].tolist()
            if len(chosen) < ask.cards:
                return ()
            memory = np.broadcast_to(table.needed(ask, row), takers.shape)
            grants += tuple(
                Grant(number, card, int(memory[card]), ask.cores) for card in sorted(chosen)
            )
        return grants

    def _preference(
        self, task: Task, request: CardRequest, row: int, ask: Ask, choosers: Sequence[CardScore]
    ) -> Amounts:
        """The node's card indexes, best first."""
        table = self.cluster.cards
        indexes = np.arange(table.memory.shape[1])
        criteria: list[Amounts | Scores] = [indexes]
        if request.sharing == "vgpu":
            by_policy = {"binpack": -table.used_memory[row], "spread": table.users[row]}
            criteria = [-indexes, by_policy.get(self._policy, -indexes)]
        criteria += [-s for each in choosers if (s := each.score_cards(task, row, ask)) is not None]
        return np.lexsort(criteria)

    def _usable(self, task: Task, request: CardRequest) -> Mask:
        usable = self._cards_for(task, request)
        if task.job and task.shape.annotations.get(_ONE_POD_A_CARD) == "spread":
            usable = usable.copy()
            for other in (*task.job.tasks.values(), *task.job.expected.values()):
                if other.row != NOWHERE:
                    usable[other.row, [grant.card for grant in other.cards]] = False
        return usable

    def _cards_for(self, task: Task, request: CardRequest) -> Mask:
        filters = tuple(task.shape.annotations.items()) if request.sharing == "vgpu" else None
        return self._suitable(self.cluster.nodes.epoch, filters)

    def _find_suitable(self, _epoch: int, filters: tuple[tuple[str, str], ...] | None) -> Mask:
        """The healthy cards of the right kind: vGPU cards that pass `filters`, or plain ones."""
        table = self.cluster.cards
        table.grow(self.cluster.nodes.size)
        suitable = np.zeros(table.memory.shape, dtype=bool)
        wanted = {
            key: [n.strip() for n in text.split(",") if n.strip()] for key, text in filters or ()
        }
        for row, cards in table.cards.items():
            suitable[row, : len(cards)] = [
                card.healthy and (not card.uuid if filters is None else _passes(card, wanted))
                for card in cards
            ]
        return suitable


def _passes(card: Card, filters: dict[str, list[str]]) -> bool:
    model = card.model.upper()
    types = filters.get("nvidia.com/use-gputype") or [""]
    return (
        "NVIDIA" in model
        and card.mode == "hami-core"
        and card.mode in (filters.get("volcano.sh/vgpu-mode") or [card.mode])
        and any(name.upper() in model for name in types)
        and not any(name.upper() in model for name in filters.get("nvidia.com/nouse-gputype", ()))
        and card.uuid in (filters.get("volcano.sh/vgpu-use-gpuuuid") or [card.uuid])
        and card.uuid not in filters.get("volcano.sh/vgpu-nouse-gpuuuid", ())
    )


PLUGIN = DeviceShare
