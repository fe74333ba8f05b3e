"""Splits an object into itself and the templates that it holds."""

from collections.abc import Iterator
from enum import Flag, auto
from typing import NamedTuple

from lahar.admission import fields
from lahar.api import keys
from lahar.api.batch import Job, JobSpec
from lahar.api.core import BatchJob, DaemonSet, Deployment, ReplicaSet, StatefulSet
from lahar.api.cron import CronJob
from lahar.api.flow import JobTemplate
from lahar.api.meta import Manifest, Model, Object, ObjectMeta
from lahar.api.pod import Pod, PodTemplate
from lahar.api.scheduling import PodGroup, Queue

WORKLOADS = (Deployment, ReplicaSet, StatefulSet, DaemonSet, BatchJob)
_AUTO_GROUP_PREFIX = "podgroup-"


class Place(Flag):
    """The kind of object or template that a label or annotation is on."""

    JOB = auto()
    GROUP = auto()
    QUEUE = auto()
    WORKLOAD = auto()
    """A Deployment, ReplicaSet, StatefulSet, DaemonSet or batch/v1 Job."""
    ORDINARY_POD = auto()
    """A pod or pod template that gets an automatic PodGroup."""
    MEMBER = auto()
    """A pod or pod template of a Job, or one that names its PodGroup."""
    OTHER = auto()
    POD = ORDINARY_POD | MEMBER


class Part(NamedTuple):
    """An object, or a task or template inside it."""

    prefix: str
    """The path to it, with a dot at its end; empty for the object itself."""
    place: Place
    metadata: ObjectMeta
    spec: object
    queue: str = ""
    """The queue of its pods, if the object says."""


class _WorkloadSpec(Model, frozen=True):
    template: PodTemplate = PodTemplate()


def parts_of(obj: Object, manifest: Manifest) -> Iterator[Part]:
    """Yield the object and its templates, except pods and workloads of the default scheduler.

    Raises InputError if a template is malformed.
    """
    meta = obj.metadata
    match obj:
        case Pod():
            yield from _pod("", PodTemplate(meta, obj.spec))
        case Job():
            yield from _job("", meta, obj.spec)
        case JobTemplate():
            yield Part("", Place.OTHER, meta, None)
            yield from _job("", ObjectMeta(), fields.read("spec", obj.spec, JobSpec))
        case CronJob():
            job_template, path = obj.spec.job_template, "spec.jobTemplate"
            yield Part("", Place.OTHER, meta, None)
            yield from _job(
                f"{path}.",
                fields.read(f"{path}.metadata", job_template.metadata, ObjectMeta),
                fields.read(f"{path}.spec", job_template.spec, JobSpec),
            )
        case PodGroup():
            yield Part("", Place.GROUP, meta, obj.spec, obj.spec.queue)
        case Queue():
            yield Part("", Place.QUEUE, meta, obj.spec)
        case _ if isinstance(obj, WORKLOADS):
            template = fields.read("spec", manifest.get("spec", {}), _WorkloadSpec).template
            for pod in _pod("spec.template.", template):
                yield from (Part("", Place.WORKLOAD, meta, None, pod.queue), pod)
        case _:
            yield Part("", Place.OTHER, meta, getattr(obj, "spec", None))


def is_derived(obj: Object) -> bool:
    """Return True if a controller made it from another object, which gets the warnings."""
    owner = obj.metadata.controller
    if isinstance(obj, PodGroup) and obj.metadata.name.startswith(_AUTO_GROUP_PREFIX):
        return True
    sources = (Job, Deployment) if not isinstance(obj, Pod) else (Job,)
    return owner is not None and any(
        (owner.api_version, owner.kind) == kind.resource[:2] for kind in sources
    )


def _job(prefix: str, meta: ObjectMeta, spec: JobSpec) -> Iterator[Part]:
    yield Part(prefix, Place.JOB, meta, spec, spec.queue)
    for index, task in enumerate(spec.tasks):
        path = f"{prefix}spec.tasks[{index}]"
        yield Part(f"{path}.", Place.OTHER, ObjectMeta(), task)
        template = fields.read(f"{path}.template", task.template, PodTemplate)
        yield Part(f"{path}.template.", Place.MEMBER, template.metadata, template.spec, spec.queue)


def _pod(prefix: str, pod: PodTemplate) -> Iterator[Part]:
    if pod.spec.scheduler_name in ("", "default-scheduler"):
        return
    annotations = pod.metadata.annotations
    ordinary = annotations.get(keys.GROUP_NAME, _AUTO_GROUP_PREFIX).startswith(_AUTO_GROUP_PREFIX)
    place = Place.ORDINARY_POD if ordinary else Place.MEMBER
    yield Part(prefix, place, pod.metadata, pod.spec, annotations.get(keys.POD_QUEUE, ""))
