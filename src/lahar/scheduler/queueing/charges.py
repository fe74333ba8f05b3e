"""What waiting and admitted jobs are charged to their queues, besides their running pods."""

from dataclasses import dataclass

from lahar.api.quantity import Resources, add
from lahar.cluster.model.job import Job
from lahar.cluster.model.queues import Queue, QueueCounter
from lahar.cluster.model.task import FAILED, GATED, PLACED
from lahar.scheduler.binding.nominations import Nomination
from lahar.scheduler.search.session import Session

ANYWHERE = -1
"""All nodes, as a pool: a set of node rows in the bits of an integer."""
_PROMISES: tuple[QueueCounter, ...] = ("declared", "backlog")


@dataclass(slots=True)
class _Charge:
    queue: Queue
    pool: int
    counters: dict[QueueCounter, Resources]


class Charges:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._charges: dict[Job, _Charge] = {}
        self._by_pool: dict[tuple[int, QueueCounter], Resources] = {}
        self.infeasible: set[Job] = set()
        """Admitted jobs that are charged to no one, because no present node can take them."""

    def update(
        self, job: Job, *, feasible: bool, blocked: bool, nomination: Nomination | None
    ) -> None:
        """Recompute the job's charge. `blocked` means that it was attempted and must wait."""
        waits = job.phase == "Inqueue" and job.group and job.expects_pods
        if waits and (not feasible or (not job.ready and self.exceeds_cluster(job))):
            self.infeasible.add(job)
        elif job in self.infeasible:
            self._note_feasible(job)
        new = None
        if job.queue and feasible and not job.pods_gone:
            if counters := self._counters(job, blocked, nomination):
                pool = ANYWHERE
                if "backlog" in counters and job.pending:
                    pool = 0
                    for tasks in job.pending.values():
                        pool |= self._session.fit.pool(tasks[0])
                new = _Charge(job.queue, pool, counters)
        if new != self._charges.get(job):
            self._replace(job, new)

    def remove(self, job: Job) -> None:
        """Charge the job nothing."""
        if job in self.infeasible:
            self._note_feasible(job)
        if job in self._charges:
            self._replace(job, None)

    def promised(self, pool: int, *, with_backlog: bool) -> Resources:
        """What admitted jobs that want some of these nodes have yet to take."""
        promised: Resources = {}
        for (other, counter), amounts in self._by_pool.items():
            if other & pool and (with_backlog or counter == "declared"):
                add(promised, amounts)
        return promised

    def exceeds_cluster(self, job: Job) -> bool:
        """Whether it declares more than all nodes have together."""
        total = self._session.cluster.nodes.total
        return bool(_beyond(job.min_resources, total))

    def clear(self) -> None:
        for charge in self._charges.values():
            self._count(charge, -1)
        self._charges.clear()

    def _note_feasible(self, job: Job) -> None:
        self.infeasible.remove(job)
        self._session.cluster.events.charges_lowered = ANYWHERE

    def _replace(self, job: Job, new: _Charge | None) -> None:
        if old := self._charges.pop(job, None):
            self._count(old, -1)
            if _promises_less(new.counters if new else {}, old.counters):
                self._session.cluster.events.charges_lowered |= old.pool or ANYWHERE
        if new:
            self._charges[job] = new
            self._count(new, 1)

    def _counters(
        self, job: Job, blocked: bool, nomination: Nomination | None
    ) -> dict[QueueCounter, Resources]:
        wanted: Resources = {}
        for each in () if nomination else job.pending_classes():
            add(wanted, each.shape.charge, len(job.pending[each]))
        # Kept room goes when a pod replaces its placeholder. The queue's share must not go too.
        for room in nomination.kept if nomination else ():
            if not self._session.cluster.is_kept(room):
                add(wanted, room.assignment.task.shape.charge)
        counters: dict[QueueCounter, Resources] = {"wanted": wanted} if wanted else {}
        placed = job.states[PLACED]
        if placed and (elastic := _beyond(job.allocated, job.min_resources)):
            counters["elastic"] = elastic
        runs = placed and placed >= job.spec.min_member and job.admitted
        stuck = not placed and (blocked or job.states[FAILED])
        promised = (stuck or not job.owner) and (runs or job.phase == "Inqueue")
        if promised and job.expects_pods and not self.exceeds_cluster(job):
            outstanding = _beyond(job.min_resources, job.allocated)
            for task in job.tasks.values() if job.states[GATED] else ():
                if task.state is GATED:
                    add(outstanding, task.shape.request, -1)
            # Pods that exist are placed or rejected in this cycle, so they are not counted.
            for each, tasks in () if stuck else job.pending.items():
                add(outstanding, each.shape.request, -len(tasks))
            if outstanding := _beyond(outstanding, {}):
                # A gang that has lost a pod for good must not keep out jobs that could start.
                counters["backlog" if stuck else "declared"] = outstanding
        return counters

    def _count(self, charge: _Charge, sign: int) -> None:
        for counter, amounts in charge.counters.items():
            charge.queue.count(counter, amounts, sign)
            if counter in _PROMISES:
                total = self._by_pool.setdefault((charge.pool, counter), {})
                add(total, amounts, sign)
                if not any(total.values()):
                    del self._by_pool[charge.pool, counter]


def _promises_less(new: dict[QueueCounter, Resources], old: dict[QueueCounter, Resources]) -> bool:
    for counter in _PROMISES:
        if counter in old and _beyond(old[counter], new.get(counter, {})):
            return True
    return False


def _beyond(amounts: Resources, base: Resources) -> Resources:
    excess = {}
    for name in amounts:
        if (more := amounts[name] - base.get(name, 0)) > 0:
            excess[name] = more
    return excess
