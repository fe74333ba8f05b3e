"""Prefers the nodes that would be fullest, in the resources that the pod requests."""

from lahar.api.quantity import CPU, MEMORY
from lahar.cluster.nodes.arrays import Scores
from lahar.scheduler.framework.arguments import Arguments
from lahar.scheduler.framework.hooks import LoadScore, Plugin
from lahar.scheduler.framework.load import Load


def resource_weights(arguments: Arguments, prefix: str) -> dict[str, float]:
    weights = {name: arguments.number(f"{prefix}.{name}", 1) for name in (CPU, MEMORY)}
    for name in arguments.names(f"{prefix}.resources"):
        weights[name] = arguments.number(f"{prefix}.resources.{name}", 1)
    return weights


class Binpack(Plugin, LoadScore):
    def configure(self, arguments: Arguments) -> None:
        self._weight = arguments.number("binpack.weight", 1)
        self._weights = {k: w for k, w in resource_weights(arguments, "binpack").items() if w}

    def score_load(self, load: Load) -> Scores | None:
        weights = {name: w for name, w in self._weights.items() if name in load.shape.request}
        scores, scale = None, 100 * self._weight / (sum(weights.values()) or 1)
        for name, weight in weights.items():
            part = load.fraction(name) * (weight * scale)
            scores = part if scores is None else scores + part
        return scores


PLUGIN = Binpack
