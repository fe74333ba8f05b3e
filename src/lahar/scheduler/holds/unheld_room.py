"""A quick count of the free room that holds leave to a job."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce
from operator import gt, or_

from lahar.cluster.events import ClusterEvent, EventBatch
from lahar.cluster.model.job import Job
from lahar.cluster.model.shape import Shape
from lahar.cluster.nodes.arrays import bits_of
from lahar.cluster.state import Cluster
from lahar.scheduler.framework.hints import Hint
from lahar.scheduler.holds.hold import Hold
from lahar.scheduler.search.demand import Demand
from lahar.scheduler.search.session import Session


class UnheldRoom:
    """Takes holds out of a copy of the free room. That costs far less than counting them in the
    cluster's state, and most jobs that holds block are ruled out by it."""

    def __init__(self, session: Session, demand: Demand) -> None:
        self._session = session
        self._demand = demand
        free = session.cluster.nodes.free
        self._room = {
            name: free[name].copy() for pods in demand.pod_sets for name in pods[0].shape.footprint
        }
        roomy = (session.fit.nodes_with_room(pods[0], free) for pods in demand.pod_sets)
        self._nodes = bits_of(reduce(or_, roomy))
        """The nodes that have room for any of its pods."""
        self._counted = False

    def suffices_without(self, hold: Hold) -> bool:
        """Take the hold's room. False rules a placement out, and True promises nothing."""
        kept = hold.kept
        if self._counted and not (kept.amounts and hold.nodes & self._nodes):
            return True
        if self._session.cluster.kept_on_nodes.has_leaving(kept):
            return True  # terminating pods may supply it
        for name, room in self._room.items():
            if name in kept.amounts:
                room[kept.rows] -= kept.amounts[name]
        self._counted = True
        return self._session.placer.could_fit(self._demand, self._room)


@dataclass(frozen=True)
class UnheldRoomAppears(Hint):
    """For a job that `holds` leave no room: one of them goes, or lends its room for longer;
    or a node has room beside them."""

    holds: tuple[Hold, ...]
    terms: tuple[tuple[float, float], ...]
    pods: tuple[tuple[Shape, int], ...]
    """Each shape of its pods, with the nodes that it can use."""
    plans: Mapping[Job, Hold] = field(compare=False)
    cluster: Cluster = field(compare=False)
    events = (ClusterEvent.POD_LEFT, ClusterEvent.HOLD_CHANGED)

    @staticmethod
    def of(
        session: Session, demand: Demand, holds: list[Hold], plans: Mapping[Job, Hold]
    ) -> "UnheldRoomAppears":
        pods = tuple((each[0].shape, session.fit.pool(each[0])) for each in demand.pod_sets)
        terms = tuple(hold.loan_terms for hold in holds)
        return UnheldRoomAppears(tuple(holds), terms, pods, plans, session.cluster)

    def may_help(self, batch: EventBatch) -> bool:
        for hold, terms in zip(self.holds, self.terms, strict=True) if batch.holders else ():
            if self.plans.get(hold.job) is not hold or any(map(gt, hold.loan_terms, terms)):
                return True
        return any(
            pool >> each.row & 1 and (self.cluster.leaving or self._fits(shape, each.row))
            for each in batch.freed
            for shape, pool in self.pods
        )

    def _fits(self, shape: Shape, row: int) -> bool:
        kept = [room.amounts for hold in self.holds for room in hold.kept.by_row.get(row, ())]
        free_on = self.cluster.nodes.free_on
        return all(
            free_on(row, name) - sum(each.get(name, 0) for each in kept) >= amount
            for name, amount in shape.footprint.items()
        )
