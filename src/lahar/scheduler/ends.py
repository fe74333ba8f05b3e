"""Running pods as candidates for a hold: they leave by themselves, and their price is the wait."""

from collections.abc import Collection, Sequence

from lahar.api.quantity import Resources
from lahar.cluster.state import Cluster
from lahar.cluster.task import NOWHERE, Spot, State, Task
from lahar.scheduler.demand import Demand
from lahar.scheduler.offers import Candidates, Price
from lahar.scheduler.quota import dominant_share
from lahar.scheduler.reservations import Reservations
from lahar.scheduler.room import Plan
from lahar.scheduler.session import Session

_REMEMBERED_SHAPES = 64
_UNSTARTED = 1000


class Ends(Candidates):
    thorough = False
    heeds_share = True

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.now = 0.0
        self._epoch = -1

    def advance(self, now: float) -> None:
        self.now = self.lapsed_before = now
        if self._epoch != self.cluster.nodes.epoch or len(self.tables) > _REMEMBERED_SHAPES:
            self._epoch = self.cluster.nodes.epoch
            self.tables.clear()

    def includes(self, task: Task) -> bool:
        return not task.endless and not (task.job is self.claimant and task.state is State.PENDING)

    def unit(self, task: Task, taken: Collection[Task]) -> Sequence[Task] | None:
        """A gang cannot wait for its own members to end."""
        return None if task.job is self.claimant and task.state is not State.LEAVING else [task]

    def price(self, task: Task) -> Price:
        """Where no end is known, the fewer and smaller the awaited pods the better, and those
        that have yet to start are the last resort. Ties go to the oldest, so that a stream of new
        pods cannot keep moving a hold."""
        end = (task.end(self.now),)
        if task.state is State.PENDING:
            return Price(end, _UNSTARTED)
        size = dominant_share(task.shape.request, self.cluster.nodes.total)
        return Price(end, 1, seniority=size, work=task.started)

    def quota(self, demand: Demand) -> Resources:
        return demand.quota

    def start(self, plan: Plan) -> float:
        return plan.cost.top[0] if plan.victims else self.now


def play_out(session: Session, awaited: list[Task], spots: list[Spot], start: float) -> None:
    """In the transaction, let `awaited` end and start the gang, so that it can be awaited too."""
    txn = session.txn
    for task in awaited:
        if task.row != NOWHERE:
            txn.remove(task)
    for spot in spots:
        txn.assign(spot.task, "started", start)
        txn.place(spot)


def start_reserved(session: Session, reservations: Reservations, now: float) -> None:
    """In the transaction, start the jobs that have room kept: they too will end."""
    for reservation in reservations.by_job.values():
        kept = [claim for claim in reservation.claims if session.cluster.is_kept(claim)]
        for claim in kept:
            session.txn.release(claim)
        play_out(session, [], [claim.spot for claim in kept], now)
