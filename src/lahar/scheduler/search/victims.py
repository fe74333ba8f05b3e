"""Who may be evicted for whom, by each evicting action."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence

from lahar.api import keys
from lahar.api.core import PriorityClass
from lahar.cluster.intake.pods import TRUE
from lahar.cluster.model.job import Job
from lahar.cluster.model.queues import Queue
from lahar.cluster.model.task import NOWHERE, State, Task
from lahar.cluster.state import Cluster
from lahar.scheduler.framework.hooks import Preempt, Protect, Reclaim, Shares, VictimSearch
from lahar.scheduler.framework.policy import Policy
from lahar.scheduler.search.collateral import Collateral, owned_by
from lahar.scheduler.search.demand import Demand
from lahar.scheduler.search.node_candidates import Candidates, Price


class VictimRules:
    """How the tiers combine for one action.

    Protection is final, and reclaim always checks shares. Otherwise a pod may go if all the
    plugins of some tier agree. `gang` limits that to spare pods; a later tier can overrule it, but
    then the gang goes whole.
    """

    def __init__(self, policy: Policy, action: str) -> None:
        self.action = action
        self.reclaim = action.endswith("reclaim")
        self.by_gang = action.startswith("gang")
        self.switch = "Reclaimable" if self.reclaim else "Preemptable"
        switch = "" if self.by_gang else self.switch
        self._policy = policy
        self._protectors = policy.having(Protect, switch)
        if self.reclaim:
            self._choosers = [(e, p.reclaimable) for e, p in policy.named(Reclaim, switch)]
        else:
            self._choosers = [
                (entry, plugin.preemptable)
                for entry, plugin in policy.named(Preempt, switch)
                if not self.by_gang or entry.config.name == "priority"
            ]
        gang = next((each for each in policy.entries if each.config.name == "gang"), None)
        self._gang_tier = (
            gang.tier if gang and gang.config.on(switch) and not self.by_gang else None
        )
        self.keeps_gangs = self.by_gang or self._gang_tier is not None
        self._tiers: dict[int, list[int]] = {} if self._gang_tier is None else {self._gang_tier: []}
        for index, (entry, _) in enumerate(self._choosers):
            self._tiers.setdefault(entry.tier, []).append(index)
        self._overruling = [
            members
            for tier, members in self._tiers.items()
            if self._gang_tier is not None
            and tier > self._gang_tier
            and any(self._choosers[index][0].config.name != "priority" for index in members)
        ]
        self.may_break = bool(self._overruling) or (
            self.by_gang and policy.config.breaks_gangs.get(action, True)
        )
        self.by_priority = (
            not self.reclaim
            and (self.by_gang or [entry.config.name for entry, _ in self._choosers] == ["priority"])
            and all(self._tiers.values())
        )
        """Only a job of lower priority can be a victim."""

    def bars_claimant(self, demand: Demand, cluster: Cluster) -> str | None:
        """Why this action evicts nobody at all for the demand, if so."""
        job, policy = demand.job, self._policy
        named = cluster.stored(PriorityClass).get(job.spec.priority_class_name)
        policies = [pod_set[0].pod.spec.preemption_policy for pod_set in demand.pod_sets]
        if "Never" in (*policies, named and named.preemption_policy):
            return "its preemptionPolicy is Never"
        if not policy.starving(job):
            if policy.started(job):
                return "the job has its minimum, and extra pods evict nobody"
            return "neither the gang nor the priority plugin has enableJobStarving on"
        if not self._tiers and not self.by_gang:
            return f"no plugin that chooses victims has enable{self.switch} on"
        if self.reclaim:
            for entry, shares in policy.named(Shares, "Preemptive"):
                if not shares.may_reclaim(job, demand.amounts):
                    return f"queue {demand.queue.name} would exceed its share ({entry.config.name})"
        return None

    def has_candidates(self, demand: Demand, cluster: Cluster) -> bool:
        """A quick look; False only if no running pod could be a victim."""
        if self.reclaim:
            others = (each for each in cluster.queues.by_name.values() if each is not demand.queue)
            return any(each.jobs and not self.bars_queue(each) for each in others)
        if self.by_priority and not demand.job.ready:
            return demand.queue.lowest_priority < demand.job.priority
        return True

    def bars_queue(self, queue: Queue) -> str | None:
        if not queue.spec.reclaimable:
            return f"queue {queue.name} has reclaimable: false"
        if not all(each.borrows(queue) for each in self._policy.shares):
            return f"queue {queue.name} is within its share"
        return None

    def bars_victim(
        self, search: VictimSearch, victim: Task, *, breaking: bool = False
    ) -> str | None:
        if not search.amounts and victim.shape.request:
            return "a best-effort pod evicts only best-effort pods"
        answers = [choose(search, victim) for _, choose in self._choosers]
        if self.reclaim or self.by_gang:
            agreed = all(answers) and bool(answers or not self.reclaim or not self.by_gang)
        else:
            agreed = any(all(answers[index] for index in tier) for tier in self._tiers.values())
        if not agreed:
            names = [
                e.config.name for (e, _), ok in zip(self._choosers, answers, strict=True) if not ok
            ]
            return (
                _REFUSALS.get(names[0], f"plugin {names[0]} spares them") if names else _NO_SHARES
            )
        if breaking and not self.by_gang:
            if not any(all(answers[index] for index in tier) for tier in self._overruling):
                return self.gang_protection
        return None

    def protection(self, search: VictimSearch, victims: Sequence[Task]) -> str | None:
        return protection(self._protectors, search, victims)

    @property
    def gang_protection(self) -> str:
        if self.by_gang:
            return "their gangs have no pod to spare, and allowWholeBundle is false"
        whole = "gangreclaim" if self.reclaim else "gangpreempt"
        return f"plugin gang keeps their jobs at minMember (the action {whole} evicts gangs whole)"


_NO_SHARES = "no plugin gives queues a share"
_REFUSALS = {
    "priority": "their priority is not lower (plugin priority)",
    "drf": "their share is not larger (plugin drf)",
    "proportion": "their queue is not above its share in what they use (plugin proportion)",
    "capacity": "their queue is not above what it deserves of what is wanted (plugin capacity)",
}


def protection(
    protectors: Iterable[Protect], search: VictimSearch, victims: Sequence[Task]
) -> str | None:
    group = victims[0].job.group if victims[0].job else None
    marked = group.metadata.setting(keys.PREEMPTABLE) if group else None
    if marked not in (None, *TRUE) or not all(victim.preemptable for victim in victims):
        return f"they are marked {keys.PREEMPTABLE}: false"
    return next(filter(None, (each.protects(search, victims) for each in protectors)), None)


class Victims(Candidates):
    """The candidates of one action for one demand."""

    def __init__(self, cluster: Cluster, rules: VictimRules, demand: Demand, now: float) -> None:
        super().__init__(cluster)
        self.breaking = rules.by_gang and rules.may_break
        """Whether whole gangs may go."""
        self.spared: Counter[str] = Counter()
        """How many pods each reason kept from being candidates."""
        self._rules = rules
        self._anchors = cluster.anchors()
        self._search = VictimSearch(demand.job, demand.tasks, demand.amounts, rules.reclaim, now)
        has = demand.job.allocated
        self._goal = {name: n + has.get(name, 0) for name, n in demand.amounts.items()}
        self._prices: dict[Task, Price] = {}
        jobs = list(self._jobs(demand))
        lowest = min((job.priority for job in jobs), default=0)
        for job in jobs:
            assert job.queue is not None
            # Reclaim takes from the nearest relative first, then from the least important queue.
            distance = sum(each not in job.queue.path for each in demand.queue.path)
            top = (distance, job.queue.spec.priority, job.priority)
            weight, placed = job.priority - min(lowest, 0), job.placed()
            may_take_others = len(placed) > 1 or cluster.owned_pods
            collateral = Collateral(cluster, job, placed) if may_take_others else None
            losses: dict[int, tuple[dict[Task, None], float]] = {}
            for task in placed:
                if reason := self._bars(task):
                    self.spared[reason] += 1
                    continue
                count, work = 1, _work(cluster, task, now)
                if collateral and (lost := collateral.of(task)):
                    if id(lost) not in losses or task not in losses[id(lost)][0]:
                        work = sum(_work(cluster, each, now) for each in lost)
                        losses[id(lost)] = (dict.fromkeys(lost), work)
                    self.lost_with[task], work = losses[id(lost)]
                    count = len(lost)
                price = Price(top, weight * count, count, task.priority, work, -task.order[0])
                self._prices[task] = price

    def __bool__(self) -> bool:
        return bool(self._prices)

    def __iter__(self) -> Iterator[Task]:
        return iter(self._prices)

    def includes(self, task: Task) -> bool:
        return task in self._prices

    def price(self, task: Task) -> Price:
        return self._prices[task]

    def in_queue(self, top: Queue) -> Iterable[Task]:
        return (
            task
            for task in self._prices
            if task.row != NOWHERE and task.job and task.job.queue and top in task.job.queue.path
        )

    def unit(self, task: Task, taken: Collection[Task]) -> Sequence[Task] | None:
        unit, reason = self.judge(task, taken)
        return None if reason else unit

    def judge(self, task: Task, taken: Collection[Task]) -> tuple[list[Task], str | None]:
        """The tasks that would go with `task`, and why they may not."""
        rules, job = self._rules, task.job
        assert job is not None
        search = self._search
        search.taken = taken
        has = search.claimant.allocated
        search.amounts = {name: n - has.get(name, 0) for name, n in self._goal.items()}
        unit, breaking = [task], False
        if rules.keeps_gangs:
            subgroup = task.subgroup
            if subgroup and subgroup.ready == subgroup.policy.sub_group_size:
                unit = [each for each in job.placed() if each.subgroup is subgroup]
            if breaking := _breaks(job, unit):
                if not self.breaking or job is self._search.claimant:
                    return unit, rules.gang_protection
                unit = job.placed()
        if task in self.cluster.in_prebind and _breaks(job, unit):
            unit = job.placed()  # no member of a gang is bound without the rest
        # Plugins choose the pod that is wanted; the rest of its gang goes unless protected.
        reason = rules.bars_victim(self._search, task, breaking=breaking)
        reason = reason or next(filter(None, map(self._unavailable, unit)), None)
        reason = reason or rules.protection(self._search, unit)
        if not reason:
            for each in unit:
                self._prices.setdefault(each, self._prices[task])
        return unit, reason

    def may_stay(self, spared: Sequence[Task]) -> bool:
        job, subgroup = spared[0].job, spared[0].subgroup
        if job is None or not (self._rules.keeps_gangs or spared[0] in self.cluster.in_prebind):
            return True
        complete = len(job.placed()) == job.states[State.PLACED]
        return complete or (
            job.whole
            and not _breaks_dependents(job)
            and (subgroup is None or subgroup.ready >= subgroup.policy.sub_group_size)
        )

    def _jobs(self, demand: Demand) -> Iterator[Job]:
        rules, claimant = self._rules, demand.job
        queues = [demand.queue]
        if rules.reclaim:
            queues = [q for q in self.cluster.queues.by_name.values() if q is not demand.queue]
        for queue in queues:
            reason = rules.bars_queue(queue) if rules.reclaim and queue.jobs else None
            if reason:
                self.spared[reason] += queue.usage("pods")
                continue
            passed_over = 0
            for job in queue.jobs:
                if job.group is None:
                    continue
                if job is claimant:
                    if job.ready and job.whole and not rules.by_gang:
                        yield job
                elif rules.by_priority and job.priority >= claimant.priority:
                    passed_over += job.ready
                elif job.ready:
                    yield job
            if passed_over:
                self.spared[_REFUSALS["priority"]] += passed_over

    def _bars(self, task: Task) -> str | None:
        search = self._search
        return (
            self._unavailable(task)
            or self._rules.protection(search, [task])
            or self._rules.bars_victim(search, task)
            or (self._protects_owned(task) if self.cluster.owned_pods else None)
        )

    def _protects_owned(self, task: Task) -> str | None:
        owned = (each for each in owned_by(self.cluster, task) if each.job and each.job.group)
        protected = any(self._rules.protection(self._search, [each]) for each in owned)
        return "they own pods that are protected" if protected else None

    def _unavailable(self, task: Task) -> str | None:
        if not task.confirmed and task not in self.cluster.in_prebind:
            return "they are still being bound"
        if task in self._anchors:
            return "a job that is about to start must sit beside them"
        if task.shielded_until > self._search.now:
            return "the API server refused to evict them"
        return None


def _breaks(job: Job, tasks: list[Task]) -> bool:
    if not job.whole:
        return False
    for task in tasks:
        job.count_ready(task, -1)
    breaks = not job.whole or _breaks_dependents(job, tasks)
    for task in tasks:
        job.count_ready(task, 1)
    return breaks


def _breaks_dependents(job: Job, tasks: Collection[Task] = ()) -> bool:
    """Whether a dependent task is below its minimum for want of `tasks`, or of removed pods."""
    lacking = job.dependents_lacking()
    removed = (t for t in job.tasks.values() if t.state is State.PLACED and t.row == NOWHERE)
    return bool(lacking) and any(task.role in lacking for task in tasks or removed)


def _work(cluster: Cluster, task: Task, now: float) -> float:
    """What evicting it throws away: its dominant share of the cluster times its age."""
    total = cluster.nodes.total
    size = max((n / (total.get(name) or n) for name, n in task.shape.request.items()), default=0)
    return size * (max(now - task.started, 0) + 1)
