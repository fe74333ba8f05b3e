"""Gets the measures of runs: from the store, or else from the workers."""

from collections.abc import Callable, Sequence
from queue import Empty, SimpleQueue
from typing import NamedTuple

from lahar.tuning.measures import Measures
from lahar.tuning.parts import Part
from lahar.tuning.store import Store, key_of
from lahar.tuning.tasks import Failed, Finished, Message, Progress, Task, Workers

_TRIES = 2
_POLL_SECONDS = 0.1


class Request(NamedTuple):
    config: str
    part: Part


class Runs:
    def __init__(
        self,
        workers: Workers,
        store: Store,
        scheduler_names: Sequence[str],
        stopping: Callable[[], bool],
    ) -> None:
        self.stopping = stopping
        self.simulated = 0
        self.stored = 0
        """How many were found in the store."""
        self.cpu_seconds = 0.0
        self._workers = workers
        self._store = store
        self._scheduler_names = tuple(scheduler_names)
        self._known: dict[Request, Measures | Failed] = {}
        self._progress: dict[Request, float] = {}

    @property
    def done(self) -> float | None:
        """How far the present call of `get` is, from 0 to 1. Any thread may ask."""
        progress = self._progress
        total = sum(each.part.jobs for each in progress)
        return sum(each.part.jobs * n for each, n in progress.items()) / total if total else None

    def get(self, requests: Sequence[Request]) -> dict[Request, Measures | Failed]:
        """Return every outcome or, once `stopping` returns True, those that there are."""
        for request in requests:
            if request not in self._known and (measures := self._store.get(self._key(request))):
                self._known[request] = measures
                self.stored += 1
        if not self.stopping():
            self._simulate([each for each in requests if each not in self._known])
        return {each: self._known[each] for each in requests if each in self._known}

    def _simulate(self, requests: Sequence[Request]) -> None:
        inbox: SimpleQueue[tuple[Request, Message]] = SimpleQueue()
        tries = dict.fromkeys(requests, 0)
        self._progress = dict.fromkeys(requests, 0.0)

        def submit(request: Request) -> None:
            tries[request] += 1
            self._workers.submit(self._task(request), lambda each: inbox.put((request, each)))

        for request in tries:
            submit(request)
        while tries and not (self.stopping() and inbox.empty()):
            try:
                request, message = inbox.get(timeout=_POLL_SECONDS)
            except Empty:
                self._workers.check()
                continue
            if isinstance(message, Progress):
                self._progress[request] = message.done
            elif isinstance(message, Failed) and message.may_pass and tries[request] < _TRIES:
                submit(request)
            else:
                self._settle(request, message)
                del tries[request]
        self._workers.check()

    def _settle(self, request: Request, outcome: Finished | Failed) -> None:
        self._progress[request] = 1.0
        if isinstance(outcome, Failed):
            self._known[request] = outcome
            return
        self._store.put(self._key(request), outcome.measures)
        self._known[request] = outcome.measures
        self.simulated += 1
        self.cpu_seconds += outcome.cpu_seconds

    def _key(self, request: Request) -> str:
        return key_of(request.part.digest, request.config, self._scheduler_names)

    def _task(self, request: Request) -> Task:
        config, part = request
        names = self._scheduler_names
        return Task(part.packed, config, names, part.start, part.end, part.last_arrival)
