"""What `proportion` and `capacity` share: capabilities, guarantees and admission against them."""

from collections.abc import Callable, Mapping, Sequence

from lahar.api.quantity import Resources, add
from lahar.cluster.model.queues import Queue
from lahar.cluster.model.task import Task
from lahar.scheduler.framework.hooks import (
    Admission,
    Admit,
    Plugin,
    Protect,
    Protection,
    QueueOrder,
    Quota,
    Reclaim,
    Shares,
    Shortfall,
    VictimSearch,
    Vote,
)

TOLERANCE = 1e-6
_ADMITTED = Vote(admit=True)
_Taken = Callable[[Queue, str], int]


def dominant_share(amounts: Mapping[str, float], total: Mapping[str, float]) -> float:
    return max([n / total[name] for name, n in amounts.items() if total.get(name)], default=0.0)


def _nothing(queue: Queue, resource: str) -> int:
    """What is taken on an empty cluster."""
    return 0


def _outside_reservations(queue: Queue, resource: str) -> int:
    return queue.committed(resource) - queue.in_reservation.get(resource, 0)


class QueuePlugin(Plugin, QueueOrder, Admit, Quota, Shares, Reclaim, Protect):
    _epoch = -1
    _guaranteed: frozenset[str] = frozenset()

    @property
    def guaranteed(self) -> frozenset[str]:
        """The resources that some queue is guaranteed."""
        queues = self.cluster.queues
        if self._epoch != queues.epoch:
            self._epoch = queues.epoch
            self._guaranteed = frozenset(
                name for each in queues.by_name.values() for name, n in each.guarantee.items() if n
            )
        return self._guaranteed

    def share(self, queue: Queue) -> float:
        deserved = self.deserved(queue)
        return max([queue.usage(name) / n for name, n in deserved.items() if n], default=0.0)

    def shortfall(self, queue: Queue, amounts: Resources) -> Shortfall | None:
        return self._over_limit(queue, amounts, Queue.committed, _outside_reservations)

    def excess(self, queue: Queue, amounts: Resources) -> Shortfall | None:
        return self._over_limit(queue, amounts, _nothing, _nothing)

    def admit(self, admission: Admission) -> Vote:
        def taken(queue: Queue, resource: str) -> int:
            promised = queue.declared.get(resource, 0)
            if admission.must_wait:
                promised += queue.backlog.get(resource, 0)
            # Pods above their job's minimum, and releasable work, do not count as taken.
            soft = max(
                queue.elastic.get(resource, 0), admission.releasable.get(queue, {}).get(resource, 0)
            )
            return max(queue.usage(resource) - soft, 0) + promised

        shortfall = self._over_limit(admission.queue, admission.amounts, taken, taken)
        queue, total = admission.queue, self.cluster.nodes.total
        unseen = admission.declares_unseen_pods
        # The cluster's size limits a queue's backlog, and groups whose pods do not exist.
        for name, wanted in admission.amounts.items() if unseen or admission.must_wait else ():
            ahead = taken(queue, name) if unseen else queue.backlog.get(name, 0)
            size = total.get(name, 0)
            # With no backlog ahead, its pods are to ask an autoscaler for the rest.
            if not shortfall and ahead + wanted > size and (ahead or unseen):
                shortfall = Shortfall(queue, name, size, ahead, wanted, "size", of_cluster=True)
        if shortfall:
            reason = str(shortfall)
            name, of_cluster = shortfall.resource, shortfall.of_cluster
            return Vote(False, reason, for_nodes=of_cluster, resource=name, shortfall=shortfall)
        return _ADMITTED

    def protects(self, search: VictimSearch, victims: Sequence[Task]) -> Protection | None:
        job = victims[0].job
        if not search.reclaim or job is None or job.queue is None:
            return None
        spared = [each for each in job.queue.path if each.guarantee]
        assert search.claimant.queue is not None
        lost: Resources = {}
        for victim in victims if spared else ():
            add(lost, victim.charge)
        for queue in spared:
            if queue not in search.claimant.queue.path and any(
                # Room that is only kept does not count: it may be for the victim's own gang.
                queue.allocated.get(name, 0) - queue.leaving.get(name, 0) - lost[name] < floor
                for name, floor in queue.guarantee.items()
                if name in lost
            ):
                return Protection(f"queue {queue.name} would fall below its guarantee")
        return None

    def _over_limit(
        self, queue: Queue, amounts: Resources, taken: _Taken, of_guarantees: _Taken
    ) -> Shortfall | None:
        for level in queue.path:
            for name, limit in level.capability.items():
                # As in Volcano, a zero for CPU or memory means no limit.
                if amounts.get(name) and (limit or name not in ("cpu", "memory")):
                    if taken(level, name) + amounts[name] > limit:
                        return Shortfall(
                            level, name, limit, taken(level, name), amounts[name], "capability"
                        )
        for name, wanted in amounts.items() if self.guaranteed else ():
            if name in self._guaranteed:
                if found := self._guarantees(queue, name, wanted, of_guarantees):
                    return found
        return None

    def _guarantees(self, queue: Queue, name: str, wanted: int, taken: _Taken) -> Shortfall | None:
        """The shortfall if `wanted` would leave too little for other queues' unused guarantees."""

        def unused(each: Queue, more: int) -> int:
            below = 0
            for child in each.children:
                below += unused(child, more)
            if not (guarantee := each.guarantee.get(name)):
                return below
            return max(guarantee - taken(each, name) - (more if each in queue.path else 0), below)

        root = self.cluster.queues.root
        for level in queue.path:
            limit = level.capability.get(name, 0)
            if level is root:
                empty = taken is _nothing
                size = (
                    self.cluster.nodes.total.get(name, 0)
                    if empty
                    else self.cluster.usable.total(name)
                )
                limit = min(size, limit or size)
            elif not limit:
                continue
            after = sum(unused(child, wanted) for child in level.children)
            if not after or taken(level, name) + wanted + after <= limit:
                continue
            if wanted > sum(unused(child, 0) for child in level.children) - after:
                # It goes beyond its own guarantee.
                by_unused = sorted(level.children, key=lambda each: -unused(each, wanted))
                others = (
                    " and others" if len(by_unused) > 1 and unused(by_unused[1], wanted) else ""
                )
                left, of_cluster = max(limit - after, 0), limit != level.capability.get(name)
                whole = "size" if of_cluster else "capability"
                rule = f"{whole}, less what is guaranteed to queue {by_unused[0].name}{others},"
                return Shortfall(
                    level, name, left, taken(level, name), wanted, rule, of_cluster=of_cluster
                )
        return None
