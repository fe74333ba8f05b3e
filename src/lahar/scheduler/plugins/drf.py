"""Dominant resource fairness between jobs and, with `enableHierarchy`, between queues."""

import math

from lahar.api.quantity import Resources, add
from lahar.cluster.model.job import Job
from lahar.cluster.model.queues import Queue
from lahar.cluster.model.task import Task
from lahar.scheduler.framework.arguments import Arguments
from lahar.scheduler.framework.hooks import (
    JobOrder,
    Plugin,
    Preempt,
    QueueOrder,
    Reclaim,
    VictimSearch,
)
from lahar.scheduler.rules.queue_limits import TOLERANCE, dominant_share

Branch = tuple[str, ...]
_PATH = "volcano.sh/hierarchy"
_WEIGHTS = "volcano.sh/hierarchy-weights"


class Drf(Plugin, JobOrder, QueueOrder, Preempt, Reclaim):
    def configure(self, arguments: Arguments) -> None:
        self.without = () if self.hierarchy else (QueueOrder, Reclaim)
        self._epoch = -1
        self._levels: dict[Queue, list[tuple[Branch, float]]] = {}
        self._members: dict[Branch, list[Queue]] = {}

    def job_order(self, job: Job) -> float:
        return self._share(job.allocated) if job.ready else 0.0

    def preemptable(self, search: VictimSearch, victim: Task) -> bool:
        if victim.job is None or victim.job is search.claimant:
            return False
        gaining, losing = dict(search.claimant.allocated), dict(victim.job.allocated)
        add(gaining, search.amounts)
        add(losing, victim.charge, -1)
        # A tolerance relative to the share: on a large cluster one pod is a tiny part.
        return self._share(gaining) <= self._share(losing) * (1 + TOLERANCE)

    def queue_order(self, queue: Queue) -> tuple[float, ...]:
        return tuple(self._weighted(*level, {}) for level in self._levels_of(queue))

    def reclaimable(self, search: VictimSearch, victim: Task) -> bool:
        """Where the queues' paths split, the claimant's must not end with the larger share."""
        assert search.claimant.queue is not None
        assert victim.job is not None
        assert victim.job.queue is not None
        lost = {name: -n for name, n in victim.charge.items()}
        sides = (self._levels_of(search.claimant.queue), self._levels_of(victim.job.queue))
        for ours, theirs in zip(*sides, strict=False):
            if ours[0] != theirs[0]:
                after = self._weighted(*theirs, lost)
                return self._weighted(*ours, search.amounts) <= after * (1 + TOLERANCE)
        return False

    def _share(self, amounts: Resources) -> float:
        return dominant_share(amounts, self.cluster.nodes.total)

    def _weighted(self, branch: Branch, weight: float, change: Resources) -> float:
        used = dict(change)
        for queue in self._members[branch]:
            add(used, {name: queue.usage(name) for name in queue.allocated if name != "pods"})
        return self._share(used) / weight

    def _levels_of(self, queue: Queue) -> list[tuple[Branch, float]]:
        queues = self.cluster.queues
        if self._epoch != queues.epoch or queue not in self._levels:
            self._epoch = queues.epoch
            self._levels = {each: self._read(each) for each in queues.by_name.values()}
            self._members = {}
            for each, levels in self._levels.items():
                for branch, _ in levels:
                    self._members.setdefault(branch, [])
                    if not each.children:
                        self._members[branch].append(each)
        return self._levels[queue]

    def _read(self, queue: Queue) -> list[tuple[Branch, float]]:
        """The queue's branches below the root with their weights, from the top down. A queue with
        no hierarchy annotation is a child of the root."""
        annotations = queue.object.metadata.annotations if queue.object else {}
        if queue.object and _PATH in annotations:
            names = annotations[_PATH].split("/")
            try:
                weights = [float(each) for each in annotations.get(_WEIGHTS, "").split("/")]
            except ValueError:
                weights = []
            if len(weights) == len(names) <= 32 and all(0 < w < math.inf for w in weights):
                if names[0] == "root":
                    names, weights = names[1:], weights[1:]
                levels = [(tuple(names[: n + 1]), weight) for n, weight in enumerate(weights)]
                return [*levels, ((*names, f"queue {queue.name}"), 1.0)]
            fault = f"{_WEIGHTS} must give a positive number for each part of {_PATH}"
            self.cluster.changes.faults.append((queue.object.ref, fault))
        return [((f"queue {queue.name}",), max(queue.spec.weight, 1))]


PLUGIN = Drf
