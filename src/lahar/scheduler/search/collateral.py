"""Which other pods are lost when one pod is evicted."""

from collections.abc import Iterator
from functools import cached_property

from lahar.api import batch, templates
from lahar.api.core import BatchJob
from lahar.api.plugins import read_flags
from lahar.cluster.model.job import Job
from lahar.cluster.model.task import PLACED, Task
from lahar.cluster.state import Cluster

_ENDING_ACTIONS = ("AbortJob", "TerminateJob", "CompleteJob")
_JOB_ACTIONS = ("RestartJob", *_ENDING_ACTIONS)
_MASTER_FLAGS = {"mpi": "master", "pytorch": "master", "tensorflow": "chief", "ray": "head"}
_MASTER_LABELS = {
    "spark-role": ("driver",),
    "ray.io/node-type": ("head",),
    "training.kubeflow.org/job-role": ("master", "launcher"),
    "training.kubeflow.org/replica-type": ("master", "launcher", "chief"),
}

Group = tuple[Task, ...]


class Collateral:
    """Finds, for each running pod of one job, the pods that are lost with it. Pods that lose the
    same set get the same tuple object, which includes them."""

    def __init__(self, cluster: Cluster, job: Job, placed: list[Task]) -> None:
        self._cluster = cluster
        self._job = job
        self._all = tuple(placed)
        self._groups: dict[object, Group] = {}

    def of(self, task: Task) -> Group:
        """The pods lost with `task`; nothing if it goes alone."""
        owned = tuple(owned_by(self._cluster, task)) if self._cluster.owned_pods else ()
        group = self._within_job(task) if len(self._all) > 1 else ()
        return tuple(dict.fromkeys((task, *group, *owned))) if owned else group

    def ends_job(self, task: Task) -> bool:
        """Whether its Job might not run again after the pod's eviction."""
        owner = task.pod.metadata.controller
        if owner and (owner.api_version, owner.kind) == BatchJob.resource[:2]:
            return True  # it counts against `backoffLimit`, and what is left of that is not known
        return self._actions.get(task.role) in _ENDING_ACTIONS

    def _within_job(self, task: Task) -> Group:
        action = self._actions.get(task.role)
        labels = task.pod.metadata.labels
        if (
            action in _JOB_ACTIONS
            or task.role in self._masters
            or any(labels.get(key) in values for key, values in _MASTER_LABELS.items())
        ):
            return self._all
        # A pod that its owner gave a higher priority is one that the others need.
        if task.priority > self._lowest_priority:
            key: object = task.priority
            members = (each for each in self._all if each.priority <= task.priority)
        elif action == "RestartTask":
            key, members = task.role, (each for each in self._all if each.role == task.role)
        elif action == "RestartPartition" and task.subgroup:
            key = task.subgroup
            members = (each for each in self._all if each.subgroup is task.subgroup)
        else:
            return ()
        if key not in self._groups:
            self._groups[key] = tuple(members)
        return self._groups[key]

    @cached_property
    def _lowest_priority(self) -> int:
        return min(task.priority for task in self._all)

    @cached_property
    def _tasks(self) -> dict[str, batch.TaskSpec]:
        owner = self._job.owner
        return (
            dict(zip(templates.task_names(owner), owner.spec.tasks, strict=True)) if owner else {}
        )

    @cached_property
    def _actions(self) -> dict[str, str]:
        """By task, what the Job does when one of its pods is evicted, and so fails too."""
        common = self._job.owner.spec.policies if self._job.owner else ()
        return {
            name: _action(policies, "PodEvicted") or _action(policies, "PodFailed")
            for name, task in self._tasks.items()
            if (policies := task.policies + common)
        }

    @cached_property
    def _masters(self) -> set[str]:
        """The master tasks: those that a Job plugin names, or whose end completes the Job."""
        plugins = self._job.owner.spec.plugins if self._job.owner else {}
        masters = {
            read_flags(name, arguments)[0][_MASTER_FLAGS[name]]
            for name, arguments in plugins.items()
            if name in _MASTER_FLAGS
        }
        return masters | {
            name
            for name, task in self._tasks.items()
            if task.replicas == 1 and _action(task.policies, "TaskCompleted") == "CompleteJob"
        }


def owned_by(cluster: Cluster, owner: Task) -> Iterator[Task]:
    """The running pods that the garbage collector deletes when `owner` is gone."""
    found, unvisited = {owner}, [owner]
    while unvisited:
        for task in cluster.owned_pods.get(unvisited.pop().pod.metadata.uid, ()):
            if task not in found:
                found.add(task)
                unvisited.append(task)
                if task.state is PLACED:
                    yield task


def _action(policies: tuple[batch.Policy, ...], event: str) -> str:
    """The action for `event`. One with a timeout is ignored, as the pod's restart cancels it."""
    for policy in policies:
        if not {event, "*"}.isdisjoint((policy.event, *policy.events)):
            return "" if policy.timeout else policy.action
    return ""
