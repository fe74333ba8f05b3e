"""Orders waiting jobs: the best queue's best job goes first."""

import heapq
from collections.abc import Callable
from typing import NamedTuple

from lahar.cluster.model.job import Job
from lahar.cluster.model.queues import Queue
from lahar.scheduler.queueing.equivalence import EquivalenceClass, JobKey

QueueKey = list[tuple[float, ...]]
_Listing = tuple[tuple[QueueKey, JobKey] | tuple[()], str, int, Queue]


class Entry(NamedTuple):
    """A job that is due an attempt, for as long as its class keeps the generation."""

    key: JobKey
    generation: int
    equivalents: EquivalenceClass
    job: Job


class QueueOrder:
    """The plugins' keys for queues, and a count of the moments at which any may have fallen."""

    def __init__(self, key: Callable[[Queue], QueueKey]) -> None:
        self.key = key
        self.use_fell = 0
        self.queues_edited = 0


class JobHeap:
    """Keys of queues are asked for lazily. While jobs are only placed a queue can only fall behind,
    so the first queue is right once it has been asked again. When use falls, only the queues whose
    keys have a positive part can move up."""

    def __init__(self, queues: QueueOrder) -> None:
        self._queues = queues
        self._entries: dict[Queue, list[Entry]] = {}
        self._heap: list[_Listing] = []
        self._listings: dict[Queue, _Listing] = {}
        self._may_move_up: dict[Queue, None] = {}
        self._seen = (queues.use_fell, queues.queues_edited)
        self._serial = 0

    def add(self, entry: Entry) -> None:
        queue = entry.equivalents.queue
        entries = self._entries.setdefault(queue, [])
        if self._listings and (not entries or entry.key < entries[0].key):
            self._list(queue, ())
        heapq.heappush(entries, entry)

    def first(self) -> Entry | None:
        if len(self._entries) <= 1:
            if self._listings:
                self._heap, self._listings, self._may_move_up = [], {}, {}
            entry = next(map(first_valid, self._entries.values()), None)
            if entry is None:
                self._entries.clear()
            return entry
        self._ask_again()
        while self._heap:
            listing = self._heap[0]
            queue = listing[-1]
            if self._listings.get(queue) is not listing:
                heapq.heappop(self._heap)
            elif (entry := first_valid(self._entries[queue])) is None:
                del self._entries[queue], self._listings[queue]
                self._may_move_up.pop(queue, None)
            elif (key := (self._queues.key(queue), entry.key)) == listing[0]:
                return entry
            else:
                self._list(queue, key)
        return None

    def _ask_again(self) -> None:
        seen, self._seen = self._seen, (self._queues.use_fell, self._queues.queues_edited)
        if (
            not self._listings
            or seen[1] != self._seen[1]
            or len(self._heap) > 4 * len(self._entries)
        ):
            self._heap, self._may_move_up = [], dict.fromkeys(self._entries)
        elif seen == self._seen:
            return
        stale, self._may_move_up = self._may_move_up, {}
        for queue in stale:
            self._list(queue, ())

    def _list(self, queue: Queue, key: tuple[QueueKey, JobKey] | tuple[()]) -> None:
        """An empty key goes first, which has the queue asked for its real one."""
        self._serial += 1
        listing = self._listings[queue] = (key, queue.name, self._serial, queue)
        heapq.heappush(self._heap, listing)
        if key and any(value > 0 for part in key[0] for value in part):
            self._may_move_up[queue] = None


def first_valid(entries: list[Entry]) -> Entry | None:
    while entries and entries[0].generation != entries[0].equivalents.generation:
        heapq.heappop(entries)
    return entries[0] if entries else None
