"""The queueing hints for a job that lacks room on nodes or in its queue."""

from dataclasses import dataclass, field

import numpy as np

from lahar.cluster.events import ClusterEvent, EventBatch
from lahar.cluster.model.job import Job
from lahar.cluster.model.queues import Queue
from lahar.cluster.nodes.arrays import Mask
from lahar.cluster.nodes.table import NodeTable
from lahar.scheduler.framework.hints import Hint
from lahar.scheduler.framework.policy import Policy
from lahar.scheduler.search.demand import Demand
from lahar.scheduler.search.session import Session


@dataclass(frozen=True)
class PodLeavesNodes(Hint):
    pool: int
    events = (ClusterEvent.POD_LEFT,)

    def may_help(self, batch: EventBatch) -> bool:
        return bool(batch.freed_nodes & self.pool)


@dataclass(frozen=True)
class FreeRoom(Hint):
    """The nodes of `pool` have the free room for `count` pods that each ask for `amounts`."""

    pool: int
    amounts: tuple[tuple[str, int], ...]
    count: int
    mask: Mask = field(compare=False)
    nodes: NodeTable = field(compare=False)
    events = (ClusterEvent.POD_LEFT,)

    def may_help(self, batch: EventBatch) -> bool:
        return bool(batch.freed_nodes & self.pool) and self.is_met()

    def is_met(self) -> bool:
        free, roomy = self.nodes.free, self.mask
        for name, amount in self.amounts:
            roomy = roomy & (free[name] >= amount)
        nodes = np.count_nonzero(roomy)
        if nodes >= self.count or not nodes:
            return bool(nodes)
        slots = np.minimum.reduce([free[name][roomy] // amount for name, amount in self.amounts])
        return bool(slots.sum() >= self.count)


def room_hint(session: Session, demand: Demand) -> Hint:
    """For a demand that could not be placed. Where a lack of one resource is the cause, the hint
    names only that, so that jobs which differ in the others share it."""
    for pods in demand.pod_sets:
        task, nodes = pods[0], session.cluster.nodes
        pool, mask = session.fit.pool(task), session.fit.possible(task)
        amounts = tuple(task.shape.footprint.items())
        extended_first = sorted(amounts, key=lambda each: "/" not in each[0])
        for some in (*((each,) for each in extended_first), amounts):
            hint = FreeRoom(pool, some, len(pods), mask, nodes)
            if not hint.is_met():
                return hint
    return PodLeavesNodes(session.pool(demand))


@dataclass(frozen=True)
class QueueHasRoom(Hint):
    """No hard limit keeps the queue from `amount` more of `resource`."""

    queue: Queue
    resource: str
    amount: int
    policy: Policy = field(compare=False)
    events = (ClusterEvent.POD_LEFT,)

    def may_help(self, batch: EventBatch) -> bool:
        shortfall = self.policy.shortfall(self.queue, {self.resource: self.amount})
        return shortfall is None or shortfall.soft


@dataclass(frozen=True)
class ComesWithinShare(Hint):
    """The queue would be within its share with `amounts` more."""

    queue: Queue
    amounts: tuple[tuple[str, int], ...]
    policy: Policy = field(compare=False)
    events = (ClusterEvent.POD_LEFT, ClusterEvent.SHARES_CHANGED)

    def may_help(self, batch: EventBatch) -> bool:
        return self.policy.within_share(self.queue, dict(self.amounts))


@dataclass(frozen=True)
class HoldChanges(Hint):
    holder: Job
    events = (ClusterEvent.HOLD_CHANGED,)

    def may_help(self, batch: EventBatch) -> bool:
        return self.holder in batch.holders
