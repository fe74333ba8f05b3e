"""Which pods may be removed to make room, at what price, and what room on each node would cost."""

import heapq
import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from lahar.api.quantity import Resources
from lahar.cluster.model.job import Job
from lahar.cluster.model.queues import Queue
from lahar.cluster.model.shape import Shape
from lahar.cluster.model.task import NOWHERE, Task
from lahar.cluster.nodes.arrays import Mask, Rows, Scores
from lahar.cluster.state import Cluster
from lahar.scheduler.search.demand import Demand

_LONGEST_TOP = 3
_STATES_KEPT = 512


class Price(NamedTuple):
    """What removing one task costs."""

    top: tuple[float, ...]
    """The victim's priority, or for a hold its end time. A set of victims costs the maximum."""
    weight: float
    """Summed over the victims, like the fields below. For an eviction, from the job's priority."""
    pods: int = 1
    """The pod and those that are lost with it. `weight` and `work` include them too."""
    seniority: float = 0
    """The pod's own priority; for a hold, its size."""
    work: float = 0
    """The work that evicting it loses; for a hold, its start time."""
    tie: float = 0


class Cost(NamedTuple):
    """What removing a set of tasks costs. Costs are compared field by field."""

    top: tuple[float, ...] = ()
    weight: float = 0
    victims: float = 0
    broken: float = 0
    """Gangs left below their minimum."""
    seniority: float = 0
    work: float = 0
    tie: float = 0


class NodeCandidate(NamedTuple):
    """The victims that make room for a pod on one node."""

    cost: Cost
    slots: int
    """How many members would fit afterwards."""
    victims: list[Task]


class Candidates(ABC):
    """The pods that one search may remove."""

    evicts = True
    """False if they are only waited for. The search then does not minimise the set."""
    limited_by_share = False
    """Whether the claimant must end within its queue's fair share."""
    stale_before = -math.inf
    """Where prices are times, a node candidate whose `Cost.top` is before this is out of date."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.claimant: Job | None = None
        self.members: dict[Shape, int] = {}
        """By shape, how many gang members need room. If set, victims are chosen for all of them."""
        self.tables: dict[Shape, CandidateTable] = {}
        self.lost_with: dict[Task, Collection[Task]] = {}
        """For each task whose eviction takes other pods with it, all the pods that are lost."""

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

    def fingerprint(self, row: int) -> Hashable:
        """Equal whenever the node's candidates and their prices are; None if that is not known."""
        return None

    def table(self, shape: Shape) -> "CandidateTable":
        if shape not in self.tables:
            self.tables[shape] = CandidateTable(self, shape)
        return self.tables[shape]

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
            for task in (*job.tasks.values(), *job.placeholders.values())
            if task.row != NOWHERE and self.includes(task)
        )


def cost_of(candidates: Candidates, victims: Sequence[Task]) -> Cost:
    if not victims:
        return Cost()
    if candidates.lost_with and len(victims) > 1:
        victims = _not_lost_anyway(candidates, victims)
    tops, *sums = zip(*map(candidates.price, victims), strict=True)
    weight, pods, seniority, work, tie = map(sum, sums)
    return Cost(max(tops), weight, pods, 0, seniority, work, tie)


def _not_lost_anyway(candidates: Candidates, victims: Sequence[Task]) -> list[Task]:
    """The victims, less those that the price of another covers."""
    charged: list[Task] = []
    groups: dict[Job | None, list[Collection[Task]]] = {}
    for task in sorted(victims, key=lambda each: -candidates.price(each).pods):
        if not any(task in group for group in groups.get(task.job, ())):
            charged.append(task)
            if task in candidates.lost_with:
                groups.setdefault(task.job, []).append(candidates.lost_with[task])
    return charged


class CandidateTable:
    """Each node's candidate for one shape, worked out again only when the node has changed."""

    def __init__(self, candidates: Candidates, shape: Shape) -> None:
        self._nodes = candidates.cluster.nodes
        self._candidates = candidates
        self._shape = shape
        self._by_row: dict[int, NodeCandidate | None] = {}
        self._made_at = np.full(self._nodes.size, -1)
        self._known: dict[Hashable, NodeCandidate | None] = {}
        """Dry runs take a node through the same few states again and again."""
        self.figures = np.zeros((self._nodes.size, _LONGEST_TOP + len(Cost._fields)))
        """By row: the cost, field by field, then the slots, or 0 without a candidate."""

    def on(self, row: int) -> NodeCandidate | None:
        changed_at = self._nodes.changed_at[row]
        if self._made_at[row] != changed_at:
            self._made_at[row] = changed_at
            candidate = self._candidate(row)
            if candidate is self._by_row.get(row):
                return candidate
            self._by_row[row] = candidate
            if candidate is None:
                self.figures[row, -1] = 0
            else:
                self.figures[row] = (
                    *_padded(candidate.cost.top),
                    *candidate.cost[1:],
                    candidate.slots,
                )
        return self._by_row.get(row)

    def rows(self, among: Mask) -> Rows:
        """The rows that have a candidate, with their `figures` up to date."""
        top = self.figures[:, 0]
        self._made_at[(top < self._candidates.stale_before) & (top > -np.inf)] = -1
        for row in ((self._made_at != self._nodes.changed_at) & among).nonzero()[0].tolist():
            self.on(row)
        return (among & (self.figures[:, -1] > 0)).nonzero()[0]

    def tops(self, among: Mask) -> Scores:
        """By row, the first part of its candidate's `Cost.top`; NaN if it has none."""
        rows, tops = self.rows(among), np.full(len(among), np.nan)
        tops[rows] = self.figures[rows, 0]
        return tops

    def _candidate(self, row: int) -> NodeCandidate | None:
        free = {name: self._nodes.free_on(row, name) for name in self._shape.footprint}
        if (fingerprint := self._candidates.fingerprint(row)) is None:
            return _node_candidate(self._candidates, self._shape, row, free)
        key = (fingerprint, *free.values())
        if key not in self._known:
            if len(self._known) > _STATES_KEPT + len(self._by_row):
                self._known.clear()
            self._known[key] = _node_candidate(self._candidates, self._shape, row, free)
        return self._known[key]


def _padded(top: tuple[float, ...]) -> tuple[float, ...]:
    return top + (-math.inf,) * (_LONGEST_TOP - len(top))


def _node_candidate(
    candidates: Candidates, shape: Shape, row: int, free: Resources
) -> NodeCandidate | None:
    """The cheapest victims that free the resources for one pod, without asking the filters."""
    lacking = {name: n - free[name] for name, n in shape.footprint.items() if n > free[name]}
    if not lacking:
        return NodeCandidate(Cost(), 1, [])

    others = candidates.members.get(shape, 1) - 1
    sought = {name: n + others * shape.footprint[name] for name, n in lacking.items()}

    def worth(task: Task) -> float:
        return sum(min(task.shape.footprint.get(name, 0) / n, 1) for name, n in sought.items())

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
    if (others or len(victims) > 1) and len({each[1] for each in rated}) > 1:
        # Without raising `Cost.top`, a few large pods may be cheaper than many small ones.
        affordable = [each for each in rated if each[0].top <= cost.top]
        affordable.sort(
            key=lambda each: ((each[0].weight + 1e-9 * each[0].pods) / each[1], -each[1])
        )
        fewer = _cover([each[3] for each in affordable], lacking)
        if fewer and (others or cost_of(candidates, fewer) < cost):
            victims, cost = fewer, cost_of(candidates, fewer)
    slots = min(
        (free[name] + sum(task.shape.footprint.get(name, 0) for task in victims)) // n
        for name, n in shape.footprint.items()
    )
    return NodeCandidate(cost, max(slots, 1), victims)


def _cover(tasks: list[Task], lacking: Resources) -> list[Task] | None:
    """The shortest prefix of `tasks` that frees what is lacking, less those it can do without."""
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


class NodeCandidates:
    """The nodes for one shape of pod, ordered by the cost of making room on them.

    They are sorted once, as arrays. The heap has only the next node in that order, and the nodes
    whose candidates have changed since.
    """

    def __init__(
        self, candidates: Candidates, shape: Shape, among: Mask, left: int, floor: tuple[float, ...]
    ) -> None:
        self._nodes = candidates.cluster.nodes
        self._table = candidates.table(shape)
        self._among = among
        self._floor = floor
        self._heap: list[tuple[Cost, int, int, int, NodeCandidate]] = []
        self._versions: dict[int, int] = {}
        self._left = left
        self._sorted = iter(self._sort(self._table.rows(among)).tolist())
        self._next_sorted = NOWHERE
        self.stale: set[int] = set()
        """Rows that have changed since the last `refresh`."""

    def rank(self, candidate: NodeCandidate) -> Cost:
        """Its cost for each member of the gang that it makes room for."""
        members, cost = max(min(candidate.slots, self._left), 1), candidate.cost
        if members == 1 and cost.top >= self._floor:
            return cost
        return Cost(max(cost.top, self._floor), *(each / members for each in cost[1:]))

    def refresh(self, left: int) -> None:
        self._left = left
        for row in sorted(self.stale):
            if self._among[row]:
                self.push(row, self._table.on(row))
        self.stale.clear()

    def push(self, row: int, candidate: NodeCandidate | None) -> None:
        version = self._versions[row] = self._versions.get(row, 0) + 1
        if candidate:
            entry = (self.rank(candidate), int(self._nodes.rank[row]), version, row, candidate)
            heapq.heappush(self._heap, entry)

    def cheapest(self) -> Cost | None:
        if self._versions.get(self._next_sorted) != 1:
            self._next_sorted = next((r for r in self._sorted if r not in self._versions), NOWHERE)
            if self._next_sorted != NOWHERE:
                self.push(self._next_sorted, self._table.on(self._next_sorted))
        heap = self._heap
        while heap and heap[0][2] != self._versions[heap[0][3]]:
            heapq.heappop(heap)
        return heap[0][0] if heap else None

    def pop(self) -> tuple[int, NodeCandidate]:
        row, candidate = heapq.heappop(self._heap)[3:]
        self._versions[row] += 1
        return row, candidate

    def _sort(self, rows: Rows) -> Rows:
        figures = self._table.figures[rows].T
        tops, sums = figures[:_LONGEST_TOP], figures[_LONGEST_TOP:-1]
        if self._floor:
            below = [tuple(top) < _padded(self._floor) for top in tops.T.tolist()]
            tops[:, below] = np.array(_padded(self._floor))[:, None]
        if self._left > 1:
            sums /= np.minimum(figures[-1], self._left)
        keys = [key for key in figures[-2::-1] if len(rows) < 256 or key.min() < key.max()]
        return rows[np.lexsort((self._nodes.rank[rows], *keys))]
