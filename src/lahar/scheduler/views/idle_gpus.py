"""Counts the GPUs that are free, and that holds keep from jobs which wait for them."""

import numpy as np

from lahar.api.quantity import is_gpu
from lahar.cluster.model.job import Job
from lahar.scheduler.cycle.loop import Cycle
from lahar.scheduler.framework.wait import Cause


def idle_gpus(cycle: Cycle) -> int:
    """The free GPUs in held room; 0 unless a job that wants GPUs waits because of a hold."""
    if not any(
        each.reason and each.reason.cause is Cause.HELD and _wants_gpus(each.jobs[0])
        for each in cycle.pending.classes.values()
    ):
        return 0
    rooms, idle = [hold.kept for hold in cycle.holds.plans.values()], 0
    for name in {name for room in rooms for name in room.amounts if is_gpu(name)}:
        kept = np.zeros_like(free := cycle.session.cluster.nodes.free[name])
        for room in rooms:
            kept[room.rows] += room.amounts.get(name, 0)
        idle += int(np.minimum(kept, free).clip(0).sum())
    return idle


def _wants_gpus(job: Job) -> bool:
    return any(is_gpu(name) for each in job.pending for name in each.shape.request)
