"""The running pods that one action could evict for one job, and what each would cost."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence

from lahar.cluster.model.job import Job
from lahar.cluster.model.queues import Queue
from lahar.cluster.model.task import FOREVER, NOWHERE, PLACED, Task
from lahar.cluster.state import Cluster
from lahar.scheduler.framework.hooks import VictimSearch
from lahar.scheduler.search.collateral import Collateral, owned_by
from lahar.scheduler.search.demand import Demand
from lahar.scheduler.search.node_candidates import Candidates, Price
from lahar.scheduler.search.victim_rules import REFUSALS, VictimRules


class Victims(Candidates):
    """The candidates of one action for one demand."""

    def __init__(self, cluster: Cluster, rules: VictimRules, demand: Demand, now: float) -> None:
        super().__init__(cluster)
        self.breaking = rules.by_gang and rules.may_break
        """Whether whole gangs may go."""
        self.spared: Counter[str] = Counter()
        """How many pods each reason kept from being candidates."""
        self.protected_until = FOREVER
        """When the first of those reasons expires."""
        self.examined = 0
        self._rules = rules
        self._affinity_targets = cluster.affinity_targets()
        self._search = VictimSearch(demand.job, demand.tasks, demand.amounts, rules.reclaim, now)
        has = demand.job.allocated
        self._goal = {name: n + has.get(name, 0) for name, n in demand.amounts.items()}
        self._prices: dict[Task, Price] = {}
        jobs = list(self._jobs(demand))
        lowest = min((job.priority for job in jobs), default=0)
        for job in jobs:
            assert job.queue is not None
            # Reclaim takes from the closest queue in the tree first, then the lowest in priority.
            distance = sum(each not in job.queue.path for each in demand.queue.path)
            top = (distance, job.queue.spec.priority, job.priority)
            weight, placed = job.priority - min(lowest, 0), job.placed()
            self.examined += len(placed)
            may_take_others = len(placed) > 1 or cluster.owned_pods
            collateral = Collateral(cluster, job, placed) if may_take_others else None
            losses: dict[int, tuple[dict[Task, None], float]] = {}
            for task in placed:
                if reason := self._bars(task):
                    self.spared[reason] += 1
                    continue
                count, work = 1, lost_work(cluster, task, now)
                if collateral and (lost := collateral.of(task)):
                    if id(lost) not in losses or task not in losses[id(lost)][0]:
                        work = sum(lost_work(cluster, each, now) for each in lost)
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
        unit, reason = self.unit_and_refusal(task, taken)
        return None if reason else unit

    def unit_and_refusal(
        self, task: Task, taken: Collection[Task]
    ) -> tuple[list[Task], str | None]:
        """The tasks that would be evicted with `task`, and the reason if that is not allowed."""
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
            if breaking := breaks_gang(job, unit):
                if not self.breaking or job is search.claimant:
                    return unit, rules.gang_protection
                unit = job.placed()
        elif job is search.claimant and breaks_gang(job, unit):
            return unit, "its own gang needs them"
        if task in self.cluster.in_prebind and breaks_gang(job, unit):
            unit = job.placed()  # no member of a gang is bound without the rest
        # The plugins are asked only about `task`; the rest of its gang goes unless protected.
        reason = rules.bars_victim(self._search, task, breaking=breaking)
        reason = reason or next(filter(None, map(self._unavailable, unit)), None)
        reason = reason or self._protection(unit)
        if not reason:
            for each in unit:
                self._prices.setdefault(each, self._prices[task])
        return unit, reason

    def may_stay(self, spared: Sequence[Task]) -> bool:
        job, subgroup = spared[0].job, spared[0].subgroup
        if job is None or not (self._rules.keeps_gangs or spared[0] in self.cluster.in_prebind):
            return True
        complete = len(job.placed()) == job.states[PLACED]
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
                self.spared[REFUSALS["priority"]] += passed_over

    def _bars(self, task: Task) -> str | None:
        search = self._search
        return (
            self._unavailable(task)
            or self._protection([task])
            or self._rules.bars_victim(search, task)
            or (self._protects_owned(task) if self.cluster.owned_pods else None)
        )

    def _protection(self, tasks: Sequence[Task]) -> str | None:
        found = self._rules.protection(self._search, tasks)
        self.protected_until = min(self.protected_until, found.until if found else FOREVER)
        return found.reason if found else None

    def _protects_owned(self, task: Task) -> str | None:
        owned = (each for each in owned_by(self.cluster, task) if each.job and each.job.group)
        protected = any(self._protection([each]) for each in owned)
        return "they own pods that are protected" if protected else None

    def _unavailable(self, task: Task) -> str | None:
        if not task.confirmed and task not in self.cluster.in_prebind:
            return "they are still being bound"
        if task in self._affinity_targets:
            return "a job that is about to start must sit beside them"
        if task.eviction_backoff_until > self._search.now:
            self.protected_until = min(self.protected_until, task.eviction_backoff_until)
            return "the API server refused to evict them"
        return None


def breaks_gang(job: Job, tasks: list[Task]) -> bool:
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
    removed = (t for t in job.tasks.values() if t.state is PLACED and t.row == NOWHERE)
    return bool(lacking) and any(task.role in lacking for task in tasks or removed)


def lost_work(cluster: Cluster, task: Task, now: float) -> float:
    """What evicting it throws away: its dominant share of the cluster times its age."""
    total = cluster.nodes.total
    size = max((n / (total.get(name) or n) for name, n in task.shape.request.items()), default=0)
    return size * (max(now - task.started, 0) + 1)
