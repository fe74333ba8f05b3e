"""The cluster at a glance, as plain data for the live page. Every list in it is capped."""

import heapq
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

from lahar.api.quantity import CPU, is_gpu
from lahar.api.writes import Evict
from lahar.cluster.model.job import Job
from lahar.cluster.model.queues import Queue
from lahar.cluster.model.task import NOWHERE
from lahar.cluster.state import Cluster
from lahar.scheduler.cycle.loop import Cycle
from lahar.scheduler.queueing.equivalence import EquivalenceClass
from lahar.scheduler.views.diagnosis import Diagnoses
from lahar.scheduler.views.estimate import Estimate
from lahar.scheduler.views.forecast import Forecast
from lahar.scheduler.views.occupancy import Occupancy, occupancy

MOST_QUEUES = 200
MOST_WAITING = 100
MOST_EVICTIONS = 30
_NODES_NAMED = 4


class QueueRow(NamedTuple):
    """Amounts are GPUs, or CPUs in a cluster that has none, and include descendants."""

    name: str
    depth: int
    state: str
    used: float
    deserved: float | None
    guarantee: float | None
    capability: float | None
    waiting: int


class WaitingRow(NamedTuple):
    job: str
    queue: str
    priority: int
    since: float
    cause: str
    reason: str | None
    """None if there was no time to work it out."""
    estimate: Estimate | None


@dataclass(frozen=True, slots=True)
class Eviction:
    """Pods of one job that went for one cause."""

    time: float
    job: str
    cause: str
    pods: int = 0
    nodes: tuple[str, ...] = ()
    """The first few."""


class Overview(NamedTuple):
    now: float
    queues: list[QueueRow]
    """Parents before their children."""
    queue_count: int
    waiting: list[WaitingRow]
    waiting_count: int
    occupancy: Occupancy
    evictions: list[Eviction]


class Evictions:
    """The latest evictions that this process made, newest first."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.recent: deque[Eviction] = deque(maxlen=MOST_EVICTIONS)

    def note(self, write: Evict, now: float) -> None:
        task = self._cluster.tasks.get(write.target.key)
        job = task.job.name if task and task.job else write.target.key
        entry = Eviction(now, job, write.message)
        for earlier in self.recent:
            if (earlier.job, earlier.cause) == (job, write.message) and now - earlier.time < 10:
                self.recent.remove(entry := earlier)
                break
        nodes = entry.nodes
        if task and task.row != NOWHERE:
            nodes = tuple(dict.fromkeys((*nodes, self._cluster.nodes.names[task.row])))
        self.recent.appendleft(replace(entry, pods=entry.pods + 1, nodes=nodes[:_NODES_NAMED]))


def overview(
    cycle: Cycle, forecast: Forecast, evictions: Evictions, now: float, has_time: Callable[[], bool]
) -> Overview:
    """Reasons are costly, so they are worked out only while `has_time`."""
    cluster = cycle.session.cluster
    nodes = occupancy(cluster, cycle.session.policy)
    waiting: Counter[Queue] = Counter()
    for equivalents in cycle.pending.classes.values():
        for queue in equivalents.queue.path:
            waiting[queue] += len(equivalents.jobs)
    return Overview(
        now,
        list(islice(_queues(cycle, waiting, nodes.gpus), MOST_QUEUES)),
        len(cluster.queues.by_name),
        list(_waiting(cycle, forecast, now, has_time)),
        len(cycle.pending.places),
        nodes,
        list(evictions.recent),
    )


def _queues(cycle: Cycle, waiting: Counter[Queue], gpus: bool) -> Iterator[QueueRow]:
    shares = next(iter(cycle.session.policy.shares), None)

    def measure(amounts: Mapping[str, float]) -> float | None:
        if not gpus:
            return amounts.get(CPU, 0) / 1000 or None
        named = [n for name, n in amounts.items() if is_gpu(name)]
        return sum(named) if named else None

    stack = [cycle.session.cluster.queues.root]
    while stack:
        queue = stack.pop()
        # Idle queues come last, so they are the ones that the cap leaves out.
        stack += sorted(
            queue.children,
            key=lambda each: (not (waiting[each] or any(each.allocated.values())), each.name),
            reverse=True,
        )
        missing = "Missing" if queue.path[1:] else "Open"
        yield QueueRow(
            name=queue.name,
            depth=len(queue.path) - 1,
            state=(queue.object.status.state or "Open") if queue.object else missing,
            used=measure(queue.allocated) or 0,
            deserved=measure(shares.deserved(queue)) if shares else None,
            guarantee=measure(queue.guarantee) if shares else None,
            capability=measure(queue.capability) if shares else None,
            waiting=waiting[queue],
        )


def _waiting(
    cycle: Cycle, forecast: Forecast, now: float, has_time: Callable[[], bool]
) -> Iterator[WaitingRow]:
    diagnoses = Diagnoses(cycle, forecast, now)
    for job, equivalents in _first_pending(cycle):
        diagnosis = diagnoses.of(job) if has_time() else None
        yield WaitingRow(
            job=job.name,
            queue=equivalents.queue.name,
            priority=job.priority,
            since=job.created,
            cause=equivalents.reason.cause.value if equivalents.reason else "new",
            reason=diagnosis.reason if diagnosis else None,
            estimate=forecast.estimate_of(job, now),
        )


def _first_pending(cycle: Cycle) -> list[tuple[Job, EquivalenceClass]]:
    """The head of the pending queue: jobs in the order of their attempts, if none started."""
    pending = cycle.pending
    heads = (equivalents.jobs[0] for equivalents in pending.classes.values())
    classes = (
        pending.places[job][0] for job in heapq.nsmallest(MOST_WAITING, heads, pending.position)
    )
    jobs = [job for equivalents in classes for job in equivalents.jobs[:MOST_WAITING]]
    first = heapq.nsmallest(MOST_WAITING, jobs, pending.position)
    return [(job, pending.places[job][0]) for job in first]
