"""Preempt and reclaim together, for a job that neither could start alone."""

from collections.abc import Collection, Iterable, Sequence
from itertools import chain

from lahar.cluster.model.job import Job
from lahar.cluster.model.queues import Queue
from lahar.cluster.model.task import FOREVER, NOWHERE, Assignment, Task
from lahar.cluster.nodes.arrays import Mask
from lahar.scheduler.actions.evicting import NO_VICTIMS, EvictingAction, Found
from lahar.scheduler.actions.preemption import Preemption
from lahar.scheduler.actions.victim_hints import CandidatesAppear
from lahar.scheduler.framework.wait import Wait
from lahar.scheduler.search.demand import Demand
from lahar.scheduler.search.node_candidates import Candidates, Price
from lahar.scheduler.search.victims import Victims


class PreemptAndReclaim(EvictingAction):
    """First preempts as much as brings the job's queue within its share, and then searches among
    the victims of both actions."""

    def __init__(self, preempt: Preemption, reclaim: Preemption) -> None:
        super().__init__(reclaim.name, reclaim.session, reclaim.holds, reclaim.admissions)
        self._preempt = preempt
        self._reclaim = reclaim

    def could_evict(self, claimant: Job, victim: Job) -> bool:
        return any(each.could_evict(claimant, victim) for each in (self._preempt, self._reclaim))

    def quick_refusal(self, demand: Demand, now: float) -> Wait | None:
        if wait := self._preempt.quick_refusal(demand, now):
            return wait
        rules = self._reclaim.rules
        if rules.bars_claimant(demand):
            return Wait(NO_VICTIMS)
        if not rules.has_candidates(demand.queue, None):
            return Wait(NO_VICTIMS, (CandidatesAppear.of(rules, demand),))
        return None

    def search(self, demand: Demand, now: float, within: Mask | None) -> Found | Wait:
        until = FOREVER
        may_break = self._preempt.rules.may_break or self._reclaim.rules.may_break
        for breaking in (False, True)[: 1 + may_break]:
            with self.session.txn.dry_run():
                own = self._victims(self._preempt, demand, now, breaking)
                until, first = min(until, own.protected_until), self._for_share(own, demand)
                if not own or first is None:
                    continue
                others = self._victims(self._reclaim, demand, now, breaking)
                until = min(until, others.protected_until)
                both = _Both(own, others, demand.queue, first)
                if others and (room := self.session.find_room(demand, both, within)):
                    evictions = [
                        (self._preempt if both.is_own(task) else self._reclaim).eviction(
                            task, demand
                        )
                        for task in (*first, *room.victims)
                    ]
                    return Found(room.assignments, evictions)
        hints = (each.hints_after_search(demand) for each in (self._preempt, self._reclaim))
        return Wait(NO_VICTIMS, tuple(chain(*hints)), until)

    @staticmethod
    def _victims(action: Preemption, demand: Demand, now: float, breaking: bool) -> Victims:
        victims = action.victims(demand, now)
        victims.breaking |= breaking and action.rules.may_break
        return victims

    def _for_share(self, own: Victims, demand: Demand) -> list[Task] | None:
        """Remove the cheapest pods of the demand's own queue until it is within its share and may
        reclaim. Returns those pods, or None if that cannot be reached."""
        txn, beyond_share = self.session.txn, self._reclaim.rules.beyond_share
        units: list[list[Assignment]] = []
        taken: dict[Task, None] = {}
        for task in sorted(own, key=own.price):
            if not beyond_share(demand):
                break
            if task not in taken and (unit := own.unit(task, taken)):
                units.append([txn.remove(each) for each in unit])
                taken |= dict.fromkeys(unit)
        if beyond_share(demand):
            return None
        for removed in reversed(units[:-1]):
            savepoint, tasks = txn.savepoint(), [each.task for each in removed]
            for each in removed:
                txn.place(each)
            if beyond_share(demand) or not own.may_stay(tasks):
                txn.rollback(savepoint)
        return [task for task in taken if task.row == NOWHERE]


class _Both(Candidates):
    """The preempt candidates in the claimant's queue, and the reclaim candidates in the others."""

    def __init__(self, own: Victims, others: Victims, queue: Queue, gone: list[Task]) -> None:
        super().__init__(own.cluster)
        self._own, self._others, self._queue, self._gone = own, others, queue, gone
        self.lost_with = own.lost_with | others.lost_with

    def is_own(self, task: Task) -> bool:
        return task.job is not None and task.job.queue is self._queue

    def includes(self, task: Task) -> bool:
        return self._side(task).includes(task)

    def price(self, task: Task) -> Price:
        return self._side(task).price(task)

    def in_queue(self, top: Queue) -> Iterable[Task]:
        return chain(self._own.in_queue(top), self._others.in_queue(top))

    def unit(self, task: Task, taken: Collection[Task]) -> Sequence[Task] | None:
        return self._side(task).unit(task, [*self._gone, *taken] if self._gone else taken)

    def may_stay(self, spared: Sequence[Task]) -> bool:
        return self._side(spared[0]).may_stay(spared)

    def _side(self, task: Task) -> Victims:
        return self._own if self.is_own(task) else self._others
