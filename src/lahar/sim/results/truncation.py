"""Cuts a recording off at an earlier time, so that runs which got unequally far can be compared."""

import dataclasses

from msgspec.structs import replace

from lahar.sim.results.recording import Recording
from lahar.sim.results.results import JobRow, Report, Run, Wait
from lahar.sim.results.summary import add_totals, summarise


def truncated(recording: Recording, end: float) -> Recording:
    """What had happened by `end`. A job that had yet to finish counts as Pending or Running."""
    report = recording.report
    runs = [_run_by(run, end) for run in report.runs if run.start <= end]
    # Jobs are in order of submission, so the runs' indexes still hold.
    jobs = [_job_by(job, end) for job in report.jobs if job.submitted <= end]
    add_totals(jobs, runs, end)
    sizes = [each for each in recording.sizes if each[0] <= end]
    summary = summarise(runs, jobs, sizes, recording.idle_gpus, end, cut=True)
    return recording._replace(
        report=Report(runs, jobs, summary, report.warnings),
        sizes=sizes,
        kept=[
            each if _by(each.end, end) is not None else dataclasses.replace(each, end=None)
            for each in recording.kept
            if each.start <= end
        ],
        usage={
            queue: earlier
            for queue, usage in recording.usage.items()
            if (earlier := [each for each in usage if each.since <= end])
        },
        interrupted=True,
    )


def _run_by(run: Run, end: float) -> Run:
    if _by(run.lost_at, end) is not None:
        return replace(run, end=_by(run.end, end))
    run = replace(run, cause=None, lost_at=None, evicted_for=None)
    return run if _by(run.end, end) is not None else replace(run, end=None, outcome="running")


def _job_by(job: JobRow, end: float) -> JobRow:
    if _by(job.finished, end) is not None:
        return replace(job)
    started = _by(job.started, end)
    waits = [Wait(wait.start, _by(wait.end, end)) for wait in job.waits if wait.start <= end]
    in_line = started is None or any(wait.end is None for wait in waits)
    return replace(
        job,
        phase="Pending" if in_line else "Running",
        started=started,
        finished=None,
        reason=None,
        deleted=False,
        outcome="waiting" if in_line else "running",
        waits=waits,
    )


def _by(moment: float | None, end: float) -> float | None:
    return moment if moment is not None and moment <= end else None
