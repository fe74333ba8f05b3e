"""The entry points of admission, which the webhooks and the simulator share."""

from dataclasses import dataclass

from lahar.admission import fields, groups, jobs, reservations
from lahar.admission import queues as queue_rules
from lahar.admission.queue_rules import check_entry
from lahar.admission.users import STAMPED_KINDS
from lahar.api.batch import Job, JobSpec
from lahar.api.cron import CronJob
from lahar.api.errors import at
from lahar.api.flow import JobFlow, JobTemplate
from lahar.api.keys import TIME_LIMIT
from lahar.api.meta import Manifest, Object, ObjectMeta
from lahar.api.reservation import Reservation
from lahar.api.schedule import parse_schedule
from lahar.api.scheduling import HyperNode, PodGroup, Queue, Queues

KINDS = (Job, Queue, PodGroup, HyperNode, CronJob, JobFlow, JobTemplate, Reservation)
"""The kinds that have rules."""
DEFAULTED_KINDS = (Job, Queue)
MUTATED_KINDS = (Queue, *STAMPED_KINDS)


@dataclass(frozen=True)
class Settings:
    scheduler_name: str = "volcano"
    max_queue_depth: int = 5
    protect_root_queue: bool = True
    delete_only_idle_queues: bool = False
    refuse_by_queue_rules: bool = True
    """Without it, a job that its queue does not take is stored, and waits with that reason."""


_DEFAULT_SETTINGS = Settings()


def admit(
    kind: type[Object],
    manifest: Manifest,
    old: Manifest | None,
    queues: Queues,
    settings: Settings = _DEFAULT_SETTINGS,
) -> Manifest:
    """Return `manifest` with its defaults, or raise InputError. `old` is None on creation."""
    if kind not in KINDS:
        return manifest
    manifest = with_defaults(kind, manifest, old, settings)
    obj = fields.read("", manifest, kind)
    if isinstance(obj, Queue):
        before = None if old is None else fields.read("", old, Queue)
        queue_rules.check_queue(
            obj,
            before,
            queues,
            max_depth=settings.max_queue_depth,
            protect_root=settings.protect_root_queue,
        )
        return manifest
    if old is None or _annotations(old) != obj.metadata.annotations:
        fields.lahar_annotations("metadata", obj.metadata)
    # An invalid object that bypassed admission must still be able to lose a finalizer.
    if old is None or old.get("spec") != manifest.get("spec"):
        _check_spec(obj, manifest, old, queues, settings)
    if settings.refuse_by_queue_rules and isinstance(obj, Job | PodGroup):
        if old is None or _terms_of_entry(old) != _terms_of_entry(manifest):
            check_entry(obj, queues)
    return manifest


def admit_deletion(
    kind: type[Object], name: str, queues: Queues, settings: Settings = _DEFAULT_SETTINGS
) -> None:
    if kind is Queue:
        queue_rules.check_deletion(name, queues, only_idle=settings.delete_only_idle_queues)


def with_defaults(
    kind: type[Object],
    manifest: Manifest,
    old: Manifest | None,
    settings: Settings = _DEFAULT_SETTINGS,
) -> Manifest:
    """Return `manifest` with its defaults.

    An update gets them too, because applying a Job's file again replaces its whole task list.
    """
    if kind not in DEFAULTED_KINDS or (old is not None and old.get("spec") == manifest.get("spec")):
        return manifest
    if kind is Queue:
        fields.read("", manifest, Queue)
        return queue_rules.default_queue(manifest)
    return manifest | {"spec": _job_spec("spec", manifest.get("spec", {}), settings)}


def _check_spec(
    obj: Object, manifest: Manifest, old: Manifest | None, queues: Queues, settings: Settings
) -> None:
    match obj:
        case Job() if old is not None:
            old_spec = _job_spec("spec", old.get("spec", {}), settings)
            jobs.check_update(obj, manifest["spec"], old_spec)
            if manifest["spec"].get("queue") != old_spec.get("queue"):
                _check_move(obj, fields.read("", old, Job), queues)
        case Job():
            _check_job(obj, queues)
        case PodGroup():
            groups.check_pod_group(obj)
            if old is None and obj.spec.queue:
                queue_rules.check_open("spec.queue", obj.spec.queue, queues)
        case Reservation():
            reservations.check_spec(obj, queues)
        case HyperNode():
            groups.check_hyper_node(obj)
        case CronJob():
            _check_cron_job(obj, settings)
        case JobFlow():
            _check_job_flow(obj)
        case JobTemplate():
            _check_template_spec("spec", obj.spec, settings)


def _check_job(job: Job, queues: Queues) -> None:
    # Only a simulation can begin with a Job that has a status: it was read from a live cluster,
    # where its claims have been named and its queue may since have closed.
    started = bool(job.status.state.phase)
    jobs.check_spec("spec", job.spec, generated_claims=started)
    jobs.check_names("metadata.name", job.metadata.name, job.spec)
    if not started:
        queue_rules.check_open("spec.queue", job.spec.queue, queues)
        queue_rules.check_leaf("spec.queue", job.spec.queue, queues)


def _check_move(job: Job, old: Job, queues: Queues) -> None:
    if old.status.running or old.status.state.phase not in ("", "Pending", "Aborted"):
        fields.deny("spec.queue", "cannot be changed, except while the job waits or is suspended")
    queue_rules.check_open("spec.queue", job.spec.queue, queues)
    queue_rules.check_leaf("spec.queue", job.spec.queue, queues)


def _terms_of_entry(manifest: Manifest) -> tuple[object, object]:
    annotations = (manifest.get("metadata") or {}).get("annotations") or {}
    return (manifest.get("spec") or {}).get("queue"), annotations.get(TIME_LIMIT)


def _check_cron_job(cron_job: CronJob, settings: Settings) -> None:
    spec = cron_job.spec
    fields.dns_name("metadata.name", cron_job.metadata.name, 52)
    with at("spec"):
        parse_schedule(spec.schedule, spec.time_zone)
    fields.one_of("spec.concurrencyPolicy", spec.concurrency_policy, ("Allow", "Forbid", "Replace"))
    fields.within("spec.startingDeadlineSeconds", spec.starting_deadline_seconds, 0, 2**63 - 1)
    fields.within("spec.successfulJobsHistoryLimit", spec.successful_jobs_history_limit)
    fields.within("spec.failedJobsHistoryLimit", spec.failed_jobs_history_limit)
    path = "spec.jobTemplate.metadata"
    fields.lahar_annotations(path, fields.read(path, spec.job_template.metadata, ObjectMeta))
    job_spec = _check_template_spec("spec.jobTemplate.spec", spec.job_template.spec, settings)
    # Its Jobs are named after the minute, which has eight digits until the year 2160.
    jobs.check_names("metadata.name", f"{cron_job.metadata.name}-00000000", job_spec)


def _check_job_flow(job_flow: JobFlow) -> None:
    spec = job_flow.spec
    fields.one_of("spec.jobRetainPolicy", spec.job_retain_policy, ("retain", "delete", ""))
    for index, flow in enumerate(spec.flows):
        path = f"spec.flows[{index}].name"
        fields.dns_name(path, flow.name)
        fields.dns_name(f"{path}: its Job", f"{job_flow.metadata.name}-{flow.name}", 63)
    needs = {flow.name: flow.depends_on.targets if flow.depends_on else () for flow in spec.flows}
    fields.acyclic("spec.flows", "flow", needs)


def _check_template_spec(path: str, manifest: Manifest, settings: Settings) -> JobSpec:
    """Validate a Job spec in a template now. Nobody would see its Jobs being denied later."""
    spec = fields.read(path, _job_spec(path, manifest, settings), JobSpec)
    jobs.check_spec(path, spec)
    return spec


def _job_spec(path: str, manifest: Manifest, settings: Settings) -> Manifest:
    return jobs.default_spec(
        manifest, fields.read(path, manifest, JobSpec), settings.scheduler_name
    )


def _annotations(manifest: Manifest) -> object:
    return manifest.get("metadata", {}).get("annotations", {})
