"""What queues deserve, and are guaranteed, on the nodes with one value of a label.

The amounts are in `lahar.dev/deserved-by-node-label` and `lahar.dev/guarantee-by-node-label`. A
queue that states none for a label shares those of its nearest ancestor that does.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from lahar.api import keys
from lahar.api.label_limits import ByLabel, amounts_for
from lahar.api.quantity import Resources, add
from lahar.cluster.model.job import Job
from lahar.cluster.model.queues import Queue
from lahar.cluster.model.task import LEAVING, NOWHERE, Task
from lahar.cluster.nodes.arrays import Mask
from lahar.cluster.state import Cluster
from lahar.cluster.tally import Tally
from lahar.scheduler.framework.hints import ANY_POD_LEAVES, Hint
from lahar.scheduler.framework.hooks import (
    Filter,
    Protect,
    Protection,
    Rule,
    SharesOfNodes,
    VictimSearch,
)
from lahar.scheduler.framework.verdict import Rejection, Verdict
from lahar.scheduler.rules.label_quota import LabelAmount
from lahar.scheduler.rules.reserved_nodes import assumed_reserved, in_own_reservation, reserved_now


class _Pool(NamedTuple):
    """The nodes with one value of a label."""

    label: str
    value: str

    def __str__(self) -> str:
        return f"{self.label}={self.value}"


@dataclass(slots=True)
class _Amounts:
    """What the queues that state a label have of one pool."""

    deserved: dict[Queue, Resources] = field(default_factory=dict)
    """At least the guarantee."""
    guarantee: dict[Queue, Resources] = field(default_factory=dict)


class LabelShares(Rule, Filter, Protect, SharesOfNodes):
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._stating: dict[str, dict[Queue, None]] = {}
        """By label, the queues that state amounts for it."""
        self._pools: dict[_Pool, _Amounts] = {}
        self._counted_for: object = None
        self._tally: Tally[tuple[Queue, _Pool]] = Tally(self._keys_of)

    def update(self) -> bool:
        cluster, queues = self._cluster, self._cluster.queues.by_name.values()
        self._stating, self._pools = {}, {}
        for queue in queues:
            for label in _deserved(queue) | _guarantee(queue):
                self._stating.setdefault(label, {})[queue] = None
        if not self._stating:
            cluster.remove_tally(self._tally)
            self._counted_for = None
            return False
        columns = {label: cluster.nodes.label(label) for label in self._stating}
        for label, column in columns.items():
            for value in column.code_of:
                if value is not None:
                    self._read_pool(_Pool(label, value))
        values = [(each.codes.tobytes(), list(each.code_of)) for each in columns.values()]
        basis = (self._stating, values, [queue.lineage for queue in queues], reserved_now(cluster))
        if basis != self._counted_for:
            self._counted_for = basis
            cluster.add_tally(self._tally)
        return True

    def filter(self, task: Task) -> Sequence[Rejection]:
        """Keeps other queues' unused guarantees free."""
        queue = task.job.queue if task.job else None
        return [
            self._rejection(queue, pool, name, wanted)
            for pool, amounts in self._pools.items()
            if queue and amounts.guarantee
            for name, wanted in task.shape.request.items()
            if any(name in each for each in amounts.guarantee.values())
        ]

    def hints(self, task: Task) -> Sequence[Hint]:
        return (ANY_POD_LEAVES,) if any(each.guarantee for each in self._pools.values()) else ()

    def protects(self, search: VictimSearch, victims: Sequence[Task]) -> Protection | None:
        job, claimant = victims[0].job, search.claimant.queue
        if not (search.reclaim and job and claimant):
            return None
        lost: dict[tuple[Queue, _Pool], Resources] = {}
        for victim in victims:
            for key in self._keys_of(victim, job, victim.row):
                add(lost.setdefault(key, {}), victim.charge)
        for (queue, pool), amounts in lost.items():
            floors, used = self._pools[pool].guarantee.get(queue, {}), self._used(queue, pool)
            below = (used.get(n, 0) - amounts[n] < floors[n] for n in floors if n in amounts)
            if queue not in claimant.lineage and any(below):
                return Protection(f"queue {queue.name} would fall below its guarantee on {pool}")
        return None

    def entitles(self, queue: Queue, amounts: Resources) -> bool:
        return any(self._within_share(queue, pool, amounts) for pool in self._pools)

    def reclaimable(self, search: VictimSearch, victim: Task) -> bool | None:
        claimant, owner = search.claimant.queue, victim.job.queue if victim.job else None
        if claimant is None or owner is None:
            return None
        verdict, charge = None, victim.charge
        for pool in self._pools_of(victim.row):
            theirs = self._stated_by(owner, pool.label)
            if theirs is self._stated_by(claimant, pool.label):
                continue
            if theirs and (share := self._pools[pool].deserved.get(theirs)):
                if _is_within(share, self._used(theirs, pool), dict.fromkeys(charge, 0)):
                    return False
            wanted = {name: n for name, n in search.amounts.items() if name in charge}
            verdict = verdict or self._within_share(claimant, pool, wanted) or None
        return verdict

    def guaranteed_nodes(self, queue: Queue, amounts: Resources) -> Iterator[Mask]:
        for pool, stated in self._pools.items():
            if _is_within(stated.guarantee.get(queue, {}), self._used(queue, pool), amounts):
                yield self._nodes(pool)

    def amounts_of(self, queue: Queue) -> Iterator[LabelAmount]:
        for pool, stated in self._pools.items():
            used = self._used(queue, pool)
            for name, amount in stated.guarantee.get(queue, {}).items():
                yield LabelAmount(str(pool), name, "guarantee", amount, used.get(name, 0))
            for name, amount in stated.deserved.get(queue, {}).items():
                yield LabelAmount(str(pool), name, "deserved", amount, used.get(name, 0))

    def _read_pool(self, pool: _Pool) -> None:
        amounts = _Amounts()
        for queue in self._stating[pool.label]:
            deserved = amounts_for(_deserved(queue).get(pool.label, {}), pool.value)
            guarantee = amounts_for(_guarantee(queue).get(pool.label, {}), pool.value)
            if deserved or guarantee:
                amounts.deserved[queue] = {
                    name: max(deserved.get(name, 0), guarantee.get(name, 0))
                    for name in deserved | guarantee
                }
            if any(guarantee.values()):
                amounts.guarantee[queue] = {name: n for name, n in guarantee.items() if n}
        if amounts.deserved:
            self._pools[pool] = amounts

    def _keys_of(self, task: Task, job: Job, row: int) -> list[tuple[Queue, _Pool]]:
        if task.state is LEAVING or job.queue is None:
            return []
        if in_own_reservation(self._cluster, job.queue, row):
            return []
        return [
            (queue, pool)
            for pool in self._pools_of(row)
            for queue in job.queue.lineage
            if queue in self._stating[pool.label]
        ]

    def _pools_of(self, row: int) -> list[_Pool]:
        node = self._cluster.nodes.objects[row] if row != NOWHERE else None
        labels = node.metadata.labels if node else {}
        pools = (_Pool(label, labels[label]) for label in self._stating if label in labels)
        return [pool for pool in pools if pool in self._pools]

    def _nodes(self, pool: _Pool) -> Mask:
        column = self._cluster.nodes.label(pool.label)
        nodes: Mask = column.codes == column.code_of.get(pool.value, -1)
        return nodes

    def _stated_by(self, queue: Queue, label: str) -> Queue | None:
        return next((each for each in queue.lineage if each in self._stating[label]), None)

    def _used(self, queue: Queue, pool: _Pool) -> Resources:
        return self._tally.amounts((queue, pool))

    def _within_share(self, queue: Queue, pool: _Pool, amounts: Resources) -> bool:
        level = self._stated_by(queue, pool.label)
        share = self._pools[pool].deserved.get(level, {}) if level else {}
        if self._cluster.bound_for_reservation:
            apart = assumed_reserved(self._cluster)
            amounts = {name: max(n - apart.get(name, 0), 0) for name, n in amounts.items()}
        return level is not None and _is_within(share, self._used(level, pool), amounts)

    def _rejection(self, queue: Queue, pool: _Pool, name: str, wanted: int) -> Rejection:
        nodes, table = self._nodes(pool), self._cluster.nodes
        before, after = (self._unused(pool, name, queue, more) for more in (0, wanted))
        kept = sum(after.values())
        in_service = nodes & self._cluster.usable.open_nodes(name).astype(bool)
        free = int(np.maximum(table.free[name][in_service], 0).sum())
        if not kept or wanted <= sum(before.values()) - kept or wanted + kept <= free:
            return Rejection(table.mask(()), Verdict.BUSY, "")
        whose = max(after, key=after.__getitem__).name
        reason = f"{name} on {pool} is guaranteed to queue {whose} ({keys.GUARANTEE_BY_LABEL})"
        return Rejection(in_service, Verdict.BUSY, reason, partial(self._users, in_service, name))

    def _unused(self, pool: _Pool, name: str, user: Queue, more: int) -> dict[Queue, int]:
        """What is guaranteed and unused once `user` has `more`, by the highest queue that has a
        guarantee in each branch of the tree."""
        floors = self._pools[pool].guarantee
        below, tops = dict.fromkeys(floors, 0), {}
        for queue in sorted(floors, key=lambda each: -len(each.lineage)):
            used = self._used(queue, pool).get(name, 0) + more * (queue in user.lineage)
            unused = max(floors[queue].get(name, 0) - used, below[queue])
            if parent := next((each for each in queue.lineage[1:] if each in floors), None):
                below[parent] += unused
            else:
                tops[queue] = unused
        return tops

    def _users(self, nodes: Mask, name: str, row: int) -> list[Task]:
        tasks_on = self._cluster.tasks_on
        return [
            task
            for each in nodes.nonzero()[0].tolist()
            for task in tasks_on.get(each, ())
            if name in task.shape.request
        ]


def _is_within(limits: Resources, used: Resources, more: Resources) -> bool:
    """False too if `limits` name no resource of `more`."""
    named = [name for name in more if name in limits]
    return bool(named) and all(used.get(name, 0) + more[name] <= limits[name] for name in named)


def _deserved(queue: Queue) -> ByLabel:
    amounts: ByLabel = queue.stated.get("deserved_by_node_label", {})
    return amounts


def _guarantee(queue: Queue) -> ByLabel:
    amounts: ByLabel = queue.stated.get("guarantee_by_node_label", {})
    return amounts
