"""The latest run times in each category of pod, and the text in which they are stored."""

import math
from collections import OrderedDict, deque
from collections.abc import Sequence
from typing import Annotated

import msgspec

from lahar.api.errors import InputError
from lahar.api.meta import Model

RUNS_KEPT = 64
LARGEST_TEXT = 500_000
"""In bytes: half of what a ConfigMap takes. The categories that were used least lately go."""
LONGEST_RUN = 9_999_999
_BYTES_PER_RUN = len(f"{LONGEST_RUN},")
_BYTES_PER_KEY = len('"":[],')
_VERSION = 1


class _Version(Model, frozen=True):
    version: int


class _Stored(_Version, frozen=True):
    runs: dict[str, list[Annotated[int, msgspec.Meta(ge=1, le=LONGEST_RUN)]]]


class RunTimes:
    def __init__(self) -> None:
        self._runs: OrderedDict[str, deque[int]] = OrderedDict()
        self._unfinished: dict[str, int] = {}
        self._ordered: dict[str, list[float]] = {}
        self._bytes = 0

    def __bool__(self) -> bool:
        return bool(self._runs)

    def of(self, key: str) -> Sequence[float]:
        """The shortest first. An unfinished run is infinite."""
        if key not in self._runs:
            return ()
        if key not in self._ordered:
            self._ordered[key] = [
                *sorted(self._runs[key]),
                *[math.inf] * self._unfinished.get(key, 0),
            ]
        return self._ordered[key]

    def add(self, key: str, run: int) -> int:
        """Returns how many runs the category now has."""
        runs = self._runs.get(key)
        if runs is None:
            runs = self._runs[key] = deque(maxlen=RUNS_KEPT)
            self._bytes += len(key) + _BYTES_PER_KEY
        self._runs.move_to_end(key)
        self._bytes += _BYTES_PER_RUN * (len(runs) < RUNS_KEPT)
        runs.append(run)
        self._ordered.pop(key, None)
        while self._bytes > LARGEST_TEXT:
            oldest, its_runs = self._runs.popitem(last=False)
            self._ordered.pop(oldest, None)
            self._bytes -= len(oldest) + _BYTES_PER_KEY + _BYTES_PER_RUN * len(its_runs)
        return len(runs)

    def count_unfinished(self, key: str, change: int) -> None:
        """Count runs that have lasted unusually long, and have yet to end. They are not stored."""
        if count := self._unfinished.pop(key, 0) + change:
            self._unfinished[key] = count
        self._ordered.pop(key, None)

    def encode(self) -> str:
        stored = _Stored(_VERSION, {key: list(runs) for key, runs in self._runs.items()})
        return msgspec.json.encode(stored).decode()

    @staticmethod
    def decode(text: str) -> "RunTimes":
        """Raises InputError."""
        try:
            if (version := msgspec.json.decode(text, type=_Version).version) > _VERSION:
                raise InputError(f"it has version {version}, and this release reads {_VERSION}")
            stored = msgspec.json.decode(text, type=_Stored)
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(str(error)) from None
        run_times = RunTimes()
        for key, runs in stored.runs.items():
            for run in runs:
                run_times.add(key, run)
        return run_times
