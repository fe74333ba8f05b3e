"""The enqueue action: which jobs may have pods, and what admitted jobs are charged meanwhile."""

from functools import reduce
from operator import or_
from typing import NamedTuple

from lahar.api.quantity import Resources, add
from lahar.cluster.model.job import Job
from lahar.cluster.model.queues import Queue, QueueCounter
from lahar.cluster.model.task import State
from lahar.scheduler.framework.hooks import Admission, Vote
from lahar.scheduler.rules.resource_quotas import declared, limits_on, promised, uncreated
from lahar.scheduler.search.demand import Demand
from lahar.scheduler.search.session import Session

_ANYWHERE = -1  # every bit set


class _Charge(NamedTuple):
    queue: Queue
    pool: int
    counters: dict[QueueCounter, Resources]


class Enqueue:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._actions = session.policy.config.actions
        self._charges: dict[Job, _Charge] = {}
        self._by_pool: dict[tuple[int, QueueCounter], Resources] = {}
        self._impossible: set[Job] = set()
        """Admitted jobs that are charged to no one, because they cannot start as things are."""

    def vote(self, job: Job, demand: Demand | None, now: float, *, must_wait: bool) -> Vote:
        """`demand` is None for a group that has no pods and no templates."""
        if job.admitted or job.ready or "enqueue" not in self._actions or not job.min_resources:
            return Vote(admit=True)
        assert job.queue is not None
        session = self._session
        nodes, pool = session.cluster.nodes.present, _ANYWHERE
        # Pods that are declared but not seen may be meant for any node.
        declares_unseen_pods = self.declares_unseen_pods(job, demand)
        if declares_unseen_pods and not all(
            session.cluster.nodes.total.get(name) for name in job.min_resources
        ):
            return self.vote_impossible(job, now)
        if demand and not declares_unseen_pods:
            nodes = reduce(or_, [session.fit.possible(pod_set[0]) for pod_set in demand.pod_sets])
            pool = session.pool(demand)
        amounts = demand.amounts if demand and job.owner else job.min_resources
        rivals = self._rivals(pool, must_wait)
        admission = Admission(
            job, job.queue, amounts, now, nodes, rivals, must_wait, declares_unseen_pods
        )
        vote = session.admit(admission)
        if not vote.admit and vote.holds and declares_unseen_pods:
            admission.yielding = self._yielding(job, demand, now)
            if admission.yielding:
                admission.must_wait, admission.rivals = True, self._rivals(pool, must_wait=True)
                return session.admit(admission)
        return vote

    def vote_impossible(self, job: Job, now: float) -> Vote:
        """A job that no node can take is charged to no one, so it is judged as if alone, on a
        cluster of any size. Its pods then tell an autoscaler what to add."""
        if job.admitted or "enqueue" not in self._actions or not job.min_resources:
            return Vote(admit=True)
        assert job.queue is not None
        cluster = self._session.cluster
        everything = {queue: queue.allocated for queue in job.queue.path}
        nodes = cluster.nodes.present
        admission = Admission(
            job, job.queue, job.min_resources, now, nodes, {}, False, yielding=everything
        )
        admission.needs_new_nodes = True
        vote = self._session.admit(admission)
        return self._spares_resource_quotas(job) if vote.admit else vote

    def exceeds_cluster(self, job: Job) -> bool:
        """Whether it declares more than all nodes have together."""
        total = self._session.cluster.nodes.total
        return any(value > total.get(name, 0) for name, value in job.min_resources.items())

    def _spares_resource_quotas(self, job: Job) -> Vote:
        """Pods that no node can take may wait for ever, so together they may have half of a
        ResourceQuota at most, and never the last of it."""
        cluster = self._session.cluster
        limits = list(limits_on(cluster, job))
        wanted = uncreated([job]) if limits else {}
        if not wanted:
            return Vote(admit=True)
        waiting, others = declared(job), promised(cluster, job.namespace)
        for other in self._impossible:
            if other.namespace == job.namespace:
                add(waiting, declared(other))
        for quota, name, hard, used in limits:
            left = hard - used - others.get(name, 0)
            if name in wanted and (2 * waiting[name] > hard or wanted[name] >= left):
                reason = f"its pods would use up {name} in ResourceQuota {quota} while they wait"
                return Vote(False, reason, holds=False)
        return Vote(admit=True)

    def has_backlog(self, demand: Demand) -> bool:
        """Whether admitted jobs wait for the very same nodes."""
        return (
            self._session.pool(demand),
            "backlog",
        ) in self._by_pool and not self.declares_unseen_pods(demand.job, demand)

    @staticmethod
    def declares_unseen_pods(job: Job, demand: Demand | None) -> bool:
        """Whether it declares more than the pods that can be seen, so no dry run can judge it."""
        if demand and job.owner:
            return False
        seen = demand.amounts if demand else {}
        return any(value > seen.get(name, 0) for name, value in job.min_resources.items())

    def charge(self, job: Job, *, possible: bool, blocked: bool, reserved: bool) -> bool:
        """Bring the job's charges up to date. Returns whether that may let another job in."""
        old = self._charges.pop(job, None)
        if old:
            self._count(old, -1)
        was_impossible = job in self._impossible
        self._impossible.discard(job)
        if job.phase == "Inqueue" and job.group and job.expects_pods:
            if not possible or (not job.ready and self.exceeds_cluster(job)):
                self._impossible.add(job)
        charged = job.queue and possible and not job.pods_gone
        counters = self._counters(job, blocked, reserved) if charged else {}
        if counters:
            assert job.queue is not None
            pool = _ANYWHERE
            if "backlog" in counters and job.pending:
                pool = 0
                for tasks in job.pending.values():
                    pool |= self._session.fit.pool(tasks[0])
            self._charges[job] = _Charge(job.queue, pool, counters)
            self._count(self._charges[job], 1)
        before = old.counters if old else {}
        return was_impossible > (job in self._impossible) or any(
            before.get(counter, {}).get(name, 0) > counters.get(counter, {}).get(name, 0)
            for counter in ("declared", "backlog")
            for name in before.get(counter, ())
        )

    def clear(self) -> None:
        for charge in self._charges.values():
            self._count(charge, -1)
        self._charges.clear()

    def _counters(self, job: Job, blocked: bool, reserved: bool) -> dict[QueueCounter, Resources]:
        wanted: Resources = {}
        if not reserved:
            for task_class in job.pending_classes():
                add(wanted, task_class.shape.charge, len(job.pending[task_class]))
        counters: dict[QueueCounter, Resources] = {"wanted": wanted}
        placed = job.states[State.PLACED]
        if placed and job.min_resources != job.allocated:
            counters["elastic"] = _beyond(job.allocated, job.min_resources)
        declares = job.phase == "Inqueue" or (
            job.admitted and placed >= max(job.spec.min_member, 1)
        )
        if declares and job.expects_pods and not self.exceeds_cluster(job):
            outstanding = _beyond(job.min_resources, job.allocated)
            if job.states[State.GATED]:
                for task in job.tasks.values():
                    if task.state is State.GATED:
                        add(outstanding, task.shape.request, -1)
                outstanding = _beyond(outstanding, {})
            # A gang that has lost a pod for good must not keep out jobs that could start.
            stuck = not placed and (blocked or job.states[State.FAILED])
            if stuck:
                counters["backlog"] = outstanding
            elif not job.owner:
                # Pods that are here will be placed or turned away in this very cycle.
                for task_class, tasks in job.pending.items():
                    add(outstanding, task_class.shape.request, -len(tasks))
                counters["declared"] = _beyond(outstanding, {})
        return {counter: amounts for counter, amounts in counters.items() if amounts}

    def _count(self, charge: _Charge, sign: int) -> None:
        for counter, amounts in charge.counters.items():
            charge.queue.count(counter, amounts, sign)
            if counter in ("declared", "backlog"):
                total = self._by_pool.setdefault((charge.pool, counter), {})
                add(total, amounts, sign)
                if not any(total.values()):
                    del self._by_pool[charge.pool, counter]

    def _rivals(self, pool: int, must_wait: bool) -> Resources:
        rivals: Resources = {}
        for (other, counter), amounts in self._by_pool.items():
            if (must_wait or counter == "declared") and other & pool:
                add(rivals, amounts)
        return rivals

    def _yielding(self, job: Job, demand: Demand | None, now: float) -> dict[Queue, Resources]:
        """What an opaque group may count as free: it can evict or hold only once it has pods."""
        assert job.queue is not None
        policy, queues = self._session.policy, self._session.cluster.queues
        if policy.config.holds and now >= job.created + policy.waiting_time(job):
            return {queue: queue.allocated for queue in job.queue.path}
        yielding: dict[Queue, Resources] = {}

        def count(queue: Queue, amounts: Resources) -> None:
            for each in queue.path:
                add(yielding.setdefault(each, {}), amounts)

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
        return yielding


def _beyond(amounts: Resources, base: Resources) -> Resources:
    return {name: n - base.get(name, 0) for name, n in amounts.items() if n > base.get(name, 0)}
