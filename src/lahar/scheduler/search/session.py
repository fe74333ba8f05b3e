"""A session gives actions the cluster, its transaction, the plugins and the searches."""

from collections.abc import Iterator
from contextlib import contextmanager

from lahar.cluster.model.job import Job
from lahar.cluster.model.queues import Queue
from lahar.cluster.model.task import Task
from lahar.cluster.nodes.arrays import Mask
from lahar.cluster.state import Cluster
from lahar.cluster.transaction import Transaction
from lahar.scheduler.framework.config import Config
from lahar.scheduler.framework.hints import Hint
from lahar.scheduler.framework.hooks import Admission, Admit, Exceeded, Rule, Shortfall, Vote
from lahar.scheduler.framework.meter import Meter
from lahar.scheduler.framework.policy import Policy
from lahar.scheduler.framework.verdict import Verdict
from lahar.scheduler.rules.disrupted_nodes import DisruptedNodes
from lahar.scheduler.rules.foreign_nominations import ForeignNominations
from lahar.scheduler.rules.label_quota import LabelAmount, LabelQuota
from lahar.scheduler.rules.label_shares import LabelShares
from lahar.scheduler.rules.min_run_time import MinRunTime
from lahar.scheduler.rules.moved_pods import MovedPods
from lahar.scheduler.rules.per_user import PerUser
from lahar.scheduler.rules.protected_work import ProtectedWork
from lahar.scheduler.rules.queue_entry import QueueEntry
from lahar.scheduler.rules.reserved_nodes import ReservedNodes
from lahar.scheduler.search.demand import Demand, DemandBuilder
from lahar.scheduler.search.fit import Fit
from lahar.scheduler.search.node_candidates import Candidates
from lahar.scheduler.search.placement import Placer
from lahar.scheduler.search.room import Room, RoomSearch

STUCK_AFTER = 60.0
"""Seconds past its grace period after which a terminating pod is no longer counted on."""


class Session:
    """The cluster under one configuration."""

    def __init__(self, cluster: Cluster, config: Config, meter: Meter) -> None:
        self.meter = meter
        self.cluster = cluster
        self._label_quota = LabelQuota(cluster, nodegroups=config.plugin("nodegroup") is not None)
        self._label_shares = LabelShares(cluster)
        self._rules = (
            QueueEntry(cluster),
            PerUser(cluster),
            ProtectedWork(cluster, config),
            MinRunTime(cluster),
            self._label_shares,
            ReservedNodes(cluster),
        )
        self._rules_in_use: set[Rule] = set()
        self.moved_pods = MovedPods(cluster, self._label_quota)
        rules = (self._label_quota, ForeignNominations(cluster), DisruptedNodes(cluster))
        self.policy = policy = Policy(config, cluster, rules)
        self.txn = Transaction(cluster)
        self.fit = Fit(cluster, policy)
        self.placer = Placer(cluster, policy, self.fit, self.txn, meter)
        self.demand_builder = DemandBuilder(policy, self.fit)

    def update_rules(self) -> bool:
        """Call it after nodes, queues or reservations have changed. Returns whether a rule has
        just come into use, so that waiting jobs may belong in other classes."""
        new = [rule for rule in self._rules if rule.update() and rule not in self._rules_in_use]
        for rule in new:
            self._rules_in_use.add(rule)
            self.policy.add_rule(rule)
        return bool(new)

    def exceeded(self, demand: Demand) -> Exceeded | None:
        """The rule of its queue that stops the demand, whatever room there is."""
        for each in self.policy.limits:
            if found := each.exceeded(demand.job, demand.tasks, demand.amounts):
                return found
        return None

    def refresh(self, now: float) -> bool:
        """Get the plugins ready for a cycle. Returns whether queues' shares changed."""
        changed, meter = False, self.meter
        self._label_quota.refresh()
        for allocator in self.policy.allocators:
            allocator.refresh(now)
        for entry in self.policy.refreshing:
            with meter.timing(meter.plugins, entry.config.name):
                changed |= entry.plugin.refresh(now)
        return changed

    def admit(self, admission: Admission) -> tuple[Vote, Admit | None]:
        with self.meter.timing(self.meter.actions, "enqueue"):
            return self.policy.admit(admission)

    def demands(self, job: Job) -> list[Demand]:
        return list(self.iter_demands(job))

    def iter_demands(self, job: Job) -> Iterator[Demand]:
        """The alternative sets of pods that the job could start with, computed lazily."""
        return self.demand_builder.demands(job, self._room_for)

    def _room_for(self, task: Task) -> int:
        slots = self.fit.slots(task, self.cluster.nodes.free)
        for rejection in self.fit.conflicts(task):
            # A `never` may be its affinity to a member of its gang that is not placed yet.
            if rejection.verdict is Verdict.BUSY:
                slots *= ~rejection.nodes
        return int(slots.sum())

    def pool(self, demand: Demand) -> int:
        """The nodes that any of its pods can use, as a set of bits."""
        pool = 0
        for pod_set in demand.pod_sets:
            pool |= self.fit.pool(pod_set[0])
        return pool

    def filter_hints(self, demand: Demand) -> list[Hint]:
        """The changes that could undo the filters' rejections, besides a pod leaving that node."""
        return [hint for pods in demand.pod_sets for hint in self.policy.filter_hints(pods[0])]

    @contextmanager
    def terminating_gone(self, now: float) -> Iterator[None]:
        """A dry run in which the pods that are terminating have gone, unless they are stuck."""
        with self.txn.dry_run():
            for task in list(self.cluster.leaving):
                if now < task.gone_by + STUCK_AFTER:
                    self.txn.remove(task)
            yield

    def could_ever_start(self, demand: Demand) -> bool:
        return (
            self.placer.could_ever_fit(demand)
            and not self.over_capability(demand)
            and not self.filtered_everywhere(demand)
        )

    def filtered_everywhere(self, demand: Demand) -> bool:
        """Whether an allocator or some member's affinity rules out every node, whoever leaves."""
        for task in (pod_set[0] for pod_set in demand.pod_sets):
            # With pod affinity, a `never` may only mean that another member must be placed first.
            rules = task.shape.pod_rules
            if len(demand.pod_sets) == 1 if rules and rules.affinity else task.shape.requests:
                usable = self.fit.possible(task).copy()
                for rejection in self.fit.conflicts(task):
                    if rejection.verdict is Verdict.NEVER:
                        usable &= ~rejection.nodes
                if not usable.any():
                    return True
        return False

    def over_capability(self, demand: Demand) -> Shortfall | None:
        """The hard limit that the demand alone would break, with its queue empty."""
        excesses = (each.excess(demand.queue, demand.amounts) for each in self.policy.quotas)
        return next(filter(None, excesses), None) or self.over_label_quota(demand, empty=True)

    def label_amounts(self, queue: Queue) -> Iterator[LabelAmount]:
        """The queue's own quotas by node label."""
        yield from self._label_quota.amounts_of(queue)
        yield from self._label_shares.amounts_of(queue)

    def over_label_quota(self, demand: Demand, *, empty: bool = False) -> Shortfall | None:
        return self._label_quota.shortfall(demand.pod_sets, self.fit.possible, empty=empty)

    def find_room(
        self, demand: Demand, candidates: Candidates, within: Mask | None = None
    ) -> Room | None:
        parts = (self.cluster, self.policy, self.fit, self.placer, self.txn)
        return RoomSearch(*parts, demand, candidates, within).find()
