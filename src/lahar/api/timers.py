"""A heap of timers. It reads no clock: its owner passes the time in."""

import heapq
import itertools
from collections.abc import Callable, Hashable

_HEAD_START = 1 << 60


class Timers:
    """At most one timer for each key. Those with equal times fire in the order they were set."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, Hashable]] = []
        self._due: dict[Hashable, tuple[float, int, Callable[[], object]]] = {}
        self._serials = itertools.count()

    def set(
        self, key: Hashable, when: float, action: Callable[[], object], *, early: bool = False
    ) -> None:
        """Set or replace the timer for `key`. An `early` one fires before others of its time."""
        serial = next(self._serials) - _HEAD_START * early
        self._due[key] = (when, serial, action)
        heapq.heappush(self._heap, (when, serial, key))
        if len(self._heap) > 2 * len(self._due) + 64:
            self._heap = sorted((at, serial, key) for key, (at, serial, _) in self._due.items())

    def cancel(self, key: Hashable) -> None:
        self._due.pop(key, None)

    def cancel_all(self, *kinds: str) -> None:
        """Cancel the timers whose keys are tuples that start with one of `kinds`."""
        for key in [key for key in self._due if isinstance(key, tuple) and key[0] in kinds]:
            del self._due[key]

    def __contains__(self, key: Hashable) -> bool:
        return key in self._due

    def time_of(self, key: Hashable) -> float | None:
        """Return when the timer for `key` fires, or None if it is not set."""
        timer = self._due.get(key)
        return timer[0] if timer else None

    def next(self) -> float | None:
        """Return when the first timer fires, or None if none is set."""
        if not self._due:
            self._heap.clear()
        while self._heap:
            when, serial, key = self._heap[0]
            if key in self._due and self._due[key][1] == serial:
                return when
            heapq.heappop(self._heap)
        return None

    def fire(self, now: float) -> None:
        """Fire every timer that is due by `now`, including those that the actions set."""
        while self._heap and self._heap[0][0] <= now:
            _, serial, key = heapq.heappop(self._heap)
            if (timer := self._due.get(key)) and timer[1] == serial:
                self._due.pop(key)[2]()

    def fire_once(self, now: float) -> bool:
        """Fire the timers that are due, but not those they set. Return True if any was due."""
        if not self._heap or self._heap[0][0] > now:
            return False
        due = []
        while self._heap and self._heap[0][0] <= now:
            due.append(heapq.heappop(self._heap))
        for _, serial, key in due:
            if (timer := self._due.get(key)) and timer[1] == serial:
                self._due.pop(key)[2]()
        return True
