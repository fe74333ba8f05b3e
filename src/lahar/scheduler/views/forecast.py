"""When waiting jobs will start, if every pod runs for its whole time limit."""

from collections.abc import Callable
from itertools import islice

from lahar.cluster.model.job import Job
from lahar.cluster.model.queues import Queue
from lahar.cluster.model.task import FOREVER
from lahar.scheduler.cycle.loop import Cycle
from lahar.scheduler.holds.expected_ends import ExpectedEnds, play_out, start_nominated

_MOST_PODS = 2048


def foreseeable(cycle: Cycle, depth: int) -> list[Job]:
    """The head of the line, as far as a forecast goes: each job costs a search for room."""
    cluster, jobs, pods = cycle.session.cluster, [], 0
    for job in islice(cycle.holds.in_order(), depth if cluster.timed or cluster.leaving else 0):
        jobs.append(job)
        pods += job.spec.min_member
        if pods > _MOST_PODS:
            break
    return jobs


def expected_starts(
    cycle: Cycle, jobs: list[Job], now: float, has_time: Callable[[], bool] = lambda: True
) -> dict[Job, float]:
    """Each job in turn takes the room that comes free first, and then runs for its own limit.

    A job gets no estimate if it waits for a pod with no limit, or for anything but pods' ends.
    """
    session, starts = cycle.session, {}
    ends = ExpectedEnds(session.cluster)
    ends.advance(now)
    # What an earlier job leaves over, on a node or in a queue, is free only from that job's start.
    free_from: dict[int | Queue, float] = {}
    with session.txn.dry_run():
        start_nominated(session, cycle.nominations, now)
        for job in jobs:
            if not has_time():
                break
            if job in cycle.nominations.by_job:
                continue
            plans = (session.find_room(demand, ends) for demand in session.demands(job))
            plan = next(filter(None, plans), None)
            if plan is None:
                continue
            freed: set[int | Queue] = {task.row for task in plan.victims}
            freed.update(queue for task in plan.victims for queue in _limits(task.job))
            used: list[int | Queue] = [
                *freed,
                *_limits(job),
                *(assignment.row for assignment in plan.assignments),
            ]
            start = max(ends.start(plan), *(free_from.get(place, now) for place in used))
            free_from |= dict.fromkeys(freed, start)
            play_out(session, plan.victims, plan.assignments, start)
            if now < start < FOREVER:
                starts[job] = start
    return starts


def may_be_overtaken(cycle: Cycle, job: Job, now: float) -> bool:
    """Whether jobs that are waiting already could go in another order than the forecast's."""
    own = cycle.pending.places[job][0]
    others = (
        equivalents for equivalents in cycle.pending.classes.values() if equivalents is not own
    )
    if job is not next(cycle.holds.in_order()):
        return any(equivalents.feasible is not False for equivalents in others)
    policy = cycle.session.policy
    overdue = job.created + policy.waiting_time(job) <= now
    return any(
        (equivalents.queue is not job.queue and bool(policy.shares))
        or equivalents.jobs[0].priority > job.priority
        or (equivalents.jobs[0].priority == job.priority and not overdue)
        for equivalents in others
        if equivalents.feasible is not False
    )


def _limits(job: Job | None) -> list[Queue]:
    return [queue for queue in job.queue.path if queue.capability] if job and job.queue else []
