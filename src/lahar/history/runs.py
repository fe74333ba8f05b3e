"""A pod's times and outcome. They come from the pod alone, so seeing it late changes nothing."""

from typing import NamedTuple

from lahar.api.disruptions import Cause, cause_of
from lahar.api.meta import seconds
from lahar.api.pod import Pod
from lahar.api.tracking import told_to_stop
from lahar.history.rows import PodOutcome


class Ending(NamedTuple):
    outcome: PodOutcome
    cause: str | None = None


def start_of(pod: Pod) -> float | None:
    """When the kubelet took the pod, or until it has, when the pod was bound."""
    if not pod.spec.node_name:
        return None
    bound = pod.status.condition("PodScheduled")
    since = bound.last_transition_time if bound else None
    return seconds(pod.status.start_time or since or pod.metadata.creation_timestamp)


def end_of(pod: Pod, seen: float) -> float:
    """When a pod that was `seen` finished or gone gave up its resources."""
    meta, status = pod.metadata, pod.status
    start = start_of(pod) or seconds(meta.creation_timestamp)
    endings = [each.state.terminated for each in status.container_statuses]
    exits = [seconds(each.finished_at) if each else 0 for each in endings]
    # A container that was lost has no time of exit, or that of 1970.
    if pod.finished and exits and min(exits) >= start:
        return max(exits)
    signs = [start, *exits, seconds(pod.finished_at)]
    signs += (seconds(each.last_transition_time) for each in status.conditions)
    if not pod.finished:
        signs.append(min(seconds(meta.deletion_timestamp, seen), seen))
    return max(signs)


def ending_of(pod: Pod, *, marked_evicted: bool) -> Ending:
    """How a finished, terminating or deleted pod ends, in the simulator's words."""
    cause = cause_of(pod)
    stopped = not pod.finished or (pod.terminating and told_to_stop(pod))
    if marked_evicted and stopped and not cause:
        cause = Cause.PREEMPTED
    if cause in (Cause.PREEMPTED, Cause.DRAINED):
        return Ending("evicted", cause.value)
    if cause in (Cause.NODE_LOST, Cause.TAINTED) or (stopped and not cause):
        return Ending("deleted", cause.value if cause else None)
    if cause:
        return Ending("failed", cause.value)
    return Ending("succeeded" if pod.status.phase == "Succeeded" else "failed")


def is_marked_evicted(pod: Pod) -> bool:
    """Older Volcanos set no DisruptionTarget, only this reason, which the kubelet soon replaces."""
    ready = pod.status.condition("Ready")
    return ready is not None and ready.reason == "Evict"


def exit_code_of(pod: Pod) -> int | None:
    statuses = (*pod.status.container_statuses, *pod.status.init_container_statuses)
    codes = [each.state.terminated.exit_code for each in statuses if each.state.terminated]
    return next(filter(None, codes), 0) if codes and pod.finished else None
