"""Shares out ResourceQuotas among Jobs, a whole gang at a time.

The API server charges a quota pod by pod, so two gangs could each get half of it and neither start.
So a Job reserves quota for all its required pods before it creates the first.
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
from lahar.controllers.store import Store
from lahar.controllers.workqueue import Controller, WorkQueue


class Limit(NamedTuple):
    """One resource in one ResourceQuota."""

    quota: str
    resource: str


Need = dict[Limit, int]


class Waiter(NamedTuple):
    """A Job that waits for quota. Waiters sort in the order in which they are served."""

    optional: bool
    negated_priority: int
    created: float
    job: str
    need: tuple[tuple[Limit, int], ...]


@dataclass(slots=True)
class NamespaceQuotas:
    """The ResourceQuotas of one namespace, and the Jobs, by key, that reserve or wait for them."""

    quotas: dict[str, ResourceQuota] = field(default_factory=dict)
    hard: Need = field(default_factory=dict)
    free: Need = field(default_factory=dict)
    reservations: dict[str, Need] = field(default_factory=dict)
    """By Job, quota reserved for pods that are about to be created and not charged yet."""
    reserved: Need = field(default_factory=dict)
    waiters: dict[str, Waiter] = field(default_factory=dict)
    waiters_by_need: dict[tuple[tuple[Limit, int], ...], list[Waiter]] = field(default_factory=dict)
    """The waiters, sorted and grouped by need, so that only the first of equal Jobs is checked."""
    denied: dict[str, None] = field(default_factory=dict)
    """Jobs that were denied a pod although there seemed to be room, longest untried first."""
    may_retry: set[str] = field(default_factory=set)
    """Denied Jobs that may retry at once, without their backoff."""

    def need(self, pods: Iterable[tuple[PodSpec, int]]) -> Need:
        """Return what the quotas would be charged for these (spec, number of pods)."""
        need: Need = {}
        for spec, count in pods:
            usage = pod_usage(spec) if count else {}
            for name, quota in self.quotas.items():
                for resource, amount in usage.items() if in_scope(quota, spec) else ():
                    if amount and (limit := Limit(name, resource)) in self.hard:
                        need[limit] = need.get(limit, 0) + amount * count
        return need

    def room(self, job: str = "") -> Need:
        """Return the quota that is neither used nor reserved by another Job."""
        own = self.reservations.get(job, {})
        return {
            limit: free - self.reserved.get(limit, 0) + own.get(limit, 0)
            for limit, free in self.free.items()
        }

    def describe(self, limit: Limit, need: Need) -> str:
        """Say which limit is short.

        It omits current usage, so it stays true while the Job waits.
        """
        wanted, hard = (format_amount(limit.resource, n) for n in (need[limit], self.hard[limit]))
        return (
            f"ResourceQuota {limit.quota} is short of {limit.resource}: "
            f"the Job needs {wanted} more, and the namespace may use {hard} in all"
        )


def shortage(need: Need, room: Need) -> Limit | None:
    """Return the first limit of which `need` asks for more than `room` has, if any."""
    return next((limit for limit, amount in need.items() if amount > room.get(limit, amount)), None)


class Quotas:
    """Tracks reservations, and enqueues a waiting Job when there is enough quota for it."""

    def __init__(self, store: Store, workqueue: WorkQueue, jobs: Controller) -> None:
        self._workqueue, self._jobs = workqueue, jobs
        self.by_namespace: dict[str, NamespaceQuotas] = {}
        """Of the namespaces that have a quota."""
        store.watch(ResourceQuota, self._on_quota)

    def reserve(self, namespace: str, job: str, need: Need) -> None:
        """Set the quota that is reserved for the Job. An empty `need` releases it."""
        ns_quotas = self.by_namespace.get(namespace)
        if ns_quotas is None or need == (old := ns_quotas.reservations.get(job, {})):
            return
        for limit in old | need:
            change = need.get(limit, 0) - old.get(limit, 0)
            ns_quotas.reserved[limit] = ns_quotas.reserved.get(limit, 0) + change
        ns_quotas.reservations[job] = need
        if not need:
            del ns_quotas.reservations[job]
        if old:
            self._workqueue.enqueue(self, namespace)

    def wait(self, namespace: str, job: str, waiter: Waiter | None) -> None:
        """Queue the Job for quota, or dequeue it if `waiter` is None."""
        ns_quotas = self.by_namespace.get(namespace)
        if ns_quotas is None or ns_quotas.waiters.get(job) == waiter:
            return
        if old := ns_quotas.waiters.pop(job, None):
            waiters = ns_quotas.waiters_by_need[old.need]
            del waiters[bisect_left(waiters, old)]
            if not waiters:
                del ns_quotas.waiters_by_need[old.need]
            self._workqueue.enqueue(self, namespace)  # it may have been woken in another's place
        if waiter:
            ns_quotas.waiters[job] = waiter
            insort(ns_quotas.waiters_by_need.setdefault(waiter.need, []), waiter)

    def leave(self, namespace: str, job: str) -> None:
        """Release the Job's reservation, and stop it waiting."""
        if ns_quotas := self.by_namespace.get(namespace):
            self.reserve(namespace, job, {})
            self.wait(namespace, job, None)
            ns_quotas.denied.pop(job, None)
            ns_quotas.may_retry.discard(job)

    def retry_next(self, namespace: str) -> None:
        """Let one denied Job retry. If all did, each freed pod would cause a storm of requests."""
        ns_quotas = self.by_namespace.get(namespace)
        if ns_quotas and ns_quotas.denied:
            job = next(iter(ns_quotas.denied))
            del ns_quotas.denied[job]
            ns_quotas.may_retry.add(job)
            self._workqueue.enqueue(self._jobs, job)

    def reconcile(self, key: str, now: float) -> None:
        """Enqueue the namespace's first waiter that fits.

        The next follows when it stops waiting.
        """
        if ns_quotas := self.by_namespace.get(key):
            room, waiters_by_need = ns_quotas.room(), ns_quotas.waiters_by_need.items()
            fitting = (
                waiters[0] for need, waiters in waiters_by_need if not shortage(dict(need), room)
            )
            if first := min(fitting, default=None):
                self._workqueue.enqueue(self._jobs, first.job)

    def _on_quota(self, old: ResourceQuota | None, new: ResourceQuota | None) -> None:
        quota = new or old
        assert quota
        namespace, name = quota.metadata.namespace, quota.metadata.name
        ns_quotas = self.by_namespace.setdefault(namespace, NamespaceQuotas())
        ns_quotas.quotas[name] = quota
        if new is None:
            del ns_quotas.quotas[name]
        before = ns_quotas.free
        ns_quotas.hard, ns_quotas.free = _limits(ns_quotas.quotas.values())
        if any(ns_quotas.free.get(limit, math.inf) > free for limit, free in before.items()):
            self.retry_next(namespace)
        if not (old and new) or (old.spec, old.status.hard) != (new.spec, new.status.hard):
            for waiter in sorted(ns_quotas.waiters.values()):
                self._workqueue.enqueue(self._jobs, waiter.job)
        self._workqueue.enqueue(self, namespace)
        if not ns_quotas.quotas:
            del self.by_namespace[namespace]


def _limits(quotas: Iterable[ResourceQuota]) -> tuple[Need, Need]:
    """Return the hard limits and what is left of them, from the status, as the API server does."""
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
