"""Enforces capabilities and guarantees on claims whose charge is known only with their devices."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from operator import itemgetter

from lahar.api.devices import MOST_DEVICES
from lahar.api.quantity import Resources
from lahar.cluster.model.inventory import AnyInventory
from lahar.cluster.model.queues import Queue
from lahar.cluster.model.task import Task
from lahar.cluster.state import Cluster
from lahar.scheduler.allocators.devices.requests import ClaimSpec, Request
from lahar.scheduler.allocators.devices.solver import Charge
from lahar.scheduler.framework.hooks import Shortfall
from lahar.scheduler.framework.policy import Policy


def is_charged_later(request: Request) -> bool:
    """Whether the pod may be charged more than its queue was checked for."""
    return any(each.key or each.spec.varies for each in request.claims)


class Quotas:
    def __init__(self, cluster: Cluster, policy: Policy) -> None:
        self._cluster = cluster
        self._policy = policy
        self._epoch, self._has_guarantees = -1, False

    def may_limit(self, queue: Queue) -> bool:
        queues = self._cluster.queues
        if self._epoch != queues.epoch:
            self._epoch = queues.epoch
            self._has_guarantees = any(each.guarantee for each in queues.by_name.values())
        return self._has_guarantees or queue.limited

    def left(
        self, task: Task, specs: Iterable[ClaimSpec], besides: Resources, *, empty: bool = False
    ) -> tuple[Charge, Shortfall | None]:
        """What the claims may still be charged where a limit could bind, and the tightest limit.
        An amount is negative if the charge `besides` them is too much already."""
        most = dict(besides)
        for spec in specs:
            for charge in spec.charges.values():
                for name, amount in charge.items():
                    most[name] = most.get(name, 0) + amount * MOST_DEVICES
        left: list[tuple[int, str, Shortfall | None]] = []
        for name, amount in sorted(most.items()):
            limit = partial(self._limit, task, name, empty)
            if limit(amount):
                room = _most_allowed(limit, amount)
                left.append((room - besides.get(name, 0), name, limit(room + 1)))
        tightest = min(left, key=itemgetter(0))[2] if left else None
        return tuple((name, room) for room, name, _ in left), tightest

    def _limit(self, task: Task, name: str, empty: bool, amount: int) -> Shortfall | None:
        """The hard limit that this much more would break, now or with all queues `empty`."""
        queue, amounts = task.job.queue if task.job else None, {name: amount}
        assert queue is not None
        for each in self._policy.quotas:
            found = each.excess(queue, amounts) if empty else each.shortfall(queue, amounts)
            # On its reserved nodes a pod takes nothing from other queues' guarantees.
            if found and not found.soft:
                if not (found.of_cluster and task in self._cluster.bound_for_reservation):
                    return found
        return None


def _most_allowed(limit: Callable[[int], Shortfall | None], refused: int) -> int:
    allowed = 0
    while refused - allowed > 1:
        middle = (allowed + refused) // 2
        allowed, refused = (allowed, middle) if limit(middle) else (middle, refused)
    return allowed


def describe(limit: Shortfall) -> str:
    whole = "the cluster" if limit.of_cluster else f"queue {limit.queue.name}"
    return f"its devices would take {whole} over its {limit.rule.rstrip(',')}"


def holders(inventory: AnyInventory, top: Queue, _row: int) -> Iterator[Task]:
    """The pods under `top` that have devices."""
    jobs = (job for queue in top.subtree() for job in queue.jobs)
    return (task for job in jobs for task in job.placed() if inventory.grant_in(task.grants))
