"""The base class of evicting actions. It applies holds, fair shares and admission to them."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from lahar.cluster.model.task import PENDING, Assignment
from lahar.cluster.nodes.arrays import Mask
from lahar.scheduler.actions.action import Action, Attempt, Eviction, Plan
from lahar.scheduler.actions.allocate import hints_for_holds
from lahar.scheduler.framework.hints import ANY_EVENT, ANY_POD_LEAVES
from lahar.scheduler.framework.policy import Policy
from lahar.scheduler.framework.wait import OVER_SHARE, Cause, Reason, Wait
from lahar.scheduler.holds.hold import Hold
from lahar.scheduler.rules.reserved_nodes import closed_at
from lahar.scheduler.search.demand import Demand

_SLACK = 30.0
NO_VICTIMS = Reason(Cause.NODES)
_RETRY_AFTER_ANYTHING = Wait(NO_VICTIMS, (ANY_EVENT,))


class Found(NamedTuple):
    assignments: Sequence[Assignment]
    evictions: Sequence[Eviction]
    moves: Sequence[Assignment] = ()


class EvictingAction(Action):
    evicts = True

    @abstractmethod
    def quick_refusal(self, demand: Demand, now: float) -> Wait | None:
        """A cheap check: a `Wait` if the search cannot succeed, or None if it should run."""

    @abstractmethod
    def search(self, demand: Demand, now: float, within: Mask | None) -> Found | Wait:
        """Victims that make room, on a cluster from which the terminating pods are gone."""

    def attempt(self, attempt: Attempt) -> Plan | Wait | None:
        session, (demand, now, over_share, what_if) = self.session, attempt
        if wait := self.quick_refusal(demand, now):
            return wait
        if demand.awaits_pods and demand.job.admitted and not what_if:
            return None  # nobody is evicted for pods that may never come
        holds, _ = self.holds.against(demand, now, over_share=over_share, planning=not what_if)
        if not over_share and self._beyond_share(demand, holds):
            return OVER_SHARE
        with session.meter.timing(session.meter.actions, self.name):
            found = self._search_around(holds, demand, now)
            if isinstance(found, Found) and demand.job.is_service and not what_if:
                found = self._for_more_replicas(holds, demand, now) or found
        if isinstance(found, Wait):
            return found.also(_held(session.policy, holds, attempt)) if holds else found
        if not self._admits(demand, found, holds, now):
            return _RETRY_AFTER_ANYTHING
        if demand.awaits_pods and not what_if:
            return Plan(demand.job)
        return Plan(demand.job, *found)

    def _beyond_share(self, demand: Demand, holds: list[Hold]) -> bool:
        with self.session.txn.holding(holds, nodes=False):
            return self.session.policy.is_over_share(demand.queue, demand.amounts)

    def _admits(self, demand: Demand, found: Found, holds: list[Hold], now: float) -> bool:
        """Whether the job would be admitted with its victims gone."""
        if demand.job.admitted:
            return True
        session = self.session
        with session.txn.holding(holds), session.terminating_gone(now):
            for each in found.evictions:
                session.txn.remove(each.victim)
            return self.admissions.vote(demand.job, demand, now, must_wait=False).admit

    def _search_with_holds(
        self, holds: list[Hold], demand: Demand, now: float, within: Mask | None
    ) -> Found | Wait:
        if self.within is not None:
            within = self.within if within is None else within & self.within
        with self.session.txn.holding(holds), self.session.terminating_gone(now):
            found = self.search(demand, now, within)
            if isinstance(found, Found) and self.session.cluster.reservations:
                # By the time that the victims have gone, a reservation may keep the job out.
                specs = (each.victim.pod.spec for each in found.evictions)
                grace = max((spec.termination_grace_period_seconds for spec in specs), default=0)
                closed = closed_at(self.session.cluster, demand.tasks, now + grace + _SLACK)
                if closed is not None and any(closed[each.row] for each in found.assignments):
                    return self.search(demand, now, ~closed if within is None else within & ~closed)
            return found

    def _search_around(self, holds: list[Hold], demand: Demand, now: float) -> Found | Wait:
        """Search with `holds` respected, but add no victims only to make up for held room."""
        if not holds:
            return self._search_with_holds([], demand, now, None)
        nodes = self.session.cluster.nodes
        for within in (None, ~nodes.mask(row for hold in holds for row in hold.rows)):
            found = self._search_with_holds(holds, demand, now, within)
            if isinstance(found, Wait):
                return found if within is None else _RETRY_AFTER_ANYTHING
            rows = nodes.mask(each.row for each in found.assignments)
            alone = self._search_with_holds([], demand, now, rows)
            if isinstance(alone, Wait) or not set(alone.evictions) < set(found.evictions):
                return found
        return _RETRY_AFTER_ANYTHING

    def _for_more_replicas(self, holds: list[Hold], demand: Demand, now: float) -> Found | None:
        """Find victims for many of a service's replicas at once, so they terminate in parallel."""
        count = demand.job.states[PENDING]
        while count > len(demand.tasks):
            larger = self.session.demand_builder.with_replicas(demand, count)
            limited = self._beyond_share(larger, holds) or self.session.exceeded(larger)
            if not (limited or self.quick_refusal(larger, now)):
                if isinstance(found := self._search_around(holds, larger, now), Found):
                    return found
            count //= 2
        return None


def _held(policy: Policy, holds: list[Hold], attempt: Attempt) -> Wait:
    hints = hints_for_holds(policy, holds, attempt)
    if any(hold.quota for hold in holds):
        hints += (ANY_POD_LEAVES,)
    return Wait(NO_VICTIMS, hints, until=min(hold.expires for hold in holds))
