"""Status patches that are worked out afresh if they are refused."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

from lahar.api.timers import Timers
from lahar.api.writes import Failure, Patch, Refusal, Write

_RETRY_AFTER = 5.0


class Retried(NamedTuple):
    patch: Patch
    subject: Hashable
    redo: Callable[[], object]
    """Forgets that the patch was sent, so that the next step sends what is true by then."""


class Outbox:
    def __init__(self, timers: Timers) -> None:
        self._timers = timers
        self._unsettled: dict[Write, Retried] = {}
        self.in_flight: dict[Hashable, int] = {}

    def send(self, write: Retried) -> Patch:
        self._unsettled[write.patch] = write
        self.in_flight[write.subject] = self.in_flight.get(write.subject, 0) + 1
        return write.patch

    def settle(self, write: Write, refusal: Refusal | None, now: float) -> None:
        sent = self._unsettled.pop(write, None)
        if sent is None:
            return
        self.in_flight[sent.subject] -= 1
        if not self.in_flight[sent.subject]:
            del self.in_flight[sent.subject]
        if refusal and refusal.failure is not Failure.NOT_FOUND:
            self._timers.set(("redo", sent.subject), now + _RETRY_AFTER, sent.redo)
