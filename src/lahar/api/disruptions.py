"""Disruptions: pods that were ended by the cluster, and not by their own work.

The Job controller keeps a Job's latest disruptions as JSON under one key of
`status.controlledResources`. The format is stored in clusters, so fields may be added but never
changed without a new version.
"""

from enum import StrEnum

import msgspec

from lahar.api.batch import Job
from lahar.api.meta import Model, seconds
from lahar.api.pod import Pod

DISRUPTIONS = "lahar.dev/disruptions"
_VERSION = 1


class Cause(StrEnum):
    PREEMPTED = "Preempted"
    DRAINED = "Drained"
    TAINTED = "Tainted"
    NODE_LOST = "NodeLost"
    REJECTED = "Rejected"
    EVICTED = "Evicted"
    NODE_SHUTDOWN = "NodeShutdown"
    NODE_REBOOTED = "NodeRebooted"


BY_KUBELET = (Cause.REJECTED, Cause.EVICTED, Cause.NODE_SHUTDOWN, Cause.NODE_REBOOTED)
"""These leave a finished pod behind. With the other causes, the pod is deleted."""

_WORDS: dict[str, str] = {
    Cause.PREEMPTED: "was evicted from node {} by the scheduler",
    Cause.DRAINED: "was drained from node {}",
    Cause.TAINTED: "was evicted by a NoExecute taint on node {}",
    Cause.NODE_LOST: "was lost with node {}",
    Cause.REJECTED: "was rejected by the kubelet of node {}",
    Cause.EVICTED: "was evicted by the kubelet of node {}",
    Cause.NODE_SHUTDOWN: "was stopped by the shutdown of node {}",
    Cause.NODE_REBOOTED: "was killed by a reboot of node {}",
}
_BY_CONDITION = {
    "PreemptionByScheduler": Cause.PREEMPTED,
    "EvictionByEvictionAPI": Cause.DRAINED,
    "DeletionByTaintManager": Cause.TAINTED,
    "DeletionByDeviceTaintManager": Cause.TAINTED,
    "DeletionByPodGC": Cause.NODE_LOST,
}
_BY_REASON = {
    "DeadlineExceeded": None,
    "Evicted": Cause.EVICTED,
    "Preempting": Cause.EVICTED,
    "Terminated": Cause.NODE_SHUTDOWN,
    "Shutdown": Cause.NODE_SHUTDOWN,
    "NodeShutdown": Cause.NODE_SHUTDOWN,
}


class Disruption(Model, frozen=True):
    pod: str
    node: str
    cause: str
    """A `Cause`, or one that a later release has added."""
    time: float
    until: float
    """When the pause ends, and the Job's pods are created again. Both are Unix seconds."""
    reason: str = ""
    """The kubelet's own word for it, such as `OutOfcpu`."""
    streak: int = 0
    """How many pauses in a row the Job has had, this one included."""

    def describe(self) -> str:
        """Such as "pod a-w-0 was rejected by the kubelet of node n1 (OutOfcpu)"."""
        words = _WORDS.get(self.cause, "was disrupted on node {}").format(self.node)
        telling = self.reason and self.reason != self.cause
        return f"pod {self.pod} {words}" + (f" ({self.reason})" if telling else "")


class _Stored(Model, frozen=True):
    version: int
    items: tuple[Disruption, ...] = ()


def disruptions_of(job: Job) -> tuple[Disruption, ...]:
    """The Job's latest disruptions, oldest first. Evictions by a scheduler are not among them."""
    text = job.status.controlled_resources.get(DISRUPTIONS)
    if not text:
        return ()
    try:
        stored = msgspec.json.decode(text, type=_Stored)
    except msgspec.DecodeError:
        return ()
    return stored.items if stored.version == _VERSION else ()


def encode_disruptions(disruptions: tuple[Disruption, ...]) -> str:
    return msgspec.json.encode(_Stored(_VERSION, disruptions)).decode()


def disruption_of(pod: Pod) -> Disruption | None:
    """What the pod itself shows of a disruption. Only its Job knows of any pause."""
    cause = cause_of(pod)
    if cause is None:
        return None
    meta = pod.metadata
    time = seconds(pod.finished_at or pod.status.start_time or meta.creation_timestamp)
    reason = pod.status.reason[:64]
    return Disruption(meta.name, pod.spec.node_name, cause, time, time, reason)


def cause_of(pod: Pod) -> Cause | None:
    """Why a finished or terminating pod was disrupted, or None if it was not."""
    if not (pod.finished or pod.terminating):
        return None
    status = pod.status
    if pod.finished and status.reason in _BY_REASON:
        return _BY_REASON[status.reason]
    mark = status.condition("DisruptionTarget")
    # A drain also marks pods that had ended before it came.
    if (
        mark
        and mark.status == "True"
        and not _ended_before(pod, seconds(mark.last_transition_time))
    ):
        if mark.reason == "TerminationByKubelet":
            return Cause.EVICTED if pod.finished else None
        cause = _BY_CONDITION.get(mark.reason, Cause.PREEMPTED)
        # A mark may be left by an eviction that never went through.
        if pod.terminating or cause is Cause.NODE_LOST:
            return cause
    if status.phase != "Failed":
        return None
    if status.reason:
        # Apart from those above, the kubelet gives a pod a reason only when it refuses to run it.
        return Cause.NODE_LOST if status.reason == "NodeLost" else Cause.REJECTED
    return Cause.NODE_REBOOTED if _lost_containers(pod) else None


def _ended_before(pod: Pod, moment: float) -> bool:
    if not pod.finished or pod.finished_at is None:
        return False
    # An eviction that is sent again moves the mark's time, so the deletion is the better witness.
    meta = pod.metadata
    if grace := meta.deletion_grace_period_seconds:
        moment = min(moment, seconds(meta.deletion_timestamp) - grace)
    elif pod.terminating and 0 < meta.generation <= pod.status.observed_generation:
        return False
    return seconds(pod.finished_at) < moment


def _lost_containers(pod: Pod) -> bool:
    """Whether it has a container whose end neither the runtime nor the kubelet saw."""
    # A pod that is deleted before it starts gets the second reason too.
    earlier = 0 < pod.status.observed_generation < pod.metadata.generation
    reasons = (
        ("Unknown",) if pod.terminating and not earlier else ("Unknown", "ContainerStatusUnknown")
    )
    containers = (*pod.status.container_statuses, *pod.status.init_container_statuses)
    endings = (each.state.terminated for each in containers)
    return any(ending and ending.reason in reasons for ending in endings)
