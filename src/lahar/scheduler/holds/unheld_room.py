"""A quick count of the free room that holds leave to a job."""

from functools import reduce
from operator import or_

from lahar.cluster.nodes.arrays import bits_of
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
        if self._counted and not hold.nodes & self._nodes:
            return True
        if self._session.cluster.kept_on_nodes.has_leaving(kept):
            return True  # terminating pods may supply it
        for name, room in self._room.items():
            if name in kept.amounts:
                room[kept.rows] -= kept.amounts[name]
        self._counted = True
        return self._session.placer.could_fit(self._demand, self._room)
