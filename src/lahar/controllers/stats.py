"""Plain data for the controllers' metrics."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Stats:
    pod_groups: dict[str, dict[str, int]]
    """By queue, then by phase in lower case: Volcano's `queue_pod_group_<phase>_count`."""
    completed_jobs: dict[tuple[str, str], int]
    """By (`namespace/name`, queue), while the Job exists: `job_completed_phase_count`."""
    failed_jobs: dict[tuple[str, str], int]
    """Likewise, `job_failed_phase_count`."""
    flow_endings: dict[tuple[str, str], int]
    """By (phase, namespace), since the start: `jobflow_<phase>_phase_count`."""
