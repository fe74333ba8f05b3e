"""When waiting jobs will start, if every pod runs for its whole time limit."""

from itertools import islice

from lahar.cluster.job import Job
from lahar.cluster.task import FOREVER
from lahar.scheduler.cycle import Cycle
from lahar.scheduler.ends import Ends, play_out

MOST_FORECAST = 200


def expected_starts(cycle: Cycle, now: float) -> dict[Job, float]:
    """Each job in turn takes the room that comes free first, and then runs for its own limit."""
    session, starts = cycle.session, {}
    if not session.cluster.timed and not session.cluster.leaving:
        return {}
    ends = Ends(session.cluster)
    ends.advance(now)
    free_from: dict[int, float] = {}
    """By row: room that an earlier job left over is free only from that job's start."""
    with session.txn.dry_run():
        for job in islice(cycle.holds.in_order(), MOST_FORECAST):
            plans = (session.find_room(demand, ends) for demand in session.demands(job))
            if plan := next(filter(None, plans), None):
                rows = {spot.row for spot in plan.spots} | {task.row for task in plan.victims}
                start = max(ends.start(plan), *(free_from.get(row, now) for row in rows))
                free_from |= dict.fromkeys({task.row for task in plan.victims}, start)
                play_out(session, plan.victims, plan.spots, start)
                if start < FOREVER:
                    starts[job] = start
    return starts
