"""A configuration's plugins, and how their answers combine across tiers."""

from collections.abc import Hashable, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

from lahar.api.quantity import Resources
from lahar.cluster.model.job import Job
from lahar.cluster.model.queues import Queue
from lahar.cluster.model.task import Task
from lahar.cluster.state import Cluster
from lahar.scheduler.framework import hooks
from lahar.scheduler.framework.allocator import Allocator, allocators_of
from lahar.scheduler.framework.arguments import Arguments
from lahar.scheduler.framework.config import Config, PluginConfig
from lahar.scheduler.framework.hints import Hint
from lahar.scheduler.framework.hooks import Admission, Plugin, Rule, Shortfall, Standing, Vote

if TYPE_CHECKING:
    from collections.abc import Callable

Hook = TypeVar("Hook")
DEFAULT_WAITING_TIME = 4 * 3600.0
_leniency = attrgetter("admit", "holds", "for_nodes")


class Entry(NamedTuple):
    tier: int
    config: PluginConfig
    plugin: Plugin


class Account(NamedTuple):
    """The waiting jobs of one queue that an `AccountOrder` moves up and down together."""

    queue: Queue
    keys_before: tuple[float, ...]
    """Those of the plugins that order jobs before it does."""
    name: str


Line = Queue | Account
"""Waiting jobs whose order among themselves does not depend on what runs."""
_NO_STANDING = Standing()


class Policy:
    def __init__(self, config: Config, cluster: Cluster, rules: Sequence[object] = ()) -> None:
        """`rules` have hooks like plugins, but are always on. So are the cluster's allocators."""
        self.allocators = [each for each in cluster.inventories if isinstance(each, Allocator)]
        self._rules = [*rules, *self.allocators]
        self._lists: list[tuple[type, list[Any]]] = []
        """What `having` has returned, for `add_rule` to extend."""
        self.config = config
        cluster.pod_counters.clear()
        cluster.on_new_task.clear()
        for tally in list(cluster.tallies):
            cluster.remove_tally(tally)
        cluster.past_use.half_life = 0
        if source := config.metrics:
            cluster.usage.interval, cluster.usage.period = source.interval, source.period
        self.entries = [
            Entry(tier, each, each.build(cluster))
            for tier, plugins in enumerate(config.tiers)
            for each in plugins
        ]
        self.gangs = bool(self.having(hooks.KeepsGangs, "JobReady"))
        self.nests_queues = any(each.nests_queues for each in self.having(hooks.Shares))
        self.restricts_by_queue = any(entry.plugin.reads_queue for entry in self.entries)
        waiting_times = [each.waiting_time for each in self.having(hooks.WaitingTime)]
        self.admits_overdue = bool(waiting_times)
        self._waiting_time = next(filter(None, waiting_times), DEFAULT_WAITING_TIME)

        plugins = [entry.plugin for entry in self.entries]
        self._keyed: list[Plugin | Rule] = [
            p for p in plugins if type(p).equivalence_key is not Plugin.equivalence_key
        ]
        self.refreshing = [e for e in self.entries if type(e.plugin).refresh is not Plugin.refresh]
        self.timed = self.having(hooks.Timed)
        self._job_orders = self.having(hooks.JobOrder, "JobOrder")
        accounts = self.named(hooks.AccountOrder, "JobOrder")
        self._accounts = accounts[0][1] if accounts else None
        before = self.entries[: self.entries.index(accounts[0][0])] if accounts else []
        self._orders_before = sum(e in before for e, _ in self.named(hooks.JobOrder, "JobOrder"))
        self._task_orders = self.having(hooks.TaskOrder, "TaskOrder")
        self._queue_orders = self.having(hooks.QueueOrder, "QueueOrder")
        self._admits = self.by_tier(hooks.Admit, "JobEnqueued")
        self.votes_on_admission = bool(self._admits)
        self.quotas = self.having(hooks.Quota, "Allocatable")
        self._has_soft_limits = any(each.has_soft_limits for each in self.quotas)
        self._starving = self.by_tier(hooks.Starving, "JobStarving")
        self.shares = self.having(hooks.Shares)
        self.shares_of_nodes = self.having(hooks.SharesOfNodes)
        self.limits = self.having(hooks.Limit)
        self.restrictions = self.having(hooks.Restrict, "Predicate")
        self.filters = self.having(hooks.Filter, "Predicate")
        self._validators = self.having(hooks.Validate)
        self.protectors = self.having(hooks.Protect)
        self.confiners = self.having(hooks.Confine, "HyperNodeGradient")
        self.load_scores = self.having(hooks.LoadScore, "NodeOrder")
        self.scores = self.having(hooks.Score, "NodeOrder")
        for allocator in self.allocators:
            allocator.configure(self)

    def arguments(self, plugin: str, switch: str) -> Arguments | None:
        """A plugin's arguments; None if it is not configured, or its `switch` is off."""
        found = self.config.plugin(plugin)
        return Arguments(found.arguments) if found and found.on(switch) else None

    def named(self, hook: "Callable[..., Hook]", switch: str = "") -> list[tuple[Entry, Hook]]:
        """The plugins that have `hook` and whose `switch` is on."""
        return [
            (entry, cast("Hook", entry.plugin))
            for entry in self.entries
            if issubclass(type(entry.plugin), cast("type", hook))
            and hook not in entry.plugin.without
            and entry.config.on(switch)
        ]

    def having(self, hook: "Callable[..., Hook]", switch: str = "") -> list[Hook]:
        """The plugins that `named` returns, then the rules and allocators that have `hook`."""
        rules = [cast("Hook", each) for each in self._rules if isinstance(each, cast("type", hook))]
        found = [plugin for _, plugin in self.named(hook, switch)] + rules
        self._lists.append((cast("type", hook), found))
        return found

    def add_rule(self, rule: object) -> None:
        """From now on ask it too, in every list that `having` has returned."""
        if rule not in self._rules:
            self._rules.append(rule)
            for hook, found in self._lists:
                if isinstance(rule, hook):
                    found.append(rule)
            if isinstance(rule, Rule):
                self._keyed.append(rule)

    def by_tier(self, hook: "Callable[..., Hook]", switch: str) -> list[list[Hook]]:
        tiers: dict[int, list[Hook]] = {}
        for entry, plugin in self.named(hook, switch):
            tiers.setdefault(entry.tier, []).append(plugin)
        return list(tiers.values())

    def equivalence_key(self, job: Job) -> Hashable:
        return tuple([each.equivalence_key(job) for each in self._keyed]) if self._keyed else ()

    def filter_hints(self, task: Task) -> list[Hint]:
        hints = [hint for each in self.filters for hint in each.hints(task)]
        for allocator in allocators_of(task):
            hints += allocator.hints(task)
        return hints

    def note_evicted(self, victims: Sequence[Task]) -> None:
        for each in self.protectors:
            each.evicted(victims)

    def fault(self, job: Job) -> str:
        for each in self._validators:
            if fault := each.fault(job):
                return fault
        return ""

    def job_key(self, job: Job) -> tuple[float, ...]:
        return (*[each.job_order(job) for each in self._job_orders], job.created, job.arrival)

    def task_key(self, task: Task) -> tuple[list[float], tuple[int, str]]:
        return [each.task_order(task) for each in self._task_orders], task.order

    def queue_key(self, queue: Queue) -> list[tuple[float, ...]]:
        return [each.queue_order(queue) for each in self._queue_orders]

    def line_of(self, job: Job, queue: Queue, job_key: tuple[float, ...]) -> Line:
        if self._accounts is None:
            return queue
        return Account(queue, job_key[: self._orders_before], self._accounts.account(job))

    def line_key(self, line: Line) -> list[tuple[float, ...]]:
        """Lines go in this order, and those that tie in the order of their first jobs."""
        if isinstance(line, Queue):
            return self.queue_key(line)
        assert self._accounts is not None
        queue, before, name = line
        return [*self.queue_key(queue), before, self._accounts.account_order(queue, name)]

    def standing(self, job: Job) -> Standing:
        return self._accounts.standing(job) if self._accounts else _NO_STANDING

    def started(self, job: Job) -> bool:
        """Whether any further pods of the job are extras, to be placed one at a time."""
        return job.ready > 0 and (job.whole or not self.gangs)

    def short_of_minimum(self, job: Job) -> bool:
        return not self.started(job) or bool(job.dependent_minimums and job.dependents_lacking())

    def waiting_time(self, job: Job) -> float:
        """How long jobs of its own priority may overtake it."""
        if job.queue and job.queue.spec.dequeue_strategy == "fifo":
            return 0.0
        return self._waiting_time if job.waiting_time is None else job.waiting_time

    def admit(self, admission: Admission) -> tuple[Vote, hooks.Admit | None]:
        """The deciding vote, and the plugin that cast it.

        The first tier in which any plugin votes decides. Within it, a refusal beats a permit.
        """
        for tier in self._admits:
            first: tuple[Vote, hooks.Admit] | None = None
            for each in tier:
                vote = each.admit(admission)
                if vote is not None and not (admission.needs_new_nodes and vote.for_nodes):
                    if first is None or _leniency(vote) < _leniency(first[0]):
                        first = vote, each
            if first:
                return first
        return Vote(admit=True), None

    def shortfall(self, queue: Queue, amounts: Resources) -> Shortfall | None:
        """The queue limit that `amounts` more would exceed; a hard one if there is any."""
        soft = None
        for each in self.quotas:
            found = each.shortfall(queue, amounts)
            if found and not found.soft:
                return found
            soft = soft or found
        return soft

    def is_over_share(self, queue: Queue, amounts: Resources) -> bool:
        """Whether `amounts` more would exceed the queue's fair share, and no hard limit."""
        shortfall = self.shortfall(queue, amounts) if self._has_soft_limits else None
        return shortfall is not None and shortfall.soft

    def within_share(self, queue: Queue, amounts: Resources) -> bool:
        return all(each.within_share(queue, amounts) for each in self.shares)

    def starving(self, job: Job) -> bool:
        """Whether all plugins of the first tier that has the hook let the job preempt."""
        return bool(self._starving) and all(each.starving(job) for each in self._starving[0])
