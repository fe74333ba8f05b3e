"""Turns on the allocators that read this plugin's arguments, and scores nodes for vGPU and vNPU."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from lahar.api.quantity import GPU
from lahar.cluster.model.task import Task
from lahar.cluster.nodes.arrays import Mask, Scores
from lahar.scheduler.allocators.ascend.allocator import Ascend
from lahar.scheduler.allocators.gpus.allocator import Gpus
from lahar.scheduler.allocators.gpus.settings import read_settings
from lahar.scheduler.framework.arguments import Arguments
from lahar.scheduler.framework.hooks import Filter, Plugin, Score
from lahar.scheduler.framework.verdict import Rejection, Verdict


class DeviceShare(Plugin, Filter, Score):
    def configure(self, arguments: Arguments) -> None:
        settings = read_settings(arguments)
        self._policy, self._weight = settings.schedule_policy, settings.schedule_weight
        self._vgpu = "vgpu" in settings.enabled
        if not ((self._vgpu or settings.ascend) and self._policy and self._weight):
            self.without = (Score,)

    @cached_property
    def _gpus(self) -> Gpus:
        return self.cluster.inventory(Gpus)

    @cached_property
    def _ascend(self) -> Ascend:
        return self.cluster.inventory(Ascend)

    def filter(self, task: Task) -> Sequence[Rejection]:
        """Keeps pods that request `nvidia.com/gpu` off cards that other pods share."""
        also_whole = self._gpus.table.also_whole
        if not also_whole or GPU not in task.shape.request:
            return ()
        rows = np.fromiter(also_whole, np.intp)
        short = rows[self._gpus.picker.unshared(rows) < task.shape.request[GPU]]
        return [Rejection(self.cluster.nodes.mask(short), Verdict.BUSY, "too few unshared GPUs")]

    def score(self, task: Task, fits: Mask) -> Scores | None:
        if not task.shape.requests:
            return None
        parts = []
        request = task.shape.requests.get(self._gpus)
        if self._vgpu and request and request.sharing == "vgpu":
            free_room = self._gpus.picker.free_room
            parts += [free_room(task, ask).scores(self._policy) for ask in request.containers]
        if chips := task.shape.requests.get(self._ascend):
            parts.append(self._ascend.scores(chips))
        return sum(parts[1:], parts[0]) * self._weight if parts else None


PLUGIN = DeviceShare
