"""Who may be evicted for whom, by each evicting action."""

from collections.abc import Iterable, Sequence

from lahar.api import keys
from lahar.api.core import PriorityClass
from lahar.api.quantity import PODS
from lahar.cluster.intake.pods import TRUE
from lahar.cluster.model.queues import Queue
from lahar.cluster.model.task import Task
from lahar.cluster.state import Cluster
from lahar.scheduler.framework.hooks import (
    KeepsGangs,
    Preempt,
    Protect,
    Protection,
    Reclaim,
    Shares,
    VictimSearch,
)
from lahar.scheduler.framework.policy import Policy
from lahar.scheduler.search.demand import Demand


class VictimRules:
    """How the tiers combine for one action.

    Protection is final, and reclaim always checks shares. Otherwise a pod may go if all the
    plugins of some tier agree. `gang` limits that to spare pods; a later tier can overrule it, but
    then the gang goes whole.
    """

    def __init__(self, policy: Policy, cluster: Cluster, action: str) -> None:
        self.cluster = cluster
        self.action = action
        self.reclaim = action.endswith("reclaim")
        self.by_gang = action.startswith("gang")
        self.switch = "Reclaimable" if self.reclaim else "Preemptable"
        switch = "" if self.by_gang else self.switch
        self._policy = policy
        self._reclaiming_shares = policy.named(Shares, "Preemptive") if self.reclaim else []
        self._shares_of_nodes = policy.shares_of_nodes if self.reclaim else []
        self._protectors = policy.having(Protect, switch)
        if self.reclaim:
            self._choosers = [(e, p.reclaimable) for e, p in policy.named(Reclaim, switch)]
        else:
            self._choosers = [
                (entry, plugin.preemptable)
                for entry, plugin in policy.named(Preempt, switch)
                if not self.by_gang or plugin.by_priority
            ]
        gangs = () if self.by_gang else policy.named(KeepsGangs, switch)
        self._gang_tier = next((entry.tier for entry, _ in gangs), None)
        by_priority = [
            isinstance(e.plugin, Preempt) and e.plugin.by_priority for e, _ in self._choosers
        ]
        self.keeps_gangs = self.by_gang or self._gang_tier is not None
        self._tiers: dict[int, list[int]] = {} if self._gang_tier is None else {self._gang_tier: []}
        for index, (entry, _) in enumerate(self._choosers):
            self._tiers.setdefault(entry.tier, []).append(index)
        self._overruling = [
            members
            for tier, members in self._tiers.items()
            if self._gang_tier is not None
            and tier > self._gang_tier
            and not all(by_priority[index] for index in members)
        ]
        self.may_break = bool(self._overruling) or (
            self.by_gang and policy.config.breaks_gangs.get(action, True)
        )
        self.by_priority = (
            not self.reclaim
            and (self.by_gang or by_priority == [True])
            and all(self._tiers.values())
        )
        """Only a job of lower priority can be a victim."""

    def bars_claimant(self, demand: Demand) -> str | None:
        """Why this action evicts nobody for the demand, whatever else runs, if so."""
        job, policy = demand.job, self._policy
        if never_preempts(self.cluster, demand):
            return "its preemptionPolicy is Never"
        if not policy.starving(job):
            if policy.started(job):
                return "the job has its minimum, and extra pods evict nobody"
            return "neither the gang nor the priority plugin has enableJobStarving on"
        if not self._tiers and not self.by_gang:
            return f"no plugin that chooses victims has enable{self.switch} on"
        return None

    def beyond_share(self, demand: Demand) -> str | None:
        """Why the demand's queue may not reclaim, if it would exceed its share; else None."""
        if any(each.entitles(demand.queue, demand.amounts) for each in self._shares_of_nodes):
            return None
        for entry, shares in self._reclaiming_shares:
            if not shares.may_reclaim(demand.job, demand.amounts):
                return f"queue {demand.queue.name} would exceed its share ({entry.config.name})"
        return None

    def has_candidates(self, queue: Queue, priority: int | None) -> bool:
        """False only if no running pod could be a victim of a job in `queue`. `priority` is that
        job's, or None if its own pods could be victims too."""
        if self.reclaim:
            others = (each for each in self.cluster.queues.by_name.values() if each is not queue)
            return any(each.jobs and self.may_reclaim_from(each) for each in others)
        return priority is None or not self.by_priority or queue.lowest_priority < priority

    def may_reclaim_from(self, queue: Queue | None) -> bool:
        return queue is not None and bool(queue.allocated.get(PODS)) and not self.bars_queue(queue)

    def bars_queue(self, queue: Queue) -> str | None:
        if not queue.spec.reclaimable:
            return f"queue {queue.name} has reclaimable: false"
        if not (self._shares_of_nodes or all(each.borrows(queue) for each in self._policy.shares)):
            return f"queue {queue.name} is within its share"
        return None

    def bars_victim(
        self, search: VictimSearch, victim: Task, *, breaking: bool = False
    ) -> str | None:
        if not search.amounts and victim.shape.request:
            return "a best-effort pod evicts only best-effort pods"
        answers = [choose(search, victim) for _, choose in self._choosers]
        for each in self._shares_of_nodes:
            verdict = each.reclaimable(search, victim)
            if verdict is False:
                return f"their queue is within its share of their nodes ({keys.DESERVED_BY_LABEL})"
            if not (verdict or self._may_reclaim(search, victim)):
                return "no share entitles the job to their nodes"
            if verdict:
                plugins = (entry.plugin for entry, _ in self._choosers)
                answers = [
                    ok or isinstance(p, Shares) for p, ok in zip(plugins, answers, strict=True)
                ]
        if self.reclaim or self.by_gang:
            agreed = all(answers) and bool(answers or not self.reclaim or not self.by_gang)
        else:
            agreed = any(all(answers[index] for index in tier) for tier in self._tiers.values())
        if not agreed:
            names = [
                e.config.name for (e, _), ok in zip(self._choosers, answers, strict=True) if not ok
            ]
            return REFUSALS.get(names[0], f"plugin {names[0]} spares them") if names else _NO_SHARES
        if breaking and not self.by_gang:
            if not any(all(answers[index] for index in tier) for tier in self._overruling):
                return self.gang_protection
        return None

    def _may_reclaim(self, search: VictimSearch, victim: Task) -> bool:
        """By the shares of the whole cluster."""
        queue = victim.job.queue if victim.job else None
        return all(queue and each.borrows(queue) for each in self._policy.shares) and all(
            each.may_reclaim(search.claimant, search.amounts) for _, each in self._reclaiming_shares
        )

    def protection(self, search: VictimSearch, victims: Sequence[Task]) -> Protection | None:
        return protection(self._protectors, search, victims)

    @property
    def gang_protection(self) -> str:
        if self.by_gang:
            return "their gangs have no pod to spare, and allowWholeBundle is false"
        whole = "gangreclaim" if self.reclaim else "gangpreempt"
        return f"plugin gang keeps their jobs at minMember (the action {whole} evicts gangs whole)"


_NO_SHARES = "no plugin gives queues a share"
REFUSALS = {
    "priority": "their priority is not lower (plugin priority)",
    "drf": "their share is not larger (plugin drf)",
    "proportion": "their queue is not above its share in what they use (plugin proportion)",
    "capacity": "their queue is not above what it deserves of what is wanted (plugin capacity)",
}


def never_preempts(cluster: Cluster, demand: Demand) -> bool:
    named = cluster.stored(PriorityClass).get(demand.job.spec.priority_class_name)
    policies = [pod_set[0].pod.spec.preemption_policy for pod_set in demand.pod_sets]
    return "Never" in (*policies, named and named.preemption_policy)


def protection(
    protectors: Iterable[Protect], search: VictimSearch, victims: Sequence[Task]
) -> Protection | None:
    group = victims[0].job.group if victims[0].job else None
    marked = group.metadata.setting(keys.PREEMPTABLE) if group else None
    if marked not in (None, *TRUE) or not all(victim.preemptable for victim in victims):
        return Protection(f"they are marked {keys.PREEMPTABLE}: false")
    return next(filter(None, (each.protects(search, victims) for each in protectors)), None)
