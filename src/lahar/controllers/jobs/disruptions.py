"""A Job's latest disruptions, such as drains and lost nodes, and the backoff after each."""

from lahar.api.batch import Job
from lahar.api.disruptions import (
    DISRUPTIONS,
    Cause,
    Disruption,
    disruptions_of,
    encode_disruptions,
)
from lahar.api.duration import format_duration
from lahar.api.meta import Manifest, seconds
from lahar.api.pod import Pod
from lahar.controllers.jobs.context import Context

KEPT = 16
INITIAL_BACKOFF = 5.0
MAX_BACKOFF = 300.0
BACKOFF_RESET = 600.0
"""After this long without a disruption, the backoff is reset."""

_STUCK = (
    " The pod cannot be replaced until the node is back, is deleted, or has the taint "
    "node.kubernetes.io/out-of-service."
)


class Disruptions:
    """Records disruptions in the Job's status, and says how long to wait before replacing pods."""

    def __init__(self, context: Context, job: Job) -> None:
        self._context, self._ref = context, job.ref
        self._items = disruptions_of(job)
        self.paused_until = max(each.until for each in self._items) if self._items else 0.0
        self._text = ""
        """Their stored form, once one has been added."""

    def patch(self, job: Job) -> Manifest:
        """Return the patch for `status.controlledResources`, which is empty if all are stored."""
        stored = not self._text or self._text == job.status.controlled_resources.get(DISRUPTIONS)
        return {} if stored else {DISRUPTIONS: self._text}

    def note(self, pod: Pod, cause: Cause, *, again: bool, now: float) -> None:
        """Record that `pod` was disrupted, extend the backoff, and send a Warning Event.

        `again` says that a pod of this name was disrupted before and none has run since.
        """
        items, node = self._items, pod.spec.node_name
        if cause is Cause.PREEMPTED or not node:
            return
        created = seconds(pod.metadata.creation_timestamp)
        since = [each for each in items if each.time >= created]
        # The pods that one node loses together make one disruption.
        recent = [each for each in since if again or now < each.time + MAX_BACKOFF]
        if any(each.node == node for each in recent) or (again and len(since) == KEPT):
            return
        lost = not pod.finished and self._context.is_down(node)
        cause = Cause.NODE_LOST if lost else cause
        streak = items[-1].streak if items and now < self.paused_until + BACKOFF_RESET else 0
        if cause is Cause.DRAINED:
            until = now
        elif recent and streak:
            until = max(self.paused_until, now + INITIAL_BACKOFF)
        else:
            until = now + min(INITIAL_BACKOFF * 2 ** min(streak, 10), MAX_BACKOFF)
            streak += 1
        reason = pod.status.reason[:64]
        new = Disruption(pod.metadata.name, node, cause, now, until, reason, streak)
        self._items = (*items, new)[-KEPT:]
        self.paused_until = max(each.until for each in self._items)
        self._text = encode_disruptions(self._items)
        detail = f": {pod.status.message[:500].rstrip('. ')}" if pod.status.message else ""
        message = f"The {new.describe()}{detail}. This uses no retry"
        if until > now:
            message += f", and no pod is created for {format_duration(until - now)}"
        message += "." + _STUCK * lost
        self._context.workqueue.warn(self._ref, "PodDisrupted", message, topic=f"{node} {streak}")
