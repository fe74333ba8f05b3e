"""The work queue that all controllers share, with their expectations.

As in kube-controller-manager, a controller reconciles one key at a time. Each write that it sends
leaves an expectation, which blocks further writes to that object until the watch shows the first,
or until the backoff after a refusal ends. The keys that were blocked are then enqueued again.
"""

from collections import OrderedDict
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from lahar.api.meta import Object, Ref
from lahar.api.timers import Timers
from lahar.api.writes import Create, Delete, Event, Failure, Patch, Refusal, Step, Write

STEP_BUDGET = 2000
"""About how many writes a step may prepare before it lets the driver's other work run."""
EXPECTATION_TIMEOUT = 120.0
"""How long to wait for the watch to show an accepted write. After a relist it may never."""
MAX_BACKOFF = 60.0
REPEAT_WARNING_AFTER = 600.0
_MAX_ALREADY_EXISTS = 9
"""Warn after this many AlreadyExists answers (two minutes). The old object may be terminating."""


class Controller(Hashable, Protocol):
    """Anything that reconciles keys from the work queue."""

    def reconcile(self, key: str, now: float) -> None:
        """Move the object with this key towards its desired state. It may have been deleted."""


_Item = tuple[Controller, str]
_Name = tuple[type[Object], str, str]


@dataclass(slots=True, eq=False)
class Expectation:
    """A write that was sent, and that the watch has not shown yet or that is in backoff."""

    verb: type[Write]
    target: Ref
    resource_version: str
    """The resource version that a patch was worked out from."""
    subject: Ref
    """Gets an Event with `reason` if the write is denied."""
    reason: str
    sender: _Item
    on_done: Callable[["Expectation"], None] | None
    denied: Callable[["Expectation"], None] | None
    waiters: tuple[_Item, ...] = ()
    """The keys to enqueue when this expectation ends, besides its sender."""
    refusals: int = 0
    """How often in a row this object's writes have been refused."""
    denials: int = 0
    """How many of the latest refusals in a row were denials, such as by a webhook or a quota."""
    refusal: Refusal | None = None

    @property
    def failure(self) -> Failure | None:
        return self.refusal.failure if self.refusal else None


class WorkQueue:
    """Reconciles enqueued keys, and collects the writes and Events that the controllers send."""

    def __init__(self, watched: Collection[type[Object]], *, write_status: bool) -> None:
        self.write_status = write_status
        self._watched = watched
        self._due: OrderedDict[_Item, None] = OrderedDict()
        self._hastened: dict[_Item, None] = {}
        self._timers = Timers()
        self._expectations: dict[_Name, Expectation] = {}
        self._unsettled: dict[Write, Expectation] = {}
        self._accepted: dict[Expectation, None] = {}
        """Those accepted since the last step. Only the ones still unseen then need a timeout."""
        self._retries: dict[_Name, Expectation] = {}
        self._warned: OrderedDict[tuple[Ref, str, str], float] = OrderedDict()
        self._writes: list[Write] = []
        self._budget = STEP_BUDGET
        self.now = 0.0
        self._current: _Item
        self._wake: float | None = None

    def enqueue(self, controller: Controller, key: str, *, first: bool = False) -> None:
        """Enqueue `key` for `controller` to reconcile, behind the other keys or else `first`."""
        self._due[controller, key] = None
        if first:
            self._due.move_to_end((controller, key), last=False)

    def hasten(self, controller: Controller, key: str) -> None:
        """Enqueue `key`, ahead of the keys that are not hastened if one step cannot do them all."""
        self._due[controller, key] = self._hastened[controller, key] = None

    def requeue_at(self, when: float) -> None:
        """Reconcile the current key again by `when`. Its next reconcile cancels this request."""
        if self._wake is None or when < self._wake:
            self._wake = when

    def spend(self, cost: int = 1) -> bool:
        """Take `cost` from this step's budget.

        If none is left, requeue the current key and return False.
        """
        if self._budget <= 0:
            self._due[self._current] = None
            self._due.move_to_end(self._current, last=False)
            return False
        self._budget -= cost
        return True

    def in_flight(self, target: Ref) -> bool:
        """Return True if `target` has an expectation, and requeue the current key when it ends."""
        expectation = self._expectations.get(target[:3]) if self._expectations else None
        if expectation is None:
            return False
        if self._current != expectation.sender and self._current not in expectation.waiters:
            expectation.waiters += (self._current,)
        return True

    def send(
        self,
        write: Create | Patch | Delete,
        subject: Ref,
        *,
        resource_version: str = "",
        reason: str = "",
        on_done: Callable[[Expectation], None] | None = None,
        denied: Callable[[Expectation], None] | None = None,
    ) -> bool:
        """Send `write`, unless its object has an expectation. Return True if it was sent.

        `on_done` is called when the new expectation ends. `denied` is called as soon as the write
        is denied. `subject` is the object that gets an Event about a denial.
        """
        target = write.target
        if self.in_flight(target):
            return False
        name = target[:3]
        expectation = Expectation(
            type(write), target, resource_version, subject, reason, self._current, on_done, denied
        )
        if last := self._retries.pop(name, None):
            expectation.refusals, expectation.denials = last.refusals, last.denials
        self._expectations[name] = self._unsettled[write] = expectation
        self._writes.append(write)
        return True

    def denied(self, target: Ref) -> bool:
        """Return True if the last write to `target` was denied and is still in backoff."""
        expectation = self._expectations.get(target[:3])
        return expectation is not None and expectation.failure is Failure.DENIED

    def is_first_try(self, target: Ref) -> bool:
        """Return True if a write to `target` is in flight, and none has been refused."""
        expectation = self._expectations.get(target[:3])
        return expectation is not None and not expectation.refusals

    def end_backoff(self, target: Ref) -> None:
        """Let a refused write to `target` be sent again without waiting."""
        expectation = self._expectations.get(target[:3])
        if expectation and expectation.refusal:
            self._release(expectation)

    def record_event(self, subject: Ref, reason: str, message: str) -> None:
        """Record a Normal Event on `subject`."""
        if self.write_status:
            self._writes.append(Event(subject, "Normal", reason, message))

    def warn(self, subject: Ref, reason: str, message: str, *, topic: str | None = None) -> None:
        """Record a Warning Event, unless it repeats a recent `topic` (default: the message)."""
        while self._warned and next(iter(self._warned.values())) <= self.now:
            self._warned.popitem(last=False)
        key = (subject, reason, message if topic is None else topic)
        if key not in self._warned:
            self._warned[key] = self.now + REPEAT_WARNING_AFTER
            self._writes.append(Event(subject, "Warning", reason, message))

    def observe(self, obj: Object, *, gone: bool, ignored_by: _Item | None = None) -> None:
        """End the expectation on `obj` if this watch event shows the write's effect.

        Its sender is enqueued, unless that is `ignored_by`, to which the event is no news.
        """
        meta = obj.metadata
        expectation = self._expectations.get((type(obj), meta.namespace, meta.name))
        if expectation is None:
            return
        if gone or expectation.verb is Create or expectation.target.uid != meta.uid:
            shown = True
        elif expectation.verb is Patch:
            shown = meta.resource_version != expectation.resource_version
        else:
            shown = meta.deletion_timestamp is not None
        if shown:
            self._release(expectation, requeue=expectation.sender != ignored_by)

    def settle(self, write: Write, refusal: Refusal | None, now: float) -> None:
        """Take the API server's answer to `write`: wait for the watch, or back off if refused."""
        self.now = now
        expectation = self._unsettled.pop(write, None)
        if expectation is None or self._expectations.get(write.target[:3]) is not expectation:
            return
        expectation.refusal = refusal
        watched = expectation.target.kind in self._watched
        if refusal is None:
            if watched:
                self._accepted[expectation] = None
            else:
                self._release(expectation)
            return
        expectation.refusals += 1
        expectation.denials = expectation.denials + 1 if refusal.failure is Failure.DENIED else 0
        taken = (
            refusal.failure is Failure.ALREADY_EXISTS
            and expectation.refusals >= _MAX_ALREADY_EXISTS
        )
        if expectation.denials or taken:
            self._report(expectation, refusal)
        if expectation.denials and expectation.denied:
            expectation.denied(expectation)
            self._due.update(dict.fromkeys((expectation.sender, *expectation.waiters)))
        answered = refusal.failure in (Failure.ALREADY_EXISTS, Failure.NOT_FOUND)
        if answered and not watched and expectation.refusals == 1:
            self._retry(expectation)
        else:
            backoff = min(0.25 * 2 ** min(expectation.refusals, 10), MAX_BACKOFF)
            self._retry_at(now + backoff, expectation)

    def step(self, now: float) -> Step:
        """Reconcile the keys that are due, within the budget, and return the writes."""
        self.now, self._budget = now, STEP_BUDGET
        if self._accepted:
            for expectation in self._accepted:
                self._retry_at(now + EXPECTATION_TIMEOUT, expectation)
            self._accepted.clear()
        self._timers.fire(now)
        for item in reversed(self._hastened) if len(self._due) > STEP_BUDGET else ():
            self._due.move_to_end(item, last=False)
        while self._due and self._budget > 0:
            self._budget -= 1
            self._run(self._due.popitem(last=False)[0], now)
        writes, self._writes = self._writes, []
        if self._due:
            return Step(writes, now)
        self._retries.clear()
        return Step(writes, self._timers.next())

    def _run(self, item: _Item, now: float) -> None:
        self._current, self._wake = item, None
        self._hastened.pop(item, None)
        item[0].reconcile(item[1], now)
        if self._wake is None:
            self._timers.cancel(item)
        elif self._timers.time_of(item) != self._wake:
            self._timers.set(item, self._wake, partial(self.enqueue, *item))

    def _retry_at(self, when: float, expectation: Expectation) -> None:
        self._timers.set(expectation, when, partial(self._retry, expectation))

    def _retry(self, expectation: Expectation) -> None:
        self._retries[expectation.target[:3]] = expectation
        self._release(expectation)

    def _release(self, expectation: Expectation, *, requeue: bool = True) -> None:
        del self._expectations[expectation.target[:3]]
        self._accepted.pop(expectation, None)
        self._timers.cancel(expectation)
        if expectation.on_done:
            expectation.on_done(expectation)
        # The heap keeps a cancelled timer's key for a while, and that must not keep a Job alive.
        expectation.on_done = expectation.denied = None
        # The sender goes last, or its retries could keep the others from ever writing.
        for item in expectation.waiters:
            self._due[item] = None
        if requeue:
            self._due[expectation.sender] = None

    def _report(self, expectation: Expectation, refusal: Refusal) -> None:
        verb, kind = expectation.verb.__name__, expectation.target.kind.resource.kind
        message = f"Cannot {verb.lower()} {kind} {expectation.target.name}: {refusal.message}"
        self.warn(
            expectation.subject, expectation.reason or f"Failed{verb}", message, topic=verb + kind
        )
