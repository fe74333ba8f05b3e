"""Victims that are evicted with all the pods of their jobs, so that no gang is left in part."""

from collections.abc import Collection, Sequence

from lahar.cluster.model.task import PLACED, Task
from lahar.scheduler.framework.hooks import VictimSearch
from lahar.scheduler.search.demand import Demand
from lahar.scheduler.search.node_candidates import Candidates
from lahar.scheduler.search.session import Session
from lahar.scheduler.search.victim_rules import protection


class WholeJobs(Candidates):
    """A job is spared if a plugin protects any of its pods, as `pdb` and `conformance` do."""

    def __init__(self, session: Session, demand: Demand, now: float) -> None:
        super().__init__(session.cluster)
        self._search = VictimSearch(demand.job, demand.tasks, demand.amounts, False, now)
        self._protectors = session.policy.protectors

    def unit(self, task: Task, taken: Collection[Task]) -> Sequence[Task] | None:
        unit = task.job.placed() if task.job else [task]
        self._search.taken = taken
        return None if protection(self._protectors, self._search, unit) else unit

    def may_stay(self, spared: Sequence[Task]) -> bool:
        job = spared[0].job
        return job is None or len(job.placed()) == job.states[PLACED]
