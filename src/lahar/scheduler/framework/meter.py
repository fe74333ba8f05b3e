"""Counts of the scheduler's work, and where its time goes. No decision reads a time."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_MOST_UNREAD = 10_000


class Meter:
    def __init__(self) -> None:
        self.work = 0
        """Pods placed on trial or examined as victims. Searches and steps bound their share."""
        self.attempts = 0
        self.searches = 0
        self.missed_wake_ups = 0
        self.stopwatch: Callable[[], float] | None = None
        """A driver that wants times sets this; the engine has no clock of its own."""
        self.actions: dict[str, float] = defaultdict(float)
        """Seconds in each action but `allocate`, which has the rest of a step."""
        self.plugins: dict[str, float] = defaultdict(float)
        """Seconds that each plugin took to get ready for a cycle."""
        self.job_waits: deque[float] = deque(maxlen=_MOST_UNREAD)
        """Seconds from creation to placement, for each job that started."""

    @contextmanager
    def timing(self, counter: dict[str, float], name: str) -> Iterator[None]:
        started = self.stopwatch() if self.stopwatch else 0.0
        yield
        if self.stopwatch:
            counter[name] += self.stopwatch() - started

    def clear(self) -> None:
        for counter in (self.actions, self.plugins, self.job_waits):
            counter.clear()
