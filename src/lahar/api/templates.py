"""The names, minimums and pod metadata that follow from a Job's spec.

The webhook's defaults are applied here too, for Jobs that bypassed it.
"""

from lahar.api import keys
from lahar.api.batch import Job, TaskSpec
from lahar.api.numa import POLICY_ANNOTATION
from lahar.api.scheduling import DEFAULT_QUEUE

MAX_REPLICAS = 100_000
"""The most pods that one Job may have."""

JOB_VERSION = "volcano.sh/job-version"
RETRY_COUNT = "volcano.sh/job-retry-count"

INHERITED_LABELS = (keys.PREEMPTABLE, keys.COOLDOWN_TIME)
INHERITED_ANNOTATIONS = (
    *INHERITED_LABELS,
    keys.REVOCABLE_ZONE,
    keys.JDB_MIN_AVAILABLE,
    keys.JDB_MAX_UNAVAILABLE,
)


def task_names(job: Job) -> list[str]:
    return [task.name or f"default{index}" for index, task in enumerate(job.spec.tasks)]


def task_minimum(task: TaskSpec) -> int:
    if task.min_available is not None:
        return task.min_available
    partitions = task.partition_policy
    if partitions and partitions.min_partitions > 0:
        return partitions.min_partitions * partitions.partition_size
    return task.replicas


def task_waits(task: TaskSpec) -> bool:
    """Whether its pods are created only after other tasks have started."""
    return bool(task.depends_on and task.depends_on.name)


def min_available(job: Job) -> int:
    return job.spec.min_available or sum(map(task_minimum, job.spec.tasks))


def gang_size(job: Job) -> int:
    """How many pods must start together: `minAvailable`, less the tasks that wait on others.

    Counting those would deadlock, as their pods do not exist until the gang runs.
    """
    size = min_available(job)
    tasks = job.spec.tasks
    waiting = [task for task in tasks if task_waits(task)]
    if not waiting:
        return size
    if size >= sum(map(task_minimum, tasks)):
        size -= sum(map(task_minimum, waiting))
    return min(size, sum(task.replicas for task in tasks if not task_waits(task)))


def group_name(job: Job) -> str:
    return f"{job.metadata.name}-{job.metadata.uid}"


def pod_identity(
    job: Job, task_index: int, index: int
) -> tuple[str, dict[str, str], dict[str, str]]:
    """The name, labels and annotations of one of the Job's pods."""
    meta, task = job.metadata, job.spec.tasks[task_index]
    task_name = task.name or f"default{task_index}"
    own = task.template.get("metadata") or {}
    common = {
        keys.JOB_NAME: meta.name,
        keys.TASK_SPEC: task_name,
        keys.TASK_INDEX: str(index),
        keys.QUEUE_NAME: job.spec.queue or DEFAULT_QUEUE,
    }
    labels = {**(own.get("labels") or {}), **common, keys.JOB_NAMESPACE: meta.namespace}
    annotations = {
        **(own.get("annotations") or {}),
        **common,
        keys.GROUP_NAME: group_name(job),
        JOB_VERSION: str(job.status.version),
        RETRY_COUNT: str(job.status.retry_count),
        "volcano.sh/template-uid": f"{meta.name}-{task_name}",
    }
    if task.partition_policy and task.partition_policy.partition_size > 0:
        labels[keys.PARTITION_ID] = str(index // task.partition_policy.partition_size)
    if task.topology_policy:
        annotations[POLICY_ANNOTATION] = task.topology_policy
    for key in INHERITED_LABELS:
        if key in meta.labels:
            labels[key] = meta.labels[key]
    for key in INHERITED_ANNOTATIONS:
        if key in meta.annotations:
            annotations[key] = meta.annotations[key]
    return f"{meta.name}-{task_name}-{index}", labels, annotations
