"""The queueing hints for a job that found nobody to evict."""

from dataclasses import dataclass

from lahar.api.quantity import Resources, add
from lahar.cluster.events import ClusterEvent, EventBatch
from lahar.cluster.model.job import Job
from lahar.cluster.model.queues import Queue
from lahar.cluster.model.task import NOWHERE, PLACED, SUCCEEDED, Task
from lahar.scheduler.framework.hints import Hint
from lahar.scheduler.search.demand import Demand
from lahar.scheduler.search.session import Session
from lahar.scheduler.search.victim_rules import VictimRules


@dataclass(frozen=True)
class QueueUseFalls(Hint):
    """Shares change, or a pod leaves the branch of the tree that a queue is in."""

    branch: Queue
    events = (ClusterEvent.POD_LEFT, ClusterEvent.SHARES_CHANGED)

    @staticmethod
    def of(queue: Queue) -> "QueueUseFalls":
        return QueueUseFalls(queue.path[-2:][0])

    def may_help(self, batch: EventBatch) -> bool:
        queues = (each.job.queue for each in batch.freed if each.job)
        return batch.shares_changed or any(
            each is None or self.branch in each.path for each in queues
        )


@dataclass(frozen=True)
class CandidatesAppear(Hint):
    """Some running pod could be a victim, where none could before."""

    rules: VictimRules
    queue: Queue
    priority: int
    events = (ClusterEvent.POD_PLACED, ClusterEvent.SHARES_CHANGED)

    @staticmethod
    def of(rules: VictimRules, demand: Demand) -> "CandidatesAppear":
        if rules.reclaim:  # one hint serves all queues
            return CandidatesAppear(rules, demand.queue.path[-1], 0)
        return CandidatesAppear(rules, demand.queue, demand.job.priority)

    def may_help(self, batch: EventBatch) -> bool:
        return self.rules.has_candidates(self.queue, self.priority)


@dataclass(frozen=True)
class VictimsChange(Hint):
    """After a failed search: a pod comes or goes that could change what evicting would free."""

    rules: VictimRules
    queue: Queue
    priority: int
    pool: int
    most_on_a_node: tuple[tuple[str, int], ...]
    """The most of each resource that the gang could take on one node."""
    events = (ClusterEvent.POD_LEFT, ClusterEvent.POD_PLACED, ClusterEvent.SHARES_CHANGED)

    @staticmethod
    def of(session: Session, rules: VictimRules, demand: Demand) -> "VictimsChange":
        most: Resources = {}
        for pods in demand.pod_sets:
            slots = session.fit.slots(pods[0], session.cluster.nodes.allocatable).max()
            add(most, pods[0].shape.footprint, min(int(slots), len(pods)))
        pool, priority = session.pool(demand), demand.job.priority
        return VictimsChange(rules, demand.queue, priority, pool, tuple(most.items()))

    def may_help(self, batch: EventBatch) -> bool:
        if batch.shares_changed and self.rules.reclaim:
            return True
        freed: dict[int, Resources] = {}
        for each in batch.freed:
            if each.job and each.job.ready and not each.job.whole and self._runs_in_pool(each.job):
                return True  # the gang plugin protects no pod of a broken gang
            add(freed.setdefault(each.row, {}), each.amounts)
        return any(
            self._was_scarce(row, amounts, amounts) for row, amounts in freed.items()
        ) or any(map(self._adds_victims, batch.placed))

    def _adds_victims(self, task: Task) -> bool:
        job, rules = task.job, self.rules
        if job is None or task.row == NOWHERE:
            return False
        if rules.reclaim:
            return job.queue is not self.queue and rules.may_reclaim_from(job.queue)
        if job.queue is not self.queue or (rules.by_priority and job.priority > self.priority):
            return False
        # The new pod may put its job above its minimum, or raise the job's drf share.
        if job.states[PLACED] > 1 or job.states[SUCCEEDED]:
            return self._runs_in_pool(job)
        return self._was_scarce(task.row, task.shape.footprint, {})

    def _runs_in_pool(self, job: Job) -> bool:
        return any(self.pool >> task.row & 1 for task in job.placed())

    def _was_scarce(self, row: int, resources: Resources, freed: Resources) -> bool:
        """Whether the gang could want more of any of `resources` than the node had free."""
        free_on = self.rules.cluster.nodes.free_on
        return bool(self.pool >> row & 1) and any(
            name in resources and free_on(row, name) - freed.get(name, 0) < most
            for name, most in self.most_on_a_node
        )
