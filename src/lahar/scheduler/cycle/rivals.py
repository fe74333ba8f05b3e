"""Finds the waiting job, if there is one, that would evict a job as soon as it had started."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from lahar.cluster.model.job import Job
from lahar.cluster.model.queues import Queue
from lahar.scheduler.actions.action import Action, Attempt, Plan
from lahar.scheduler.binding.nominations import Nominations
from lahar.scheduler.cycle.attempt import stop_reason
from lahar.scheduler.framework.wait import Cause
from lahar.scheduler.holds.table import Holds
from lahar.scheduler.queueing.equivalence import EquivalenceClass
from lahar.scheduler.queueing.pending import PendingQueue
from lahar.scheduler.search.session import Session

_MOST_RIVALS = 16
"""How many classes of waiting jobs are tried against one plan."""


class Rival(NamedTuple):
    equivalents: EquivalenceClass
    evicts_it: bool
    """True if it would evict the planned job. If False, it would evict other pods, and might not
    have to if it went first."""


class Rivals:
    def __init__(
        self,
        session: Session,
        pending: PendingQueue,
        holds: Holds,
        nominations: Nominations,
        actions: list[Action],
    ) -> None:
        self._session = session
        self._pending = pending
        self._holds = holds
        self._nominations = nominations
        self._actions = [each for each in actions if each.evicts]
        self._without_victims: set[tuple[EquivalenceClass, Queue | None, int]] = set()
        """Classes that found no victims after a job of this queue and priority was placed. They are
        not tried against further such jobs."""

    def forget(self) -> None:
        """Clear the cached results. Call it when pods have left, or time has passed."""
        self._without_victims.clear()

    def of(self, plan: Plan, now: float) -> Rival | None:
        """The rival to the plan's job, if any. The transaction is left as it was."""
        if not self._actions:
            return None
        job, session = plan.job, self._session
        like = (job.queue, job.priority)
        possible = (
            each
            for each in self._possible_rivals(plan)
            if (each, *like) not in self._without_victims
        )
        first = next(possible, None)
        if first is None or (job.ready > len(plan.assignments) and job.interrupted):
            return None
        with session.txn.dry_run() if plan.evictions is None else session.terminating_gone(now):
            if plan.evictions is not None:
                for eviction in plan.evictions:
                    session.txn.remove(eviction.victim)
                for assignment in plan.assignments:
                    session.txn.place(assignment)
            session.txn.assume_started(plan.assignments, now)
            for equivalents in (first, *islice(possible, _MOST_RIVALS - 1)):
                try:
                    victims = self._victims(equivalents, job, now)
                except Exception:
                    # It goes first, so that the error is reported for it and not for this job.
                    return Rival(equivalents, evicts_it=False)
                evicts_it = job in victims
                is_due = plan.evictions is None and not self._pending.is_asleep(equivalents)
                if evicts_it or (victims and is_due):
                    return Rival(equivalents, evicts_it)
        return None

    def is_contested(self, plan: Plan) -> bool:
        """Whether a waiting job might evict the plan's pods once other jobs have been placed."""
        return bool(self._actions) and next(self._possible_rivals(plan), None) is not None

    def _possible_rivals(self, plan: Plan) -> Iterator[EquivalenceClass]:
        """The waiting classes that cheap checks do not rule out as rivals."""
        still_awaits_victims = plan.evictions is not None and plan.job in self._nominations.by_job
        if not plan.assignments or still_awaits_victims:
            return
        job, fit = plan.job, self._session.fit
        nodes = sum(1 << row for row in {each.row for each in plan.assignments})
        limited = job.queue is not None and job.queue.limited
        for equivalents in self._could_evict(job):
            other = equivalents.jobs[0]
            if other is job or equivalents.feasible is False or other in self._nominations.by_job:
                continue
            # Of jobs that would evict each other, one must start, or all wait for ever.
            if equivalents.rival and equivalents.waits_for(self._pending.places[job][0]):
                continue
            if limited or any(fit.pool(tasks[0]) & nodes for tasks in other.pending.values()):
                yield equivalents

    def _could_evict(self, job: Job) -> Iterator[EquivalenceClass]:
        """The waiting classes whose queue and priority allow it, the most important first."""
        by_priority = self._pending.by_priority
        for priority in sorted(by_priority, reverse=True):
            verdicts: dict[bool, bool] = {}
            for queue, classes in by_priority[priority].items():
                if (own := queue is job.queue) not in verdicts:
                    other = next(iter(classes)).jobs[0]
                    verdicts[own] = any(each.could_evict(other, job) for each in self._actions)
                if verdicts[own]:
                    yield from classes

    def _victims(self, equivalents: EquivalenceClass, job: Job, now: float) -> set[Job | None]:
        """The jobs that the class's first job would evict pods of."""
        session, other = self._session, equivalents.jobs[0]
        invalid = equivalents.reason is not None and equivalents.reason.cause is Cause.INVALID
        asleep = self._pending.is_asleep(equivalents)
        if (invalid and asleep) or other.fault or session.cluster.queues.fault(equivalents.queue):
            return set()
        for demand in () if stop_reason(other) else session.demands(other):
            if session.exceeded(demand):
                continue
            shortfall = session.policy.shortfall(demand.queue, demand.amounts)
            attempt = Attempt(demand, now, over_share=shortfall is not None, what_if=True)
            holds, _ = self._holds.against(
                demand, now, over_share=attempt.over_share, planning=False
            )
            with session.txn.dry_run(), session.txn.holding(holds):
                if (shortfall is None or shortfall.soft) and session.placer.place(demand):
                    return set()
            for action in self._actions:
                if action.could_evict(other, job):
                    plan = action.attempt(attempt)
                    if isinstance(plan, Plan):
                        return {each.victim.job for each in plan.evictions or ()}
        self._without_victims.add((equivalents, job.queue, job.priority))
        return set()
