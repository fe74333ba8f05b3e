"""A fake disruption controller: it keeps the status of PodDisruptionBudgets up to date."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

from lahar.api.core import Deployment, PodDisruptionBudget, ReplicaSet, StatefulSet
from lahar.api.errors import InputError
from lahar.api.pod import Pod
from lahar.api.selectors import Selector, matches
from lahar.sim.apiserver.clock import Clock
from lahar.sim.apiserver.store import Entry, Store


@dataclass(slots=True)
class _Budget:
    entry: Entry[PodDisruptionBudget]
    selector: Selector | None
    pods: dict[str, Entry[Pod]] = field(default_factory=dict)
    offset: tuple[int, int, int] | None = None
    """The initial status minus a count of the input's pods: expected, healthy and allowed."""
    enqueued: bool = False


class Budgets:
    def __init__(self, store: Store, clock: Clock) -> None:
        self._store = store
        self._clock = clock
        self._budgets: dict[str, dict[str, _Budget]] = defaultdict(dict)
        store.watch(PodDisruptionBudget, self._budget_changed)

    def _budget_changed(self, entry: Entry[PodDisruptionBudget]) -> None:
        meta, selector = entry.obj.metadata, entry.obj.spec.selector
        budgets = self._budgets[meta.namespace]
        if entry.gone:
            del budgets[meta.name]
            return
        try:
            compiled = None if selector is None else selector.compile()
        except InputError:
            compiled = None  # it selects nothing, and the scheduler says why
        budget = budgets.get(meta.name)
        if budget is None or budget.selector != compiled:
            offset = None if budget is None else (0, 0, 0)
            budget = budgets[meta.name] = _Budget(entry, compiled, offset=offset)
            self._store.watch(Pod, self._pod_changed)
            for pod in self._store.table(Pod).values():
                if pod.obj.metadata.namespace == meta.namespace:
                    self._select(budget, pod)
        self._enqueue(budget)

    def _pod_changed(self, entry: Entry[Pod]) -> None:
        if budgets := self._budgets.get(entry.obj.metadata.namespace):
            for budget in budgets.values():
                self._select(budget, entry)

    def _select(self, budget: _Budget, entry: Entry[Pod]) -> None:
        meta = entry.obj.metadata
        if not entry.gone and budget.selector is not None and matches(budget.selector, meta.labels):
            budget.pods[meta.uid] = entry
            self._enqueue(budget)
        elif budget.pods.pop(meta.uid, None):
            self._enqueue(budget)

    def _enqueue(self, budget: _Budget) -> None:
        if not budget.enqueued:
            budget.enqueued = True
            self._clock.soon(lambda: self._update_status(budget))

    def _update_status(self, budget: _Budget) -> None:
        entry = budget.entry
        if entry.gone:
            return
        pods = [each.obj for each in budget.pods.values()]
        expected = self._expected(pods)
        healthy = sum(
            bool(pod.spec.node_name) and not pod.finished and not pod.terminating for pod in pods
        )
        if budget.offset is None:
            budget.offset = _offset(entry, expected, healthy) if healthy else (0, 0, 0)
            if "status" in entry.manifest:
                budget.enqueued = False
                return
        expected, healthy = expected + budget.offset[0], healthy + budget.offset[1]
        desired = _desired(entry.obj, expected)
        status = {
            "expectedPods": expected,
            "currentHealthy": healthy,
            "desiredHealthy": desired,
            "disruptionsAllowed": max(healthy - desired + budget.offset[2], 0),
        }
        self._store.update(entry, entry.manifest | {"status": status})
        budget.enqueued = False

    def _expected(self, pods: list[Pod]) -> int:
        """Return `expectedPods`. Each workload counts at its full size, however many pods exist."""
        sizes: dict[str, int] = {}
        for pod in pods:
            owner = self._store.controller_of(pod)
            workload = owner.obj if owner else pod
            if isinstance(workload, Deployment | ReplicaSet | StatefulSet):
                sizes[workload.metadata.uid] = workload.spec.replicas
            else:
                sizes[pod.metadata.uid] = 1
        return sum(sizes.values())


def _offset(entry: Entry[PodDisruptionBudget], expected: int, healthy: int) -> tuple[int, int, int]:
    stated = entry.manifest.get("status", {})
    more_expected = max(stated.get("expectedPods", 0) - expected, 0)
    more_healthy = max(stated.get("currentHealthy", 0) - healthy, 0)
    allowed = max(healthy + more_healthy - _desired(entry.obj, expected + more_expected), 0)
    return more_expected, more_healthy, stated.get("disruptionsAllowed", allowed) - allowed


def _desired(budget: PodDisruptionBudget, expected: int) -> int:
    if budget.spec.max_unavailable is not None:
        return max(expected - _scaled(budget.spec.max_unavailable, expected), 0)
    return _scaled(budget.spec.min_available or 0, expected)


def _scaled(count: int | str, total: int) -> int:
    return count if isinstance(count, int) else math.ceil(int(count.rstrip("%")) * total / 100)
