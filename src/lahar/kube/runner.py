"""Runs deciders against a cluster: changes in, steps when due, writes out.

Deciders run on a thread of their own, so that however long a step takes, the event loop goes on
renewing the lease, answering probes and reading watches.
"""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from typing import TypeVar

from lahar.api.errors import InputError
from lahar.api.meta import Object, Ref
from lahar.api.writes import Decider, Event, Refusal, Write
from lahar.kube.writer import URGENT_SLOTS, Source, Writer

log = logging.getLogger(__name__)

T = TypeVar("T")
_BACKLOG = 3 * URGENT_SLOTS  # enough to keep the writer busy during the next step
_UNDISTURBED_SECONDS = 0.05


class _Seat:
    """A decider, and when it needs a step."""

    def __init__(self, decider: Decider, settled: Callable[["_Seat", Write, Refusal | None], None]):
        self.decider = decider
        self.source = Source(partial(settled, self))
        self.changes: list[tuple[Object, bool]] = []
        self.outcomes: list[tuple[Write, Refusal | None]] = []
        self.wake_at: float | None = 0


class Runner:
    """Keeps deciders informed from the start, but steps them only while `stepping` is set."""

    def __init__(
        self,
        deciders: Sequence[Decider],
        writer: Writer,
        stepped: Callable[[Decider, float], None] = lambda decider, seconds: None,
    ) -> None:
        self.writer = writer
        self.busy_since: float | None = None
        self._stepping = self._retired = False
        self._stepped = stepped
        self._seats = [_Seat(decider, self._settled) for decider in deciders]
        self._routes: dict[type[Object], list[_Seat]] = defaultdict(list)
        for seat in self._seats:
            for kind in seat.decider.watches:
                self._routes[kind].append(seat)
        self._reports: dict[Ref, Event] = {}
        self._thread = ThreadPoolExecutor(1, "deciders")
        self._wake = asyncio.Event()

    def changed(self, obj: Object, gone: bool) -> None:
        change = obj, gone
        for seat in self._routes[type(obj)]:
            seat.changes.append(change)
        self._wake.set()

    def malformed(self, ref: Ref, cause: str) -> None:
        log.warning("Ignoring %s %s: %s", ref.kind.resource.kind, ref.key, cause)
        self.report(Event(ref, "Warning", "Malformed", f"Lahar ignores this: {cause}"))

    def report(self, event: Event) -> None:
        """Send an Event of the driver's own. A standby keeps the last for each object."""
        self._reports[event.target] = event
        self._wake.set()

    def start_stepping(self) -> None:
        self._stepping = not self._retired
        self._wake.set()

    def stop_stepping(self) -> None:
        """For good."""
        self._stepping, self._retired = False, True

    async def until_informed(self) -> None:
        """Return once the deciders have seen every change so far."""
        await self._serve()
        await self.call(lambda: None)

    async def call(self, function: Callable[[], T]) -> T:
        """Run `function` between steps, where it may touch the deciders."""
        future = self._thread.submit(function)
        # Two busy threads would pass the interpreter's lock to and fro at every socket call.
        # So stand still for the usual short job, and carry on only beside a long one.
        wait([future], _UNDISTURBED_SECONDS)
        return future.result() if future.done() else await asyncio.wrap_future(future)

    async def reconfigure(self, change: Callable[[], None]) -> None:
        """Like `call`, and then give every decider a step."""
        await self.call(change)
        for seat in self._seats:
            seat.wake_at = 0
        self._wake.set()

    async def run(self) -> None:
        while True:
            self._wake.clear()
            await self._serve()
            await asyncio.sleep(0)  # let writes out and changes in, even if work is left
            await self._rest()

    async def _serve(self) -> None:
        """Give each decider its news, and a step if one is due."""
        for seat in self._seats:
            if self._stepping and seat.source.backlog > _BACKLOG:
                continue  # its news can wait too, and is cheaper in bulk
            changes, seat.changes = seat.changes, []
            outcomes, seat.outcomes = seat.outcomes, []
            if changes or outcomes:
                seat.wake_at = 0
            step = self._stepping and seat.wake_at is not None and seat.wake_at <= time.time()
            if not (step or changes or outcomes):
                continue
            self.busy_since = time.monotonic()
            writes, rejects = await self.call(partial(self._turn, seat, changes, outcomes, step))
            self.busy_since = None
            for ref, cause in rejects:
                self.malformed(ref, cause)
            if writes and self._stepping:
                self.writer.submit(seat.source, writes)
                await asyncio.sleep(0)  # they should not wait for the next decider
        while self._stepping and self._reports:
            self.writer.report(self._reports.popitem()[1])

    def _turn(
        self,
        seat: _Seat,
        changes: list[tuple[Object, bool]],
        outcomes: list[tuple[Write, Refusal | None]],
        step: bool,
    ) -> tuple[list[Write], list[tuple[Ref, str]]]:
        decider, now = seat.decider, time.time()
        rejects = []
        for write, refusal in outcomes:
            decider.settle(write, refusal, now)
        for obj, gone in changes:
            try:
                (decider.forget if gone else decider.observe)(obj, now)
            except InputError as error:
                rejects.append((obj.ref, str(error)))
            except Exception as error:  # exiting would let one object stop the whole cluster
                log.exception("A bug in Lahar, on %s %s", obj.resource.kind, obj.key)
                rejects.append((obj.ref, f"an internal {type(error).__name__}"))
        if not step:
            return [], rejects
        started = time.perf_counter()
        writes, seat.wake_at = decider.step(time.time())
        self._stepped(decider, time.perf_counter() - started)
        return writes, rejects

    async def _rest(self) -> None:
        times = [
            seat.wake_at
            for seat in self._seats
            if self._stepping and seat.wake_at is not None and seat.source.backlog <= _BACKLOG
        ]
        with suppress(TimeoutError):
            async with asyncio.timeout(min(times) - time.time() if times else None):
                await self._wake.wait()

    def _settled(self, seat: _Seat, write: Write, refusal: Refusal | None) -> None:
        seat.outcomes.append((write, refusal))
        self._wake.set()
