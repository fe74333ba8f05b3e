"""The types of pod that a cluster gets, and how useful a node's free GPUs are to them."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from lahar.api.quantity import CPU, GPU
from lahar.cluster.model.shape import NodeRules, Shape
from lahar.cluster.nodes.arrays import Amounts, Mask, Rows, Scores
from lahar.cluster.nodes.table import NodeTable
from lahar.scheduler.allocators.gpus.cards import (
    MOST_CARDS,
    CardRequest,
    CardTable,
    ContainerRequest,
)
from lahar.scheduler.rules.node_rules import selected

CARD = 100
"""Amounts of GPU are in hundredths of a card."""

_MOST_TYPES = 512
_HALF_LIFE = 20_000
_MOST_POOLS = 32
_SCARCITY = 0.5
"""A type of pod that few GPUs can serve weighs more, by this power of their rarity."""


class Pool(NamedTuple):
    """What decides which nodes' GPUs a pod could use."""

    by_card: bool
    rules: NodeRules
    models: str


class PodType(NamedTuple):
    cpu: int
    ask: ContainerRequest | None
    pool: Pool

    @staticmethod
    def of(shape: Shape, cards: CardRequest | None) -> "PodType":
        """Of a pod with several containers on GPUs, only the first counts."""
        gpus = shape.request.get(GPU, 0)
        ask = (
            cards.containers[0] if cards else ContainerRequest(gpus, percent=CARD) if gpus else None
        )
        rules = NodeRules(shape.node_rules.selector, shape.node_rules.required)
        models = shape.annotations.get("nvidia.com/use-gputype", "").upper()
        return PodType(shape.request.get(CPU, 0), ask, Pool(bool(cards), rules, models))


def share_of(ask: ContainerRequest, memory: Amounts) -> Amounts:
    """What `ask` takes of a card of each size."""
    part = np.full_like(memory, ask.percent) if ask.percent else -(-ask.memory * CARD // memory)
    return np.clip(part, max(ask.cores, 1), CARD + 1)


class WorkloadMix:
    """Counts the commonest types of pod. All counts are halved now and then, to favour new pods."""

    def __init__(self) -> None:
        self.counts: Counter[PodType] = Counter()
        self.seen = 0

    def add(self, pod_type: PodType) -> None:
        self.counts[pod_type] += 1
        self.seen += 1
        if len(self.counts) > 2 * _MOST_TYPES:
            self.counts = Counter(dict(self.counts.most_common(_MOST_TYPES)))
        if self.seen % _HALF_LIFE == 0:
            self.counts = +Counter({each: n // 2 for each, n in self.counts.items()})


class ValueTables:
    """How much free GPU the next pod could be expected to use, as tables.

    Nodes that the same pods can use form a class. A table has a line for each class and each
    level of free CPU, so judging a node takes one look-up a card however many types there are.
    """

    def __init__(self, nodes: NodeTable, table: CardTable, counts: Counter[PodType]) -> None:
        table.grow(nodes.size)
        self.card_memory: Amounts = table.memory.max(axis=1, initial=1)
        carded = (table.slots > 0).sum(axis=1)
        gpus = np.where(carded > 0, carded, nodes.allocatable[GPU]) * nodes.present
        popular: Counter[Pool] = Counter()
        for pod_type, count in counts.items():
            if pod_type.ask:
                popular[pod_type.pool] += count
        pools = {
            pool: _nodes_of(nodes, table, pool) for pool, _ in popular.most_common(_MOST_POOLS)
        }
        types = [
            (pod_type, pod_type.ask, n)
            for pod_type, n in counts.items()
            if pod_type.ask and pod_type.pool in pools
        ]

        traits = np.column_stack([self.card_memory, *pools.values()])
        _, first, classes = np.unique(traits, axis=0, return_index=True, return_inverse=True)
        self._levels = np.array(sorted({0, *(pod_type.cpu for pod_type, _, _ in types)}))
        self._starts = classes.ravel() * len(self._levels) - 1
        self.most_idle = min(int(gpus.max(initial=0)), MOST_CARDS)
        free, idle = np.arange(CARD + 1), np.arange(self.most_idle + 1)
        cards = np.zeros((len(first), len(self._levels), len(free)))
        sets = np.zeros((len(first), len(self._levels), len(idle)))
        weights = {
            pool: mask[first] * (gpus.sum() / max(gpus[mask].sum(), 1)) ** _SCARCITY
            for pool, mask in pools.items()
        }
        cpu = asked = 0.0
        for pod_type, ask, count in types:
            share, level = (
                share_of(ask, self.card_memory[first]),
                self._levels.searchsorted(pod_type.cpu),
            )
            weight = weights[pod_type.pool] * (share <= CARD)
            if weight.any():
                cpu += count * pod_type.cpu
                asked += count * ask.cards * share[weight > 0].mean()
            if ask.cards == 1:
                cards[:, level] += count * weight[:, None] * free * (free >= share[:, None])
            else:
                sets[:, level] += count * weight[:, None] * idle * CARD * (idle >= ask.cards)
        total = max(counts.total(), 1)
        self.of_card: Scores = cards.cumsum(axis=1).reshape(-1, len(free)) / total
        """By line and by what is free on one card: its value to pods that take one card."""
        self.of_idle: Scores = sets.cumsum(axis=1).reshape(-1, len(idle)) / total
        """By line and by the number of idle cards: their value to pods that take several."""
        self.gpu_per_cpu = asked / cpu if cpu else np.inf

    def lines(self, rows: Rows, free_cpu: Amounts) -> Rows:
        lines: Rows = self._starts[rows] + self._levels.searchsorted(free_cpu, "right")
        return lines


def _nodes_of(nodes: NodeTable, table: CardTable, pool: Pool) -> Mask:
    usable = selected(nodes, pool.rules) & nodes.present
    usable &= table.slots.any(axis=1) if pool.by_card else nodes.allocatable[GPU] > 0
    if models := [name.strip() for name in pool.models.split(",") if name.strip()]:
        for row, cards in table.cards.items():
            usable[row] &= bool(cards) and any(name in cards[0].model.upper() for name in models)
    return usable
