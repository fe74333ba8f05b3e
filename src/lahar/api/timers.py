"""Things to do at a given time."""

import heapq
import itertools
from collections.abc import Callable, Hashable


class Timers:
    """One timer for each key; setting it again replaces it."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, Hashable]] = []
        self._due: dict[Hashable, tuple[float, int, Callable[[], object]]] = {}
        self._serials = itertools.count()

    def set(self, key: Hashable, when: float, action: Callable[[], object]) -> None:
        serial = next(self._serials)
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

    def next(self) -> float | None:
        while self._heap:
            when, serial, key = self._heap[0]
            if key in self._due and self._due[key][1] == serial:
                return when
            heapq.heappop(self._heap)
        return None

    def fire(self, now: float) -> None:
        while (when := self.next()) is not None and when <= now:
            self._due.pop(heapq.heappop(self._heap)[2])[2]()
