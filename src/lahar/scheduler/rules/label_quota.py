"""Limits on what a queue uses on the nodes with one value of a label, such as one GPU model.

Which limit a pod is charged to depends on its node, so this is a filter and not a `Quota`.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from lahar.api import keys
from lahar.api.errors import InputError
from lahar.api.label_limits import OTHER_VALUES, ByValue, label_limits, nodegroup_limits
from lahar.api.quantity import format_amount
from lahar.cluster.model.job import Job
from lahar.cluster.model.queues import Queue
from lahar.cluster.model.task import NOWHERE, PENDING, Task
from lahar.cluster.nodes.arrays import LARGEST, Amounts, Mask
from lahar.cluster.nodes.labels import Categories
from lahar.cluster.state import Cluster
from lahar.scheduler.framework.hints import ANY_POD_LEAVES, Hint
from lahar.scheduler.framework.hooks import Filter, Shortfall, Validate
from lahar.scheduler.framework.verdict import Rejection, Verdict

_UNLIMITED = 2**62
_VALUES_NAMED = 4


class LabelAmount(NamedTuple):
    """One of a queue's quotas on the nodes with one value of a label, and its use there."""

    nodes: str
    """As `label=value`."""
    resource: str
    quota: Literal["guarantee", "deserved", "capability"]
    amount: int
    used: int


class _LabelUsage:
    """One queue's limits and usage under one label, in arrays indexed by the label value's code."""

    def __init__(self, queue: Queue, label: str, limits: ByValue, column: Categories[str]) -> None:
        self.queue = queue
        self.label = label
        self.codes = column.codes.copy()
        self.values = list(column.code_of)
        others = limits.get(OTHER_VALUES, {})
        each = [{} if value is None else limits.get(value, others) for value in self.values]
        self.limits: dict[str, Amounts] = {
            name: np.array([min(n[name], LARGEST) if name in n else _UNLIMITED for n in each])
            for name in dict.fromkeys(name for amounts in each for name in amounts)
        }
        self.used = {name: np.zeros_like(limit) for name, limit in self.limits.items()}
        self._users: dict[int, Counter[Task]] = defaultdict(Counter)

    def is_current(self, column: Categories[str]) -> bool:
        return np.array_equal(self.codes, column.codes) and self.values == list(column.code_of)

    def count(self, task: Task, row: int, sign: int) -> None:
        # A row beyond the column is a node that was added later; `refresh` then rebuilds this.
        if row < len(self.codes) and (code := int(self.codes[row])):
            for name, used in self.used.items():
                used[code] += sign * task.shape.footprint.get(name, 0)
            self._users[code][task] += sign
            if not self._users[code][task]:
                del self._users[code][task]

    def rejections(self, task: Task, resource: str) -> Iterator[Rejection]:
        limit, wanted = self.limits[resource], task.shape.footprint[resource]
        never = wanted > limit
        exhausted = ~never & (self.used[resource] + wanted > limit)
        if never.any():
            yield Rejection(never[self.codes], Verdict.NEVER, self._reason(never, resource))
        obstacles = partial(self._obstacles, task, resource)
        yield Rejection(
            exhausted[self.codes], Verdict.BUSY, self._reason(exhausted, resource), obstacles
        )

    def shortfall(
        self, resource: str, pod_sets: Sequence[Sequence[Task]], nodes: Mask, *, empty: bool
    ) -> Shortfall | None:
        """The shortfall if the limits for the label values of `nodes`, summed, are too low."""
        usable = np.bincount(self.codes[nodes], minlength=len(self.values)) > 0
        limits = self.limits[resource][usable].tolist()
        if not limits or _UNLIMITED in limits:
            return None
        used = [0] * len(limits) if empty else self.used[resource][usable].tolist()
        asks = [pod_set[0].shape.footprint[resource] for pod_set in pod_sets]
        wanted = sum(ask * len(pod_set) for ask, pod_set in zip(asks, pod_sets, strict=True))
        unit = math.gcd(*asks)
        left = (max(limit - taken, 0) for limit, taken in zip(limits, used, strict=True))
        if sum(each // unit * unit for each in left) >= wanted:
            return None
        rule = f"limit on nodes with {self._named(usable)}"
        return Shortfall(self.queue, resource, sum(limits), sum(used), wanted, rule)

    def _obstacles(self, task: Task, resource: str, row: int) -> list[Task]:
        code = self.codes[row]
        return [
            other
            for other in self._users[int(code)]
            if other.row != NOWHERE and self.codes[other.row] == code
            if resource in other.shape.footprint
            if not (other.job is task.job and other.state is PENDING)
        ]

    def _reason(self, over: Mask, resource: str) -> str:
        limits = self.limits[resource][over]
        amount = f"{format_amount(resource, int(limits[0]))} " if len(limits) == 1 else ""
        return f"over queue {self.queue.name}'s limit of {amount}{resource} on {self._named(over)}"

    def _named(self, chosen: Mask) -> str:
        codes = chosen.nonzero()[0]
        names = sorted(str(self.values[code]) for code in codes[:_VALUES_NAMED])
        return f"{self.label}={' or '.join(names)}" + " or others" * (len(codes) > _VALUES_NAMED)


class LabelQuota(Filter, Validate):
    """Filters nodes by queues' label limits. It counts no pods until a queue has such a limit."""

    def __init__(self, cluster: Cluster, *, nodegroups: bool) -> None:
        self._cluster = cluster
        self._nodegroups = nodegroups
        self._queues_epoch = self._nodes_epoch = -1
        self._shared: dict[Queue, list[_LabelUsage]] = {}
        """The limits that a queue's descendants are charged to as well."""
        self._own: dict[Queue, list[_LabelUsage]] = {}
        self._charged: dict[Queue, list[_LabelUsage]] = {}
        self._faults: dict[Queue, str] = {}

    def count(self, task: Task, row: int, sign: int) -> None:
        for usage in self._usages(task.job):
            usage.count(task, row, sign)

    def count_in(self, queue: Queue, task: Task, row: int, sign: int) -> None:
        """As `count`, for a task that may have left its job."""
        for usage in self._usages_in(queue) if self.refresh() else ():
            usage.count(task, row, sign)

    def filter(self, task: Task) -> Sequence[Rejection]:
        if not self.refresh():
            return ()
        return [
            rejection
            for usage in self._usages(task.job)
            for resource in usage.limits
            if resource in task.shape.footprint
            for rejection in usage.rejections(task, resource)
        ]

    def hints(self, task: Task) -> Sequence[Hint]:
        return (ANY_POD_LEAVES,) if self.refresh() and self._usages(task.job) else ()

    def fault(self, job: Job) -> str:
        """A limit that cannot be parsed stops the queue's jobs, so that it is not ignored."""
        self.refresh()
        if not self._faults or job.queue is None:
            return ""
        broken = (each for each in self._cluster.queues.lineage(job.queue) if each in self._faults)
        return next((f"queue {each.name} is broken: {self._faults[each]}" for each in broken), "")

    def shortfall(
        self, pod_sets: Sequence[Sequence[Task]], possible: Callable[[Task], Mask], *, empty: bool
    ) -> Shortfall | None:
        """The limit that blocks these pods, however many more such nodes there were.

        With `empty`, only one that would block them even if the queue ran nothing else.
        """
        for usage in self._usages(pod_sets[0][0].job) if self.refresh() else ():
            for resource in usage.limits:
                asking = [pod_set for pod_set in pod_sets if resource in pod_set[0].shape.footprint]
                for some in [[pod_set] for pod_set in asking] + [asking] * (len(asking) > 1):
                    nodes = np.logical_or.reduce([possible(pod_set[0]) for pod_set in some])
                    if found := usage.shortfall(resource, some, nodes, empty=empty):
                        return found
        return None

    def amounts_of(self, queue: Queue) -> Iterator[LabelAmount]:
        for usage in (*self._own.get(queue, ()), *self._shared.get(queue, ())):
            for resource, limits in usage.limits.items():
                for code in np.flatnonzero(limits != _UNLIMITED).tolist():
                    nodes, used = f"{usage.label}={usage.values[code]}", usage.used[resource][code]
                    yield LabelAmount(nodes, resource, "capability", int(limits[code]), int(used))

    def refresh(self) -> bool:
        """Follow changes to queues and node labels. Returns whether any queue has a limit."""
        nodes, queues = self._cluster.nodes, self._cluster.queues
        if queues.epoch != self._queues_epoch:
            self._rebuild()
        elif nodes.epoch != self._nodes_epoch:
            counters = (*self._shared.values(), *self._own.values())
            if not all(
                each.is_current(nodes.label(each.label)) for counter in counters for each in counter
            ):
                self._rebuild()
        self._queues_epoch, self._nodes_epoch = queues.epoch, nodes.epoch
        return bool(self._shared or self._own)

    def _usages(self, job: Job | None) -> Sequence[_LabelUsage]:
        return self._usages_in(job.queue) if job and job.queue else ()

    def _usages_in(self, queue: Queue) -> Sequence[_LabelUsage]:
        if queue not in self._charged:
            ancestry = self._cluster.queues.lineage(queue)
            shared = [usage for each in ancestry for usage in self._shared.get(each, ())]
            self._charged[queue] = self._own.get(queue, []) + shared
        return self._charged[queue]

    def _rebuild(self) -> None:
        cluster = self._cluster
        self._shared, self._own, self._charged, self._faults = {}, {}, {}, {}
        for queue in cluster.queues.by_name.values():
            if queue.object is None:
                continue
            annotations = queue.object.metadata.annotations
            try:
                shared = label_limits(annotations)
                own = nodegroup_limits(annotations) if self._nodegroups else {}
            except InputError as error:
                self._faults[queue] = str(error)
                cluster.changes.faults.append((queue.object.ref, str(error)))
                continue
            for label, limits in shared.items():
                usage = _LabelUsage(queue, label, limits, cluster.nodes.label(label))
                self._shared.setdefault(queue, []).append(usage)
            if own:
                column = cluster.nodes.label(keys.NODEGROUP)
                self._own[queue] = [_LabelUsage(queue, keys.NODEGROUP, own, column)]
        if self in cluster.pod_counters:
            cluster.pod_counters.remove(self)
        if self._shared or self._own:
            cluster.add_pod_counter(self)
