"""Which devices each node reaches, and which classes they are in."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from lahar.api.core import Node
from lahar.api.device_selectors import selects
from lahar.api.device_taints import device_taints
from lahar.api.devices import (
    IMPLICIT_RESOURCE,
    DeviceClass,
    DeviceTaintRule,
    ResourceSlice,
    qualified,
)
from lahar.api.errors import InputError
from lahar.api.meta import seconds
from lahar.api.quantity import DEVICE_CLASS, Resources, amount
from lahar.api.selectors import NodeSelector
from lahar.cluster.nodes.arrays import Amounts, Mask, resized
from lahar.cluster.state import Cluster
from lahar.scheduler.allocators.devices.pools import (
    NANO,
    Device,
    DeviceId,
    Pool,
    PoolId,
    nanos,
    read_pool,
)


class NodeDevices(NamedTuple):
    pools: dict[PoolId, Pool]
    by_class: dict[str, list[Device]]
    errors: dict[str, str]
    """By class, why its selectors failed on one of the node's devices."""
    offered: Resources
    """Its devices as resources of the node."""


NO_DEVICES = NodeDevices({}, {}, {}, {})


class Catalog:
    """It is told of changes as they come, and works them in with `refresh`."""

    def __init__(self, cluster: Cluster) -> None:
        self.classes: dict[str, DeviceClass] = {}
        self.backing: dict[str, str] = {}
        """By extended resource, the class that stands in for it."""
        self.countable: frozenset[str] = frozenset()
        """The classes, as resources, that have devices, none of which can be shared."""
        self.pools: dict[PoolId, Pool] = {}
        self.by_row: dict[int, NodeDevices] = {}
        self.rows_of: dict[PoolId, set[int]] = {}
        self.remote: set[PoolId] = set()
        """The pools with devices that more than one node may reach."""
        self.revision = 0
        self.changed_at: Amounts = np.zeros(0, dtype=np.int64)
        """By row, the `revision` at which its devices last changed."""
        self._cluster = cluster
        self._slices: dict[PoolId, dict[str, ResourceSlice]] = {}
        self._pool_of: dict[str, PoolId] = {}
        self._local: dict[str, set[PoolId]] = {}
        self._asked_for: set[str] = set()
        self._stale_pools: set[PoolId] = set()
        self._stale_rows: set[int] = set()
        self._all_stale = False

    def note_slice(self, name: str) -> None:
        if old := self._pool_of.pop(name, None):
            del self._slices[old][name]
            self._stale_pools.add(old)
        if new := self._cluster.stored(ResourceSlice).get(name):
            pool = self._pool_of[name] = (new.spec.driver, new.spec.pool.name)
            self._slices.setdefault(pool, {})[name] = new
            self._stale_pools.add(pool)

    def note_class_or_taint_rule(self) -> None:
        self._stale_pools.update(self._slices)
        self._all_stale = True

    def note_node(self, row: int, old: Node | None, new: Node | None) -> bool:
        """Returns whether `refresh` has work to do for it."""
        if not self._slices or (old and new and _matters(old) == _matters(new)):
            return False
        self._stale_rows.add(row)
        return True

    def offer(self, resource: str) -> None:
        """Have nodes list a class's implicit extended resource, or a capacity of its devices.
        There are many of those, and few are used."""
        if resource not in self._asked_for:
            self._asked_for.add(resource)
            self._all_stale = True
            self._cluster.catch_up_by()

    def class_backing(self, resource: str) -> str | None:
        if resource.startswith(IMPLICIT_RESOURCE):
            name = resource.removeprefix(IMPLICIT_RESOURCE)
            return name if name in self.classes else None
        return self.backing.get(resource)

    def device(self, name: DeviceId) -> Device | None:
        pool = self.pools.get(name[:2])
        return pool.devices.get(name[2]) if pool else None

    def is_in_class(self, name: DeviceId, device_class: str) -> bool:
        """Whether some node has the device among those of the class."""
        for row in self.rows_of.get(name[:2], ()) if self.device(name) else ():
            if any(each.id == name for each in self.by_row[row].by_class.get(device_class, ())):
                return True
        return False

    def reached_by(self, selector: NodeSelector) -> Mask:
        nodes = self._cluster.nodes
        reached = np.zeros(nodes.size, dtype=bool)
        for term in selector.node_selector_terms:
            reached |= nodes.matching_term(term)
        return reached

    def refresh(self) -> list[int]:
        """Returns the rows whose devices have changed."""
        if not (self._all_stale or self._stale_pools or self._stale_rows):
            return []
        edited = self._all_stale and self._read_classes()
        for pool in sorted(self._stale_pools):
            self._read_pool(pool)
        nodes, rows = self._cluster.nodes, self._stale_rows
        if self._all_stale:
            rows.update(nodes.row_of.values())
        self._stale_pools, self._stale_rows, self._all_stale = set(), set(), False
        self.revision += 1
        self.changed_at = resized(self.changed_at, nodes.size)
        masks: dict[NodeSelector, Mask] = {}
        changed = []
        for row in sorted(rows):
            old, new = self.by_row.pop(row, NO_DEVICES), self._devices_on(row, masks)
            for pool in old.pools:
                self.rows_of[pool].discard(row)
                if not self.rows_of[pool]:
                    del self.rows_of[pool]
            for pool in new.pools:
                self.rows_of.setdefault(pool, set()).add(row)
                self.by_row[row] = new
            self.changed_at[row] = self.revision
            if new != old or (edited and new.pools):
                changed.append(row)
        if changed:
            self._find_countable()
        return changed

    def _read_classes(self) -> bool:
        old, self.classes = self.classes, dict(self._cluster.stored(DeviceClass))
        # Of two classes for one resource, the later one counts, then the first by name.
        ordered = sorted(
            self.classes.values(), key=lambda c: (-seconds(c.metadata.creation_timestamp), c.key)
        )
        self.backing = {each.spec.extended_resource_name: each.key for each in reversed(ordered)}
        self.backing.pop("", None)
        return {k: c.spec for k, c in old.items()} != {k: c.spec for k, c in self.classes.items()}

    def _read_pool(self, pool_id: PoolId) -> None:
        self._index(pool_id, self.pools.pop(pool_id, None), present=False)
        if not (slices := list(self._slices[pool_id].values())):
            del self._slices[pool_id]
            return
        rules, faults = self._cluster.stored(DeviceTaintRule).values(), self._cluster.changes.faults
        try:
            pool = read_pool(slices, partial(device_taints, rules=rules, classes=self.classes))
        except InputError as error:
            faults.append((slices[-1].ref, f"{error}; the pool {pool_id[1]} is not used"))
            return
        if any(device.spec.binding_conditions for device in pool.devices.values()):
            fault = "bindingConditions are not supported, so devices that have them are not used"
            faults.append((slices[-1].ref, fault))
        self.pools[pool_id] = pool
        self._index(pool_id, pool, present=True)

    def _index(self, pool_id: PoolId, pool: Pool | None, *, present: bool) -> None:
        row_of = self._cluster.nodes.row_of
        for reach in {device.reach for device in pool.devices.values()} if pool else ():
            if isinstance(reach, str):
                pools = self._local.setdefault(reach, set())
                self._stale_rows.update([row_of[reach]] if reach in row_of else ())
            else:
                pools, self._all_stale = self.remote, True
            (pools.add if present else pools.discard)(pool_id)
            if isinstance(reach, str) and not pools:
                del self._local[reach]

    def _devices_on(self, row: int, masks: dict[NodeSelector, Mask]) -> NodeDevices:
        node = self._cluster.nodes.objects[row]
        if node is None:
            return NO_DEVICES
        found = NodeDevices({}, {}, {}, {})
        for device in self._reached_from(node, row, masks):
            found.pools[device.id[:2]] = self.pools[device.id[:2]]
            for name, each in self.classes.items() if not device.spec.binding_conditions else ():
                try:
                    if selects(each.spec.selectors, device.id[0], device.spec):
                        found.by_class.setdefault(name, []).append(device)
                except InputError as error:
                    found.errors[name] = f"in DeviceClass {name}, {error}"
        found.offered.update(self._offered(node, found.by_class))
        return found

    def _reached_from(
        self, node: Node, row: int, masks: dict[NodeSelector, Mask]
    ) -> Iterator[Device]:
        for pool_id in sorted(self.remote.union(self._local.get(node.key, ()))):
            for device in self.pools[pool_id].devices.values():
                if isinstance(reach := device.reach, NodeSelector):
                    if reach not in masks:
                        masks[reach] = self.reached_by(reach)
                    if masks[reach][row]:
                        yield device
                elif reach in (None, node.key):
                    yield device

    def _offered(self, node: Node, by_class: dict[str, list[Device]]) -> Resources:
        offered = {DEVICE_CLASS + name: len(devices) for name, devices in by_class.items()}
        for resource in (*self.backing, *self._asked_for):
            capacity, _, name = resource.rpartition(f".{DEVICE_CLASS}")
            if capacity:
                offered[resource] = sum(_capacity(d, capacity) for d in by_class.get(name, ()))
            elif not lists(node, resource):
                offered[resource] = len(by_class.get(self.class_backing(resource) or "", ()))
        return {resource: n for resource, n in offered.items() if n}

    def _find_countable(self) -> None:
        found, shared = set(), set()
        for each in self.by_row.values():
            for name, devices in each.by_class.items():
                found.add(DEVICE_CLASS + name)
                if any(device.spec.allow_multiple_allocations for device in devices):
                    shared.add(DEVICE_CLASS + name)
        self.countable = frozenset(found - shared)


def lists(node: Node, resource: str) -> bool:
    """Whether a device plugin serves the extended resource on this node."""
    return amount(resource, (node.status.allocatable or node.status.capacity).get(resource, 0)) > 0


def _capacity(device: Device, name: str) -> int:
    driver, sizes = device.id[0], device.spec.capacity.items()
    wanted = qualified(name, driver)
    return sum(nanos(c.value) // NANO for key, c in sizes if qualified(key, driver) == wanted)


def _matters(node: Node) -> object:
    return node.metadata.labels, node.status.allocatable, node.status.capacity
