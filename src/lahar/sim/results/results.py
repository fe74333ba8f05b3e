"""The result of a simulation. Its JSON form is public: keys may be added, and none removed.

Times are seconds from the start of the run; what began before a dump was taken is negative.
"""

import msgspec

from lahar.api.quantity import is_gpu
from lahar.sim.history import Outcome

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
    evictions: int
    deleted: bool


class Waits(Row):
    """From submission to the first pod's start, over the jobs that started during the run."""

    jobs: int
    started: int
    waiting: int
    mean: float | None
    p50: float | None
    p99: float | None
    max: float | None


class Summary(Row):
    end: float
    nodes: int
    phases: dict[str, int]
    utilisation: dict[str, float]
    """By resource, the share of the cluster that pods held from the start to the end."""
    utilisation_while_waiting: dict[str, float]
    """The same, over only the time in which some job was waiting to start."""
    waits: Waits
    waits_by_queue: dict[str, Waits]
    waits_by_size: dict[str, Waits]
    evictions: int
    gpu_hours: float
    gpu_hours_lost: float
    """What evicted pods had run for."""
    gpu_hours_idle_under_holds: float = 0.0
    """For how long holds kept free GPUs from jobs that waited for them."""


class Report(Row):
    runs: list[Run]
    jobs: list[JobRow]
    summary: Summary
    warnings: list[str]


def gpus_in(requests: dict[str, int]) -> int:
    return sum(count for name, count in requests.items() if is_gpu(name))


def title_of(job: JobRow) -> str:
    """The name that its user knows it by."""
    namespace, _, name = job.job.partition("/")
    if job.owner and (name.startswith("podgroup-") or job.kind == "ReplicaSet"):
        name = job.owner
    return name if namespace == "default" else f"{namespace}/{name}"
