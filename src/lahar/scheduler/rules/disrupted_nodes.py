"""Steers a job's pods away from the nodes on which its earlier pods failed or were disrupted."""

import numpy as np

from lahar.cluster.model.task import Task
from lahar.cluster.nodes.arrays import Mask, Scores
from lahar.cluster.state import Cluster
from lahar.scheduler.framework.hooks import Score

_PENALTY = 1e6
"""More than all plugins' scores together, so that any other node that fits is preferred."""


class DisruptedNodes(Score):
    """Among such nodes, the one whose trouble is oldest is preferred."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def score(self, task: Task, fits: Mask) -> Scores | None:
        job, cluster = task.job, self._cluster
        if job is None or not (job.disruptions or cluster.node_failures.by_job):
            return None
        names = cluster.node_failures.nodes_of(job, cluster.now)
        names += (each.node for each in job.recent_disruptions(cluster.now))
        if not names:
            return None
        scores, row_of = np.zeros(len(fits)), cluster.nodes.row_of
        for number, name in enumerate(names, 1):
            if name in row_of:
                scores[row_of[name]] = -_PENALTY * number
        return scores
