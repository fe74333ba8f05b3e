"""Counts which devices, and how much of them, a set of claims uses."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from typing import TypeVar

from lahar.cluster.model.task import NOWHERE, Task
from lahar.scheduler.allocators.devices.allocation import Allocation
from lahar.scheduler.allocators.devices.pools import CounterId, DeviceId, Pool, PoolId, nanos

Key = TypeVar("Key", bound=Hashable)
FREE, SHARED, TAKEN = range(3)


class Usage:
    """An allocation uses its devices once, however many pods have its claim."""

    def __init__(self) -> None:
        self.consumed: Counter[tuple[DeviceId, str]] = Counter()
        """By shared device and capacity."""
        self.claims_in: dict[PoolId, Counter[str]] = {}
        self.changed_pools: set[PoolId] = set()
        """For whoever caches what is free to read and clear."""
        self._holders: dict[str, dict[Allocation, Counter[Task | None]]] = {}
        self._users: Counter[DeviceId] = Counter()
        self._sole_users: Counter[DeviceId] = Counter()

    def count(self, key: str, allocation: Allocation, holder: Task | None, sign: int) -> None:
        """`holder` takes (1) or gives up (-1) the claim `key`; None stands for the claim itself."""
        by_allocation = self._holders.setdefault(key, {})
        holders = by_allocation.setdefault(allocation, Counter())
        was_held = bool(holders)
        _bump(holders, holder, sign)
        if not holders:
            del by_allocation[allocation]
            if not by_allocation:
                del self._holders[key]
        if was_held != bool(holders):
            self._use(key, allocation, sign)

    def allocation_of(self, key: str) -> tuple[Allocation, int] | None:
        """What a claim has now, and how many pods use it. Room that is only kept gives it nothing,
        as others may still have those devices."""
        for allocation, holders in self._holders.get(key, {}).items():
            pods = sum(each is not None and each.row != NOWHERE for each in holders)
            if pods or None in holders:
                return allocation, pods
        return None

    def pods_with(self, key: str) -> list[Task]:
        holders = (each for some in self._holders.get(key, {}).values() for each in some)
        return [each for each in holders if each and each.row != NOWHERE]

    def state(self, device: DeviceId) -> int:
        return TAKEN if device in self._sole_users else SHARED if device in self._users else FREE

    def drawn(self, pool: Pool) -> Counter[CounterId]:
        """What the devices in use draw from the pool's counters."""
        drawn: Counter[CounterId] = Counter()
        for device in pool.devices.values():
            for counter, amount in device.counters if device.id in self._users else ():
                drawn[counter] += amount
        return drawn

    def has_room(self, key: str, allocation: Allocation, pools: Mapping[PoolId, Pool]) -> bool:
        """Whether the claim `key` could have this allocation in place of those it has."""
        own = list(self._holders.get(key, ()))
        changes = [*((each, -1) for each in own), (allocation, 1)]
        for each, sign in changes:
            self._use(key, each, sign)
        overused = any(self._overused(allocation, pools))
        for each, sign in reversed(changes):
            self._use(key, each, -sign)
        return not overused

    def _overused(self, allocation: Allocation, pools: Mapping[PoolId, Pool]) -> Iterator[bool]:
        for _, name, admin_access, share in allocation.results:
            pool = pools.get(name[:2])
            if admin_access:
                continue
            yield name in self._sole_users and self._users[name] > 1
            if pool and (device := pool.devices.get(name[2])):
                drawn = self.drawn(pool) if device.counters else Counter()
                yield any(drawn[each] > pool.counters.get(each, 0) for each, _ in device.counters)
                for capacity, size in device.spec.capacity.items() if share else ():
                    yield self.consumed[name, capacity] > nanos(size.value)

    def _use(self, key: str, allocation: Allocation, sign: int) -> None:
        for _, device, admin_access, share in allocation.results:
            if admin_access:
                continue
            pool = device[:2]
            self.changed_pools.add(pool)
            _bump(self.claims_in.setdefault(pool, Counter()), key, sign)
            if not self.claims_in[pool]:
                del self.claims_in[pool]
            _bump(self._users, device, sign)
            if share is None:
                _bump(self._sole_users, device, sign)
            for capacity, amount in share or ():
                _bump(self.consumed, (device, capacity), sign * amount)


def _bump(counter: Counter[Key], key: Key, amount: int) -> None:
    if total := counter.get(key, 0) + amount:
        counter[key] = total
    else:
        counter.pop(key, None)
