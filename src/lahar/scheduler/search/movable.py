"""The running pods that may be evicted to gather scattered room, and what each would cost."""

from collections.abc import Callable, Collection, Iterable, Sequence

import numpy as np

from lahar.cluster.model.job import Job
from lahar.cluster.model.queues import Queue
from lahar.cluster.model.shape import Shape
from lahar.cluster.model.task import FOREVER, NOWHERE, PLACED, Task
from lahar.scheduler.framework.hooks import VictimSearch
from lahar.scheduler.search.collateral import Collateral
from lahar.scheduler.search.demand import Demand
from lahar.scheduler.search.node_candidates import Candidates, Price
from lahar.scheduler.search.session import Session
from lahar.scheduler.search.victim_rules import protection
from lahar.scheduler.search.victims import breaks_gang, lost_work


class Movable(Candidates):
    """A pod goes alone if its job can spare it, and else with its whole job."""

    def __init__(
        self,
        session: Session,
        demand: Demand,
        now: float,
        allows: Callable[[Job], bool],
        *,
        must_restart: bool,
    ) -> None:
        """With `must_restart`, only pods that will be made again and could fit elsewhere are
        candidates. Without it, queues' guarantees protect their pods as they do from reclaim."""
        super().__init__(session.cluster)
        self.protected_until = FOREVER
        self._session = session
        self._must_restart = must_restart
        self._search = VictimSearch(demand.job, demand.tasks, demand.amounts, not must_restart, now)
        self._anchors = session.cluster.affinity_targets()
        self._roomy: dict[tuple[Shape, Queue], set[int]] = {}
        self._prices: dict[Task, Price] = {}
        self._candidates: dict[Task, None] = {}
        for queue in session.cluster.queues.by_name.values():
            if queue is demand.queue or queue.spec.reclaimable:
                for job in queue.jobs:
                    if job.ready and job.group and job is not demand.job and allows(job):
                        self._add(job, queue)

    def __bool__(self) -> bool:
        return bool(self._candidates)

    def includes(self, task: Task) -> bool:
        return task in self._candidates

    def exclude(self, tasks: Iterable[Task]) -> None:
        for task in tasks:
            self._candidates.pop(task, None)
        self.tables.clear()

    def price(self, task: Task) -> Price:
        return self._prices[task]

    def in_queue(self, top: Queue) -> Iterable[Task]:
        return (
            task
            for task in self._candidates
            if task.row != NOWHERE and task.job and task.job.queue and top in task.job.queue.path
        )

    def unit(self, task: Task, taken: Collection[Task]) -> Sequence[Task] | None:
        assert task.job is not None
        whole = task in self.lost_with or breaks_gang(task.job, [task])
        unit = task.job.placed() if whole else [task]
        self._search.taken = taken
        allowed = all(each in self._prices for each in unit) and not self._is_protected(unit)
        return unit if allowed else None

    def may_stay(self, spared: Sequence[Task]) -> bool:
        job = spared[0].job
        if job is None or len(job.placed()) == job.states[PLACED]:
            return True
        gone = (t for t in job.tasks.values() if t.state is PLACED and t.row == NOWHERE)
        return job.whole and not any(task in self.lost_with for task in gone)

    def _add(self, job: Job, queue: Queue) -> None:
        placed, now = job.placed(), self._search.now
        self._session.meter.work += len(placed)
        if self._must_restart and not any(self._has_another_node(t, queue) for t in placed):
            return
        collateral = Collateral(self.cluster, job, placed)
        everyone = dict.fromkeys(placed)
        all_work = sum(lost_work(self.cluster, task, now) for task in placed)
        for task in placed:
            if not self._may_go(task, collateral):
                continue
            count, work = 1, lost_work(self.cluster, task, now)
            if len(placed) > 1 and (
                collateral.of(task) or task.subgroup or breaks_gang(job, [task])
            ):
                self.lost_with[task], count, work = everyone, len(placed), all_work
            self._prices[task] = Price((0,), count, count, job.priority, work, -task.order[0])
            if not self._must_restart or self._has_another_node(task, queue):
                self._candidates[task] = None

    def _may_go(self, task: Task, collateral: Collateral) -> bool:
        meta = task.pod.metadata
        if task.eviction_backoff_until > self._search.now:
            self.protected_until = min(self.protected_until, task.eviction_backoff_until)
            return False
        if not task.confirmed or task in self._anchors or meta.uid in self.cluster.owned_pods:
            return False
        if self._must_restart and (meta.controller is None or collateral.ends_job(task)):
            return False
        return not self._is_protected([task])

    def _is_protected(self, tasks: Sequence[Task]) -> bool:
        found = protection(self._session.policy.protectors, self._search, tasks)
        self.protected_until = min(self.protected_until, found.until if found else FOREVER)
        return found is not None

    def _has_another_node(self, task: Task, queue: Queue) -> bool:
        key = (task.shape, queue)
        if key not in self._roomy:
            roomy = self._session.fit.nodes_with_room(task, self.cluster.nodes.free)
            self._roomy[key] = set(np.flatnonzero(roomy)[:2].tolist())
        return bool(self._roomy[key] - {task.row})
