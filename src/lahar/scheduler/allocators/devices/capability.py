"""Enforces a queue's capability on claims whose charge is known only once they have devices."""

from collections.abc import Iterable, Iterator

from lahar.api.devices import MOST_DEVICES
from lahar.cluster.model.inventory import AnyInventory
from lahar.cluster.model.queues import Queue
from lahar.cluster.model.task import Task
from lahar.scheduler.allocators.devices.requests import ClaimSpec, Request
from lahar.scheduler.allocators.devices.solver import Charge


def is_charged_later(request: Request) -> bool:
    """Whether the pod may be charged more than its queue was checked for."""
    return any(each.key or each.spec.varies for each in request.claims)


def quota_left(
    queue: Queue, specs: Iterable[ClaimSpec], *, empty: bool = False
) -> tuple[Charge, Queue]:
    """What the claims may still be charged where a capability could bind, and whose that is."""
    most: dict[str, int] = {}
    for spec in specs:
        for charge in spec.charges.values():
            for name, amount in charge.items():
                most[name] = most.get(name, 0) + amount * MOST_DEVICES
    left: dict[str, int] = {}
    limiting = queue
    for level in queue.path:
        for name in most.keys() & level.capability.keys():
            room = max(level.capability[name] - (0 if empty else level.committed(name)), 0)
            if room < left.get(name, most[name]):
                left[name], limiting = room, level
    return tuple(sorted(left.items())), limiting


def holders(inventory: AnyInventory, top: Queue, _row: int) -> Iterator[Task]:
    """The pods under `top` that have devices."""
    jobs = (job for queue in top.subtree() for job in queue.jobs)
    return (task for job in jobs for task in job.placed() if inventory.grant_in(task.grants))
