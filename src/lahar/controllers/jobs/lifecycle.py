"""The state machine of one Job.

Every decision is first written to the status, conditional on the Job's resourceVersion. Pods are
created and deleted only to match a status that the watch has shown. So a crash or a lost answer can
delay an action, but cannot repeat it or leave it half done.
"""

from collections.abc import Collection

from msgspec.structs import replace

from lahar.api.batch import Job, JobState
from lahar.api.disruptions import Cause
from lahar.api.meta import Manifest, seconds
from lahar.api.pod import Pod
from lahar.api.scheduling import PodGroup
from lahar.api.writes import Delete
from lahar.controllers.commands import is_for_predecessor
from lahar.controllers.jobs import phases, status
from lahar.controllers.jobs.context import Context
from lahar.controllers.jobs.creation import PodCreator
from lahar.controllers.jobs.decisions import Decision, decide_action, lost_pods
from lahar.controllers.jobs.disruptions import Disruptions
from lahar.controllers.jobs.finalizers import Finalizers
from lahar.controllers.jobs.first_status import FirstStatus
from lahar.controllers.jobs.indexes import Indexes
from lahar.controllers.jobs.job_info import JobInfo
from lahar.controllers.jobs.job_pods import Deletions, JobPods
from lahar.controllers.jobs.owned import OwnedObjects
from lahar.controllers.jobs.plugin_objects import PluginObjects, sizes_of
from lahar.controllers.jobs.pod_builder import claim_names
from lahar.controllers.jobs.progress import (
    Counts,
    count,
    gang_is_lost,
    may_reach_min_success,
    next_phase,
)
from lahar.controllers.jobs.record import RECORD, PodHistory, Record, record_of
from lahar.controllers.objects import send_patch

REPORT_DELAY = 1.0
"""Changes to the counts and the record are gathered for this long, to go out in one write."""
STRANDED_TIMEOUT = 60.0
"""How long a Job may have no pod on a node, and too few left for a gang, before it is Failed."""


class Lifecycle:
    """Reconciles one Job: decides its next phase, syncs what it owns, and writes its status."""

    def __init__(self, context: Context, job: Job, pods: Collection[Pod], now: float) -> None:
        self._context, self._workqueue = context, context.workqueue
        self.key, self._ref = job.key, job.ref
        self._job, self._record, self._info = job, record_of(job), JobInfo(job)
        self._phase = job.status.state.phase or phases.PENDING
        self._owned = OwnedObjects(context, job)
        self.creator = PodCreator(context, job)
        self._disruptions = Disruptions(context, job)
        self._deletions, self._finalizers = Deletions(), Finalizers(self._workqueue)
        self._stored = PodHistory.load(self._record)
        self._plugin_objects = PluginObjects(self._workqueue, job, self._info, self._record.sizes)
        self._plugins_ready: bool | None = None
        """True if the plugins' objects exist, False if they are deleted, None while they change."""
        self._deciding = False
        """Whether a phase change is in flight that must be stored before anything else is done."""
        self._first_status = FirstStatus(self._workqueue, now)
        self._stranded_at: float | None = None
        self._report_at: float | None = None
        self._rebuild_pods(self._stored.copy(), pods, now)

    def reconcile(self, job: Job, pods: Collection[Pod], now: float) -> None:
        if job is not self._job:
            self._update_job(job, pods, now)
        for pod, cause, again in self.job_pods.disruptions:
            self._disruptions.note(pod, cause, again=again, now=now)
        self.job_pods.disruptions.clear()
        if self._deciding and self._workqueue.in_flight(self._ref):
            return
        self._deciding = False
        counts = count(self.job_pods)
        decision = self._decide(counts, now) or self._fail_if_stranded(counts, pods, now)
        if decision is None or not self._must_store_first(decision):
            self._sync_owned(pods, now)
            self._finalizers.sync(job, self._unsaved)
        if self._workqueue.in_flight(self._ref):
            return
        if decision and self._only_informs(decision):
            self._phase, decision = decision.path[-1], None
            self._context.unwritten[self._ref.uid] = self._phase
        if decision:
            self._write_phase(decision, pods, now)
        else:
            self._write_counts(counts, now)

    def _rebuild_pods(self, history: PodHistory, pods: Collection[Pod], now: float) -> None:
        """Classify all the Job's pods afresh."""
        job, record = self._job, self._record
        self.job_pods = JobPods(job, self._info, record, history, self._deletions, self._finalizers)
        self.job_pods.fill(pods, now)
        self.job_pods.history_changed |= self.job_pods.history.stored_in(record) != record

    def _unsaved(self, task: str) -> Indexes:
        """Return the task's pods whose latest outcome is not in the Job's status yet."""
        if self._phase in phases.FINAL:
            return 0
        if self._disruptions.patch(self._job):
            return ~0
        return self.job_pods.history.differences(self._stored, task)

    def _update_job(self, job: Job, pods: Collection[Pod], now: float) -> None:
        """Take a newer version of the Job, and classify its pods afresh if that is needed."""
        old, new, history = self._job.status, job.status, self.job_pods.history
        self._job = job
        if new.state.phase != old.state.phase:
            self._phase = new.state.phase or phases.PENDING
            self._context.unwritten.pop(self._ref.uid, None)
        restarts = old.retry_count + self._record.free_restarts
        if new.controlled_resources.get(RECORD) != old.controlled_resources.get(RECORD):
            self._record = record_of(job)
            self._stored = PodHistory.load(self._record)
        self._finalizers.recheck()
        changed = job.spec is not self._info.spec and job.spec != self._info.spec
        if changed:
            self._info = JobInfo(job)
            self.creator.forget_templates()
        if new.version != old.version:
            history = history.after_renewal(self._record.renewal)
        elif new.retry_count + self._record.free_restarts != restarts:
            history = history.after_restart(self._record.restart)
        elif not changed and (old.state.phase in phases.STOPPED) == (self._phase in phases.STOPPED):
            return
        unsaved = self.job_pods.disruptions
        self._rebuild_pods(history, pods, now)
        self.job_pods.disruptions += unsaved

    def _must_store_first(self, decision: Decision) -> bool:
        """Return True if `decision` must be stored before it is acted on.

        That is so for all but a move between Pending and Running.
        """
        return self._phase not in phases.ACTIVE or decision.path[-1] not in phases.ACTIVE

    def _only_informs(self, decision: Decision) -> bool:
        """Return True if the phase need not be written: statuses are off, it follows from the
        Job's one pod, and no owner reads it."""
        unread = not (self._workqueue.write_status or self._job.metadata.owner_references)
        return unread and self._info.replicas == 1 and not self._must_store_first(decision)

    def _decide(self, counts: Counts, now: float) -> Decision | None:
        """Return the phase change that is due, if any."""
        phase = self._phase
        if decision := self._next_command():
            return decision
        if phase in phases.ACTIVE:
            return self._decide_active(counts, now)
        if phase == phases.RESTARTING:
            return self._decide_restarting()
        if phase in phases.AFTER_STOPPING and not (self.job_pods.leaving or self.creator.in_flight):
            return Decision([phases.AFTER_STOPPING[phase]])
        return None

    def _next_command(self) -> Decision | None:
        """Return the phase change that the next Command asks for.

        Delete one that is done or invalid.
        """
        job, phase, commands = self._job, self._phase, self._context.commands
        command = commands.next_for(Job, self.key)
        if command is None or self._workqueue.in_flight(command.ref):
            return None
        action, uid = command.action, command.metadata.uid
        cause = ": ".join(filter(None, (f"Command {command.metadata.name}", command.message[:200])))
        if uid == self._record.command:
            self._workqueue.record_event(job.ref, "CommandIssued", f"{action} by {cause}")
        elif is_for_predecessor(command, job):
            self._workqueue.warn(job.ref, "CommandIgnored", f"{cause} was for an earlier Job")
        elif action in phases.STOPS and phase not in phases.STOPPED:
            return Decision([phases.STOPS[action]], action, cause, command=uid)
        elif (action == phases.RESTART_JOB and phase in phases.ACTIVE) or (
            action == phases.RESUME_JOB and phase in (phases.ABORTING, phases.ABORTED)
        ):
            return Decision([phases.RESTARTING], action, cause, command=uid, free=True)
        else:
            message = f"Action {action[:60]!r} does not apply to a Job that is {phase}"
            self._workqueue.warn(job.ref, "CommandIgnored", message)
        commands.finish(command)
        return None

    def _decide_active(self, counts: Counts, now: float) -> Decision | None:
        job_pods, phase = self.job_pods, self._phase
        path = [] if self._job.status.state.phase else [phase]
        if self.creator.given_up and not counts.running:
            stop = phases.TERMINATE_JOB
            return Decision([*path, phases.STOPS[stop]], stop, self.creator.given_up)
        if self._info.error:
            return Decision(path) if path else None
        if self._info.rules:
            group = self._owned.group(self._job)
            # The pods that make it Unknown may be those of an earlier run, on their way out.
            job_pods.note_group(group.status.phase if group and counts.running else "", now)
        if job_pods.history.delayed_actions:
            delayed = min(job_pods.history.delayed_actions)
            if delayed.due <= now:
                decision = decide_action(self._job, job_pods, delayed)
                return decision._replace(path=path + decision.path)
            self._workqueue.requeue_at(delayed.due)
        while phase in phases.ACTIVE and (after := next_phase(job_pods, phase, counts)) != phase:
            path.append(phase := after)
        # The first phase alone goes out with the counts.
        return Decision(path) if path and path != [self._phase] else None

    def _fail_if_stranded(
        self, counts: Counts, pods: Collection[Pod], now: float
    ) -> Decision | None:
        """Fail a Job whose remaining pods would wait for ever for those that have failed."""
        job_pods, since = self.job_pods, self._stranded_at
        self._stranded_at = None
        if self._phase not in phases.ACTIVE or self._info.error or job_pods.history.delayed_actions:
            return None
        if not counts.failed or counts.running or counts.terminating:
            return None
        if not gang_is_lost(job_pods) or may_reach_min_success(job_pods):
            return None
        if any(pod.spec.node_name and not pod.finished for pod in pods):
            return None
        self._stranded_at = now if since is None else since
        if now < self._stranded_at + STRANDED_TIMEOUT:
            self._workqueue.requeue_at(self._stranded_at + STRANDED_TIMEOUT)
            return None
        cause = f"{counts.failed} of its pods failed, and the others cannot start without them"
        return Decision([phases.FAILED], cause=cause)

    def _decide_restarting(self) -> Decision | None:
        info, job_pods = self._info, self.job_pods
        if self._job.status.retry_count >= info.max_retry:
            return Decision([phases.FAILED], cause=f"maxRetry of {info.max_retry} was reached")
        if self._restarts_whole() and not self._owned.delete_group(self._job):
            return None
        # Once the next restart is stored, a pod of this one that was still tracked would count.
        if job_pods.unwanted or self._finalizers.unwanted:
            return None
        if info.replicas - len(job_pods.leaving) < info.min_available:
            return None
        return Decision([phases.PENDING])

    def _restarts_whole(self) -> bool:
        """Return True if the latest restart is of the whole Job, not of a task or a pod."""
        return bool(self._record.renewal) and self._record.restart is None

    def _sync_owned(self, pods: Collection[Pod], now: float) -> None:
        """Create and delete pods, the PodGroup and plugin objects to match the stored phase."""
        job, info, owned, phase = self._job, self._info, self._owned, self._phase
        if self.job_pods.undeleted:
            owned.delete_pods(job, self.job_pods)
        if phase in phases.STOPPED:
            owned.delete_group(job)
            self._plugins_ready = False if self._plugin_objects.delete(job) else None
            if phase in phases.FINAL:
                self._expire(now)
        elif info.error:
            self._workqueue.warn(job.ref, "InvalidJob", info.error)
        elif phase in phases.ACTIVE and (not job.spec.volumes or owned.ensure_claims(job)):
            self.creator.pause(self._disruptions.paused_until)
            self.creator.reconcile(job, self.job_pods, pods, self._admitted_group())
            return
        self.creator.reset()

    def _admitted_group(self) -> str | None:
        """Ensure the PodGroup and the plugins' objects.

        Return the group's name once pods may be created.
        """
        group = self._owned.ensure_group(self._job, self.job_pods)
        self._plugins_ready = not self._info.plugins or self._ensure_plugin_objects() or None
        if group is None or group.metadata.deletion_timestamp:
            return None
        told = self._context.admitted.get(self._ref.uid) == group.metadata.uid
        if group.status.phase in ("", "Pending") and not told:
            self._explain_wait(group)
            return None
        return group.metadata.name if self._plugins_ready else None

    def _ensure_plugin_objects(self) -> bool:
        for plugin in self._info.plugins:
            for problem in plugin.problems:
                message = f"spec.plugins.{plugin.name}: {problem}; it is ignored"
                self._workqueue.warn(self._job.ref, "PluginError", message)
            for warning in plugin.warnings:
                message = f"spec.plugins.{plugin.name}: {warning}"
                self._workqueue.warn(self._job.ref, "PluginWarning", message)
        return self._plugin_objects.ensure(self._job, self._info)

    def _explain_wait(self, group: PodGroup) -> None:
        """Repeat the PodGroup's Unschedulable message as an Event on the Job."""
        if self._workqueue.write_status and group.status.conditions:
            newest = max(group.status.conditions, key=lambda c: seconds(c.last_transition_time))
            if newest.type == "Unschedulable" and newest.status == "True":
                self._workqueue.warn(self._job.ref, "PodGroupPending", newest.message, topic="")

    def _expire(self, now: float) -> None:
        """Delete the Job once `ttlSecondsAfterFinished` has passed."""
        job = self._job
        if job.spec.ttl_seconds_after_finished is not None:
            finished = job.status.state.last_transition_time or job.metadata.creation_timestamp
            expiry = seconds(finished) + job.spec.ttl_seconds_after_finished
            if now < expiry:
                self._workqueue.requeue_at(expiry)
            else:
                self._workqueue.send(Delete(job.ref, "Foreground"), job.ref)

    def _write_phase(self, decision: Decision, pods: Collection[Pod], now: float) -> None:
        """Write a phase change to the Job's status, with its retry count, version and record."""
        job, action, phase = self._job, decision.action, decision.path[-1]
        record, history = self._record, self.job_pods.history
        if action and phase == phases.RESTARTING:
            for pod in lost_pods(job, decision.restart, pods, self._context.is_down):
                self._disruptions.note(pod, Cause.NODE_LOST, again=False, now=now)
                decision = decision._replace(free=True)
        why = action, decision.cause
        if not action and self._phase in phases.AFTER_STOPPING:
            why = job.status.state.reason, job.status.state.message
        elif phase in phases.ACTIVE and self.creator.blocker:
            why = self.creator.blocker
        patch = status.phase_patch(job, decision.path, now, *why)
        if phase == phases.RESTARTING and decision.free:
            record = replace(record, free_restarts=record.free_restarts + 1)
        elif phase == phases.RESTARTING:
            patch["retryCount"] = job.status.retry_count + 1
        retries = patch.get("retryCount", job.status.retry_count)
        spent = phase == phases.RESTARTING and retries >= self._info.max_retry
        if decision.restart and not spent:
            record = replace(record, restart=decision.restart)
            history = history.after_restart(decision.restart)
        elif action or (phase in phases.STOPPED and self._phase not in phases.STOPPED):
            patch["version"] = job.status.version + 1
            renewal = action if phase == phases.RESTARTING and not spent else ""
            record = replace(record, renewal=renewal, restart=None)
            history = history.after_renewal(renewal)
        record = replace(record, command=decision.command or record.command)
        job_pods = self.job_pods
        stops = "version" in patch
        if action or (stops and (job_pods.leaving or not all(pod.finished for pod in pods))):
            # Clients take the counts to belong to the phase, so pods that must go are terminating.
            changes = {"version": patch.get("version", job.status.version), "retry_count": retries}
            updated = replace(job, status=replace(job.status, state=JobState(phase), **changes))
            job_pods = JobPods(
                updated,
                self._info,
                record,
                history.copy(),
                self._deletions,
                Finalizers(self._workqueue),
            )
            job_pods.fill(pods, now)
        if self._workqueue.write_status or phase not in phases.ACTIVE or job.status.terminating:
            patch |= status.counts_patch(job.status, job_pods, count(job_pods))
        record = (
            Record(command=record.command) if phase in phases.FINAL else history.stored_in(record)
        )
        self._deciding = self._must_store_first(decision)
        self._write(patch, record)
        if action:
            free = "; it uses no retry" if decision.free and phase == phases.RESTARTING else ""
            message = f"{action} because of {decision.cause}{free}"
            self._workqueue.record_event(job.ref, "ExecuteAction", message)

    def _write_counts(self, counts: Counts, now: float) -> None:
        """Write the pod counts and the record to the status if they changed, after REPORT_DELAY."""
        job, job_pods, write_status = self._job, self.job_pods, self._workqueue.write_status
        final = self._phase in phases.FINAL
        # After the watch shows a write, one more pass finds no change and clears the flags.
        unsaved = job_pods.history_changed and not final
        blocker = status.blocker_patch(job, self.creator.blocker)
        urgent = blocker or self._finalizers.urgent or self._disruptions.patch(job)
        first = write_status and not job.status.state.phase
        if self._report_at is None:
            if first and not (urgent or unsaved or any(counts)) and self._pods_may_follow(now):
                return
            recount = first or (write_status and status.counts_patch(job.status, job_pods, counts))
            if not (unsaved or recount or urgent or self._resources_patch()):
                return
            self._report_at = now + REPORT_DELAY
        if now < self._report_at and not (urgent or (unsaved and job_pods.urgent)):
            self._workqueue.requeue_at(self._report_at)
            return
        patch = status.counts_patch(job.status, job_pods, counts) | blocker
        if first:
            patch |= status.phase_patch(job, [self._phase], now, *self.creator.blocker or ("", ""))
        elif patch and not final:
            patch |= status.duration_patch(job, now)
        self._write(patch, self._record if final else job_pods.history.stored_in(self._record))

    def _pods_may_follow(self, now: float) -> bool:
        group = self._owned.group(self._job)
        if group and group.status.conditions:
            return False
        creating = bool(self.creator.in_flight) or self._owned.is_creating_group()
        return self._first_status.can_wait(now, creating=creating)

    def _resources_patch(self) -> Manifest:
        """Return the changes to the `controlledResources` entries for plugins and claims."""
        job, info = self._job, self._info
        if self._plugins_ready is None or not (info.plugins or job.spec.volumes):
            return {}
        entries: Manifest = {
            f"volume-pvc-{name}": name for name in claim_names(job) if self._plugins_ready
        }
        for plugin in info.plugins:
            entries[f"plugin-{plugin.name}"] = plugin.name if self._plugins_ready else None
        stored = job.status.controlled_resources
        return {key: value for key, value in entries.items() if stored.get(key) != value}

    def _write(self, patch: Manifest, record: Record) -> None:
        job, job_pods = self._job, self.job_pods
        resources = self._resources_patch() | self._disruptions.patch(job)
        if self._info.plugins:
            record = replace(record, sizes=sizes_of(self._info) if self._plugins_ready else "")
        if (text := record.encode()) != job.status.controlled_resources.get(RECORD):
            resources[RECORD] = text
        if resources:
            patch["controlledResources"] = resources
        self._report_at = None
        if patch:
            send_patch(self._workqueue, job, {"status": patch})
        else:
            job_pods.history_changed = job_pods.urgent = False
            self._finalizers.recheck()
            self._finalizers.sync(job, self._unsaved)
