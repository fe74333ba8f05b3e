"""A fake of the controller that evicts pods whose devices have a `NoExecute` taint."""

import math
from functools import partial
from typing import Any

from lahar.api.core import Taint
from lahar.api.device_taints import device_taints
from lahar.api.devices import (
    AllocatedDevice,
    DeviceClass,
    DeviceTaintRule,
    ResourceClaim,
    ResourceSlice,
)
from lahar.api.disruptions import disruption_target
from lahar.api.meta import key_of
from lahar.api.pod import Pod
from lahar.api.taints import tolerates
from lahar.sim.apiserver.clock import Clock
from lahar.sim.apiserver.patches import with_conditions
from lahar.sim.apiserver.store import Entry, Store


class DeviceTaints:
    def __init__(self, store: Store, clock: Clock) -> None:
        self._store = store
        self._clock = clock
        self._taints: dict[tuple[str, str, str], dict[Taint, float]] = {}
        """By driver, pool and device, each taint with the time at which it was first seen."""
        self._is_stale = False
        for kind in (ResourceSlice, DeviceTaintRule, DeviceClass):
            store.watch(kind, self._changed)
        store.watch(ResourceClaim, self._claim_changed)

    def _changed(self, _entry: Entry[Any]) -> None:
        if not self._is_stale:
            self._is_stale = True
            self._clock.soon(self._read_taints)

    def _claim_changed(self, entry: Entry[ResourceClaim]) -> None:
        if self._taints:
            self._clock.soon(partial(self._check, entry))

    def _read_taints(self) -> None:
        table, before = self._store.table, self._taints
        rules = [entry.obj for entry in table(DeviceTaintRule).values()]
        classes = {name: entry.obj for name, entry in table(DeviceClass).items()}
        self._taints, self._is_stale = {}, False
        for spec in (entry.obj.spec for entry in table(ResourceSlice).values()):
            for device in spec.devices:
                name = (spec.driver, spec.pool.name, device.name)
                for taint in device_taints(device, spec, rules, classes):
                    if taint.effect == "NoExecute":
                        since = before.get(name, {}).get(taint, self._clock.now)
                        self._taints.setdefault(name, {})[taint] = since
        for entry in list(table(ResourceClaim).values()) if self._taints else ():
            self._check(entry)

    def _check(self, entry: Entry[ResourceClaim]) -> None:
        claim = entry.obj
        due = min(map(self._tolerated_until, claim.results), default=math.inf)
        if entry.gone or due == math.inf:
            return
        if due > self._clock.now:
            self._clock.at(due, partial(self._check, entry))
            return
        for consumer in claim.status.reserved_for:
            pod = self._store.table(Pod).get(key_of(claim.metadata.namespace, consumer.name))
            if pod and pod.obj.metadata.uid == consumer.uid and not pod.obj.terminating:
                message = "a device that it uses has a NoExecute taint"
                mark = disruption_target(
                    "DeletionByDeviceTaintManager", message, self._clock.timestamp
                )
                conditions = with_conditions(pod.manifest, [mark])
                self._store.patch(pod, {"status": {"conditions": conditions}})
                self._store.delete(pod)

    def _tolerated_until(self, result: AllocatedDevice) -> float:
        until = math.inf
        for taint, since in self._taints.get(
            (result.driver, result.pool, result.device), {}
        ).items():
            limits = [t.toleration_seconds for t in result.tolerations if tolerates([t], taint)]
            if None not in limits:
                until = min(until, since + max(filter(None, limits), default=0))
        return until
