"""Prefers the nodes that would be fullest, in the resources that the pod requests."""

from lahar.api.quantity import CPU, MEMORY
from lahar.cluster.model.task import Task
from lahar.cluster.nodes.arrays import Mask, Scores
from lahar.scheduler.framework.arguments import Arguments
from lahar.scheduler.framework.hooks import LoadScore, Plugin, Score
from lahar.scheduler.framework.load import Load
from lahar.scheduler.rules.service_packing import ServicePacking


def resource_weights(arguments: Arguments, prefix: str) -> dict[str, float]:
    weights = {name: arguments.number(f"{prefix}.{name}", 1) for name in (CPU, MEMORY)}
    for name in arguments.names(f"{prefix}.resources"):
        weights[name] = arguments.number(f"{prefix}.resources.{name}", 1)
    return weights


class Binpack(Plugin, LoadScore, Score):
    def configure(self, arguments: Arguments) -> None:
        self._weight = arguments.number("binpack.weight", 1)
        self._weights = {k: w for k, w in resource_weights(arguments, "binpack").items() if w}
        self._services = ServicePacking(self.cluster)

    def score(self, task: Task, fits: Mask) -> Scores | None:
        """For a pod that never ends, a node with another counts as a full node's score more."""
        alike = self._services.alike(task, fits)
        return None if alike is None else 100 * self._weight * alike

    def score_load(self, load: Load) -> Scores | None:
        weights = {name: w for name, w in self._weights.items() if name in load.shape.request}
        scores, scale = None, 100 * self._weight / (sum(weights.values()) or 1)
        for name, weight in weights.items():
            part = load.fraction(name) * (weight * scale)
            scores = part if scores is None else scores + part
        return scores


PLUGIN = Binpack
