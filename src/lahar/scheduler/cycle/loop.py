"""A scheduling cycle: apply what changed, then attempt waiting jobs until none is due."""

import logging
from functools import partial

from lahar.api import scheduling
from lahar.api.core import Node, PodDisruptionBudget, ResourceQuota
from lahar.api.meta import Object
from lahar.api.quantity import PODS
from lahar.api.reservation import Reservation
from lahar.api.timers import Timers
from lahar.cluster.events import EventBatch
from lahar.cluster.intake.objects import Intake
from lahar.cluster.model.job import Job
from lahar.cluster.model.task import FOREVER, NOWHERE, Task
from lahar.scheduler.actions.action import Plan
from lahar.scheduler.actions.admission import Admissions
from lahar.scheduler.binding.dispatch import Dispatcher
from lahar.scheduler.binding.nominations import Nominations
from lahar.scheduler.cycle.attempt import Attempts
from lahar.scheduler.cycle.commit import Committer
from lahar.scheduler.cycle.job_sync import HOPELESS, JobSync
from lahar.scheduler.cycle.reservations import Reservations
from lahar.scheduler.cycle.rivals import Rival, Rivals
from lahar.scheduler.cycle.shuffle import ShuffleAction
from lahar.scheduler.cycle.time_limits import TimeLimits
from lahar.scheduler.framework.hints import ANY_EVENT
from lahar.scheduler.framework.violation import ViolationError
from lahar.scheduler.framework.wait import OVER_SHARE, STOPPED, Cause, Reason, Wait
from lahar.scheduler.holds.table import Holds
from lahar.scheduler.queueing.charges import Charges
from lahar.scheduler.queueing.equivalence import EquivalenceClass
from lahar.scheduler.queueing.pending import PendingQueue
from lahar.scheduler.search.session import Session
from lahar.scheduler.status.groups import Reporter

WRITES_PER_STEP = 400
ATTEMPTS_PER_STEP = 1000
WORK_PER_STEP = 20_000
"""In pods placed or examined as victims. No attempt is begun beyond it."""
_RETRY_AFTER_ERROR = 300.0
_SLEEP_CHECKED_AFTER = 300.0
_SLEEP_CHECKED_EVERY = 60.0
_FREE_CHECKS = 64
_ATTEMPTS_PER_CHECK = 32

_STRUCTURAL: set[type[Object]] = {Node, scheduling.Queue, scheduling.HyperNode, Reservation}
_HINTED: set[type[Object]] = {PodDisruptionBudget, ResourceQuota}
_log = logging.getLogger(__name__)


class Cycle:
    """The parts of the scheduler that belong to one configuration."""

    def __init__(
        self,
        session: Session,
        intake: Intake,
        timers: Timers,
        nominations: Nominations,
        dispatcher: Dispatcher,
        reporter: Reporter,
    ) -> None:
        self.session = session
        self.strict = False
        """Whether to raise on an error in an attempt, or on a missed wake-up."""
        self.revision = 0
        """Rises with each attempt and each batch of events."""
        self.nominations = nominations
        self.prebinder = dispatcher.prebinder
        self.pending = PendingQueue(session.policy, session.cluster.predictor)
        self.holds = Holds(session, self.pending, nominations, timers)
        self._charges = Charges(session)
        admissions = Admissions(session, self._charges)
        self.attempts = Attempts(session, self.holds, admissions, nominations, dispatcher)
        self._rivals = Rivals(session, self.pending, self.holds, nominations, self.attempts.actions)
        self._committer = Committer(session, self.holds, nominations, dispatcher, timers)
        self._reservations = Reservations(session, self._committer, reporter.reservations, timers)
        self.time_limits = TimeLimits(session.cluster, self._committer, timers)
        self._shuffle = ShuffleAction(session, self.holds, self._committer)
        self._intake = intake
        parts = (session, intake, self.pending, self.holds, self._charges, self._committer)
        self._job_sync = JobSync(
            *parts, timers, nominations, dispatcher, reporter, self.attempts.actions
        )
        self._cluster = session.cluster
        self._hinted = _HINTED.union(*(each.watches for each in session.policy.allocators))
        self._timers = timers
        self._dispatcher = dispatcher
        self._reporter = reporter
        self._yielded: set[tuple[EquivalenceClass, EquivalenceClass]] = set()
        """The (class, rival) pairs in which the rival was let go first, since the last commit."""
        self._contested: set[Job] = set()
        """The jobs whose binds have been put off to the end of this step."""
        self._recovering: list[Job] = []
        self._last_event = self._last_check = -FOREVER
        self._checks = 0
        """Checks for a missed wake-up since one was last found."""

    def close(self) -> None:
        """Remove this configuration's holds, charges and timers."""
        self.holds.reset()
        self._charges.clear()
        self._timers.cancel_all("attempt", "partly bound", "overrun", "due")
        self._timers.cancel_all("reservations", "time limit", "moved", "plugins")

    def run(self, now: float) -> bool:
        """Run one step. Returns True if it stopped early, to serve watches, with jobs due."""
        self.holds.now = self._cluster.now = now
        self._timers.fire(now)
        self._revise_predictions()
        self._rivals.forget()
        self._yielded.clear()
        self._contested.clear()
        if not (self.session.policy.timed or self._shuffle.plugins):
            self._process_changes(now, first=True)
            return self._attempt_jobs(now)
        due = min((each.advance(now) for each in self.session.policy.timed), default=FOREVER)
        self._process_changes(now, first=True)
        unfinished = self._attempt_jobs(now)
        if self._shuffle.plugins:
            # After the attempts, so that no move takes room on which a job could start.
            due = min(due, self._shuffle.run(now, strict=self.strict))
            self._process_changes(now)
            unfinished |= self.pending.next() is not None
        self._timers.cancel(("plugins",))
        if due < FOREVER and (self.pending.places or self._cluster.queues.root.allocated.get(PODS)):
            self._timers.set(("plugins",), due, lambda: None)
        return unfinished

    def _attempt_jobs(self, now: float) -> bool:
        meter = self.session.meter
        most_work = meter.work + WORK_PER_STEP
        for _ in range(ATTEMPTS_PER_STEP):
            job = self.pending.next()
            if job is None:
                return self._check_missed_wake_up(now)
            writes = len(self._dispatcher.writes) + self.prebinder.due_checks
            if writes >= WRITES_PER_STEP or meter.work >= most_work:
                break
            self._schedule(job, now)
            self._process_changes(now)
        return True

    def sync_jobs(self, now: float, *, complete: bool = False) -> None:
        """Apply the objects that have come so far, and attempt no job. Once they are `complete`,
        shares are computed and nominations recovered too."""
        self.holds.now = self._cluster.now = now
        self._process_changes(now, first=complete)

    def read_structure(self, now: float, *, queues: bool = True) -> bool:
        """Work out the tree of queues, their rules and the reservations' nodes. Returns whether a
        rule has just come into use."""
        self._intake.catch_up(now)
        self._cluster.queues.rebuild_tree()
        if queues:
            self._intake.apply_queue_rules(now)
        self._reservations.update(now)
        return self.session.update_rules()

    def _revise_predictions(self) -> None:
        predictor, waiting = self._cluster.predictor, self.pending.places
        if predictor.is_worth_revising(len(waiting)):
            predictor.revise()
            self._cluster.changes.jobs |= dict.fromkeys(waiting)
            self.holds.note_predictions()

    def _schedule(self, job: Job, now: float) -> Plan | None:
        """Attempt one job and act on the outcome. Returns the plan if one was committed."""
        equivalents = self.pending.places[job][0]
        self.revision += 1
        self.session.meter.attempts += 1
        equivalents.rival = None
        try:
            outcome = self.attempts.attempt(job, equivalents, now)
            if isinstance(outcome, Plan) and (rival := self._rivals.of(outcome, now)):
                if self._lets_go_first(job, rival):
                    return None
                outcome = self._evicted_at_once(job, rival) if rival.evicts_it else outcome
            if isinstance(outcome, Plan):
                # Only once in a step, or two jobs could take each other's room for ever.
                contested = job not in self._contested and self._rivals.is_contested(outcome)
                self._committer.commit(outcome, now, contested=contested)
                if contested and job in self.prebinder.by_job:
                    self._contested.add(job)
                self._yielded.clear()
                # A job that was given room leaves its class, which wakes the rest.
                if not outcome.assignments or outcome.evictions is not None:
                    self.pending.wake(equivalents)
                return outcome
        except Exception as error:
            # A plugin that raises for one job must not stop the rest of the cluster.
            if self.strict:
                raise
            _log.exception("Scheduling %s failed", job.key)
            fault = f"scheduling it failed with {type(error).__name__}: {error}"
            outcome = Wait(Reason(Cause.INVALID, fault), until=now + _RETRY_AFTER_ERROR)
        finally:
            self.session.txn.rollback()
        if outcome is OVER_SHARE:
            self._set_may_hold(equivalents, self.session.policy.short_of_minimum(job))
            equivalents.over_share = True
            self.pending.defer(job)
        else:
            self._wait(job, equivalents, outcome, now)
        return None

    def _lets_go_first(self, job: Job, rival: Rival) -> bool:
        """Have the rival attempted before the job, unless that has been tried."""
        equivalents = self.pending.places[job][0]
        if job in self.nominations.by_job or (equivalents, rival.equivalents) in self._yielded:
            return False
        if rival.equivalents.over_share and not equivalents.over_share:
            # It must still wait for the jobs within their shares, so the job waits with it.
            if (rival.equivalents, equivalents) not in self._yielded:
                self._yielded.add((rival.equivalents, equivalents))
                self.pending.defer(job)
                return True
        self._yielded.add((equivalents, rival.equivalents))
        self.pending.promote(rival.equivalents)
        return True

    def _evicted_at_once(self, job: Job, rival: Rival) -> Plan | Wait:
        self.session.txn.rollback()
        if job in self.nominations.by_job:
            return Plan(job)  # gives the room up, so that the rival can have it
        # Keep its hold: dropping it is an event that would wake the job, in an endless loop.
        equivalents = self.pending.places[job][0]
        equivalents.rival = rival.equivalents
        reason = Reason(Cause.PREEMPTED, rival.equivalents.jobs[0].title)
        return Wait(reason, (ANY_EVENT,), may_hold=equivalents.may_hold)

    def _wait(self, job: Job, equivalents: EquivalenceClass, wait: Wait, now: float) -> None:
        before, reason = equivalents.reason, wait.reason
        equivalents.reason = reason
        if reason.cause in STOPPED:
            self._committer.release(job)
        self._set_may_hold(equivalents, wait.may_hold)
        self.holds.note_unschedulable(job, equivalents)
        if before is None or (before.cause in HOPELESS) != (reason.cause in HOPELESS):
            for each in equivalents.jobs:
                self._job_sync.charge(each, equivalents)
            if before is not None or reason.cause in HOPELESS:
                self._refresh_plugins(now)
        if before is None or before.summary != reason.summary:
            self._reporter.note_cause(equivalents.jobs)
        if wait.until < FOREVER:
            self._timers.set(("attempt", job), wait.until, partial(self.pending.wake_job, job))
        else:
            self._timers.cancel(("attempt", job))
        loan_time, holders = wait.loan_time, self.holds.plans
        if job is equivalents.jobs[0]:
            equivalents.loan_time, equivalents.hints = loan_time, ()
        equivalents.hints += wait.hints
        if loan_time is None or not self.pending.skip_to_borrower(job, loan_time, holders):
            self.pending.sleep(equivalents, now)

    def _set_may_hold(self, equivalents: EquivalenceClass, may_hold: bool) -> None:
        if equivalents.may_hold != may_hold:
            equivalents.may_hold = may_hold
            for job in equivalents.jobs:
                (self.holds.add if may_hold else self.holds.remove)(job)

    def _check_missed_wake_up(self, now: float) -> bool:
        """Now and then, attempt a class that has slept through events. If it starts, a hint is
        wrong. Returns whether jobs are due afterwards."""
        meter = self.session.meter
        affordable = self._checks < _FREE_CHECKS + meter.attempts // _ATTEMPTS_PER_CHECK
        if now < self._last_check + _SLEEP_CHECKED_EVERY or not affordable:
            return False
        equivalents = self.pending.asleep_since(min(now - _SLEEP_CHECKED_AFTER, self._last_event))
        if equivalents is None:
            return False
        self._last_check, self._checks = now, self._checks + 1
        self.pending.wake(equivalents)
        job, reason = equivalents.jobs[0], equivalents.reason
        plan = self._schedule(job, now)
        if plan and plan.assignments:
            meter.missed_wake_ups, self._checks = meter.missed_wake_ups + 1, 0
            if self.strict:
                raise ViolationError(f"{job.key} could start, but no hint woke it from {reason}")
        self._process_changes(now)
        return self.pending.next() is not None

    def _process_changes(self, now: float, *, first: bool = False) -> None:
        """Bring jobs, holds and shares up to date, and wake the jobs that the changes may help."""
        cluster, changes = self._cluster, self._cluster.changes
        if cluster.catch_up_at <= now:
            self._intake.catch_up(now)
        batch = cluster.events
        if batch.kinds or batch.freed or batch.placed or batch.anything:
            self._apply(batch, now)
        if changes.jobs:
            self._sync_changed_jobs(now)
        while changes.statuses:
            self._reporter.note_status(changes.statuses.pop())
        if first:
            self._refresh_plugins(now)
            self._sync_changed_jobs(now)
        if first and self._recovering:
            recovering, self._recovering = self._recovering, []
            for job in sorted(recovering, key=self.session.policy.job_key):
                self._recover(job, now)
        if cluster.usable.tolerations_changed:
            cluster.usable.tolerations_changed, batch.anything = False, True
            self.holds.reset()
        if batch:
            cluster.events, self._last_event = EventBatch(), now
            self.revision += 1
            if batch.freed or batch.shares_changed or batch.anything:
                self.pending.queue_order.usage_revision += 1
                self._rivals.forget()
            if batch.anything:
                self.pending.wake_all()
            else:
                self.pending.notify(batch)

    def _sync_changed_jobs(self, now: float) -> None:
        changes = self._cluster.changes
        while changes.jobs:
            jobs, changes.jobs = changes.jobs, {}
            for job in jobs:
                self._job_sync.sync(job, now)
                changes.jobs.pop(job, None)
                if job.nomination_to_recover:
                    job.nomination_to_recover = False
                    self._recovering.append(job)

    def _apply(self, batch: EventBatch, now: float) -> None:
        batch.anything |= not batch.kinds <= self._hinted
        if not batch.kinds.isdisjoint(_STRUCTURAL):
            self._invalidate_all(batch.kinds, now)
        elif batch.anything:
            self.holds.reset()
        if self._cluster.reservations:
            self._reservations.note_pods(now)
        if self._cluster.queues.enforce_limits:
            self.time_limits.note(batch.placed, batch.freed)
        if batch.freed:
            self.holds.note_freed(batch.freed, now)
            self._cluster.recycle_rows({each.row for each in batch.freed})
        if batch.placed:
            if self.holds.plans:
                self.holds.note_placed({t.row for t in batch.placed if not t.planned}, None)
            for task in batch.placed:
                if task.loan and task.row != NOWHERE and task.limit < FOREVER:
                    end = task.started + task.limit
                    self._timers.set(("overrun", task.key), end, partial(self._overrun, task))

    def _invalidate_all(self, kinds: set[type[Object]], now: float) -> None:
        """After a change to nodes, queues, topology or reservations, drop all holds and wake
        every job."""
        cluster = self._cluster
        cluster.nodes.epoch += 1
        self.holds.reset()
        for queue in list(cluster.queues.by_name.values()):
            cluster.queues.discard_if_unused(queue)
        has_new_rule = self.read_structure(now, queues=scheduling.Queue in kinds)
        self.pending.queue_order.queues_edited += 1
        for equivalents in self.pending.classes.values():
            equivalents.feasible = None
            self.pending.wake(equivalents)
        if Node in kinds or has_new_rule:
            cluster.changes.jobs |= dict.fromkeys(self.pending.places)

    def _refresh_plugins(self, now: float) -> None:
        if self.session.refresh(now):
            self.holds.reset()
            self._cluster.events.shares_changed = True
        self.pending.queue_order.usage_revision += 1

    def _recover(self, job: Job, now: float) -> None:
        """After a restart, keep room again for nominated pods, or clear `nominatedNodeName`."""
        if job in self.pending.places and job not in self.nominations.by_job:
            self._dispatcher.adopt_nominations(job)
            if plan := self.attempts.nominated.recover(job, now):
                self._committer.commit(plan, now)
            else:
                self._committer.release(job)
            self._job_sync.sync(job, now)

    def _overrun(self, task: Task) -> None:
        if task.row != NOWHERE:
            self._cluster.overrun[task] = None
            self._cluster.events.anything = True
