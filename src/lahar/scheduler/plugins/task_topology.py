"""Prefers to put a job's tasks on the same nodes, or on different ones, as its annotations ask."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from lahar.api import templates
from lahar.api.quantity import Resources, add
from lahar.cluster.model.job import Job
from lahar.cluster.model.job_locations import JobLocations
from lahar.cluster.model.task import Task
from lahar.cluster.nodes.arrays import Mask, Scores
from lahar.scheduler.framework.arguments import Arguments
from lahar.scheduler.framework.hooks import Plugin, Score, TaskOrder, Validate

_KEYS = tuple(
    f"volcano.sh/task-topology-{name}" for name in ("affinity", "anti-affinity", "task-order")
)


class _Preferences(NamedTuple):
    """By task name."""

    beside: dict[str, set[str]]
    apart: dict[str, set[str]]
    order: dict[str, int]


@lru_cache(maxsize=256)
def _parse(affinity: str, anti_affinity: str, order: str) -> _Preferences:
    def groups(text: str) -> list[list[str]]:
        return [[n.strip() for n in group.split(",") if n.strip()] for group in text.split(";")]

    beside: dict[str, set[str]] = {}
    apart: dict[str, set[str]] = {}
    for preferences, text in ((beside, affinity), (apart, anti_affinity)):
        for group in map(set, groups(text)):
            for name in group:
                # A task that is the only one in its group has anti-affinity to itself.
                others = group - {name} if preferences is apart and len(group) > 1 else group
                preferences[name] = preferences[name] | others if name in preferences else others
    # Tasks with anti-affinity go first, so that those with affinity can follow them.
    with_anti_affinity = sorted(apart, key=lambda name: name not in apart[name])
    names = [
        *(name for group in groups(order) for name in group),
        *with_anti_affinity,
        *sorted(beside),
    ]
    return _Preferences(beside, apart, {name: n for n, name in enumerate(dict.fromkeys(names))})


class TaskTopology(Plugin, TaskOrder, Validate, Score):
    def configure(self, arguments: Arguments) -> None:
        self._weight = 100 * arguments.number("task-topology.weight", 1)
        self._placed = JobLocations(self.cluster, lambda task: [(task.job, task.role)])

    def equivalence_key(self, job: Job) -> tuple[str, ...]:
        return tuple(_preferences(job).order)

    def task_order(self, task: Task) -> float:
        order = _preferences(task.job).order
        return order.get(task.role, len(order))

    def fault(self, job: Job) -> str:
        """Report an unknown task name. These are only preferences, so the job stays valid."""
        named = _preferences(job).order
        if named and job.owner and job.group:
            if unknown := sorted(named.keys() - set(templates.task_names(job.owner))):
                fault = f"task-topology: the job has no task named {unknown[0][:63]!r}"
                self.cluster.changes.faults.append((job.group.ref, fault))
        return ""

    def score(self, task: Task, fits: Mask) -> Scores | None:
        job, preferences = task.job, _preferences(task.job)
        apart = preferences.apart.get(task.role, set())
        beside = preferences.beside.get(task.role, set()) - apart
        if job is None or not (apart or beside) or not self._weight:
            return None
        scores = np.ones(len(fits))
        if beside:
            own = self._placed.pods((job, task.role)) * (task.role in beside)
            partners = self._placed.pods(*((job, role) for role in beside - {task.role}))
            # Spread evenly over the nodes with partner tasks; if there are none, pack together.
            closeness = partners / (partners + own + 1) if partners.any() else own / (own + 1)
            worth = np.where(closeness > 0, 0.6 + 0.3 * closeness, 0.2)
            scores = worth + np.where(closeness > 0, 0.1, 0.4) * self._room(task, beside)
        conflicting = self._placed.pods(*((job, role) for role in apart))
        return self._weight * np.where(conflicting > 0, 0.1 / (conflicting + 1), scores)

    def _room(self, task: Task, roles: set[str]) -> Scores:
        """The fraction of this task and the pending pods of `roles` that each node could take."""
        job, nodes = task.job, self.cluster.nodes
        assert job is not None
        wanted: Resources = dict(task.shape.footprint)
        for task_class, tasks in job.pending.items():
            if task_class.role in roles and task_class.is_placeholder == task.is_placeholder:
                placed = int(self._placed.pods((job, task_class.role)).sum()) if job.ready else 0
                waiting = max(len(tasks) - placed - (task_class.role == task.role), 0)
                add(wanted, task_class.shape.footprint, waiting)
        parts = [nodes.free[name] / amount for name, amount in wanted.items() if amount]
        room: Scores = np.clip(np.min(parts, axis=0), 0, 1)
        return room


def _preferences(job: Job | None) -> _Preferences:
    annotations = job.group.metadata.annotations if job and job.group else {}
    return _parse(*(annotations.get(key, "") for key in _KEYS))


PLUGIN = TaskTopology
