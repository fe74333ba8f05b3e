"""Counts the GPUs that no pod uses, by why they are idle."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from lahar.api.quantity import gpus_in, is_gpu
from lahar.cluster.model.job import Job
from lahar.cluster.nodes.arrays import Amounts, Rows
from lahar.scheduler.cycle.loop import Cycle
from lahar.scheduler.framework.wait import Cause
from lahar.scheduler.views.occupancy import gpus_by_node, out_of_service

_WANT_ROOM = (Cause.NODES, Cause.HELD, Cause.PREEMPTED)
_WANT_QUOTA = (Cause.QUOTA, Cause.ENQUEUE, Cause.RULE)


class Idleness(NamedTuple):
    """Why some GPUs are idle."""

    cause: Literal["held", "starting", "unavailable", "reserved", "quota", "nodes", "unwanted"]
    name: str = ""
    """The job that they are kept for or do not suit, the reservation, or the queue."""


def idle_under_holds(cycle: Cycle) -> int:
    """The free GPUs in held room; 0 unless a job that wants GPUs waits because of a hold."""
    return sum(int(amounts.sum()) for _, _, amounts in _held(cycle))


def idle_gpus(cycle: Cycle, now: float) -> dict[Idleness, int]:
    """All idle GPUs. Each counts for the first cause that applies, in the order of `Idleness`."""
    cluster = cycle.session.cluster
    used, size = gpus_by_node(cluster, cycle.session.policy)
    idle, counts = size - used, Counter[Idleness]()
    if not idle.any():
        return {}

    def count(why: Idleness, rows: Rows, most: Amounts | None = None) -> None:
        taken = idle[rows] if most is None else np.minimum(idle[rows], most)
        counts[why] += int(taken.sum())
        idle[rows] -= taken

    for job, rows, amounts in _held(cycle):
        count(Idleness("held", job.name), rows, amounts)
    for job, nomination in cycle.nominations.by_job.items():
        for room in nomination.kept:
            row, gpus = np.array([room.assignment.row]), np.array([gpus_in(room.amounts)])
            count(Idleness("starting", job.name), row, gpus)
    count(Idleness("unavailable"), np.flatnonzero(out_of_service(cluster)))
    for each in cluster.reservations:
        if each.is_active(now):
            count(Idleness("reserved", each.name), np.flatnonzero(each.nodes))
    for queue, rows in _stopped_by_quota(cycle, idle):
        count(Idleness("quota", queue), rows)
    if rest := int(idle.sum()):
        counts[_why_not_taken(cycle)] += rest
    return +counts


def _held(cycle: Cycle) -> Iterator[tuple[Job, Rows, Amounts]]:
    if not cycle.holds.plans or not any(
        each.reason and each.reason.cause is Cause.HELD and _wants_gpus(each.jobs[0])
        for each in cycle.pending.classes.values()
    ):
        return
    free: dict[str, Amounts] = {}
    for job, hold in cycle.holds.plans.items():
        for name in filter(is_gpu, hold.kept.amounts):
            if name not in free:
                free[name] = cycle.session.cluster.nodes.free[name].clip(0)
            amounts = np.minimum(hold.kept.amounts[name], free[name][hold.kept.rows])
            free[name][hold.kept.rows] -= amounts
            yield job, hold.kept.rows, amounts


def _stopped_by_quota(cycle: Cycle, idle: Amounts) -> Iterator[tuple[str, Rows]]:
    """The queue of each such job that has enough `idle` GPUs on nodes it can use, and those."""
    session, total = cycle.session, idle.sum()
    for each in cycle.pending.classes.values():
        gpus = (
            gpus_in(each.amounts or {}) if each.reason and each.reason.cause in _WANT_QUOTA else 0
        )
        if 0 < gpus <= total and (demand := next(session.iter_demands(each.jobs[0]), None)):
            task = max(demand.tasks, key=lambda task: gpus_in(task.shape.request))
            usable = session.fit.possible(task)
            if idle[usable & (idle >= gpus_in(task.shape.request))].sum() >= gpus:
                yield each.queue.name, np.flatnonzero(usable)
                total = idle.sum()


def _why_not_taken(cycle: Cycle) -> Idleness:
    """It names the oldest job that waits for GPUs."""
    oldest: Job | None = None
    for each in cycle.pending.classes.values():
        job, cause = each.jobs[0], each.reason.cause if each.reason else None
        if cause in (*_WANT_ROOM, *_WANT_QUOTA) and (not oldest or job.arrival < oldest.arrival):
            oldest = job if _wants_gpus(job) else oldest
    return Idleness("nodes", oldest.name) if oldest else Idleness("unwanted")


def _wants_gpus(job: Job) -> bool:
    return any(is_gpu(name) for each in job.pending for name in each.shape.request)
