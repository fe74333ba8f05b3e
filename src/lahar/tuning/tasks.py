"""One run as it is handed to a worker, and what comes back."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import msgspec

from lahar.tuning.measures import Measures


class Task(NamedTuple):
    inputs: bytes
    """As `Part.packed`."""
    config: str
    scheduler_names: tuple[str, ...]
    start: float
    end: float
    last_arrival: float


class Progress(msgspec.Struct, tag=True):
    done: float
    """From 0 to 1."""


class Finished(msgspec.Struct, tag=True):
    measures: Measures
    cpu_seconds: float


class Failed(msgspec.Struct, tag=True):
    cause: str
    may_pass: bool
    """Whether another try could end otherwise."""


Message = Progress | Finished | Failed


class Workers(Protocol):
    def submit(self, task: Task, tell: Callable[[Message], object]) -> None:
        """Start or queue the run. `tell` is called from any thread, last with its outcome."""

    def check(self) -> None:
        """Raise InputError if no run can finish any more."""

    def close(self) -> None:
        """End all runs."""
