"""Cuts a recording off at an earlier time, so that runs which got unequally far can be compared."""

import dataclasses

from msgspec.structs import replace

from lahar.sim.results.recording import Recording
from lahar.sim.results.results import JobRow, Report, Run
from lahar.sim.results.summary import summarise


def truncated(recording: Recording, end: float) -> Recording:
    """What had happened by `end`. A job that had yet to finish counts as Pending or Running."""
    report = recording.report
    runs = [_run_by(run, end) for run in report.runs if run.start <= end]
    evictions: dict[str, int] = {}
    for run in runs:
        evictions[run.job] = evictions.get(run.job, 0) + (run.outcome == "evicted")
    jobs = [_job_by(job, end, evictions) for job in report.jobs if job.submitted <= end]
    sizes = [each for each in recording.sizes if each[0] <= end]
    return Recording(
        Report(runs, jobs, summarise(runs, jobs, sizes, recording.idle_gpus, end), report.warnings),
        sizes,
        [
            each if _by(each.end, end) is not None else dataclasses.replace(each, end=None)
            for each in recording.kept
            if each.start <= end
        ],
        {
            queue: earlier
            for queue, usage in recording.usage.items()
            if (earlier := [each for each in usage if each.since <= end])
        },
        recording.idle_gpus,
        interrupted=True,
    )


def _run_by(run: Run, end: float) -> Run:
    if _by(run.end, end) is not None:
        return run
    return replace(run, end=None, outcome="running", cause=None)


def _job_by(job: JobRow, end: float, evictions: dict[str, int]) -> JobRow:
    if _by(job.finished, end) is not None:
        return job
    started = _by(job.started, end)
    return replace(
        job,
        phase="Pending" if started is None else "Running",
        started=started,
        finished=None,
        reason=None,
        evictions=evictions.get(job.job, 0),
        deleted=False,
    )


def _by(moment: float | None, end: float) -> float | None:
    return moment if moment is not None and moment <= end else None
