"""The enqueue action: asks the plugins whether to admit a job. All other actions call it."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import or_

from lahar.api.core import ResourceQuota
from lahar.api.quantity import Resources, add
from lahar.cluster.events import ClusterEvent, EventBatch
from lahar.cluster.model.job import Job
from lahar.cluster.model.queues import Queue
from lahar.cluster.model.task import FOREVER
from lahar.scheduler.framework.hints import After, Hint, ObjectsChange
from lahar.scheduler.framework.hooks import Admission, Admit, Vote
from lahar.scheduler.framework.wait import Wait
from lahar.scheduler.queueing.charges import ANYWHERE, Charges
from lahar.scheduler.rules.resource_quotas import declared, limits_on, promised, uncreated
from lahar.scheduler.search.demand import Demand
from lahar.scheduler.search.session import Session

_ADMITTED = Vote(admit=True)
_ROOM_EVENTS = (ClusterEvent.POD_LEFT, ClusterEvent.CHARGE_LOWERED)
_ANY_ROOM = (After(_ROOM_EVENTS), ObjectsChange((ResourceQuota,)))
_ANY_CHANGE_OF_USE = After((ClusterEvent.POD_PLACED, ClusterEvent.SHARES_CHANGED))


@dataclass(frozen=True)
class _WouldAdmit(Hint):
    """The plugin that refused a job for one resource would now admit that much of it."""

    plugin: Admit
    pool: int
    key: Hashable
    admission: Admission = field(compare=False)
    charges: Charges = field(compare=False)
    events = _ROOM_EVENTS

    def may_help(self, batch: EventBatch) -> bool:
        if not (
            self.plugin.depends_on_queue or (batch.freed_nodes | batch.charges_lowered) & self.pool
        ):
            return False
        self.admission.promised = self.charges.promised(
            self.pool, with_backlog=self.admission.must_wait
        )
        vote = self.plugin.admit(self.admission)
        return vote is None or vote.admit


class Admissions:
    def __init__(self, session: Session, charges: Charges) -> None:
        self._session = session
        self._charges = charges
        self._actions = session.policy.config.actions

    def vote(self, job: Job, demand: Demand | None, now: float, *, must_wait: bool) -> Vote:
        """`demand` is None for a group that has no pods and no templates."""
        if job.ready or not self._needs_admission(job):
            return _ADMITTED
        assert job.queue is not None
        session, table = self._session, self._session.cluster.nodes
        if declares_unseen_pods(job, demand):
            if not all(map(table.total.get, job.min_resources)):
                return self.vote_infeasible(job, now)
            return self._vote_on_totals(job, job.queue, demand, now, must_wait)
        assert demand is not None
        if not session.policy.votes_on_admission:
            return _ADMITTED
        nodes = reduce(or_, [session.fit.possible(pods[0]) for pods in demand.pod_sets])
        pool, amounts = session.pool(demand), demand.amounts if job.owner else job.min_resources
        others = self._charges.promised(pool, with_backlog=must_wait)
        admission = Admission(job, job.queue, amounts, now, nodes, others, must_wait)
        vote, plugin = session.admit(admission)
        if vote.for_nodes and session.cluster.bound_for_reservation:
            return _ADMITTED  # the totals leave out reserved nodes, so placement decides
        if vote.admit or plugin is None or vote.resource not in amounts:
            return vote
        narrowed = replace(admission, amounts={vote.resource: amounts[vote.resource]})
        key = (*narrowed.amounts.items(), must_wait, plugin.depends_on_queue and job.queue)
        return vote._replace(hint=_WouldAdmit(plugin, pool, key, narrowed, self._charges))

    def vote_without_pods(self, job: Job, now: float) -> Vote:
        if self._charges.exceeds_cluster(job):
            return self.vote_infeasible(job, now)
        idle = self._session.cluster.nodes.idle
        must_wait = any(idle[name].sum(dtype=float) < n for name, n in job.min_resources.items())
        return self.vote(job, None, now, must_wait=must_wait)

    def vote_infeasible(self, job: Job, now: float) -> Vote:
        """Vote on a job that no node can take, as if it were alone on a cluster of any size. It is
        charged to no queue, and its pods tell an autoscaler which nodes to add."""
        if not self._needs_admission(job):
            return _ADMITTED
        assert job.queue is not None
        nodes = self._session.cluster.nodes.present
        admission = Admission(job, job.queue, job.min_resources, now, nodes, {}, must_wait=False)
        admission.releasable = {queue: queue.allocated for queue in job.queue.path}
        admission.needs_new_nodes = True
        vote, _ = self._session.admit(admission)
        return self._spares_resource_quotas(job) if vote.admit else vote

    def refused(self, job: Job, demand: Demand | None, vote: Vote, wait: Wait, now: float) -> Wait:
        """Add the refusal to `wait`, with the hints and the time that could end it."""
        policy, unseen = self._session.policy, declares_unseen_pods(job, demand)
        due = job.created + policy.waiting_time(job)
        timed = due > now and (policy.admits_overdue or unseen)
        hints = (vote.hint,) if vote.hint else (*_ANY_ROOM, *[_ANY_CHANGE_OF_USE] * unseen)
        return wait._replace(
            reason=wait.reason._replace(refusal=vote._replace(hint=None)),
            hints=wait.hints + hints,
            until=min(wait.until, due if timed else FOREVER),
            may_hold=wait.may_hold and vote.holds,
        )

    def _needs_admission(self, job: Job) -> bool:
        return not job.admitted and "enqueue" in self._actions and bool(job.min_resources)

    def _vote_on_totals(
        self, job: Job, queue: Queue, demand: Demand | None, now: float, must_wait: bool
    ) -> Vote:
        """Vote on the whole cluster's totals, as pods that do not exist yet may go anywhere."""
        session, nodes = self._session, self._session.cluster.nodes.present
        others = self._charges.promised(ANYWHERE, with_backlog=must_wait)
        admission = Admission(job, queue, job.min_resources, now, nodes, others, must_wait, True)
        vote, _ = session.admit(admission)
        if not vote.admit and vote.holds and (releasable := self._releasable(job, demand, now)):
            others = self._charges.promised(ANYWHERE, with_backlog=True)
            vote, _ = session.admit(
                replace(admission, releasable=releasable, must_wait=True, promised=others)
            )
        return vote

    def _spares_resource_quotas(self, job: Job) -> Vote:
        """Pods that no node can take may wait for ever, so together they may have half of a
        ResourceQuota at most, and never the last of it."""
        cluster = self._session.cluster
        limits = list(limits_on(cluster, job))
        wanted = uncreated([job]) if limits else {}
        if not wanted:
            return _ADMITTED
        waiting, others = declared(job), promised(cluster, job.namespace)
        for other in self._charges.infeasible:
            if other.namespace == job.namespace:
                add(waiting, declared(other))
        for quota, name, hard, used in limits:
            left = hard - used - others.get(name, 0)
            if name in wanted and (2 * waiting[name] > hard or wanted[name] >= left):
                reason = f"its pods would use up {name} in ResourceQuota {quota} while they wait"
                return Vote(False, reason, holds=False)
        return _ADMITTED

    def _releasable(self, job: Job, demand: Demand | None, now: float) -> dict[Queue, Resources]:
        """By queue, the allocated resources that a group may count as free while its pods do not
        exist: it could evict or wait for them, but only once it is admitted and has pods."""
        assert job.queue is not None
        policy, queues = self._session.policy, self._session.cluster.queues
        if policy.config.holds and now >= job.created + policy.waiting_time(job):
            return {queue: queue.allocated for queue in job.queue.path}
        releasable: dict[Queue, Resources] = {}

        def count(queue: Queue, amounts: Resources) -> None:
            for each in queue.path:
                add(releasable.setdefault(each, {}), amounts)

        evicts = {action.removeprefix("gang") for action in self._actions}
        if "preempt" in evicts or (demand is None and policy.config.holds):
            for other in job.queue.jobs:
                if other.ready and other.priority < job.priority:
                    count(job.queue, other.allocated)
        if "reclaim" in evicts and policy.shares:
            if all(each.may_reclaim(job, job.min_resources) for each in policy.shares):
                for queue in queues.by_name.values():
                    if queue is not job.queue and queue.jobs and queue.spec.reclaimable:
                        if all(each.borrows(queue) for each in policy.shares):
                            count(queue, queue.allocated)
        return releasable


def declares_unseen_pods(job: Job, demand: Demand | None) -> bool:
    """Whether `minResources` exceed what its known pods request, so a dry run proves nothing."""
    if demand and job.owner:
        return False
    seen = demand.amounts if demand else {}
    declared = job.min_resources
    return declared != seen and any(n > seen.get(name, 0) for name, n in declared.items())
