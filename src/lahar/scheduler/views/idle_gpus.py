"""Counts the GPUs that are free, and that holds keep from jobs which wait for them."""

import numpy as np

from lahar.api.quantity import is_gpu
from lahar.scheduler.cycle.loop import Cycle
from lahar.scheduler.framework.wait import Cause


def idle_gpus(cycle: Cycle) -> int:
    """The free GPUs in held room; 0 unless some job waits because of a hold."""
    reasons = (each.reason for each in cycle.pending.classes.values())
    if not any(reason and reason.cause is Cause.HELD for reason in reasons):
        return 0
    rooms, idle = [hold.kept for hold in cycle.holds.plans.values()], 0
    for name in {name for room in rooms for name in room.amounts if is_gpu(name)}:
        kept = np.zeros_like(free := cycle.session.cluster.nodes.free[name])
        for room in rooms:
            kept[room.rows] += room.amounts.get(name, 0)
        idle += int(np.minimum(kept, free).clip(0).sum())
    return idle
