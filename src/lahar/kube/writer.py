"""Queues writes, and decides which are in flight.

Writes to one object go in order. So do a node's bindings that name GPU cards, as its device plugin
serves pods in the order of their timestamps. Urgent writes go first, round-robin by source, so that
a controller creating ten thousand pods does not hold up binds. Trailing (low-priority) writes and
Events go when no urgent write is in flight, and get a few slots once they have waited for a while.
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
from lahar.kube.sender import ObjectWrite, Sender

URGENT_SLOTS = 32
_TRAILING_SLOTS = 16
_TRAILING_SLOTS_WHEN_BUSY = 4
_MAX_TRAILING_DELAY = 10
_ROUND_TRIP_SECONDS = 0.1

_ObjectKey = tuple[type[Object], str, str]


@dataclass(eq=False)
class Source:
    """The writes of one decider, and the callback for their results."""

    settled: Callable[[Write, Refusal | None], None]
    backlog: int = 0
    """Its urgent writes that are not settled yet."""
    ready: "deque[_Entry]" = field(default_factory=deque)


@dataclass(slots=True, eq=False)
class _Entry:
    source: Source
    write: ObjectWrite
    superseded: tuple[ObjectWrite, ...] = ()
    """Earlier writes that this one has made needless. They share its outcome."""
    started: bool = False
    deferred: bool = False
    """It is ready, but waits for an earlier binding of cards on its node."""


class Writer:
    def __init__(self, sender: Sender, component: str) -> None:
        self.sender = sender
        self._events = EventQueue(sender, component)
        self._chains: dict[_ObjectKey, list[_Entry]] = {}
        """The unsettled writes to each object. Only the first may be in a queue or in flight."""
        self._card_binds: dict[str, deque[_Entry]] = {}
        """By node, the unsettled bindings that name cards. Only the first may be in flight."""
        self._round_robin: deque[Source] = deque()
        self._trailing: deque[_Entry] = deque()
        self._urgent_tasks: set[asyncio.Task[None]] = set()
        self._trailing_tasks: set[asyncio.Task[None]] = set()
        self._urgent_waiting = 0
        self._quiet_at = time.monotonic()
        self._recheck_timer: asyncio.TimerHandle | None = None
        self._event_is_next = False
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
        chain = self._chains.setdefault(_object_key(entry.write), [])
        if isinstance(entry.write, Bind):
            self._drop_stale_patches(chain)
        last = chain[-1] if chain else None
        waiting = last and not last.started and last.source is entry.source
        if last and waiting and _supersedes(entry.write, last.write):
            last.superseded += (last.write,)
            last.write = entry.write
            return
        chain.append(entry)
        if node := _node_with_cards(entry.write):
            self._card_binds.setdefault(node, deque()).append(entry)
        urgent = not _is_trailing(entry.write)
        entry.source.backlog += urgent
        self._urgent_waiting += urgent
        # Trailing writes that are ahead of an urgent one to the same object become urgent.
        if len(chain) == 1 or (urgent and not chain[0].started):
            self._enqueue(chain[0], urgent)

    def _drop_stale_patches(self, chain: list[_Entry]) -> None:
        """Drop a pod's unsent conditional status patches when its binding arrives.

        They say why it waited, and are not worth delaying the binding. Each gets the conflict that
        it would get if it were sent afterwards.
        """
        while chain and not chain[-1].started and _is_conditional_trailing(chain[-1].write):
            entry = chain.pop()
            entry.started = True  # so its place in the queue is skipped
            for write in (*entry.superseded, entry.write):
                entry.source.settled(write, Refusal(Failure.CONFLICT, "the pod is being bound"))

    def _enqueue(self, entry: _Entry, urgent: bool) -> None:
        if not urgent:
            self._trailing.append(entry)
            return
        if not entry.source.ready:
            self._round_robin.append(entry.source)
        entry.source.ready.append(entry)

    def _fill_slots(self) -> None:
        if self._stopped:
            return
        while self._round_robin and len(self._urgent_tasks) < URGENT_SLOTS:
            source = self._round_robin.popleft()
            self._start(source.ready.popleft(), self._urgent_tasks)
            if source.ready:
                self._round_robin.append(source)
        slots = self._trailing_slots()
        while len(self._trailing_tasks) < slots and (self._trailing or self._events):
            self._event_is_next = not self._event_is_next
            if self._events and (self._event_is_next or not self._trailing):
                self._spawn(self._events.send(*self._events.take()), self._trailing_tasks)
            else:
                self._start(self._trailing.popleft(), self._trailing_tasks)

    def _trailing_slots(self) -> int:
        if not self._urgent_tasks:
            return _TRAILING_SLOTS
        # One slow write, held up by some webhook, is no reason to hold back the rest for long.
        max_delay = _MAX_TRAILING_DELAY if self._round_robin else _ROUND_TRIP_SECONDS
        if time.monotonic() - self._quiet_at > max_delay:
            return _TRAILING_SLOTS_WHEN_BUSY
        if self._recheck_timer is None:
            self._recheck_timer = asyncio.get_running_loop().call_later(
                _ROUND_TRIP_SECONDS, self._recheck
            )
        return 0

    def _recheck(self) -> None:
        self._recheck_timer = None
        self._fill_slots()

    def _start(self, entry: _Entry, tasks: set[asyncio.Task[None]]) -> None:
        if entry.started:  # one that became urgent is in both queues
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
        key = _object_key(entry.write)
        chain = self._chains[key]
        del chain[0]
        if chain:
            self._enqueue(chain[0], not all(_is_trailing(each.write) for each in chain))
        else:
            del self._chains[key]
        if node := _node_with_cards(entry.write):
            self._next_card_bind(node)
        urgent = not _is_trailing(entry.write)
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


def _node_with_cards(write: ObjectWrite) -> str | None:
    return write.node if isinstance(write, Bind) and write.cards else None


def _object_key(write: ObjectWrite) -> _ObjectKey:
    return write.target[:3]


def _is_trailing(write: ObjectWrite) -> bool:
    return isinstance(write, Patch) and write.trailing


def _is_conditional_trailing(write: ObjectWrite) -> bool:
    return (
        isinstance(write, Patch)
        and write.trailing
        and "resourceVersion" in write.patch.get("metadata", {})
    )


def _supersedes(new: ObjectWrite, old: ObjectWrite) -> bool:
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
