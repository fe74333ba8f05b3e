"""The result of a simulation. Its JSON form is public: keys may be added, and none removed.

Times are seconds from the start of the run; what began before a dump was taken is negative.
"""

from typing import Literal

import msgspec

from lahar.sim.history import Outcome
from lahar.sim.inputs.recorded import Recorded

JobEnding = Literal["completed", "failed", "evicted", "deleted", "running", "waiting"]
"""`evicted` is for pods that nothing replaced, such as bare ones."""

SMALL_JOB_GPUS = 8
SIZES = {"small": f"up to {SMALL_JOB_GPUS} GPUs", "large": f"over {SMALL_JOB_GPUS} GPUs"}


class Row(msgspec.Struct, rename="camel", gc=False):
    pass


class Run(Row):
    """One time that a pod was placed."""

    pod: str
    job: str
    node: str
    gpus: tuple[int, ...]
    start: float
    end: float | None
    outcome: Outcome
    requests: dict[str, int]
    cause: str | None
    """Why its work was lost."""
    lost_at: float | None
    """When its work was lost: to an eviction, a failed node, or a restart of its Job."""
    job_index: int
    """Its job's place in the report's jobs, since a job may take the name of an earlier one."""
    evicted_for: str | None = None
    """The job that it made room for, or that the eviction which took it down made room for."""


class Wait(Row):
    """One time that a job stood in line."""

    start: float
    end: float | None


class JobRow(Row):
    """A Volcano Job, else a PodGroup, else a lone pod."""

    job: str
    queue: str
    phase: str
    submitted: float
    started: float | None
    finished: float | None
    reason: str | None
    kind: str
    owner: str | None
    """The workload that an automatic PodGroup stands for, such as `Deployment/web`."""
    pods: int
    gpus: int
    deleted: bool
    outcome: JobEnding
    waits: list[Wait]
    display_name: str | None
    recorded: Recorded | None
    """What really happened to an imported job."""
    wait: float = 0.0
    """All its time in line so far."""
    evictions: int = 0
    gpu_hours: float = 0.0
    gpu_hours_lost: float = 0.0


class Waits(Row):
    """How a group of jobs fared. `mean` to `max` are over those that started, so they must be read
    with the counts of the others."""

    jobs: int
    started: int
    waiting: int
    """Those that are in line at the end, and have not started."""
    mean: float | None
    p50: float | None
    p99: float | None
    max: float | None
    waiting_again: int
    """Those that are in line at the end, having lost their pods."""
    never_started: int
    """Those that are `waiting`, and those that were given up before they could start."""
    failed: int
    """Those that failed, or that an eviction ended for good."""
    total: float
    """The time in line of all jobs, started or not."""
    turnaround: float | None
    """The mean time from submission to the end, over the jobs that completed."""

    @property
    def in_line(self) -> int:
        return self.waiting + self.waiting_again


class Work(Row):
    evictions: int
    gpu_hours: float
    gpu_hours_lost: float


class Groups(Row):
    waits: Waits
    waits_by_queue: dict[str, Waits]
    waits_by_size: dict[str, Waits]


class Summary(Row):
    end: float
    nodes: int
    phases: dict[str, int]
    utilisation: dict[str, float]
    """By resource, the share of the cluster that pods held from the start to the end."""
    utilisation_while_waiting: dict[str, float]
    """The same, over only the time in which some job was in line."""
    waits: Waits
    waits_by_queue: dict[str, Waits]
    waits_by_size: dict[str, Waits]
    evictions: int
    gpu_hours: float
    gpu_hours_lost: float
    """What the runs that were lost had run for."""
    work_by_queue: dict[str, Work]
    gpu_hours_idle_under_holds: float = 0.0
    """For how long holds kept free GPUs from jobs that waited for them."""
    recorded: Groups | None = None
    """How the imported jobs really fared."""
    replayed: Groups | None = None
    """How the same jobs fared in the simulation."""


class Report(Row):
    runs: list[Run]
    jobs: list[JobRow]
    summary: Summary
    warnings: list[str]


def named(groups: Summary | Groups) -> dict[str, Waits]:
    """The waits of all jobs, and by queue and by size where that tells jobs apart."""
    rows = {"all jobs": groups.waits}
    if len(groups.waits_by_queue) > 1:
        rows |= {f"queue {name}": waits for name, waits in groups.waits_by_queue.items()}
    if all(waits.jobs for waits in groups.waits_by_size.values()):
        rows |= {SIZES[size]: waits for size, waits in groups.waits_by_size.items()}
    return rows


def title_of(job: JobRow) -> str:
    """The name that its user knows it by."""
    namespace, _, name = job.job.partition("/")
    name = job.display_name or name
    if job.owner and (name.startswith("podgroup-") or job.kind == "ReplicaSet"):
        name = job.owner
    return name if namespace == "default" else f"{namespace}/{name}"
