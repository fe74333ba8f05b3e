"""ResourceQuotas: their usage follows the pods, and a pod that would exceed one is refused."""

from collections import defaultdict
from dataclasses import dataclass, field

from lahar.api.core import ResourceQuota
from lahar.api.errors import InputError
from lahar.api.pod import Pod
from lahar.api.quantity import Resources, add, format_amount, format_resources, parse_resources
from lahar.api.quotas import in_scope, pod_usage
from lahar.sim.apiserver.clock import Clock
from lahar.sim.apiserver.store import Entry, Store


class OverQuotaError(InputError):
    pass


@dataclass(slots=True)
class _Usage:
    entry: Entry[ResourceQuota]
    used: Resources = field(default_factory=dict)
    charges: dict[str, Resources] = field(default_factory=dict)
    untracked: Resources | None = None
    """Usage in the initial status that no pod of the input accounts for. It is never released."""
    enqueued: bool = False

    @property
    def hard(self) -> Resources:
        return parse_resources(self.entry.obj.spec.hard or self.entry.obj.status.hard)

    def total(self, resource: str) -> int:
        return self.used.get(resource, 0) + (self.untracked or {}).get(resource, 0)


class Quotas:
    def __init__(self, store: Store, clock: Clock) -> None:
        self._store = store
        self._clock = clock
        self._usages: dict[str, dict[str, _Usage]] = defaultdict(dict)
        store.watch(ResourceQuota, self._quota_changed)

    def covers(self, namespace: str) -> bool:
        return bool(self._usages.get(namespace))

    def admit(self, pod: Pod) -> None:
        """Raise OverQuotaError if a quota of the pod's namespace has no room for it."""
        wanted = pod_usage(pod.spec)
        for name, usage in self._usages[pod.metadata.namespace].items():
            if not in_scope(usage.entry.obj, pod.spec):
                continue
            for resource, limit in usage.hard.items():
                more, used = wanted.get(resource, 0), usage.total(resource)
                if more and used + more > limit:
                    asked, taken, most = (format_amount(resource, n) for n in (more, used, limit))
                    raise OverQuotaError(
                        f"exceeded quota {name}: it asks for {asked} {resource}, "
                        f"and {taken} of {most} is used"
                    )

    def _quota_changed(self, entry: Entry[ResourceQuota]) -> None:
        meta = entry.obj.metadata
        usages = self._usages[meta.namespace]
        if entry.gone:
            del usages[meta.name]
            return
        if meta.name not in usages:
            usages[meta.name] = _Usage(entry)
            self._store.watch(Pod, self._pod_changed)
            for pod in self._store.table(Pod).values():
                if pod.obj.metadata.namespace == meta.namespace:
                    self._charge(usages[meta.name], pod)
        self._enqueue(usages[meta.name])

    def _pod_changed(self, entry: Entry[Pod]) -> None:
        if usages := self._usages.get(entry.obj.metadata.namespace):
            for usage in usages.values():
                self._charge(usage, entry)

    def _charge(self, usage: _Usage, entry: Entry[Pod]) -> None:
        pod, uid = entry.obj, entry.obj.metadata.uid
        counts = not entry.gone and not pod.finished and in_scope(usage.entry.obj, pod.spec)
        if counts and uid not in usage.charges:
            usage.charges[uid] = pod_usage(pod.spec)
            add(usage.used, usage.charges[uid])
            self._enqueue(usage)
        elif not counts and uid in usage.charges:
            add(usage.used, usage.charges.pop(uid), times=-1)
            self._enqueue(usage)

    def _enqueue(self, usage: _Usage) -> None:
        if not usage.enqueued:
            usage.enqueued = True
            self._clock.soon(lambda: self._update_status(usage))

    def _update_status(self, usage: _Usage) -> None:
        entry = usage.entry
        if entry.gone:
            return
        if usage.untracked is None:
            stated = parse_resources(entry.obj.status.used)
            usage.untracked = {
                name: max(value - usage.used.get(name, 0), 0) for name, value in stated.items()
            }
        hard = usage.hard
        used = {resource: usage.total(resource) for resource in hard}
        status = {"hard": format_resources(hard), "used": format_resources(used)}
        self._store.update(entry, entry.manifest | {"status": status})
        usage.enqueued = False
