"""The virtual clock. It jumps from one timer to the next."""

import heapq
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

from lahar.api.meta import timestamp

_HEAD_START = 1 << 60


@dataclass(slots=True)
class Timer:
    action: Callable[[], None] | None

    def cancel(self) -> None:
        self.action = None


class Clock:
    """Times are Unix seconds. Timers of one instant fire in the order they were set."""

    def __init__(self, start: float) -> None:
        self.start = start
        self.now = start
        self.timestamp = timestamp(start)
        self._timers: list[tuple[float, int, Timer]] = []
        self._order = itertools.count()

    @property
    def elapsed(self) -> float:
        return self.now - self.start

    def advance(self, now: float) -> None:
        self.now = now
        self.timestamp = timestamp(now)

    def at(self, when: float, action: Callable[[], None], *, early: bool = False) -> Timer:
        """An `early` timer fires before the other timers of its instant."""
        timer, order = Timer(action), next(self._order)
        heapq.heappush(self._timers, (max(when, self.now), order - _HEAD_START * early, timer))
        return timer

    def soon(self, action: Callable[[], None]) -> Timer:
        """Run `action` in this instant, once whatever is under way has returned."""
        return self.at(self.now, action)

    def next_time(self) -> float:
        """When the next timer fires; infinity if none is set."""
        timers = self._timers
        while timers and timers[0][2].action is None:
            heapq.heappop(timers)
        return timers[0][0] if timers else math.inf

    def fire_due(self) -> bool:
        """Fire the timers that are due, but not those they set. Returns whether there were any."""
        due = []
        while self._timers and self._timers[0][0] <= self.now:
            due.append(heapq.heappop(self._timers)[2])
        for timer in due:
            if timer.action is not None:
                timer.action()
        return bool(due)
