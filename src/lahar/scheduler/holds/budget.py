"""Bounds the room that all holds together may keep idle."""

from lahar.api.quantity import PODS, Resources, add
from lahar.cluster.model.job import Job
from lahar.cluster.model.task import FOREVER
from lahar.cluster.nodes.table import NodeTable

DEFAULT_MAX_HELD = 0.25
_NODES_BY_DEFAULT = 8
"""The default allows at least this many nodes, so that it leaves small clusters alone."""


class Budget:
    """What the holders need in all may be a part of each of the cluster's resources.

    Two holds are allowed beyond that, so that no job starves: the first, and that of the job which
    has been overdue for longest among those that were refused.
    """

    def __init__(self, nodes: NodeTable, part: float | None) -> None:
        self._nodes = nodes
        self._part = part
        self._held: Resources = {}
        self._most: dict[str, float] = {}
        self._exempt: Job | None = None
        self._exempt_since = FOREVER
        self._exceeded = False

    def allows(self, job: Job, amounts: Resources, overdue_since: float) -> bool:
        if self._has_room(amounts):
            return True
        if overdue_since < self._exempt_since:
            self._exempt, self._exempt_since = job, overdue_since
        return job is self._exempt and not self._exceeded

    def take(self, amounts: Resources) -> None:
        if self._has_room(amounts):
            add(self._held, amounts)
        else:
            self._exceeded = True

    def clear(self) -> None:
        """Give back what all holds took."""
        self._held, self._most, self._exceeded = {}, {}, False

    def forget(self, job: Job) -> None:
        if job is self._exempt:
            self._exempt, self._exempt_since = None, FOREVER

    def _has_room(self, amounts: Resources) -> bool:
        return not self._held or all(
            self._held.get(name, 0) + amount <= self._most_of(name)
            for name, amount in amounts.items()
            if name != PODS
        )

    def _most_of(self, name: str) -> float:
        if name not in self._most:
            total = self._nodes.total.get(name, 0)
            if self._part is not None:
                self._most[name] = self._part * total
            else:
                largest = int(self._nodes.allocatable[name].max())
                self._most[name] = max(DEFAULT_MAX_HELD * total, _NODES_BY_DEFAULT * largest)
        return self._most[name]
