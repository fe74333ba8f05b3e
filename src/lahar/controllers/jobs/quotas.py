"""Shares out the room in ResourceQuotas among Jobs, a whole gang at a time.

The API server charges a quota pod by pod, so two gangs could each get half of it and neither
start. Here a Job claims the room for all the pods that it needs before it creates the first.
"""

import math
from bisect import bisect_left, insort
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from lahar.api.core import ResourceQuota
from lahar.api.errors import InputError
from lahar.api.pod import PodSpec
from lahar.api.quantity import format_amount, parse_resources
from lahar.api.quotas import in_scope, pod_usage
from lahar.controllers.agenda import Agenda, Controller
from lahar.controllers.store import Store


class Limit(NamedTuple):
    quota: str
    resource: str


Need = dict[Limit, int]


class Waiter(NamedTuple):
    """A Job that waits for room. The lowest goes first."""

    optional: bool
    less_priority: int
    created: float
    job: str
    need: tuple[tuple[Limit, int], ...]


@dataclass(slots=True)
class Ledger:
    """The quotas of one namespace. Jobs are known by their keys."""

    quotas: dict[str, ResourceQuota] = field(default_factory=dict)
    hard: Need = field(default_factory=dict)
    free: Need = field(default_factory=dict)
    claims: dict[str, Need] = field(default_factory=dict)
    """Room for pods that Jobs are about to create, which the quotas do not count yet."""
    claimed: Need = field(default_factory=dict)
    waiters: dict[str, Waiter] = field(default_factory=dict)
    lines: dict[tuple[tuple[Limit, int], ...], list[Waiter]] = field(default_factory=dict)
    """The same in order, by their need: a long line of equal Jobs is judged by its first."""
    denied: dict[str, None] = field(default_factory=dict)
    """Jobs that were denied a pod although there seemed to be room, longest untried first."""
    invited: set[str] = field(default_factory=set)
    """Those of them that may try again at once."""

    def need(self, pods: Iterable[tuple[PodSpec, int]]) -> Need:
        """What so many pods of each spec would be charged."""
        need: Need = {}
        for spec, count in pods:
            usage = pod_usage(spec) if count else {}
            for name, quota in self.quotas.items():
                for resource, amount in usage.items() if in_scope(quota, spec) else ():
                    if amount and (limit := Limit(name, resource)) in self.hard:
                        need[limit] = need.get(limit, 0) + amount * count
        return need

    def room(self, job: str = "") -> Need:
        """What is neither used nor claimed by another Job."""
        own = self.claims.get(job, {})
        return {
            limit: free - self.claimed.get(limit, 0) + own.get(limit, 0)
            for limit, free in self.free.items()
        }

    def describe(self, limit: Limit, need: Need) -> str:
        """It leaves out what is in use, so that it stays true while the Job waits."""
        wanted, hard = (format_amount(limit.resource, n) for n in (need[limit], self.hard[limit]))
        return (
            f"ResourceQuota {limit.quota} is short of {limit.resource}: "
            f"the Job needs {wanted} more, and the namespace may use {hard} in all"
        )


def shortage(need: Need, room: Need) -> Limit | None:
    return next((limit for limit, amount in need.items() if amount > room.get(limit, amount)), None)


class Quotas:
    """Wakes a waiting Job, through `jobs`, when there is room for what it waits for."""

    def __init__(self, store: Store, agenda: Agenda, jobs: Controller) -> None:
        self._agenda, self._jobs = agenda, jobs
        self.ledgers: dict[str, Ledger] = {}
        """Of the namespaces that have a quota."""
        store.watch(ResourceQuota, self._on_quota)

    def claim(self, namespace: str, job: str, need: Need) -> None:
        """Replace the Job's claim."""
        ledger = self.ledgers.get(namespace)
        if ledger is None or need == (old := ledger.claims.get(job, {})):
            return
        for limit in old | need:
            change = need.get(limit, 0) - old.get(limit, 0)
            ledger.claimed[limit] = ledger.claimed.get(limit, 0) + change
        ledger.claims[job] = need
        if not need:
            del ledger.claims[job]
        if old:
            self._agenda.mark(self, namespace)

    def wait(self, namespace: str, job: str, waiter: Waiter | None) -> None:
        """Put the Job in line, or take it out."""
        ledger = self.ledgers.get(namespace)
        if ledger is None or ledger.waiters.get(job) == waiter:
            return
        if old := ledger.waiters.pop(job, None):
            line = ledger.lines[old.need]
            del line[bisect_left(line, old)]
            if not line:
                del ledger.lines[old.need]
            self._agenda.mark(self, namespace)  # it may have been woken in another's place
        if waiter:
            ledger.waiters[job] = waiter
            insort(ledger.lines.setdefault(waiter.need, []), waiter)

    def leave(self, namespace: str, job: str) -> None:
        """The Job neither claims nor awaits any room."""
        self.claim(namespace, job, {})
        self.wait(namespace, job, None)
        if ledger := self.ledgers.get(namespace):
            ledger.denied.pop(job, None)
            ledger.invited.discard(job)

    def invite_next(self, namespace: str) -> None:
        """Let one Job that was denied try again. If all did, each freed pod would cause a storm."""
        ledger = self.ledgers.get(namespace)
        if ledger and ledger.denied:
            job = next(iter(ledger.denied))
            del ledger.denied[job]
            ledger.invited.add(job)
            self._agenda.mark(self._jobs, job)

    def reconcile(self, key: str, now: float) -> None:
        """Wake the first Job that there is room for. When it leaves the line, the next follows."""
        if ledger := self.ledgers.get(key):
            room, lines = ledger.room(), ledger.lines.items()
            fitting = (line[0] for need, line in lines if not shortage(dict(need), room))
            if first := min(fitting, default=None):
                self._agenda.mark(self._jobs, first.job)

    def _on_quota(self, old: ResourceQuota | None, new: ResourceQuota | None) -> None:
        quota = new or old
        assert quota
        namespace, name = quota.metadata.namespace, quota.metadata.name
        ledger = self.ledgers.setdefault(namespace, Ledger())
        ledger.quotas[name] = quota
        if new is None:
            del ledger.quotas[name]
        before = ledger.free
        ledger.hard, ledger.free = _limits(ledger.quotas.values())
        if any(ledger.free.get(limit, math.inf) > free for limit, free in before.items()):
            self.invite_next(namespace)
        if not (old and new) or (old.spec, old.status.hard) != (new.spec, new.status.hard):
            for waiter in sorted(ledger.waiters.values()):
                self._agenda.mark(self._jobs, waiter.job)
        self._agenda.mark(self, namespace)
        if not ledger.quotas:
            del self.ledgers[namespace]


def _limits(quotas: Iterable[ResourceQuota]) -> tuple[Need, Need]:
    """What they allow and what is left of it. The API server enforces the status, not the spec."""
    hard: Need = {}
    free: Need = {}
    for quota in quotas:
        try:
            allowed, used = parse_resources(quota.status.hard), parse_resources(quota.status.used)
        except InputError:
            continue
        for resource, amount in allowed.items():
            limit = Limit(quota.metadata.name, resource)
            hard[limit], free[limit] = amount, amount - used.get(resource, 0)
    return hard, free
