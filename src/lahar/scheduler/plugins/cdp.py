"""Protects a pod from eviction for its `volcano.sh/cooldown-time` after it was scheduled."""

from collections.abc import Sequence

from lahar.api import keys
from lahar.api.duration import parse_duration
from lahar.api.errors import InputError
from lahar.api.meta import seconds
from lahar.cluster.model.task import FOREVER, NOWHERE, Task
from lahar.scheduler.framework.arguments import Arguments
from lahar.scheduler.framework.hooks import Plugin, Protect, Protection, VictimSearch


class Cooldown(Plugin, Protect):
    def configure(self, arguments: Arguments) -> None:
        self.cluster.on_new_task.append(self._cooldown_end)  # which reports a malformed time

    def _cooldown_end(self, task: Task) -> float:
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
        since = scheduled.last_transition_time if scheduled and scheduled.status == "True" else None
        return seconds(since, task.started) + cooldown

    def protects(self, search: VictimSearch, victims: Sequence[Task]) -> Protection | None:
        if search.now < (until := max(map(self._cooldown_end, victims))):
            return Protection("they are in their cooldown time (plugin cdp)", until)
        return None


PLUGIN = Cooldown
