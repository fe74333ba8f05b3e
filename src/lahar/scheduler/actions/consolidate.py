"""Starts a job for which there is enough free room, but scattered, by moving running pods.

The action `consolidate` does so for any job. `Guarantee` does it for a job within the guarantee
of its queue or of an ancestor, and evicts even pods that have nowhere to go.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from lahar.api.core import PodDisruptionBudget
from lahar.cluster.events import ClusterEvent, EventBatch
from lahar.cluster.model.job import Job
from lahar.cluster.model.queues import Queue
from lahar.cluster.model.task import FOREVER, Assignment, Task
from lahar.cluster.nodes.arrays import Mask
from lahar.cluster.nodes.table import NodeTable
from lahar.scheduler.actions.action import Attempt, Eviction, Plan
from lahar.scheduler.actions.evicting import NO_VICTIMS, EvictingAction, Found
from lahar.scheduler.actions.victim_hints import QueueUseFalls
from lahar.scheduler.framework.hints import ANY_POD_LEAVES, Hint, ObjectsChange
from lahar.scheduler.framework.wait import Wait
from lahar.scheduler.search.demand import Demand
from lahar.scheduler.search.movable import Movable
from lahar.scheduler.search.new_places import demands_of, place_again, restarts
from lahar.scheduler.search.room import Room
from lahar.scheduler.search.victim_rules import never_preempts

_MOST_SEARCHES = 8
"""Each leaves out the pods that found no new place in those before it."""
_BELOW_ROOT = 2
"""The length of the lineage of a queue that has no ancestor but the root."""


@dataclass(frozen=True)
class _EnoughInAll(Hint):
    """The nodes of `pool` have `amounts` free between them."""

    pool: int
    amounts: tuple[tuple[str, int], ...]
    mask: Mask = field(compare=False)
    nodes: NodeTable = field(compare=False)
    events = (ClusterEvent.POD_LEFT, ClusterEvent.POD_PLACED)

    def may_help(self, batch: EventBatch) -> bool:
        return self.is_met()

    def is_met(self) -> bool:
        free, rows = self.nodes.free, self.mask.nonzero()[0]
        return all(np.maximum(free[name][rows], 0).sum() >= n for name, n in self.amounts)


class Consolidate(EvictingAction):
    evicts = False
    """False because it takes no job's room for good, so it creates no rivals."""

    def quick_refusal(self, demand: Demand, now: float) -> Wait | None:
        cluster, policy = self.session.cluster, self.session.policy
        if never_preempts(cluster, demand) or not policy.short_of_minimum(demand.job):
            return Wait(NO_VICTIMS)
        enough = self._enough_in_all(demand, None)
        return None if enough.is_met() else Wait(NO_VICTIMS, (enough,))

    def search(self, demand: Demand, now: float, within: Mask | None) -> Found | Wait:
        priority = demand.job.priority
        return self._move(demand, now, within, lambda job: job.priority <= priority)

    def _move(
        self, demand: Demand, now: float, within: Mask | None, allows: Callable[[Job], bool]
    ) -> Found | Wait:
        session = self.session
        shortfall = session.policy.shortfall(demand.queue, demand.amounts)
        if shortfall and not shortfall.soft:
            return Wait(NO_VICTIMS, (ANY_POD_LEAVES,))  # moving frees no quota
        movable = Movable(
            session,
            demand,
            now,
            lambda job: allows(job) and restarts(session, job),
            must_restart=True,
        )
        for _ in range(_MOST_SEARCHES):
            room = session.find_room(demand, movable, within) if movable else None
            if room is None:
                break
            moves, stuck = self._new_places(room, now)
            if not stuck:
                why = f"of {self.name}: it is moved to make room for {demand.job.title}"
                evictions = [Eviction(task, self.name, why) for task in room.victims]
                return Found(room.assignments, evictions, moves)
            movable.exclude(stuck)
        return self._no_victims(demand, movable.protected_until)

    def _new_places(self, room: Room, now: float) -> tuple[list[Assignment], list[Task]]:
        """Where the victims go once the claimant has its room; or one job's that find none."""
        session, demands = self.session, demands_of(room.victims)
        moves: list[Assignment] = []
        with session.txn.dry_run():
            for task in room.victims:
                session.txn.remove(task)
            for assignment in room.assignments:
                session.txn.place(assignment)
            for demand in sorted(demands, key=lambda d: session.fit.room_when_empty(d.tasks[0])):
                if not (placed := place_again(session, demand, room.victims, now)):
                    return [], demand.tasks
                moves += placed
        return moves, []

    def _no_victims(self, demand: Demand, until: float = FOREVER) -> Wait:
        hints = (self._enough_in_all(demand, None), ObjectsChange((PodDisruptionBudget,)))
        return Wait(NO_VICTIMS, (*hints, *self.session.filter_hints(demand)), until)

    def _enough_in_all(self, demand: Demand, within: Mask | None) -> _EnoughInAll:
        session, wanted = self.session, dict[str, int]()
        mask = np.logical_or.reduce([session.fit.possible(pods[0]) for pods in demand.pod_sets])
        for pods in demand.pod_sets:
            for name, amount in pods[0].shape.request.items():
                wanted[name] = wanted.get(name, 0) + amount * len(pods)
        mask = mask if within is None else mask & within
        return _EnoughInAll(
            session.pool(demand), tuple(wanted.items()), mask, session.cluster.nodes
        )


class Guarantee(Consolidate):
    def attempt(self, attempt: Attempt) -> Plan | Wait | None:
        for each in attempt.demand.queue.lineage:
            if each.guarantee or each.rules.guarantee_by_node_label:
                return super().attempt(attempt)
        return None

    def quick_refusal(self, demand: Demand, now: float) -> Wait | None:
        if next(self._guarantees(demand), None) is None:
            return Wait(NO_VICTIMS, _use_falls(demand.queue))
        return super().quick_refusal(demand, now)

    def search(self, demand: Demand, now: float, within: Mask | None) -> Found | Wait:
        wait = self._no_victims(demand)
        if len(demand.queue.lineage) > _BELOW_ROOT:
            # It may yet come within the guarantee of another of its ancestors.
            wait = wait.also(Wait(NO_VICTIMS, _use_falls(demand.queue)))
        for owner, guaranteed in self._guarantees(demand):
            nodes = guaranteed if within is None else within & guaranteed

            def allows(job: Job, owner: Queue = owner) -> bool:
                return _is_outside(job, owner) or job.priority <= demand.job.priority

            if self._enough_in_all(demand, guaranteed).is_met():
                if isinstance(moved := self._move(demand, now, nodes, allows), Found):
                    return moved
                if isinstance(evicted := self._evict(demand, now, nodes, owner), Found):
                    return evicted
                wait = wait.also(moved).also(evicted)
        return wait

    def _evict(self, demand: Demand, now: float, within: Mask, owner: Queue) -> Found | Wait:
        """Queues that share the guarantee of `owner` do not evict each other for it."""
        session = self.session
        shortfall = session.policy.shortfall(demand.queue, demand.amounts)
        if shortfall and not shortfall.soft:
            return Wait(NO_VICTIMS, (ANY_POD_LEAVES,))
        others = Movable(session, demand, now, lambda j: _is_outside(j, owner), must_restart=False)
        room = session.find_room(demand, others, within) if others else None
        if room is None:
            return self._no_victims(demand, others.protected_until)
        why = f"of the guarantee of queue {owner.name}: it makes room for {demand.job.title}"
        return Found(room.assignments, [Eviction(task, self.name, why) for task in room.victims])

    def _guarantees(self, demand: Demand) -> Iterator[tuple[Queue, Mask]]:
        """The queues whose guarantees the demand is within, each with the nodes that it is for."""
        policy, amounts = self.session.policy, demand.amounts
        for level in demand.queue.path[:-1] if policy.quotas else ():
            floors = {name: n for name, n in level.guarantee.items() if n and name in amounts}
            if floors and all(level.usage(name) + amounts[name] <= n for name, n in floors.items()):
                yield level, self.session.cluster.nodes.present
        for each in policy.shares_of_nodes:
            for level in demand.queue.lineage[:-1]:
                yield from ((level, nodes) for nodes in each.guaranteed_nodes(level, amounts))


def _is_outside(job: Job, queue: Queue) -> bool:
    return job.queue is not None and queue not in job.queue.lineage


def _use_falls(queue: Queue) -> tuple[Hint, ...]:
    """What could bring a job within a guarantee. Other queues' pods count for an ancestor's."""
    own = QueueUseFalls.of(queue)
    return (own, ANY_POD_LEAVES) if len(queue.lineage) > _BELOW_ROOT else (own,)
