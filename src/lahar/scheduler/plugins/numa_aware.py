"""Turns on the allocator for exclusive CPUs, and prefers nodes where a pod spans few NUMA cells."""

from functools import cached_property

from lahar.cluster.model.task import Task
from lahar.cluster.nodes.arrays import Mask, Scores
from lahar.scheduler.allocators.numa.allocator import NumaCpus
from lahar.scheduler.framework.arguments import Arguments
from lahar.scheduler.framework.hooks import Plugin, Score


class NumaAware(Plugin, Score):
    def configure(self, arguments: Arguments) -> None:
        self._weight = arguments.number("weight", 1)
        if not self._weight:
            self.without = (Score,)

    @cached_property
    def _cpus(self) -> NumaCpus:
        return self.cluster.inventory(NumaCpus)

    def score(self, task: Task, fits: Mask) -> Scores | None:
        request = task.shape.requests.get(self._cpus)
        if request is None or not (request.policy and request.containers):
            return None
        cells = self._cpus.table.rooms(request.containers).cells
        most = int(cells.max(where=fits, initial=1))
        return (1 - cells / most) * (100 * self._weight)


PLUGIN = NumaAware
