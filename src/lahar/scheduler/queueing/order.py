"""Orders waiting jobs: the best queue's best job goes first."""

import heapq
from collections.abc import Callable
from typing import NamedTuple

from lahar.cluster.model.job import Job
from lahar.scheduler.framework.policy import Line
from lahar.scheduler.queueing.equivalence import EquivalenceClass, JobKey

QueueKey = list[tuple[float, ...]]
_QueueItem = tuple[QueueKey, JobKey, int, Line]


class Entry(NamedTuple):
    """A job in a heap. The entry is valid while `generation` equals that of its class."""

    key: JobKey
    generation: int
    equivalents: EquivalenceClass
    job: Job
    line: Line


class QueueOrder:
    """The sort key for queues, and counters that rise whenever some key may have decreased."""

    def __init__(self, key: Callable[[Line], QueueKey]) -> None:
        self.key = key
        self.usage_revision = 0
        """Rises when the usage of some queue may have fallen, which could move it up."""
        self.queues_edited = 0


class JobHeap:
    """Jobs ordered by the key of their line, which is mostly their queue, then by their own.

    Queue keys are recomputed lazily. Placing jobs only raises a key, so it is enough to recheck the
    queue at the top. When usage falls, only keys with a positive element can decrease.
    """

    def __init__(self, queues: QueueOrder) -> None:
        self._queues = queues
        self._entries: dict[Line, list[Entry]] = {}
        self._heap: list[_QueueItem] = []
        self._items: dict[Line, _QueueItem] = {}
        self._may_move_up: dict[Line, None] = {}
        self._seen = (queues.usage_revision, queues.queues_edited)
        self._serial = 0

    def add(self, entry: Entry) -> None:
        queue = entry.line
        entries = self._entries.setdefault(queue, [])
        if self._items and (not entries or entry.key < entries[0].key):
            heapq.heappush(self._heap, self._item(queue, [], ()))
        heapq.heappush(entries, entry)

    def first(self) -> Entry | None:
        if len(self._entries) <= 1:
            if self._items:
                self._heap, self._items, self._may_move_up = [], {}, {}
            for entries in self._entries.values():
                if entry := first_valid(entries):
                    return entry
            self._entries.clear()
            return None
        self._refresh_keys()
        while self._heap:
            item = self._heap[0]
            queue = item[-1]
            if self._items.get(queue) is not item:
                heapq.heappop(self._heap)
            elif (entry := first_valid(self._entries[queue])) is None:
                del self._entries[queue], self._items[queue]
                self._may_move_up.pop(queue, None)
            elif (key := self._queues.key(queue)) == item[0] and entry.key == item[1]:
                return entry
            else:
                heapq.heapreplace(self._heap, self._item(queue, key, entry.key))
        return None

    def _refresh_keys(self) -> None:
        seen, self._seen = self._seen, (self._queues.usage_revision, self._queues.queues_edited)
        if not self._items or seen[1] != self._seen[1] or len(self._heap) > 4 * len(self._entries):
            self._heap, self._may_move_up = [], dict.fromkeys(self._entries)
        elif seen == self._seen:
            return
        stale, self._may_move_up = self._may_move_up, {}
        for queue in stale:
            heapq.heappush(self._heap, self._item(queue, [], ()))

    def _item(self, queue: Line, key: QueueKey, job_key: JobKey) -> _QueueItem:
        """The queue's new item. Empty keys sort first, so that `first` computes the real ones."""
        self._serial += 1
        item = self._items[queue] = (key, job_key, self._serial, queue)
        for part in key:
            if part and max(part) > 0:
                self._may_move_up[queue] = None
        return item


def first_valid(entries: list[Entry]) -> Entry | None:
    while entries and entries[0].generation != entries[0].equivalents.generation:
        heapq.heappop(entries)
    return entries[0] if entries else None
