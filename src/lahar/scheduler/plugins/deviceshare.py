"""Shares GPUs card by card: `gpu-memory`, `gpu-number` and vGPU."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

import numpy as np

from lahar.api import keys
from lahar.api.errors import InputError
from lahar.api.quantity import GPU
from lahar.cluster.cards import VGPU_IDS, Ask, Card, CardRequest, Grant, Grants
from lahar.cluster.model.task import NOWHERE, Assignment, Task
from lahar.cluster.nodes.arrays import Amounts, Mask, Rows, Scores
from lahar.scheduler.allocators.gpus.card_room import CardRoom
from lahar.scheduler.allocators.gpus.node_lock import Locked, Unlocked
from lahar.scheduler.framework.arguments import Arguments
from lahar.scheduler.framework.hooks import (
    CardScore,
    Devices,
    Filter,
    Plugin,
    Prepare,
    Restrict,
    Score,
)
from lahar.scheduler.framework.precondition import Precondition
from lahar.scheduler.framework.verdict import Rejection, Verdict

_SWITCHES = {
    "gpu-memory": "GPUSharingEnable",
    "gpu-number": "GPUNumberEnable",
    "vgpu": "VGPUEnable",
}
_ONE_POD_A_CARD = "volcano.sh/vgpu-podgroup-policy"
_REMEMBERED_ASKS = 1024

_Filters = tuple[tuple[str, str], ...] | None
"""A vGPU pod's annotations that choose among cards; None for the other ways to share."""


class DeviceShare(Plugin, Restrict, Filter, Devices, Prepare, Score):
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
        for key in ("KnownGeometriesCMName", "KnownGeometriesCMNamespace"):
            arguments.ignore(
                f"deviceshare.{key}",
                "renamed vGPU resources and MIG geometries are not read from that ConfigMap",
            )
        self._locks = arguments.flag("deviceshare.NodeLockEnable", False)
        arguments.refuse("deviceshare.GPUExclusiveRules", "GPU exclusivity by rule")
        for key in ("AscendMindClusterVNPUEnable", "AscendHAMiVNPUEnable"):
            arguments.refuse(f"deviceshare.{key}", "sharing Ascend devices")
        self._suitable = lru_cache(64)(self._find_suitable)
        self._rooms: dict[tuple[Ask, _Filters], CardRoom] = {}
        self._rooms_at = -1
        self._stamp = 0

    def restrict(self, task: Task) -> Iterator[Rejection]:
        if request := self._request(task):
            lacking = np.logical_or.reduce([self._room(task, ask).lacking for ask in request.asks])
            if both := list(self.cluster.cards.also_whole):
                cards = max(ask.cards for ask in request.asks) + task.shape.request.get(GPU, 0)
                lacking[both] |= self.cluster.nodes.allocatable[GPU][both] < cards
            yield Rejection(lacking, Verdict.NEVER, "too few healthy GPUs of the size and type")

    def filter(self, task: Task) -> Iterator[Rejection]:
        if request := self._request(task):
            full = self._free_room(task, request.asks[0]).copies() == 0
            if self.cluster.cards.also_whole:
                full |= self._taken_whole(task, request.asks[0])
            if len(request.asks) > 1:
                for ask in request.asks[1:]:
                    full |= self._free_room(task, ask).copies() == 0
                # Containers may compete for the same cards.
                for row in (~full).nonzero()[0].tolist():
                    full[row] = not self.grant(task, row, ())
            what = (
                "free" if request.sharing == "gpu-number" else "with enough memory and cores left"
            )
            yield Rejection(full, Verdict.BUSY, f"no GPU {what}")
        if self.cluster.cards.also_whole and GPU in task.shape.request:
            rows = np.fromiter(self.cluster.cards.also_whole, np.intp)
            shared = rows[self._unshared(rows) < task.shape.request[GPU]]
            yield Rejection(self.cluster.nodes.mask(shared), Verdict.BUSY, "too few unshared GPUs")

    def slots(self, task: Task) -> Amounts | None:
        request = self._request(task)
        return self._free_room(task, request.asks[0]).copies() if request else None

    def score(self, task: Task, fits: Mask) -> Scores | None:
        request = self._request(task)
        if request is None or request.sharing != "vgpu" or not (self._weight and self._policy):
            return None
        parts = [self._free_room(task, ask).scores(self._policy) for ask in request.asks]
        return sum(parts[1:], parts[0]) * self._weight

    def prepare(self, assignments: Sequence[Assignment]) -> Iterator[Precondition]:
        for assignment in assignments if self._locks else ():
            if request := self._request(assignment.task):
                lock = "hamivgpu" if request.sharing == "vgpu" else "gpu"
                unlocked = Unlocked(self.cluster.nodes, assignment, lock)
                yield from (unlocked, Locked(unlocked))

    def grant(self, task: Task, row: int, choosers: Sequence[CardScore]) -> Grants:
        request = self._request(task)
        if request is None:
            return ()
        planned = self.cluster.cards.planned.get((task.key, row))
        if planned and self._still_serves(task, request, row, planned):
            return planned
        asks = list(enumerate(request.asks))
        grants = self._grant(task, row, asks, choosers)
        if grants or len(asks) == 1:
            return grants
        # The filter asks with no chooser, so one of these is sure to work.
        largest_first = sorted(asks, key=lambda each: each[1][::-1], reverse=True)
        return self._grant(task, row, asks, ()) or self._grant(task, row, largest_first, ())

    def annotations(self, assignment: Assignment, now: float) -> dict[str, str]:
        request = self._request(assignment.task)
        assert request is not None
        if request.sharing != "vgpu":
            indexes = ",".join(str(grant.card) for grant in assignment.cards)
            # The device plugin tells a node's pods of equal size apart by this stamp alone.
            self._stamp = max(self._stamp + 1, int(now * 1e9))
            return {keys.GPU_INDEX: indexes, "volcano.sh/predicate-time": str(self._stamp)}
        cards = self.cluster.cards.cards[assignment.row]
        ids = ";".join(
            "".join(
                f"{cards[grant.card].uuid},NVIDIA,{grant.memory},{grant.cores}:"
                for grant in assignment.cards
                if grant.ask == ask
            )
            for ask in range(len(request.asks))
        )
        return {
            VGPU_IDS: ids,
            "volcano.sh/devices-to-allocate": ids,
            "volcano.sh/vgpu-node": self.cluster.nodes.names[assignment.row],
            "volcano.sh/vgpu-time": str(int(now)),
            "volcano.sh/bind-time": str(int(now)),
            "volcano.sh/bind-phase": "allocating",
        }

    def _request(self, task: Task) -> CardRequest | None:
        request = task.shape.cards
        return request if request and request.sharing in self._enabled else None

    def _unshared(self, rows: Rows) -> Amounts:
        """On nodes that offer their cards both ways, how many no pod has in either way."""
        in_use = np.count_nonzero(self.cluster.cards.users[rows], axis=-1)
        unshared: Amounts = self.cluster.nodes.free[GPU][rows] - in_use
        return unshared

    def _taken_whole(self, task: Task, ask: Ask) -> Mask:
        """The nodes whose cards with room for `ask` are too few once whole GPUs are counted."""
        table = self.cluster.cards
        rows = np.fromiter(table.also_whole, np.intp)
        takers = self._usable(task)[rows] & table.takers(ask, rows)
        shared = np.count_nonzero(takers & (table.users[rows] > 0), axis=1)
        unshared = np.maximum(self._unshared(rows) - task.shape.request.get(GPU, 0), 0)
        return self.cluster.nodes.mask(rows[shared + unshared < ask.cards])

    def _takers(self, task: Task, row: int, ask: Ask, order: Amounts) -> Amounts:
        """The cards of `order` that may serve `ask`."""
        table = self.cluster.cards
        takers: Amounts = order[(self._usable(task)[row] & table.takers(ask, row))[order]]
        if row in table.also_whole:
            unused = table.users[row][takers] == 0
            spare = self._unshared(np.array([row]))[0] - task.shape.request.get(GPU, 0)
            takers = takers[~unused | (unused.cumsum() <= spare)]
        return takers

    def _still_serves(self, task: Task, request: CardRequest, row: int, grants: Grants) -> bool:
        table = self.cluster.cards
        served: Grants = ()
        for number, ask in enumerate(request.asks):
            planned = np.array([each.card for each in grants if each.ask == number], dtype=np.int64)
            takers = self._takers(task, row, ask, planned).tolist()
            own = tuple(
                each
                for each in grants
                if each.ask == number and each.card in takers
                if (each.memory, each.cores)
                == (ask.taken_from(table.cards[row][each.card]), ask.cores)
            )
            if len(own) != ask.cards:
                break
            table.count(row, own, 1)
            served += own
        table.count(row, served, -1)
        return len(served) == len(grants) == sum(ask.cards for ask in request.asks)

    def _grant(
        self, task: Task, row: int, asks: Iterable[tuple[int, Ask]], choosers: Sequence[CardScore]
    ) -> Grants:
        """Serve the containers' `asks`, each with its number, in this order."""
        table = self.cluster.cards
        grants: Grants = ()
        for number, ask in asks:
            if grants:
                table.count(row, grants, 1)
            takers = self._takers(task, row, ask, self._preference(task, row, ask, choosers))
            if grants:
                table.count(row, grants, -1)
            chosen = takers[: ask.cards].tolist()
            if len(chosen) < ask.cards:
                return ()
            cards = table.cards[row]
            grants += tuple(Grant(number, i, ask.taken_from(cards[i]), ask.cores) for i in chosen)
        return tuple(sorted(grants))

    def _preference(self, task: Task, row: int, ask: Ask, choosers: Sequence[CardScore]) -> Amounts:
        """The node's card indexes, best first."""
        table = self.cluster.cards
        indexes = np.arange(table.memory.shape[1])
        criteria: list[Amounts | Scores] = [indexes]
        if _card_filters(task) is not None:
            by_policy = {"binpack": -table.used_memory[row], "spread": table.users[row]}
            criteria = [-indexes, by_policy.get(self._policy, -indexes)]
        criteria += [-s for each in choosers if (s := each.score_cards(task, row, ask)) is not None]
        return np.lexsort(criteria)

    def _usable(self, task: Task) -> Mask:
        usable = self._suitable(self.cluster.nodes.epoch, _card_filters(task))
        if task.job and task.shape.annotations.get(_ONE_POD_A_CARD) == "spread":
            usable = usable.copy()
            for other in (*task.job.tasks.values(), *task.job.placeholders.values()):
                if other.row != NOWHERE:
                    usable[other.row, [grant.card for grant in other.cards]] = False
        return usable

    def _room(self, task: Task, ask: Ask) -> CardRoom:
        if self._rooms_at != self.cluster.nodes.epoch or len(self._rooms) > _REMEMBERED_ASKS:
            self._rooms, self._rooms_at = {}, self.cluster.nodes.epoch
        key = (ask, _card_filters(task))
        if key not in self._rooms:
            suitable = self._suitable(self._rooms_at, key[1])
            self._rooms[key] = CardRoom(self.cluster.cards, ask, suitable)
        return self._rooms[key]

    def _free_room(self, task: Task, ask: Ask) -> CardRoom:
        """The same, less the cards that the pod's own group keeps it from."""
        if _ONE_POD_A_CARD in task.shape.annotations:
            return CardRoom(self.cluster.cards, ask, self._usable(task))
        return self._room(task, ask)

    def _find_suitable(self, _epoch: int, filters: _Filters) -> Mask:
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


def _card_filters(task: Task) -> _Filters:
    request = task.shape.cards
    return tuple(task.shape.annotations.items()) if request and request.sharing == "vgpu" else None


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
