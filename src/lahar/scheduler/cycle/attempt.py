"""One job's turn: it is admitted and placed, or evicts, or learns why it must wait."""

from lahar.cluster.model.job import Job
from lahar.cluster.model.task import FOREVER, State
from lahar.scheduler.actions.enqueue import Enqueue
from lahar.scheduler.actions.evict import Displacement, Evictions
from lahar.scheduler.binding.dispatch import Dispatcher
from lahar.scheduler.binding.nominations import Nominations
from lahar.scheduler.cycle.commit import Starter
from lahar.scheduler.framework.hooks import Vote
from lahar.scheduler.framework.wait import Blocked, Cause, Next, Trigger, Triggers, Wait
from lahar.scheduler.holds.hold import Hold
from lahar.scheduler.holds.table import Holds
from lahar.scheduler.queueing.pending import Lane
from lahar.scheduler.search.demand import Demand
from lahar.scheduler.search.session import Session


class Turns:
    def __init__(
        self,
        session: Session,
        holds: Holds,
        enqueue: Enqueue,
        evictions: Evictions,
        starter: Starter,
        nominations: Nominations,
        dispatcher: Dispatcher,
    ) -> None:
        self._session = session
        self._holds = holds
        self._enqueue = enqueue
        self._nominations = nominations
        self._dispatcher = dispatcher
        self.evictions = evictions
        self._starter = starter

    def take(self, job: Job, lane: Lane, now: float, *, lent: bool) -> Next | Blocked:
        session = self._session
        if (
            fault := job.fault
            or session.cluster.queues.fault(lane.queue)
            or session.policy.fault(job)
        ):
            self._starter.cancel(job)
            return Blocked(Wait(Cause.INVALID, fault), Trigger.NONE)
        if job in self._nominations.by_job:
            return self._starter.resume(job, self._nominations.by_job[job], now)
        _, retry_at, answer = self._dispatcher.refusals.get(job, (0, 0.0, ""))
        if retry_at > now:
            wait = Wait(Cause.INVALID, answer)
            return Blocked(wait, Trigger.NONE, until=retry_at)
        demands = session.demands(job)
        if not demands and job.owner and job.owner.status.state.blocked:
            return Blocked(Wait(Cause.PODS, job.owner.status.state.message), Trigger.NONE)
        if not demands:
            return self._without_pods(job, now)
        tried = []
        for demand in demands:
            outcome = self._allocate(demand, now, lent=lent)
            if outcome is Next.PROGRESS:
                return outcome
            if (lane.possible and len(demands) == 1) or session.could_ever_start(demand):
                tried.append((demand, outcome))
        lane.possible = bool(tried)
        if not tried:
            vote = self._enqueue.vote_impossible(job, now)
            triggers = Trigger.NONE
            for demand in filter(session.barred, demands):
                triggers |= self._triggers(demand)
            return self._or_admit(job, vote, Blocked(Wait(Cause.NEVER), triggers), now)
        demands, outcomes = [each[0] for each in tried], [each[1] for each in tried]
        blocked = outcomes[0]
        if Next.LEND in outcomes or not isinstance(blocked, Blocked):
            return Next.LEND
        for demand in demands:
            if evicted := self._evict(demand, now, lent=lent):
                return evicted
        if not job.admitted and blocked.wait.cause is not Cause.ENQUEUE:
            self._holds.enforce()
            vote = self._enqueue.vote(job, demands[0], now, must_wait=True)
            return self._or_admit(job, vote, blocked, now, demands[0])
        return blocked

    def _allocate(self, demand: Demand, now: float, *, lent: bool) -> Next | Blocked:
        session, holds, job = self._session, self._holds, demand.job
        triggers = self._triggers(demand)
        may_hold = session.policy.short_of_minimum(job)
        if not session.placer.has_room(demand.pod_sets, session.cluster.nodes.idle):
            wait = self._short_of_nodes(demand)
            only_idle_room_helps = not self.evictions.rules and not wait.detail
            return Blocked(wait, Trigger.IDLE if only_idle_room_helps else triggers, may_hold)

        must, should = holds.binding(demand, now, lent=lent)
        limit = self.evictions.loan_time(demand, now) if must or should else FOREVER
        lending = [hold for hold in (*must, *should) if now + limit <= hold.start < FOREVER]
        must, should = ([h for h in some if h not in lending] for some in (must, should))
        holds.enforce(must)
        held = Blocked(Wait(Cause.NODES), triggers, may_hold)
        if must:
            gap = max((hold.start - now for hold in must if hold.start < FOREVER), default=0.0)
            wait = Wait(Cause.HELD, must[0].job.name)
            held = Blocked(wait, triggers | Trigger.HOLDS, may_hold, gap=gap)

        # What a group declares beyond these pods is for admission to judge, unless it is held.
        quota_held = any(hold.quota for hold in must)
        shortfall = session.policy.shortfall(
            demand.queue, demand.quota if quota_held else demand.amounts
        )
        if shortfall and not shortfall.soft:
            over = Blocked(Wait(Cause.QUOTA, shortfall.resource), triggers, may_hold)
            return held if quota_held else over
        if holds.share_is_held(demand, must):
            return held
        if shortfall and not lent:
            return Next.LEND
        vote = self._enqueue.vote(job, demand, now, must_wait=False)
        if not vote.admit:
            blocked = Blocked(Wait(Cause.ENQUEUE), triggers, may_hold)
            return self._or_admit(job, vote, blocked, now, demand)

        heeded = must + should
        holds.enforce(heeded)
        assignments = session.placer.place(demand)
        if assignments is None and should:
            holds.enforce(heeded := must)
            assignments = session.placer.place(demand)
            holds.note_overtaken(holds.lenders(should, demand, assignments or []))
        if assignments is None:
            if not must and (spent := session.over_label_quota(demand)):
                return Blocked(Wait(Cause.QUOTA, spent.resource), triggers, may_hold)
            return held
        lenders = tuple(hold.job.uid for hold in holds.lenders(lending, demand, assignments))
        self._starter.start(demand, assignments, lenders, now)
        holds.note_placed(
            {assignment.row for assignment in assignments}, demand.queue, heeded + lending
        )
        return Next.PROGRESS

    def _short_of_nodes(self, demand: Demand) -> Wait:
        """Notes a lack of quota too, as more nodes would then not help."""
        if self._session.policy.label_quota.refresh():
            self._holds.enforce()
            if spent := self._session.over_label_quota(demand):
                return Wait(Cause.QUOTA, spent.resource)
        if demand.queue.limited:
            self._holds.enforce()
            shortfall = self._session.policy.shortfall(demand.queue, demand.amounts)
            if shortfall and not shortfall.soft:
                return Wait(Cause.NODES, shortfall.resource)
        return Wait(Cause.NODES)

    def _evict(self, demand: Demand, now: float, *, lent: bool) -> Next | None:
        session, job = self._session, demand.job
        if not self.evictions.rules and not session.cluster.overrun:
            return None
        if not self.evictions.may_evict(demand, now):
            return None
        must, _ = self._holds.binding(demand, now, lent=lent)
        self._holds.enforce(must)
        shortfall = session.policy.shortfall(demand.queue, demand.amounts)
        if shortfall and shortfall.soft and not lent:
            return Next.LEND
        found = self.evictions.recall(demand, now) or self._plan_around(must, demand, now)
        if found is None:
            return None
        if job.is_service and found.action != "overrun":
            found = self._for_more_replicas(must, demand, now) or found
        if not job.admitted:
            with self.evictions.leavers_gone(now):
                for victim in found.plan.victims:
                    session.txn.remove(victim)
                if not self._enqueue.vote(job, demand, now, must_wait=False).admit:
                    return None
            self._starter.admit(job)
            if demand.awaits_pods:
                return Next.PROGRESS
        if demand.awaits_pods:
            return None
        for entry in session.policy.entries:
            entry.plugin.evicted(found.plan.victims)
        job.victims = [victim.key for victim in found.plan.victims]
        self._dispatcher.evict(found.plan.victims, _notice(found, demand), now)
        self._starter.await_victims(job, found.plan.assignments, now)
        self._holds.note_placed(
            {assignment.row for assignment in found.plan.assignments}, demand.queue
        )
        return Next.PROGRESS

    def _for_more_replicas(
        self, holds: list[Hold], demand: Demand, now: float
    ) -> Displacement | None:
        """A plan for many of a service's replicas, so that their victims leave side by side."""
        session, count = self._session, demand.job.states[State.PENDING]
        while count > len(demand.tasks):
            larger = session.selector.with_replicas(demand, count)
            self._holds.enforce(holds)
            shortfall = session.policy.shortfall(larger.queue, larger.amounts)
            if not (shortfall and shortfall.soft):
                if found := self._plan_around(holds, larger, now):
                    return found
            count //= 2
        self._holds.enforce(holds)
        return None

    def _plan_around(self, holds: list[Hold], demand: Demand, now: float) -> Displacement | None:
        """A plan that heeds `holds`, but evicts nobody just to make up what they lack."""
        if not holds:
            return self.evictions.plan(demand, now)
        nodes = self._session.cluster.nodes
        for within in (None, ~nodes.mask(row for hold in holds for row in hold.rows)):
            self._holds.enforce(holds)
            found = self.evictions.plan(demand, now, within)
            if found is None:
                return None
            self._holds.enforce()
            alone = self.evictions.plan(
                demand, now, nodes.mask(s.row for s in found.plan.assignments)
            )
            if alone is None or not set(alone.plan.victims) < set(found.plan.victims):
                return found
        return None

    def _without_pods(self, job: Job, now: float) -> Next | Blocked:
        """Operators such as Kubeflow's create no pod until the group is admitted."""
        blocked = Blocked(Wait(Cause.PODS), Trigger.NONE)
        if job.pods_gone and not (job.admitted or job.automatic or job.owner):
            return self._starter.admit(job)  # or its operator would never create another pod
        if job.admitted or job.pods_gone:
            return blocked
        if self._enqueue.exceeds_cluster(job):
            vote = self._enqueue.vote_impossible(job, now)
            return self._or_admit(job, vote, blocked._replace(wait=Wait(Cause.ENQUEUE)), now)
        self._holds.enforce()
        idle = self._session.cluster.nodes.idle
        must_wait = any(idle[name].sum(dtype=float) < n for name, n in job.min_resources.items())
        vote = self._enqueue.vote(job, None, now, must_wait=must_wait)
        return self._or_admit(job, vote, blocked._replace(wait=Wait(Cause.ENQUEUE)), now)

    def _or_admit(
        self, job: Job, vote: Vote, blocked: Blocked, now: float, demand: Demand | None = None
    ) -> Next | Blocked:
        if vote.admit:
            return blocked if job.admitted else self._starter.admit(job)
        policy = self._session.policy
        due = job.created + policy.waiting_time(job)
        timed = due > now and (
            policy.admits_overdue or self._enqueue.declares_unseen_pods(job, demand)
        )
        triggers = blocked.triggers | Trigger.ADMISSION
        # Behind a backlog it is enough to look again when that moves, or when it could start.
        if not (triggers & Trigger.IDLE and demand and self._enqueue.has_backlog(demand)):
            triggers |= Trigger.ROOM
        return blocked._replace(
            wait=blocked.wait._replace(refusal=vote.reason, for_nodes=vote.for_nodes),
            triggers=triggers,
            may_hold=blocked.may_hold and vote.holds,
            until=due if timed else FOREVER,
        )

    def _triggers(self, demand: Demand) -> Triggers:
        triggers = Trigger.ROOM | Trigger.VICTIMS if self.evictions.rules else Trigger.ROOM
        for pod_set in demand.pod_sets:
            shape = pod_set[0].shape
            if shape.pod_rules and (shape.pod_rules.beside or shape.pod_rules.spread):
                triggers |= Trigger.PLACEMENT
            if shape.volume_claims:
                triggers |= Trigger.VOLUMES
        return triggers


def _notice(found: Displacement, demand: Demand) -> str:
    job = demand.job
    if found.action == "overrun":
        return f"Pod is evicted, because it overran its time limit in room held for {job.name}"
    why = f"which has priority {job.priority}"
    if found.action.endswith("reclaim"):
        why = f"whose queue {demand.queue.name} takes back its share"
    return f"Pod is evicted, because of {found.action}: it makes room for {job.name}, {why}"
