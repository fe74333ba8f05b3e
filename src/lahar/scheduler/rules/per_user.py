"""Caps what one user may run in a queue, by the queue's `lahar.dev/per-user`."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from lahar.api import keys
from lahar.api.quantity import PODS, Resources, format_amount
from lahar.api.queue_rules import JOBS
from lahar.cluster.events import ClusterEvent, EventBatch
from lahar.cluster.model.job import Job
from lahar.cluster.model.queues import Queue
from lahar.cluster.model.task import Task
from lahar.cluster.state import Cluster
from lahar.cluster.tally import Tally
from lahar.scheduler.framework.hints import Hint
from lahar.scheduler.framework.hooks import Exceeded, Limit, Rule


@dataclass(frozen=True)
class _UsersPodLeaves(Hint):
    user: str
    events = (ClusterEvent.POD_LEFT,)

    def may_help(self, batch: EventBatch) -> bool:
        return any(each.job is None or each.job.user == self.user for each in batch.freed)


class PerUser(Rule, Limit):
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._tally: Tally[tuple[Queue | None, str]] = Tally(
            lambda task, job, row: ((job.queue, job.user),)
        )

    def update(self) -> bool:
        cluster = self._cluster
        if not any(queue.rules.per_user for queue in cluster.queues.by_name.values()):
            cluster.remove_tally(self._tally)
        elif self._tally not in cluster.tallies:
            cluster.add_tally(self._tally)
        return self._tally in cluster.tallies

    def equivalence_key(self, job: Job) -> Hashable:
        return job.user if job.queue and job.queue.rules.per_user else None

    def exceeded(self, job: Job, tasks: Sequence[Task], amounts: Resources) -> Exceeded | None:
        queue, key = job.queue, (job.queue, job.user)
        if queue is None or not queue.rules.per_user:
            return None
        running = self._tally.jobs(key)
        used = self._tally.amounts(key) | {JOBS: len(running)}
        wanted = amounts | {PODS: len(tasks), JOBS: int(job not in running)}
        for name, most in queue.rules.per_user.items():
            if wanted.get(name) and used.get(name, 0) + wanted[name] > most:
                cap = f"{format_amount(name, most)} {name.removesuffix('s' * (most == 1))}"
                why = "it alone needs more" if wanted[name] > most else "it would go above that"
                reason = (
                    f"user {job.user} may have {cap} running in queue {queue.name} "
                    f"({keys.PER_USER}), and {why}"
                )
                return Exceeded(reason, _UsersPodLeaves(job.user))
        return None
