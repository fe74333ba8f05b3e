"""Finds work that comes back for ever, which a run must not wait for."""

from collections import Counter

from lahar.api.core import BatchJob, ReplicaSet
from lahar.api.cron import CronJob
from lahar.api.duration import format_duration
from lahar.api.pod import Pod
from lahar.sim.apiserver.clock import Clock
from lahar.sim.apiserver.link import LivelockError
from lahar.sim.apiserver.store import Entry, Store

_ATTEMPTS_AWAITED = 100
_BURST = 1000
"""A pod that is started this many times in no more seconds is in a loop with no back-off."""


class Recurrence:
    def __init__(self, store: Store, clock: Clock) -> None:
        self._store = store
        self._clock = clock
        self._attempts: Counter[str] = Counter()
        """By the key of a pod, or by the uid of an owner whose pods get a new name each time."""
        self._burst_began: dict[str, float] = {}
        self._bound: set[Entry[Pod]] = set()
        store.watch(Pod, self._pod_changed)

    def recurs(self, entry: Entry[Pod]) -> bool:
        owner = self._store.controller_of(entry.obj)
        parent = owner and self._store.controller_of(owner.obj)
        by_cron = parent is not None and isinstance(parent.obj, CronJob)
        key, size = self._identity(entry.obj)
        return by_cron or self._attempts[key] >= _ATTEMPTS_AWAITED * size

    def _pod_changed(self, entry: Entry[Pod]) -> None:
        pod = entry.obj
        if pod.spec.node_name and not (entry.gone or pod.finished):
            self._bound.add(entry)
        elif entry in self._bound:
            self._bound.remove(entry)
            key, size = self._identity(pod)
            if key == pod.key or pod.status.phase == "Failed":
                self._count(pod, key, size)

    def _identity(self, pod: Pod) -> tuple[str, int]:
        """What its attempts are counted under, and how many pods share that."""
        owner = self._store.controller_of(pod)
        if owner is None or not isinstance(owner.obj, ReplicaSet | BatchJob):
            return pod.key, 1
        spec = owner.manifest.get("spec", {})
        return owner.obj.metadata.uid, max(spec.get("replicas", spec.get("parallelism", 1)), 1)

    def _count(self, pod: Pod, key: str, size: int) -> None:
        self._attempts[key] += 1
        if self._attempts[key] % (_BURST * size):
            return
        now, began = self._clock.now, self._burst_began.get(key, self._clock.start)
        self._burst_began[key] = now
        if now - began <= _BURST:
            raise LivelockError(
                f"the simulation is stuck at {format_duration(self._clock.elapsed)}: pod "
                f"{pod.key} was started {_BURST:,} times within {_BURST:,} seconds, counting the "
                "pods that it replaced"
            )
