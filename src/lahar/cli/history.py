"""`lahar history`."""

from collections.abc import Callable, Iterator
from enum import StrEnum
from operator import itemgetter
from typing import TYPE_CHECKING, Annotated

import typer

from lahar.api.duration import format_duration
from lahar.cli.listing import Format, FormatOption, Row, print_columns, print_csv, print_json
from lahar.cli.periods import DEFAULT_DATABASE, DatabaseOption, Since, Until, read_period, stamp
from lahar.cli.usage import OfNamespace, OfQueue, OfUser, head_of, hours, number

if TYPE_CHECKING:
    from lahar.history.reading import PastJob, Period


class State(StrEnum):
    WAITING = "waiting"
    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"
    UNKNOWN = "unknown"


def _duration(key: str) -> Callable[[Row], object]:
    return lambda row: None if row[key] is None else format_duration(row[key])


def _as_they_are(**headings: str) -> dict[str, Callable[[Row], object]]:
    return {heading: itemgetter(key) for heading, key in headings.items()}


_JOB_FIELDS = """uid namespace name kind queue user priorityClass priority timeLimit pods gpus
    models state submitted started ended wait elapsed evictions gpuHours"""
_JOB_COLUMNS = {
    **_as_they_are(Namespace="namespace", Name="name", Kind="kind", Queue="queue", User="user"),
    **_as_they_are(Pods="pods", GPUs="gpus", State="state", Submitted="submitted"),
    "Wait": _duration("wait"),
    "Elapsed": _duration("elapsed"),
    "GPUHours": lambda row: f"{row['gpuHours']:.2f}",
}
_RUN_FIELDS = """uid namespace job pod queue user node model gpus cpus started ended elapsed outcome
    cause exitCode gpuHours"""
_RUN_COLUMNS = {
    **_as_they_are(Namespace="namespace", Job="job", Pod="pod", Node="node", Model="model"),
    **_as_they_are(GPUs="gpus", Started="started"),
    "Elapsed": _duration("elapsed"),
    **_as_they_are(Outcome="outcome", Cause="cause", ExitCode="exitCode"),
}


def history(
    name: Annotated[
        str | None, typer.Argument(help="Only the jobs of this name.", show_default=False)
    ] = None,
    database: DatabaseOption = DEFAULT_DATABASE,
    since: Since = None,
    until: Until = None,
    queue: OfQueue = None,
    user: OfUser = None,
    namespace: OfNamespace = None,
    state: Annotated[State | None, typer.Option(help="Only the jobs in this state.")] = None,
    runs: Annotated[
        bool, typer.Option("--runs", help="List each time that a pod of theirs ran.")
    ] = False,
    output: FormatOption = Format.TABLE,
) -> None:
    """List the jobs that waited or ran in a period, like Slurm's sacct."""
    from lahar.history.reading import jobs_in
    from lahar.history.schema import jobs

    wanted = {"name": name, "queue": queue, "username": user, "namespace": namespace}
    conditions = [jobs.c[column] == value for column, value in wanted.items() if value is not None]
    with read_period(database, since, until) as reading:
        found = jobs_in(reading.connection, reading.period, *conditions)
        rows_of = _run_rows if runs else _job_rows
        rows = (
            r for job in found if state in (None, job.state) for r in rows_of(job, reading.period)
        )
        if output is Format.JSON:
            print_json(head_of(reading), "runs" if runs else "jobs", rows)
        elif output is Format.CSV:
            print_csv((_RUN_FIELDS if runs else _JOB_FIELDS).split(), rows)
        else:
            print_columns(_RUN_COLUMNS if runs else _JOB_COLUMNS, rows)


def _job_rows(job: "PastJob", period: "Period") -> Iterator[Row]:
    from lahar.history.usage import seconds_in

    row, (pods, gpus) = job.row, job.size
    end = period.recording.seen_until if job.ended is None else job.ended
    yield {
        "uid": row.uid,
        "namespace": row.namespace,
        "name": row.name,
        "kind": row.kind,
        "queue": row.queue,
        "user": row.username,
        "priorityClass": row.priority_class,
        "priority": row.priority,
        "timeLimit": None if row.time_limit is None else number(row.time_limit),
        "pods": pods,
        "gpus": number(gpus),
        "models": ",".join(sorted({pod.model for pod in job.pods} - {""})),
        "state": job.state,
        "submitted": stamp(row.submitted),
        "started": stamp(job.started),
        "ended": stamp(job.ended),
        "wait": _between(row.submitted, end if job.started is None else job.started),
        "elapsed": None if job.started is None else _between(job.started, end),
        "evictions": sum(pod.outcome == "evicted" for pod in job.pods),
        "gpuHours": hours(sum(pod.gpus * seconds_in(pod, period) for pod in job.pods)),
    }


def _run_rows(job: "PastJob", period: "Period") -> Iterator[Row]:
    from lahar.history.usage import seconds_in

    for pod in job.pods:
        end = period.recording.seen_until if pod.ended is None else pod.ended
        if pod.started is None or pod.started >= period.until:
            continue
        if end > period.since or pod.started >= period.since:
            yield {
                "uid": pod.uid,
                "namespace": pod.namespace,
                "job": job.row.name,
                "pod": pod.name,
                "queue": pod.queue,
                "user": pod.username,
                "node": pod.node,
                "model": pod.model,
                "gpus": number(pod.gpus),
                "cpus": number(pod.cpus),
                "started": stamp(pod.started),
                "ended": stamp(pod.ended),
                "elapsed": _between(pod.started, end),
                "outcome": pod.outcome or "running",
                "cause": pod.cause,
                "exitCode": pod.exit_code,
                "gpuHours": hours(pod.gpus * seconds_in(pod, period)),
            }


def _between(start: float, end: float) -> float:
    return number(max(end - start, 0))
