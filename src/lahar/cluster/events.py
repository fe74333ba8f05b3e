"""Cluster events: what has happened since the scheduler last looked at its waiting jobs."""

from dataclasses import dataclass, field
from enum import IntEnum, auto
from itertools import compress
from typing import NamedTuple

from lahar.api.meta import Object
from lahar.api.quantity import Resources
from lahar.cluster.model.job import Job
from lahar.cluster.model.task import Task


class ClusterEvent(IntEnum):
    POD_LEFT = auto()
    """A pod left its node, began to leave or will end sooner; or room kept for one is free."""
    POD_PLACED = auto()
    HOLD_CHANGED = auto()
    SHARES_CHANGED = auto()
    CHARGE_LOWERED = auto()
    """An admitted job that waits counts for less against further admissions."""
    OBJECT_CHANGED = auto()


class Freed(NamedTuple):
    """The room that one pod freed, with the facts about the pod as they were before it left."""

    task: Task
    row: int
    job: Job | None
    amounts: Resources
    is_service: bool

    @staticmethod
    def of(task: Task, row: int | None = None) -> "Freed":
        row = task.row if row is None else row
        return Freed(task, row, task.job, task.shape.footprint, task.is_service)


@dataclass(slots=True)
class EventBatch:
    """The events since the last batch. A set of nodes is an integer with one bit for each row."""

    freed: list[Freed] = field(default_factory=list)
    placed: list[Task] = field(default_factory=list)
    """Tasks that were placed, and again when the API server shows them on their nodes."""
    holders: set[Job] = field(default_factory=set)
    """Jobs whose holds moved or ended."""
    shares_changed: bool = False
    charges_lowered: int = 0
    """The nodes that the jobs of CHARGE_LOWERED could use."""
    kinds: set[type[Object]] = field(default_factory=set)
    """The kinds of the objects that changed, other than pods and jobs."""
    anything: bool = False
    """Something changed that no queueing hint describes, such as a running job's spec."""
    _freed_nodes: int | None = None

    @property
    def freed_nodes(self) -> int:
        """The nodes in `freed`. It is cached, so ask only once the batch is complete."""
        if self._freed_nodes is None:
            self._freed_nodes = 0
            for each in self.freed:
                self._freed_nodes |= 1 << each.row
        return self._freed_nodes

    def events(self) -> list[ClusterEvent]:
        details = (
            self.freed,
            self.placed,
            self.holders,
            self.shares_changed,
            self.charges_lowered,
            self.kinds,
        )
        return list(compress(_EVENTS, details))

    def __bool__(self) -> bool:
        return bool(
            self.freed
            or self.placed
            or self.holders
            or self.shares_changed
            or self.charges_lowered
            or self.kinds
            or self.anything
        )


_EVENTS = tuple(ClusterEvent)
