"""Ties pods to their claims, and frees what claims have for pods that are not being bound."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from lahar.api.devices import FINALIZER, ResourceClaim, claim_name
from lahar.api.meta import key_of
from lahar.cluster.model.inventory import Inventory
from lahar.cluster.model.task import FOREVER, NOWHERE, PENDING, Task
from lahar.cluster.state import Cluster
from lahar.scheduler.allocators.devices.allocation import Allocation, Grant
from lahar.scheduler.allocators.devices.catalog import Catalog
from lahar.scheduler.allocators.devices.claims import Claims
from lahar.scheduler.allocators.devices.consumers import Consumers
from lahar.scheduler.allocators.devices.extended import extended_claim
from lahar.scheduler.allocators.devices.requests import Extended, Request, Requests, extended_on
from lahar.scheduler.allocators.devices.writer import ClaimWriter

_TIME_TO_USE = 1.0
"""How long a waiting pod gets to be placed with an allocation that nobody has reserved."""


@dataclass(slots=True)
class PodClaims:
    cluster: Cluster
    inventory: Inventory[Request, Grant]
    catalog: Catalog
    requests: Requests
    claims: Claims
    consumers: Consumers
    writer: ClaimWriter
    later: dict[str, float] = field(default_factory=dict)
    """When to call `tidy` again for a claim, even if nothing changes."""

    def extended_on(self, task: Task, row: int) -> tuple[Extended, ...]:
        request = task.shape.requests.get(self.inventory)
        return extended_on(self.cluster.nodes.objects[row], request.extended) if request else ()

    def key_of(self, task: Task, entry: str, row: int) -> str:
        """The key of the claim behind a pod's entry; empty if it has not been made yet."""
        pod = task.pod
        if entry:
            found = (claim_name(pod, e) for e in pod.spec.resource_claims if e.name == entry)
            name = next(found, None)
        elif task.confirmed:
            name = pod.status.extended_resource_claim_status.resource_claim_name
        else:
            name = extended_claim(pod, self.extended_on(task, row)).name
        return key_of(pod.metadata.namespace, name) if name else ""

    def tasks_of(self, claim: ResourceClaim) -> Iterator[Task]:
        """The pods that name it, or the one that it was made for."""
        yield from self.consumers.of_claim(claim.key)
        if (owner := self.claims.owner_of(claim)) and self.inventory in owner.shape.requests:
            yield owner

    def planned(self, task: Task, key: str) -> Allocation | None:
        """What the claim `key` is to have, by the grant of a pod that is on a node."""
        for each in self.inventory.grant_in(task.grants) or () if task.row != NOWHERE else ():
            if self.key_of(task, each.entry, task.row) == key:
                return each.allocation
        return None

    def placed_with(self, claim: ResourceClaim, allocation: Allocation) -> list[Task]:
        """The pods that are about to be bound, and count on the claim having this allocation."""
        unbound = (task for task in self.tasks_of(claim) if not task.confirmed)
        return [task for task in unbound if self.planned(task, claim.key) == allocation]

    def tidy(self, claim: ResourceClaim, now: float) -> None:
        """Undo what was written for a placement that has been given up, here or before a restart.
        The controller manager frees only what pods had that have ended."""
        key, allocation = claim.key, self.claims.allocations.get(claim.key)
        waited = self.later.pop(key, FOREVER) <= now
        if sent := self.writer.outstanding(key, now):
            self._again_at(key, sent.retry_at)
        elif allocation is None:
            doubts = self.claims.in_doubt.get(key, ())
            if doubts and not any(self.placed_with(claim, each) for each in doubts):
                # Any change of the claim voids the write whose fate is unknown.
                self.writer.protect(claim, protected=FINALIZER not in claim.metadata.finalizers)
        elif consumers := claim.status.reserved_for:
            staying = [
                each
                for each in consumers
                if (task := self.claims.task_of(claim, each)) is None
                or task.confirmed
                or self.planned(task, key) == allocation
            ]
            if len(staying) < len(consumers):
                self.writer.unreserve(claim, staying)
        elif self._is_in_the_way(claim, allocation):
            if waited:
                self.writer.unreserve(claim, ())
            else:
                self._again_at(key, now + _TIME_TO_USE)

    def tidy_absent(self, key: str, now: float) -> None:
        """Forget, in time, that a claim could not be created."""
        self.later.pop(key, None)
        if sent := self.writer.outstanding(key, now):
            self._again_at(key, sent.retry_at)

    def _is_in_the_way(self, claim: ResourceClaim, allocation: Allocation) -> bool:
        """Whether a pod waits for the claim, and none could use the node that it ties them to."""
        tasks = list(self.tasks_of(claim))
        if any(self.planned(task, claim.key) == allocation for task in tasks):
            return False
        # Room that is kept for a pod shows that the node does suit it.
        waiting = [t for t in tasks if t.state is PENDING or t in self.cluster.in_prebind]
        return bool(waiting) and not any(map(self.cluster.has_room_kept, waiting))

    def _again_at(self, key: str, time: float) -> None:
        if time < FOREVER:
            self.later[key] = time
