"""When each input is applied or deleted, and the moment at which a simulation begins."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import partial

import msgspec

from lahar.api.core import Namespace, PriorityClass, RuntimeClass
from lahar.api.errors import InputError, at
from lahar.api.meta import Manifest, Ref
from lahar.api.reservation import Reservation
from lahar.api.scheduling import Queue
from lahar.sim.apiserver.clock import Clock
from lahar.sim.apiserver.quotas import OverQuotaError
from lahar.sim.apiserver.server import ApiServer
from lahar.sim.apiserver.store import Store
from lahar.sim.inputs.files import Input

EPOCH = datetime(2026, 1, 1, tzinfo=UTC).timestamp()
"""Time 0, unless the input has timestamps of its own."""

_PREREQUISITES = (Namespace, PriorityClass, RuntimeClass, Queue)
_CONDITION_STAMPS = ("lastTransitionTime", "lastHeartbeatTime", "lastUpdateTime")


def start_of(inputs: Sequence[Input]) -> float:
    """Return the start time. A dump starts at its latest timestamp, so that ages carry on."""
    stamps = {stamp for each in inputs if not each.submit_at for stamp in _stamps(each.manifest)}
    moments = []
    for stamp in stamps:
        try:
            moments.append(msgspec.convert(stamp, datetime))
        except msgspec.ValidationError:
            continue  # Not every condition's fields are checked.
    valid = (
        moment.timestamp() for moment in moments if moment.tzinfo and 1970 < moment.year < 3000
    )
    return max(valid, default=EPOCH)


def _stamps(manifest: Manifest) -> Iterator[str]:
    status = manifest.get("status")
    status = status if isinstance(status, dict) else {}
    found = [manifest["metadata"].get("creationTimestamp"), status.get("startTime")]
    if isinstance(conditions := status.get("conditions"), list):
        for condition in conditions:
            found += map(condition.get, _CONDITION_STAMPS) if isinstance(condition, dict) else ()
    return (stamp for stamp in found if isinstance(stamp, str))


class Timeline:
    """Applies and deletes the input's objects at their times, as a user would."""

    def __init__(self, store: Store, server: ApiServer, clock: Clock, warnings: list[str]) -> None:
        self.last = clock.start
        """When the last input is due."""
        self._store = store
        self._server = server
        self._clock = clock
        self._warnings = warnings

    def schedule(self, inputs: Sequence[Input]) -> None:
        """Set a timer for each input. One whose time has passed is applied in this instant."""
        instants: dict[float, list[Input]] = defaultdict(list)
        for each in inputs:
            instants[max(self._clock.start + each.submit_at, self._clock.now)].append(each)
        for when, batch in instants.items():
            self._clock.at(when, partial(self.apply, batch))
        deletions = (self._clock.start + (each.delete_at or 0) for each in inputs)
        self.last = max((self.last, *instants, *deletions))

    def apply(self, batch: Sequence[Input]) -> None:
        """Apply objects in file order, except that those which others refer to go first."""
        ranked = [(self._store.next_rank(), each) for each in batch]
        first = [pair for pair in ranked if pair[1].kind in _PREREQUISITES]
        if first:
            parents = {
                each.ref.name: each.manifest.get("spec", {}).get("parent")
                for _, each in first
                if each.kind is Queue
            }
            first.sort(key=lambda pair: _depth(pair[1], parents))
        for rank, each in first:
            self._apply(rank, each)
        self._server.ensure_queues()
        # A reservation is checked against the nodes.
        for rank, each in sorted(ranked, key=lambda pair: pair[1].kind is Reservation):
            if each.kind not in _PREREQUISITES:
                self._apply(rank, each)

    def _apply(self, rank: int, each: Input) -> None:
        try:
            entry = self._server.apply(each.kind, each.manifest, rank)
        except OverQuotaError as error:
            # Not an input error: whether the quota admits the pod may be what is being tested.
            self._warnings.append(f"{each.place}: refused: {error}")
            return
        except InputError as error:
            raise InputError(f"{each.place}: {error}") from None
        if each.delete_at is not None:
            when = self._clock.start + each.delete_at
            self._clock.at(when, partial(self._delete, entry.obj.ref, each), early=True)

    def _delete(self, ref: Ref, each: Input) -> None:
        with at(each.place):
            self._server.delete(ref)


def _depth(each: Input, parents: dict[str, str | None]) -> int:
    """How many of a queue's ancestors arrive with it. A cycle is left for admission to refuse."""
    depth, name = 0, parents.get(each.ref.name) if each.kind is Queue else None
    while name in parents and depth < 100:
        depth, name = depth + 1, parents[name]
    return depth
