"""Who may be asked to leave, at what price, and what each node would then cost to cure."""

import heapq
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from lahar.api.quantity import Resources
from lahar.cluster.nodes import NodeTable
from lahar.cluster.queues import Queue
from lahar.cluster.shape import Shape
from lahar.cluster.state import Cluster
from lahar.cluster.task import NOWHERE, Task
from lahar.scheduler.demand import Demand


class Price(NamedTuple):
    """Of one task."""

    top: tuple[float, ...]
    """A plan pays only its highest: the victim's priority, or for a hold its end."""
    weight: float
    seniority: float = 0
    work: float = 0
    tie: float = 0


class Cost(NamedTuple):
    """Of a set of tasks; compared field by field."""

    top: tuple[float, ...] = ()
    weight: float = 0
    victims: float = 0
    broken: float = 0
    """Gangs left below their minimum."""
    seniority: float = 0
    work: float = 0


class Offer(NamedTuple):
    cost: Cost
    slots: int
    """How many members would fit afterwards."""
    victims: list[Task]


class Candidates(ABC):
    thorough = True
    """Whether to spend effort on sparing victims. A hold evicts nobody, and is planned often."""
    heeds_share = False
    """Whether the claimant must end within its queue's fair share."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.offers: dict[Shape, dict[int, tuple[int, Offer | None]]] = {}
        """By row, with the node's `changed_at` at the time."""

    @abstractmethod
    def includes(self, task: Task) -> bool: ...

    @abstractmethod
    def price(self, task: Task) -> Price: ...

    def unit(self, task: Task, taken: Collection[Task]) -> Sequence[Task] | None:
        """The tasks that go if `task` does, now that `taken` are gone; None if it may not."""
        return [task]

    def may_stay(self, spared: Sequence[Task]) -> bool:
        """Whether victims that were just put back may stay while their job's others go."""
        return True

    def outdated(self, offer: Offer) -> bool:
        """Whether time alone has changed the prices in a remembered offer."""
        return False

    def quota(self, demand: Demand) -> Resources:
        return demand.amounts

    def on(self, row: int) -> list[Task]:
        return list(filter(self.includes, self.cluster.tasks_on.get(row, ())))

    def in_queue(self, top: Queue) -> Iterable[Task]:
        return (
            task
            for queue in top.subtree()
            for job in queue.jobs
            if job.ready or job.bound
            for task in (*job.tasks.values(), *job.expected.values())
            if task.row != NOWHERE and self.includes(task)
        )


def cost_of(candidates: Candidates, victims: Sequence[Task]) -> Cost:
    if not victims:
        return Cost()
    tops, weights, seniorities, works, _ = zip(*map(candidates.price, victims), strict=True)
    return Cost(max(tops), sum(weights), len(victims), 0, sum(seniorities), sum(works))


def offer_on(nodes: NodeTable, candidates: Candidates, shape: Shape, row: int) -> Offer | None:
    """The cheapest victims that free the resources for one pod; None if no victims would."""
    known = candidates.offers.setdefault(shape, {})
    changed_at = int(nodes.changed_at[row])
    made_at, offer = known.get(row, (-1, None))
    if made_at != changed_at or (offer and candidates.outdated(offer)):
        offer = _offer(nodes, candidates, shape, row)
        known[row] = (changed_at, offer)
    return offer


def _offer(nodes: NodeTable, candidates: Candidates, shape: Shape, row: int) -> Offer | None:
    free = {name: nodes.free_on(row, name) for name in shape.footprint}
    lacking = {name: n - free[name] for name, n in shape.footprint.items() if n > free[name]}
    if not lacking:
        return Offer(Cost(), 1, [])

    def worth(task: Task) -> float:
        return sum(min(task.shape.footprint.get(name, 0) / n, 1) for name, n in lacking.items())

    rated = [
        (candidates.price(task), value, index, task)
        for index, task in enumerate(candidates.on(row))
        if (value := worth(task))
    ]
    rated.sort()
    cheapest_first = [each[3] for each in rated]
    victims = _cover(cheapest_first, lacking)
    if victims is None:
        return None
    cost = cost_of(candidates, victims)
    if len(victims) > 1 and len({each[1] for each in rated}) > 1:
        # At no higher rank, a few large pods may be cheaper than many small ones.
        affordable = [each for each in rated if each[0].top <= cost.top]
        affordable.sort(key=lambda each: ((each[0].weight + 1e-9) / each[1], -each[1]))
        fewer = _cover([each[3] for each in affordable], lacking)
        if fewer and cost_of(candidates, fewer) < cost:
            victims, cost = fewer, cost_of(candidates, fewer)
    slots = min(
        (free[name] + sum(task.shape.footprint.get(name, 0) for task in victims)) // n
        for name, n in shape.footprint.items()
    )
    return Offer(cost, slots, victims)


def _cover(tasks: list[Task], lacking: Resources) -> list[Task] | None:
    """The shortest run of `tasks` that frees what is lacking, less those it can do without."""
    left = dict(lacking)
    chosen = []
    for task in tasks:
        chosen.append(task)
        for name in left:
            left[name] -= task.shape.footprint.get(name, 0)
        if max(left.values()) <= 0:
            break
    else:
        return None
    for task in chosen[-2::-1]:
        size = task.shape.footprint
        if all(n + size.get(name, 0) <= 0 for name, n in left.items()):
            chosen.remove(task)
            left = {name: n + size.get(name, 0) for name, n in left.items()}
    return chosen


class Offers:
    """The nodes for one kind of task, cheapest to cure first."""

    def __init__(self, cluster: Cluster, candidates: Candidates, floor: tuple[float, ...]) -> None:
        self._nodes = cluster.nodes
        self._candidates = candidates
        self._floor = floor
        self._heap: list[tuple[Cost, int, int, int, Offer]] = []
        self._latest: dict[int, int] = {}
        self.stale: set[int] = set()

    def rank(self, offer: Offer, left: int) -> Cost:
        """Its cost for each member of the gang that it would seat."""
        seats, (top, weight, count, broken, seniority, work) = min(offer.slots, left), offer.cost
        if seats <= 1 and top >= self._floor:
            return offer.cost
        seats = max(seats, 1)
        top = max(top, self._floor)
        return Cost(
            top, weight / seats, count / seats, broken / seats, seniority / seats, work / seats
        )

    def update(self, task: Task, rows: Iterable[int], left: int) -> None:
        for row in rows:
            if offer := offer_on(self._nodes, self._candidates, task.shape, row):
                self.push(row, offer, left)
            else:
                self._latest[row] = self._latest.get(row, 0) + 1

    def refresh(self, task: Task, left: int) -> None:
        self.update(task, sorted(self.stale & self._latest.keys()), left)
        self.stale.clear()

    def push(self, row: int, offer: Offer, left: int) -> None:
        version = self._latest[row] = self._latest.get(row, 0) + 1
        entry = (self.rank(offer, left), int(self._nodes.rank[row]), version, row, offer)
        heapq.heappush(self._heap, entry)

    def cheapest(self) -> Cost | None:
        heap = self._heap
        while heap and heap[0][2] != self._latest[heap[0][3]]:
            heapq.heappop(heap)
        return heap[0][0] if heap else None

    def pop(self) -> tuple[int, Offer]:
        return heapq.heappop(self._heap)[3:]
