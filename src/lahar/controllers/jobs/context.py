"""The caches and helpers that the reconcilers of all Jobs share."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from lahar.api.core import SYSTEM_PRIORITIES, Node, PriorityClass
from lahar.api.scheduling import PodGroup
from lahar.api.storage import PersistentVolumeClaim
from lahar.controllers.commands import Commands
from lahar.controllers.jobs.quotas import Quotas
from lahar.controllers.workqueue import WorkQueue


@dataclass(slots=True)
class Context:
    workqueue: WorkQueue
    commands: Commands
    quotas: Quotas
    default_scheduler: str
    groups: Mapping[str, PodGroup]
    claims: Mapping[str, PersistentVolumeClaim]
    priority_classes: Mapping[str, PriorityClass]
    nodes: Mapping[str, Node]
    admitted: dict[str, str] = field(default_factory=dict)
    """By the uid of a Job, that of its group if the scheduler has admitted it with no write."""

    unwritten: dict[str, str] = field(default_factory=dict)
    """By the uid of a Job, deleted or not, a phase that a simulation has left out of its status."""

    def is_down(self, name: str) -> bool:
        """Whether the node is known not to be Ready."""
        node = self.nodes.get(name)
        conditions = node.status.conditions if node else ()
        return any(each.type == "Ready" and each.status != "True" for each in conditions)

    def priority(self, name: str) -> int:
        known = self.priority_classes.get(name)
        return known.value if known else SYSTEM_PRIORITIES.get(name, 0)

    def default_priority_class(self) -> str:
        """The class that the API server gives a pod that names none."""
        defaults = (each for each in self.priority_classes.values() if each.global_default)
        lowest = min(defaults, key=lambda each: each.value, default=None)
        return lowest.key if lowest else ""
