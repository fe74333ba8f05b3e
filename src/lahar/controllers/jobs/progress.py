"""Works out from a Job's pods which tasks may start and which phase comes next."""

from typing import NamedTuple

from lahar.api.templates import task_waits
from lahar.controllers.jobs import phases
from lahar.controllers.jobs.indexes import Indexes, ascending
from lahar.controllers.jobs.job_info import Task
from lahar.controllers.jobs.job_pods import JobPods


class Counts(NamedTuple):
    """The pod counts in a Job's status."""

    pending: int
    running: int
    succeeded: int
    failed: int
    unknown: int
    terminating: int


def count(job_pods: JobPods) -> Counts:
    pending = running = succeeded = failed = unknown = 0
    for name, task_pods in job_pods.by_task.items():
        pending += task_pods.pending.bit_count()
        running += task_pods.running.bit_count()
        succeeded += job_pods.succeeded(name).bit_count()
        failed += task_pods.failed.bit_count()
        unknown += task_pods.unknown.bit_count()
    return Counts(pending, running, succeeded, failed, unknown, len(job_pods.leaving))


def may_start(job_pods: JobPods, task: Task) -> bool:
    """Whether the tasks that it depends on have their minimum of pods ready or succeeded."""
    needs = task.spec.depends_on
    if needs is None or not needs.name:
        return True
    met = (
        (job_pods.by_task[name].ready | job_pods.succeeded(name)).bit_count()
        >= job_pods.info.tasks[name].minimum
        for name in needs.name
    )
    return any(met) if needs.iteration == "any" else all(met)


def next_phase(job_pods: JobPods, phase: str, counts: Counts) -> str:
    """Return the phase that a Pending or Running Job's pod counts call for. It may be `phase`."""
    info = job_pods.info
    if phase == phases.PENDING:
        started = counts.running + counts.succeeded + counts.failed
        return phases.RUNNING if started >= info.gang_size else phase
    if not info.replicas:
        return phase
    min_success = info.spec.min_success
    if min_success is not None and counts.succeeded >= min_success:
        return phases.COMPLETED
    if _has_ended(job_pods, counts):
        if _has_succeeded(job_pods, counts):
            return phases.COMPLETED
        return (
            phase if job_pods.history.delayed_actions else phases.FAILED
        )  # a policy may yet retry it
    return phases.PENDING if counts.pending > info.replicas - info.gang_size else phase


def gang_is_lost(job_pods: JobPods) -> bool:
    """Whether so many pods have failed that the others could never again start as a gang."""
    tasks, by_task = job_pods.info.tasks.values(), job_pods.by_task
    if not any(task_pods.failed for task_pods in by_task.values()):
        return False
    left = {task: task.spec.replicas - by_task[task.name].failed.bit_count() for task in tasks}
    if sum(n for task, n in left.items() if not task_waits(task.spec)) < job_pods.info.gang_size:
        return True
    return job_pods.info.min_available >= sum(task.minimum for task in tasks) and any(
        left[task] < task.minimum or _lacks_partitions(task, by_task[task.name].failed)
        for task in tasks
    )


def may_reach_min_success(job_pods: JobPods) -> bool:
    wanted = job_pods.info.spec.min_success
    if wanted is None:
        return False
    failed = sum(task_pods.failed.bit_count() for task_pods in job_pods.by_task.values())
    return job_pods.info.replicas - failed >= wanted


def _lacks_partitions(task: Task, failed: Indexes) -> bool:
    policy = task.spec.partition_policy
    if policy is None:
        return False
    broken = {index // policy.partition_size for index in ascending(failed)}
    return task.spec.replicas // policy.partition_size - len(broken) < policy.min_partitions


def _has_ended(job_pods: JobPods, counts: Counts) -> bool:
    """Return True if every pod has finished, except those whose `dependsOn` can never be met."""
    if counts.pending or counts.running or counts.unknown:
        return False
    return counts.succeeded + counts.failed == job_pods.info.replicas or not any(
        task.wanted & ~(job_pods.succeeded(name) | job_pods.by_task[name].failed)
        and may_start(job_pods, task)
        for name, task in job_pods.info.tasks.items()
    )


def _has_succeeded(job_pods: JobPods, counts: Counts) -> bool:
    info = job_pods.info
    if counts.succeeded < max(info.min_available, info.spec.min_success or 0):
        return False
    tasks = info.tasks.values()
    return info.min_available < sum(task.minimum for task in tasks) or all(
        job_pods.succeeded(task.name).bit_count() >= task.minimum for task in tasks
    )
