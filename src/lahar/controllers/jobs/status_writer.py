"""Writes a Job's status: a phase change at once, and counts and the record after a short delay."""

from collections.abc import Collection

from msgspec.structs import replace

from lahar.api.batch import JobState
from lahar.api.disruptions import Cause
from lahar.api.meta import Manifest
from lahar.api.pod import Pod
from lahar.controllers.jobs import phases, status
from lahar.controllers.jobs.context import Context
from lahar.controllers.jobs.creation import PodCreator
from lahar.controllers.jobs.decisions import Decision, lost_pods
from lahar.controllers.jobs.first_status import FirstStatus
from lahar.controllers.jobs.observed import ObservedJob
from lahar.controllers.jobs.owned import OwnedObjects
from lahar.controllers.jobs.plugin_objects import sizes_of
from lahar.controllers.jobs.pod_builder import claim_names
from lahar.controllers.jobs.progress import count
from lahar.controllers.jobs.record import RECORD, Record
from lahar.controllers.objects import send_patch

REPORT_DELAY = 1.0
"""Changes to the counts and the record are gathered for this long, to go out in one write."""


class StatusWriter:
    """Sends the patches of one Job's status, each conditional on its resourceVersion."""

    def __init__(
        self, context: Context, observed: ObservedJob, owned: OwnedObjects, creator: PodCreator
    ) -> None:
        self._context, self._workqueue = context, context.workqueue
        self._observed, self._owned, self._creator = observed, owned, creator
        self._first_status = FirstStatus(self._workqueue, self._workqueue.now)
        self._report_at: float | None = None

    def write_phase(self, decision: Decision, pods: Collection[Pod], now: float) -> None:
        """Write a phase change to the Job's status, with its retry count, version and record."""
        observed, action, phase = self._observed, decision.action, decision.path[-1]
        job, record, job_pods = observed.job, observed.record, observed.job_pods
        history = job_pods.history
        if action and phase == phases.RESTARTING:
            for pod in lost_pods(job, decision.restart, pods, self._context.is_down):
                observed.disruptions.note(pod, Cause.NODE_LOST, again=False, now=now)
                decision = decision._replace(free=True)
        patch = status.phase_patch(job, decision.path, now, *self._why(decision))
        if phase == phases.RESTARTING and decision.free:
            record = replace(record, free_restarts=record.free_restarts + 1)
        elif phase == phases.RESTARTING:
            patch["retryCount"] = job.status.retry_count + 1
        retries = patch.get("retryCount", job.status.retry_count)
        spent = phase == phases.RESTARTING and retries >= observed.info.max_retry
        if decision.restart and not spent:
            record = replace(record, restart=decision.restart)
            history = history.after_restart(decision.restart)
        elif action or (phase in phases.STOPPED and observed.phase not in phases.STOPPED):
            patch["version"] = job.status.version + 1
            renewal = action if phase == phases.RESTARTING and not spent else ""
            record = replace(record, renewal=renewal, restart=None)
            history = history.after_renewal(renewal)
        record = replace(record, command=decision.command or record.command)
        if action or ("version" in patch and not observed.has_only_finished(pods)):
            # Clients take the counts to belong to the phase, so pods that must go are terminating.
            version = patch.get("version", job.status.version)
            after = replace(job.status, state=JobState(phase), version=version, retry_count=retries)
            job_pods = observed.pods_under(after, record, history, pods)
        if self._workqueue.write_status or phase not in phases.ACTIVE or job.status.terminating:
            patch |= status.counts_patch(job.status, job_pods, count(job_pods))
        final = phase in phases.FINAL
        self._write(patch, Record(command=record.command) if final else history.stored_in(record))
        if action:
            free = "; it uses no retry" if decision.free and phase == phases.RESTARTING else ""
            message = f"{action} because of {decision.cause}{free}"
            self._workqueue.record_event(job.ref, "ExecuteAction", message)

    def write_counts(self, now: float) -> None:
        """Write the pod counts and the record to the status if they changed, after REPORT_DELAY."""
        observed, write_status = self._observed, self._workqueue.write_status
        job, job_pods, record = observed.job, observed.job_pods, observed.record
        final = observed.phase in phases.FINAL
        # After the watch shows a write, one more pass finds no change and clears the flags.
        unsaved = job_pods.history_changed and not final
        blocker = status.blocker_patch(job, self._creator.blocker)
        urgent = blocker or observed.finalizers.urgent or observed.disruptions.patch(job)
        first = write_status and not job.status.state.phase
        if self._report_at is None:
            if not (urgent or unsaved or self._has_news(now, first=first)):
                return
            self._report_at = now + REPORT_DELAY
        if now < self._report_at and not (urgent or (unsaved and job_pods.urgent)):
            self._workqueue.requeue_at(self._report_at)
            return
        patch = status.counts_patch(job.status, job_pods, count(job_pods)) | blocker
        if first:
            why = self._creator.blocker or ("", "")
            patch |= status.phase_patch(job, [observed.phase], now, *why)
        elif patch and not final:
            patch |= status.duration_patch(job, now)
        self._write(patch, record if final else job_pods.history.stored_in(record))

    def _why(self, decision: Decision) -> tuple[str, str]:
        """Return the reason and the message of the Job's state after `decision`."""
        if not decision.action and self._observed.phase in phases.AFTER_STOPPING:
            state = self._observed.job.status.state
            return state.reason, state.message
        if decision.path[-1] in phases.ACTIVE and self._creator.blocker:
            return self._creator.blocker
        return decision.action, decision.cause

    def _has_news(self, now: float, *, first: bool) -> bool:
        """Return True if the `first` phase, the counts or `controlledResources` need a write."""
        job, job_pods = self._observed.job, self._observed.job_pods
        if first:
            return any(count(job_pods)) or not self._pods_may_follow(now)
        if self._workqueue.write_status and status.counts_patch(
            job.status, job_pods, count(job_pods)
        ):
            return True
        return bool(self._resources_patch())

    def _pods_may_follow(self, now: float) -> bool:
        group = self._owned.group(self._observed.job)
        if group and group.status.conditions:
            return False
        creating = bool(self._creator.in_flight) or self._owned.is_creating_group()
        return self._first_status.can_wait(now, creating=creating)

    def _resources_patch(self) -> Manifest:
        """Return the changes to the `controlledResources` entries for plugins and claims."""
        job, info, ready = self._observed.job, self._observed.info, self._owned.plugins_ready
        if ready is None or not (info.plugins or job.spec.volumes):
            return {}
        entries: Manifest = {f"volume-pvc-{name}": name for name in claim_names(job) if ready}
        for plugin in info.plugins:
            entries[f"plugin-{plugin.name}"] = plugin.name if ready else None
        stored = job.status.controlled_resources
        return {key: value for key, value in entries.items() if stored.get(key) != value}

    def _write(self, patch: Manifest, record: Record) -> None:
        observed = self._observed
        job, info = observed.job, observed.info
        resources = self._resources_patch() | observed.disruptions.patch(job)
        if info.plugins:
            record = replace(record, sizes=sizes_of(info) if self._owned.plugins_ready else "")
        if (text := record.encode()) != job.status.controlled_resources.get(RECORD):
            resources[RECORD] = text
        if resources:
            patch["controlledResources"] = resources
        self._report_at = None
        if patch:
            send_patch(self._workqueue, job, {"status": patch})
        else:
            observed.job_pods.history_changed = observed.job_pods.urgent = False
            observed.finalizers.recheck()
            observed.finalizers.sync(job, observed.unsaved)
