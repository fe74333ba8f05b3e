"""Every workload that waits or runs, as the rows of `lahar job list -o wide`."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from lahar.api import batch, keys
from lahar.api.meta import Object, seconds
from lahar.api.quantity import is_gpu
from lahar.api.scheduling import DEFAULT_QUEUE, workload_of
from lahar.cluster.model.job import Job
from lahar.cluster.model.task import FOREVER, Task
from lahar.sim.explain.dry_run import DryRun
from lahar.sim.explain.explanation import ESTIMATE_DEPTH


class JobRow(NamedTuple):
    namespace: str
    name: str
    kind: str
    state: str
    queue: str
    user: str
    gpus: int
    priority: int | str
    created: float
    ends_at: float = FOREVER
    starts_at: float = FOREVER
    is_predicted: bool = False
    reason: str = ""


def job_rows(dry_run: DryRun) -> Iterator[JobRow]:
    """Those that wait, in the order of their turns; then those that run, the first to end first."""
    state = dry_run.state
    state.update_estimates(ESTIMATE_DEPTH)
    placed = {job: tasks for job in state.jobs() if job.group and (tasks := job.placed())}
    started = {job: tasks for job, tasks in placed.items() if state.has_started(job)}
    starting = [job for job, tasks in started.items() if all(task.planned for task in tasks)]
    for job in sorted(starting, key=lambda job: (-job.priority, job.created, job.arrival)):
        yield _row(job, "Starting", started.pop(job))._replace(starts_at=state.now)
    for job in state.turns():
        if job not in placed or not state.has_started(job):
            demand, diagnosis = state.demand(job), state.diagnosis(job)
            row = _row(job, "Pending", [*placed.get(job, ()), *(demand.tasks if demand else ())])
            if not (demand or job in placed):
                row = row._replace(gpus=count_gpus(job.min_resources.items()))
            if diagnosis:
                row = row._replace(reason=diagnosis.brief)
            if diagnosis and (estimate := diagnosis.estimate):
                row = row._replace(starts_at=estimate.start, is_predicted=estimate.predicted)
            yield row
    running = (
        _row(job, "Running", tasks)._replace(ends_at=max(t.started + t.limit for t in tasks))
        for job, tasks in started.items()
    )
    yield from sorted(running, key=lambda row: (row.ends_at, row.created))
    yield from suspended_rows(entry.obj for entry in dry_run.store.table(batch.Job).values())


def suspended_rows(jobs: Iterable[batch.Job]) -> Iterator[JobRow]:
    for job in jobs:
        if job.status.state.phase == "Aborted":
            meta, spec = job.metadata, job.spec
            names = (meta.namespace, meta.name, "Job", "Suspended", spec.queue or DEFAULT_QUEUE)
            created = seconds(meta.creation_timestamp)
            yield JobRow(*names, user_of(job), 0, spec.priority_class_name, created)


def user_of(work: Object) -> str:
    return work.metadata.annotations.get(keys.USER) or work.metadata.namespace


def count_gpus(amounts: Iterable[tuple[str, int]]) -> int:
    return sum(amount for name, amount in amounts if is_gpu(name))


def _row(job: Job, state: str, tasks: Iterable[Task]) -> JobRow:
    assert job.group is not None
    kind, name = workload_of(job.group)
    gpus = count_gpus(each for task in tasks for each in task.shape.request.items())
    queue = job.queue.name if job.queue else ""
    return JobRow(
        job.namespace, name, kind, state, queue, job.user, gpus, job.priority, job.created
    )
