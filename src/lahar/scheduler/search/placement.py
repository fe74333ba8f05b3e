"""Places a whole demand, or none of it.

Pods go one by one to their best node. If that leaves one with no node, other orders, single
topology domains and then other nodes are tried, within a bounded effort.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from lahar.cluster.model.job import Job, Subgroup
from lahar.cluster.model.task import Assignment, Task
from lahar.cluster.nodes.arrays import Amounts, Mask
from lahar.cluster.state import Cluster
from lahar.cluster.transaction import Transaction
from lahar.scheduler.framework.allocator import allocators_of
from lahar.scheduler.framework.meter import Meter
from lahar.scheduler.framework.policy import Policy
from lahar.scheduler.search.demand import Demand, PodSet
from lahar.scheduler.search.fit import Fit

_FEW_PODS = 12
_DOMAINS_TRIED = 32
_BACKTRACKING_STEPS = 400
_LARGEST_BACKTRACKED_GANG = 64


class Placer:
    def __init__(
        self, cluster: Cluster, policy: Policy, fit: Fit, txn: Transaction, meter: Meter
    ) -> None:
        self._nodes = cluster.nodes
        self._policy = policy
        self._fit = fit
        self._txn = txn
        self.meter = meter

    def could_ever_fit(self, demand: Demand) -> bool:
        """False only if not even an empty cluster would take it."""
        if any(self._fit.room_when_empty(pod_set[0]) < len(pod_set) for pod_set in demand.pod_sets):
            return False
        size = self._nodes.allocatable
        if len(demand.pod_sets) > 1 and not self.has_room(demand.pod_sets, size):
            return False
        return all(
            next(self.domains(demand.job, part, pod_sets, None, size, widest=True), False)
            is not False
            for part, pod_sets in ((None, demand.pod_sets), *demand.parts())
            if (part.policy if part else demand.job.spec).network_topology
        )

    def could_fit(self, demand: Demand, room: Mapping[str, Amounts]) -> bool:
        """As `has_room`, within the job's topology limit."""
        job, pod_sets = demand.job, demand.pod_sets
        if job.spec.network_topology:
            domains = self.domains(job, None, pod_sets, None, room, widest=True, ordered=False)
            if next(domains, False) is False:
                return False
        return self.has_room(pod_sets, room)

    def has_room(
        self, pod_sets: list[PodSet], room: Mapping[str, Amounts], within: Mask | None = None
    ) -> bool:
        """A quick count of resources: False rules a placement out, True promises nothing."""
        if len(pod_sets) == 1 and len(pod_sets[0]) == 1 and within is None:
            return self._fit.has_node_with_room(pod_sets[0][0], room)
        if len(pod_sets) == 1:
            return self._roomy(pod_sets[0][0], len(pod_sets[0]), room, within) is not None
        by_shape: dict[object, tuple[Task, int]] = {}
        for pod_set in pod_sets:
            _, count = by_shape.get(pod_set[0].shape, (None, 0))
            by_shape[pod_set[0].shape] = (pod_set[0], count + len(pod_set))
        useful: Mask | None = None
        for task, count in by_shape.values():
            if (roomy := self._roomy(task, count, room, within)) is None:
                return False
            useful = roomy if useful is None else useful | roomy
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
    ) -> list[Assignment] | None:
        """Place the demand in the transaction. `planned` rows, by pod key, are tried first."""
        # For a few pods, trying is as quick as counting.
        if len(demand.tasks) > _FEW_PODS and not self.has_room(demand.pod_sets, self._nodes.free):
            return None
        if planned and self._within_topology(demand, planned):
            if assignments := self.place_at(demand.tasks, planned):
                return assignments
        job = demand.job
        if not (job.spec.network_topology or job.subgroups):
            return self._place_pod_sets(demand.pod_sets, within)
        for domain in self.domains(job, None, demand.pod_sets, within, self._nodes.free):
            savepoint = self._txn.savepoint()
            if assignments := self._place_parts(demand, domain):
                return assignments
            self._txn.rollback(savepoint)
        return None

    def place_at(self, tasks: list[Task], rows: Mapping[str, int]) -> list[Assignment] | None:
        """Place each task on the row given for its key, or else place none."""
        savepoint, assignments = self._txn.savepoint(), []
        if len(tasks) > 1:
            position = {key: index for index, key in enumerate(rows)}
            tasks = sorted(tasks, key=lambda task: position.get(task.key, -1))
        for task in tasks:
            if task.key not in rows or not self._fit.fits_on(task, rows[task.key]):
                self._txn.rollback(savepoint)
                return None
            assignments.append(self.place_one(task, rows[task.key]))
        return assignments

    def place_one(self, task: Task, row: int) -> Assignment:
        """Place a task, with its grants, on a node that it is known to fit."""
        self.meter.work += 1
        assignment = self._fit.assignment(task, row)
        self._txn.place(assignment)
        return assignment

    def domains(
        self,
        job: Job,
        part: Subgroup | None,
        pod_sets: list[PodSet],
        within: Mask | None,
        room: Mapping[str, Amounts],
        *,
        widest: bool = False,
        ordered: bool = True,
    ) -> Iterator[Mask | None]:
        """The sets of nodes that network topology confines these pods to, best first if
        `ordered`."""
        if self._policy.confiners and (part.policy if part else job.spec).network_topology:
            task = max(pod_sets, key=len)[0]
            count = sum(len(pod_set) for pod_set in pod_sets if pod_set[0].shape is task.shape)
            slots = self._fit.slots(task, room)
            if within is not None:
                slots *= within
            domains = self._policy.confiners[0].domains(
                job, part, slots, count, widest=widest, ordered=ordered
            )
            if domains is not None:
                return (each if within is None else each & within for each in domains)
        return iter([within])

    def hardest_first(self, pod_sets: list[PodSet]) -> list[PodSet]:
        """Pods that others have affinity to go first, then those that the fewest nodes suit."""

        first = _first_stage(pod_sets)

        def ease(pod_set: PodSet) -> tuple[bool, bool, float]:
            rules = pod_set[0].shape.pod_rules
            follows = rules is not None and any(
                all(each.query != term.query for each in pod_set[0].peers)
                for term in rules.affinity
            )
            later = first is not pod_sets and _starts_later(pod_set)
            return later, follows, self._fit.room_when_empty(pod_set[0])

        return sorted(pod_sets, key=ease) if len(pod_sets) > 1 else pod_sets

    def affinity_domains(
        self, pod_sets: list[PodSet], room: Mapping[str, Amounts]
    ) -> Iterator[Mask]:
        """For a gang with required affinity, the topology domains with room, emptiest first."""
        bound = [
            pod_set
            for pod_set in pod_sets
            if pod_set[0].shape.pod_rules and pod_set[0].shape.pod_rules.affinity
        ]
        if not bound:
            return
        pod_set = max(bound, key=len)
        assert pod_set[0].shape.pod_rules is not None
        columns = [
            self._nodes.label(term.topology_key) for term in pod_set[0].shape.pod_rules.affinity
        ]
        codes = max(columns, key=lambda column: len(column.code_of)).codes
        slots = np.bincount(codes, self._fit.slots(pod_set[0], room))
        slots[0] = 0
        for code in np.argsort(-slots, kind="stable")[:_DOMAINS_TRIED]:
            if slots[code] >= len(pod_set):
                yield codes == code

    def _roomy(
        self, task: Task, count: int, room: Mapping[str, Amounts], within: Mask | None
    ) -> Mask | None:
        """The nodes with room for the task, or None if they would not take `count` like it."""
        roomy = self._fit.nodes_with_room(task, room)
        if within is not None:
            roomy &= within
        nodes = np.count_nonzero(roomy)
        if nodes < count and (not nodes or self._fit.slots(task, room)[roomy].sum() < count):
            return None
        return roomy

    def _within_topology(self, demand: Demand, rows: Mapping[str, int]) -> bool:
        """Whether nodes that were chosen earlier still meet the limits, which may have changed."""
        job, size = demand.job, self._nodes.allocatable
        if not (job.spec.network_topology or job.subgroups):
            return True
        for part, pod_sets in ((None, demand.pod_sets), *demand.parts()):
            if (part.policy if part else job.spec).network_topology and (
                part or pod_sets is demand.pod_sets
            ):
                chosen = [rows[task.key] for pods in pod_sets for task in pods if task.key in rows]
                domains = self.domains(job, part, pod_sets, None, size, widest=True)
                if not any(each is None or each[chosen].all() for each in domains):
                    return False
        return True

    def _place_parts(self, demand: Demand, within: Mask | None) -> list[Assignment] | None:
        if not demand.job.subgroups:
            return self._place_pod_sets(demand.pod_sets, within)
        assignments: list[Assignment] = []
        for part, pod_sets in demand.parts():
            choices = iter([within])
            if part:
                choices = self.domains(demand.job, part, pod_sets, within, self._nodes.free)
            placed = next(
                filter(None, (self._place_pod_sets(pod_sets, each) for each in choices)), None
            )
            if placed is None:
                return None
            assignments += placed
        return assignments

    def _place_pod_sets(
        self, pod_sets: list[PodSet], within: Mask | None
    ) -> list[Assignment] | None:
        if within is not None and not self.has_room(pod_sets, self._nodes.free, within):
            return None
        if (assignments := self._greedy(pod_sets, within)) or _greedy_is_exact(pod_sets):
            return assignments
        if not self.has_room(pod_sets, self._nodes.free, within):
            return None
        ordered = self.hardest_first(pod_sets)
        if ordered != pod_sets and (assignments := self._greedy(ordered, within)):
            return assignments
        for domain in self.affinity_domains(pod_sets, self._nodes.free):
            if assignments := self._greedy(ordered, domain if within is None else domain & within):
                return assignments
        if len(pod_sets) > 1 and (assignments := self._best_fit(ordered, within)):
            return assignments
        if sum(map(len, pod_sets)) > _LARGEST_BACKTRACKED_GANG:
            return None
        return self._backtrack(ordered, within, self.meter.work + _BACKTRACKING_STEPS, [])

    def _greedy(self, pod_sets: list[PodSet], within: Mask | None) -> list[Assignment] | None:
        savepoint, assignments = self._txn.savepoint(), []
        for pod_set in pod_sets:
            done = 0
            while done < len(pod_set):
                rows = self._fit.choose(pod_set[done], len(pod_set) - done, within)
                if not rows:
                    self._txn.rollback(savepoint)
                    return None
                for row in rows:
                    assignments.append(self.place_one(pod_set[done], row))
                    done += 1
        return assignments

    def _best_fit(self, pod_sets: list[PodSet], within: Mask | None) -> list[Assignment] | None:
        """Best fit, whatever the scores say, keeping clear of the nodes that later pods need."""
        savepoint, assignments = self._txn.savepoint(), []
        free = self._nodes.free
        for index, pod_set in enumerate(pod_sets):
            later = list({each[0].shape: each[0] for each in pod_sets[index + 1 :]}.values())[:8]
            for task in pod_set:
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
                assignments.append(self.place_one(task, int(rows[np.lexsort((spare, lost))[0]])))
        return assignments

    def _backtrack(
        self, pod_sets: list[PodSet], within: Mask | None, until: int, assignments: list[Assignment]
    ) -> list[Assignment] | None:
        """Place the rest of a gang that has `assignments`. Give up at `meter.work` = `until`."""
        # With affinity or spread, which member goes next matters too.
        order_matters = any(pod_set[0].shape.pod_rules for pod_set in pod_sets)
        for pod_set in _first_stage(pod_sets) if order_matters else pod_sets[:1]:
            task = pod_set[0]
            rest = [left for each in pod_sets if (left := each[1:] if each is pod_set else each)]
            for row in self._rows_to_try(task, within, assignments):
                if self.meter.work >= until:
                    return None
                savepoint = self._txn.savepoint()
                placed = [*assignments, self.place_one(task, row)]
                if not rest:
                    return placed
                if self.has_room(rest, self._nodes.free, within):
                    if found := self._backtrack(rest, within, until, placed):
                        return found
                self._txn.rollback(savepoint)
        return None

    def _rows_to_try(
        self, task: Task, within: Mask | None, assignments: list[Assignment]
    ) -> list[int]:
        scores, _ = self._fit.scores(task, within)
        if scores is None:
            return []
        # Equal pods in either order are the same placement, unless rules care for order.
        if (
            assignments
            and assignments[-1].task.shape is task.shape
            and not (task.shape.pod_rules or task.peers)
        ):
            scores = scores.copy()
            scores[: assignments[-1].row] = -np.inf
        rows: list[int] = np.argsort(-scores)[: np.count_nonzero(scores > -np.inf)].tolist()
        return rows


def _starts_later(pod_set: PodSet) -> bool:
    task = pod_set[0]
    return task.job is not None and task.role in task.job.dependent_minimums


def _first_stage(pod_sets: list[PodSet]) -> list[PodSet]:
    """Those to place first: affinity and spread must not rest on tasks with `dependsOn`, whose
    pods do not exist when the others are bound."""
    first = [each for each in pod_sets if not _starts_later(each)]
    return first if any(each[0].shape.pod_rules for each in first) else pod_sets


def _greedy_is_exact(pod_sets: list[PodSet]) -> bool:
    """Whether no other choice of nodes could have placed more of these pods."""
    task = pod_sets[0][0]
    if len(pod_sets) > 1 or any(each.couples_nodes(task) for each in allocators_of(task)):
        return False
    rules = task.shape.pod_rules
    if rules is None or len(pod_sets[0]) == 1:
        return True
    keys = {term.topology_key for term in rules.anti_affinity}
    keys |= {spread.rule.topology_key for spread in rules.spread}
    return not rules.affinity and len(keys) <= 1
