"""The waiting jobs, and whose turn it is.

Jobs that want the same in the same queue share a lane. When the first is turned away, so would the
rest be, and the lane sleeps until a change that could help it.
"""

import heapq
import itertools
from bisect import bisect_left
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field

from lahar.cluster.model.job import Job
from lahar.cluster.model.queues import Queue
from lahar.cluster.model.task import FOREVER
from lahar.scheduler.framework.policy import Policy
from lahar.scheduler.framework.wait import Trigger, Triggers, Wait

Key = tuple[float, ...]


@dataclass(slots=True, eq=False)
class Lane:
    signature: Hashable
    queue: Queue
    urgent: bool
    """It has room kept, or half a gang bound, and goes before every queue."""
    keys: list[Key] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)
    limits: list[float] = field(default_factory=list)
    """The time limits, which are all that tells its jobs apart."""
    wait: Wait | None = None
    """How its last turn ended."""
    triggers: Triggers = Trigger.NONE
    ticket: int = 0
    """Names its one valid entry among the turns; 0 while it sleeps."""
    possible: bool | None = None
    """Whether an empty cluster would take its jobs, once that is known."""
    may_hold: bool = False
    lent: bool = False
    """Whether its turn is one that may go beyond its queue's share."""


_Turn = tuple[Key, int, Lane, Job]


class Line:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self.lanes: dict[Hashable, Lane] = {}
        self.places: dict[Job, tuple[Lane, Key]] = {}
        self.happened = Trigger.NONE
        """Changes for which sleeping lanes have yet to be woken."""
        self._sleeping: dict[Triggers, dict[Lane, None]] = {}
        self._tickets = itertools.count(1)
        self._urgent: list[_Turn] = []
        # Jobs within their queue's share go first; the second round lends out what is left.
        self._rounds = (_Round(policy), _Round(policy))

    def enter(self, job: Job, signature: Hashable, *, urgent: bool) -> Lane:
        """Put a job in its place, and give its lane a turn if that is a new one."""
        key = self._policy.job_key(job)
        limit = min([tasks[0].limit for tasks in job.pending.values()], default=FOREVER)
        if job in self.places:
            lane, old_key = self.places[job]
            if lane.signature == signature and old_key == key:
                if lane.limits[bisect_left(lane.keys, key)] == limit:
                    return lane
            self.leave(job)
        if signature not in self.lanes:
            assert job.queue is not None
            self.lanes[signature] = Lane(signature, job.queue, urgent)
        lane = self.lanes[signature]
        index = bisect_left(lane.keys, key)
        lane.keys.insert(index, key)
        lane.jobs.insert(index, job)
        lane.limits.insert(index, limit)
        self.places[job] = (lane, key)
        if index == 0 or not lane.ticket:
            self.wake_lane(lane)
        return lane

    def leave(self, job: Job) -> None:
        if job not in self.places:
            return
        lane, key = self.places.pop(job)
        index = bisect_left(lane.keys, key)
        del lane.keys[index], lane.jobs[index], lane.limits[index]
        if not lane.jobs:
            self._rouse(lane)
            lane.ticket = 0
            del self.lanes[lane.signature]
        elif lane.ticket or index == 0:
            self.wake_lane(lane)

    def wake(self, trigger: Triggers) -> None:
        for triggers, lanes in self._sleeping.items():
            if lanes and triggers & trigger:
                for lane in list(lanes):
                    self.wake_lane(lane)

    def wake_for(self, idle: Callable[[str], int]) -> None:
        """Wake the lanes that lack idle room, if `idle` is enough for one of their pods."""
        for triggers, lanes in self._sleeping.items():
            for lane in list(lanes) if triggers & Trigger.IDLE else ():
                for task_class in lane.jobs[0].pending:
                    for resource, value in task_class.shape.request.items():
                        if idle(resource) < value:
                            break
                    else:
                        self.wake_lane(lane)
                        break

    def wake_job(self, job: Job) -> None:
        if job in self.places:
            self.wake_lane(self.places[job][0])

    def wake_lane(self, lane: Lane) -> None:
        self._rouse(lane)
        self._offer(lane, 0, lent=False)

    def sleep(self, lane: Lane, triggers: Triggers) -> None:
        self._rouse(lane)
        lane.ticket, lane.triggers = 0, triggers
        self._sleeping.setdefault(triggers, {})[lane] = None

    def defer(self, job: Job) -> None:
        lane, key = self.places[job]
        self._offer(lane, bisect_left(lane.keys, key), lent=True)

    def pass_on(self, job: Job, gap: float, holders: Collection[Job], *, lent: bool) -> bool:
        """After a job that holds kept out, give the turn to the next of its lane that they might
        not: one whose time limit is within `gap`, or a holder. Returns whether there is one."""
        lane, key = self.places[job]
        if not gap and not any(self.places[each][0] is lane for each in holders):
            return False
        for index in range(bisect_left(lane.keys, key) + 1, len(lane.jobs)):
            if lane.limits[index] <= gap or lane.jobs[index] in holders:
                self._offer(lane, index, lent=lent)
                return True
        return False

    def next(self) -> tuple[Job, bool] | None:
        """Whose turn it is, and whether it is in the round that lends room beyond shares."""
        if turn := _peek(self._urgent):
            return turn[3], turn[2].lent
        for lent, turns in enumerate(self._rounds):
            if job := turns.next():
                return job, bool(lent)
        return None

    def reorder_queues(self) -> None:
        for turns in self._rounds:
            turns.reorder()

    def _rouse(self, lane: Lane) -> None:
        self._sleeping.get(lane.triggers, {}).pop(lane, None)

    def _offer(self, lane: Lane, index: int, *, lent: bool) -> None:
        lane.ticket, lane.lent = next(self._tickets), lent
        turn = (lane.keys[index], lane.ticket, lane, lane.jobs[index])
        if lane.urgent:
            heapq.heappush(self._urgent, turn)
        else:
            self._rounds[lent].add(turn)


class _Round:
    """The best queue's best job. A turn stays due until its lane gets another ticket or sleeps."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._turns: dict[Queue, list[_Turn]] = {}
        self._order: list[tuple[object, str, Queue]] | None = None

    def add(self, turn: _Turn) -> None:
        queue = turn[2].queue
        turns = self._turns.setdefault(queue, [])
        if self._order is not None and (not turns or turn[0] < turns[0][0]):
            # The queue may have moved up; an entry with no key has it asked again.
            heapq.heappush(self._order, ((), queue.name, queue))
        heapq.heappush(turns, turn)

    def reorder(self) -> None:
        self._order = None

    def next(self) -> Job | None:
        if len(self._turns) <= 1:
            turn = next(map(_peek, self._turns.values()), None)
            if turn is None:
                self._turns.clear()
            self._order = None
            return turn[3] if turn else None
        if self._order is None:
            self._order = [((), queue.name, queue) for queue in self._turns]
            heapq.heapify(self._order)
        # Within a cycle a queue only falls behind, so only the first needs asking again.
        order = self._order
        while order:
            known, name, queue = order[0]
            turn = _peek(self._turns.get(queue, []))
            if turn is None or order[1:2] == order[:1] or order[2:3] == order[:1]:
                heapq.heappop(order)
                if turn is None:
                    self._turns.pop(queue, None)
            elif (key := (self._policy.queue_key(queue), turn[0])) == known:
                return turn[3]
            else:
                heapq.heapreplace(order, (key, name, queue))
        return None


def _peek(turns: list[_Turn]) -> _Turn | None:
    while turns and turns[0][1] != turns[0][2].ticket:
        heapq.heappop(turns)
    return turns[0] if turns else None
