"""The victims that a search for room has taken off their nodes, in its transaction."""

from collections.abc import Iterable
from itertools import islice

from lahar.cluster.model.job import Job
from lahar.cluster.model.task import NOWHERE, Assignment, Task
from lahar.cluster.transaction import Transaction
from lahar.scheduler.search.node_candidates import Candidates, Cost, cost_of


class Removals:
    """A rollback of the transaction also rolls this record back."""

    def __init__(self, txn: Transaction, candidates: Candidates) -> None:
        self._txn = txn
        self._candidates = candidates
        self.victims: dict[Task, Assignment] = {}
        """Each with the place that it had, in the order of removal."""
        self.broken: dict[Job, None] = {}
        """The gangs that a removal took below their minimum."""

    def remove(self, victims: Iterable[Task]) -> Task | None:
        """Remove each with whatever must go with it. Returns the first that may not go."""
        removed, broken, txn = self.victims, self.broken, self._txn
        for victim in victims:
            if victim in removed:
                continue
            unit = self._candidates.unit(victim, removed) if victim.row != NOWHERE else None
            if not unit:
                return victim
            job = victim.job if self._candidates.evicts else None
            was_whole = job is not None and job.whole
            for each in unit:
                removed[each] = txn.remove(each)
                txn.on_rollback(removed.popitem)
            if job and was_whole and not job.whole:
                broken[job] = None
                txn.on_rollback(broken.popitem)
        return None

    def since(self, count: int) -> list[Task]:
        """The victims that were removed after the first `count`."""
        return list(islice(reversed(self.victims), len(self.victims) - count))

    def rows_since(self, count: int) -> list[int]:
        return [self.victims[task].row for task in self.since(count)]

    def cost(self, victims: list[Task]) -> Cost:
        broken = sum(not job.whole for job in self.broken)
        return cost_of(self._candidates, victims)._replace(broken=broken)
