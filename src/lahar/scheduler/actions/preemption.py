"""The actions preempt, reclaim, gangpreempt and gangreclaim. They differ in who may be a victim."""

from lahar.api.core import PodDisruptionBudget
from lahar.cluster.model.job import Job
from lahar.cluster.model.task import Task
from lahar.cluster.nodes.arrays import Mask
from lahar.scheduler.actions.action import Eviction
from lahar.scheduler.actions.admission import Admissions
from lahar.scheduler.actions.evicting import NO_VICTIMS, EvictingAction, Found
from lahar.scheduler.actions.victim_hints import CandidatesAppear, QueueUseFalls, VictimsChange
from lahar.scheduler.framework.hints import ANY_POD_IS_PLACED, ANY_POD_LEAVES, Hint, ObjectsChange
from lahar.scheduler.framework.wait import Wait
from lahar.scheduler.holds.table import Holds
from lahar.scheduler.search.demand import Demand
from lahar.scheduler.search.session import Session
from lahar.scheduler.search.victim_rules import VictimRules
from lahar.scheduler.search.victims import Victims

_BUDGET_CHANGES = ObjectsChange((PodDisruptionBudget,))


class Preemption(EvictingAction):
    def __init__(self, name: str, session: Session, holds: Holds, admissions: Admissions) -> None:
        super().__init__(name, session, holds, admissions)
        self.rules = VictimRules(session.policy, session.cluster, name)

    def could_evict(self, claimant: Job, victim: Job) -> bool:
        if self.rules.reclaim:
            return victim.queue is not claimant.queue and self.rules.may_reclaim_from(victim.queue)
        outranks = claimant.priority > victim.priority or not self.rules.by_priority
        return victim.queue is claimant.queue and outranks

    def quick_refusal(self, demand: Demand, now: float) -> Wait | None:
        rules, job = self.rules, demand.job
        if rules.bars_claimant(demand):
            return Wait(NO_VICTIMS)
        if rules.beyond_share(demand):
            return Wait(NO_VICTIMS, (QueueUseFalls.of(demand.queue),))
        if not rules.has_candidates(demand.queue, None if job.ready else job.priority):
            return Wait(NO_VICTIMS, (CandidatesAppear.of(rules, demand),))
        return None

    def search(self, demand: Demand, now: float, within: Mask | None) -> Found | Wait:
        session, victims = self.session, self.victims(demand, now)
        room = session.find_room(demand, victims, within) if victims else None
        if victims and room is None and self.rules.may_break and not victims.breaking:
            victims.breaking = True
            room = session.find_room(demand, victims, within)
        if room is None:
            return Wait(NO_VICTIMS, self.hints_after_search(demand), victims.protected_until)
        return Found(room.assignments, [self.eviction(task, demand) for task in room.victims])

    def victims(self, demand: Demand, now: float) -> Victims:
        victims = Victims(self.session.cluster, self.rules, demand, now)
        self.session.meter.work += victims.examined
        self.session.meter.searches += bool(victims)
        return victims

    def eviction(self, victim: Task, demand: Demand) -> Eviction:
        which = f"which has priority {demand.job.priority}"
        if self.rules.reclaim:
            which = f"whose queue {demand.queue.name} takes back its share"
        why = f"of {self.name}: it makes room for {demand.job.title}, {which}"
        return Eviction(victim, self.name, why)

    def hints_after_search(self, demand: Demand) -> tuple[Hint, ...]:
        session = self.session
        hints = [VictimsChange.of(session, self.rules, demand), _BUDGET_CHANGES]
        hints += session.filter_hints(demand)
        if self.rules.reclaim:
            hints.append(QueueUseFalls.of(demand.queue))
        # With these, a pod on any node may matter, whatever it uses there.
        if (
            session.policy.shortfall(demand.queue, demand.amounts)
            or any(session.fit.conflicts(pods[0]) for pods in demand.pod_sets)
            or session.cluster.affinity_targets()
        ):
            hints += (ANY_POD_LEAVES, ANY_POD_IS_PLACED)
        return tuple(hints)
