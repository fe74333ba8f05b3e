"""What the controllers have to do, and which of their writes are still under way.

A controller compares what is with what should be, one key at a time, and sends the difference.
The agenda makes that safe to repeat: an object takes no second write until the watch has shown the
first, or until a pause after a refusal has passed. Whoever waited for it is then run again.
"""

import heapq
import itertools
from collections import OrderedDict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Protocol

from lahar.api.meta import Object, Ref
from lahar.api.writes import Create, Delete, Event, Failure, Patch, Refusal, Step, Write

STEP_BUDGET = 2000
"""About how many writes a step may prepare before it lets the driver's other work run."""
ECHO_TIMEOUT = 120.0
"""How long to wait for the watch to show an accepted write. After a relist it may never."""
LONGEST_PAUSE = 60.0
REPEAT_WARNING_AFTER = 600.0
_NAMESAKE_PATIENCE = 9
"""Tries, about two minutes' worth, before an object in the way is not just slow to leave."""


class Controller(Protocol):
    def reconcile(self, key: str, now: float) -> None:
        """Bring one object closer to what it asks for. It may be gone."""


_Item = tuple[Controller, str]
_Name = tuple[type[Object], str, str]


@dataclass(slots=True, eq=False)
class Ticket:
    """One write under way."""

    verb: type[Write]
    target: Ref
    basis: str
    """The resource version that a patch was worked out from."""
    subject: Ref
    """Gets an Event with `reason` if the write is denied."""
    reason: str
    waiters: list[_Item]
    then: Callable[["Ticket"], None] | None
    refusals: int
    """How often in a row this object's writes have been refused."""
    denials: int
    refusal: Refusal | None = None
    denied: Callable[["Ticket"], None] | None = None

    @property
    def failure(self) -> Failure | None:
        return self.refusal.failure if self.refusal else None


class Agenda:
    def __init__(self, watched: Collection[type[Object]], *, narrate: bool) -> None:
        self.narrate = narrate
        self._watched = watched
        self._due: OrderedDict[_Item, None] = OrderedDict()
        self._wakes: dict[_Item, float] = {}
        self._timers: list[tuple[float, int, _Item | Ticket]] = []
        self._order = itertools.count()
        self._tickets: dict[_Name, Ticket] = {}
        self._unsettled: dict[Write, Ticket] = {}
        self._retries: dict[_Name, Ticket] = {}
        self._warned: OrderedDict[tuple[Ref, str, str], float] = OrderedDict()
        self._writes: list[Write] = []
        self._budget = STEP_BUDGET
        self.now = 0.0
        self._current: _Item
        self._wake: float | None = None

    def mark(self, controller: Controller, key: str) -> None:
        """Reconcile `key` soon. Keys are served first in, first out."""
        self._due[controller, key] = None

    def wake_at(self, when: float) -> None:
        """Reconcile the current key again by `when`. Each reconcile replaces earlier wishes."""
        if self._wake is None or when < self._wake:
            self._wake = when

    def afford(self, cost: int = 1) -> bool:
        """Whether this step has time for more. If not, the current key is taken up again."""
        if self._budget <= 0:
            self._due[self._current] = None
            self._due.move_to_end(self._current, last=False)
            return False
        self._budget -= cost
        return True

    def busy(self, target: Ref) -> bool:
        """Whether a write to `target` is under way. If so, its end brings the current key back."""
        ticket = self._tickets.get(target[:3])
        if ticket is not None and self._current not in ticket.waiters:
            ticket.waiters.append(self._current)
        return ticket is not None

    def send(
        self,
        write: Create | Patch | Delete,
        subject: Ref,
        *,
        basis: str = "",
        reason: str = "",
        then: Callable[[Ticket], None] | None = None,
        denied: Callable[[Ticket], None] | None = None,
    ) -> bool:
        """Send `write` unless its object is busy. `then` is called once it no longer is.

        `denied` is called as soon as the write is denied, and the current key is taken up again.
        """
        target = write.target
        if self.busy(target):
            return False
        last = self._retries.pop(target[:3], None)
        refusals, denials = (last.refusals, last.denials) if last else (0, 0)
        self._tickets[target[:3]] = self._unsettled[write] = Ticket(
            type(write), target, basis, subject, reason, [self._current], then, refusals, denials
        )
        self._unsettled[write].denied = denied
        self._writes.append(write)
        return True

    def denied(self, target: Ref) -> bool:
        """Whether the last write to `target` was denied, and its pause has yet to end."""
        ticket = self._tickets.get(target[:3])
        return ticket is not None and ticket.failure is Failure.DENIED

    def end_pause(self, target: Ref) -> None:
        """Let a refused write to `target` be sent again without waiting."""
        ticket = self._tickets.get(target[:3])
        if ticket and ticket.refusal:
            self._release(ticket)

    def tell(self, subject: Ref, reason: str, message: str) -> None:
        if self.narrate:
            self._writes.append(Event(subject, "Normal", reason, message))

    def warn(self, subject: Ref, reason: str, message: str, *, topic: str | None = None) -> None:
        """A Warning Event, unless one with this `topic` (default: message) was sent lately."""
        while self._warned and next(iter(self._warned.values())) <= self.now:
            self._warned.popitem(last=False)
        key = (subject, reason, message if topic is None else topic)
        if key not in self._warned:
            self._warned[key] = self.now + REPEAT_WARNING_AFTER
            self._writes.append(Event(subject, "Warning", reason, message))

    def witness(self, obj: Object, *, gone: bool) -> None:
        """The watch showed `obj`, which may be the effect of a write."""
        meta = obj.metadata
        ticket = self._tickets.get((type(obj), meta.namespace, meta.name))
        if ticket is None:
            return
        if gone or ticket.verb is Create or ticket.target.uid != meta.uid:
            shown = True
        elif ticket.verb is Patch:
            shown = meta.resource_version != ticket.basis
        else:
            shown = meta.deletion_timestamp is not None
        if shown:
            self._release(ticket)

    def settle(self, write: Write, refusal: Refusal | None, now: float) -> None:
        self.now = now
        ticket = self._unsettled.pop(write, None)
        if ticket is None or not self._holds(ticket):
            return
        ticket.refusal = refusal
        watched = ticket.target.kind in self._watched
        if refusal is None:
            if watched:
                self._set_timer(now + ECHO_TIMEOUT, ticket)
            else:
                self._release(ticket)
            return
        ticket.refusals += 1
        ticket.denials = ticket.denials + 1 if refusal.failure is Failure.DENIED else 0
        taken = refusal.failure is Failure.ALREADY_EXISTS and ticket.refusals >= _NAMESAKE_PATIENCE
        if ticket.denials or taken:
            self._report(ticket, refusal)
        if ticket.denials and ticket.denied:
            ticket.denied(ticket)
            self._due.update(dict.fromkeys(ticket.waiters))
        answered = refusal.failure in (Failure.ALREADY_EXISTS, Failure.NOT_FOUND)
        if answered and not watched and ticket.refusals == 1:
            self._retry(ticket)
        else:
            self._set_timer(now + min(0.25 * 2 ** min(ticket.refusals, 10), LONGEST_PAUSE), ticket)

    def step(self, now: float) -> Step:
        self.now, self._budget = now, STEP_BUDGET
        self._ring(now)
        while self._due and self._budget > 0:
            self._budget -= 1
            self._run(self._due.popitem(last=False)[0], now)
        writes, self._writes = self._writes, []
        if self._due:
            return Step(writes, now)
        self._retries.clear()
        self._ring(float("-inf"))
        return Step(writes, self._timers[0][0] if self._timers else None)

    def _run(self, item: _Item, now: float) -> None:
        self._current, self._wake = item, None
        item[0].reconcile(item[1], now)
        if self._wake is None:
            self._wakes.pop(item, None)
        elif self._wakes.get(item) != self._wake:
            self._wakes[item] = self._wake
            self._set_timer(self._wake, item)

    def _set_timer(self, when: float, what: _Item | Ticket) -> None:
        heapq.heappush(self._timers, (when, next(self._order), what))

    def _ring(self, now: float) -> None:
        """Fire the timers due by `now`, and drop those at the front that were overtaken."""
        while self._timers:
            when, _, what = self._timers[0]
            live = self._holds(what) if isinstance(what, Ticket) else self._wakes.get(what) == when
            if live and when > now:
                break
            heapq.heappop(self._timers)
            if live and isinstance(what, Ticket):
                self._retry(what)
            elif live and not isinstance(what, Ticket):
                del self._wakes[what]
                self._due[what] = None

    def _holds(self, ticket: Ticket) -> bool:
        return self._tickets.get(ticket.target[:3]) is ticket

    def _retry(self, ticket: Ticket) -> None:
        self._retries[ticket.target[:3]] = ticket
        self._release(ticket)

    def _release(self, ticket: Ticket) -> None:
        del self._tickets[ticket.target[:3]]
        if ticket.then:
            ticket.then(ticket)
        # Its timer may outlive it, and must not keep a Job in memory.
        ticket.then = ticket.denied = None
        for item in ticket.waiters:
            self._due[item] = None

    def _report(self, ticket: Ticket, refusal: Refusal) -> None:
        verb, kind = ticket.verb.__name__, ticket.target.kind.resource.kind
        message = f"Cannot {verb.lower()} {kind} {ticket.target.name}: {refusal.message}"
        self.warn(ticket.subject, ticket.reason or f"Failed{verb}", message, topic=verb + kind)
