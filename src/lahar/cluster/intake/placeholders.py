"""Placeholders for the pods that a Volcano Job has yet to create."""

from collections import Counter
from collections.abc import Iterable, Iterator
from operator import attrgetter

import msgspec
from msgspec.structs import replace

from lahar.api import batch, templates
from lahar.api.core import SYSTEM_PRIORITIES, PriorityClass, RuntimeClass
from lahar.api.meta import Manifest, ObjectMeta
from lahar.api.pod import ClaimSource, Pod, PodSpec, Volume
from lahar.cluster.model.job import Job
from lahar.cluster.model.task import FAILED, PENDING, SUCCEEDED
from lahar.cluster.state import Cluster

_REPLICAS = attrgetter("replicas")


def gang_pods(cluster: Cluster, job: Job) -> Iterator[Pod]:
    """Pods as the Job would create them: enough of each task for any way to fill the gang."""
    subgroups = 0
    for each in job.spec.sub_group_policy:
        subgroups += each.min_sub_groups * each.sub_group_size
    for number, task in _tasks(job):
        if not templates.task_waits(task):
            yield from _unplaced(cluster, job, number, max(job.spec.min_member, subgroups, 1))


def dependent_pods(cluster: Cluster, job: Job, wanted: dict[str, int]) -> Iterator[Pod]:
    """Pods as the Job would create them, for tasks with `dependsOn`. `wanted` is by task name."""
    names = templates.task_names(job.owner) if job.owner else []
    for number, _ in _tasks(job):
        if names[number] in wanted:
            yield from _unplaced(cluster, job, number, wanted[names[number]])


def dependent_minimums(job: Job) -> dict[str, int]:
    """For each task with `dependsOn`, how many of its pods the Job's `minAvailable` covers.

    The PodGroup leaves these out, because they are created only once the others run. Pods that
    failed, or that succeeded and are gone, will not run again and are left out here too.
    """
    owner = job.owner
    if owner is None or not job.owner_waits:
        return {}
    tasks = {
        name: task
        for name, task in zip(templates.task_names(owner), owner.spec.tasks, strict=True)
        if templates.task_waits(task) and name not in job.spec.min_task_member
    }
    left = templates.min_available(owner) - templates.gang_size(owner)
    covered = dict.fromkeys(tasks, 0)
    for most in (templates.task_minimum, lambda task: task.replicas):
        for name, task in tasks.items():
            more = max(min(left, most(task) - covered[name]), 0)
            covered[name], left = covered[name] + more, left - more
    finished = job.states[SUCCEEDED] or job.states[FAILED]
    ended = Counter((task.role, task.state) for task in (job.tasks.values() if finished else ()))
    for name in tasks:
        counts = owner.status.task_status_count.get(name)
        gone = (counts.phase.get("Succeeded", 0) if counts else 0) - ended[name, SUCCEEDED]
        covered[name] -= max(gone, 0) + ended[name, FAILED]
    return {name: count for name, count in covered.items() if count > 0}


def _tasks(job: Job) -> Iterable[tuple[int, batch.TaskSpec]]:
    """The tasks, with their positions, of a Job that would create the pods that it lacks."""
    if job.owner and job.owner_creates and not job.owner.status.state.blocked:
        if sum(map(_REPLICAS, job.owner.spec.tasks)) <= templates.MAX_REPLICAS:
            return enumerate(job.owner.spec.tasks)
    return ()


def _unplaced(cluster: Cluster, job: Job, number: int, wanted: int) -> Iterator[Pod]:
    owner = job.owner
    assert owner is not None
    task = owner.spec.tasks[number]
    spec = _spec(cluster, task.template, owner.spec.priority_class_name)
    if spec is None:
        return
    if owner.spec.volumes:
        claims = (each.volume_claim_name for each in owner.spec.volumes if each.volume_claim_name)
        shared = tuple(Volume(name, ClaimSource(name)) for name in claims)
        spec = replace(spec, volumes=spec.volumes + shared)
    for index in range(task.replicas):
        name, labels, annotations = templates.pod_identity(owner, number, index)
        meta = ObjectMeta(name, owner.metadata.namespace, labels=labels, annotations=annotations)
        pod = Pod(meta, spec)
        real = job.tasks.get(pod.key)
        if real is None or real.state is PENDING or real.pod.terminating:
            yield pod
            wanted -= 1
            if not wanted:
                break


def _spec(cluster: Cluster, template: Manifest, job_class: str) -> PodSpec | None:
    """The template with what the API server would add; None if it would refuse it."""
    try:
        spec = msgspec.convert(template.get("spec") or {}, PodSpec)
        msgspec.convert(template.get("metadata") or {}, ObjectMeta)
    except msgspec.ValidationError:
        return None
    if spec.node_name:
        return None
    name = spec.priority_class_name or job_class
    named = cluster.stored(PriorityClass).get(name)
    spec = replace(
        spec,
        priority_class_name=name,
        priority=named.value if named else SYSTEM_PRIORITIES.get(name, 0),
        preemption_policy=named.preemption_policy if named else spec.preemption_policy,
    )
    if runtime := cluster.stored(RuntimeClass).get(spec.runtime_class_name):
        spec = replace(
            spec,
            overhead=runtime.overhead.pod_fixed or None,
            node_selector=(spec.node_selector or {}) | runtime.scheduling.node_selector or None,
            tolerations=spec.tolerations + runtime.scheduling.tolerations,
        )
    return spec
