"""Where queues and their accounts stand in the fair share."""

from collections.abc import Iterator

import msgspec

from lahar.api.quantity import MEMORY
from lahar.cluster.model.queues import Queue
from lahar.scheduler.cycle.loop import Cycle
from lahar.scheduler.rules.fairshare_settings import FairShareSettings
from lahar.scheduler.search.demand import Demand


class ShareRow(msgspec.Struct):
    """A queue with its descendants, or one account in a queue."""

    queue: str
    account: str
    depth: int
    resource: str
    share: float
    """Its part among its siblings. A queue's accounts have equal parts."""
    use: float
    """Decayed, in hours times the resource's unit, which for memory is the GiB."""
    part: float
    """Its part of what it and its siblings have used."""
    allocated: float
    factor: float = 0.0
    """Worked out as in Slurm: 1 with no use, 0.5 at its share, and near 0 far above it."""

    def __post_init__(self) -> None:
        self.factor = 2 ** -(self.part / self.share)


def share_rows(cycle: Cycle) -> Iterator[ShareRow]:
    """Each queue, then its accounts, then its children; nothing without the plugin."""
    cluster = cycle.session.cluster
    if (settings := FairShareSettings.of(cycle.session.policy.config)) is None:
        return
    uses = settings.use_by_queue(cluster)
    for queue in cluster.queues.root.subtree():
        if queue is cluster.queues.root or not (queue.children or settings.counts(queue.name)):
            continue
        resource, depth = settings.resource(queue.name), len(queue.path) - 2
        unit = 2**30 if resource == MEMORY else 1000
        use, all_use = uses.get(queue, 0.0), uses.get(queue.path[1], 0.0)
        allocated = settings.amount(queue.name, {resource: queue.usage(resource)})
        figures = (use / unit / 3600, use / all_use if all_use else 0.0, allocated / unit)
        yield ShareRow(queue.name, "", depth, resource, settings.share(queue), *figures)
        waiting = {settings.account(job) for job in queue.jobs if job.pending}
        accounts = sorted(cluster.past_use.queues.get(queue.name, {}).keys() | waiting)
        for account in accounts:
            record = cluster.past_use.of(queue.name, account)
            own = record.at(cluster.now, settings.half_life)
            figures = (own / unit / 3600, own / use if use else 0.0, record.allocated / unit)
            yield ShareRow(queue.name, account, depth + 1, resource, 1 / len(accounts), *figures)


def fair_share_place(cycle: Cycle, demand: Demand) -> list[str]:
    """A line for a job's reason, if others wait that go first because they have used less."""
    session, job = cycle.session, demand.job
    if not session.cluster.past_use.half_life:
        return []
    own = session.policy.standing(job)
    by_queue = cycle.pending.by_priority.get(job.priority, {})
    queues: list[Queue] = [demand.queue] if own.scope else list(by_queue)
    for queue in queues:
        for equivalents in by_queue.get(queue, ()):
            other = equivalents.jobs[0]
            if equivalents.may_hold and session.policy.standing(other).use < own.use:
                whose = "its owner" if queue is demand.queue else f"queue {demand.queue.name}"
                return [f"{whose} has used more lately than others who wait (plugin fairshare)"]
    return []
