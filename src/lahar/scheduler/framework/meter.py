"""Counters and timings of the scheduler's work. No decision depends on the timings."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

_MOST_UNREAD = 10_000
_UNTIMED = nullcontext()


class Meter:
    def __init__(self) -> None:
        self.work = 0
        """Pods placed on trial or examined as victims. Each search and step has a budget of it."""
        self.attempts = 0
        self.searches = 0
        self.missed_wake_ups = 0
        self.stopwatch: Callable[[], float] | None = None
        """The clock for timings, set by the caller if it wants them. The engine has none."""
        self.actions: dict[str, float] = defaultdict(float)
        """Seconds in each action but `allocate`, whose time is the remainder of the step."""
        self.plugins: dict[str, float] = defaultdict(float)
        """Seconds that each plugin took to get ready for a cycle."""
        self.job_waits: deque[float] = deque(maxlen=_MOST_UNREAD)
        """Seconds from creation to placement, for each job that started."""

    def timing(self, counter: dict[str, float], name: str) -> AbstractContextManager[None]:
        return _timed(self.stopwatch, counter, name) if self.stopwatch else _UNTIMED

    def clear(self) -> None:
        for counter in (self.actions, self.plugins, self.job_waits):
            counter.clear()


@contextmanager
def _timed(stopwatch: Callable[[], float], counter: dict[str, float], name: str) -> Iterator[None]:
    started = stopwatch()
    yield
    counter[name] += stopwatch() - started
