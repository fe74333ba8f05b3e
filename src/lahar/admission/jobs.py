"""Defaults and rules for Jobs, and for the Job specs that other kinds hold."""

from lahar.admission import fields
from lahar.admission.changes import first_change
from lahar.admission.fields import deny, quoted
from lahar.admission.pods import check_template
from lahar.admission.policies import check_policies
from lahar.api.batch import Job, JobSpec, JobVolume, TaskSpec
from lahar.api.meta import Manifest
from lahar.api.plugins import JOB_PLUGINS, read_flags, with_implied
from lahar.api.pod import PodSpec
from lahar.api.quantity import CPU, amount
from lahar.api.scheduling import DEFAULT_QUEUE
from lahar.api.templates import MAX_REPLICAS, task_minimum

MAX_TASKS = 2000
_MAX_RETRY = 3
_NUMA_POLICIES = ("", "none", "best-effort", "restricted", "single-numa-node")
_REQUIRED_TASKS = {"mpi": "master", "ray": "head"}
"""The plugins that cannot work without a certain task, and the flag that names it."""


def default_spec(manifest: Manifest, spec: JobSpec, scheduler_name: str) -> Manifest:
    """Return the Job spec `manifest` with defaults filled in. `spec` is its decoded form."""
    tasks = [
        _default_task(raw, task, index)
        for index, (raw, task) in enumerate(zip(manifest.get("tasks", ()), spec.tasks, strict=True))
    ]
    filled = manifest | {
        "schedulerName": spec.scheduler_name or scheduler_name,
        "queue": spec.queue or DEFAULT_QUEUE,
        "maxRetry": spec.max_retry or _MAX_RETRY,
        "minAvailable": spec.min_available or sum(task["minAvailable"] for task in tasks),
        "tasks": tasks,
    }
    if spec.plugins:
        filled["plugins"] = {
            name: list(flags) for name, flags in with_implied(spec.plugins).items()
        }
    return filled


def _default_task(manifest: Manifest, task: TaskSpec, index: int) -> Manifest:
    filled = manifest | {
        "name": task.name or f"default{index}",
        "minAvailable": task_minimum(task),
        "maxRetry": task.max_retry or _MAX_RETRY,
    }
    pod = task.template.get("spec")
    if isinstance(pod, dict) and pod.get("hostNetwork") and not pod.get("dnsPolicy"):
        # Otherwise such pods could not resolve each other's names.
        pod = pod | {"dnsPolicy": "ClusterFirstWithHostNet"}
        filled["template"] = task.template | {"spec": pod}
    return filled


def check_spec(path: str, spec: JobSpec, generated_claims: bool = False) -> None:
    """Check a spec that has its defaults."""
    if not spec.tasks:
        deny(f"{path}.tasks", "a Job needs at least one task")
    if len(spec.tasks) > MAX_TASKS:
        deny(f"{path}.tasks", f"there are {len(spec.tasks):,}, and the limit is {MAX_TASKS:,}")
    fields.distinct(f"{path}.tasks", "task name", (task.name for task in spec.tasks))
    _check_sizes(path, spec)
    for index, task in enumerate(spec.tasks):
        _check_task(f"{path}.tasks[{index}]", task)
    if any(task.depends_on for task in spec.tasks):
        needs = {task.name: task.depends_on.name if task.depends_on else () for task in spec.tasks}
        fields.acyclic(f"{path}.tasks", "task", needs)
    fields.within(f"{path}.minSuccess", spec.min_success, 1)
    fields.within(f"{path}.maxRetry", spec.max_retry)
    fields.within(f"{path}.ttlSecondsAfterFinished", spec.ttl_seconds_after_finished)
    if spec.running_estimate:
        fields.duration(f"{path}.runningEstimate", spec.running_estimate)
    fields.network_topology(f"{path}.networkTopology", spec.network_topology)
    check_policies(f"{path}.policies", spec.policies)
    _check_plugins(f"{path}.plugins", spec)
    if spec.volumes:
        _check_volumes(f"{path}.volumes", spec.volumes, generated_claims)


def check_names(path: str, name: str, spec: JobSpec) -> None:
    """Check that the Job's name makes valid names for what is created from it."""
    fields.dns_name(path, name, 63)
    hosts = "svc" in spec.plugins
    if hosts:
        fields.dns_label(f"{path}: the svc plugin's Service", name)
    for task in spec.tasks:
        # The highest index must fit only if the pod's name is also its host name.
        pod = f"{name}-{task.name}-{max(task.replicas - 1, 0) if hosts else 0}"
        if len(pod) > 63:
            deny(path, f"pod name {quoted(pod)} would have {len(pod)} characters; the limit is 63")


def check_update(job: Job, spec: Manifest, old_spec: Manifest) -> None:
    """Deny a change to an immutable field. Both specs must have their defaults."""
    if changed := first_change("spec", _immutable_part(old_spec), _immutable_part(spec)):
        deny(
            changed,
            "cannot be changed; an update may only set minAvailable, priorityClassName, queue, "
            "and a task's replicas and minAvailable",
        )
    _check_sizes("spec", job.spec)


def _immutable_part(spec: Manifest) -> Manifest:
    return spec | {
        "minAvailable": None,
        "priorityClassName": None,
        "queue": None,
        # A plugin with no flags is not the same as no plugin.
        "plugins": str(sorted(spec.get("plugins", {}).items())),
        "tasks": [task | {"replicas": None, "minAvailable": None} for task in spec["tasks"]],
        "volumes": [
            volume | {"volumeClaimName": None} if "volumeClaim" in volume else volume
            for volume in spec.get("volumes", ())
        ],
    }


def _check_sizes(path: str, spec: JobSpec) -> None:
    for index, task in enumerate(spec.tasks):
        place, minimum = f"{path}.tasks[{index}]", task_minimum(task)
        fields.within(f"{place}.replicas", task.replicas)
        fields.within(f"{place}.minAvailable", minimum)
        if task.partition_policy:
            _check_partitions(place, task)
        if minimum > task.replicas:
            deny(f"{place}.minAvailable", f"{minimum} is more than its {task.replicas} replicas")
    total = sum(task.replicas for task in spec.tasks)
    if total > MAX_REPLICAS:
        deny(f"{path}.tasks", f"{total:,} replicas are above the limit of {MAX_REPLICAS:,}")
    fields.within(f"{path}.minAvailable", spec.min_available)
    if spec.min_available > total:
        deny(
            f"{path}.minAvailable",
            f"{spec.min_available} is more than the {total} replicas of all tasks together",
        )


def _check_partitions(path: str, task: TaskSpec) -> None:
    policy, place = task.partition_policy, f"{path}.partitionPolicy"
    assert policy is not None
    size = policy.partition_size
    fields.within(f"{place}.totalPartitions", policy.total_partitions, 1)
    fields.within(f"{place}.partitionSize", size, 1)
    fields.within(f"{place}.minPartitions", policy.min_partitions, 0, policy.total_partitions)
    fields.network_topology(f"{place}.networkTopology", policy.network_topology)
    if task.replicas != policy.total_partitions * size:
        expected = policy.total_partitions * size
        deny(f"{path}.replicas", f"must be totalPartitions times partitionSize, {expected}")
    if policy.min_partitions and task_minimum(task) != policy.min_partitions * size:
        expected = policy.min_partitions * size
        deny(f"{path}.minAvailable", f"must be minPartitions times partitionSize, {expected}")


def _check_task(path: str, task: TaskSpec) -> None:
    fields.dns_name(f"{path}.name", task.name, 63)
    fields.within(f"{path}.maxRetry", task.max_retry)
    check_policies(f"{path}.policies", task.policies)
    if task.depends_on:
        fields.one_of(f"{path}.dependsOn.iteration", task.depends_on.iteration, ("all", "any", ""))
    pod = check_template(f"{path}.template", task.template)
    fields.one_of(f"{path}.topologyPolicy", task.topology_policy, _NUMA_POLICIES)
    if task.topology_policy not in ("", "none"):
        _check_whole_cpus(f"{path}.topologyPolicy", pod)


def _check_whole_cpus(path: str, pod: PodSpec) -> None:
    for container in pod.containers + pod.init_containers:
        wanted = container.resources
        cpu = amount(CPU, (wanted.limits | wanted.requests).get(CPU, 0)) if wanted else 0
        if not cpu or cpu % 1000:
            deny(path, f"container {quoted(container.name)} must ask for a whole number of CPUs")


def _check_plugins(path: str, spec: JobSpec) -> None:
    for name, arguments in spec.plugins.items():
        fields.one_of(path, name, JOB_PLUGINS)
        if flag := _REQUIRED_TASKS.get(name):
            leader = read_flags(name, arguments)[0][flag]
            if all(task.name != leader for task in spec.tasks):
                deny(f"{path}.{name}", f"there is no task {quoted(leader)}; name one with --{flag}")


def _check_volumes(path: str, volumes: tuple[JobVolume, ...], generated_claims: bool) -> None:
    for index, volume in enumerate(volumes):
        place, named = f"{path}[{index}]", bool(volume.volume_claim_name)
        if not volume.mount_path:
            deny(f"{place}.mountPath", "is missing")
        if named == (volume.volume_claim is not None) and not (named and generated_claims):
            deny(place, "set exactly one of volumeClaimName and volumeClaim")
        if named:
            fields.dns_name(f"{place}.volumeClaimName", volume.volume_claim_name)
    fields.distinct(path, "mountPath", (volume.mount_path for volume in volumes))
