"""One Job, from phase to phase.

Every decision is stored before it is acted on. It goes into the status, on the condition that the
Job has not changed, and pods are created and deleted only to match a status that the watch has
shown. So a crash or a lost answer can delay an action, but can neither repeat nor halve it.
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
from lahar.controllers.jobs.creation import Creation
from lahar.controllers.jobs.decisions import Decision, answer, lost_pods
from lahar.controllers.jobs.disruptions import Disruptions
from lahar.controllers.jobs.fixtures import Fixtures, sizes_of
from lahar.controllers.jobs.indexes import Indexes
from lahar.controllers.jobs.plan import Plan
from lahar.controllers.jobs.pods import claim_names
from lahar.controllers.jobs.progress import (
    Counts,
    count,
    gang_is_lost,
    may_reach_min_success,
    next_phase,
)
from lahar.controllers.jobs.record import RECORD, Memory, Record, record_of
from lahar.controllers.jobs.roster import Roster, Sightings
from lahar.controllers.jobs.supply import Supply
from lahar.controllers.jobs.tracking import Tracker
from lahar.controllers.objects import amend

REPORT_DELAY = 1.0
"""Changes to the counts and the record are gathered for this long, to go out in one write."""
STRANDED_PATIENCE = 60.0
"""How long a Job may have no pod on a node, and too few left for a gang, before it is Failed."""


class Lifecycle:
    def __init__(self, context: Context, job: Job, pods: Collection[Pod], now: float) -> None:
        self._context, self._agenda = context, context.agenda
        self.key, self._ref = job.key, job.ref
        self._job, self._record, self._plan = job, record_of(job), Plan(job)
        self._phase = job.status.state.phase or phases.PENDING
        self._supply = Supply(context, job)
        self.creation = Creation(context, job)
        self._disruptions = Disruptions(context, job)
        self._sightings, self._tracker = Sightings(), Tracker(self._agenda)
        self._stored = Memory.load(self._record)
        self._fixtures = Fixtures(self._agenda, job, self._plan, self._record.sizes)
        self._equipped: bool | None = None
        """Whether the plugins' objects are in place; None while they are being changed."""
        self._deciding = False
        self._stranded_at: float | None = None
        self._report_at: float | None = None
        self._enlist(self._stored.copy(), pods, now)

    def reconcile(self, job: Job, pods: Collection[Pod], now: float) -> None:
        if job is not self._job:
            self._follow(job, pods, now)
        for pod, cause, again in self.roster.disruptions:
            self._disruptions.note(pod, cause, again=again, now=now)
        self.roster.disruptions.clear()
        busy = self._agenda.busy(self._ref)
        if busy and self._deciding:
            return
        self._deciding = False
        counts = count(self.roster)
        decision = self._decide(counts, now) or self._give_up(counts, pods, now)
        if decision is None or not self._changes_course(decision):
            self._act(pods, now)
            self._tracker.work(job, self._unsaved)
        if self._agenda.busy(self._ref):
            return
        if decision:
            self._store(decision, pods, now)
        else:
            self._report(counts, now)

    def _enlist(self, memory: Memory, pods: Collection[Pod], now: float) -> None:
        job, record = self._job, self._record
        self.roster = Roster(job, self._plan, record, memory, self._sightings, self._tracker)
        self.roster.fill(pods, now)
        self.roster.memory_changed |= self.roster.memory.stored_in(record) != record

    def _unsaved(self, task: str) -> Indexes:
        """The task's pods of which something is known that is not stored yet."""
        if self._phase in phases.FINAL:
            return 0
        if self._disruptions.patch(self._job):
            return ~0
        return self.roster.memory.differences(self._stored, task)

    def _follow(self, job: Job, pods: Collection[Pod], now: float) -> None:
        old, new, memory = self._job.status, job.status, self.roster.memory
        self._job, self._phase = job, new.state.phase or phases.PENDING
        restarts = old.retry_count + self._record.free_restarts
        if new.controlled_resources.get(RECORD) != old.controlled_resources.get(RECORD):
            self._record = record_of(job)
            self._stored = Memory.load(self._record)
        self._tracker.recheck()
        changed = job.spec is not self._plan.spec and job.spec != self._plan.spec
        if changed:
            self._plan = Plan(job)
            self.creation.forget_templates()
        if new.version != old.version:
            memory = memory.after_renewal(self._record.renewal)
        elif new.retry_count + self._record.free_restarts != restarts:
            memory = memory.after_restart(self._record.restart)
        elif not changed and (old.state.phase in phases.STOPPED) == (self._phase in phases.STOPPED):
            return
        news = self.roster.disruptions
        self._enlist(memory, pods, now)
        self.roster.disruptions += news

    def _changes_course(self, decision: Decision) -> bool:
        """Between Pending and Running, there is no need to wait for the status to be stored."""
        return self._phase not in phases.ACTIVE or decision.path[-1] not in phases.ACTIVE

    def _decide(self, counts: Counts, now: float) -> Decision | None:
        phase = self._phase
        if decision := self._obey():
            return decision
        if phase in phases.ACTIVE:
            return self._decide_active(counts, now)
        if phase == phases.RESTARTING:
            return self._decide_restarting()
        if phase in phases.AFTER_STOPPING and not (self.roster.leaving or self.creation.under_way):
            return Decision([phases.AFTER_STOPPING[phase]])
        return None

    def _obey(self) -> Decision | None:
        job, phase, commands = self._job, self._phase, self._context.commands
        command = commands.next_for(Job, self.key)
        if command is None or self._agenda.busy(command.ref):
            return None
        action, uid = command.action, command.metadata.uid
        cause = ": ".join(filter(None, (f"Command {command.metadata.name}", command.message[:200])))
        if uid == self._record.command:
            self._agenda.tell(job.ref, "CommandIssued", f"{action} by {cause}")
        elif is_for_predecessor(command, job):
            self._agenda.warn(job.ref, "CommandIgnored", f"{cause} was for an earlier Job")
        elif action in phases.STOPS and phase not in phases.STOPPED:
            return Decision([phases.STOPS[action]], action, cause, command=uid)
        elif (action == phases.RESTART_JOB and phase in phases.ACTIVE) or (
            action == phases.RESUME_JOB and phase in (phases.ABORTING, phases.ABORTED)
        ):
            return Decision([phases.RESTARTING], action, cause, command=uid, free=True)
        else:
            message = f"Action {action[:60]!r} does not apply to a Job that is {phase}"
            self._agenda.warn(job.ref, "CommandIgnored", message)
        commands.finish(command)
        return None

    def _decide_active(self, counts: Counts, now: float) -> Decision | None:
        roster, phase = self.roster, self._phase
        path = [] if self._job.status.state.phase else [phase]
        if self.creation.given_up and not counts.running:
            stop = phases.TERMINATE_JOB
            return Decision([*path, phases.STOPS[stop]], stop, self.creation.given_up)
        if self._plan.fault:
            return Decision(path) if path else None
        if self._plan.rules:
            group = self._supply.group(self._job)
            # The pods that make it Unknown may be those of an earlier run, on their way out.
            roster.note_group(group.status.phase if group and counts.running else "", now)
        if roster.memory.alarms:
            alarm = min(roster.memory.alarms)
            if alarm.due <= now:
                decision = answer(self._job, roster, alarm)
                return decision._replace(path=path + decision.path)
            self._agenda.wake_at(alarm.due)
        while phase in phases.ACTIVE and (after := next_phase(roster, phase, counts)) != phase:
            path.append(phase := after)
        # No phase at all reads as Pending, so saying so only informs.
        idle = path == [self._phase] and not self._agenda.narrate
        return Decision(path) if path and not idle else None

    def _give_up(self, counts: Counts, pods: Collection[Pod], now: float) -> Decision | None:
        """Fail a Job whose remaining pods would wait for ever for those that have failed."""
        roster, since = self.roster, self._stranded_at
        self._stranded_at = None
        if self._phase not in phases.ACTIVE or self._plan.fault or roster.memory.alarms:
            return None
        if not counts.failed or counts.running or counts.terminating:
            return None
        if not gang_is_lost(roster) or may_reach_min_success(roster):
            return None
        if any(pod.spec.node_name and not pod.finished for pod in pods):
            return None
        self._stranded_at = now if since is None else since
        if now < self._stranded_at + STRANDED_PATIENCE:
            self._agenda.wake_at(self._stranded_at + STRANDED_PATIENCE)
            return None
        cause = f"{counts.failed} of its pods failed, and the others cannot start without them"
        return Decision([phases.FAILED], cause=cause)

    def _decide_restarting(self) -> Decision | None:
        plan, roster = self._plan, self.roster
        if self._job.status.retry_count >= plan.max_retry:
            return Decision([phases.FAILED], cause=f"maxRetry of {plan.max_retry} was reached")
        if self._restarts_whole() and not self._supply.withdraw_group(self._job):
            return None
        # Once the next restart is stored, a pod of this one that was still tracked would count.
        if roster.doomed or self._tracker.doomed:
            return None
        if plan.replicas - len(roster.leaving) < plan.min_available:
            return None
        return Decision([phases.PENDING])

    def _restarts_whole(self) -> bool:
        return bool(self._record.renewal) and self._record.restart is None

    def _act(self, pods: Collection[Pod], now: float) -> None:
        """Bring what the Job owns into line with the phase that is stored."""
        job, plan, supply, phase = self._job, self._plan, self._supply, self._phase
        if self.roster.undeleted:
            supply.delete_pods(job, self.roster)
        if phase in phases.STOPPED:
            supply.withdraw_group(job)
            self._equipped = False if self._fixtures.withdraw(job) else None
            if phase in phases.FINAL:
                self._expire(now)
        elif plan.fault:
            self._agenda.warn(job.ref, "InvalidJob", plan.fault)
        elif phase in phases.ACTIVE and (not job.spec.volumes or supply.provide_claims(job)):
            self.creation.pause(self._disruptions.paused_until)
            self.creation.provide(job, self.roster, pods, self._admitted_group())
            return
        self.creation.stand_by()

    def _admitted_group(self) -> str | None:
        """The name of the PodGroup, once it and the plugins' objects are ready for pods."""
        group = self._supply.provide_group(self._job, self.roster)
        self._equipped = self._equip() or None
        if group is None or group.metadata.deletion_timestamp:
            return None
        if group.status.phase in ("", "Pending"):
            self._explain_wait(group)
            return None
        return group.metadata.name if self._equipped else None

    def _equip(self) -> bool:
        for plugin in self._plan.plugins:
            for problem in plugin.problems:
                message = f"spec.plugins.{plugin.name}: {problem}; it is ignored"
                self._agenda.warn(self._job.ref, "PluginError", message)
            for warning in plugin.warnings:
                message = f"spec.plugins.{plugin.name}: {warning}"
                self._agenda.warn(self._job.ref, "PluginWarning", message)
        return self._fixtures.provide(self._job, self._plan)

    def _explain_wait(self, group: PodGroup) -> None:
        if self._agenda.narrate and group.status.conditions:
            newest = max(group.status.conditions, key=lambda c: seconds(c.last_transition_time))
            if newest.type == "Unschedulable" and newest.status == "True":
                self._agenda.warn(self._job.ref, "PodGroupPending", newest.message, topic="")

    def _expire(self, now: float) -> None:
        job = self._job
        if job.spec.ttl_seconds_after_finished is not None:
            finished = job.status.state.last_transition_time or job.metadata.creation_timestamp
            expiry = seconds(finished) + job.spec.ttl_seconds_after_finished
            if now < expiry:
                self._agenda.wake_at(expiry)
            else:
                self._agenda.send(Delete(job.ref, "Foreground"), job.ref)

    def _store(self, decision: Decision, pods: Collection[Pod], now: float) -> None:
        job, action, phase = self._job, decision.action, decision.path[-1]
        record, memory = self._record, self.roster.memory
        if action and phase == phases.RESTARTING:
            for pod in lost_pods(job, decision.restart, pods, self._context.is_down):
                self._disruptions.note(pod, Cause.NODE_LOST, again=False, now=now)
                decision = decision._replace(free=True)
        why = action, decision.cause
        if not action and self._phase in phases.AFTER_STOPPING:
            why = job.status.state.reason, job.status.state.message
        elif phase in phases.ACTIVE and self.creation.obstacle:
            why = self.creation.obstacle
        patch = status.phase_patch(job, decision.path, now, *why)
        if phase == phases.RESTARTING and decision.free:
            record = replace(record, free_restarts=record.free_restarts + 1)
        elif phase == phases.RESTARTING:
            patch["retryCount"] = job.status.retry_count + 1
        retries = patch.get("retryCount", job.status.retry_count)
        spent = phase == phases.RESTARTING and retries >= self._plan.max_retry
        if decision.restart and not spent:
            record = replace(record, restart=decision.restart)
            memory = memory.after_restart(decision.restart)
        elif action or (phase in phases.STOPPED and self._phase not in phases.STOPPED):
            patch["version"] = job.status.version + 1
            renewal = action if phase == phases.RESTARTING and not spent else ""
            record = replace(record, renewal=renewal, restart=None)
            memory = memory.after_renewal(renewal)
        record = replace(record, command=decision.command or record.command)
        roster = self.roster
        if action or "version" in patch:
            # Clients take the counts to belong to the phase, so pods that must go are terminating.
            changes = {"version": patch.get("version", job.status.version), "retry_count": retries}
            then = replace(job, status=replace(job.status, state=JobState(phase), **changes))
            roster = Roster(
                then, self._plan, record, memory.copy(), self._sightings, Tracker(self._agenda)
            )
            roster.fill(pods, now)
        if self._agenda.narrate or phase not in phases.ACTIVE or job.status.terminating:
            patch |= status.counts_patch(job.status, roster, count(roster))
        record = (
            Record(command=record.command) if phase in phases.FINAL else memory.stored_in(record)
        )
        self._deciding = self._changes_course(decision)
        self._write(patch, record)
        if action:
            free = "; it uses no retry" if decision.free and phase == phases.RESTARTING else ""
            message = f"{action} because of {decision.cause}{free}"
            self._agenda.tell(job.ref, "ExecuteAction", message)

    def _report(self, counts: Counts, now: float) -> None:
        """Store the counts and the record, if they are due and differ from what is stored."""
        job, roster, narrate = self._job, self.roster, self._agenda.narrate
        final = self._phase in phases.FINAL
        # Once a write has been shown, one more look finds nothing new and clears the flags.
        news = roster.memory_changed and not final
        obstacle = status.obstacle_patch(job, self.creation.obstacle)
        urgent = obstacle or self._tracker.urgent or self._disruptions.patch(job)
        if self._report_at is None:
            recount = narrate and status.counts_patch(job.status, roster, counts)
            if not (news or recount or urgent or self._resources_patch()):
                return
            self._report_at = now + REPORT_DELAY
        if now < self._report_at and not (urgent or (news and roster.urgent)):
            self._agenda.wake_at(self._report_at)
            return
        patch = status.counts_patch(job.status, roster, counts) | obstacle
        if patch and not final:
            patch |= status.duration_patch(job, now)
        self._write(patch, self._record if final else roster.memory.stored_in(self._record))

    def _resources_patch(self) -> Manifest:
        """Changes to Volcano's marks for the plugins and claims that are set up."""
        job, plan = self._job, self._plan
        if self._equipped is None or not (plan.plugins or job.spec.volumes):
            return {}
        marks: Manifest = {
            f"volume-pvc-{name}": name for name in claim_names(job) if self._equipped
        }
        for plugin in plan.plugins:
            marks[f"plugin-{plugin.name}"] = plugin.name if self._equipped else None
        stored = job.status.controlled_resources
        return {key: value for key, value in marks.items() if stored.get(key) != value}

    def _write(self, patch: Manifest, record: Record) -> None:
        job, roster = self._job, self.roster
        resources = self._resources_patch() | self._disruptions.patch(job)
        if self._plan.plugins:
            record = replace(record, sizes=sizes_of(self._plan) if self._equipped else "")
        if (text := record.encode()) != job.status.controlled_resources.get(RECORD):
            resources[RECORD] = text
        if resources:
            patch["controlledResources"] = resources
        self._report_at = None
        if patch:
            amend(self._agenda, job, {"status": patch})
        else:
            roster.memory_changed = roster.urgent = False
            self._tracker.recheck()
            self._tracker.work(job, self._unsaved)
