"""Running pods as candidates in a hold's search for room, priced by when they will end."""

from collections.abc import Collection, Hashable, Sequence
from weakref import WeakKeyDictionary

from lahar.api.quantity import Resources
from lahar.cluster.model.shape import Shape
from lahar.cluster.model.task import FOREVER, NOWHERE, Assignment, State, Task
from lahar.cluster.state import Cluster
from lahar.scheduler.binding.nominations import Nominations
from lahar.scheduler.rules.queue_limits import dominant_share
from lahar.scheduler.search.demand import Demand
from lahar.scheduler.search.node_candidates import Candidates, Price
from lahar.scheduler.search.session import Session

_REMEMBERED_SHAPES = 64
_UNSTARTED = 1000


class ExpectedEnds(Candidates):
    evicts = False
    limited_by_share = True

    def __init__(
        self, cluster: Cluster, given_up: Collection[Task] = (), *, predicts: bool
    ) -> None:
        """The pods in `given_up` are taken never to end."""
        super().__init__(cluster)
        self.predicts = predicts
        self.expected_starts: dict[str, float] = {}
        """By key, for the holders that are assumed to have started."""
        self._given_up = given_up
        self._sizes: WeakKeyDictionary[Shape, float] = WeakKeyDictionary()
        self.now = 0.0
        self._epoch = -1

    def advance(self, now: float) -> None:
        self.now = self.stale_before = now
        self.forget_old_nodes()

    def forget_old_nodes(self) -> None:
        if self._epoch != self.cluster.nodes.epoch or len(self.tables) > _REMEMBERED_SHAPES:
            self._epoch = self.cluster.nodes.epoch
            self.tables.clear()
            self._sizes.clear()

    def end(self, task: Task) -> float:
        """When the task is predicted to end, or else when its time limit does."""
        if self.predicts and task.state is not State.LEAVING:
            started, age = task.started, self.now - task.started
            if task.state is State.PENDING and task.job:
                started, age = self.expected_starts.get(task.job.key, started), 0
            # A hold waits for the last of several pods, which seldom ends by its median.
            end = started + self.cluster.predictor.of(task, age).upper_quartile
            if end < FOREVER:
                return max(end, self.now)
        return task.end(self.now)

    def includes(self, task: Task) -> bool:
        never_ends = task.is_service or task in self._given_up
        return not never_ends and not (task.job is self.claimant and task.state is State.PENDING)

    def unit(self, task: Task, taken: Collection[Task]) -> Sequence[Task] | None:
        """A gang cannot wait for its own members to end."""
        return None if task.job is self.claimant and task.state is not State.LEAVING else [task]

    def fingerprint(self, row: int) -> Hashable:
        tasks = self.cluster.tasks_on.get(row, ())
        facts = [(t, t.shape, t.state, t.started, self.end(t), self.includes(t)) for t in tasks]
        return frozenset(facts)

    def price(self, task: Task) -> Price:
        """The task's expected end. Among equal ends, fewer and smaller pods are cheaper, and pods
        that have not started cost most. Ties go to the oldest, so that a stream of new pods cannot
        keep moving a hold."""
        end = (self.end(task),)
        if task.state is State.PENDING:
            return Price(end, _UNSTARTED)
        if (size := self._sizes.get(task.shape)) is None:
            size = dominant_share(task.shape.request, self.cluster.nodes.total)
            self._sizes[task.shape] = size
        return Price(end, 1, 1, size, task.started)

    def quota(self, demand: Demand) -> Resources:
        return demand.quota


def assume_started(
    session: Session, awaited: list[Task], assignments: list[Assignment], start: float
) -> None:
    """In the transaction, remove `awaited` and start the gang, so later holds can wait for it."""
    txn = session.txn
    for task in awaited:
        if task.row != NOWHERE:
            txn.remove(task)
    for assignment in assignments:
        txn.assign(assignment.task, "started", start)
        txn.place(assignment)


def assume_nominated_started(session: Session, nominations: Nominations, now: float) -> None:
    """In the transaction, start the nominated jobs, so that a hold can wait for them to end."""
    for nomination in nominations.by_job.values():
        kept = [room for room in nomination.kept if session.cluster.is_kept(room)]
        for room in kept:
            session.txn.release(room)
        assume_started(session, [], [room.assignment for room in kept], now)
