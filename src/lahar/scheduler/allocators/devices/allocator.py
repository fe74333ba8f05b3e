"""The allocator for devices that pods ask for through ResourceClaims or a class's resource."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

import numpy as np

from lahar.api.core import Node
from lahar.api.devices import (
    DEVICE_KINDS,
    MOST_CONSUMERS,
    ResourceClaim,
    ResourceClaimTemplate,
    ResourceSlice,
)
from lahar.api.meta import Object
from lahar.api.pod import Pod
from lahar.api.quantity import Resources, add
from lahar.api.taints import tolerates
from lahar.api.writes import Bind, Refusal, Write
from lahar.cluster.events import ClusterEvent, EventBatch
from lahar.cluster.model.inventory import Grants, Outdated
from lahar.cluster.model.task import NOWHERE, Assignment, Task
from lahar.cluster.nodes.arrays import Mask, Scores
from lahar.cluster.state import Cluster
from lahar.scheduler.allocators.devices.allocation import Allocation, Grant, Granted
from lahar.scheduler.allocators.devices.capability import (
    Quotas,
    describe,
    holders,
    is_charged_later,
)
from lahar.scheduler.allocators.devices.catalog import NO_DEVICES, Catalog
from lahar.scheduler.allocators.devices.claims import Claims
from lahar.scheduler.allocators.devices.consumers import Consumers
from lahar.scheduler.allocators.devices.extended import ExtendedClaimNamed
from lahar.scheduler.allocators.devices.matches import NO_FIT, STEPS, Matcher, Matches
from lahar.scheduler.allocators.devices.pod_claims import PodClaims
from lahar.scheduler.allocators.devices.pools import DeviceId
from lahar.scheduler.allocators.devices.prebind import ClaimReserved
from lahar.scheduler.allocators.devices.requests import PodClaim, Request, Requests
from lahar.scheduler.allocators.devices.solver import Charge
from lahar.scheduler.allocators.devices.usage import Usage
from lahar.scheduler.allocators.devices.writer import ClaimWriter
from lahar.scheduler.framework.allocator import Allocator
from lahar.scheduler.framework.arguments import Arguments
from lahar.scheduler.framework.hints import ANY_POD_LEAVES, Hint
from lahar.scheduler.framework.hooks import Score
from lahar.scheduler.framework.policy import Policy
from lahar.scheduler.framework.precondition import Precondition
from lahar.scheduler.framework.verdict import Rejection, Verdict

SWITCH = "predicate.DynamicResourceAllocationEnable"
_FILTER_SECONDS = 10
_MOST_FILTER_SECONDS = 100
_KINDS_SPARED = 8
"""A job has few kinds of pod, unless each names a claim of its own."""


def search_steps(arguments: Arguments) -> int:
    """The engine reads no clock, so the time allowed for filtering becomes a number of steps."""
    seconds = arguments.number("dynamicresources.filterTimeoutSeconds", _FILTER_SECONDS)
    return int(STEPS * min(max(seconds or math.inf, 1), _MOST_FILTER_SECONDS) / _FILTER_SECONDS)


@dataclass(frozen=True)
class _ClaimsFreeDevices(Hint):
    """A claim has given devices up, or one that pods share has changed."""

    since: int
    devices: "Devices" = field(compare=False)
    events = (ClusterEvent.OBJECT_CHANGED,)

    def may_help(self, batch: EventBatch) -> bool:
        return self.devices.releases != self.since


class Devices(Allocator[Request, Grant], Score):
    """A class also counts as the resource `deviceclass/NAME` of nodes, pods and queues. That is
    what shares, holds and the search for victims go by; `filter` has the last word."""

    watches = DEVICE_KINDS
    reads_objects = True

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.releases = 0
        self._usage = Usage()
        self._catalog = catalog = Catalog(cluster)
        self._requests = requests = Requests(cluster, catalog)
        self._matcher = Matcher(cluster.nodes, catalog, requests, self._usage)
        self._claims = Claims(cluster, self, self._usage)
        self._consumers = Consumers(requests.charged_pods)
        self._writer = ClaimWriter(cluster)
        self._pod_claims = PodClaims(
            cluster, self, catalog, requests, self._claims, self._consumers, self._writer
        )
        self._to_check: dict[Task, None] = {}
        self._enabled = True
        self._quotas: Quotas | None = None

    def configure(self, policy: Policy) -> None:
        arguments = policy.arguments("predicates", "Predicate")
        self._enabled = arguments is None or arguments.flag(SWITCH, True)
        self._quotas = Quotas(self.cluster, policy) if policy.quotas else None
        self._matcher.set_steps(search_steps(arguments) if arguments else STEPS)

    # What the cluster has.

    def request(self, pod: Pod) -> Request | None:
        return self._requests.of(pod) if pod.spec.resource_claims or self._catalog.classes else None

    def footprint(self, request: Request) -> Resources:
        return request.footprint

    def charge(self, request: Request, grant: Grant | None) -> Resources:
        if grant is None:
            return request.least
        specs = {each.entry: each.spec for each in request.claims if each.charged}
        served = {each.resource for each in request.extended}
        total = {name: n for name, n in request.least.items() if name in served}
        for entry, _, allocation in grant:
            for result in allocation.results if entry in specs else ():
                add(total, specs[entry].charges.get(result.request, {}))
        return total

    def set_node(self, row: int, node: Node | None) -> bool:
        if self._catalog.note_node(row, self.cluster.nodes.objects[row], node):
            self.cluster.catch_up_by()
        return False

    def offers(self, row: int) -> Resources:
        return self._catalog.by_row.get(row, NO_DEVICES).offered

    def notice(self, obj: Object) -> Iterable[str]:
        if isinstance(obj, ResourceClaim):
            if self._claims.notice(obj.key):
                self._writer.forget(obj.key)
                self._to_check |= dict.fromkeys(self._pod_claims.tasks_of(obj))
                self.releases += bool(self._consumers.of_claim(obj.key))
        elif isinstance(obj, ResourceClaimTemplate):
            self._to_check |= dict.fromkeys(self._consumers.of_template(obj.key))
        elif isinstance(obj, ResourceSlice):
            self._catalog.note_slice(obj.key)
        else:
            self._catalog.note_class_or_taint_rule()
        self.cluster.catch_up_by()
        return ()

    def track(self, task: Task, sign: int) -> None:
        for key in self._consumers.track(task, sign):
            self._claims.mark(key)
        self._claims.mark_those_of(task)

    def catch_up(self, now: float) -> Outdated:
        catalog, claims, later = self._catalog, self._claims, self._pod_claims.later
        terms = (catalog.classes.keys(), catalog.backing, catalog.countable)
        rows = catalog.refresh()
        tasks, self._to_check = self._to_check, {}
        if terms != (catalog.classes.keys(), catalog.backing, catalog.countable):
            tasks |= dict.fromkeys(self.cluster.all_tasks())
            self.cluster.events.kinds.add(Node)
        for row in rows:
            on_node = self.cluster.tasks_on.get(row, ())
            tasks |= {task: None for task in on_node if self in task.shape.requests}
        keys, claims.changed = claims.changed, {}
        for key in keys | {key: None for key, time in later.items() if time <= now}:
            if claims.review(key):
                self.releases += 1
                self.cluster.events.kinds.add(ResourceClaim)
            if self._consumers.choose_charged(key):
                tasks |= dict.fromkeys(self._consumers.of_claim(key))
            if claim := claims.stored.get(key):
                self._pod_claims.tidy(claim, now)
            else:
                self._pod_claims.tidy_absent(key, now)
        if later:
            self.cluster.catch_up_by(min(later.values()))
        return Outdated(rows, tasks, [task for task in tasks if self._holds_others(task)])

    def recover(self, task: Task, row: int) -> Grant | None:
        """A claim that shows no allocation is taken to have what was planned, or what it could."""
        request, pod_claims = self.request_of(task), self._pod_claims
        planned = {each.entry: each.allocation for each in self.grant_in(task.grants) or ()}
        found = self._allocated(request) | (planned if task.planned else {})
        entries = [each.entry for each in request.claims]
        for entry in (*entries, ""):
            if allocation := self._claims.allocations.get(pod_claims.key_of(task, entry, row)):
                found[entry] = allocation
        lacking = [each for each in request.claims if each.entry not in found]
        extended = () if "" in found else request.extended
        if (lacking or pod_claims.extended_on(task, row)) and row in self._catalog.by_row:
            matches = self._matcher.of(tuple(each.spec for each in lacking), extended)
            assumed = matches.allocate(row, (), (), self._claims.written) or ()
            found |= zip([*(each.entry for each in lacking), ""], assumed, strict=False)
        return self._grant(task, found)

    def count(self, task: Task, row: int, grant: Grant, sign: int) -> None:
        for _, key, allocation in grant:
            self._usage.count(key, allocation, task, sign)
            if key in self._requests.charged_pods and task.row != NOWHERE:
                self._claims.mark(key)
        if sign < 0 and task.planned and not task.confirmed:
            self._claims.mark_those_of(task)

    # Scheduling.

    def restrict(self, task: Task) -> Iterator[Rejection]:
        request, nodes = self.request_of(task), self.cluster.nodes
        if fault := next((each.fault for each in request.claims if each.fault), ""):
            yield Rejection(nodes.present, Verdict.NEVER, fault)
        elif not self._enabled:
            listed = [nodes.listed(each.resource) for each in request.extended]
            served = np.logical_and.reduce([np.full(nodes.size, not request.claims), *listed])
            yield Rejection(~served, Verdict.NEVER, f"it needs a claim, and {SWITCH} is false")
        else:
            own = self._matches(request, (each for each in request.claims if not each.key))
            yield from _never(own)

    def filter(self, task: Task) -> Iterator[Rejection]:
        request, nodes = self.request_of(task), self.cluster.nodes
        unallocated = []
        for claim in request.claims:
            if not (found := claim.key and self._usage.allocation_of(claim.key)):
                unallocated.append(claim)
                continue
            allocation, pods = found
            # Whoever leaves, a claim that counts by itself stays where it is.
            verdict = Verdict.NEVER if claim.key in self._claims.foreign else Verdict.BUSY
            users = partial(self._users, claim.key)
            if allocation.nodes:
                away = ~self._catalog.reached_by(allocation.nodes)
                yield Rejection(away, verdict, f"out of reach of ResourceClaim {claim.key}", users)
            if taint := self._evicting_taint(claim, allocation):
                reason = f"a device of ResourceClaim {claim.key} has the NoExecute taint {taint}"
                yield Rejection(nodes.present, verdict, reason, users)
            if pods >= MOST_CONSUMERS:
                reason = f"ResourceClaim {claim.key} has {MOST_CONSUMERS} consumers"
                yield Rejection(nodes.present, Verdict.BUSY, reason, users)
        matches = self._matches(request, unallocated)
        if any(each.key for each in unallocated):
            yield from _never(matches)
        full = matches.ranks() == NO_FIT
        obstacles = self._remote_users if self._catalog.remote else None
        yield Rejection(full, Verdict.BUSY, f"too few free devices of {matches.classes}", obstacles)
        if self._quotas and self._checks_quota(task):
            for verdict in (Verdict.NEVER, Verdict.BUSY):
                specs, empty = (each.spec for each in unallocated), verdict is Verdict.NEVER
                quota, limit = self._quotas.left(task, specs, self._unused(request), empty=empty)
                if limit:
                    none_left = any(n < 0 for _, n in quota)
                    over = nodes.present if none_left else matches.exceeds(quota, empty=empty)
                    users = partial(holders, self, limit.queue)
                    yield Rejection(over, verdict, describe(limit), users)

    def score(self, task: Task, fits: Mask) -> Scores | None:
        """Nodes that can meet an earlier entry of `firstAvailable` are better."""
        request: Request | None = task.shape.requests.get(self)
        if request is None or not any(each.spec.varies for each in request.claims):
            return None
        claims = self._unallocated(request)
        ranks = self._matches(request, claims).ranks(self._quota(task, claims))
        return ranks.astype(np.float64) * (-100 / max(int(ranks[fits].max()), 1))

    def hints(self, task: Task) -> Iterator[Hint]:
        yield _ClaimsFreeDevices(self.releases, self)
        if self._catalog.remote or self.couples_nodes(task) or self._checks_quota(task):
            yield ANY_POD_LEAVES

    def couples_nodes(self, task: Task) -> bool:
        return bool(self._catalog.remote) or any(e.key for e in self.request_of(task).claims)

    def choose(self, task: Task, row: int, earlier: Grants, prefer: Grant | None) -> Grant | None:
        request = self.request_of(task)
        claims = self._unallocated(request)
        kept = {result.device for each in prefer or () for result in each.allocation.results}
        matches, written = self._matches(request, claims), self._claims.written
        spare = self._wanted_by_others(task, matches, row)
        allocations = matches.allocate(row, self._quota(task, claims), kept, written, spare)
        if allocations is None:  # the search for victims frees the queue's quota afterwards
            allocations = matches.allocate(row, (), kept, written, spare) or []
        entries = [*(each.entry for each in claims), ""]
        return self._grant(
            task, self._allocated(request) | dict(zip(entries, allocations, strict=False))
        )

    def prebind(self, assignment: Assignment, bind: Bind, now: float) -> Iterator[Precondition]:
        task, pod_claims = assignment.task, self._pod_claims
        specs = {each.entry: each.spec for each in self.request_of(task).claims}
        grant = self.grant_in(assignment.grants) or ()
        extended = pod_claims.extended_on(task, assignment.row)
        assert len(grant) == len(specs) + bool(extended), "a claim got no devices"
        for each in grant:
            if each.entry:
                yield ClaimReserved(pod_claims, assignment, each, specs[each.entry])
            else:
                spec = self._requests.extended_spec(extended)
                yield ClaimReserved(pod_claims, assignment, each, spec, extended)
        if extended or task.pod.status.extended_resource_claim_status.resource_claim_name:
            yield ExtendedClaimNamed(assignment, extended)

    def is_ready(self, assignment: Assignment) -> bool:
        task, claims = assignment.task, self._claims
        for each in self.grant_in(assignment.grants) or ():
            key = self._pod_claims.key_of(task, each.entry, assignment.row)
            if claims.allocations.get(key) != each.allocation:
                return False
            claim = claims.stored[key]
            if claim.metadata.deletion_timestamp or not claim.is_reserved_for(task.pod):
                return False
        return True

    def refused(self, write: Write, refusal: Refusal, now: float) -> None:
        self._writer.settle(write, refusal, now)
        self._claims.mark(write.target.key)

    def _matches(self, request: Request, claims: Iterable[PodClaim]) -> Matches:
        return self._matcher.of(tuple([each.spec for each in claims]), request.extended)

    def _wanted_by_others(self, task: Task, own: Matches, row: int) -> set[DeviceId]:
        """The devices that suit waiting members of its job which have fewer to choose from."""
        wanted: set[DeviceId] = set()
        for each in islice(task.job.pending if task.job else (), _KINDS_SPARED):
            request: Request | None = each.shape.requests.get(self)
            if request and request is not self.request_of(task):
                theirs = self._matches(request, self._unallocated(request)).candidates(row)
                wanted |= set() if theirs >= own.candidates(row) else theirs
        return wanted

    def _allocated(self, request: Request) -> dict[str, Allocation]:
        """By entry, the allocations of the claims that the pod names and that have one."""
        found = ((e.entry, self._usage.allocation_of(e.key)) for e in request.claims if e.key)
        return {entry: each[0] for entry, each in found if each}

    def _unallocated(self, request: Request) -> list[PodClaim]:
        allocated = self._allocated(request)
        return [each for each in request.claims if each.entry not in allocated]

    def _grant(self, task: Task, allocations: dict[str, Allocation]) -> Grant | None:
        keys = {each.entry: each.key for each in self.request_of(task).claims} | {"": ""}
        return (
            tuple(
                Granted(entry, key or f"{task.key}/{entry}", allocations[entry])
                for entry, key in keys.items()
                if entry in allocations
            )
            or None
        )

    def _holds_others(self, task: Task) -> bool:
        """Whether a bound pod's claims have other devices than it is counted with."""
        if not (task.confirmed and task.row != NOWHERE and self in task.shape.requests):
            return False
        held = {each.entry: each.allocation for each in self.grant_in(task.grants) or ()}
        for entry in (*(each.entry for each in self.request_of(task).claims), ""):
            key = self._pod_claims.key_of(task, entry, task.row)
            if self._claims.allocations.get(key) not in (None, held.get(entry)):
                return True
        return False

    def _evicting_taint(self, claim: PodClaim, allocation: Allocation) -> str:
        """The key of a taint for which a pod that joined the claim would be deleted at once."""
        requests = claim.spec.devices.alternatives
        for result in allocation.results:
            device, request = self._catalog.device(result.device), requests.get(result.request)
            if device and request:
                for taint in device.taints:
                    if taint.effect == "NoExecute" and not tolerates(request.tolerations, taint):
                        return taint.key
        return ""

    def _checks_quota(self, task: Task) -> bool:
        """Queues are checked for a gang's least charge, which one member's claims may exceed."""
        job = task.job
        if not (self._quotas and job and job.queue and self._quotas.may_limit(job.queue)):
            return False
        shapes = (task.shape, *(each.shape for each in job.pending))
        requests = (each.requests.get(self) for each in shapes)
        return any(each and is_charged_later(each) for each in requests)

    def _quota(self, task: Task, claims: list[PodClaim]) -> Charge:
        if not (self._quotas and self._checks_quota(task)):
            return ()
        specs, request = (each.spec for each in claims), self.request_of(task)
        return self._quotas.left(task, specs, self._unused(request))[0]

    def _unused(self, request: Request) -> Resources:
        """The charge for its claims that have devices and no pod, which no queue bears yet."""
        total: Resources = {}
        for claim in request.claims:
            if (found := claim.key and self._usage.allocation_of(claim.key)) and not found[1]:
                for result in found[0].results:
                    add(total, claim.spec.charges.get(result.request, {}))
        return total

    def _users(self, key: str, _row: int) -> Iterator[Task]:
        return iter(self._usage.pods_with(key))

    def _remote_users(self, row: int) -> Iterator[Task]:
        """The pods with devices that the node reaches, and that other nodes may reach too."""
        reached = self._catalog.by_row.get(row)
        for pool in self._catalog.remote.intersection(reached.pools if reached else ()):
            for key in list(self._usage.claims_in.get(pool, ())):
                yield from self._usage.pods_with(key)


def _never(matches: Matches) -> Iterator[Rejection]:
    for reason, nodes in matches.impossible().items():
        yield Rejection(nodes, Verdict.NEVER, reason)
