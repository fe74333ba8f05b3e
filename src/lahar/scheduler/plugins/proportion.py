"""Splits the cluster between the queues that want it, by weight."""

from lahar.api.quantity import PODS, Resources
from lahar.cluster.job import Job
from lahar.cluster.queues import Queue
from lahar.cluster.task import Task
from lahar.scheduler.arguments import Arguments
from lahar.scheduler.plugin import Eviction, Shortfall
from lahar.scheduler.quota import TOLERANCE, QueuePlugin


class Proportion(QueuePlugin):
    def configure(self, arguments: Arguments) -> None:
        self._deserved: dict[Queue, dict[str, float]] = {}
        self._contended: dict[Queue, dict[str, float]] = {}
        """The shares that bind: of resources that the queue wants more of and must share."""
        self._inputs: object = None

    def refresh(self, now: float) -> bool:
        queues, nodes = self.cluster.queues, self.cluster.nodes
        active = [queue for queue in queues.root.children if queue.jobs]
        demands = [_demand(queue) for queue in active]
        inputs = (queues.epoch, nodes.epoch, active, demands)
        if inputs == self._inputs:
            return False
        self._inputs, before = inputs, self._contended
        self._deserved = {queue: {} for queue in active}
        self._contended = {}
        for name in dict.fromkeys(name for demand in demands for name in demand):
            total = nodes.total.get(name, 0)
            total -= sum(q.guarantee.get(name, 0) for q in queues.root.children if not q.jobs)
            wants = {
                queue: min(demand[name], queue.capability.get(name) or demand[name])
                for queue, demand in zip(active, demands, strict=True)
                if name in demand
            }
            total -= sum(queue.guarantee.get(name, 0) for queue in active if queue not in wants)
            for queue, share in _split(max(total, 0), wants, name).items():
                self._deserved[queue][name] = share
                if len(wants) > 1 and share < wants[queue] - TOLERANCE:
                    self._contended.setdefault(queue, {})[name] = share
        return self._contended != before

    def deserved(self, queue: Queue) -> dict[str, float]:
        return self._deserved.get(queue, {})

    def queue_order(self, queue: Queue) -> tuple[float, ...]:
        return -queue.spec.priority, self.share(queue)

    def shortfall(self, queue: Queue, amounts: Resources) -> Shortfall | None:
        return super().shortfall(queue, amounts) or self._beyond_share(queue, amounts, queue.held)

    def within_share(self, queue: Queue, amounts: Resources) -> bool:
        return self._beyond_share(queue, amounts, {}) is None

    def may_reclaim(self, job: Job, amounts: Resources) -> bool:
        return job.queue is not None and self.within_share(job.queue, amounts)

    def borrows(self, queue: Queue) -> bool:
        return any(queue.usage(name) > n + TOLERANCE for name, n in self.deserved(queue).items())

    def reclaimable(self, eviction: Eviction, victim: Task) -> bool:
        queue = victim.job.queue if victim.job else None
        return queue is not None and any(
            name in victim.shape.request and queue.usage(name) > share + TOLERANCE
            for name, share in self.deserved(queue).items()
        )

    def _beyond_share(self, queue: Queue, amounts: Resources, held: Resources) -> Shortfall | None:
        for name, share in self._contended.get(queue, {}).items():
            taken = queue.usage(name) + held.get(name, 0)
            if amounts.get(name) and taken + amounts[name] > share + TOLERANCE:
                return Shortfall(queue, name, share, taken, amounts[name], "fair share", soft=True)
        return None


def _demand(queue: Queue) -> Resources:
    demand: Resources = {}
    for book in (queue.allocated, queue.wanted, queue.reserved, queue.claimed, queue.declared):
        for name, n in book.items():
            if n and name != PODS:
                demand[name] = demand.get(name, 0) + n
    return demand


def _split(total: int, wants: dict[Queue, int], name: str) -> dict[Queue, float]:
    """Weighted max-min fairness: raise a common level, at which a queue gets its weight times
    the level, but no less than its guarantee and no more than it wants."""
    floors = {queue: queue.guarantee.get(name, 0) for queue in wants}
    tops = {queue: max(wants[queue], floors[queue]) for queue in wants}
    if sum(tops.values()) <= total:
        return dict(tops)
    weights = {queue: max(queue.spec.weight, 1) for queue in wants}
    turns = sorted(
        (bound[queue] / weight, sign * weight)
        for bound, sign in ((floors, 1), (tops, -1))
        for queue, weight in weights.items()
    )
    level, rising, left = 0.0, 0, max(total - sum(floors.values()), 0.0)
    for at, change in turns:
        if rising > 0 and (at - level) * rising >= left:
            level += left / rising
            break
        left -= (at - level) * rising
        level, rising = at, rising + change
    return {q: min(max(level * weights[q], floors[q]), tops[q]) for q in wants}


PLUGIN = Proportion
