"""Keeps a queue to the node groups that its affinity names.

Limits for each group are in `label_quota`, which this plugin's presence turns on.
"""

from collections.abc import Iterator

import numpy as np

from lahar.api import keys
from lahar.api.scheduling import QueueAffinity
from lahar.api.selectors import Requirement
from lahar.cluster.model.task import Task
from lahar.cluster.nodes.arrays import Mask, Scores
from lahar.scheduler.framework.arguments import Arguments
from lahar.scheduler.framework.hooks import Plugin, Restrict, Score
from lahar.scheduler.framework.verdict import Rejection, Verdict


class NodeGroup(Plugin, Restrict, Score):
    reads_queue = True

    def configure(self, arguments: Arguments) -> None:
        self._strict = arguments.flag("strict", True)
        self._ordered = arguments.flag("enablePreferredOrder", False)

    def restrict(self, task: Task) -> Iterator[Rejection]:
        nodes, affinity = self.cluster.nodes, self._affinity(task)
        if affinity is None:
            barred = nodes.present if self._strict else nodes.label(keys.NODEGROUP).codes > 0
            yield Rejection(barred, Verdict.NEVER, "its queue has no node group affinity")
            return
        liked, disliked = affinity.node_group_affinity, affinity.node_group_anti_affinity
        allowed = self._in(*liked.required, *liked.preferred) & ~self._in(*disliked.required)
        # A preferred anti-affinity makes a group the last resort, whatever else names it.
        allowed |= self._in(*disliked.preferred)
        yield Rejection(~allowed, Verdict.NEVER, "not in a node group of its queue")

    def score(self, task: Task, fits: Mask) -> Scores | None:
        affinity = self._affinity(task)
        if affinity is None:
            return None
        liked, disliked = affinity.node_group_affinity, affinity.node_group_anti_affinity
        if not liked.preferred and not disliked.preferred:
            return None
        worth = dict.fromkeys(liked.required, 100.0)
        preferred = list(dict.fromkeys(liked.preferred))
        for index, name in enumerate(preferred):
            rank = 1 - index / len(preferred) if self._ordered else 1
            worth[name] = worth.get(name, 0) + 50 * rank
        worth |= dict.fromkeys(disliked.preferred, -1.0)
        column = self.cluster.nodes.label(keys.NODEGROUP)
        by_code = np.array([worth.get(name or "", 0.0) for name in column.code_of])
        return by_code[column.codes]

    def _in(self, *groups: str) -> Mask:
        return self.cluster.nodes.matching((Requirement(keys.NODEGROUP, "In", groups),))

    def _affinity(self, task: Task) -> QueueAffinity | None:
        queue = task.job.queue if task.job else None
        if queue is None:
            return None
        ancestry = self.cluster.queues.lineage(queue) if self.hierarchy else (queue,)
        stated = (each.spec.affinity for each in ancestry)
        return next((each for each in stated if each and each != QueueAffinity()), None)


PLUGIN = NodeGroup
