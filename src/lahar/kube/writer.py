"""Decides which writes are in flight.

Writes to one object go in order. So do a node's bindings that name GPU cards, as its device plugin
serves pods in the order of their stamps. Urgent writes go first, from each source in turn, so that
a controller creating ten thousand pods does not hold up binds. Trailing writes and Events use the
quiet moments, and get a share of a busy stretch once it has gone on for a while.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any

from lahar.api.meta import Object
from lahar.api.writes import Bind, Event, Failure, Patch, Refusal, Write
from lahar.kube.events import EventQueue
from lahar.kube.sender import Sender, Settled

URGENT_SLOTS = 32
_TRAILING_SLOTS = 16
_TRAILING_SLOTS_WHEN_BUSY = 4
_PATIENCE_SECONDS = 10
_ROUND_TRIP_SECONDS = 0.1

_Address = tuple[type[Object], str, str]


@dataclass(eq=False)
class Source:
    """One origin of writes."""

    settled: Callable[[Write, Refusal | None], None]
    backlog: int = 0
    """Its urgent writes that are not settled yet."""
    ready: "deque[_Entry]" = field(default_factory=deque)


@dataclass(slots=True, eq=False)
class _Entry:
    source: Source
    write: Settled
    superseded: tuple[Settled, ...] = ()
    """Earlier writes that this one has made needless. They share its outcome."""
    started: bool = False
    deferred: bool = False
    """Its turn came while an earlier binding of cards on its node was unsettled."""


class Writer:
    def __init__(self, sender: Sender, component: str) -> None:
        self.sender = sender
        self._events = EventQueue(sender, component)
        self._chains: dict[_Address, list[_Entry]] = {}
        """The unsettled writes to each object. Only the first may be in a queue or in flight."""
        self._card_binds: dict[str, deque[_Entry]] = {}
        """By node, the unsettled bindings that name cards. Only the first may be in flight."""
        self._turns: deque[Source] = deque()
        self._trailing: deque[_Entry] = deque()
        self._urgent_tasks: set[asyncio.Task[None]] = set()
        self._trailing_tasks: set[asyncio.Task[None]] = set()
        self._urgent_waiting = 0
        self._quiet_at = time.monotonic()
        self._reminder: asyncio.TimerHandle | None = None
        self._events_turn = False
        self._stopped = False
        self.failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        """Gets the exception if sending meets a bug."""

    @property
    def urgent(self) -> int:
        return self._urgent_waiting

    @property
    def trailing(self) -> int:
        return len(self._trailing) + len(self._events) + len(self._trailing_tasks)

    def submit(self, source: Source, writes: list[Write]) -> None:
        if not self._urgent_tasks:
            self._quiet_at = time.monotonic()
        for write in writes:
            if isinstance(write, Event):
                self._events.add(write)
            else:
                self._add(_Entry(source, write))
        self._fill_slots()

    def report(self, event: Event) -> None:
        self._events.add(event)
        self._fill_slots()

    def stop(self) -> None:
        """Abandon every write, sent or not."""
        self._stopped = True
        for task in self._urgent_tasks | self._trailing_tasks:
            task.cancel()

    def _add(self, entry: _Entry) -> None:
        chain = self._chains.setdefault(_address(entry.write), [])
        if isinstance(entry.write, Bind):
            self._overtake(chain)
        last = chain[-1] if chain else None
        waiting = last and not last.started and last.source is entry.source
        if last and waiting and _supersedes(entry.write, last.write):
            last.superseded += (last.write,)
            last.write = entry.write
            return
        chain.append(entry)
        if node := _node_with_cards(entry.write):
            self._card_binds.setdefault(node, deque()).append(entry)
        urgent = not _trails(entry.write)
        entry.source.backlog += urgent
        self._urgent_waiting += urgent
        # An urgent write takes along the trailing ones that are ahead of it.
        if len(chain) == 1 or (urgent and not chain[0].started):
            self._enqueue(chain[0], urgent)

    def _overtake(self, chain: list[_Entry]) -> None:
        """Why a pod waited is not worth a request ahead of its binding. Patches that are
        conditional on its version get the refusal that they would get after it."""
        while chain and not chain[-1].started and _trails_conditionally(chain[-1].write):
            entry = chain.pop()
            entry.started = True  # so its place in the queue is skipped
            for write in (*entry.superseded, entry.write):
                entry.source.settled(write, Refusal(Failure.CONFLICT, "the pod is being bound"))

    def _enqueue(self, entry: _Entry, urgent: bool) -> None:
        if not urgent:
            self._trailing.append(entry)
            return
        if not entry.source.ready:
            self._turns.append(entry.source)
        entry.source.ready.append(entry)

    def _fill_slots(self) -> None:
        if self._stopped:
            return
        while self._turns and len(self._urgent_tasks) < URGENT_SLOTS:
            source = self._turns.popleft()
            self._start(source.ready.popleft(), self._urgent_tasks)
            if source.ready:
                self._turns.append(source)
        slots = self._trailing_slots()
        while len(self._trailing_tasks) < slots and (self._trailing or self._events):
            self._events_turn = not self._events_turn
            if self._events and (self._events_turn or not self._trailing):
                self._spawn(self._events.send(*self._events.take()), self._trailing_tasks)
            else:
                self._start(self._trailing.popleft(), self._trailing_tasks)

    def _trailing_slots(self) -> int:
        if not self._urgent_tasks:
            return _TRAILING_SLOTS
        # One slow write, held up by some webhook, is no reason to hold back the rest for long.
        patience = _PATIENCE_SECONDS if self._turns else _ROUND_TRIP_SECONDS
        if time.monotonic() - self._quiet_at > patience:
            return _TRAILING_SLOTS_WHEN_BUSY
        if self._reminder is None:
            self._reminder = asyncio.get_running_loop().call_later(
                _ROUND_TRIP_SECONDS, self._remind
            )
        return 0

    def _remind(self) -> None:
        self._reminder = None
        self._fill_slots()

    def _start(self, entry: _Entry, tasks: set[asyncio.Task[None]]) -> None:
        if entry.started:  # one that was taken along is in two queues
            return
        node = _node_with_cards(entry.write)
        if node and self._card_binds[node][0] is not entry:
            entry.deferred = True
        else:
            entry.started = True
            self._spawn(self._send(entry), tasks)

    def _spawn(self, work: Coroutine[Any, Any, None], tasks: set[asyncio.Task[None]]) -> None:
        task = asyncio.create_task(work)
        tasks.add(task)
        task.add_done_callback(self._finished)

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._urgent_tasks.discard(task)
        self._trailing_tasks.discard(task)
        if not task.cancelled() and (error := task.exception()) and not self.failure.done():
            self.failure.set_exception(error)
        self._fill_slots()

    async def _send(self, entry: _Entry) -> None:
        refusal = await self.sender.send(entry.write)
        address = _address(entry.write)
        chain = self._chains[address]
        del chain[0]
        if chain:
            self._enqueue(chain[0], not all(_trails(each.write) for each in chain))
        else:
            del self._chains[address]
        if node := _node_with_cards(entry.write):
            self._next_card_bind(node)
        urgent = not _trails(entry.write)
        entry.source.backlog -= urgent
        self._urgent_waiting -= urgent
        for write in (*entry.superseded, entry.write):
            entry.source.settled(write, refusal)

    def _next_card_bind(self, node: str) -> None:
        binds = self._card_binds[node]
        binds.popleft()
        if not binds:
            del self._card_binds[node]
        elif binds[0].deferred:
            self._enqueue(binds[0], urgent=True)


def _node_with_cards(write: Settled) -> str | None:
    return write.node if isinstance(write, Bind) and write.cards else None


def _address(write: Settled) -> _Address:
    return write.target[:3]


def _trails(write: Settled) -> bool:
    return isinstance(write, Patch) and write.trailing


def _trails_conditionally(write: Settled) -> bool:
    return (
        isinstance(write, Patch)
        and write.trailing
        and "resourceVersion" in write.patch.get("metadata", {})
    )


def _supersedes(new: Settled, old: Settled) -> bool:
    """Whether sending only `new` leaves the object as sending both would."""
    return (
        isinstance(new, Patch)
        and isinstance(old, Patch)
        and new.trailing
        and old.trailing
        and (new.target, new.status, new.strategic) == (old.target, old.status, old.strategic)
        and _covers(new.patch, old.patch, new.strategic)
    )


def _covers(new: object, old: object, strategic: bool) -> bool:
    if isinstance(new, dict):
        return isinstance(old, dict) and all(
            key in new and _covers(new[key], value, strategic) for key, value in old.items()
        )
    if strategic and isinstance(new, list) and isinstance(old, list):
        # Conditions merge by type.
        return _covers({c["type"]: c for c in new}, {c["type"]: c for c in old}, False)
    return True
