"""Filters and scores all nodes for one task, as kube-scheduler's Filter and Score phases do."""

import heapq
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce

import numpy as np

from lahar.api.quantity import PODS
from lahar.cluster.model.inventory import Grants
from lahar.cluster.model.queues import Queue
from lahar.cluster.model.shape import Shape
from lahar.cluster.model.task import Assignment, Task
from lahar.cluster.nodes.arrays import Amounts, Mask, Rows, Scores, any_of, bits_of
from lahar.cluster.state import Cluster
from lahar.scheduler.framework.allocator import allocators_of
from lahar.scheduler.framework.load import Load
from lahar.scheduler.framework.policy import Policy
from lahar.scheduler.framework.verdict import Rejection, Verdict

_CACHED_SHAPES = 512
_CACHED_CELLS = 2**22
"""Shapes times nodes. A small cluster caches more shapes than `_CACHED_SHAPES`, up to 4,096."""
_LARGEST_BATCH = 64
# Breaks ties by node name: smaller than any real difference, larger than rounding errors.
_TIE = 1e-9


@dataclass(slots=True)
class _Scored:
    """What depends on each node alone, as of a `NodeTable.clock`."""

    has_room: Mask
    scores: Scores
    """Minus infinity where it has no room."""
    clock: int


@dataclass(slots=True)
class _Cached:
    """What is cached about one shape in one queue."""

    possible: Mask
    pool: int | None = None
    room_when_empty: int | None = None
    roomy: int | None = None
    """A row that had room for it when last looked at, and likely still has."""
    scored: _Scored | None = None


class Fit:
    def __init__(self, cluster: Cluster, policy: Policy) -> None:
        self._cluster = cluster
        self._nodes = cluster.nodes
        self._policy = policy
        self._cache: dict[Shape | tuple[Shape, Queue | None], _Cached] = {}
        self._epoch = -1
        self._ties: Scores = np.zeros(0)
        self._preferred: dict[tuple[str, int], Grants] = {}

    def possible(self, task: Task) -> Mask:
        """The nodes that could take it if they were empty. Do not change the result."""
        return self._cached(task).possible

    def pool(self, task: Task) -> int:
        """`possible` as a set of bits, to compare and to use as a key."""
        known = self._cached(task)
        if known.pool is None:
            known.pool = bits_of(known.possible)
        return known.pool

    def room_when_empty(self, task: Task) -> int:
        """At most how many such tasks an empty cluster would take."""
        known = self._cached(task)
        if known.room_when_empty is None:
            known.room_when_empty = int(self.slots(task, self._nodes.allocatable).sum())
        return known.room_when_empty

    def slots(self, task: Task, room: Mapping[str, Amounts]) -> Amounts:
        """At most how many such tasks each node's `room` would take."""
        slots = room[PODS] * self.possible(task)
        for resource, value in task.shape.request.items():
            np.minimum(slots, room[resource] // value, out=slots)
        if task.shape.requests and room is self._nodes.free:
            for each in allocators_of(task):
                if (limit := each.slots(task)) is not None:
                    np.minimum(slots, limit, out=slots)
        return np.maximum(slots, 0, out=slots)

    def nodes_with_room(self, task: Task, room: Mapping[str, Amounts]) -> Mask:
        """The nodes whose `room` would take one such task."""
        roomy = self._cached(task).possible
        # An overcommitted resource counts only against pods that ask for it.
        for resource, value in task.shape.footprint.items():
            roomy = roomy & (room[resource] >= value)
        return roomy

    def has_node_with_room(self, task: Task, room: Mapping[str, Amounts]) -> bool:
        known = self._cached(task)
        if known.roomy is not None:
            for resource, value in task.shape.footprint.items():
                if room[resource].item(known.roomy) < value:
                    break
            else:
                return True
        roomy = self.nodes_with_room(task, room).nonzero()[0]
        known.roomy = roomy.item(-1) if len(roomy) else None
        return known.roomy is not None

    def conflicts(self, task: Task) -> list[Rejection]:
        """The rejections of the filters and allocators now. Resources are not checked here."""
        conflicts: list[Rejection] = []
        for each in self._policy.filters:
            conflicts += each.filter(task)
        for allocator in allocators_of(task):
            conflicts += allocator.filter(task)
        return conflicts

    def rejections(self, task: Task) -> Iterator[Rejection]:
        """Every rejection of the task, resources included, for explanations."""
        yield from self._restrictions(task)
        nodes = self._nodes
        for resource, value in task.shape.footprint.items():
            short = (nodes.free[resource] < value) & (nodes.allocatable[resource] >= value)
            yield Rejection(short, Verdict.BUSY, _lack_of(resource))
        yield from self.conflicts(task)

    def verdicts(self, task: Task) -> Amounts:
        verdicts = np.where(self._nodes.present, Verdict.FITS, Verdict.NEVER)
        for rejection in self.rejections(task):
            np.maximum(verdicts, rejection.nodes * int(rejection.verdict), out=verdicts)
        return verdicts

    def fits_on(self, task: Task, row: int) -> bool:
        for resource, value in task.shape.footprint.items():
            if self._nodes.free_on(row, resource) < value:
                return False
        possible = self.possible(task)[row]
        return bool(possible) and not any(each.nodes[row] for each in self.conflicts(task))

    def assignment(self, task: Task, row: int) -> Assignment:
        """Have the allocators choose the task's grants on a node where it fits."""
        grants: Grants = ()
        for allocator in allocators_of(task):
            prefer = allocator.grant_in(self._preferred.get((task.key, row), ()))
            if (grant := allocator.choose(task, row, grants, prefer)) is not None:
                grants += ((allocator, grant),)
        return Assignment(task, row, grants)

    @contextmanager
    def preferring(self, kept: Iterable[Assignment]) -> Iterator[None]:
        """In this block, a pod that goes to the node kept for it gets the same grants if it can."""
        self._preferred = {(task.key, row): grants for task, row, grants in kept if grants}
        try:
            yield
        finally:
            self._preferred = {}

    def scores(self, task: Task, within: Mask | None) -> tuple[Scores | None, bool]:
        """Each node's score, minus infinity where it does not fit; None if that is everywhere.

        The flag is True if placing the task affects only that node's room and score, so that
        equal tasks can be placed as a batch. Do not change the scores, or keep them.
        """
        scored = self._scored(task)
        total, fits = scored.scores, scored.has_room
        if within is not None:
            fits = fits & within
        conflicts = self.conflicts(task)
        for rejection in conflicts:
            fits = fits & ~rejection.nodes
        if not any_of(fits):
            return None, not conflicts
        local = not conflicts
        for each in self._policy.scores:
            if (scores := each.score(task, fits)) is not None:
                total, local = total + scores, False
        return total if local and within is None else np.where(fits, total, -np.inf), local

    def choose(self, task: Task, count: int, within: Mask | None) -> list[int]:
        """The best rows for up to `count` such tasks. It is empty only if none fits."""
        scores, local = self.scores(task, within)
        if scores is None:
            return []
        if count == 1 or not local:
            return [int(scores.argmax())]
        return self._batch(task.shape, scores, min(count, _LARGEST_BATCH))

    def _batch(self, shape: Shape, scores: Scores, count: int) -> list[int]:
        """Choose the nodes that placing the pods one at a time would. Only the `count` best nodes
        can be chosen, so each of them is scored for every number of added pods in one call."""
        rows = scores.argpartition(max(len(scores) - count, 0))[-count:]
        rows = rows[scores[rows] > -np.inf]
        free = self._nodes.free
        slots = reduce(np.minimum, [free[name][rows] // n for name, n in shape.footprint.items()])
        depth = min(int(slots.max()), count)
        copies = np.arange(len(rows) * depth) % depth + 1
        load = Load(self._nodes, shape, rows.repeat(depth), copies)
        table = self._score(load).reshape(-1, depth).tolist()
        room, names = slots.tolist(), rows.tolist()
        best = [(-fills[0], index, 1) for index, fills in enumerate(table)]
        heapq.heapify(best)
        chosen: list[int] = []
        while best and len(chosen) < count:
            _, index, taken = heapq.heappop(best)
            chosen.append(names[index])
            if taken < min(room[index], depth):
                heapq.heappush(best, (-table[index][taken], index, taken + 1))
        return chosen

    def _scored(self, task: Task) -> _Scored:
        known, nodes = self._cached(task), self._nodes
        scored = known.scored
        if scored is None:
            has_room, scores = self._score_roomy(task.shape, known.possible.copy(), None)
            scored = known.scored = _Scored(has_room, scores, nodes.clock)
        elif scored.clock < nodes.clock:
            rows = (nodes.changed_at > scored.clock).nonzero()[0]
            fresh = self._score_roomy(task.shape, known.possible[rows], rows)
            scored.has_room[rows], scored.scores[rows] = fresh
            scored.clock = nodes.clock
        return scored

    def _score_roomy(self, shape: Shape, among: Mask, rows: Rows | None) -> tuple[Mask, Scores]:
        """Narrow `among`, a mask over `rows`, to the nodes with free room, and score those."""
        load = Load(self._nodes, shape, rows, 1)
        for resource, value in shape.footprint.items():
            among &= load.free(resource) >= value
        roomy = np.count_nonzero(among)
        scores = self._score(load) if roomy else np.empty(len(among))
        if roomy < len(among):
            scores[~among] = -np.inf
        return among, scores

    def _score(self, load: Load) -> Scores:
        total = self._ties[load.rows]
        for each in self._policy.load_scores:
            if (scores := each.score_load(load)) is not None:
                total += scores
        return total

    def _restrictions(self, task: Task) -> Iterator[Rejection]:
        for resource, value in task.shape.footprint.items():
            too_small = self._nodes.allocatable[resource] < value
            yield Rejection(too_small, Verdict.NEVER, f"{_lack_of(resource)} even when empty")
        for each in self._policy.restrictions:
            yield from each.restrict(task)
        for allocator in allocators_of(task):
            yield from allocator.restrict(task)

    def _cached(self, task: Task) -> _Cached:
        epoch = self._nodes.epoch + self._cluster.queues.epoch
        if epoch != self._epoch:
            self._cache.clear()
            self._epoch, self._ties = epoch, self._nodes.rank.astype(np.float64) * -_TIE
        shape = task.shape.common or task.shape
        key = (shape, task.job.queue) if self._policy.restricts_by_queue and task.job else shape
        if known := self._cache.get(key):
            return known
        possible = self._nodes.present.copy()
        for rejection in self._restrictions(task):
            possible &= ~rejection.nodes
        if len(self._cache) >= max(_CACHED_SHAPES, _CACHED_CELLS // max(len(possible), 1024)):
            del self._cache[next(iter(self._cache))]
        known = self._cache[key] = _Cached(possible)
        return known


def _lack_of(resource: str) -> str:
    return "too many pods" if resource == PODS else f"insufficient {resource}"
