"""Describes a job from what is known of it: its Job, its PodGroup, one of its pods."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from lahar.api import core, keys
from lahar.api.batch import Job, TaskSpec
from lahar.api.duration import parse_duration
from lahar.api.errors import InputError
from lahar.api.meta import Int64, Model, Object, ObjectMeta, seconds
from lahar.api.pod import Pod, PodTemplate
from lahar.api.quantity import format_resources, gpus_in, parse_resources
from lahar.api.requests import pod_requests
from lahar.api.scheduling import DEFAULT_QUEUE, PodGroup, workload_of
from lahar.api.templates import min_available, task_names
from lahar.controllers.group_specs import MIN_MEMBER, count
from lahar.history.gpus import Gpus
from lahar.history.rows import Gang, JobOutcome, JobRow, Source, storable
from lahar.history.shapes import as_json, settings_in, shape_of

BATCH_JOB = "Job.batch"
_QUEUE_KEYS = (keys.POD_QUEUE, keys.QUEUE_NAME, "kueue.x-k8s.io/queue-name", "kai.scheduler/queue")
_PHASES: dict[str, JobOutcome] = {
    "Completed": "completed",
    "Failed": "failed",
    "Terminated": "cancelled",
    "Aborted": "cancelled",
}
_CONDITIONS: dict[str, JobOutcome] = {"Complete": "completed", "Failed": "failed"}


class _BatchSpec(Model, frozen=True):
    template: PodTemplate = PodTemplate()
    parallelism: int = 1
    completions: int | None = None
    active_deadline_seconds: Int64 | None = None


class _BatchCondition(Model, frozen=True):
    type: str = ""
    status: str = ""
    last_transition_time: datetime | None = None


class _BatchStatus(Model, frozen=True):
    conditions: tuple[_BatchCondition, ...] = ()


class BatchJob(Object, frozen=True):
    """A batch/v1 Job, with the fields that `lahar.api` leaves out."""

    resource = core.BatchJob.resource
    spec: _BatchSpec = _BatchSpec()
    status: _BatchStatus = _BatchStatus()


@dataclass(slots=True, eq=False)
class KnownJob:
    """Its uid is that of its Volcano Job; else of a PodGroup that someone made for it; else of
    its pods' owner; else of its one pod."""

    uid: str
    owner: Job | BatchJob | None = None
    group: PodGroup | None = None
    pod: Pod | None = None
    """The first that was seen."""
    closed: float | None = None
    outcome: JobOutcome | None = None
    gone: bool = False
    is_described: bool = False
    is_emptied: bool = False
    """Whether its Job has gone, and only an empty one stands in for it."""
    references: int = 0
    """How many objects of it are still remembered."""
    row: JobRow | None = None

    @property
    def source(self) -> Source:
        if self.owner:
            return Source.JOB
        return Source.GROUP if self.group and self.group.metadata.uid == self.uid else Source.PODS


class _Declared(NamedTuple):
    gang: Gang
    queue: str = ""
    priority_class: str = ""
    estimate: str = ""


def ending_of(owner: Job | BatchJob | PodGroup) -> tuple[JobOutcome, datetime | None] | None:
    """How and when its status says that it ended."""
    if isinstance(owner, PodGroup):
        # This counts only if none of its pods was seen. It is Completed even if they failed.
        is_over = owner.status.phase == "Completed"
        return ("unknown", owner.metadata.creation_timestamp) if is_over else None
    if isinstance(owner, Job):
        state = owner.status.state
        return (
            (_PHASES[state.phase], state.last_transition_time) if state.phase in _PHASES else None
        )
    for each in owner.status.conditions:
        if each.type in _CONDITIONS and each.status == "True":
            return _CONDITIONS[each.type], each.last_transition_time
    return None


class Describer:
    def __init__(self, user_keys: Sequence[str], gpus: Gpus, priorities: Mapping[str, int]) -> None:
        self._user_keys = (*user_keys, keys.USER)
        self._gpus = gpus
        self._priorities = priorities

    def row(self, job: KnownJob) -> JobRow:
        """Needs a pod, unless the job has a Job or a PodGroup of its own."""
        objects = [each for each in (job.owner, job.group, job.pod) if each]
        templates = _templates(job.owner)
        seen = [PodTemplate(job.pod.metadata, job.pod.spec)] if job.pod else []
        metas = [each.metadata for each in (*objects, *templates)]
        declared = self._declared(job, templates)
        namespace, (kind, name) = metas[0].namespace, _identity(job)
        classes = (each.spec.priority_class_name for each in (*templates, *seen))
        priority_class = declared.priority_class or next(filter(None, classes), "")
        of_pod = job.pod.spec.priority if job.pod else None
        settings = {} if job.source is Source.PODS else settings_in(metas[0])
        return JobRow(
            uid=job.uid,
            source=int(job.source),
            namespace=namespace,
            name=storable(name),
            kind=storable(kind),
            queue=storable(declared.queue or _first(_QUEUE_KEYS, metas) or DEFAULT_QUEUE),
            username=storable(_first(self._user_keys, metas) or namespace),
            priority_class=storable(priority_class),
            priority=self._priorities.get(priority_class, of_pod or 0),
            time_limit=_limit(
                _first([keys.TIME_LIMIT], metas), declared.estimate, templates or seen
            ),
            gang=as_json(replace(declared.gang, annotations=settings)),
            submitted=min(seconds(each.metadata.creation_timestamp) for each in objects),
            closed=job.closed,
            outcome=job.outcome,
        )

    def _declared(self, job: KnownJob, templates: list[PodTemplate]) -> _Declared:
        owner = job.owner
        if isinstance(owner, Job):
            spec = owner.spec
            tasks = [replace(t, name=n) for t, n in zip(spec.tasks, task_names(owner), strict=True)]
            gang = replace(
                self._sized(tasks, templates, owner.metadata.namespace),
                minimum=min_available(owner),
                network_topology=spec.network_topology,
                policies=spec.policies,
            )
            queue = spec.queue or DEFAULT_QUEUE
            return _Declared(gang, queue, spec.priority_class_name, spec.running_estimate)
        declared = _of_group(job.group) if job.group else _Declared(Gang())
        if owner is None:
            return declared
        most = owner.spec.parallelism
        size = most if owner.spec.completions is None else min(most, owner.spec.completions)
        gang = replace(
            self._sized([TaskSpec(replicas=size)], templates, owner.metadata.namespace),
            minimum=count(owner.metadata.annotations.get(MIN_MEMBER, "")) or declared.gang.minimum,
            network_topology=declared.gang.network_topology,
        )
        deadline = owner.spec.active_deadline_seconds
        return declared._replace(gang=gang, estimate=f"{deadline}s" if deadline else "")

    def _sized(self, tasks: list[TaskSpec], templates: list[PodTemplate], namespace: str) -> Gang:
        kept, gpus = [], 0
        for task, template in zip(tasks, templates, strict=True):
            shape = msgspec.to_builtins(shape_of(template.metadata, template.spec))
            kept.append(replace(task, template=shape, replicas=max(task.replicas, 0)))
            with suppress(InputError):  # a Job that bypassed admission is history too
                requests = pod_requests(template.spec)
                gpus += kept[-1].replicas * self._gpus.wanted(template.spec, namespace, requests)
        return Gang(tasks=tuple(kept), pods=sum(each.replicas for each in kept), gpus=float(gpus))


def _of_group(group: PodGroup) -> _Declared:
    spec, amounts = group.spec, {}
    with suppress(InputError):
        amounts = parse_resources(spec.min_resources or {})
    plain = {
        k: n for k, n in amounts.items() if not k.startswith(("requests.", "limits.", "count/"))
    }
    # Once it is admitted, a group with no pods no longer waits for the scheduler.
    wanted = plain if group.status.phase in ("", "Pending") else {}
    gang = Gang(
        minimum=spec.min_member,
        pods=spec.min_member,
        gpus=float(gpus_in(plain)),
        min_resources=format_resources(wanted) or None,
        min_task_member=spec.min_task_member,
        network_topology=spec.network_topology,
    )
    return _Declared(gang, spec.queue or DEFAULT_QUEUE, spec.priority_class_name)


def _templates(owner: Job | BatchJob | None) -> list[PodTemplate]:
    if not isinstance(owner, Job):
        return [owner.spec.template] if owner else []
    found = [PodTemplate()] * len(owner.spec.tasks)
    for index, task in enumerate(owner.spec.tasks):
        with suppress(msgspec.ValidationError):
            found[index] = msgspec.convert(task.template, PodTemplate)
    return found


def _identity(job: KnownJob) -> tuple[str, str]:
    """The kind and name of what the user made."""
    if job.owner:
        return BATCH_JOB if isinstance(job.owner, BatchJob) else "Job", job.owner.metadata.name
    if job.group and job.source is Source.GROUP:
        return workload_of(job.group)
    assert job.pod
    if reference := job.pod.metadata.controller:
        return BATCH_JOB if reference.api_version == "batch/v1" else reference.kind, reference.name
    return Pod.resource.kind, job.pod.metadata.name


def _first(names: Iterable[str], metas: Sequence[ObjectMeta]) -> str:
    return next(filter(None, (meta.setting(name) for name in names for meta in metas)), "")


def _limit(declared: str, estimate: str, pods: Sequence[PodTemplate]) -> float | None:
    limits = [float(each) for pod in pods if (each := pod.spec.active_deadline_seconds)]
    limits = [max(limits)] if pods and len(limits) == len(pods) else []
    with suppress(InputError):
        limits += filter(None, [parse_duration(declared or estimate or "0")])
    return min(limits, default=None)
