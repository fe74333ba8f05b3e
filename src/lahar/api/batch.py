"""Volcano's Job."""

from datetime import datetime

from lahar.api.meta import Int64, Manifest, Model, Object, Resource
from lahar.api.scheduling import NetworkTopology

OVER_QUOTA = "ResourceQuotaExceeded"
NO_PRIORITY_CLASS = "PriorityClassNotFound"
FAILED_CREATE = "FailedCreate"
BLOCKED_REASONS = (OVER_QUOTA, NO_PRIORITY_CLASS, FAILED_CREATE)
"""The values of `status.state.reason` while pods that a Job needs cannot be created."""


class Policy(Model, frozen=True):
    action: str = ""
    event: str = ""
    events: tuple[str, ...] = ()
    exit_code: int | None = None
    timeout: str = ""


class DependsOn(Model, frozen=True):
    name: tuple[str, ...] = ()
    iteration: str = "all"


class PartitionPolicy(Model, frozen=True):
    total_partitions: int = 0
    partition_size: int = 0
    min_partitions: int = 0
    network_topology: NetworkTopology | None = None


class TaskSpec(Model, frozen=True):
    name: str = ""
    replicas: int = 0
    min_available: int | None = None
    template: Manifest = {}
    policies: tuple[Policy, ...] = ()
    max_retry: int = 0
    depends_on: DependsOn | None = None
    partition_policy: PartitionPolicy | None = None
    topology_policy: str = ""


class JobVolume(Model, frozen=True):
    mount_path: str = ""
    volume_claim_name: str = ""
    volume_claim: Manifest | None = None


class JobSpec(Model, frozen=True):
    scheduler_name: str = ""
    queue: str = ""
    priority_class_name: str = ""
    min_available: int = 0
    min_success: int | None = None
    max_retry: int = 0
    ttl_seconds_after_finished: Int64 | None = None
    running_estimate: str = ""
    tasks: tuple[TaskSpec, ...] = ()
    policies: tuple[Policy, ...] = ()
    plugins: dict[str, tuple[str, ...]] = {}
    volumes: tuple[JobVolume, ...] = ()
    network_topology: NetworkTopology | None = None


class JobState(Model, frozen=True):
    phase: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None

    @property
    def blocked(self) -> bool:
        """Whether pods that the Job needs cannot be created. `message` says why."""
        return self.reason in BLOCKED_REASONS


class JobCondition(Model, frozen=True):
    status: str = ""
    last_transition_time: datetime | None = None


class TaskCounts(Model, frozen=True):
    phase: dict[str, int] = {}


class JobStatus(Model, frozen=True):
    state: JobState = JobState()
    min_available: int = 0
    pending: int = 0
    running: int = 0
    succeeded: int = 0
    failed: int = 0
    terminating: int = 0
    unknown: int = 0
    version: int = 0
    retry_count: int = 0
    running_duration: str = ""
    task_status_count: dict[str, TaskCounts] = {}
    conditions: tuple[JobCondition, ...] = ()
    controlled_resources: dict[str, str] = {}


class Job(Object, frozen=True):
    resource = Resource("batch.volcano.sh/v1alpha1", "Job", "jobs")
    spec: JobSpec = JobSpec()
    status: JobStatus = JobStatus()
