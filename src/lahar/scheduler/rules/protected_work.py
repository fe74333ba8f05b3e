"""Keeps pods that opt out of eviction within their queue's share, where the queue's
`lahar.dev/protected-may-borrow` is false. What a queue borrows can then always be reclaimed."""

from collections.abc import Hashable, Mapping, Sequence

from lahar.api import keys
from lahar.api.quantity import PODS, Resources, add, format_amount
from lahar.cluster.intake.pods import TRUE
from lahar.cluster.model.job import Job
from lahar.cluster.model.queues import Queue
from lahar.cluster.model.task import Task
from lahar.cluster.state import Cluster
from lahar.cluster.tally import Tally
from lahar.scheduler.framework.config import Config
from lahar.scheduler.framework.hints import ANY_POD_LEAVES
from lahar.scheduler.framework.hooks import Exceeded, Limit, Rule
from lahar.scheduler.rules.reserved_nodes import in_own_reservation, reserved_now


class ProtectedWork(Rule, Limit):
    def __init__(self, cluster: Cluster, config: Config) -> None:
        self._cluster = cluster
        self._by_weight = config.plugin("proportion") is not None
        self._has_shares = self._by_weight or config.plugin("capacity") is not None
        self._has_cooldowns = config.plugin("cdp") is not None
        self._tally: Tally[Queue] = Tally(self._keys_of)
        self._counted_for: object = None

    def update(self) -> bool:
        cluster, queues = self._cluster, self._cluster.queues.by_name.values()
        if not self._has_shares or all(queue.rules.protected_may_borrow for queue in queues):
            cluster.remove_tally(self._tally)
            return False
        basis = ([queue.lineage for queue in queues], reserved_now(cluster))
        if self._tally not in cluster.tallies or basis != self._counted_for:
            self._counted_for = basis
            cluster.add_tally(self._tally)
        return True

    def equivalence_key(self, job: Job) -> Hashable:
        if job.queue is None or job.queue.rules.protected_may_borrow:
            return None
        waiting = job.pending.values()
        return tuple(sum(self._is_protected(task, job) for task in tasks) for tasks in waiting)

    def exceeded(self, job: Job, tasks: Sequence[Task], amounts: Resources) -> Exceeded | None:
        queue = job.queue
        if queue is None or queue.rules.protected_may_borrow:
            return None
        wanted: Resources = {}
        for task in tasks:
            if self._is_protected(task, job) and task not in self._cluster.bound_for_reservation:
                add(wanted, task.shape.charge)
        queue = next((q for q in self._levels(queue) if q.deserved or q.guarantee), queue)
        used, shares = self._tally.amounts(queue), self._share(queue, wanted)
        for name, share in shares.items():
            if name in wanted and used.get(name, 0) + wanted[name] > share:
                reason = (
                    f"it opts out of eviction, and queue {queue.name} keeps such work within its "
                    f"share of {format_amount(name, share)} {name} ({keys.PROTECTED_MAY_BORROW})"
                )
                return Exceeded(reason, ANY_POD_LEAVES)
        return None

    def _levels(self, queue: Queue) -> Sequence[Queue]:
        """The queues whose shares it may use. Under `proportion`, each has one of its own."""
        return (queue,) if self._by_weight else queue.lineage

    def _keys_of(self, task: Task, job: Job, row: int) -> Sequence[Queue]:
        if job.queue is None or not self._is_protected(task, job):
            return ()
        return () if in_own_reservation(self._cluster, job.queue, row) else self._levels(job.queue)

    def _share(self, queue: Queue, wanted: Resources) -> Mapping[str, int]:
        """What the queue keeps however much the others want."""
        deserved, guarantee = queue.deserved, queue.guarantee
        stated = {n: max(deserved.get(n, 0), guarantee.get(n, 0)) for n in deserved | guarantee}
        stated.pop(PODS, None)
        if deserved or not self._by_weight:
            return stated or dict.fromkeys(wanted, 0)
        queues = [each for each in self._cluster.queues.root.children if each.object]
        part = max(queue.spec.weight, 1) / sum(max(each.spec.weight, 1) for each in queues)
        total = self._cluster.nodes.total
        return {name: max(int(total.get(name, 0) * part), stated.get(name, 0)) for name in wanted}

    def _is_protected(self, task: Task, job: Job) -> bool:
        marked = job.group.metadata.setting(keys.PREEMPTABLE) if job.group else None
        if not task.preemptable or marked not in (None, *TRUE):
            return True
        return self._has_cooldowns and bool(task.pod.metadata.setting(keys.COOLDOWN_TIME))
