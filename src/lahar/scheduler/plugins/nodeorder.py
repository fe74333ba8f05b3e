"""kube-scheduler's scores, each from 0 to 100 and times its weight."""

from functools import lru_cache

import numpy as np

from lahar.api.quantity import CPU, GPU, MEMORY
from lahar.cluster.model.shape import NodeRules
from lahar.cluster.model.task import Task
from lahar.cluster.nodes.arrays import Mask, Scores
from lahar.scheduler.framework.arguments import Arguments
from lahar.scheduler.framework.hooks import LoadScore, Plugin, Score
from lahar.scheduler.framework.load import Load
from lahar.scheduler.rules.node_rules import count_untolerated
from lahar.scheduler.rules.pod_rules import PodRuleEvaluator

_WEIGHTS = {
    "leastrequested": 1,
    "mostrequested": 0,
    "balancedresource": 1,
    "nodeaffinity": 2,
    "podaffinity": 2,
    "tainttoleration": 3,
    "imagelocality": 1,
    "podtopologyspread": 2,
}
# Image sizes below the first score 0; the second, for each container, scores 100.
_SMALL_IMAGE = 23 * 2**20
_LARGE_IMAGE = 1000 * 2**20


class NodeOrder(Plugin, LoadScore, Score):
    def configure(self, arguments: Arguments) -> None:
        self._weights = {
            name: arguments.number(f"{name}.weight", w) for name, w in _WEIGHTS.items()
        }
        arguments.accept("selectorspread.weight")
        self._pod_rules = PodRuleEvaluator(self.cluster)
        self._preferences = lru_cache(256)(self._find_preferences)
        self._images = lru_cache(256)(self._score_images)

    def score_load(self, load: Load) -> Scores:
        weights = self._weights
        fullness = load.nominal_fraction(CPU) + load.nominal_fraction(MEMORY)
        scores = fullness * (50 * (weights["mostrequested"] - weights["leastrequested"]))
        if weights["balancedresource"] and load.shape.request:
            scores -= _imbalance(load) * (100 * weights["balancedresource"])
        if weights["imagelocality"] and self.cluster.nodes.images:
            locality = self._images(self.cluster.nodes.epoch, load.shape.images)
            scores += locality[load.rows] * weights["imagelocality"]
        return scores

    def score(self, task: Task, fits: Mask) -> Scores | None:
        """The scores that are scaled against the other nodes that fit."""
        weights = self._weights
        preferred, taint_counts = self._preferences(self.cluster.nodes.epoch, task.shape.node_rules)
        parts = []
        if preferred is not None:
            parts.append(_scaled(preferred, fits) * weights["nodeaffinity"])
        if taint_counts is not None:
            parts.append(_scaled(taint_counts, fits) * -weights["tainttoleration"])
        if task.peers or task.shape.pod_rules:
            for name, score in (
                ("podaffinity", self._pod_rules.score_affinity),
                ("podtopologyspread", self._pod_rules.score_spread),
            ):
                if weights[name] and (scores := score(task, fits)) is not None:
                    parts.append(scores * weights[name])
        return sum(parts[1:], parts[0]) if parts else None

    def _find_preferences(
        self, _epoch: int, rules: NodeRules
    ) -> tuple[Scores | None, Scores | None]:
        nodes = self.cluster.nodes
        preferred = np.zeros(nodes.size)
        for term in rules.preferred:
            preferred += nodes.matching_term(term.preference) * term.weight
        taint_counts = count_untolerated(nodes, rules, ("PreferNoSchedule",)).astype(float)
        return preferred if preferred.any() else None, taint_counts if taint_counts.any() else None

    def _score_images(self, _epoch: int, images: tuple[str, ...]) -> Scores:
        """An image that few nodes have counts for less, or those would get every such pod."""
        nodes = self.cluster.nodes
        present = np.zeros(nodes.size)
        for image in images:
            tagged = image if ":" in image.rpartition("/")[2] else f"{image}:latest"
            if sizes := nodes.images.get(tagged):
                spread = len(sizes) / np.count_nonzero(nodes.present)
                present[list(sizes)] += np.array(list(sizes.values())) * spread
        most = _LARGE_IMAGE * max(len(images), 1)
        scores: Scores = (present.clip(_SMALL_IMAGE, most) - _SMALL_IMAGE) * (
            100 / (most - _SMALL_IMAGE)
        )
        return scores


def _imbalance(load: Load) -> Scores:
    """The standard deviation of the fractions in use."""
    cpu, memory = load.fraction(CPU), load.fraction(MEMORY)
    if GPU not in load.shape.request:
        return np.abs(cpu - memory) * 0.5
    gpu = load.fraction(GPU)
    return np.sqrt((cpu - memory) ** 2 + (cpu - gpu) ** 2 + (memory - gpu) ** 2) / 3


def _scaled(values: Scores, fits: Mask) -> Scores:
    scaled: Scores = values * (100 / (values.max(where=fits, initial=0) or 1))
    return scaled


PLUGIN = NodeOrder
