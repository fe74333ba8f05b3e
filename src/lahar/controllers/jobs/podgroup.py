"""Builds and updates the PodGroup of a Job."""

from collections.abc import Callable

import msgspec

from lahar.api import keys
from lahar.api.batch import Job
from lahar.api.errors import InputError
from lahar.api.meta import Manifest, Ref
from lahar.api.quantity import Resources, add, format_resources, parse_resources
from lahar.api.scheduling import DEFAULT_QUEUE, PodGroup
from lahar.api.templates import group_name, task_waits
from lahar.api.writes import Create
from lahar.controllers.jobs.job_info import JobInfo, Task
from lahar.controllers.objects import creation, merge_patch, owned_by

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


def group_spec(info: JobInfo, excused: dict[str, int], priority: Callable[[str], int]) -> Manifest:
    """Return the spec of the Job's PodGroup.

    `excused` counts, by task, the pods that have ended and that the Job does not need. They are
    taken off the minimums, or else the gang could never be complete again.
    """
    job = info.spec
    tasks = [task for task in info.tasks.values() if not task_waits(task.spec)]
    minimums = {task.name: max(0, task.minimum - excused.get(task.name, 0)) for task in tasks}
    size = max(0, info.gang_size - sum(excused.get(task.name, 0) for task in tasks))
    resources: Resources = {}
    for name, pods in _members(tasks, minimums, excused, size, priority).items():
        if pods:
            add(resources, info.tasks[name].usage or {}, pods)
    spec: Manifest = {
        "minMember": size,
        "minTaskMember": minimums,
        "minResources": format_resources(resources),
        "queue": job.queue or DEFAULT_QUEUE,
    }
    if job.priority_class_name:
        spec["priorityClassName"] = job.priority_class_name
    if job.network_topology:
        spec["networkTopology"] = _with_mode(job.network_topology)
    partitioned = [task for task in info.tasks.values() if task.spec.partition_policy]
    if partitioned:
        spec["subGroupPolicy"] = [_subgroups(task, task.name in excused) for task in partitioned]
    return spec


def group_creation(job: Job, spec: Manifest) -> Create:
    target = Ref(PodGroup, job.metadata.namespace, group_name(job))
    return creation(
        target, _inherited_metadata(job) | {"ownerReferences": owned_by(job)}, {"spec": spec}
    )


def group_patch(job: Job, group: PodGroup, spec: Manifest) -> Manifest:
    """Return the merge patch that brings `group` up to date. Quantities compare by value."""
    have = group.spec
    resources = have.min_resources or {}
    old: Manifest = {
        "minMember": have.min_member,
        "minTaskMember": have.min_task_member,
        "minResources": resources if resources == spec["minResources"] else _canonical(resources),
        "priorityClassName": have.priority_class_name or None,
        "queue": have.queue or DEFAULT_QUEUE,
    }
    changes = merge_patch(old, {key: spec.get(key) for key in old})
    sizes = [(p["minSubGroups"], p["subGroupSize"]) for p in spec.get("subGroupPolicy", ())]
    if sizes != [(each.min_sub_groups, each.sub_group_size) for each in have.sub_group_policy]:
        changes["subGroupPolicy"] = spec.get("subGroupPolicy")
    patch = {"spec": changes} if changes else {}
    for kind, values in _inherited_metadata(job).items():
        if not values.items() <= getattr(group.metadata, kind).items():
            patch.setdefault("metadata", {})[kind] = values
    return patch


def required_pods(info: JobInfo, priority: Callable[[str], int]) -> dict[str, int]:
    """Return, by task, how many pods the Job needs in order to run."""
    if info.gang_size == info.replicas:
        return {name: task.spec.replicas for name, task in info.tasks.items()}
    tasks = [task for task in info.tasks.values() if not task_waits(task.spec)]
    minimums = {task.name: task.minimum for task in tasks}
    members = _members(tasks, minimums, {}, info.gang_size, priority)
    return {name: members.get(name, task.minimum) for name, task in info.tasks.items()}


def _members(
    tasks: list[Task],
    minimums: dict[str, int],
    excused: dict[str, int],
    size: int,
    priority: Callable[[str], int],
) -> dict[str, int]:
    """Split `size` pods among tasks: each task's minimum if all fit, then the rest by priority."""
    taken = dict(minimums) if size >= sum(minimums.values()) else dict.fromkeys(minimums, 0)
    spare = size - sum(taken.values())
    if not spare:
        return taken
    for task in sorted(tasks, key=lambda task: -priority(task.pod.priority_class_name)):
        more = min(spare, task.spec.replicas - excused.get(task.name, 0) - taken[task.name])
        spare -= more
        taken[task.name] += more
    return taken


def _subgroups(task: Task, has_excused: bool) -> Manifest:
    partitions = task.spec.partition_policy
    assert partitions
    policy = {
        "name": task.name,
        "labelSelector": {"matchLabels": {keys.TASK_SPEC: task.name}},
        "matchLabelKeys": [keys.PARTITION_ID],
        "subGroupSize": partitions.partition_size,
        "minSubGroups": 0 if task_waits(task.spec) else partitions.min_partitions,
    }
    if has_excused:  # some partition can never be whole again
        policy |= {"subGroupSize": 1, "minSubGroups": 0}
    if partitions.network_topology:
        policy["networkTopology"] = _with_mode(partitions.network_topology)
    return policy


def _with_mode(topology: object) -> Manifest:
    return {"mode": "hard", **msgspec.to_builtins(topology)}


def _inherited_metadata(job: Job) -> Manifest:
    annotations = dict(job.metadata.annotations)
    annotations.pop(_LAST_APPLIED, None)  # large, and may hold an ssh key
    return {"labels": dict(job.metadata.labels), "annotations": annotations}


def _canonical(quantities: Manifest) -> Manifest:
    try:
        return format_resources(parse_resources(quantities))
    except InputError:
        return quantities
