"""Runs the scheduler and the controllers against a real cluster.

It passes them watch events and the results of writes, steps them when due, and submits their
writes. They run on a thread of their own, so that however long a step takes, the event loop goes on
renewing the Lease, answering probes and reading watches.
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
_MAX_BACKLOG = 3 * URGENT_SLOTS  # enough to keep the writer busy during the next step
_BLOCKING_WAIT_SECONDS = 0.05


class _Inbox:
    """A decider, the events and results that it has yet to see, and when its next step is due."""

    def __init__(
        self, decider: Decider, settled: Callable[["_Inbox", Write, Refusal | None], None]
    ):
        self.decider = decider
        self.source = Source(partial(settled, self))
        self.changes: list[tuple[Object, bool]] = []
        self.outcomes: list[tuple[Write, Refusal | None]] = []
        self.wake_at: float | None = 0


class Runner:
    """Passes events to the deciders from the start, but steps them only after `start_stepping`."""

    def __init__(
        self,
        deciders: Sequence[Decider],
        writer: Writer,
        stepped: Callable[[Decider, float], None] = lambda decider, seconds: None,
    ) -> None:
        self.writer = writer
        self.busy_since: float | None = None
        self._stepping = self._stopped = False
        self._stepped = stepped
        self._inboxes = [_Inbox(decider, self._settled) for decider in deciders]
        self._routes: dict[type[Object], list[_Inbox]] = defaultdict(list)
        for inbox in self._inboxes:
            for kind in inbox.decider.watches:
                self._routes[kind].append(inbox)
        self._reports: dict[Ref, Event] = {}
        self._thread = ThreadPoolExecutor(1, "deciders")
        self._wake = asyncio.Event()

    def changed(self, obj: Object, gone: bool) -> None:
        change = obj, gone
        for inbox in self._routes[type(obj)]:
            inbox.changes.append(change)
        self._wake.set()

    def show(self, decider: Decider, obj: Object, gone: bool) -> None:
        """Pass one decider a change to an object of a kind that it does not watch as a whole."""
        for inbox in self._inboxes:
            if inbox.decider is decider:
                inbox.changes.append((obj, gone))
        self._wake.set()

    def malformed(self, ref: Ref, cause: str) -> None:
        log.warning("Ignoring %s %s: %s", ref.kind.resource.kind, ref.key, cause)
        self.report(Event(ref, "Warning", "Malformed", f"Lahar ignores this: {cause}"))

    def report(self, event: Event) -> None:
        """Send an Event that no decider made. A standby keeps the last one for each object."""
        self._reports[event.target] = event
        self._wake.set()

    def start_stepping(self) -> None:
        self._stepping = not self._stopped
        self._wake.set()

    def stop_stepping(self) -> None:
        """Stop stepping the deciders. It cannot be started again."""
        self._stepping, self._stopped = False, True

    async def flush(self) -> None:
        """Return once the deciders have seen every change so far."""
        await self._run_once()
        await self.call(lambda: None)

    async def call(self, function: Callable[[], T]) -> T:
        """Run `function` between steps, where it may touch the deciders."""
        future = self._thread.submit(function)
        # Two busy threads would contend for the GIL at every socket call. So block the event
        # loop during the usual short call, and let it run only beside a long one.
        wait([future], _BLOCKING_WAIT_SECONDS)
        return future.result() if future.done() else await asyncio.wrap_future(future)

    async def reconfigure(self, change: Callable[[], None]) -> None:
        """Like `call`, and then give every decider a step."""
        await self.call(change)
        for inbox in self._inboxes:
            inbox.wake_at = 0
        self._wake.set()

    def wake(self, decider: Decider) -> None:
        """Give `decider` a step. It is for another decider to call, during its own."""
        for inbox in self._inboxes:
            if inbox.decider is decider:
                inbox.wake_at = 0

    async def run(self) -> None:
        while True:
            self._wake.clear()
            await self._run_once()
            await asyncio.sleep(0)  # let writes out and changes in, even if work is left
            await self._wait_for_work()

    async def _run_once(self) -> None:
        """Pass each decider its pending events and results, and step it if that is due."""
        for inbox in self._inboxes:
            if self._stepping and inbox.source.backlog > _MAX_BACKLOG:
                continue  # its events can wait too, and are cheaper in bulk
            changes, inbox.changes = inbox.changes, []
            outcomes, inbox.outcomes = inbox.outcomes, []
            if changes or outcomes:
                inbox.wake_at = 0
            step = self._stepping and inbox.wake_at is not None and inbox.wake_at <= time.time()
            if not (step or changes or outcomes):
                continue
            self.busy_since = time.monotonic()
            writes, rejects = await self.call(
                partial(self._deliver_and_step, inbox, changes, outcomes, step)
            )
            self.busy_since = None
            for ref, cause in rejects:
                self.malformed(ref, cause)
            if writes and self._stepping:
                self.writer.submit(inbox.source, writes)
                await asyncio.sleep(0)  # they should not wait for the next decider
        while self._stepping and self._reports:
            self.writer.report(self._reports.popitem()[1])

    def _deliver_and_step(
        self,
        inbox: _Inbox,
        changes: list[tuple[Object, bool]],
        outcomes: list[tuple[Write, Refusal | None]],
        step: bool,
    ) -> tuple[list[Write], list[tuple[Ref, str]]]:
        decider, now = inbox.decider, time.time()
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
        writes, inbox.wake_at = decider.step(time.time())
        self._stepped(decider, time.perf_counter() - started)
        return writes, rejects

    async def _wait_for_work(self) -> None:
        times = [
            inbox.wake_at
            for inbox in self._inboxes
            if self._stepping and inbox.wake_at is not None and inbox.source.backlog <= _MAX_BACKLOG
        ]
        with suppress(TimeoutError):
            async with asyncio.timeout(min(times) - time.time() if times else None):
                await self._wake.wait()

    def _settled(self, inbox: _Inbox, write: Write, refusal: Refusal | None) -> None:
        inbox.outcomes.append((write, refusal))
        self._wake.set()
