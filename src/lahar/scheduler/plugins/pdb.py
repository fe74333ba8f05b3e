"""Evicts no more pods than their PodDisruptionBudgets allow."""

from collections.abc import Sequence

from lahar.api.core import PodDisruptionBudget
from lahar.api.errors import InputError
from lahar.api.selectors import Selector, matches
from lahar.cluster.model.task import FOREVER, NOWHERE, Task
from lahar.scheduler.framework.arguments import Arguments
from lahar.scheduler.framework.hooks import Plugin, Protect, Protection, VictimSearch

_STATUS_LAG = 20.0
"""How long after a pod's grace period its budget's status is taken to show its eviction. The
healthy pods need never be seen to fall, as a replacement may be ready at once."""


class DisruptionBudgets(Plugin, Protect):
    def configure(self, arguments: Arguments) -> None:
        self._revision = -1
        self._unseen: dict[str, tuple[int, list[float]]] = {}
        """By budget: its healthy pods when last seen, and when each eviction since will show."""
        self._budgets: dict[str, list[tuple[PodDisruptionBudget, Selector]]] = {}

    def protects(self, search: VictimSearch, victims: Sequence[Task]) -> Protection | None:
        namespace = victims[0].pod.metadata.namespace
        for budget, selector in self._in(namespace):

            def covers(task: Task, selector: Selector = selector) -> bool:
                meta = task.pod.metadata
                return meta.namespace == namespace and matches(selector, meta.labels)

            going = sum(map(covers, victims))
            if not going:
                continue
            # An unplaced pod counts as protected: the budget may be used up when it must go.
            allowed = 0 if victims[0].row == NOWHERE else budget.status.disruptions_allowed
            until = FOREVER
            if going <= allowed:
                going += sum(map(covers, search.taken))
                unseen = self._unseen_until(budget, search.now)
                allowed, until = allowed - len(unseen), min(unseen, default=FOREVER)
            if going > allowed:
                reason = f"PodDisruptionBudget {budget.key} allows no more (plugin pdb)"
                return Protection(reason, until)
        return None

    def evicted(self, victims: Sequence[Task]) -> None:
        for victim in victims:
            grace = victim.pod.spec.termination_grace_period_seconds
            shows = self.cluster.now + grace + _STATUS_LAG
            for budget, selector in self._in(victim.pod.metadata.namespace):
                if matches(selector, victim.pod.metadata.labels):
                    healthy = budget.status.current_healthy
                    self._unseen.setdefault(budget.key, (healthy, []))[1].append(shows)

    def _unseen_until(self, budget: PodDisruptionBudget, now: float) -> list[float]:
        """For each eviction that the budget's status may not show yet, when it surely will."""
        _, evicted = self._unseen.get(budget.key, (0, []))
        return [until for until in evicted if now < until]

    def _in(self, namespace: str) -> list[tuple[PodDisruptionBudget, Selector]]:
        if self._revision != self.cluster.revisions[PodDisruptionBudget]:
            self._revision = self.cluster.revisions[PodDisruptionBudget]
            self._budgets, unseen, self._unseen = {}, self._unseen, {}
            for budget in self.cluster.stored(PodDisruptionBudget).values():
                healthy, evictions = unseen.get(budget.key, (0, []))
                evictions = [until for until in evictions if self.cluster.now < until]
                fallen = healthy - budget.status.current_healthy
                if 0 <= fallen < len(evictions):
                    self._unseen[budget.key] = (healthy - fallen, evictions[fallen:])
                if budget.spec.selector is None:
                    continue
                try:
                    selector = budget.spec.selector.compile()
                except InputError as error:
                    self.cluster.changes.faults.append((budget.ref, f"selector: {error}"))
                    continue
                self._budgets.setdefault(budget.metadata.namespace, []).append((budget, selector))
        return self._budgets.get(namespace, [])


PLUGIN = DisruptionBudgets
