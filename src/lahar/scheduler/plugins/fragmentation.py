"""Picks the node and the card that leave the most GPU usable by the observed mix of pods.

The measure follows "Beware of Fragmentation" (USENIX ATC 2023). Beyond that, GPU that a node has
too little CPU left to serve counts as partly lost, and scarce models weigh more.
"""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lahar.api.quantity import CPU, GPU
from lahar.cluster.model.task import Task
from lahar.cluster.nodes.arrays import Amounts, Mask, Rows, Scores
from lahar.scheduler.allocators.gpus.allocator import Gpus
from lahar.scheduler.allocators.gpus.cards import ALL_CORES, ContainerRequest
from lahar.scheduler.allocators.gpus.picker import CardScore
from lahar.scheduler.allocators.gpus.workload_mix import (
    CARD,
    PodType,
    ValueTables,
    WorkloadMix,
    share_of,
)
from lahar.scheduler.framework.arguments import Arguments
from lahar.scheduler.framework.hooks import Plugin, Score

_STEP = 4
"""Scores are coarse, so that nodes that are nearly as good fill in one fixed order."""
_STRANDED_LOSS = 0.6
_LEAN_CPU = 0.85
"""A node can serve its GPUs with this part of the CPU that the average pod asks for."""
_UPDATE_AFTER = 512
_CACHED_TYPES = 256


@dataclass(slots=True)
class _Scored:
    scores: Scores
    at: int = -1


class Fragmentation(Plugin, Score, CardScore):
    def configure(self, arguments: Arguments) -> None:
        self._weight = arguments.number("fragmentation.weight", 10)
        self._mix = WorkloadMix()
        self._counts: Counter[PodType] = Counter()
        self._next_update = 1
        self._tables: tuple[int, ValueTables] | None = None
        self._scored: dict[tuple[int, ContainerRequest | None], _Scored] = {}
        for task in self.cluster.tasks.values():
            self._count_pod(task)
        self.cluster.on_new_task.append(self._count_pod)

    def refresh(self, now: float) -> bool:
        if self._mix.seen >= self._next_update:
            self._next_update = self._mix.seen + min(self._mix.seen // 4 + 1, _UPDATE_AFTER)
            self._counts, self._tables = self._mix.counts.copy(), None
        return False

    def score(self, task: Task, fits: Mask) -> Scores | None:
        nodes, tables = self.cluster.nodes, self._current_tables()
        cpu, ask, _ = self._pod_type(task)
        if not (self._weight and tables.most_idle and (cpu or ask)):
            return None
        known = self._scored.pop((cpu, ask), None) or _Scored(np.zeros(nodes.size))
        self._scored[cpu, ask] = known
        if len(self._scored) > _CACHED_TYPES:
            del self._scored[next(iter(self._scored))]
        rows = (nodes.changed_at > known.at).nonzero()[0]
        known.at = nodes.clock
        if len(rows):
            steps = np.floor(self._gain(tables, rows, cpu, ask) / _STEP + 1e-9)
            known.scores[rows] = steps * (_STEP * self._weight)
        return known.scores

    def score_cards(self, task: Task, row: int, ask: ContainerRequest) -> Scores | None:
        if not self._weight:
            return None
        tables, rows = self._current_tables(), np.array([row])
        cpu = self.cluster.nodes.free[CPU][rows] - task.shape.request.get(CPU, 0)
        free, idle, _ = self._free(tables, rows)
        share = share_of(ask, tables.card_memory[rows])
        gains = _card_gains(tables, tables.lines(rows, np.maximum(cpu, 0)), free, idle, share)
        tightest_first: Scores = gains[0] - 1e-6 * free[0]
        return tightest_first

    @cached_property
    def _gpus(self) -> Gpus:
        return self.cluster.inventory(Gpus)

    def _pod_type(self, task: Task) -> PodType:
        return PodType.of(task.shape, task.shape.requests.get(self._gpus))

    def _count_pod(self, task: Task) -> None:
        if task.job and not task.pod.finished:
            self._mix.add(self._pod_type(task))

    def _current_tables(self) -> ValueTables:
        epoch = self.cluster.nodes.epoch
        if self._tables is None or self._tables[0] != epoch:
            self._tables = (epoch, ValueTables(self.cluster.nodes, self._gpus.table, self._counts))
            self._scored.clear()
        return self._tables[1]

    def _free(self, tables: ValueTables, rows: Rows) -> tuple[Amounts, Amounts, Amounts]:
        """What is free on each shared card; the idle GPUs; and those that are not shared."""
        table = self._gpus.table
        memory, slots = table.memory[rows], table.slots[rows]
        free = (memory - table.used_memory[rows]) * CARD // np.maximum(memory, 1)
        free = np.maximum(np.minimum(free, ALL_CORES - table.used_cores[rows]), 0)
        users = table.users[rows]
        free = np.where(users == 0, CARD, free) * (users < slots)
        whole = np.maximum(self.cluster.nodes.free[GPU][rows], 0) * ~slots.any(axis=1)
        return free, np.minimum((free == CARD).sum(axis=1) + whole, tables.most_idle), whole

    def _gain(
        self, tables: ValueTables, rows: Rows, cpu: int, ask: ContainerRequest | None
    ) -> Scores:
        """The GPU that the pod takes on each node, less the value that the node loses."""
        free, idle, whole = self._free(tables, rows)
        cpu_before = np.maximum(self.cluster.nodes.free[CPU][rows], 0)
        cpu_after = np.maximum(cpu_before - cpu, 0)
        before, after = tables.lines(rows, cpu_before), tables.lines(rows, cpu_after)
        of_card, of_idle = tables.of_card, tables.of_idle
        gain: Scores = (of_card[after[:, None], free] - of_card[before[:, None], free]).sum(axis=1)
        gain += whole * (of_card[after, CARD] - of_card[before, CARD])
        gain += of_idle[after, idle] - of_idle[before, idle]
        total = free.sum(axis=1) + whole * CARD
        left = total
        if ask:
            share = share_of(ask, tables.card_memory[rows])
            if ask.cards > 1 or ask.percent == CARD or not free.size:
                gain += of_idle[after, np.maximum(idle - ask.cards, 0)] - of_idle[after, idle]
                rest = of_card[after, np.maximum(CARD - share, 0)]
                gain += ask.cards * (rest - of_card[after, CARD])
            else:
                gain += _card_gains(tables, after, free, idle, share).max(axis=1)
            gain += ask.cards * share
            left = total - ask.cards * share
        if tables.gpu_per_cpu < np.inf:
            served = tables.gpu_per_cpu / _LEAN_CPU
            gain += _STRANDED_LOSS * np.maximum(total - cpu_before * served, 0)
            gain -= _STRANDED_LOSS * np.maximum(left - cpu_after * served, 0)
        return gain


def _card_gains(
    tables: ValueTables, indexes: Rows, free: Amounts, idle: Amounts, share: Amounts
) -> Scores:
    """By node and card: the change in value if that card gave up `share`. `indexes` has each node's
    position in `tables`."""
    left, index = free - share[:, None], indexes[:, None]
    gains = tables.of_card[index, np.maximum(left, 0)] - tables.of_card[index, free]
    one_idle_less = tables.of_idle[indexes, np.maximum(idle - 1, 0)] - tables.of_idle[indexes, idle]
    return np.where(left >= 0, gains + (free == CARD) * one_idle_less[:, None], -1e6)


PLUGIN = Fragmentation
