"""The connection between one decider and the simulated API server."""

import math
from typing import Any

from lahar.api.writes import Decider, Event, Write
from lahar.sim.server import ApiServer
from lahar.sim.store import Entry, Store


class Link:
    """A perfect connection: no event is late and no write is lost.

    A link that injects faults overrides `deliver` and `carry_out`, and restarts its decider
    with `connect`.
    """

    def __init__(self, decider: Decider, store: Store, server: ApiServer) -> None:
        self._store = store
        self._server = server
        self._changed: dict[Entry[Any], None] = {}
        self._shown: set[Entry[Any]] = set()
        self.connect(decider)
        for kind in decider.watches:
            store.watch(kind, self._changed.setdefault)

    def connect(self, decider: Decider) -> None:
        """Start over with a decider that knows nothing yet."""
        self.decider = decider
        self.wake_at = -math.inf
        self._shown.clear()
        self._changed.clear()
        for kind in decider.watches:
            self._changed.update(dict.fromkeys(self._store.table(kind).values()))

    def is_due(self, now: float) -> bool:
        return bool(self._changed) or self.wake_at <= now

    def turn(self, now: float) -> list[Write]:
        """Show the decider what has changed, step it and carry out its writes."""
        self.deliver(now)
        writes, wake_at = self.decider.step(now)
        self.wake_at = math.inf if wake_at is None else wake_at
        for write in writes:
            self.carry_out(write, now)
        return writes

    def deliver(self, now: float) -> None:
        """Each changed object is shown once, as it is now. New ones come in the input's order."""
        # Removals come first, so that none follows the arrival of a namesake.
        changed = sorted(self._changed, key=lambda entry: -1 if entry.gone else entry.rank)
        self._changed.clear()
        decider, shown = self.decider, self._shown
        for entry in changed:
            if not entry.gone:
                shown.add(entry)
                decider.observe(entry.obj, now)
                continue
            if entry not in shown:
                decider.observe(entry.obj, now)
            shown.discard(entry)
            decider.forget(entry.obj, now)

    def carry_out(self, write: Write, now: float) -> None:
        refusal = self._server.write(write)
        if type(write) is not Event:
            self.decider.settle(write, refusal, now)
            self.wake_at = now
