"""The ResourceClaims as the API server has them, and what they keep from other pods.

Devices are counted through the pods that have them, so that they come free in a dry run when those
pods go. A claim counts by itself only if something that Lahar cannot see may be using it.
"""

from collections.abc import Iterator

from lahar.api.devices import Consumer, ResourceClaim
from lahar.api.errors import InputError
from lahar.api.meta import key_of
from lahar.cluster.model.inventory import AnyInventory
from lahar.cluster.model.task import Task
from lahar.cluster.state import Cluster
from lahar.scheduler.allocators.devices.allocation import Allocation, Result, read_allocation
from lahar.scheduler.allocators.devices.usage import Usage


class Claims:
    def __init__(self, cluster: Cluster, inventory: AnyInventory, planned: Usage) -> None:
        self.stored = cluster.stored(ResourceClaim)
        self.allocations: dict[str, Allocation] = {}
        self.written = Usage()
        """What the API server has allocated, or may have after a write of ours."""
        self.in_doubt: dict[str, list[Allocation]] = {}
        """Allocations that were sent for the version of a claim that is stored."""
        self.changed: dict[str, None] = {}
        """The claims to look at again."""
        self.foreign: dict[str, Allocation] = {}
        """Those that count by themselves."""
        self._cluster = cluster
        self._inventory = inventory
        self._planned = planned
        self._seen: dict[str, ResourceClaim] = {}
        self._reserved_for: dict[str, set[str]] = {}
        """By a consumer's uid."""
        self._known: dict[str, set[str]] = {}
        """By claim, the uids of the consumers that are pods which Lahar counts, or once did."""
        self._stuck: set[str] = set()

    def notice(self, key: str) -> bool:
        """Returns False if the claim is as it was."""
        old, new = self._seen.pop(key, None), self.stored.get(key)
        if new:
            self._seen[key] = new
        if old and new and old.metadata == new.metadata and old.status == new.status:
            return False
        for each in old.status.reserved_for if old else ():
            self._reserved_for.get(each.uid, set()).discard(key)
            if not self._reserved_for.get(each.uid):
                self._reserved_for.pop(each.uid, None)
        for each in new.status.reserved_for if new else ():
            self._reserved_for.setdefault(each.uid, set()).add(key)
        for allocation in filter(None, (self.allocations.pop(key, None), *self._doubts(key))):
            self.written.count(key, allocation, None, -1)
        if new and new.status.allocation:
            self.allocations[key] = self._read(new)
            self.written.count(key, self.allocations[key], None, 1)
        self._stuck.discard(key)
        self.mark(key)
        return True

    def mark(self, key: str) -> None:
        self.changed[key] = None
        self._cluster.catch_up_by()

    def mark_those_of(self, task: Task) -> None:
        for key in self._reserved_for.get(task.pod.metadata.uid, ()):
            self.mark(key)

    def doubt(self, key: str, allocation: Allocation) -> None:
        """Note that a write of this allocation is on its way."""
        if allocation not in self.in_doubt.setdefault(key, []):
            self.in_doubt[key].append(allocation)
            self.written.count(key, allocation, None, 1)

    def give_up_on(self, key: str) -> None:
        """Stop expecting that the claim will be deallocated, until it next changes."""
        self._stuck.add(key)
        self.mark(key)

    def review(self, key: str) -> bool:
        """Decide whether the claim counts by itself. Returns whether it has stopped doing so."""
        claim = self.stored.get(key)
        consumers = claim.status.reserved_for if claim else ()
        known = set(self._known_consumers(claim, self._known.pop(key, set()))) if claim else set()
        if known:
            self._known[key] = known
        is_foreign = key in self._stuck or not consumers or len(known) < len(consumers)
        old, new = self.foreign.pop(key, None), self.allocations.get(key) if is_foreign else None
        if new is None and key in self._stuck:
            new = next(iter(self.in_doubt.get(key, ())), None)
        if new:
            self.foreign[key] = new
        if old != new:
            for allocation, sign in ((old, -1), (new, 1)):
                if allocation:
                    self._planned.count(key, allocation, None, sign)
        return old is not None and old != new

    def task_of(self, claim: ResourceClaim, consumer: Consumer) -> Task | None:
        task = self._cluster.tasks.get(key_of(claim.metadata.namespace, consumer.name))
        return task if task and consumer.is_pod and task.pod.metadata.uid == consumer.uid else None

    def owner_of(self, claim: ResourceClaim) -> Task | None:
        """The pod that the claim was made for."""
        owner = claim.metadata.controller
        consumer = Consumer("", "pods", owner.name, owner.uid) if owner else None
        return self.task_of(claim, consumer) if consumer else None

    def _known_consumers(self, claim: ResourceClaim, earlier: set[str]) -> Iterator[str]:
        for each in claim.status.reserved_for:
            task = self.task_of(claim, each)
            if self._inventory in task.shape.requests if task else each.uid in earlier:
                yield each.uid

    def _doubts(self, key: str) -> list[Allocation]:
        # Each write names the version that it is for, so none can land on a later one.
        return self.in_doubt.pop(key, [])

    def _read(self, claim: ResourceClaim) -> Allocation:
        status = claim.status.allocation
        assert status is not None
        try:
            return read_allocation(status)
        except InputError as error:
            self._cluster.changes.faults.append((claim.ref, f"{error}; it has its devices whole"))
            results = (Result(r.request, (r.driver, r.pool, r.device)) for r in claim.results)
            return Allocation(tuple(results), status.node_selector)
