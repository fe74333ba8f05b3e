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
class _Ledger:
    entry: Entry[ResourceQuota]
    used: Resources = field(default_factory=dict)
    charges: dict[str, Resources] = field(default_factory=dict)
    unseen: Resources | None = None
    """Usage in the starting status that no pod of the input accounts for. It stays for ever."""
    stale: bool = False

    @property
    def hard(self) -> Resources:
        return parse_resources(self.entry.obj.spec.hard or self.entry.obj.status.hard)

    def total(self, resource: str) -> int:
        return self.used.get(resource, 0) + (self.unseen or {}).get(resource, 0)


class Quotas:
    def __init__(self, store: Store, clock: Clock) -> None:
        self._store = store
        self._clock = clock
        self._ledgers: dict[str, dict[str, _Ledger]] = defaultdict(dict)
        store.watch(ResourceQuota, self._quota_changed)
        store.watch(Pod, self._pod_changed)

    def covers(self, namespace: str) -> bool:
        return bool(self._ledgers.get(namespace))

    def admit(self, pod: Pod) -> None:
        """Raise OverQuotaError if a quota of the pod's namespace has no room for it."""
        wanted = pod_usage(pod.spec)
        for name, ledger in self._ledgers[pod.metadata.namespace].items():
            if not in_scope(ledger.entry.obj, pod.spec):
                continue
            for resource, limit in ledger.hard.items():
                more, used = wanted.get(resource, 0), ledger.total(resource)
                if more and used + more > limit:
                    asked, taken, most = (format_amount(resource, n) for n in (more, used, limit))
                    raise OverQuotaError(
                        f"exceeded quota {name}: it asks for {asked} {resource}, "
                        f"and {taken} of {most} is used"
                    )

    def _quota_changed(self, entry: Entry[ResourceQuota]) -> None:
        meta = entry.obj.metadata
        ledgers = self._ledgers[meta.namespace]
        if entry.gone:
            del ledgers[meta.name]
            return
        if meta.name not in ledgers:
            ledgers[meta.name] = _Ledger(entry)
            for pod in self._store.table(Pod).values():
                if pod.obj.metadata.namespace == meta.namespace:
                    self._charge(ledgers[meta.name], pod)
        self._touch(ledgers[meta.name])

    def _pod_changed(self, entry: Entry[Pod]) -> None:
        if ledgers := self._ledgers.get(entry.obj.metadata.namespace):
            for ledger in ledgers.values():
                self._charge(ledger, entry)

    def _charge(self, ledger: _Ledger, entry: Entry[Pod]) -> None:
        pod, uid = entry.obj, entry.obj.metadata.uid
        counts = not entry.gone and not pod.finished and in_scope(ledger.entry.obj, pod.spec)
        if counts and uid not in ledger.charges:
            ledger.charges[uid] = pod_usage(pod.spec)
            add(ledger.used, ledger.charges[uid])
            self._touch(ledger)
        elif not counts and uid in ledger.charges:
            add(ledger.used, ledger.charges.pop(uid), times=-1)
            self._touch(ledger)

    def _touch(self, ledger: _Ledger) -> None:
        if not ledger.stale:
            ledger.stale = True
            self._clock.soon(lambda: self._publish(ledger))

    def _publish(self, ledger: _Ledger) -> None:
        entry = ledger.entry
        if entry.gone:
            return
        if ledger.unseen is None:
            stated = parse_resources(entry.obj.status.used)
            ledger.unseen = {
                name: max(value - ledger.used.get(name, 0), 0) for name, value in stated.items()
            }
        hard = ledger.hard
        used = {resource: ledger.total(resource) for resource in hard}
        status = {"hard": format_resources(hard), "used": format_resources(used)}
        self._store.update(entry, entry.manifest | {"status": status})
        ledger.stale = False
