"""The order in which the waiting jobs would take their turns."""

import heapq

from lahar.cluster.model.job import Job
from lahar.scheduler.cycle.job_sync import HOPELESS
from lahar.scheduler.cycle.loop import Cycle
from lahar.scheduler.framework.policy import Line


def turns(cycle: Cycle) -> list[Job]:
    """Each job counts against its queue's share once it has had its turn, so queues alternate as
    they will. Jobs that no free room would start come last."""
    session, pending = cycle.session, cycle.pending
    first, last = list[Job](), list[Job]()
    lines: dict[Line, list[Job]] = {}
    for job in sorted(pending.places, key=lambda job: pending.places[job][1], reverse=True):
        equivalents, key = pending.places[job]
        if equivalents.reason and equivalents.reason.cause in HOPELESS:
            last.append(job)
        elif equivalents.urgent:
            first.append(job)
        else:
            lines.setdefault(session.policy.line_of(job, equivalents.queue, key), []).append(job)
    stacks = list(lines.values())
    heap = sorted((pending.position(stack[-1]), index) for index, stack in enumerate(stacks))
    order = sorted(first, key=pending.position)
    with session.txn.dry_run():
        while heap:
            known, index = heapq.heappop(heap)
            stack = stacks[index]
            if pending.position(stack[-1]) == known:
                order.append(job := stack.pop())
                if demand := next(session.iter_demands(job), None):
                    session.txn.charge(demand.queue, demand.tasks[0], demand.amounts)
            if stack:
                heapq.heappush(heap, (pending.position(stack[-1]), index))
    return order + sorted(last, key=lambda job: (job.created, job.arrival))
