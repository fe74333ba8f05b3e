"""Finds the waiting job, if there is one, that would evict a job as soon as it had started."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from lahar.cluster.model.job import Job
from lahar.scheduler.actions.action import Action, Attempt, Plan
from lahar.scheduler.binding.nominations import Nominations
from lahar.scheduler.framework.wait import Cause
from lahar.scheduler.queueing.equivalence import EquivalenceClass
from lahar.scheduler.queueing.pending import PendingQueue
from lahar.scheduler.search.session import Session

_MOST_RIVALS = 16
"""How many classes of waiting jobs are tried against one plan."""


class Rival(NamedTuple):
    equivalents: EquivalenceClass
    evicts_it: bool
    """Otherwise it would evict other pods, and might not have to if it went first."""


class Rivals:
    def __init__(
        self,
        session: Session,
        pending: PendingQueue,
        nominations: Nominations,
        actions: list[Action],
    ) -> None:
        self._session = session
        self._pending = pending
        self._nominations = nominations
        self._actions = [each for each in actions if each.evicts]
        self._powerless: set[EquivalenceClass] = set()
        """Classes that found no victims. Further placements will not help them, as a rule."""

    def forget(self) -> None:
        """Call when pods have left, or time has passed."""
        self._powerless.clear()

    def of(self, plan: Plan, now: float) -> Rival | None:
        """`plan` is placed in the transaction, where it stays."""
        job, session = plan.job, self._session
        completes_gang = job.ready > len(plan.assignments) and job.interrupted
        if (
            not self._actions
            or plan.evictions is not None
            or not plan.assignments
            or completes_gang
        ):
            return None
        nodes = sum(1 << row for row in {each.row for each in plan.assignments})
        with session.txn.dry_run():
            session.txn.assume_started(plan.assignments, now)
            for equivalents in islice(self._suspects(job, nodes), _MOST_RIVALS):
                try:
                    victims = self._victims(equivalents, job, now)
                except Exception:
                    # It goes first, so that the error is reported for it and not for this job.
                    return Rival(equivalents, evicts_it=False)
                evicts_it = job in victims
                if evicts_it or (victims and not self._pending.is_asleep(equivalents)):
                    return Rival(equivalents, evicts_it)
        return None

    def _suspects(self, job: Job, nodes: int) -> Iterator[EquivalenceClass]:
        fit, verdicts = self._session.fit, {}
        limited = job.queue is not None and job.queue.limited
        for equivalents in self._pending.classes.values():
            other = equivalents.jobs[0]
            if other is job or equivalents in self._powerless or equivalents.feasible is False:
                continue
            alike = (other.queue is job.queue, other.priority)
            if alike not in verdicts:
                verdicts[alike] = any(each.could_evict(other, job) for each in self._actions)
            if verdicts[alike] and other not in self._nominations.by_job:
                if limited or any(fit.pool(tasks[0]) & nodes for tasks in other.pending.values()):
                    yield equivalents

    def _victims(self, equivalents: EquivalenceClass, job: Job, now: float) -> set[Job | None]:
        """The jobs that the class's first job would evict pods of."""
        session, other = self._session, equivalents.jobs[0]
        invalid = equivalents.reason is not None and equivalents.reason.cause is Cause.INVALID
        asleep = self._pending.is_asleep(equivalents)
        if (invalid and asleep) or other.fault or session.cluster.queues.fault(equivalents.queue):
            return set()
        for demand in session.demands(other):
            shortfall = session.policy.shortfall(demand.queue, demand.amounts)
            with session.txn.dry_run():
                if (shortfall is None or shortfall.soft) and session.placer.place(demand):
                    return set()
            for action in self._actions:
                if action.could_evict(other, job):
                    plan = action.attempt(Attempt(demand, now, over_share=True, what_if=True))
                    if isinstance(plan, Plan):
                        return {each.victim.job for each in plan.evictions or ()}
        self._powerless.add(equivalents)
        return set()
