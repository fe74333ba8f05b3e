"""Connects the scheduler or the controllers to the simulated API server."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from lahar.api.core import ConfigMap, Node
from lahar.api.device_config import DEVICE_CONFIG
from lahar.api.duration import format_duration
from lahar.api.errors import InputError
from lahar.api.node_usage import LOAD, Sample
from lahar.api.writes import Decider, Event, Write
from lahar.scheduler.engine import Scheduler
from lahar.sim.apiserver.clock import Clock
from lahar.sim.apiserver.node_load import samples_of
from lahar.sim.apiserver.server import ApiServer
from lahar.sim.apiserver.store import Entry, Store, describe

_ROUNDS_UNINTERRUPTED = 32


class LivelockError(InputError):
    """The scheduler and the controllers keep each other busy while no time passes."""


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
        store.watch(ConfigMap, self._configmap_changed)
        store.watch(Node, self._node_changed)

    def connect(self, decider: Decider) -> None:
        """Replace the decider with a new one, as after a restart, and list all objects to it."""
        self.decider = decider
        self.wake_at = -math.inf
        self._loads: dict[str, Sample] = {}
        self._loads_changed = True
        self._shown.clear()
        self._changed.clear()
        for entry in self._store.table(ConfigMap).values():
            self._configmap_changed(entry)
        for kind in decider.watches:
            self._changed.update(dict.fromkeys(self._store.table(kind).values()))

    def _configmap_changed(self, entry: Entry[ConfigMap]) -> None:
        """The scheduler reads MIG geometries and vNPUs, and must not wake for other ConfigMaps."""
        if DEVICE_CONFIG in entry.obj.data or entry in self._shown:
            if isinstance(self.decider, Scheduler):
                self._changed[entry] = None

    def _node_changed(self, entry: Entry[Node]) -> None:
        self._loads_changed |= (
            LOAD in entry.obj.metadata.annotations or entry.obj.key in self._loads
        )

    def _show_loads(self, scheduler: Scheduler, now: float) -> None:
        self._loads = samples_of(entry.obj for entry in self._store.table(Node).values())
        self._loads_changed = False
        scheduler.observe_usage(self._loads, now)

    def wake(self) -> None:
        """Give the decider a step in this instant."""
        self.wake_at = -math.inf

    def is_due(self, now: float) -> bool:
        return bool(self._changed) or self.wake_at <= now

    def step(self, now: float) -> list[Write]:
        """Show the decider what has changed, step it and carry out its writes."""
        self.deliver(now)
        if self._loads_changed and isinstance(self.decider, Scheduler):
            self._show_loads(self.decider, now)
        writes, wake_at = self.decider.step(now)
        self.wake_at = math.inf if wake_at is None else wake_at
        for write in writes:
            self.carry_out(write, now)
        return writes

    def deliver(self, now: float) -> None:
        """Pass each changed object to the decider once, in its latest version, in input order."""
        changed = list(self._changed)
        if len(changed) > 1:
            changed.sort(key=self._position)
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

    def _position(self, entry: Entry[Any]) -> int:
        """A removal must not follow the creation of another object with the same name."""
        replaced = entry.gone and entry.obj.key in self._store.table(type(entry.obj))
        return -1 if replaced else entry.rank

    def carry_out(self, write: Write, now: float) -> None:
        """Apply a write, and pass its result to the decider."""
        refusal = self._server.write(write)
        if type(write) is not Event:
            self.decider.settle(write, refusal, now)
            self.wake_at = now


def settle(
    clock: Clock, store: Store, links: Sequence[Link], stopping: Callable[[], bool] | None = None
) -> bool:
    """Run timers and deciders until none is due now. A link steps only if those before are idle.

    Returns False if `stopping` cut that short. It is asked when an instant ends, and now and then
    in a long one.
    """
    now, rounds = clock.now, 0
    writes: list[Write] = []
    while True:
        if not clock.fire_due():
            for link in links:
                if link.is_due(now):
                    writes = link.step(now) or writes
                    break
            else:
                return not (stopping and stopping())
        rounds += 1
        if stopping and not rounds % _ROUNDS_UNINTERRUPTED and stopping():
            return False
        if rounds > 1000 and rounds > 1000 + 20 * len(store):
            recent = ", ".join(f"{type(w).__name__} {describe(w.target)}" for w in writes[:3])
            raise LivelockError(
                f"the simulation is stuck at {format_duration(clock.elapsed)}: "
                f"{rounds:,} rounds did not settle (last writes: {recent or 'none'})"
            )
