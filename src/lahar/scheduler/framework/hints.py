"""Queueing hints: which cluster changes could make an unschedulable job schedulable."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from lahar.api.meta import Object
from lahar.cluster.events import ClusterEvent, EventBatch


class Hint(ABC):
    """A condition on cluster events that wakes the waiting jobs which registered it.

    Jobs with equal hints are grouped, so a hint must be hashable by value. A change to a node or a
    queue, or to a kind of object that no hint names, wakes every job.
    """

    @property
    @abstractmethod
    def events(self) -> tuple[ClusterEvent, ...]:
        """`may_help` is asked only after one of these."""

    @abstractmethod
    def may_help(self, batch: EventBatch) -> bool:
        """Whether these events could let a job start; True when unsure.

        It is called again before each job is woken, so a hint that reads the cluster can leave the
        other jobs asleep once the first has used up the room.
        """


@dataclass(frozen=True)
class After(Hint):
    """Any event of these types."""

    types: tuple[ClusterEvent, ...]

    @property
    def events(self) -> tuple[ClusterEvent, ...]:
        return self.types

    def may_help(self, batch: EventBatch) -> bool:
        return True


@dataclass(frozen=True)
class ObjectsChange(Hint):
    """A change to an object of one of these kinds."""

    kinds: tuple[type[Object], ...]
    events = (ClusterEvent.OBJECT_CHANGED,)

    def may_help(self, batch: EventBatch) -> bool:
        return not batch.kinds.isdisjoint(self.kinds)


ANY_POD_LEAVES = After((ClusterEvent.POD_LEFT,))
ANY_POD_IS_PLACED = After((ClusterEvent.POD_PLACED,))
SHARES_CHANGE = After((ClusterEvent.SHARES_CHANGED,))
ANY_EVENT = After(tuple(ClusterEvent))
