"""Leaves a pod alone for its `volcano.sh/cooldown-time` after it was scheduled."""

from collections.abc import Sequence

from lahar.api import keys
from lahar.api.duration import parse_duration
from lahar.api.errors import InputError
from lahar.api.meta import seconds
from lahar.cluster.model.task import FOREVER, NOWHERE, Task
from lahar.scheduler.framework.hooks import Plugin, VictimSearch


class Cooldown(Plugin):
    def protected_until(self, task: Task) -> float:
        text = task.pod.metadata.setting(keys.COOLDOWN_TIME)
        if not text:
            return 0.0
        try:
            cooldown = parse_duration(text)
        except InputError as error:
            if not task.is_placeholder:
                fault = f"{keys.COOLDOWN_TIME}: {error}; it is not used"
                self.cluster.changes.faults.append((task.pod.ref, fault))
            return 0.0
        if task.row == NOWHERE:
            return FOREVER
        scheduled = task.pod.status.condition("PodScheduled")
        return (
            seconds(scheduled.last_transition_time if scheduled else None, task.started) + cooldown
        )

    def protects(self, search: VictimSearch, victims: Sequence[Task]) -> str | None:
        if any(search.now < self.protected_until(victim) for victim in victims):
            return "they are in their cooldown time (plugin cdp)"
        return None


PLUGIN = Cooldown
