"""Gets one claim of a placed pod allocated as planned, and reserved for the pod."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from lahar.api.devices import FINALIZER, MOST_CONSUMERS, ResourceClaim
from lahar.api.pod import Pod
from lahar.cluster.model.task import FOREVER, NOWHERE, Assignment
from lahar.scheduler.allocators.devices.allocation import Granted, allocation_status
from lahar.scheduler.allocators.devices.extended import extended_claim, extended_manifest
from lahar.scheduler.allocators.devices.requests import ClaimSpec, Extended
from lahar.scheduler.framework.precondition import Failed, Precondition, Subject, Unmet

if TYPE_CHECKING:
    from lahar.scheduler.allocators.devices.pod_claims import PodClaims

RELEASE_TIME = 20.0
"""How long the controller manager gets to deallocate the claims of pods that have gone."""


class ClaimReserved(Precondition):
    def __init__(
        self,
        pod_claims: "PodClaims",
        assignment: Assignment,
        granted: Granted,
        spec: ClaimSpec,
        extended: tuple[Extended, ...] = (),
    ) -> None:
        """`spec` is what the allocation was made for. With `extended`, the claim is created too."""
        super().__init__(assignment)
        self._pod_claims = pod_claims
        self._claims = pod_claims.claims
        self._granted = granted
        self._spec = spec
        self._extended = extended
        self._key = ""
        self._awaited: list[str] = []
        """Other claims, which still have devices that it needs."""
        self._patient_until = FOREVER

    def subjects(self) -> Iterator[Subject]:
        yield Pod, self.assignment.task.key
        yield from ((ResourceClaim, key) for key in (self._key, *self._awaited) if key)

    def check(self, now: float) -> Unmet | Failed | None:
        task, writer = self.assignment.task, self._pod_claims.writer
        self._key = key = self._pod_claims.key_of(task, self._granted.entry, task.row)
        creating = Unmet(f"a claim is created for pod {task.key}")
        writing = Unmet("its claims are allocated their devices")
        if sent := writer.outstanding(key, now):
            if sent.denial:
                return Failed(f"a change to ResourceClaim {key} was refused: {sent.denial}")
            return writing._replace(until=sent.retry_at)
        claim = self._claims.stored.get(key)
        if claim is None and self._extended:
            ref = extended_claim(task.pod, self._extended)
            writer.create(ref, extended_manifest(task.pod, self._extended))
            return creating
        is_own = key != self._granted.key
        if claim is None or claim.metadata.deletion_timestamp:
            return creating if is_own else Failed(f"ResourceClaim {key} was deleted", pause=False)
        if is_own and not claim.is_owned_by(task.pod):
            return Failed(f"ResourceClaim {key} was not made for pod {task.key}")
        if self._pod_claims.requests.spec_of(claim.spec.devices) is not self._spec:
            return Failed(f"ResourceClaim {key} is not what it was placed for")
        allocation = self._claims.allocations.get(key)
        if allocation == self._granted.allocation and claim.is_reserved_for(task.pod):
            return None
        if allocation != self._granted.allocation and (blocked := self._blocked(claim, now)):
            return blocked
        return self._write(claim) or writing

    def close(self) -> None:
        if self._key:
            self._claims.mark(self._key)

    def _write(self, claim: ResourceClaim) -> Failed | None:
        pod_claims, allocation = self._pod_claims, self._granted.allocation
        room = MOST_CONSUMERS - len(claim.status.reserved_for)
        if room <= 0:
            return Failed(f"ResourceClaim {claim.key} has {MOST_CONSUMERS} consumers already")
        if claim.status.allocation is None and FINALIZER not in claim.metadata.finalizers:
            pod_claims.writer.protect(claim)
            return None
        status = None
        if claim.status.allocation is None:
            status = allocation_status(allocation, claim, pod_claims.catalog.classes)
            self._claims.doubt(claim.key, allocation)
        # One write serves all the members of a gang that share the claim.
        tasks = dict.fromkeys((self.assignment.task, *pod_claims.placed_with(claim, allocation)))
        pods = [task.pod for task in tasks if not claim.is_reserved_for(task.pod)]
        pod_claims.writer.reserve(claim, pods[:room], status)
        return None

    def _blocked(self, claim: ResourceClaim, now: float) -> Unmet | Failed | None:
        """The API server would let two claims have one device, so wait until no other has these."""
        claims, allocation = self._claims, self._granted.allocation
        if claim.status.allocation:
            holders = {claim.key}
        elif claims.written.has_room(claim.key, allocation, self._pod_claims.catalog.pools):
            return None
        else:
            pools = {result.device[:2] for result in allocation.results}
            holders = {key for pool in pools for key in claims.written.claims_in.get(pool, ())}
            holders.discard(claim.key)
        self._awaited = sorted(filter(self._may_be_released, holders))
        self._patient_until = min(self._patient_until, now + RELEASE_TIME)
        if not self._awaited:
            return Failed(f"another claim got the devices for {claim.key}", pause=False)
        if now < self._patient_until:
            reason = f"ResourceClaim {self._awaited[0]} is deallocated"
            return Unmet(reason, until=self._patient_until)
        for key in self._awaited:
            claims.give_up_on(key)
        return Failed(f"ResourceClaim {self._awaited[0]} was not deallocated", pause=False)

    def _may_be_released(self, key: str) -> bool:
        claim = self._claims.stored[key]
        if key == self._key and not claim.status.reserved_for:
            return True
        tasks = (self._claims.task_of(claim, each) for each in claim.status.reserved_for)
        in_use = any(task and task.confirmed and task.row != NOWHERE for task in tasks)
        allocation = self._claims.allocations.get(key)
        planned = allocation and self._pod_claims.placed_with(claim, allocation)
        return not (in_use or planned or key in self._claims.foreign)
