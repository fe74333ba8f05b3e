"""Room that is kept for one job against every other, because the job is about to start."""

from dataclasses import dataclass
from enum import Enum

from lahar.cluster.job import Job
from lahar.cluster.state import Claim, Cluster
from lahar.cluster.task import Spot


class Awaiting(Enum):
    PODS = "its pods are being created"
    VICTIMS = "pods are leaving"
    RETRY = "a refused bind will be tried again"


@dataclass(slots=True)
class Reservation:
    awaiting: Awaiting
    claims: list[Claim]
    rows: dict[str, int]
    """By pod key."""
    lenders: tuple[str, ...]
    until: float


class Reservations:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.by_job: dict[Job, Reservation] = {}

    def make(
        self,
        job: Job,
        spots: list[Spot],
        awaiting: Awaiting,
        until: float,
        lenders: tuple[str, ...] = (),
    ) -> None:
        """Keep `spots` for the job. It gets a turn at `until` at the latest."""
        self.cancel(job)
        claims = [
            Claim(
                spot,
                spot.task.shape.footprint,
                "claimed" if awaiting is Awaiting.VICTIMS else "reserved",
            )
            for spot in spots
        ]
        for claim in claims:
            self._cluster.claim(claim)
        rows = {spot.task.key: spot.row for spot in spots}
        self.by_job[job] = Reservation(awaiting, claims, rows, lenders, until)
        self._cluster.changes.jobs[job] = None

    def cancel(self, job: Job) -> Reservation | None:
        reservation = self.by_job.pop(job, None)
        if reservation:
            for claim in reservation.claims:
                self._cluster.release(claim)
            self._cluster.changes.jobs[job] = None
        return reservation
