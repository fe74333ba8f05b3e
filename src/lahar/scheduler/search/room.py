"""Finds the pods that must leave for a gang to fit.

Preempt, reclaim and holds all use it, with different candidates and prices. Each member takes the
node on which room is cheapest to make; then every victim that the gang can do without is reprieved.
Where there are few ways to choose victims, all that are cheaper are tried too.
"""

import heapq
import math
from collections.abc import Hashable, Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from lahar.cluster.model.job import Subgroup
from lahar.cluster.model.task import Assignment, Task
from lahar.cluster.nodes.arrays import Mask
from lahar.cluster.state import Cluster
from lahar.cluster.transaction import Transaction
from lahar.scheduler.framework.hooks import Shortfall
from lahar.scheduler.framework.policy import Policy
from lahar.scheduler.search.demand import Demand, PodSet
from lahar.scheduler.search.fit import Fit
from lahar.scheduler.search.node_candidates import (
    Candidates,
    Cost,
    NodeCandidates,
    cost_of,
)
from lahar.scheduler.search.node_victims import NodeVictims
from lahar.scheduler.search.placement import Placer
from lahar.scheduler.search.removals import Removals

_SETS_TRIED = 512
_ENUMERATION_EFFORT = 1500
_REPRIEVE_EFFORT = 20_000


class Room(NamedTuple):
    """Where the gang fits once the victims have left."""

    cost: Cost
    assignments: list[Assignment]
    victims: list[Task]


class _DomainCost(NamedTuple):
    nodes: Mask | None
    cost: Cost | None
    """None if no victims make room there."""


class RoomSearch:
    """One search. It leaves the cluster as it found it."""

    def __init__(
        self,
        cluster: Cluster,
        policy: Policy,
        fit: Fit,
        placer: Placer,
        txn: Transaction,
        demand: Demand,
        candidates: Candidates,
        within: Mask | None,
    ) -> None:
        self._within = within
        self._cluster = cluster
        self._policy = policy
        self._fit = fit
        self._placer = placer
        self._txn = txn
        self._demand = demand
        self._candidates = candidates
        self._removals = Removals(txn, candidates)
        self._node_victims = NodeVictims(fit, txn, candidates, self._removals)
        self._floor: tuple[float, ...] = ()
        """A `Price.top` below this is raised to it when nodes are compared."""

    def find(self) -> Room | None:
        self._candidates.claimant = self._demand.job
        try:
            return self._search()
        finally:
            self._candidates.claimant = None

    def _search(self) -> Room | None:
        room = self._construct()
        if not self._candidates.evicts:
            return room
        if room and len({self._candidates.price(task).top for task in room.victims}) > 1:
            # The highest `Price.top` is paid anyway, so search again for fewer victims up to it.
            self._floor = room.cost.top
            room = min(room, self._construct() or room, key=lambda each: each.cost)
        if room and self._fewer_may_do(room):
            room = min(room, self._construct_in_bulk() or room, key=lambda each: each.cost)
        return self._enumerate(room)

    def _fewer_may_do(self, room: Room) -> bool:
        """Whether a pod of another size might make room for several members at once."""
        if len(room.victims) < 2 or all(len(pod_set) == 1 for pod_set in self._demand.pod_sets):
            return False
        wanted, candidates = self._demand.amounts, self._candidates
        shapes = {task.shape for task in candidates.in_queue(self._cluster.queues.root)}
        return len({tuple(map(shape.footprint.get, wanted)) for shape in shapes}) > 1

    def _construct_in_bulk(self) -> Room | None:
        """As `_construct`, but a victim is valued by how many members it makes room for."""
        candidates = self._candidates
        tables, candidates.tables = candidates.tables, {}
        candidates.members = {pod_set[0].shape: len(pod_set) for pod_set in self._demand.pod_sets}
        try:
            return self._construct()
        finally:
            candidates.tables, candidates.members = tables, {}

    def _construct(self) -> Room | None:
        """The cheapest room that placing member by member finds, over the job's domains."""
        rooms: list[tuple[Cost, int, Room]] = []
        for lowest_top, order, within in self._domains():
            if rooms and (lowest_top,) > (min(rooms)[0].top or (-math.inf,)):
                break
            with self._txn.dry_run():
                assignments = self._place_parts(within)
                if assignments and (room := self._finish(assignments)):
                    rooms.append((room.cost, order, room))
        return min(rooms)[2] if rooms else None

    def _domains(self) -> list[tuple[float, int, Mask | None]]:
        """The sets of nodes to try, each with the least `Cost.top` that room there could have and
        with its place in the order of preference. The likeliest to be cheap come first."""
        demand, size = self._demand, self._cluster.nodes.allocatable
        together = list(
            self._placer.affinity_domains(demand.pod_sets, size) if len(demand.tasks) > 1 else ()
        )
        domains = [
            within
            for domain in self._placer.domains(
                demand.job, None, demand.pod_sets, self._within, size, widest=True
            )
            for within in (
                domain,
                *(each if domain is None else each & domain for each in together),
            )
        ]
        # An eviction's victims may yet be reprieved, so its cost has no such bound.
        if len(domains) < 2 or self._candidates.evicts:
            return [(-math.inf, order, within) for order, within in enumerate(domains)]
        pods = max(demand.pod_sets, key=len)
        table, slots = self._candidates.table(pods[0].shape), self._fit.slots(pods[0], size)
        tops = table.tops(slots > 0)
        rows = tops.argsort()[: np.count_nonzero(~np.isnan(tops))]
        bounded = []
        for order, within in enumerate(domains):
            inside = rows if within is None else rows[within[rows]]
            last = slots[inside].cumsum().searchsorted(len(pods))
            if last < len(inside):
                bounded.append((float(tops[inside[last]]), order, within))
        return sorted(bounded, key=lambda each: each[:2])

    def _place_parts(self, within: Mask | None) -> list[Assignment] | None:
        """Place each subgroup in its cheapest topology domain, and the other pods anywhere."""
        assignments: list[Assignment] = []
        known: dict[Hashable, _DomainCost] = {}
        for part, pod_sets in self._demand.parts():
            domain = within
            if part:
                cheapest = self._cheapest_domain(part, pod_sets, within, known)
                if cheapest is None and known:
                    known.clear()  # a change elsewhere may have opened a domain
                    cheapest = self._cheapest_domain(part, pod_sets, within, known)
                if cheapest is None:
                    return None
                domain = cheapest.nodes
            before = len(self._removals.victims)
            placed = self._place(pod_sets, domain)
            if placed is None:
                return None
            assignments += placed
            changed = np.array([*self._removals.rows_since(before), *(each.row for each in placed)])
            known = {
                key: each
                for key, each in known.items()
                if each.nodes is not None and not each.nodes[changed].any()
            }
        return assignments

    def _cheapest_domain(
        self,
        part: Subgroup,
        pod_sets: list[PodSet],
        within: Mask | None,
        known: dict[Hashable, _DomainCost],
    ) -> _DomainCost | None:
        """`known` has the costs that earlier subgroups of the same pods found, for the domains
        that have not changed since. Only the cheapest of those is worked out again."""
        job, size = self._demand.job, self._cluster.nodes.allocatable
        pods = tuple((pod_set[0].shape, len(pod_set)) for pod_set in pod_sets)
        heap: list[tuple[Cost, int, bool, Hashable]] = []
        for nodes in self._placer.domains(job, part, pod_sets, within, size, widest=True):
            key = (pods, None if nodes is None else np.packbits(nodes).tobytes())
            if fresh := key not in known:
                known[key] = self._domain_cost(pod_sets, nodes)
            if cost := known[key].cost:
                heapq.heappush(heap, (cost, len(heap), fresh, key))
                if fresh and not cost.victims:
                    break
        while heap:
            _, order, fresh, cheapest = heapq.heappop(heap)
            if fresh:
                return known[cheapest]
            known[cheapest] = self._domain_cost(pod_sets, known[cheapest].nodes)
            if cost := known[cheapest].cost:
                heapq.heappush(heap, (cost, order, True, cheapest))
        return None

    def _domain_cost(self, pod_sets: list[PodSet], nodes: Mask | None) -> _DomainCost:
        removals = self._removals
        with self._txn.dry_run():
            before, broken = len(removals.victims), len(removals.broken)
            if not self._place(pod_sets, nodes):
                return _DomainCost(nodes, None)
            cost = cost_of(self._candidates, removals.since(before))
            return _DomainCost(nodes, cost._replace(broken=len(removals.broken) - broken))

    def _place(self, pod_sets: list[PodSet], within: Mask | None) -> list[Assignment] | None:
        """Place the pods in free room, and where there is none, make some."""
        assignments: list[Assignment] = []
        for pod_set in self._placer.hardest_first(pod_sets):
            nodes = None
            done = 0
            while done < len(pod_set):
                task, left = pod_set[done], len(pod_set) - done
                rows = self._fit.choose(task, left, within)
                if not rows:
                    # With spread, a node that was no use to one member may be to the next.
                    if nodes is None or (task.shape.pod_rules and task.shape.pod_rules.spread):
                        among = self._node_victims.resolvable(task, within)
                        nodes = NodeCandidates(
                            self._candidates, task.shape, among, left, self._floor
                        )
                    row = self._node_victims.make_room(task, nodes, left)
                    if row is None:
                        return None
                    rows = [row]
                for row in rows:
                    assignments.append(self._placer.place_one(pod_set[done], row))
                    done += 1
                if nodes:
                    nodes.stale.update(rows)
        return assignments

    def _finish(self, assignments: list[Assignment]) -> Room | None:
        """With the gang placed, make room in its queue, then reprieve the needless victims."""
        for assignment in assignments:
            self._txn.remove(assignment.task)
        for_nodes = len(self._removals.victims)
        if not self._free_quota():
            return None
        victims = list(self._removals.victims)
        if self._candidates.evicts or len(victims) > for_nodes:
            confirmed = self._trial_placement(assignments)
            return self._reprieve(confirmed) if confirmed else None
        return Room(self._removals.cost(victims), assignments, victims)

    def _shortfall(self) -> Shortfall | None:
        shortfall = self._policy.shortfall(self._demand.queue, self._candidates.quota(self._demand))
        return (
            shortfall
            if shortfall and (self._candidates.limited_by_share or not shortfall.soft)
            else None
        )

    def _free_quota(self) -> bool:
        """Remove victims until the queue's limits allow the gang. False if they never do."""
        while shortfall := self._shortfall():
            resource, price = shortfall.resource, self._candidates.price
            users = [
                task
                for task in self._candidates.in_queue(shortfall.queue)
                if task.charge.get(resource)
            ]
            missing = shortfall.missing
            users.sort(
                key=lambda task: (
                    price(task).top,
                    (price(task).weight + 1e-9 * price(task).pods)
                    / min(task.charge[resource], missing),
                    price(task),
                )
            )
            for task in users:
                savepoint = self._txn.savepoint()
                self._removals.remove([task])
                after = self._shortfall()
                if after is None or after[:2] != shortfall[:2]:
                    break
                if after.missing >= missing:
                    self._txn.rollback(savepoint)
                missing = min(missing, after.missing)
            else:
                return False
        return True

    def _trial_placement(self, assignments: list[Assignment]) -> list[Assignment] | None:
        """Where allocate would now place the gang, preferring the nodes of `assignments`."""
        if self._shortfall():
            return None
        with self._txn.dry_run():
            return self._placer.place(
                self._demand,
                {assignment.task.key: assignment.row for assignment in assignments},
                self._within,
            )

    def _reprieve(self, assignments: list[Assignment]) -> Room:
        victims = dict(self._removals.victims)
        until = self._placer.meter.work + _REPRIEVE_EFFORT
        for group in self._reprievable(victims):
            savepoint = self._txn.savepoint()
            for task in group:
                self._txn.place(victims[task])
            if self._candidates.may_stay(group) and (moved := self._trial_placement(assignments)):
                assignments = moved
                for task in group:
                    del victims[task]
            else:
                self._txn.rollback(savepoint)
            if self._placer.meter.work > until:
                break
        return Room(self._removals.cost(list(victims)), assignments, list(victims))

    def _reprievable(self, victims: dict[Task, Assignment]) -> Iterator[list[Task]]:
        """Groups of victims to try to reprieve, costliest first: all of a job's victims together,
        then each of its subgroups, then each pod."""
        by_job: dict[object, list[Task]] = {}
        for task in sorted(victims, key=self._candidates.price, reverse=True):
            by_job.setdefault(task.job or task, []).append(task)
        for tasks in by_job.values():
            subgroups = dict.fromkeys(task.subgroup for task in tasks if task.subgroup)
            groups = [tasks] if len(tasks) > 1 else []
            groups += [[task for task in tasks if task.subgroup is each] for each in subgroups]
            for group in (*groups, *([task] for task in tasks)):
                if all(task in victims for task in group):
                    yield group

    def _enumerate(self, best: Room | None) -> Room | None:
        """If there are few sets of victims, try all that are cheaper than `best`."""
        alike: dict[object, list[Task]] = {}
        for task in self._candidates.in_queue(self._cluster.queues.root):
            key = (
                task.job,
                task.shape,
                task.row,
                task.grants,
                task.role,
                task.peers,
                task.subgroup,
            )
            alike.setdefault(key, []).append(task)
            if 2 ** len(alike) > _SETS_TRIED:
                return best
        groups = [sorted(each, key=self._candidates.price) for each in alike.values()]
        if math.prod(len(group) + 1 for group in groups) > _SETS_TRIED:
            return best
        if best is None and not self._could_help([task for group in groups for task in group]):
            return None
        sets = [
            [task for group, count in zip(groups, counts, strict=True) for task in group[:count]]
            for counts in product(*(range(len(group) + 1) for group in groups))
        ]
        until = self._placer.meter.work + _ENUMERATION_EFFORT
        for cost, _, victims in sorted(
            (cost_of(self._candidates, each), index, each) for index, each in enumerate(sets)
        ):
            if (best and cost >= best.cost) or self._placer.meter.work > until:
                break
            with self._txn.dry_run():
                if self._removals.remove(sorted(victims, key=self._candidates.price)):
                    continue
                if (assignments := self._trial_placement([])) and len(
                    self._removals.victims
                ) == len(victims):
                    room = self._reprieve(assignments)
                    best = room if best is None or room.cost < best.cost else best
        return best

    def _could_help(self, everyone: list[Task]) -> bool:
        """False if the gang would not start with all these pods gone, and has no affinity or spread
        rule that could need some of them to stay."""
        rules = (pod_set[0].shape.pod_rules for pod_set in self._demand.pod_sets)
        if any(each and (each.affinity or each.spread) for each in rules):
            return True
        with self._txn.dry_run():
            for task in everyone:
                self._txn.remove(task)
            return self._trial_placement([]) is not None
