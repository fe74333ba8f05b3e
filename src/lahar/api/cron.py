"""Volcano's CronJob."""

from datetime import datetime

from lahar.api.meta import Manifest, Model, Object, Resource


class JobTemplateSpec(Model, frozen=True):
    metadata: Manifest = {}
    spec: Manifest = {}


class CronJobSpec(Model, frozen=True):
    schedule: str = ""
    time_zone: str | None = None
    job_template: JobTemplateSpec = JobTemplateSpec()
    concurrency_policy: str = "Allow"
    suspend: bool = False
    starting_deadline_seconds: int | None = None
    successful_jobs_history_limit: int = 3
    failed_jobs_history_limit: int = 1


class ObjectReference(Model, frozen=True):
    api_version: str = ""
    kind: str = ""
    namespace: str = ""
    name: str = ""
    uid: str = ""


class CronJobStatus(Model, frozen=True):
    active: tuple[ObjectReference, ...] = ()
    last_schedule_time: datetime | None = None
    last_successful_time: datetime | None = None


class CronJob(Object, frozen=True):
    resource = Resource("batch.volcano.sh/v1alpha1", "CronJob", "cronjobs")
    spec: CronJobSpec = CronJobSpec()
    status: CronJobStatus = CronJobStatus()
