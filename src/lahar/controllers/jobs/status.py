"""A Job's status, as merge patches."""

import msgspec

from lahar.api.batch import Job, JobStatus
from lahar.api.meta import Manifest, seconds, timestamp
from lahar.controllers.jobs import phases
from lahar.controllers.jobs.creation import Blocker
from lahar.controllers.jobs.job_pods import JobPods
from lahar.controllers.jobs.progress import Counts
from lahar.controllers.objects import merge_patch


def phase_patch(job: Job, path: list[str], now: float, reason: str, message: str) -> Manifest:
    """Return the patch that sets the last phase of `path`, with a condition for each."""
    moment = timestamp(now)
    earlier = [each for each in job.status.conditions if each.status not in path]
    patch = {
        "state": {
            "phase": path[-1],
            "lastTransitionTime": moment,
            "reason": reason or None,
            "message": message or None,
        },
        "conditions": [
            *msgspec.to_builtins(earlier),
            *({"status": phase, "lastTransitionTime": moment} for phase in dict.fromkeys(path)),
        ],
    }
    return patch | duration_patch(job, now)


def duration_patch(job: Job, now: float) -> Manifest:
    age = max(0, round(now - seconds(job.metadata.creation_timestamp, now)))
    hours, minutes, rest = age // 3600, age // 60 % 60, age % 60
    text = f"{hours}h{minutes}m{rest}s" if hours else f"{minutes}m{rest}s".removeprefix("0m")
    return {"runningDuration": text}


def blocker_patch(job: Job, blocker: Blocker | None) -> Manifest:
    """Return the patch that sets or clears why pods cannot be created. Empty if unchanged."""
    state = job.status.state
    if blocker == ((state.reason, state.message) if state.blocked else None):
        return {}
    reason, message = blocker or (None, None)
    return {"state": {"reason": reason, "message": message}}


def counts_patch(status: JobStatus, job_pods: JobPods, counts: Counts) -> Manifest:
    """Return the patch for the pod counts. Empty if unchanged."""
    # A finished Job keeps its result when its pods are cleared away.
    final = status.state.phase in phases.FINAL
    patch: Manifest = {}
    for name, value in zip(Counts._fields, counts, strict=True):
        if value != getattr(status, name) and not (final and name in ("succeeded", "failed")):
            patch[name] = value
    if status.min_available != job_pods.info.min_available and not (final or job_pods.info.error):
        patch["minAvailable"] = job_pods.info.min_available
    old = {name: {"phase": each.phase} for name, each in status.task_status_count.items()}
    new = {}
    for name, task_pods in job_pods.by_task.items():
        if final:
            kept = old[name]["phase"] if name in old else {}
            by_phase = {phase: kept.get(phase, 0) for phase in ("Succeeded", "Failed")}
        else:
            by_phase = {
                "Pending": task_pods.pending.bit_count(),
                "Running": task_pods.running.bit_count(),
                "Succeeded": job_pods.succeeded(name).bit_count(),
                "Failed": task_pods.failed.bit_count(),
                "Unknown": task_pods.unknown.bit_count(),
            }
        if by_phase := {phase: number for phase, number in by_phase.items() if number}:
            new[name] = {"phase": by_phase}
    if old != new:
        patch["taskStatusCount"] = merge_patch(old, new)
    return patch
