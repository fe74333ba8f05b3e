"""Lets those go first who have used least lately. It evicts nobody."""

import math
from collections.abc import Hashable

from lahar.api.errors import InputError
from lahar.api.quantity import Resources, format_amount
from lahar.cluster.model.job import Job
from lahar.cluster.model.queues import Queue
from lahar.cluster.model.task import LEAVING
from lahar.cluster.state import Cluster
from lahar.cluster.tally import Tally
from lahar.scheduler.framework.arguments import Arguments
from lahar.scheduler.framework.hooks import (
    AccountOrder,
    Admission,
    Admit,
    Plugin,
    QueueOrder,
    Standing,
    Vote,
)
from lahar.scheduler.rules.fairshare_settings import FairShareSettings

_NEGLIGIBLE = 1.0
_STEPS_PER_DOUBLING = 4
"""To holds, uses within about a fifth of each other are equal."""
_LONGEST_BETWEEN_REVIEWS = 60.0


class _Meter(Tally[tuple[Queue, str]]):
    """Tells the record of past use whenever an account's allocation changes."""

    def __init__(self, cluster: Cluster, settings: FairShareSettings) -> None:
        super().__init__(
            lambda task, job, row: (
                ((job.queue, settings.account(job)),)
                if job.queue and task.state is not LEAVING and settings.counts(job.queue.name)
                else ()
            )
        )
        self._cluster = cluster
        self._settings = settings

    def changed(self, key: tuple[Queue, str], charge: Resources, sign: int, *, kept: bool) -> None:
        queue, account = key
        if amount := self._settings.amount(queue.name, charge):
            self._cluster.past_use.allocate(queue.name, account, sign * amount, self._cluster.now)


class FairShare(Plugin, AccountOrder, QueueOrder, Admit):
    def configure(self, arguments: Arguments) -> None:
        self.settings = settings = FairShareSettings.read(arguments)
        if settings.across_queues and settings.resource_by_queue:
            raise InputError(
                "fairshare.acrossQueues compares queues in one resource, so it cannot be used "
                "with fairshare.resourceKey.QUEUE"
            )
        self.without = (QueueOrder,) * (not settings.across_queues) + (Admit,) * (not settings.gate)
        self._use = self.cluster.past_use
        self._use.configure(settings.half_life, settings.measure)
        self._meter = _Meter(self.cluster, settings)
        self.cluster.add_tally(self._meter)
        self._queue_use: dict[Queue, float] = {}
        self._queue_use_at: object = None
        self._standings: dict[tuple[Queue, str], tuple[float, ...]] = {}
        self._reviewed = (-math.inf, -1, -1)

    def equivalence_key(self, job: Job) -> Hashable:
        return self.settings.account(job)

    def account(self, job: Job) -> str:
        is_ordered = job.queue is not None and self.settings.orders(job.queue.name)
        return self.settings.account(job) if is_ordered else ""

    def account_order(self, queue: Queue, account: str) -> tuple[float, ...]:
        use = self._use.of(queue.name, account)
        past = use.at(self.cluster.now, self.settings.half_life)
        return math.floor(past) if past > _NEGLIGIBLE else 0, use.allocated

    def queue_order(self, queue: Queue) -> tuple[float, ...]:
        """Leaves compare by their ancestors where the paths split."""
        return -queue.spec.priority, *map(self._use_over_share, reversed(queue.path[:-1]))

    def standing(self, job: Job) -> Standing:
        assert job.queue is not None
        key = (job.queue, self.account(job))
        if key not in self._standings:
            self._standings[key] = self._standing(*key)
        return Standing(self._standings[key], "" if self.settings.across_queues else job.queue.name)

    def refresh(self, now: float) -> bool:
        """Have the waiting jobs of accounts whose standing has changed ranked again."""
        cluster, (then, *revisions) = self.cluster, self._reviewed
        interval = min(self.settings.half_life / 16, _LONGEST_BETWEEN_REVIEWS)
        if now < then + interval and revisions == [self._use.revision, cluster.queues.epoch]:
            return False
        self._reviewed = (now, self._use.revision, cluster.queues.epoch)
        self._use.forget_old(now)
        before = self._standings
        self._standings = {key: self._standing(*key) for key in before if key[0].jobs}
        changed = {key for key, standing in self._standings.items() if standing != before[key]}
        for queue in dict.fromkeys(queue for queue, _ in self._standings if changed):
            for job in queue.jobs:
                if job.pending and (queue, self.account(job)) in changed:
                    cluster.changes.jobs[job] = None
        # A job that has moved up may now pass holds that it slept on.
        cluster.events.anything |= any(self._standings[key] < before[key] for key in changed)
        return False

    def admit(self, admission: Admission) -> Vote | None:
        """Refuses a job whose account has its even part of the queue."""
        queue, settings = admission.queue, self.settings
        name, account = settings.resource(queue.name), settings.account(admission.job)
        has = self._meter.amounts((queue, account)).get(name, 0)
        if not (settings.orders(queue.name) and admission.amounts.get(name) and has):
            return None
        size = self.cluster.nodes.total.get(name, 0)
        wants = {account: admission.amounts[name]}
        for job in queue.jobs:
            asks = job.min_resources.get(name, 0) * (job.admitted and not job.pods_gone)
            amount = max(job.allocated.get(name, 0), asks if asks <= size else 0)
            wants[settings.account(job)] = wants.get(settings.account(job), 0) + amount
        share = min(_even_part(queue.capability.get(name) or size, wants), wants[account])
        if has < share:
            return None
        part = f"{format_amount(name, int(share))} {name}"
        reason = f"{settings.by} {account} has its fair share of {part} in queue {queue.name}"
        return Vote(False, f"{reason} (plugin fairshare)", holds=False)

    def _standing(self, queue: Queue, account: str) -> tuple[float, ...]:
        uses = [self.account_order(queue, account)[0]]
        if self.settings.across_queues:
            uses = [*self.queue_order(queue)[1:], *uses]
        # Measured against the decay, the standing of an account that runs nothing stays the same.
        decay = self.cluster.now / self.settings.half_life
        return tuple(
            math.floor(_STEPS_PER_DOUBLING * (math.log2(use) + decay)) if use else -math.inf
            for use in uses
        )

    def _use_over_share(self, queue: Queue) -> float:
        cluster = self.cluster
        if self._queue_use_at != (
            moment := (cluster.now, self._use.revision, cluster.queues.epoch)
        ):
            self._queue_use_at = moment
            self._queue_use = {
                each: use / self.settings.share(each)
                for each, use in self.settings.use_by_queue(cluster).items()
                if use > _NEGLIGIBLE
            }
        return self._queue_use.get(queue, 0.0)


def _even_part(total: float, wants: dict[str, int]) -> float:
    """The most that one account gets, if each gets an equal part or all that it wants."""
    for index, wanted in enumerate(sorted(wants.values())):
        if wanted * (left := len(wants) - index) >= total:
            return total / left
        total -= wanted
    return math.inf


PLUGIN = FairShare
