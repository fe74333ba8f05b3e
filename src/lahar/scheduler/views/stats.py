"""The statistics of the scheduler, as plain data for the metrics."""

from dataclasses import dataclass, field

from lahar.api.quantity import Resources
from lahar.scheduler.framework.hooks import SharedGpu


@dataclass(frozen=True, slots=True)
class QueueStats:
    """Amounts are in thousandths for CPU and in whole units for the rest."""

    name: str
    weight: int
    share: float
    overused: bool
    allocated: Resources
    request: Resources
    inqueue: Resources
    deserved: dict[str, float]
    capacity: Resources
    real_capacity: Resources


@dataclass(frozen=True, slots=True)
class JobStats:
    namespace: str
    name: str
    queue: str
    share: float
    unscheduled_tasks: int
    scheduling_seconds: float | None
    """From its creation to its latest placement; None before the first."""
    created: float = 0.0


@dataclass(frozen=True, slots=True)
class Stats:
    queues: list[QueueStats] = field(default_factory=list)
    jobs: list[JobStats] = field(default_factory=list)
    """Only those that still exist."""
    shared_gpus: list[SharedGpu] = field(default_factory=list)
    waiting_jobs: int = 0
    holds: int = 0
    counts: dict[str, int] = field(default_factory=dict)
    """Totals since start: binds, refused binds, evictions, refused evictions, eviction
    transactions, eviction searches."""
    bad_nodes: dict[str, int] = field(default_factory=dict)
    """The nodes on which several jobs in a row have failed, with their number."""
    last_victims: int = 0
    """How many pods the latest eviction took."""
