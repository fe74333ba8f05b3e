"""The finalizer that keeps a Job's pod until its outcome is stored, and how to read the outcome."""

from lahar.api.disruptions import cause_of
from lahar.api.meta import Ref, seconds
from lahar.api.pod import Pod
from lahar.api.writes import Patch

TRACKING = "lahar.dev/job-tracking"
STOPPED = "lahar.dev/stopped"
"""An annotation on a pod that was deleted while it ran, if nothing else on it shows that."""


def untrack(pod: Ref, *, trailing: bool = False) -> Patch:
    """Return the patch that removes this finalizer, if it is there, and no other."""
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


def is_effectively_deleted(pod: Pod) -> bool:
    """Return True if the pod is terminating, uses no node resources, and has not succeeded."""
    return pod.terminating and pod.released and not has_succeeded(pod)


def has_succeeded(pod: Pod) -> bool:
    """Return True if the pod succeeded on its own, and did not just exit 0 when stopped."""
    if pod.status.phase != "Succeeded":
        return False
    return not (cause_of(pod) or (pod.terminating and told_to_stop(pod)))
