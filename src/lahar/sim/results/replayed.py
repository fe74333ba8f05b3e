"""Imported jobs as they really fared, in the form of simulated ones, to be summarised alike."""

import math

from msgspec.structs import replace

from lahar.sim.inputs.recorded import Recorded, RecordedOutcome
from lahar.sim.results.results import JobEnding, JobRow

_OUTCOMES: dict[RecordedOutcome, JobEnding] = {
    "completed": "completed",
    "failed": "failed",
    "cancelled": "deleted",
    "running": "running",
    "waiting": "waiting",
}


def as_recorded(job: JobRow, recorded: Recorded, end: float, *, cut: bool) -> JobRow:
    """If the replay was `cut` at `end`, the record is cut there too."""
    age = end - job.submitted
    horizon = age if cut else math.inf
    outcome, turnaround = _OUTCOMES[recorded.outcome], recorded.turnaround
    if recorded.wait is not None and recorded.wait <= horizon:
        started = job.submitted + recorded.wait
        wait = min(recorded.wait + recorded.later_wait, horizon)
        if turnaround is not None and turnaround > horizon:
            outcome, turnaround = "running", None
    else:
        started = None
        if outcome == "waiting" or recorded.wait is not None or (turnaround or 0) > horizon:
            outcome, turnaround = "waiting", None
        wait = age if outcome == "waiting" else turnaround or 0.0
    finished = None if turnaround is None else job.submitted + turnaround
    return replace(job, started=started, finished=finished, outcome=outcome, wait=wait)
