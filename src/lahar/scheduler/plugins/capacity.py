"""Each queue has deserved amounts, may borrow up to its capability, and reclaims up to them."""

from lahar.api.quantity import PODS, Resources
from lahar.cluster.model.job import Job
from lahar.cluster.model.queues import Queue
from lahar.cluster.model.task import Task
from lahar.scheduler.framework.arguments import Arguments
from lahar.scheduler.framework.hooks import VictimSearch
from lahar.scheduler.rules.queue_limits import TOLERANCE, QueuePlugin


class Capacity(QueuePlugin):
    def configure(self, arguments: Arguments) -> None:
        self._levels = int(arguments.number("ancestorReclaimLevel", 0)) if self.hierarchy else 0
        self.nests_queues = self.hierarchy
        self._read_at = self._summed_at = -1
        self._deserved: dict[Queue, dict[str, float]] = {}
        self._sums: dict[str, float] = {}
        """What the leaf queues deserve together."""
        self._scales: dict[str, float] = {}
        """For each resource that closed nodes or other schedulers' pods leave too little of, the
        part of its deserved amount that every queue can have."""
        arguments.accept("ancestorReclaimLevel")
        for key in ("DynamicResourceAllocationEnable", "DRAConsumableCapacityEnable"):
            if not arguments.flag(f"capacity.{key}", True):
                arguments.warn(f"capacity.{key}", "a queue's deviceclass keys always count")

    def refresh(self, now: float) -> bool:
        cluster = self.cluster
        if self._summed_at != cluster.queues.epoch:
            self._summed_at, self._sums = cluster.queues.epoch, {}
            for queue in cluster.queues.by_name.values():
                for name, amount in () if queue.children else self.deserved(queue).items():
                    self._sums[name] = self._sums.get(name, 0) + amount
        before, self._scales = self._scales, {}
        for name, deserved in self._sums.items():
            if whole := min(deserved, cluster.nodes.total.get(name, 0)):
                if (usable := cluster.usable.total(name)) < whole:
                    self._scales[name] = usable / whole
        return self._scales != before

    def deserved(self, queue: Queue) -> dict[str, float]:
        if self._read_at != self.cluster.queues.epoch:
            self._read_at, self._deserved = self.cluster.queues.epoch, {}
        if queue not in self._deserved:
            self._deserved[queue] = _deserved(queue)
        return self._deserved[queue]

    def queue_order(self, queue: Queue) -> tuple[float, ...]:
        """Leaves compare by their ancestors where the paths split. One that deserves nothing
        counts as just over its share."""
        levels = reversed(queue.path[:-1])
        return -queue.spec.priority, *(
            self.share(q) if self.deserved(q) else 1 + 1e-9 for q in levels
        )

    def within_share(self, queue: Queue, amounts: Resources) -> bool:
        within = self._within(queue, amounts)
        return bool(within) and all(within.values())

    def may_reclaim(self, job: Job, amounts: Resources) -> bool:
        return bool(self._reclaimable_resources(job, amounts))

    def borrows(self, queue: Queue) -> bool:
        deserved = self._scaled(queue)
        return any(queue.usage(n) > deserved.get(n, 0) for n in queue.allocated if n != PODS)

    def reclaimable(self, search: VictimSearch, victim: Task) -> bool:
        ours, theirs = search.claimant.queue, victim.job.queue if victim.job else None
        if ours is None or theirs is None:
            return False
        request = victim.charge
        if not any(name in request for name in search.amounts):
            return False
        entitled = self._reclaimable_resources(search.claimant, search.amounts, against=theirs)
        if (
            not entitled
            and self._levels
            and self._reclaimable_resources(search.claimant, search.amounts)
        ):
            return False  # it is within only a share that it has in common with the victim
        wholly = self.within_share(ours, search.amounts)
        # Only a claimant within its own scaled share holds others to theirs, or they would swap.
        scaled = self._scales and self._within_scaled(ours, search.amounts, against=theirs)
        for level in theirs.path[: self._levels + 1]:
            if level in ours.path:
                break
            deserved = self._scaled(level) if scaled else self.deserved(level)
            named = [name for name in request if name in deserved]
            # A claimant that borrows one resource reclaims only for those within its share.
            over = [n for n in named if level.usage(n) > deserved[n] and (wholly or n in entitled)]
            if named and not over:
                return False
        return True

    def _scaled(self, queue: Queue) -> dict[str, float]:
        """What the queue deserves of the room that can be used, and at least its guarantee."""
        deserved = dict(self.deserved(queue))
        for name, scale in self._scales.items():
            if name in deserved:
                share = deserved[name] * scale + TOLERANCE
                deserved[name] = max(int(share), queue.guarantee.get(name, 0))
        return deserved

    def _within_scaled(self, queue: Queue, amounts: Resources, against: Queue) -> bool:
        return all(
            level.usage(name) + amounts[name] <= share
            for level in queue.path[: self._levels + 1]
            if level not in against.path
            for name, share in self._scaled(level).items()
            if name in amounts
        )

    def _within(self, queue: Queue, amounts: Resources) -> dict[str, bool]:
        deserved = self.deserved(queue)
        return {
            name: queue.usage(name) + wanted <= deserved[name]
            for name, wanted in amounts.items()
            if name in deserved
        }

    def _reclaimable_resources(
        self, job: Job, amounts: Resources, against: Queue | None = None
    ) -> set[str]:
        """The resources of `amounts` in which the job's queue stays within its share. Ancestors up
        to `ancestorReclaimLevel` count too, unless they are also ancestors of `against`."""
        entitled: set[str] = set()
        for level in job.queue.path[:-1][: self._levels + 1] if job.queue else ():
            if against and level in against.path:
                break
            within = self._within(level, amounts)
            # Two jobs that each borrow the other's share could otherwise evict each other for ever.
            if not job.was_evicted or (level is job.queue and all(within.values())):
                entitled |= {name for name, fits in within.items() if fits}
        return entitled


def _deserved(queue: Queue) -> dict[str, float]:
    deserved: dict[str, float] = {}
    for name in queue.deserved | queue.guarantee:
        wanted = queue.deserved.get(name, 0)
        wanted = min(wanted, queue.capability.get(name) or wanted)
        if name != PODS and (amount := max(wanted, queue.guarantee.get(name, 0))):
            deserved[name] = amount
    return deserved


PLUGIN = Capacity
