"""Which pods name each claim and template, and which of them is charged for a shared claim."""

from collections.abc import Collection

from lahar.api.devices import ResourceClaim, ResourceClaimTemplate
from lahar.api.meta import key_of
from lahar.cluster.model.task import NOWHERE, PENDING, Task
from lahar.scheduler.framework.precondition import Subject


class Consumers:
    def __init__(self, charged_pods: dict[str, str]) -> None:
        """It keeps `charged_pods`, which gives a pod's key for a claim's, up to date."""
        self._charged_pods = charged_pods
        self._naming: dict[Subject, dict[Task, None]] = {}

    def track(self, task: Task, sign: int) -> list[str]:
        """Note that a pod came (1) or went (-1). Returns the keys of the claims that it names."""
        keys = []
        for entry in task.pod.spec.resource_claims:
            name = entry.resource_claim_name or entry.resource_claim_template_name
            key = key_of(task.pod.metadata.namespace, name)
            subject = (ResourceClaim if entry.resource_claim_name else ResourceClaimTemplate, key)
            tasks = self._naming.setdefault(subject, {})
            if sign > 0:
                tasks[task] = None
            else:
                tasks.pop(task, None)
            if not tasks:
                del self._naming[subject]
            if entry.resource_claim_name:
                self._charged_pods.setdefault(key, task.key)
                keys.append(key)
        return keys

    def of_claim(self, key: str) -> Collection[Task]:
        return self._naming.get((ResourceClaim, key), ())

    def of_template(self, key: str) -> Collection[Task]:
        return self._naming.get((ResourceClaimTemplate, key), ())

    def choose_charged(self, key: str) -> bool:
        """Charge a pod that is on a node, or else one that waits. Returns whether it is another."""
        before = self._charged_pods.pop(key, None)

        def fitness(task: Task) -> tuple[bool, ...]:
            placed = task.row != NOWHERE
            return placed, task.job is not None, placed or task.state is PENDING, task.key == before

        if tasks := self.of_claim(key):
            self._charged_pods[key] = max(tasks, key=fitness).key
        return self._charged_pods.get(key) != before
