"""The one search for room: which pods must leave for this gang to fit?

Preempt, reclaim and holds differ only in who is a candidate and at what price. Each member in turn
takes the node that is cheapest to cure; then every victim that the gang can do without is given
back. Where there are few ways to choose victims, all that are cheaper are tried too.
"""

import math
from collections.abc import Iterable, Iterator
from itertools import islice, product
from typing import NamedTuple

from lahar.cluster.model.job import Job
from lahar.cluster.model.task import NOWHERE, Assignment, Task
from lahar.cluster.nodes.arrays import Mask
from lahar.cluster.state import Cluster
from lahar.cluster.transaction import Transaction
from lahar.scheduler.framework.hooks import Shortfall
from lahar.scheduler.framework.policy import Policy
from lahar.scheduler.framework.verdict import Verdict
from lahar.scheduler.search.demand import Demand, PodSet
from lahar.scheduler.search.fit import Fit
from lahar.scheduler.search.node_candidates import (
    Candidates,
    Cost,
    NodeCandidate,
    NodeCandidates,
    cost_of,
)
from lahar.scheduler.search.placement import Placer

_NODES_COMPARED = 16
_SETS_TRIED = 512
_ENUMERATION_EFFORT = 1500
_GIVING_BACK_EFFORT = 20_000


class Room(NamedTuple):
    cost: Cost
    assignments: list[Assignment]
    victims: list[Task]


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
        self._taken: dict[Task, Assignment] = {}
        self._broken: dict[Job, None] = {}
        self._floor: tuple[float, ...] = ()

    def find(self) -> Room | None:
        self._candidates.claimant = self._demand.job
        try:
            return self._search()
        finally:
            self._candidates.claimant = None

    def _search(self) -> Room | None:
        plan = self._construct()
        if not self._candidates.thorough:
            return plan
        if plan and len({self._candidates.price(task).top for task in plan.victims}) > 1:
            # Once the dearest victim is settled, cheaper ranks save nothing; fewer victims do.
            self._floor = plan.cost.top
            plan = min(plan, self._construct() or plan, key=lambda each: each.cost)
        if plan and self._fewer_may_do(plan):
            plan = min(plan, self._construct_in_bulk() or plan, key=lambda each: each.cost)
        return self._enumerate(plan)

    def _fewer_may_do(self, plan: Room) -> bool:
        """Whether a pod of another size might make room for several members at once."""
        if len(plan.victims) < 2 or all(len(pod_set) == 1 for pod_set in self._demand.pod_sets):
            return False
        wanted, candidates = self._demand.amounts, self._candidates
        shapes = {task.shape for task in candidates.in_queue(self._cluster.queues.root)}
        return len({tuple(map(shape.footprint.get, wanted)) for shape in shapes}) > 1

    def _construct_in_bulk(self) -> Room | None:
        candidates = self._candidates
        tables, candidates.tables = candidates.tables, {}
        candidates.members = {pod_set[0].shape: len(pod_set) for pod_set in self._demand.pod_sets}
        try:
            return self._construct()
        finally:
            candidates.tables, candidates.members = tables, {}

    def _construct(self) -> Room | None:
        demand, size = self._demand, self._cluster.nodes.allocatable
        plans = []
        for domain in self._placer.domains(
            demand.job, None, demand.pod_sets, self._within, size, widest=True
        ):
            together = (
                self._placer.affinity_domains(demand.pod_sets, size)
                if len(demand.tasks) > 1
                else ()
            )
            for within in (
                domain,
                *(each if domain is None else each & domain for each in together),
            ):
                with self._txn.dry_run():
                    assignments = self._seat_parts(within)
                    if assignments and (plan := self._finish(assignments)):
                        plans.append(plan)
        return min(plans, key=lambda plan: plan.cost, default=None)

    def _seat_parts(self, within: Mask | None) -> list[Assignment] | None:
        assignments: list[Assignment] = []
        size = self._cluster.nodes.allocatable
        for part, pod_sets in self._demand.parts():
            domain = within
            if part:
                costs: list[tuple[Cost, int, Mask | None]] = []
                job = self._demand.job
                for each in self._placer.domains(job, part, pod_sets, within, size, widest=True):
                    with self._txn.dry_run():
                        before = len(self._taken)
                        if self._seat(pod_sets, each):
                            costs.append((self._cost(self._since(before)), len(costs), each))
                            if len(self._taken) == before:
                                break
                if not costs:
                    return None
                domain = min(costs)[2]
            seated = self._seat(pod_sets, domain)
            if seated is None:
                return None
            assignments += seated
        return assignments

    def _seat(self, pod_sets: list[PodSet], within: Mask | None) -> list[Assignment] | None:
        assignments: list[Assignment] = []
        for pod_set in self._placer.hardest_first(pod_sets):
            offers = None
            done = 0
            while done < len(pod_set):
                task, left = pod_set[done], len(pod_set) - done
                rows = self._fit.choose(task, left, within)
                if not rows:
                    # With spread, a node that was no use to one member may be to the next.
                    if offers is None or (task.shape.pod_rules and task.shape.pod_rules.spread):
                        curable = self._curable(task, within)
                        offers = NodeCandidates(
                            self._candidates, task.shape, curable, left, self._floor
                        )
                    before = len(self._taken)
                    rows = self._cure_cheapest(task, offers, left)
                    if not rows:
                        return None
                    offers.stale.update(
                        assignment.row
                        for assignment in map(self._taken.__getitem__, self._since(before))
                    )
                for row in rows:
                    assignments.append(self._placer.place_one(pod_set[done], row))
                    done += 1
                if offers:
                    offers.stale.update(rows)
        return assignments

    def _curable(self, task: Task, within: Mask | None) -> Mask:
        """The nodes that are worth a look: never those that no eviction could cure."""
        curable = self._fit.possible(task).copy()
        if within is not None:
            curable &= within
        for rejection in self._fit.conflicts(task):
            if rejection.verdict is Verdict.NEVER:
                curable &= ~rejection.nodes
        return curable

    def _cure_cheapest(self, task: Task, offers: NodeCandidates, left: int) -> list[int]:
        """Evict on the cheapest node. Offers count resources only and may understate, so the best
        of them are tried against the real filters until none can beat the best found."""
        offers.refresh(left)
        tried: list[tuple[Cost, int, NodeCandidate]] = []
        while (cheapest := offers.cheapest()) is not None:
            if tried and (min(tried)[0] <= cheapest or len(tried) >= _NODES_COMPARED):
                break
            row, offer = offers.pop()
            if cured := self._cure(task, row, offer):
                tried.append((offers.rank(cured), row, cured))
        if not tried:
            return []
        tried.sort(key=lambda each: (each[0], self._cluster.nodes.rank[each[1]]))
        for _, row, offer in tried[1:]:
            offers.push(row, offer)
        self._take(tried[0][2].victims)
        return [tried[0][1]]

    def _cure(self, task: Task, row: int, offer: NodeCandidate) -> NodeCandidate | None:
        if offer.victims and isinstance(
            cured := self._try(task, row, offer.victims), NodeCandidate
        ):
            return cured
        pool = dict.fromkeys(self._candidates.on(row))
        for rejection in self._fit.conflicts(task):
            if rejection.obstacles and rejection.nodes[row]:
                pool |= dict.fromkeys(filter(self._candidates.includes, rejection.obstacles(row)))
        allowed = [each for each in pool if self._candidates.unit(each, self._taken)]
        allowed.sort(key=self._candidates.price)
        while victims := self._needed(task, row, allowed):
            result = self._try(task, row, victims)
            if not isinstance(result, Task):
                return result
            allowed.remove(result)
        return None

    def _try(self, task: Task, row: int, victims: list[Task]) -> NodeCandidate | Task | None:
        """What evicting them really costs; or the one that may not go; None if it is no cure."""
        free = self._cluster.nodes.free_on
        with self._txn.dry_run():
            before, broken = len(self._taken), len(self._broken)
            if refused := self._take(victims):
                return refused
            if not self._fit.fits_on(task, row):
                return None
            gone = self._since(before) if len(self._taken) - before > len(victims) else victims
            rows = {row, *(self._taken[each].row for each in gone)}
            possible = self._fit.possible(task)
            slots = sum(
                max(min(free(each, name) // n for name, n in task.shape.footprint.items()), 0)
                for each in rows
                if possible[each]
            )
            cost = cost_of(self._candidates, gone)._replace(broken=len(self._broken) - broken)
            return NodeCandidate(cost, int(slots), victims)

    def _needed(self, task: Task, row: int, pool: list[Task]) -> list[Task]:
        """Those of `pool`, which is cheapest first, that must go for `task` to fit on `row`."""
        txn, rules = self._txn, task.shape.pod_rules
        anchors = (
            self._cluster.peers.sets[rules.affinity[0].query] if rules and rules.affinity else None
        )
        with txn.dry_run():
            removed = []
            for each in pool:
                savepoint = txn.savepoint()
                assignment = txn.remove(each)
                if anchors in each.peers and self._fit.verdicts(task)[row] == Verdict.NEVER:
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

    def _take(self, victims: Iterable[Task]) -> Task | None:
        """Remove each with whatever must go with it. Returns the first that may not go."""
        taken, broken, txn = self._taken, self._broken, self._txn
        for victim in victims:
            if victim in taken:
                continue
            unit = self._candidates.unit(victim, taken) if victim.row != NOWHERE else None
            if not unit:
                return victim
            job = victim.job if self._candidates.thorough else None
            was_whole = job is not None and job.whole
            for each in unit:
                taken[each] = txn.remove(each)
                txn.on_rollback(taken.popitem)
            if job and was_whole and not job.whole:
                broken[job] = None
                txn.on_rollback(broken.popitem)
        return None

    def _finish(self, assignments: list[Assignment]) -> Room | None:
        """With the gang seated, make room in its queue, then give back what is not needed."""
        for assignment in assignments:
            self._txn.remove(assignment.task)
        for_nodes = len(self._taken)
        if not self._make_quota():
            return None
        victims = list(self._taken)
        if self._candidates.thorough or len(victims) > for_nodes:
            confirmed = self._starts(assignments)
            return self._give_back(confirmed) if confirmed else None
        return Room(self._cost(victims), assignments, victims)

    def _shortfall(self) -> Shortfall | None:
        shortfall = self._policy.shortfall(self._demand.queue, self._candidates.quota(self._demand))
        return (
            shortfall
            if shortfall and (self._candidates.heeds_share or not shortfall.soft)
            else None
        )

    def _make_quota(self) -> bool:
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
                self._take([task])
                after = self._shortfall()
                if after is None or after[:2] != shortfall[:2]:
                    break
                if after.missing >= missing:
                    self._txn.rollback(savepoint)
                missing = min(missing, after.missing)
            else:
                return False
        return True

    def _starts(self, assignments: list[Assignment]) -> list[Assignment] | None:
        if self._shortfall():
            return None
        with self._txn.dry_run():
            return self._placer.place(
                self._demand,
                {assignment.task.key: assignment.row for assignment in assignments},
                self._within,
            )

    def _give_back(self, assignments: list[Assignment]) -> Room:
        victims = dict(self._taken)
        until = self._placer.meter.work + _GIVING_BACK_EFFORT
        for group in self._returnable(victims):
            savepoint = self._txn.savepoint()
            for task in group:
                self._txn.place(victims[task])
            if self._candidates.may_stay(group) and (moved := self._starts(assignments)):
                assignments = moved
                for task in group:
                    del victims[task]
            else:
                self._txn.rollback(savepoint)
            if self._placer.meter.work > until:
                break
        return Room(self._cost(list(victims)), assignments, list(victims))

    def _returnable(self, victims: dict[Task, Assignment]) -> Iterator[list[Task]]:
        """Dearest first: all of a job's victims together, then each of its subgroups and pods."""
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
                if self._take(sorted(victims, key=self._candidates.price)):
                    continue
                if (assignments := self._starts([])) and len(self._taken) == len(victims):
                    plan = self._give_back(assignments)
                    best = plan if best is None or plan.cost < best.cost else best
        return best

    def _could_help(self, everyone: list[Task]) -> bool:
        """False if the gang would not start with all of them gone, and needs none to stay."""
        rules = (pod_set[0].shape.pod_rules for pod_set in self._demand.pod_sets)
        if any(each and (each.affinity or each.spread) for each in rules):
            return True
        with self._txn.dry_run():
            for task in everyone:
                self._txn.remove(task)
            return self._starts([]) is not None

    def _since(self, before: int) -> list[Task]:
        """The victims taken after the first `before`."""
        return list(islice(reversed(self._taken), len(self._taken) - before))

    def _cost(self, victims: list[Task]) -> Cost:
        broken = sum(not job.whole for job in self._broken)
        return cost_of(self._candidates, victims)._replace(broken=broken)
