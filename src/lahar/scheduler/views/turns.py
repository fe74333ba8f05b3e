"""The order in which the waiting jobs would take their turns."""

import heapq

from lahar.cluster.model.job import Job
from lahar.cluster.model.task import PLACED
from lahar.scheduler.cycle.job_sync import HOPELESS
from lahar.scheduler.cycle.loop import Cycle
from lahar.scheduler.framework.policy import Line, Policy


def runs(job: Job, policy: Policy) -> bool:
    """Whether its gang has nodes. Further pods of it may still wait."""
    return policy.started(job) and job.states[PLACED] > 0


def turns(cycle: Cycle, most: int | None = None) -> list[Job]:
    """Each job counts against its queue's share once it has had its turn, so queues alternate as
    they will. Jobs that no free room would start come last. Only the first `most` are returned."""
    session, policy, pending = cycle.session, cycle.session.policy, cycle.pending
    first, last = list[Job](), list[Job]()
    lines: dict[Line, list[Job]] = {}
    for equivalents in pending.classes.values():
        for job, key in zip(equivalents.jobs[:most], equivalents.job_keys, strict=False):
            if equivalents.reason and equivalents.reason.cause in HOPELESS:
                last.append(job)
            elif equivalents.urgent:
                first.append(job)
            else:
                lines.setdefault(policy.line_of(job, equivalents.queue, key), []).append(job)
    stacks = [
        sorted(jobs, key=lambda job: pending.places[job][1], reverse=True)
        for jobs in lines.values()
    ]
    heap = sorted((pending.position(stack[-1]), index) for index, stack in enumerate(stacks))
    order = [job for job in sorted(first, key=pending.position) if not runs(job, policy)]
    with session.txn.dry_run():
        while heap and (most is None or len(order) < most):
            known, index = heapq.heappop(heap)
            stack = stacks[index]
            if pending.position(stack[-1]) == known:
                if not runs(job := stack.pop(), policy):
                    order.append(job)
                if demand := next(session.iter_demands(job), None):
                    session.txn.charge(demand.queue, demand.tasks[0], demand.amounts)
            if stack:
                heapq.heappush(heap, (pending.position(stack[-1]), index))
    last.sort(key=lambda job: (job.created, job.arrival))
    return [*order, *(job for job in last if not runs(job, policy))][:most]
