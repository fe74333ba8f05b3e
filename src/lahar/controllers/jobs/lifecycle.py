"""The state machine of one Job.

Every decision is first written to the status, conditional on the Job's resourceVersion. Pods are
created and deleted only to match a status that the watch has shown. So a crash or a lost answer can
delay an action, but cannot repeat it or leave it half done.
"""

from collections.abc import Collection

from lahar.api.batch import Job
from lahar.api.bus import Command
from lahar.api.meta import seconds
from lahar.api.pod import Pod
from lahar.api.scheduling import PodGroup
from lahar.api.writes import Delete
from lahar.controllers.commands import is_for_predecessor
from lahar.controllers.jobs import phases
from lahar.controllers.jobs.context import Context
from lahar.controllers.jobs.creation import PodCreator
from lahar.controllers.jobs.decisions import Decision, decide_action
from lahar.controllers.jobs.observed import ObservedJob
from lahar.controllers.jobs.owned import OwnedObjects
from lahar.controllers.jobs.progress import (
    Counts,
    count,
    gang_is_lost,
    may_reach_min_success,
    next_phase,
)
from lahar.controllers.jobs.status_writer import StatusWriter

STRANDED_TIMEOUT = 60.0
"""How long a Job may have no pod on a node, and too few left for a gang, before it is Failed."""


class Lifecycle:
    """Reconciles one Job: decides its next phase, and syncs what it owns with the stored one."""

    def __init__(self, context: Context, job: Job, pods: Collection[Pod], now: float) -> None:
        self._context, self._workqueue = context, context.workqueue
        self.key = job.key
        self.observed = observed = ObservedJob(context, job, pods, now)
        self.creator = PodCreator(context, job)
        self._owned = OwnedObjects(context, job, observed.info, observed.record.sizes)
        self._status = StatusWriter(context, observed, self._owned, self.creator)
        self._deciding = False
        """Whether a phase change is in flight that must be stored before anything else is done."""
        self._admitted = False
        """Whether its group was admitted at the last reconcile."""
        self._stranded_at: float | None = None

    def reconcile(self, job: Job, pods: Collection[Pod], now: float) -> None:
        observed = self.observed
        if job is not observed.job:
            if job.spec != observed.job.spec:
                self.creator.forget_templates()
            observed.update(job, pods, now)
        if disrupted := observed.job_pods.disruptions:
            for pod, cause, again in disrupted:
                observed.disruptions.note(pod, cause, again=again, now=now)
            disrupted.clear()
        if self._deciding and self._workqueue.in_flight(observed.ref):
            return
        self._deciding = False
        decision = self._decide(pods, now)
        store_first = decision is not None and self._must_store_first(decision)
        if not store_first:
            self._sync_owned(pods, now)
            observed.finalizers.sync(job, observed.unsaved)
        if self._workqueue.in_flight(observed.ref):
            return
        if decision and not store_first and self._phase_only_informs():
            observed.phase = self._context.unwritten[observed.ref.uid] = decision.path[-1]
            decision = None
        if decision:
            self._deciding = store_first
            self._status.write_phase(decision, pods, now)
        else:
            self._status.write_counts(now)

    def can_ignore_group(self) -> bool:
        """Return True if the PodGroup, which has just changed, leaves a reconcile nothing to do."""
        observed = self.observed
        group = self._owned.group(observed.job)
        if group is None:
            return observed.phase in phases.STOPPED
        if self._workqueue.write_status or observed.info.rules or group.metadata.deletion_timestamp:
            return False
        return (
            observed.phase in phases.ACTIVE
            and not observed.info.error
            and (self._is_admitted(group) == self._admitted or observed.job_pods.is_complete())
            and not self._owned.group_patch(observed.job, observed.job_pods, group)
        )

    def can_ignore_new(self, pod: Pod) -> bool:
        """Return True if `pod`, just added, changes only counts that are not being written."""
        observed, job_pods = self.observed, self.observed.job_pods
        return (
            not (self._workqueue.write_status or pod.spec.node_name)
            and observed.phase == phases.PENDING
            and pod.status.phase == "Pending"
            and not (job_pods.history_changed or job_pods.leaving or observed.finalizers.due)
            and self.creator.is_unhindered()
        )

    def _must_store_first(self, decision: Decision) -> bool:
        """Return True if `decision` must be stored before it is acted on.

        That is so for all but a move between Pending and Running.
        """
        return self.observed.phase not in phases.ACTIVE or decision.path[-1] not in phases.ACTIVE

    def _phase_only_informs(self) -> bool:
        """Return True if Pending and Running need not be written: statuses are off, they follow
        from the Job's one pod, and no owner reads them."""
        unread = not (self._workqueue.write_status or self.observed.job.metadata.owner_references)
        return unread and self.observed.info.replicas == 1

    def _decide(self, pods: Collection[Pod], now: float) -> Decision | None:
        """Return the phase change that is due, if any."""
        phase, job_pods = self.observed.phase, self.observed.job_pods
        command = self._context.commands.next_for(Job, self.key)
        if command and (decision := self._obey(command)):
            return decision
        if phase in phases.ACTIVE:
            counts = count(job_pods)
            return self._decide_active(counts, now) or self._fail_if_stranded(counts, pods, now)
        self._stranded_at = None
        if phase == phases.RESTARTING:
            return self._decide_restarting()
        if phase in phases.AFTER_STOPPING and not (job_pods.leaving or self.creator.in_flight):
            return Decision([phases.AFTER_STOPPING[phase]])
        return None

    def _obey(self, command: Command) -> Decision | None:
        """Return the phase change that `command` asks for. Delete it if it is done or invalid."""
        job, phase = self.observed.job, self.observed.phase
        if self._workqueue.in_flight(command.ref):
            return None
        action, uid = command.action, command.metadata.uid
        cause = ": ".join(filter(None, (f"Command {command.metadata.name}", command.message[:200])))
        if uid == self.observed.record.command:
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
        self._context.commands.finish(command)
        return None

    def _decide_active(self, counts: Counts, now: float) -> Decision | None:
        observed = self.observed
        job, job_pods, phase = observed.job, observed.job_pods, observed.phase
        path = [] if job.status.state.phase else [phase]
        if self.creator.given_up and not counts.running:
            stop = phases.TERMINATE_JOB
            return Decision([*path, phases.STOPS[stop]], stop, self.creator.given_up)
        if observed.info.error:
            return Decision(path) if path else None
        if observed.info.rules:
            group = self._owned.group(job)
            # The pods that make it Unknown may be those of an earlier run, on their way out.
            job_pods.note_group(group.status.phase if group and counts.running else "", now)
        if job_pods.history.delayed_actions:
            delayed = min(job_pods.history.delayed_actions)
            if delayed.due <= now:
                decision = decide_action(job, job_pods, delayed)
                return decision._replace(path=path + decision.path)
            self._workqueue.requeue_at(delayed.due)
        while phase in phases.ACTIVE and (after := next_phase(job_pods, phase, counts)) != phase:
            path.append(phase := after)
        # The first phase alone goes out with the counts.
        return Decision(path) if path and path != [observed.phase] else None

    def _fail_if_stranded(
        self, counts: Counts, pods: Collection[Pod], now: float
    ) -> Decision | None:
        """Fail a Job whose remaining pods would wait for ever for those that have failed."""
        job_pods, since = self.observed.job_pods, self._stranded_at
        self._stranded_at = None
        if not counts.failed or counts.running or counts.terminating:
            return None
        if job_pods.info.error or job_pods.history.delayed_actions:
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
        observed = self.observed
        info, job_pods, record = observed.info, observed.job_pods, observed.record
        if observed.job.status.retry_count >= info.max_retry:
            return Decision([phases.FAILED], cause=f"maxRetry of {info.max_retry} was reached")
        restarts_whole = record.renewal and record.restart is None
        if restarts_whole and not self._owned.delete_group(observed.job):
            return None
        # Once the next restart is stored, a pod of this one that was still tracked would count.
        if job_pods.unwanted or observed.finalizers.unwanted:
            return None
        if info.replicas - len(job_pods.leaving) < info.min_available:
            return None
        return Decision([phases.PENDING])

    def _sync_owned(self, pods: Collection[Pod], now: float) -> None:
        """Create and delete pods, the PodGroup and plugin objects to match the stored phase."""
        observed, owned = self.observed, self._owned
        job, job_pods, phase = observed.job, observed.job_pods, observed.phase
        if job_pods.undeleted:
            owned.delete_pods(job, job_pods)
        if phase in phases.STOPPED:
            owned.delete_group(job)
            owned.delete_plugin_objects(job)
            if phase in phases.FINAL:
                self._expire(now)
        elif observed.info.error:
            self._workqueue.warn(job.ref, "InvalidJob", observed.info.error)
        elif phase in phases.ACTIVE and (not job.spec.volumes or owned.ensure_claims(job)):
            self.creator.pause(observed.disruptions.paused_until)
            self.creator.reconcile(job, job_pods, pods, self._admitted_group())
            return
        self.creator.reset()

    def _admitted_group(self) -> str | None:
        """Ensure the PodGroup and the plugins' objects.

        Return the group's name once pods may be created.
        """
        observed = self.observed
        group = self._owned.ensure_group(observed.job, observed.job_pods)
        self._owned.ensure_plugin_objects(observed.job, observed.info)
        self._admitted = False
        if group is None or group.metadata.deletion_timestamp:
            return None
        if not self._is_admitted(group):
            self._explain_wait(group)
            return None
        self._admitted = True
        return group.metadata.name if self._owned.plugins_ready else None

    def _is_admitted(self, group: PodGroup) -> bool:
        told = self._context.admitted.get(self.observed.ref.uid) == group.metadata.uid
        return told or group.status.phase not in ("", "Pending")

    def _explain_wait(self, group: PodGroup) -> None:
        """Repeat the PodGroup's Unschedulable message as an Event on the Job."""
        if self._workqueue.write_status and group.status.conditions:
            newest = max(group.status.conditions, key=lambda c: seconds(c.last_transition_time))
            if newest.type == "Unschedulable" and newest.status == "True":
                self._workqueue.warn(self.observed.ref, "PodGroupPending", newest.message, topic="")

    def _expire(self, now: float) -> None:
        """Delete the Job once `ttlSecondsAfterFinished` has passed."""
        job = self.observed.job
        if job.spec.ttl_seconds_after_finished is not None:
            finished = job.status.state.last_transition_time or job.metadata.creation_timestamp
            expiry = seconds(finished) + job.spec.ttl_seconds_after_finished
            if now < expiry:
                self._workqueue.requeue_at(expiry)
            else:
                self._workqueue.send(Delete(job.ref, "Foreground"), job.ref)
