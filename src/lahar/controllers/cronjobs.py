"""The controller of Volcano CronJobs."""

from collections.abc import Iterable
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from lahar.api.batch import Job
from lahar.api.cron import CronJob
from lahar.api.errors import InputError
from lahar.api.meta import Manifest, Ref, seconds, timestamp
from lahar.api.schedule import parse_schedule
from lahar.api.writes import Delete
from lahar.controllers.dependents import Dependents
from lahar.controllers.jobs.phases import COMPLETED, FAILED, FINAL
from lahar.controllers.objects import creation, owned_by, send_patch, with_user
from lahar.controllers.store import Store
from lahar.controllers.workqueue import WorkQueue

SCHEDULED_AT = "volcano.sh/cronjob-scheduled-timestamp"


class CronJobController:
    """Creates a Job at each scheduled time, and deletes finished Jobs beyond the history limits."""

    def __init__(self, store: Store, workqueue: WorkQueue) -> None:
        self._workqueue = workqueue
        self._crons = store.watch(CronJob, self._on_cron)
        self._jobs = Dependents(store, workqueue, self, CronJob)
        self._starting: dict[str, Ref] = {}
        """The last Job that each CronJob asked for."""

    def reconcile(self, key: str, now: float) -> None:
        cron = self._crons.get(key)
        if cron is None or cron.metadata.deletion_timestamp or self._workqueue.in_flight(cron.ref):
            return
        jobs = self._jobs.of(cron)
        # The status is the only trace of a run once its Job is gone, so it is stored first.
        if status := _status_patch(cron, jobs, self._jobs.deleted(cron)):
            send_patch(self._workqueue, cron, {"status": status})
            return
        self._jobs.clear_deleted(cron)
        self._prune(cron, jobs.values())
        if cron.spec.suspend or (
            key in self._starting and self._workqueue.in_flight(self._starting[key])
        ):
            return
        try:
            schedule = parse_schedule(cron.spec.schedule, cron.spec.time_zone)
        except InputError as error:
            self._workqueue.warn(cron.ref, "InvalidSchedule", str(error))
            return
        since = seconds(cron.status.last_schedule_time or cron.metadata.creation_timestamp, now)
        due, coming = schedule.around(since, now)
        if coming is not None:
            self._workqueue.requeue_at(coming)
        if due is not None:
            self._start(cron, jobs, due, now)

    def _start(self, cron: CronJob, jobs: dict[str, Job], due: float, now: float) -> None:
        spec, meta = cron.spec, cron.metadata
        target = Ref(Job, meta.namespace, f"{meta.name}-{int(due // 60)}")
        last = cron.status.last_schedule_time
        if target.name in jobs or (last and seconds(last) // 60 == due // 60):
            return  # names allow one run a minute
        deadline = spec.starting_deadline_seconds
        if deadline is not None and now - due >= deadline + 1:
            message = f"The run of {timestamp(due)} is past startingDeadlineSeconds"
            self._workqueue.warn(cron.ref, "MissSchedule", message)
            return
        active = _active(jobs.values())
        if active and spec.concurrency_policy == "Forbid":
            message = "A run waits for the last to finish, as concurrencyPolicy is Forbid"
            self._workqueue.record_event(cron.ref, "JobAlreadyActive", message)
        elif active and spec.concurrency_policy == "Replace":
            for job in active:
                self._workqueue.send(Delete(job.ref), cron.ref)
        else:
            own = spec.job_template.metadata
            local = datetime.fromtimestamp(due, ZoneInfo(spec.time_zone) if spec.time_zone else UTC)
            stamp = local.isoformat().replace("+00:00", "Z")
            metadata = {
                "labels": own.get("labels"),
                "annotations": with_user(cron, own.get("annotations")) | {SCHEDULED_AT: stamp},
                "ownerReferences": owned_by(cron),
            }
            write = creation(target, metadata, {"spec": spec.job_template.spec})
            self._workqueue.send(write, cron.ref)
            self._starting[cron.key] = target

    def _prune(self, cron: CronJob, jobs: Iterable[Job]) -> None:
        kept = [job for job in jobs if not job.metadata.deletion_timestamp]
        kept.sort(key=lambda job: seconds(job.metadata.creation_timestamp), reverse=True)
        for phase, limit in (
            (COMPLETED, cron.spec.successful_jobs_history_limit),
            (FAILED, cron.spec.failed_jobs_history_limit),
        ):
            for job in [job for job in kept if job.status.state.phase == phase][max(limit, 0) :]:
                self._workqueue.send(Delete(job.ref), cron.ref)

    def _on_cron(self, old: CronJob | None, new: CronJob | None) -> None:
        cron = new or old
        assert cron
        if new is None:
            self._starting.pop(cron.key, None)
            self._jobs.clear_deleted(cron)
        self._workqueue.enqueue(self, cron.key)


def _active(jobs: Iterable[Job]) -> list[Job]:
    return [
        job
        for job in jobs
        if job.status.state.phase not in FINAL and not job.metadata.deletion_timestamp
    ]


def _status_patch(cron: CronJob, jobs: dict[str, Job], deleted: dict[str, Job]) -> Manifest:
    patch: Manifest = {}
    status, active = cron.status, _active(jobs.values())
    if {job.metadata.uid for job in active} != {each.uid for each in status.active}:
        head = {"apiVersion": Job.resource.api_version, "kind": Job.resource.kind}
        patch["active"] = [
            head | {"namespace": meta.namespace, "name": meta.name, "uid": meta.uid}
            for meta in (job.metadata for job in active)
        ] or None
    everyone = [*jobs.values(), *deleted.values()]
    scheduled = max((_scheduled_at(cron, job) for job in everyone), default=0)
    if scheduled > seconds(status.last_schedule_time):
        patch["lastScheduleTime"] = timestamp(scheduled)
    states = (job.status.state for job in everyone)
    successes = (seconds(each.last_transition_time) for each in states if each.phase == COMPLETED)
    succeeded = int(max(successes, default=0))
    if succeeded > seconds(status.last_successful_time):
        patch["lastSuccessfulTime"] = timestamp(succeeded)
    return patch


def _scheduled_at(cron: CronJob, job: Job) -> int:
    """Return the time that `job` was scheduled for, or 0 if the schedule did not start it."""
    try:
        moment = int(datetime.fromisoformat(job.metadata.annotations[SCHEDULED_AT]).timestamp())
    except (KeyError, ValueError):
        return 0
    return moment if job.metadata.name == f"{cron.metadata.name}-{moment // 60}" else 0
