"""Turns the jobs of a log into the manifests that replay them."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from lahar.api import keys
from lahar.api.meta import Manifest
from lahar.api.quantity import Resources, format_resources
from lahar.api.scheduling import DEFAULT_QUEUE
from lahar.sim.inputs.recorded import DISPLAY_NAME, RECORDED, Recorded, encode_recorded
from lahar.sim.inputs.script import DELETE_AT, EXIT_CODE, RUN_FOR, SUBMIT_AT

GPU_MODEL = "nvidia.com/gpu.product"
_LONGEST_NAME = 50
"""This leaves room for the task and the index in the 63 characters of a pod's name."""
_LONGEST_DISPLAY_NAME = 200
_HIGHEST_PRIORITY = 10**9
_VALID_NAME = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
_WORD = re.compile(r"(?:[a-z]|[^\x00-\x7f]){1,63}")
"""Bounded, as the time that Punycode takes grows with the square of a word's length."""


@dataclass(slots=True)
class TaskRecord:
    """Equal pods of one job."""

    pods: int
    requests: Resources
    """Of each pod."""
    duration: float | None
    """How long each pod runs; None if it runs until the job is deleted."""
    name: str = "w"
    minimum: int | None = None
    """How many of the pods must start with the job, if not all."""
    labels: Mapping[str, str] = field(default_factory=dict)
    spec: Manifest = field(default_factory=dict)
    """Further fields of the pods' spec, such as `nodeSelector`."""


@dataclass(slots=True)
class JobRecord:
    """One job of a log. Times are seconds from the start of the replay."""

    name: str
    """In any script, and not necessarily unique."""
    submitted: float
    tasks: Sequence[TaskRecord]
    namespace: str = ""
    queue: str = ""
    user: str = ""
    priority: int | None = None
    limit: float | None = None
    """The time limit that it declares."""
    minimum: int | None = None
    """How many pods must start together, if not the sum of the tasks' minimums."""
    failed: bool = False
    """Whether its pods end with an error, so that a replay takes no credit for curing it."""
    deleted: float | None = None
    """When it is deleted. This ends a job that never started, whose run time nobody knows."""
    recorded: Recorded | None = None
    annotations: Mapping[str, str] = field(default_factory=dict)
    spec: Manifest = field(default_factory=dict)
    """Further fields of the Job's spec, such as `networkTopology`."""


def workload(jobs: Sequence[JobRecord], declared: Collection[str] = ()) -> Iterator[Manifest]:
    """A Volcano Job for each record, after the PriorityClasses and the queues that they need.

    `declared` names the queues for which the caller has manifests of its own.
    """
    for name in sorted({job.queue for job in jobs} - {"", DEFAULT_QUEUE, *declared}):
        yield _object("scheduling.volcano.sh/v1beta1", "Queue", name, spec={"weight": 1})
    priorities = sorted({job.priority for job in jobs if job.priority is not None})
    fit = all(abs(priority) <= _HIGHEST_PRIORITY for priority in priorities)
    for rank, priority in enumerate(priorities, 1):
        value = priority if fit else rank
        yield _object("scheduling.k8s.io/v1", "PriorityClass", _class_name(priority), value=value)
    for job, name in zip(jobs, _unique_names(jobs), strict=True):
        yield _job(job, name)


def node(name: str, size: Resources, labels: Mapping[str, str] | None = None) -> Manifest:
    manifest = _object("v1", "Node", name, status={"allocatable": format_resources(size)})
    manifest["metadata"]["labels"] = {"kubernetes.io/hostname": name, **(labels or {})}
    return manifest


def config_map(config: str) -> Manifest:
    data = {"volcano-scheduler.conf": config}
    manifest = _object("v1", "ConfigMap", "volcano-scheduler-configmap", data=data)
    manifest["metadata"]["namespace"] = "volcano-system"
    return manifest


def ascii_name(text: str) -> str:
    """Lower-case letters, digits and dashes that stand for `text`.

    Each word of another script becomes its Punycode, so names that share a word still do, and
    their run times are predicted together.
    """
    text = text.lower()
    if not text.isascii():
        text = _WORD.sub(lambda word: word[0].encode("punycode").decode().rstrip("-"), text)
    return re.sub("[^a-z0-9]+", "-", text).strip("-")


def duration_text(seconds: float) -> str:
    return f"{seconds:.3f}".rstrip("0").rstrip(".") + "s"


def _unique_names(jobs: Sequence[JobRecord]) -> Iterator[str]:
    """A second object of one name would be an update of the first."""
    copies: dict[tuple[str, str], int] = {}
    for job in jobs:
        name = job.name[:_LONGEST_DISPLAY_NAME]
        room = _LONGEST_NAME + 1 - max(len(task.name) for task in job.tasks)
        if len(name) > room or not _VALID_NAME.fullmatch(name):
            name = ascii_name(name)[: max(room, 1)].rstrip("-") or "job"
        stem = name
        while (job.namespace, name) in copies:
            copies[job.namespace, stem] += 1
            name = f"{stem}-{copies[job.namespace, stem]}"
        copies[job.namespace, name] = 1
        yield name


def _job(job: JobRecord, name: str) -> Manifest:
    annotations = {**job.annotations, SUBMIT_AT: duration_text(job.submitted)}
    if job.limit is not None:
        annotations[keys.TIME_LIMIT] = duration_text(job.limit)
    if job.deleted is not None:
        annotations[DELETE_AT] = duration_text(max(job.deleted, job.submitted))
    if job.user:
        annotations[keys.USER] = job.user
    if job.name != name:
        annotations[DISPLAY_NAME] = job.name[:_LONGEST_DISPLAY_NAME]
    if job.recorded:
        annotations[RECORDED] = encode_recorded(job.recorded)
    minimum = sum(task.pods if task.minimum is None else task.minimum for task in job.tasks)
    spec = {
        "minAvailable": job.minimum or minimum,
        "tasks": [_task(task, failed=job.failed) for task in job.tasks],
        **job.spec,
    }
    if job.queue:
        spec["queue"] = job.queue
    if job.priority is not None:
        spec["priorityClassName"] = _class_name(job.priority)
    manifest = _object("batch.volcano.sh/v1alpha1", "Job", name, spec=spec)
    manifest["metadata"]["annotations"] = annotations
    if job.namespace:
        manifest["metadata"]["namespace"] = job.namespace
    return manifest


def _task(task: TaskRecord, *, failed: bool) -> Manifest:
    script = {} if task.duration is None else {RUN_FOR: duration_text(task.duration)}
    metadata: Manifest = {"annotations": script | {EXIT_CODE: "1"} if failed else script}
    if task.labels:
        metadata["labels"] = dict(task.labels)
    resources = {"limits": format_resources(task.requests)}
    containers = [{"name": "main", "image": "train", "resources": resources}]
    spec = {"restartPolicy": "Never", "containers": containers, **task.spec}
    made = {"name": task.name, "replicas": task.pods}
    if task.minimum is not None:
        made["minAvailable"] = task.minimum
    return made | {"template": {"metadata": metadata, "spec": spec}}


def _class_name(priority: int) -> str:
    return f"priority-{priority}" if priority >= 0 else f"priority-minus{priority}"


def _object(api_version: str, kind: str, name: str, **body: object) -> Manifest:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **body}
