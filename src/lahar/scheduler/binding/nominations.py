"""Nominations: room on nodes that no other job may take, kept for a job that is about to start."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

from lahar.api.quantity import Resources, add
from lahar.cluster.kept_room import KeptRoom
from lahar.cluster.model.job import Job
from lahar.cluster.model.task import FOREVER, Assignment, Task
from lahar.cluster.state import Cluster


class Awaiting(Enum):
    PODS = "its pods are being created"
    VICTIMS = "pods are leaving"
    RETRY = "a refused bind will be tried again"


@dataclass(slots=True)
class Nomination:
    awaiting: Awaiting
    kept: list[KeptRoom]
    rows: dict[str, int]
    """By pod key."""
    serial: int
    """Earlier nominations have lower ones."""
    until: float
    """When to stop waiting for pods, or to bind again."""
    lenders: tuple[str, ...]
    victims: Sequence[Task]


class Nominations:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._serials = itertools.count()
        self.by_job: dict[Job, Nomination] = {}

    def make(
        self,
        job: Job,
        assignments: Sequence[Assignment],
        awaiting: Awaiting,
        until: float = FOREVER,
        *,
        lenders: tuple[str, ...] = (),
        victims: Sequence[Task] = (),
        replacing: Nomination | None = None,
    ) -> None:
        """Keep this room for a job that has none kept. It inherits the age of `replacing`."""
        if awaiting is Awaiting.VICTIMS:
            rooms = self._after_victims(assignments)
        else:
            rooms = [KeptRoom(each, each.task.shape.footprint, "reserved") for each in assignments]
        for room in rooms:
            self._cluster.keep(room)
        rows = {each.task.key: each.row for each in assignments}
        serial = replacing.serial if replacing else next(self._serials)
        victims = victims or (replacing.victims if replacing else ())
        self.by_job[job] = Nomination(awaiting, rooms, rows, serial, until, lenders, victims)
        self._cluster.changes.jobs[job] = None

    def cancel(self, job: Job) -> Nomination | None:
        nomination = self.by_job.pop(job, None)
        if nomination:
            for room in nomination.kept:
                self._cluster.release(room)
            self._cluster.changes.jobs[job] = None
        return nomination

    def _after_victims(self, assignments: Sequence[Assignment]) -> list[KeptRoom]:
        wanted: dict[int, Resources] = {}
        for task, row, _ in assignments:
            add(wanted.setdefault(row, {}), task.shape.footprint)
        kept = self._cluster.kept_on_nodes
        last = {row: kept.last_awaited(row, amounts) for row, amounts in wanted.items()}
        return [
            KeptRoom(each, each.task.shape.footprint, "pipelined", last[each.row])
            for each in assignments
        ]
