"""A reservation as the scheduler sees it: its terms, and the nodes that it has."""

from dataclasses import dataclass, field

from lahar.api import reservation
from lahar.cluster.model.queues import Queue
from lahar.cluster.model.task import FOREVER, Task
from lahar.cluster.nodes.arrays import Mask
from lahar.cluster.nodes.table import NodeTable


@dataclass(eq=False, slots=True)
class Reservation:
    object: reservation.Reservation
    terms: reservation.Terms
    table: NodeTable
    rows: dict[int, str] = field(default_factory=dict)
    """Its nodes, with their names."""
    shortfall: str = ""
    """Why it has fewer nodes than it asks for."""
    _mask: Mask | None = None

    @property
    def name(self) -> str:
        return self.object.metadata.name

    @property
    def nodes(self) -> Mask:
        """Do not change the result."""
        if self._mask is None or len(self._mask) != self.table.size:
            self._mask = self.table.mask(self.rows)
        return self._mask

    def set_rows(self, rows: dict[int, str]) -> None:
        self.rows, self._mask = rows, None

    def is_active(self, now: float) -> bool:
        return self.terms.start <= now < self.terms.end

    def is_for(self, queue: Queue | None) -> bool:
        names = self.terms.queues
        return bool(names and queue and any(each.name in names for each in queue.lineage))

    def closes_at(self, task: Task) -> float:
        """The time after which the task may not start on its nodes, until the reservation ends."""
        if task.job and self.is_for(task.job.queue):
            return FOREVER
        limit = task.limit
        return self.terms.start - limit if limit < FOREVER else self.terms.notice - _INSTANT

    def keeps_off(self, task: Task, start: float) -> bool:
        return self.closes_at(task) < start < self.terms.end

    def is_overrun_by(self, task: Task, now: float) -> bool:
        """Whether a pod on one of its nodes is other work that may still run at the start."""
        job = task.job
        return bool(job and not self.is_for(job.queue) and task.end(now) > self.terms.start)


_INSTANT = 1e-3
