"""One scheduling attempt: tries the actions on a job until one of them has a plan."""

from collections.abc import Callable, Sequence

from lahar.api import keys
from lahar.cluster.model.job import Job
from lahar.cluster.model.task import PLACED
from lahar.cluster.nodes.arrays import Mask
from lahar.scheduler.actions.action import Action, Attempt, Plan
from lahar.scheduler.actions.admission import Admissions
from lahar.scheduler.actions.allocate import Allocate
from lahar.scheduler.actions.evicting import EvictingAction
from lahar.scheduler.actions.in_reservation import AllocateReserved, partly_inside, wholly_inside
from lahar.scheduler.actions.nominated import Nominated
from lahar.scheduler.actions.registry import after_allocate
from lahar.scheduler.binding.dispatch import Dispatcher
from lahar.scheduler.binding.nominations import Awaiting, Nominations
from lahar.scheduler.framework.hooks import Exceeded, Vote
from lahar.scheduler.framework.wait import OVER_SHARE, Cause, Reason, Wait
from lahar.scheduler.holds.table import Holds
from lahar.scheduler.queueing.equivalence import EquivalenceClass
from lahar.scheduler.queueing.hints import QueueHasRoom
from lahar.scheduler.rules.reserved_nodes import reserved_for
from lahar.scheduler.search.demand import Demand
from lahar.scheduler.search.session import Session


class Attempts:
    def __init__(
        self,
        session: Session,
        holds: Holds,
        admissions: Admissions,
        nominations: Nominations,
        dispatcher: Dispatcher,
    ) -> None:
        self._session = session
        self._admissions = admissions
        self._nominations = nominations
        self._dispatcher = dispatcher
        self._allocate = Allocate("allocate", session, holds, admissions)
        self._reserved = AllocateReserved("allocate", session, holds, admissions)
        self.actions = after_allocate(session, holds, admissions)
        self._allocates = "allocate" in session.policy.config.actions
        self.nominated = Nominated(session, holds, nominations)

    def attempt(self, job: Job, equivalents: EquivalenceClass, now: float) -> Plan | Wait:
        session = self._session
        fault = job.fault or session.cluster.queues.fault(equivalents.queue)
        if fault := fault or session.policy.fault(job):
            return Wait(Reason(Cause.INVALID, fault))
        if not self._allocates:
            return Wait(Reason(Cause.RULE, "the action allocate is not configured"))
        if stopped := (job.on_hold or job.has_ended) and stop_reason(job):
            return Wait(stopped)
        _, retry_at, answer = self._dispatcher.refusals.get(job, (0, 0.0, ""))
        if nomination := self._nominations.by_job.get(job):
            if retry_at <= now or nomination.awaiting is Awaiting.RETRY:
                return self.nominated.attempt(job, nomination, now)
            if not job.ready:
                return Plan(job)  # its first pods were unplaced, so the rest need no room either
        if retry_at > now:
            return Wait(Reason(Cause.INVALID, answer), until=retry_at)
        if job.top:
            equivalents.over_share = True
        if not session.moved_pods.by_job:
            return self._attempt(job, equivalents, now)
        with session.moved_pods.charged_against(job):
            return self._attempt(job, equivalents, now)

    def _attempt(self, job: Job, equivalents: EquivalenceClass, now: float) -> Plan | Wait:
        cluster = self._session.cluster
        reserved = reserved_for(cluster, job.queue) if cluster.usable.reserved else None
        if reserved is None:
            return self._within_shares(job, equivalents, now)
        attempts = [Attempt(d, now, equivalents.over_share) for d in self._session.demands(job)]
        allocating = [(wholly_inside, self._reserved), (partly_inside, self._allocate)]
        if isinstance(allocated := _in_reservation(allocating, attempts, reserved), Plan):
            return allocated
        outcome = self._within_shares(job, equivalents, now)
        if outcome is OVER_SHARE or (isinstance(outcome, Plan) and outcome.assignments):
            return outcome
        evicting = [
            (how, action)
            for how in (wholly_inside, partly_inside)
            for action in self.actions
            if isinstance(action, EvictingAction) and action.evicts
        ]
        if isinstance(evicted := _in_reservation(evicting, attempts, reserved), Plan):
            return evicted
        for each in (*allocated, *evicted):
            outcome = outcome.also(each) if isinstance(outcome, Wait) else outcome
        return outcome

    def _within_shares(self, job: Job, equivalents: EquivalenceClass, now: float) -> Plan | Wait:
        """Try the actions, with all the job's pods counted against its queue's share."""
        session = self._session
        demands, outcomes, others = [], [], []
        for demand in session.iter_demands(job):
            if exceeded := session.exceeded(demand):
                others.append(_stopped_by(exceeded))
                continue
            attempt = Attempt(demand, now, equivalents.over_share)
            if isinstance(outcome := self._allocate.attempt(attempt), Plan):
                return outcome
            demands.append(demand)
            outcomes.append(outcome)
        if not (demands or others):
            return self._without_pods(job, now)
        outcome = self._unplaced(job, equivalents, demands, outcomes, now) if demands else others[0]
        if isinstance(outcome, Wait) and outcome is not OVER_SHARE:
            for each in others:
                outcome = outcome.also(each)
        return outcome

    def _unplaced(
        self,
        job: Job,
        equivalents: EquivalenceClass,
        demands: list[Demand],
        outcomes: list[Wait],
        now: float,
    ) -> Plan | Wait:
        """What comes of a job whose demands allocate has all turned away, with `outcomes`."""
        session = self._session
        attempts, waits = [], []
        for demand, outcome in zip(demands, outcomes, strict=True):
            if (equivalents.feasible and len(demands) == 1) or session.could_ever_start(demand):
                attempts.append(Attempt(demand, now, equivalents.over_share))
                waits.append(outcome)
        equivalents.feasible = bool(attempts)
        equivalents.amounts = demands[0].amounts if len(demands) == 1 else None
        if not attempts:
            return self._infeasible(job, demands, now)
        if any(each is OVER_SHARE for each in waits):
            return OVER_SHARE
        wait = waits[0]._replace(may_hold=session.policy.short_of_minimum(job))
        if wait.reason.refusal:
            wait = wait._replace(may_hold=wait.may_hold and wait.reason.refusal.holds)
        for each in waits[1:]:
            wait = wait.also(each)
        return self._after_allocate(attempts, wait)

    def _after_allocate(self, attempts: list[Attempt], wait: Wait) -> Plan | Wait:
        for attempt in attempts:
            for action in self.actions:
                outcome = action.attempt(attempt)
                if isinstance(outcome, Plan) or outcome is OVER_SHARE:
                    return outcome
                if outcome is not None:
                    wait = wait.also(outcome)
        demand, now = attempts[0][:2]
        if demand.job.admitted or wait.reason.refusal:
            return wait
        vote = self._admissions.vote(demand.job, demand, now, must_wait=True)
        return self._admit_or(wait, demand.job, demand, vote, now)

    def _infeasible(self, job: Job, demands: list[Demand], now: float) -> Plan | Wait:
        session = self._session
        barred = filter(session.filtered_everywhere, demands)
        wait = Wait(Reason(Cause.NEVER), tuple(h for d in barred for h in session.filter_hints(d)))
        queue, amounts = demands[0].queue, demands[0].amounts
        shortfall = queue.limited and session.policy.shortfall(queue, amounts)
        if shortfall and not (shortfall.soft or shortfall.of_cluster):
            # Its pods are to ask an autoscaler for nodes as soon as its queue has the quota.
            room = QueueHasRoom(queue, shortfall.resource, shortfall.wanted, session.policy)
            wait = Wait(Reason(Cause.NEVER, shortfall.resource), (*wait.hints, room))
        return self._admit_or(wait, job, None, self._admissions.vote_infeasible(job, now), now)

    def _without_pods(self, job: Job, now: float) -> Plan | Wait:
        """Operators such as Kubeflow's create no pod until the group is admitted."""
        if job.owner and job.owner.status.state.blocked:
            return Wait(Reason(Cause.PODS, job.owner.status.state.message))
        if job.pods_gone and not (job.admitted or job.automatic or job.owner):
            return Plan(job)  # or its operator would never create another pod
        if job.admitted or job.pods_gone:
            return Wait(Reason(Cause.PODS))
        for each in self._session.policy.limits:
            if exceeded := each.exceeded(job, (), job.min_resources):
                return _stopped_by(exceeded)
        vote = self._admissions.vote_without_pods(job, now)
        return self._admit_or(Wait(Reason(Cause.ENQUEUE)), job, None, vote, now)

    def _admit_or(
        self, wait: Wait, job: Job, demand: Demand | None, vote: Vote, now: float
    ) -> Plan | Wait:
        if not vote.admit:
            return self._admissions.refused(job, demand, vote, wait, now)
        return wait if job.admitted else Plan(job)


def _in_reservation(
    ways: Sequence[tuple[Callable[[Action, Attempt, Mask], Plan | Wait], Action]],
    attempts: list[Attempt],
    reserved: Mask,
) -> Plan | list[Wait]:
    """The first plan that uses the queue's reserved nodes, or else all the waits."""
    waits = []
    for attempt in attempts:
        for how, action in ways:
            if isinstance(outcome := how(action, attempt, reserved), Plan):
                return outcome
            waits.append(outcome)
    return waits


def stop_reason(job: Job) -> Reason | None:
    """Why someone has stopped the job from starting, if so."""
    if job.has_ended:
        detail = (
            "it was ended at its time limit; to let it run again, remove the annotation "
            f"{keys.ENDED} from its PodGroup"
        )
        return Reason(Cause.RULE, detail)
    if job.on_hold and not job.states[PLACED]:
        return Reason(Cause.ON_HOLD, "it is on hold, until `lahar job release`")
    return None


def _stopped_by(exceeded: Exceeded) -> Wait:
    return Wait(Reason(Cause.RULE, exceeded.reason), (exceeded.hint,) if exceeded.hint else ())
