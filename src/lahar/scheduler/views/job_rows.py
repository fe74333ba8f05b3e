"""Workloads that wait or run, for `lahar job list -o wide` and the live page."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

import msgspec

from lahar.api import batch, keys
from lahar.api.meta import Object, seconds
from lahar.api.quantity import gpus_in
from lahar.api.scheduling import DEFAULT_QUEUE
from lahar.cluster.model.job import Job
from lahar.cluster.model.task import FOREVER, Task
from lahar.scheduler.views.diagnosis import Detail
from lahar.scheduler.views.estimate import NoEstimate
from lahar.scheduler.views.inspection import Inspection

JobState = Literal["Starting", "Pending", "Running", "Suspended", "Idle"]


class JobRow(msgspec.Struct, rename="camel", gc=False):
    namespace: str
    name: str
    kind: str
    state: JobState
    queue: str
    user: str
    gpus: int
    priority: int | str
    created: float
    pod_group: str = ""
    """As `namespace/name`."""
    turn: int | None = None
    """Its place among the waiting jobs, from 1."""
    ends_at: float = FOREVER
    """By its time limit."""
    starts_at: float = FOREVER
    earliest_start: float | None = None
    """Set if `starts_at` rests on predicted run times."""
    latest_start: float | None = None
    no_estimate: NoEstimate | None = None
    cause: str | None = None
    reason: str = ""


def job_rows(state: Inspection) -> Iterator[JobRow]:
    """Those that start, those that wait in the order of their turns, and those that run."""
    by_state = defaultdict[JobState, list[Job]](list)
    for job in state.jobs():
        by_state[state_of(state, job)].append(job)
    starting = sorted(by_state["Starting"], key=lambda j: (-j.priority, j.created, j.arrival))
    waiting = in_order_of_turns(state, by_state["Pending"])
    running = sorted(by_state["Running"], key=end_order)
    return (job_row(state, job) for job in (*starting, *waiting, *running))


def state_of(state: Inspection, job: Job) -> JobState:
    if job.group and state.runs(job):
        return "Starting" if all(map(state.is_starting, job.placed())) else "Running"
    waits = job in state.pending_jobs() if job.group else bool(job.pending)
    return "Pending" if waits else "Idle"


def in_order_of_turns(state: Inspection, waiting: list[Job], most: int | None = None) -> list[Job]:
    """Pods whose PodGroup does not exist get no turn, and come last."""
    return [*state.turns(most), *(job for job in waiting if job.group is None)][:most]


def end_order(job: Job) -> tuple[float, float]:
    """Sorts running jobs by the end of their time limits."""
    return max((task.started + task.limit for task in job.placed()), default=FOREVER), job.created


def job_row(state: Inspection, job: Job) -> JobRow:
    job_state, (kind, name) = state_of(state, job), job.workload
    tasks = job.placed()
    if job.group is None:
        tasks = list(job.tasks.values())
    elif job_state == "Pending" and (demand := state.demand(job)):
        tasks += demand.tasks
    requests = [task.shape.request for task in tasks] or [job.min_resources]
    row = JobRow(
        namespace=job.namespace,
        name=name,
        kind=kind,
        state=job_state,
        queue=job.queue.name if job.queue else "",
        user=job.user or job.namespace,
        gpus=sum(map(gpus_in, requests)),
        priority=job.priority,
        created=job.created if job.group else min(map(_created, tasks), default=state.now),
        pod_group=job.key,
    )
    if job_state == "Running":
        row.ends_at = end_order(job)[0]
    elif job_state == "Starting":
        row.starts_at = state.now
    if job_state in ("Pending", "Starting") and (diagnosis := state.diagnosis(job, Detail.BRIEF)):
        row.cause, row.reason = diagnosis.cause.value, diagnosis.brief
        if estimate := diagnosis.estimate:
            row.starts_at, row.earliest_start, row.latest_start = estimate
        elif job_state == "Pending":
            row.no_estimate = state.why_no_estimate(job, diagnosis.cause)
    return row


def suspended_row(job: batch.Job) -> JobRow | None:
    """None unless it is suspended. It then has no PodGroup, and so no other row."""
    if job.status.state.phase != "Aborted":
        return None
    meta, spec = job.metadata, job.spec
    facts = (user_of(job), 0, spec.priority_class_name, seconds(meta.creation_timestamp))
    return JobRow(
        meta.namespace, meta.name, "Job", "Suspended", spec.queue or DEFAULT_QUEUE, *facts
    )


def user_of(work: Object) -> str:
    return work.metadata.annotations.get(keys.USER) or work.metadata.namespace


def _created(task: Task) -> float:
    return seconds(task.pod.metadata.creation_timestamp)
