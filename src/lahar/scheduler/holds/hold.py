"""One job's hold: its planned nodes, the pods that must end first, and the room kept so far."""

from dataclasses import dataclass, field
from typing import NamedTuple

from lahar.api.quantity import Resources, add
from lahar.cluster.kept_room import HeldRoom, KeptRoom
from lahar.cluster.model.job import Job
from lahar.cluster.model.queues import Queue
from lahar.cluster.model.task import FOREVER, Assignment, State, Task
from lahar.cluster.state import Cluster
from lahar.scheduler.search.demand import Demand

_OVERDUE_AFTER = 1.0


class Awaited(NamedTuple):
    """Where a pod runs that must end before a holder starts, and when it will end."""

    row: int
    end: float
    """By its time limit; FOREVER if it has none."""
    expected: float
    """By its prediction if the hold rests on those, and else `end`."""


@dataclass(slots=True, eq=False)
class Hold:
    demand: Demand
    assignments: list[Assignment]
    awaited: dict[Task, Awaited]
    predicts: bool
    """Whether it rests on predicted run times, where there are any."""
    quota_in: Queue | None
    """If it keeps quota, the queue in which any pod's end gives it some."""
    entitled: bool
    """It will be within its queue's share."""
    depends_on_shares: bool
    """Several queues have fair shares, so which jobs must respect it depends on those."""
    version: int
    """Its job's version when the hold was planned."""
    behind: set[Job | None]
    """Jobs that must start and end before it."""
    start: float = FOREVER
    """When the awaited pods' time limits have all run out."""
    expected: float = FOREVER
    """When they are expected to have ended."""
    lends_until: float = -FOREVER
    """Work that will very likely be gone by then may use its room."""
    lapses: float = FOREVER
    """When it gives up on the awaited pods that have no time limit."""
    closes: float = FOREVER
    """After this, a reservation keeps the job off some of its nodes."""
    opens: float = -FOREVER
    """Until then, a reservation keeps the job off some of its nodes."""
    rows: set[int] = field(init=False)
    """The nodes on which it keeps room."""
    nodes: int = field(init=False)
    """`rows` as a set of bits."""
    kept: HeldRoom = field(default_factory=HeldRoom)
    quota: Resources = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.rows = {each.row for each in self.assignments}
        self.nodes = sum(1 << row for row in self.rows)

    @property
    def job(self) -> Job:
        return self.demand.job

    @property
    def queue(self) -> Queue:
        return self.demand.queue

    @property
    def keeps_quota(self) -> bool:
        return self.quota_in is not None

    @property
    def expires(self) -> float:
        """When it is replanned even if no pod ends: an awaited pod is overdue, it lapses, or its
        nodes close."""
        overdue = min(self.start, self.expected) + _OVERDUE_AFTER if self.awaited else FOREVER
        return min(overdue, self.lapses, self.closes + _OVERDUE_AFTER)

    @property
    def loan_terms(self) -> tuple[float, float]:
        """By when a borrower must be gone: by its time limit, and by its prediction."""
        return max(
            self.start if self.start < FOREVER else -FOREVER, self.lends_until
        ), self.lends_until

    def update_start(self, now: float) -> None:
        self.start = max((each.end for each in self.awaited.values()), default=now)
        self.expected = max((each.expected for each in self.awaited.values()), default=now)
        self.start, self.expected = max(self.start, self.opens), max(self.expected, self.opens)

    def wait_until(self, opens: float, reserved: set[int]) -> None:
        """Start no earlier than `opens`, and leave the `reserved` rows to their queues."""
        self.opens = opens
        self.rows -= reserved
        self.nodes = sum(1 << row for row in self.rows)

    def update_kept_room(self, cluster: Cluster) -> None:
        """Recompute the room and quota to keep: what the job needs, less what awaited pods are sure
        to free for it. Those are the pods with an expected end, and the pods that must end anyway
        before the job fits on their node."""
        held = [each for each in self.assignments if each.row in self.rows]
        needed: dict[int, Resources] = {}
        for task, row, _ in held:
            add(needed.setdefault(row, {}), task.shape.footprint)
        spare: dict[int, Resources] = {}
        coming: dict[int, Resources] = {}
        self.quota = dict(self.demand.quota) if self.keeps_quota else {}
        for task, (row, _, end) in self.awaited.items():
            size = task.shape.footprint
            sure = end < FOREVER and task.state is not State.LEAVING
            if not sure and task.state is State.PLACED and row in needed:
                if row not in spare:
                    spare[row] = _spare(cluster, row, needed[row])
                sure = any(size.get(name, 0) > n for name, n in spare[row].items())
            if sure:
                add(coming.setdefault(row, {}), size)
            if self.quota and task.job and task.job.queue and self.quota_in in task.job.queue.path:
                _take(self.quota, dict(task.charge))
        rooms = []
        for each in held:
            amounts = dict(each.task.shape.footprint)
            _take(amounts, coming.get(each.row, {}))
            rooms.append(KeptRoom(each, amounts, "held"))
        self.kept = HeldRoom(rooms)


def _spare(cluster: Cluster, row: int, needed: Resources) -> Resources:
    """What the node has for batch work beside `needed` and its services."""
    spare = {name: int(cluster.nodes.allocatable[name][row]) - n for name, n in needed.items()}
    for task in cluster.tasks_on[row]:
        if task.is_service:
            add(spare, {name: n for name, n in task.shape.footprint.items() if name in spare}, -1)
    return spare


def _take(wanted: Resources, supply: Resources) -> None:
    for resource in wanted.keys() & supply.keys():
        part = min(wanted[resource], supply[resource])
        wanted[resource] -= part
        supply[resource] -= part
