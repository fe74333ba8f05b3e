"""The pieces that every action works with."""

from lahar.cluster.arrays import Mask
from lahar.cluster.job import Job
from lahar.cluster.state import Cluster
from lahar.cluster.task import Task
from lahar.cluster.transaction import Transaction
from lahar.scheduler.demand import Demand, Selector
from lahar.scheduler.fit import Fit
from lahar.scheduler.meter import Meter
from lahar.scheduler.offers import Candidates
from lahar.scheduler.placement import Placer
from lahar.scheduler.plugin import Admission, Shortfall, Vote
from lahar.scheduler.policy import Policy
from lahar.scheduler.room import Plan, RoomSearch
from lahar.scheduler.verdict import Verdict


class Session:
    """The cluster under one configuration."""

    def __init__(self, cluster: Cluster, policy: Policy, meter: Meter | None = None) -> None:
        self.meter = meter or Meter()
        self.cluster = cluster
        self.policy = policy
        self.txn = Transaction(cluster)
        self.fit = Fit(cluster, policy)
        self.placer = Placer(cluster, policy, self.fit, self.txn)
        self.selector = Selector(policy, self.fit)

    def refresh(self, now: float) -> bool:
        """Get the plugins ready for a cycle. Returns whether queues' shares changed."""
        changed, meter = False, self.meter
        self.policy.label_quota.refresh()
        self.policy.disrupted_nodes.now = now
        for entry in self.policy.refreshing:
            with meter.timing(meter.plugins, entry.config.name):
                changed |= entry.plugin.refresh(now)
        return changed

    def admit(self, admission: Admission) -> Vote:
        with self.meter.timing(self.meter.actions, "enqueue"):
            return self.policy.admit(admission)

    def demands(self, job: Job) -> list[Demand]:
        return self.selector.demands(job, self._room_for)

    def _room_for(self, task: Task) -> int:
        slots = self.fit.slots(task, self.cluster.nodes.free)
        for rejection in self.fit.conflicts(task):
            # Another member of its gang may be what it must sit beside.
            if rejection.verdict is Verdict.BUSY:
                slots *= ~rejection.nodes
        return int(slots.sum())

    def pool(self, demand: Demand) -> int:
        """The nodes that any of its pods can use, as a set of bits."""
        pool = 0
        for run in demand.runs:
            pool |= self.fit.pool(run[0])
        return pool

    def could_ever_start(self, demand: Demand) -> bool:
        return (
            self.placer.could_ever_fit(demand)
            and not self.over_capability(demand)
            and not self.barred(demand)
        )

    def barred(self, demand: Demand) -> bool:
        """Whether some member's volumes or affinity rule out every node, whoever leaves."""
        for task in (run[0] for run in demand.runs):
            # With pod affinity, a `never` may only mean that another member must be placed first.
            rules = task.shape.pod_rules
            if len(demand.runs) == 1 if rules and rules.beside else task.shape.volume_claims:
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

    def over_label_quota(self, demand: Demand, *, empty: bool = False) -> Shortfall | None:
        return self.policy.label_quota.shortfall(demand.runs, self.fit.possible, empty=empty)

    def find_room(
        self, demand: Demand, candidates: Candidates, within: Mask | None = None
    ) -> Plan | None:
        parts = (self.cluster, self.policy, self.fit, self.placer, self.txn)
        return RoomSearch(*parts, demand, candidates, within).find()
