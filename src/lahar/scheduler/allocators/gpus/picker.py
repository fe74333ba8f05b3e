"""Finds the cards that can serve a pod, and picks among them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np

from lahar.api.quantity import GPU
from lahar.cluster.model.inventory import Inventory
from lahar.cluster.model.task import NOWHERE, Task
from lahar.cluster.nodes.arrays import Amounts, Mask, Rows, Scores
from lahar.cluster.nodes.table import NodeTable
from lahar.scheduler.allocators.gpus.card_room import CardRoom
from lahar.scheduler.allocators.gpus.cards import (
    GROUP_POLICY,
    Card,
    CardRequest,
    CardTable,
    ContainerRequest,
    Shares,
)

_CACHED_REQUESTS = 1024

_Filters = tuple[tuple[str, str], ...] | None
"""A vGPU pod's annotations that select cards; None for the other ways to share."""


class CardScore(ABC):
    """A hook for plugins that have a say in which of a node's cards a container gets."""

    @abstractmethod
    def score_cards(self, task: Task, row: int, ask: ContainerRequest) -> Scores | None:
        """A score for each card of one node. The highest wins."""


class CardPicker:
    def __init__(
        self, gpus: Inventory[CardRequest, Shares], table: CardTable, nodes: NodeTable
    ) -> None:
        self.schedule_policy = ""
        self._gpus = gpus
        self._table = table
        self._nodes = nodes
        self._suitable = lru_cache(64)(self._find_suitable)
        self._rooms: dict[tuple[ContainerRequest, _Filters], CardRoom] = {}
        self._rooms_at = -1

    def room(self, task: Task, ask: ContainerRequest) -> CardRoom:
        """Each node's room for one container, on the cards that the pod's annotations select."""
        if self._rooms_at != self._nodes.epoch or len(self._rooms) > _CACHED_REQUESTS:
            self._rooms, self._rooms_at = {}, self._nodes.epoch
        key = (ask, self._filters(task))
        if key not in self._rooms:
            self._rooms[key] = CardRoom(self._table, ask, self._suitable(self._rooms_at, key[1]))
        return self._rooms[key]

    def free_room(self, task: Task, ask: ContainerRequest) -> CardRoom:
        """As `room`, but without its own PodGroup's cards if the group is to be spread."""
        if GROUP_POLICY in task.shape.annotations:
            return CardRoom(self._table, ask, self._usable(task))
        return self.room(task, ask)

    def unshared(self, rows: Rows) -> Amounts:
        """On nodes that also offer their cards as `nvidia.com/gpu`, how many are wholly unused.

        It is negative while a card is kept for one use and still has the other. No card of that
        node can then be shared safely, as `nvidia.com/gpu` does not say which it took.
        """
        in_use = np.count_nonzero(self._table.users[rows], axis=-1)
        unshared: Amounts = self._nodes.free[GPU][rows] - in_use
        return unshared

    def taken_whole(self, task: Task, ask: ContainerRequest) -> Mask:
        """The nodes that have too few cards for `ask` once `nvidia.com/gpu` pods are counted."""
        table = self._table
        rows = np.fromiter(table.also_whole, np.intp)
        fitting = self._usable(task)[rows] & table.fitting(ask, rows)
        shared = np.count_nonzero(fitting & (table.users[rows] > 0), axis=1)
        spare = self.unshared(rows) - task.shape.request.get(GPU, 0)
        return self._nodes.mask(rows[(spare < 0) | (shared + spare < ask.cards)])

    def pick(self, task: Task, row: int, scorers: Sequence[CardScore] = ()) -> Shares:
        """Shares for all of the pod's containers, or none."""
        asks = list(enumerate(self._gpus.request_of(task).containers))
        shares = self._pick_in_order(task, row, asks, scorers)
        if shares or len(asks) == 1:
            return shares
        # The filter picks with no scorer, so on a node that passed, one of these succeeds.
        largest_first = sorted(asks, key=lambda each: each[1][::-1], reverse=True)
        return self._pick_in_order(task, row, asks, ()) or self._pick_in_order(
            task, row, largest_first, ()
        )

    def still_serves(self, task: Task, row: int, shares: Shares) -> bool:
        """Whether shares that were picked earlier are still free and of the right size."""
        table, containers = self._table, self._gpus.request_of(task).containers
        served: Shares = ()
        for number, ask in enumerate(containers):
            planned = [each for each in shares if each.container == number]
            cards = np.array([each.card for each in planned], dtype=np.int64)
            fitting = self._fitting(task, row, ask, cards).tolist()
            own = tuple(
                each for each in planned if each.card in fitting and table.serves(row, each, ask)
            )
            if len(own) != ask.cards:
                break
            table.count(row, own, 1)
            served += own
        table.count(row, served, -1)
        return len(served) == len(shares) == sum(ask.cards for ask in containers)

    def _pick_in_order(
        self,
        task: Task,
        row: int,
        asks: Iterable[tuple[int, ContainerRequest]],
        scorers: Sequence[CardScore],
    ) -> Shares:
        table = self._table
        shares: Shares = ()
        for number, ask in asks:
            if shares:
                table.count(row, shares, 1)
            fitting = self._fitting(task, row, ask, self._preference(task, row, ask, scorers))
            if row in table.mig_rows:
                offers = [table.share(row, i, number, ask) for i in fitting.tolist()]
                chosen = sorted(offers, key=lambda each: each.memory * bool(each.group))[
                    : ask.cards
                ]
            else:
                cards = table.cards.get(row, ())
                chosen = [ask.share(number, i, cards[i]) for i in fitting[: ask.cards].tolist()]
            if shares:
                table.count(row, shares, -1)
            if len(chosen) < ask.cards:
                return ()
            shares += tuple(chosen)
        return tuple(sorted(shares))

    def _fitting(self, task: Task, row: int, ask: ContainerRequest, order: Amounts) -> Amounts:
        """Those of the card indexes in `order` that can serve `ask`."""
        table = self._table
        fitting: Amounts = order[(self._usable(task)[row] & table.fitting(ask, row))[order]]
        if row in table.also_whole:
            unused = table.users[row][fitting] == 0
            spare = self.unshared(np.array([row]))[0] - task.shape.request.get(GPU, 0)
            fitting = fitting[unused * unused.cumsum() <= spare]
        return fitting

    def _preference(
        self, task: Task, row: int, ask: ContainerRequest, scorers: Sequence[CardScore]
    ) -> Amounts:
        """The node's card indexes, best first."""
        table = self._table
        indexes = np.arange(table.memory.shape[1])
        criteria: list[Amounts | Scores] = [indexes]
        if self._filters(task) is not None:
            by_policy = {"binpack": -table.used_memory[row], "spread": table.users[row]}
            criteria = [-indexes, by_policy.get(self.schedule_policy, -indexes)]
        criteria += [-s for each in scorers if (s := each.score_cards(task, row, ask)) is not None]
        return np.lexsort(criteria)

    def _usable(self, task: Task) -> Mask:
        usable = self._suitable(self._nodes.epoch, self._filters(task))
        if task.job and task.shape.annotations.get(GROUP_POLICY) == "spread":
            usable = usable.copy()
            for other in (*task.job.tasks.values(), *task.job.placeholders.values()):
                if other.row != NOWHERE and (shares := self._gpus.grant_in(other.grants)):
                    usable[other.row, [share.card for share in shares]] = False
        return usable

    def _filters(self, task: Task) -> _Filters:
        is_vgpu = self._gpus.request_of(task).sharing == "vgpu"
        return tuple(task.shape.annotations.items()) if is_vgpu else None

    def _find_suitable(self, _epoch: int, filters: _Filters) -> Mask:
        """The healthy cards of the right kind: vGPU cards that pass `filters`, or plain ones."""
        table = self._table
        table.grow(self._nodes.size)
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
        and card.mode in (filters.get("volcano.sh/vgpu-mode") or [card.mode])
        and any(name.upper() in model for name in types)
        and not any(name.upper() in model for name in filters.get("nvidia.com/nouse-gputype", ()))
        and card.uuid in (filters.get("volcano.sh/vgpu-use-gpuuuid") or [card.uuid])
        and card.uuid not in filters.get("volcano.sh/vgpu-nouse-gpuuuid", ())
    )
