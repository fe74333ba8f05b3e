"""Protects a pod from eviction until it has run for its queue's `lahar.dev/min-run-time`."""

from collections.abc import Sequence

from lahar.api import keys
from lahar.api.duration import format_duration
from lahar.cluster.model.task import PENDING, Task
from lahar.cluster.state import Cluster
from lahar.scheduler.framework.hooks import Protect, Protection, Rule, VictimSearch


class MinRunTime(Rule, Protect):
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def update(self) -> bool:
        return any(queue.rules.min_run_time for queue in self._cluster.queues.by_name.values())

    def protects(self, search: VictimSearch, victims: Sequence[Task]) -> Protection | None:
        queue = victims[0].job.queue if victims[0].job else None
        if queue is None or not (least := queue.rules.min_run_time):
            return None
        # A pod that is not bound yet has no work to lose.
        unbound = self._cluster.in_prebind
        starts = [t.started for t in victims if t.state is not PENDING and t not in unbound]
        if not starts or search.now >= (until := max(starts) + least):
            return None
        reason = f"queue {queue.name} lets them run for {format_duration(least)} first"
        return Protection(f"{reason} ({keys.MIN_RUN_TIME})", until)
