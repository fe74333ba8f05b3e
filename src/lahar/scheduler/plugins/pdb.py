"""Evicts no more pods than their PodDisruptionBudgets allow."""

from collections.abc import Sequence

from lahar.api.core import PodDisruptionBudget
from lahar.api.errors import InputError
from lahar.api.selectors import Selector, matches
from lahar.cluster.model.task import NOWHERE, Task
from lahar.scheduler.framework.arguments import Arguments
from lahar.scheduler.framework.hooks import Plugin, Protect, Protection, VictimSearch


class DisruptionBudgets(Plugin, Protect):
    def configure(self, arguments: Arguments) -> None:
        self._revision = -1
        self._unseen: dict[str, list[int]] = {}
        """By budget: its healthy pods when last seen, and the evictions since."""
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
            if going <= allowed:
                going += sum(map(covers, search.taken))
                allowed = self._allowed(budget)
            if going > allowed:
                return Protection(f"PodDisruptionBudget {budget.key} allows no more (plugin pdb)")
        return None

    def evicted(self, victims: Sequence[Task]) -> None:
        for victim in victims:
            for budget, selector in self._in(victim.pod.metadata.namespace):
                if matches(selector, victim.pod.metadata.labels):
                    self._unseen.setdefault(budget.key, [budget.status.current_healthy, 0])[1] += 1

    def _allowed(self, budget: PodDisruptionBudget) -> int:
        """The allowed disruptions, less evictions that the budget's status does not show yet."""
        return budget.status.disruptions_allowed - self._unseen.get(budget.key, (0, 0))[1]

    def _in(self, namespace: str) -> list[tuple[PodDisruptionBudget, Selector]]:
        if self._revision != self.cluster.revisions[PodDisruptionBudget]:
            self._revision = self.cluster.revisions[PodDisruptionBudget]
            self._budgets, unseen, self._unseen = {}, self._unseen, {}
            for budget in self.cluster.stored(PodDisruptionBudget).values():
                healthy, evictions = unseen.get(budget.key, (0, 0))
                fallen = healthy - budget.status.current_healthy
                if 0 <= fallen < evictions:
                    self._unseen[budget.key] = [healthy - fallen, evictions - fallen]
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
