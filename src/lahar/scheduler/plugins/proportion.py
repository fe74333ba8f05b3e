"""Splits the cluster between the queues that want it, by weight."""

from collections.abc import Mapping

from lahar.api.quantity import PODS, Resources
from lahar.cluster.model.job import Job
from lahar.cluster.model.queues import Queue
from lahar.cluster.model.task import Task
from lahar.scheduler.framework.arguments import Arguments
from lahar.scheduler.framework.hooks import Shortfall, VictimSearch
from lahar.scheduler.rules.queue_limits import TOLERANCE, QueuePlugin


class Proportion(QueuePlugin):
    has_soft_limits = True

    def configure(self, arguments: Arguments) -> None:
        self._epoch_seen = -1
        self._seen: dict[Queue, tuple[int, Resources]] = {}
        """Each queue's demand, and its revision at the time."""
        self._wants: dict[str, dict[Queue, int]] = {}
        self._totals: dict[str, int] = {}
        self._shares: dict[str, Mapping[Queue, float]] = {}
        self._contended: dict[str, dict[Queue, float]] = {}
        """The shares that limit a queue: it wants more, and another queue wants some too."""

    def refresh(self, now: float) -> bool:
        queues, changed = self.cluster.queues, dict[str, None]()
        if self._epoch_seen != queues.epoch + self.cluster.nodes.epoch:
            self._epoch_seen = queues.epoch + self.cluster.nodes.epoch
            changed = dict.fromkeys(self._wants)
            self._seen, self._wants = {}, {name: {} for name in changed}
        for queue in queues.root.children:
            revision, before = self._seen.get(queue, (-1, {}))
            if revision == queue.revision:
                continue
            demand = _demand(queue)
            self._seen[queue] = (queue.revision, demand)
            # A job that is nominated or placed only moves its request between counters.
            for name in demand | before if demand != before else ():
                if demand.get(name) != before.get(name):
                    changed[name] = None
                    wants = self._wants.setdefault(name, {})
                    wants.pop(queue, None)
                    if name in demand:
                        wants[queue] = min(demand[name], queue.capability.get(name) or demand[name])
        for name in self._wants:
            total = self.cluster.usable.total(name)
            if self._totals.get(name) != total:
                self._totals[name], changed[name] = total, None
        return bool(changed) and sum(map(self._share_out, changed)) > 0

    def _share_out(self, name: str) -> bool:
        """Recompute the shares of one resource. Returns whether a limiting share changed."""
        wants, total = self._wants[name], self._totals[name]
        before = self._contended.pop(name, {})
        if name not in self.guaranteed and sum(wants.values()) <= total:
            self._shares[name] = wants
            return bool(before)
        absent = (queue for queue in self.cluster.queues.root.children if queue not in wants)
        total -= sum(queue.guarantee.get(name, 0) for queue in absent)
        shares = self._shares[name] = _split(max(total, 0), wants, name)
        self._contended[name] = {
            queue: share
            for queue, share in shares.items()
            if len(wants) > 1 and share < wants[queue] - TOLERANCE
        }
        return self._contended[name] != before

    def deserved(self, queue: Queue) -> dict[str, float]:
        return {name: shares[queue] for name, shares in self._shares.items() if queue in shares}

    def share(self, queue: Queue) -> float:
        largest = 0.0
        for name, shares in self._shares.items():
            if (deserved := shares.get(queue)) and (
                share := queue.usage(name) / deserved
            ) > largest:
                largest = share
        return largest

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

    def reclaimable(self, search: VictimSearch, victim: Task) -> bool:
        queue = victim.job.queue if victim.job else None
        return queue is not None and any(
            name in victim.charge and queue.usage(name) > share + TOLERANCE
            for name, share in self.deserved(queue).items()
        )

    def _beyond_share(self, queue: Queue, amounts: Resources, held: Resources) -> Shortfall | None:
        for name, shares in self._contended.items():
            if not amounts.get(name) or queue not in shares:
                continue
            share, taken = shares[queue], queue.usage(name) + held.get(name, 0)
            if taken + amounts[name] > share + TOLERANCE:
                return Shortfall(queue, name, share, taken, amounts[name], "fair share", soft=True)
        return None


def _demand(queue: Queue) -> Resources:
    demand: Resources = {}
    for counter in (queue.allocated, queue.wanted, queue.reserved, queue.pipelined, queue.declared):
        for name, n in counter.items():
            if n and name != PODS:
                demand[name] = demand.get(name, 0) + n
    for name, n in queue.in_reservation.items():
        if n and (left := demand.pop(name, 0) - n) > 0:
            demand[name] = left
    return demand


def _split(total: int, wants: dict[Queue, int], name: str) -> dict[Queue, float]:
    """Weighted max-min fairness: raise a common level, at which a queue gets its weight times
    the level, but no less than its guarantee and no more than it wants."""
    floors = {queue: queue.guarantee.get(name, 0) for queue in wants}
    tops = {queue: max(wants[queue], floors[queue]) for queue in wants}
    if sum(tops.values()) <= total:
        return dict(tops)
    weights = {queue: max(queue.spec.weight, 1) for queue in wants}
    breakpoints = sorted(
        (bound[queue] / weight, sign * weight)
        for bound, sign in ((floors, 1), (tops, -1))
        for queue, weight in weights.items()
    )
    level, rising, left = 0.0, 0, max(total - sum(floors.values()), 0.0)
    for at, change in breakpoints:
        if rising > 0 and (at - level) * rising >= left:
            level += left / rising
            break
        left -= (at - level) * rising
        level, rising = at, rising + change
    return {q: min(max(level * weights[q], floors[q]), tops[q]) for q in wants}


PLUGIN = Proportion
