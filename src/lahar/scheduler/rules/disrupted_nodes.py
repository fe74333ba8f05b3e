"""Steers a job's pods away from the nodes on which its earlier pods were disrupted."""

import numpy as np

from lahar.cluster.model.task import Task
from lahar.cluster.nodes.arrays import Mask, Scores
from lahar.cluster.state import Cluster
from lahar.scheduler.framework.hooks import Score

_PENALTY = 1e6
"""More than all plugins' scores together, so that any other node that fits is preferred."""


class DisruptedNodes(Score):
    """Among such nodes, the one whose disruption is oldest is preferred."""

    def __init__(self, cluster: Cluster) -> None:
        self._nodes = cluster.nodes
        self.now = 0.0

    def score(self, task: Task, fits: Mask) -> Scores | None:
        if task.job is None or not task.job.disruptions:
            return None
        scores, row_of = np.zeros(len(fits)), self._nodes.row_of
        for number, each in enumerate(task.job.recent_disruptions(self.now), 1):
            if each.node in row_of:
                scores[row_of[each.node]] = -_PENALTY * number
        return scores
