"""The simulation's virtual clock. It jumps from one timer to the next."""

import math
from collections.abc import Callable, Hashable

from lahar.api.meta import timestamp
from lahar.api.timers import Timers


class Clock:
    """Times are Unix seconds. Timers of one instant fire in the order they were set."""

    def __init__(self, start: float) -> None:
        self.start = start
        self.now = start
        self._timers = Timers()
        self.cancel = self._timers.cancel

    @property
    def elapsed(self) -> float:
        return self.now - self.start

    @property
    def timestamp(self) -> str:
        return timestamp(self.now)

    def advance(self, now: float) -> None:
        self.now = now

    def at(
        self, when: float, action: Callable[[], None], *, key: Hashable = None, early: bool = False
    ) -> None:
        """Run `action` at `when`, or now if that has passed.

        It replaces any timer with the same `key`. If `early`, it runs first in its instant.
        """
        self._timers.set(key or object(), max(when, self.now), action, early=early)

    def soon(self, action: Callable[[], None]) -> None:
        """Run `action` in this instant, after the current timer or step has returned."""
        self.at(self.now, action)

    def next_time(self) -> float:
        """Return when the next timer fires, or infinity if none is set."""
        when = self._timers.next()
        return math.inf if when is None else when

    def fire_due(self) -> bool:
        """Fire the timers that are due, but not those they set. Return True if any was due."""
        return self._timers.fire_once(self.now)
