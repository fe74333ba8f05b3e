"""Builds a Job's pods from its templates, and names the claims that they mount."""

import msgspec

from lahar.api import keys
from lahar.api.batch import Job
from lahar.api.meta import Ref
from lahar.api.pod import Pod
from lahar.api.templates import pod_identity
from lahar.api.tracking import TRACKING
from lahar.api.writes import Create
from lahar.controllers.jobs.job_info import Task
from lahar.controllers.jobs.job_pods import FREE_RESTARTS, JobPods
from lahar.controllers.jobs.plugins.base import PodDraft
from lahar.controllers.objects import creation, owned_by, suffix


def claim_names(job: Job) -> list[str]:
    """Return the name of the PersistentVolumeClaim for each of `spec.volumes`."""
    meta = job.metadata
    return [
        volume.volume_claim_name or f"{meta.name}-pvc-{suffix(f'{meta.uid}/{position}', 12)}"
        for position, volume in enumerate(job.spec.volumes)
    ]


def pod_creation(
    job: Job, job_pods: JobPods, task: Task, index: int, group: str, default_scheduler: str
) -> Create:
    info = job_pods.info
    name, labels, annotations = pod_identity(job, task.position, index)
    annotations[keys.GROUP_NAME] = group
    if job_pods.free_restarts:
        annotations[FREE_RESTARTS] = str(job_pods.free_restarts)
    spec = msgspec.json.decode(task.pod_spec)
    if not spec.get("schedulerName"):
        spec["schedulerName"] = job.spec.scheduler_name or default_scheduler
    if job.spec.priority_class_name and not spec.get("priorityClassName"):
        spec["priorityClassName"] = job.spec.priority_class_name
    if spec.get("hostNetwork") and not spec.get("dnsPolicy"):
        spec["dnsPolicy"] = "ClusterFirstWithHostNet"
    if job.spec.volumes or info.plugins:
        draft = PodDraft(name, task.name, index, spec, annotations)
        _mount_claims(job, draft)
        for plugin in info.plugins:
            plugin.on_pod_create(draft)
    metadata = {"labels": labels, "annotations": annotations, "ownerReferences": owned_by(job)}
    metadata["finalizers"] = [TRACKING]
    return creation(Ref(Pod, job.metadata.namespace, name), metadata, {"spec": spec})


def _mount_claims(job: Job, draft: PodDraft) -> None:
    claims = claim_names(job)
    for position, (volume, claim) in enumerate(zip(job.spec.volumes, claims, strict=True)):
        first = claims.index(claim)
        name = f"job-volume-{first}"
        if position == first:
            draft.add_volume({"name": name, "persistentVolumeClaim": {"claimName": claim}})
        draft.mount({"name": name, "mountPath": volume.mount_path}, draft.containers)
