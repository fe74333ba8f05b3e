"""Places a whole demand, or none of it.

Pods go one by one to their best node. If that strands a member, other orders, single topology
domains and then other nodes are tried, within a bounded effort.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from lahar.api.storage import PersistentVolumeClaim
from lahar.cluster.arrays import Amounts, Mask
from lahar.cluster.job import Job, Subgroup
from lahar.cluster.state import Cluster
from lahar.cluster.task import Spot, Task
from lahar.cluster.transaction import Transaction
from lahar.scheduler.demand import Demand, Run
from lahar.scheduler.fit import Fit
from lahar.scheduler.policy import Policy

_FEW = 12
_DOMAINS_TRIED = 32
_BACKTRACKING_STEPS = 400
_LARGEST_BACKTRACKED_GANG = 64


class Placer:
    def __init__(self, cluster: Cluster, policy: Policy, fit: Fit, txn: Transaction) -> None:
        self._nodes = cluster.nodes
        self._claims = cluster.stored(PersistentVolumeClaim)
        self._policy = policy
        self._fit = fit
        self._txn = txn
        self.effort = 0
        """Rises with the work done, for callers that bound theirs."""

    def could_ever_fit(self, demand: Demand) -> bool:
        """False only if not even an empty cluster would take it."""
        if any(self._fit.room_when_empty(run[0]) < len(run) for run in demand.runs):
            return False
        size = self._nodes.allocatable
        if len(demand.runs) > 1 and not self.has_room(demand.runs, size):
            return False
        return all(
            next(self.domains(demand.job, part, runs, None, size, widest=True), False) is not False
            for part, runs in ((None, demand.runs), *demand.parts())
            if (part.policy if part else demand.job.spec).network_topology
        )

    def has_room(
        self, runs: list[Run], room: Mapping[str, Amounts], within: Mask | None = None
    ) -> bool:
        """A quick count of resources: False rules a placement out, True promises nothing."""
        by_shape: dict[object, tuple[Task, int]] = {}
        for run in runs:
            _, count = by_shape.get(run[0].shape, (None, 0))
            by_shape[run[0].shape] = (run[0], count + len(run))
        useful: Mask | None = None
        for task, count in by_shape.values():
            roomy = self._fit.roomy(task, room)
            if within is not None:
                roomy &= within
            nodes = np.count_nonzero(roomy)
            if nodes < count and (not nodes or self._fit.slots(task, room)[roomy].sum() < count):
                return False
            useful = roomy if useful is None else useful | roomy
        if len(by_shape) == 1:
            return True
        total: dict[str, int] = {}
        for task, count in by_shape.values():
            for resource, value in task.shape.footprint.items():
                total[resource] = total.get(resource, 0) + value * count
        return all(
            np.maximum(room[resource][useful], 0).sum(dtype=float) >= value
            for resource, value in total.items()
        )

    def place(
        self, demand: Demand, planned: Mapping[str, int] | None = None, within: Mask | None = None
    ) -> list[Spot] | None:
        """Place it in the transaction; on the `planned` rows, by pod key, if those still do."""
        # For a few pods, trying is as quick as counting.
        if len(demand.tasks) > _FEW and not self.has_room(demand.runs, self._nodes.free):
            return None
        if planned and (spots := self.place_at(demand.tasks, planned)):
            return spots
        for domain in self.domains(demand.job, None, demand.runs, within, self._nodes.free):
            savepoint = self._txn.savepoint()
            if spots := self._place_parts(demand, domain):
                return spots
            self._txn.rollback(savepoint)
        return None

    def place_at(self, tasks: list[Task], rows: Mapping[str, int]) -> list[Spot] | None:
        savepoint, spots = self._txn.savepoint(), []
        place_in_plan = {key: index for index, key in enumerate(rows)}
        for task in sorted(tasks, key=lambda task: place_in_plan.get(task.key, -1)):
            if task.key not in rows or not self._fit.fits_on(task, rows[task.key]):
                self._txn.rollback(savepoint)
                return None
            spots.append(self.put(task, rows[task.key]))
        return spots

    def put(self, task: Task, row: int) -> Spot:
        self.effort += 1
        spot = self._fit.spot(task, row)
        self._txn.place(spot)
        return spot

    def domains(
        self,
        job: Job,
        part: Subgroup | None,
        runs: list[Run],
        within: Mask | None,
        room: Mapping[str, Amounts],
        *,
        widest: bool = False,
    ) -> Iterator[Mask | None]:
        """The sets of nodes that network topology confines these runs to, best first."""
        if self._policy.confiners and (part.policy if part else job.spec).network_topology:
            task = max(runs, key=len)[0]
            count = sum(len(run) for run in runs if run[0].shape is task.shape)
            slots = self._fit.slots(task, room)
            if within is not None:
                slots *= within
            domains = self._policy.confiners[0].domains(job, part, slots, count, widest=widest)
            if domains is not None:
                return (each if within is None else each & within for each in domains)
        return iter([within])

    def hardest_first(self, runs: list[Run]) -> list[Run]:
        """Pods that others must sit beside, then those with the least room to spare."""

        def ease(run: Run) -> tuple[bool, float]:
            rules = run[0].shape.pod_rules
            follows = rules is not None and any(
                all(each.query != term.query for each in run[0].peers) for term in rules.beside
            )
            return follows, self._fit.room_when_empty(run[0])

        return sorted(runs, key=ease) if len(runs) > 1 else runs

    def affinity_domains(self, runs: list[Run], room: Mapping[str, Amounts]) -> Iterator[Mask]:
        """For a gang that must sit together, the domains that might take it, roomiest first."""
        bound = [run for run in runs if run[0].shape.pod_rules and run[0].shape.pod_rules.beside]
        if not bound:
            return
        run = max(bound, key=len)
        assert run[0].shape.pod_rules is not None
        columns = [self._nodes.label(term.topology_key) for term in run[0].shape.pod_rules.beside]
        codes = max(columns, key=lambda column: len(column.code_of)).codes
        slots = np.bincount(codes, self._fit.slots(run[0], room))
        slots[0] = 0
        for code in np.argsort(-slots, kind="stable")[:_DOMAINS_TRIED]:
            if slots[code] >= len(run):
                yield codes == code

    def _place_parts(self, demand: Demand, within: Mask | None) -> list[Spot] | None:
        if not demand.job.subgroups:
            return self._place_runs(demand.runs, within)
        spots: list[Spot] = []
        for part, runs in demand.parts():
            choices = iter([within])
            if part:
                choices = self.domains(demand.job, part, runs, within, self._nodes.free)
            placed = next(filter(None, (self._place_runs(runs, each) for each in choices)), None)
            if placed is None:
                return None
            spots += placed
        return spots

    def _place_runs(self, runs: list[Run], within: Mask | None) -> list[Spot] | None:
        if within is not None and not self.has_room(runs, self._nodes.free, within):
            return None
        if (spots := self._greedy(runs, within)) or self._greedy_is_exact(runs):
            return spots
        if not self.has_room(runs, self._nodes.free, within):
            return None
        ordered = self.hardest_first(runs)
        if ordered != runs and (spots := self._greedy(ordered, within)):
            return spots
        for domain in self.affinity_domains(runs, self._nodes.free):
            if spots := self._greedy(ordered, domain if within is None else domain & within):
                return spots
        if len(runs) > 1 and (spots := self._tightest(ordered, within)):
            return spots
        if sum(map(len, runs)) > _LARGEST_BACKTRACKED_GANG:
            return None
        return self._backtrack(ordered, within, self.effort + _BACKTRACKING_STEPS, [])

    def _greedy_is_exact(self, runs: list[Run]) -> bool:
        # The node of the first pod to use an unbound claim decides where the others may go.
        claims = map(self._claims.get, runs[0][0].shape.volume_claims)
        return _greedy_is_exact(runs) and all(each is None or each.bound for each in claims)

    def _greedy(self, runs: list[Run], within: Mask | None) -> list[Spot] | None:
        savepoint, spots = self._txn.savepoint(), []
        for run in runs:
            done = 0
            while done < len(run):
                rows = self._fit.choose(run[done], len(run) - done, within)
                if not rows:
                    self._txn.rollback(savepoint)
                    return None
                for row in rows:
                    spots.append(self.put(run[done], row))
                    done += 1
        return spots

    def _tightest(self, runs: list[Run], within: Mask | None) -> list[Spot] | None:
        """Best fit, whatever the scores say, keeping clear of the nodes that later runs need."""
        savepoint, spots = self._txn.savepoint(), []
        free = self._nodes.free
        for index, run in enumerate(runs):
            later = list({each[0].shape: each[0] for each in runs[index + 1 :]}.values())[:8]
            for task in run:
                scores, _ = self._fit.scores(task, within)
                if scores is None:
                    self._txn.rollback(savepoint)
                    return None
                rows = (scores > -np.inf).nonzero()[0]
                left = {name: column[rows] for name, column in free.items()}
                lost = np.zeros(len(rows))
                for other in later:
                    before = self._fit.slots(other, free)
                    after = before[rows]
                    for name, value in other.shape.footprint.items():
                        after = np.minimum(
                            after, (left[name] - task.shape.footprint.get(name, 0)) // value
                        )
                    lost += (before[rows] - np.maximum(after, 0)) / max(before.sum(), 1)
                spare = self._fit.slots(task, free)[rows]
                spots.append(self.put(task, int(rows[np.lexsort((spare, lost))[0]])))
        return spots

    def _backtrack(
        self, runs: list[Run], within: Mask | None, until: int, spots: list[Spot]
    ) -> list[Spot] | None:
        """Place `runs`, the rest of a gang that has `spots` so far."""
        # With affinity or spread, which member goes next matters too.
        order_matters = any(run[0].shape.pod_rules for run in runs)
        for run in runs if order_matters else runs[:1]:
            task = run[0]
            rest = [left for each in runs if (left := each[1:] if each is run else each)]
            for row in self._rows_to_try(task, within, spots):
                if self.effort >= until:
                    return None
                savepoint = self._txn.savepoint()
                placed = [*spots, self.put(task, row)]
                if not rest:
                    return placed
                if self.has_room(rest, self._nodes.free, within):
                    if found := self._backtrack(rest, within, until, placed):
                        return found
                self._txn.rollback(savepoint)
        return None

    def _rows_to_try(self, task: Task, within: Mask | None, spots: list[Spot]) -> list[int]:
        scores, _ = self._fit.scores(task, within)
        if scores is None:
            return []
        # Equal pods in either order are the same placement, unless rules care for order.
        if (
            spots
            and spots[-1].task.shape is task.shape
            and not (task.shape.pod_rules or task.peers)
        ):
            scores[: spots[-1].row] = -np.inf
        rows: list[int] = np.argsort(-scores)[: np.count_nonzero(scores > -np.inf)].tolist()
        return rows


def _greedy_is_exact(runs: list[Run]) -> bool:
    """Whether no other choice of nodes could have placed more of these pods."""
    if len(runs) > 1:
        return False
    rules = runs[0][0].shape.pod_rules
    if rules is None or len(runs[0]) == 1:
        return True
    keys = {term.topology_key for term in rules.apart}
    keys |= {spread.rule.topology_key for spread in rules.spread}
    return not rules.beside and len(keys) <= 1
