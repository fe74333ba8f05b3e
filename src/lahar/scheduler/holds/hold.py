"""One job's hold: where it will go, whom it waits for, and what it claims meanwhile."""

from dataclasses import dataclass, field

from lahar.api.quantity import Resources, add
from lahar.cluster.model.job import Job
from lahar.cluster.model.task import FOREVER, Assignment, State, Task
from lahar.cluster.nodes.table import NodeTable
from lahar.cluster.state import Claim
from lahar.scheduler.search.demand import Demand


@dataclass(slots=True, eq=False)
class Hold:
    demand: Demand
    assignments: list[Assignment]
    awaited: dict[Task, tuple[int, float]]
    """The pods that must end first, with their rows and expected ends."""
    start: float
    keeps_quota: bool
    entitled: bool
    """It will be within its queue's share."""
    rows: set[int]
    version: int
    behind: set[Job | None]
    """Jobs that must start and end before it."""
    claims: list[Claim] = field(default_factory=list)
    quota: Resources = field(default_factory=dict)

    @property
    def job(self) -> Job:
        return self.demand.job

    def stake_out(self, nodes: NodeTable) -> None:
        """Claim what it needs, less what awaited pods will hand over in known time.

        Where the wait is open-ended it claims all, so that it starts as soon as any pods end.
        But where it needs a node's whole supply of something, every user of that must end anyway,
        and will hand over its other resources.
        """
        needed: dict[int, Resources] = {}
        for assignment in self.assignments:
            add(needed.setdefault(assignment.row, {}), assignment.task.shape.footprint)
        whole = {
            row: {name for name, n in amounts.items() if n >= nodes.allocatable[name][row]}
            for row, amounts in needed.items()
        }
        coming: dict[int, Resources] = {}
        self.quota = dict(self.demand.quota) if self.keeps_quota else {}
        for task, (row, end) in self.awaited.items():
            size, staying = task.shape.footprint, task.state is not State.LEAVING
            if staying and end < FOREVER:
                add(coming.setdefault(row, {}), size)
            elif task.state is State.PLACED and not size.keys().isdisjoint(whole.get(row, ())):
                rest = {name: n for name, n in size.items() if name not in whole[row]}
                add(coming.setdefault(row, {}), rest)
            if self.quota and task.job and task.job.queue is self.demand.queue:
                _take(self.quota, dict(task.charge))
        self.claims = []
        for assignment in self.assignments:
            amounts = dict(assignment.task.shape.footprint)
            _take(amounts, coming.get(assignment.row, {}))
            self.claims.append(Claim(assignment, amounts, "held"))


def _take(wanted: Resources, supply: Resources) -> None:
    for resource in wanted.keys() & supply.keys():
        part = min(wanted[resource], supply[resource])
        wanted[resource] -= part
        supply[resource] -= part
