"""Room that is kept for one job against every other, because the job is about to start."""

from dataclasses import dataclass
from enum import Enum

from lahar.cluster.model.job import Job
from lahar.cluster.model.task import Assignment
from lahar.cluster.state import Claim, Cluster


class Awaiting(Enum):
    PODS = "its pods are being created"
    VICTIMS = "pods are leaving"
    RETRY = "a refused bind will be tried again"


@dataclass(slots=True)
class Nomination:
    awaiting: Awaiting
    claims: list[Claim]
    rows: dict[str, int]
    """By pod key."""
    lenders: tuple[str, ...]
    until: float


class Nominations:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.by_job: dict[Job, Nomination] = {}

    def make(
        self,
        job: Job,
        assignments: list[Assignment],
        awaiting: Awaiting,
        until: float,
        lenders: tuple[str, ...] = (),
    ) -> None:
        """Keep `spots` for the job. It gets a turn at `until` at the latest."""
        self.cancel(job)
        claims = [
            Claim(
                assignment,
                assignment.task.shape.footprint,
                "claimed" if awaiting is Awaiting.VICTIMS else "reserved",
            )
            for assignment in assignments
        ]
        for claim in claims:
            self._cluster.claim(claim)
        rows = {assignment.task.key: assignment.row for assignment in assignments}
        self.by_job[job] = Nomination(awaiting, claims, rows, lenders, until)
        self._cluster.changes.jobs[job] = None

    def cancel(self, job: Job) -> Nomination | None:
        nomination = self.by_job.pop(job, None)
        if nomination:
            for claim in nomination.claims:
                self._cluster.release(claim)
            self._cluster.changes.jobs[job] = None
        return nomination
