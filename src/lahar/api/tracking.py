"""The finalizer that keeps a Job's pod until its outcome is stored, and how to read the outcome."""

from lahar.api.disruptions import cause_of
from lahar.api.meta import Ref, seconds
from lahar.api.pod import Pod
from lahar.api.writes import Patch

TRACKING = "lahar.dev/job-tracking"
STOPPED = "lahar.dev/stopped"
"""Marks a pod that was deleted while it ran, where nothing else on the pod would show that."""


def untrack(pod: Ref, *, trailing: bool = False) -> Patch:
    """Takes the finalizer off, if it is there, and leaves all others."""
    patch = {"metadata": {"$deleteFromPrimitiveList/finalizers": [TRACKING]}}
    return Patch(pod, patch, strategic=True, trailing=trailing)


def told_to_stop(pod: Pod) -> bool | None:
    """Whether a terminating pod was still running when it was deleted; None if nothing shows it.

    The time of the deletion is lost when the kubelet deletes the pod again, with no grace. From
    Kubernetes 1.34 the generation tells, as a deletion raises it and the kubelet reports it.
    """
    meta, finished_at = pod.metadata, pod.finished_at
    if not pod.finished:
        return True
    if grace := meta.deletion_grace_period_seconds:
        deleted = seconds(meta.deletion_timestamp) - grace
        return finished_at is None or seconds(finished_at) >= deleted
    if STOPPED in meta.annotations or cause_of(pod):
        return True
    observed = pod.status.observed_generation
    return observed >= meta.generation if observed else None


def is_as_good_as_gone(pod: Pod) -> bool:
    """Whether it is deleted, holds no room, and leaves no success for its gang to count."""
    return pod.terminating and pod.released and not has_succeeded(pod)


def has_succeeded(pod: Pod) -> bool:
    """Whether it did its work. Many pods exit cleanly when they are told to stop."""
    if pod.status.phase != "Succeeded":
        return False
    return not (cause_of(pod) or (pod.terminating and told_to_stop(pod)))
