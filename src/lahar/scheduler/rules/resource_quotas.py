"""What a job's pods would take of its namespace's ResourceQuotas."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from lahar.api.core import ResourceQuota
from lahar.api.errors import InputError
from lahar.api.pod import PodSpec
from lahar.api.quantity import Quantity, Resources, add, parse_resources
from lahar.api.quotas import in_scope
from lahar.api.requests import pod_limits
from lahar.cluster.model.job import Job
from lahar.cluster.model.task import FAILED, SUCCEEDED, Task
from lahar.cluster.state import Cluster


class Limit(NamedTuple):
    """One resource's limit in a ResourceQuota."""

    quota: str
    resource: str
    hard: int
    used: int


def limits_on(cluster: Cluster, job: Job) -> Iterator[Limit]:
    """The limits of the quotas that all its pods count in."""
    for quota in cluster.stored(ResourceQuota).values():
        if quota.metadata.namespace == job.namespace and _applies(quota, job):
            with suppress(InputError):
                hard = _in_quota_form(quota.status.hard or quota.spec.hard)
                used = _in_quota_form(quota.status.used)
                for name, limit in hard.items():
                    yield Limit(quota.key, name, limit, used.get(name, 0))


def declared(job: Job) -> Resources:
    """Its `minResources` and its dependent tasks, by the names that `Limit` uses."""
    amounts = _in_quota_form(job.spec.min_resources or {})
    for task in job.placeholders.values() if job.dependent_minimums else ():
        if task.role in job.dependent_minimums:
            add(amounts, _usage(task))
    return amounts


def uncreated(jobs: Iterable[Job]) -> Resources:
    """Their `minResources`, less the pods that exist: a quota counts those as used already."""
    total: Resources = {}
    for job in jobs:
        amounts = declared(job)
        for task in job.tasks.values():
            if task.state not in (SUCCEEDED, FAILED):
                add(amounts, _usage(task), -1)
        add(total, {name: value for name, value in amounts.items() if value > 0})
    return total


def promised(cluster: Cluster, namespace: str) -> Resources:
    """What the namespace's admitted jobs have yet to create."""
    return uncreated(
        job
        for job in cluster.jobs.values()
        if job.phase == "Inqueue" and job.namespace == namespace and job.expects_pods
    )


def _usage(task: Task) -> Resources:
    limits = pod_limits(task.pod.spec)
    return task.shape.footprint | {f"limits.{name}": n for name, n in limits.items()}


def _in_quota_form(quantities: dict[str, Quantity]) -> Resources:
    return {
        name.removeprefix("requests.").replace("count/pods", "pods"): value
        for name, value in parse_resources(quantities).items()
    }


def _applies(quota: ResourceQuota, job: Job) -> bool:
    """A group with no pods and no templates shows only its priority class. Its other scopes are
    left to the API server."""
    if job.pending:
        return all(in_scope(quota, tasks[0].pod.spec) for tasks in job.pending.values())
    terms = (quota.spec.scope_selector or {}).get("matchExpressions") or ()
    by_class = not quota.spec.scopes and all(t.get("scopeName") == "PriorityClass" for t in terms)
    return by_class and in_scope(quota, PodSpec(priority_class_name=job.spec.priority_class_name))
