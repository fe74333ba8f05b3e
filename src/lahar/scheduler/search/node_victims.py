"""Chooses the node on which room for one pod is cheapest to make, and the victims there."""

from lahar.cluster.model.task import Task
from lahar.cluster.nodes.arrays import Mask
from lahar.cluster.transaction import Transaction
from lahar.scheduler.framework.verdict import Verdict
from lahar.scheduler.search.fit import Fit
from lahar.scheduler.search.node_candidates import (
    Candidates,
    Cost,
    NodeCandidate,
    NodeCandidates,
    cost_of,
)
from lahar.scheduler.search.removals import Removals

_NODES_COMPARED = 16


class NodeVictims:
    def __init__(
        self, fit: Fit, txn: Transaction, candidates: Candidates, removals: Removals
    ) -> None:
        self._cluster = candidates.cluster
        self._fit = fit
        self._txn = txn
        self._candidates = candidates
        self._removals = removals

    def resolvable(self, task: Task, within: Mask | None) -> Mask:
        """The nodes on which removing pods might let the task fit."""
        nodes = self._fit.possible(task).copy()
        if within is not None:
            nodes &= within
        for rejection in self._fit.conflicts(task):
            if rejection.verdict is Verdict.NEVER:
                nodes &= ~rejection.nodes
        return nodes

    def make_room(self, task: Task, nodes: NodeCandidates, left: int) -> int | None:
        """Remove the victims of the cheapest node, and return its row. `left` is the number of
        pods like `task` that have yet to be placed.

        A node candidate counts only resources, and so may understate the cost. The best are tried
        against the real filters until no other can beat the best found.
        """
        nodes.refresh(left)
        # Pods that are only waited for take none with them, and may be protected.
        exact = not self._candidates.evicts and not self._fit.conflicts(task)
        claimant = self._candidates.claimant
        tried: list[tuple[Cost, int, NodeCandidate]] = []
        while (cheapest := nodes.cheapest()) is not None:
            if tried and (min(tried)[0] <= cheapest or len(tried) >= _NODES_COMPARED):
                break
            row, estimate = nodes.pop()
            if exact and estimate.victims and all(t.job is not claimant for t in estimate.victims):
                tried.append((nodes.rank(estimate), row, estimate))
            elif candidate := self._select_on(task, row, estimate):
                tried.append((nodes.rank(candidate), row, candidate))
        if not tried:
            return None
        tried.sort(key=lambda each: (each[0], self._cluster.nodes.rank[each[1]]))
        for _, row, candidate in tried[1:]:
            nodes.push(row, candidate)
        before = len(self._removals.victims)
        self._removals.remove(tried[0][2].victims)
        nodes.stale.update(self._removals.rows_since(before))
        return tried[0][1]

    def _select_on(self, task: Task, row: int, estimate: NodeCandidate) -> NodeCandidate | None:
        """The victims with which `task` passes all filters on `row`, if there are any."""
        candidates = self._candidates
        if estimate.victims:
            result = self._dry_run(task, row, estimate.victims)
            if isinstance(result, NodeCandidate):
                return result
        pool = dict.fromkeys(candidates.on(row))
        for rejection in self._fit.conflicts(task):
            if rejection.obstacles and rejection.nodes[row]:
                pool |= dict.fromkeys(filter(candidates.includes, rejection.obstacles(row)))
        allowed = [each for each in pool if candidates.unit(each, self._removals.victims)]
        allowed.sort(key=candidates.price)
        while victims := self._needed(task, row, allowed):
            result = self._dry_run(task, row, victims)
            if not isinstance(result, Task):
                return result
            allowed.remove(result)
        return None

    def _dry_run(self, task: Task, row: int, victims: list[Task]) -> NodeCandidate | Task | None:
        """What removing the victims really costs; or the one that may not go; or None if `task`
        would still not fit."""
        free, removals = self._cluster.nodes.free_on, self._removals
        with self._txn.dry_run():
            before, broken = len(removals.victims), len(removals.broken)
            if refused := removals.remove(victims):
                return refused
            if not self._fit.fits_on(task, row):
                return None
            more_went = len(removals.victims) - before > len(victims)
            gone = removals.since(before) if more_went else victims
            rows = {row, *(removals.victims[each].row for each in gone)}
            possible = self._fit.possible(task)
            slots = sum(
                max(min(free(each, name) // n for name, n in task.shape.footprint.items()), 0)
                for each in rows
                if possible[each]
            )
            cost = cost_of(self._candidates, gone)._replace(broken=len(removals.broken) - broken)
            return NodeCandidate(cost, int(slots), victims)

    def _needed(self, task: Task, row: int, pool: list[Task]) -> list[Task]:
        """Those of `pool`, which is cheapest first, that must go for `task` to fit on `row`."""
        txn, rules = self._txn, task.shape.pod_rules
        targets = (
            self._cluster.peers.sets[rules.affinity[0].query] if rules and rules.affinity else None
        )
        with txn.dry_run():
            removed = []
            for each in pool:
                savepoint = txn.savepoint()
                assignment = txn.remove(each)
                if targets in each.peers and self._fit.verdicts(task)[row] == Verdict.NEVER:
                    txn.rollback(savepoint)
                else:
                    removed.append(assignment)
            if not self._fit.fits_on(task, row):
                return []
            needed = []
            for assignment in reversed(removed):
                savepoint = txn.savepoint()
                txn.place(assignment)
                if not self._fit.fits_on(task, row):
                    txn.rollback(savepoint)
                    needed.append(assignment.task)
            return needed[::-1]
