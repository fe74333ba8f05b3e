"""Tells why a pod was disrupted: ended by the cluster, as by a drain, and not by its own work.

The Job controller keeps a Job's latest disruptions as JSON under one key of
`status.controlledResources`. The format is stored in clusters, so fields may be added but never
changed without a new version.
"""

from enum import StrEnum

import msgspec

from lahar.api.batch import Job
from lahar.api.meta import Manifest, Model, seconds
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

_DESCRIPTIONS: dict[str, str] = {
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
    """When the backoff ends and the Job's pods are created again. Both times are Unix seconds."""
    reason: str = ""
    """The pod's `status.reason`, such as `OutOfcpu`."""
    streak: int = 0
    """How many backoffs in a row the Job has had, this one included."""

    def describe(self) -> str:
        """Return a clause such as "pod a-w-0 was drained from node n1"."""
        text = _DESCRIPTIONS.get(self.cause, "was disrupted on node {}").format(self.node)
        informative = self.reason and self.reason != self.cause
        return f"pod {self.pod} {text}" + (f" ({self.reason})" if informative else "")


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
    """Return the disruption that the pod's own status shows, if any. It has no backoff."""
    cause = cause_of(pod)
    if cause is None:
        return None
    meta = pod.metadata
    time = seconds(pod.finished_at or pod.status.start_time or meta.creation_timestamp)
    reason = pod.status.reason[:64]
    return Disruption(meta.name, pod.spec.node_name, cause, time, time, reason)


def disruption_target(reason: str, message: str, stamp: str) -> Manifest:
    """Return a pod's DisruptionTarget condition, with `stamp` as its time."""
    return {
        "type": "DisruptionTarget",
        "status": "True",
        "reason": reason,
        "message": message,
        "lastTransitionTime": stamp,
    }


def cause_of(pod: Pod) -> Cause | None:
    """Why a finished or terminating pod was disrupted, or None if it was not."""
    status, finished = pod.status, pod.finished
    if not (finished or pod.terminating):
        return None
    if finished and status.reason in _BY_REASON:
        return _BY_REASON[status.reason]
    condition = status.condition("DisruptionTarget")
    # A drain also sets the condition on pods that had already finished.
    if (
        condition
        and condition.status == "True"
        and not _ended_before(pod, seconds(condition.last_transition_time))
    ):
        if condition.reason == "TerminationByKubelet":
            return Cause.EVICTED if finished else None
        cause = _BY_CONDITION.get(condition.reason, Cause.PREEMPTED)
        # The condition may be left by an eviction that never went through.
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
    # A repeated eviction moves the condition's time, so the deletion's time is more reliable.
    meta = pod.metadata
    if grace := meta.deletion_grace_period_seconds:
        moment = min(moment, seconds(meta.deletion_timestamp) - grace)
    elif pod.terminating and 0 < meta.generation <= pod.status.observed_generation:
        return False
    elif pod.terminating and pod.status.observed_generation:
        # Within one second, only the generation shows that the kubelet never saw the deletion.
        return seconds(pod.finished_at) <= moment
    return seconds(pod.finished_at) < moment


def _lost_containers(pod: Pod) -> bool:
    """Return True if a container vanished with no recorded exit, as in a reboot."""
    # A pod that is deleted before it starts gets the second reason too.
    earlier = 0 < pod.status.observed_generation < pod.metadata.generation
    reasons = (
        ("Unknown",) if pod.terminating and not earlier else ("Unknown", "ContainerStatusUnknown")
    )
    containers = (*pod.status.container_statuses, *pod.status.init_container_statuses)
    endings = (each.state.terminated for each in containers)
    return any(ending and ending.reason in reasons for ending in endings)
