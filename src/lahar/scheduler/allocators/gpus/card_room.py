"""What each node's cards have left for one container's request."""

import numpy as np

from lahar.cluster.nodes.arrays import Amounts, Mask, Rows, Scores
from lahar.scheduler.allocators.gpus.cards import ALL_CORES, CardTable, ContainerRequest


class CardRoom:
    """A cache that is valid until a node changes. It recomputes only the rows whose use has
    changed. Callers must not modify the arrays that it returns."""

    def __init__(self, table: CardTable, ask: ContainerRequest, suitable: Mask) -> None:
        self._table = table
        self._ask = ask
        self._suitable = suitable
        self.lacking: Mask = (suitable & table.large_enough(ask)).sum(1) < ask.cards
        """The nodes that could not serve it even if their cards were unused."""
        self._copies: Amounts = np.zeros(len(suitable), dtype=np.int64)
        self._scores: Scores = np.zeros(len(suitable))
        self._counted_at = self._scored_at = -1

    def copies(self) -> Amounts:
        """At most how many times each node could serve it; zero only if it cannot once."""
        table, ask = self._table, self._ask
        if self._counted_at < table.clock:
            rows, self._counted_at = self._changed(self._counted_at), table.clock
            fitting = self._fitting(rows)
            copies = table.slots[rows] - table.users[rows]
            if ask.memory or ask.percent:
                memory = table.memory[rows] - table.used_memory[rows]
                most = memory // np.maximum(table.needed(ask, rows), 1)
                if table.mig_rows:
                    most = np.where(table.is_cut[rows], table.free_instances[rows], most)
                np.minimum(copies, most, out=copies)
            if ask.rules:
                np.minimum(copies, 1, out=copies)
            if ask.cores:
                np.minimum(copies, (ALL_CORES - table.used_cores[rows]) // ask.cores, out=copies)
            total = np.add.reduce(np.maximum(copies, 1) * fitting, axis=1)
            if ask.cards > 1:
                total = total // ask.cards * (fitting.sum(axis=1) >= ask.cards)
            self._copies[rows] = total
        return self._copies

    def scores(self, policy: str) -> Scores:
        """Up to 100 a card: for how full it would be with `binpack`, else for being unused."""
        table, ask = self._table, self._ask
        if self._scored_at < table.clock:
            rows, self._scored_at = self._changed(self._scored_at), table.clock
            if policy == "binpack":
                used = table.used_memory[rows] + table.needed(ask, rows)
                by_card = 100 * used / np.maximum(table.memory[rows], 1)
            else:
                by_card = 100.0 * (table.users[rows] == 0)
            best = np.sort(by_card * self._fitting(rows), axis=1)[:, -ask.cards :]
            self._scores[rows] = best.sum(axis=1)
        return self._scores

    def _changed(self, since: int) -> Rows:
        return (self._table.changed_at > since).nonzero()[0]

    def _fitting(self, rows: Rows) -> Mask:
        fitting: Mask = self._suitable[rows] & self._table.fitting(self._ask, rows)
        return fitting
