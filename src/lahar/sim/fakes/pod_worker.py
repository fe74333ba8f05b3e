"""The model of the kubelet: what it reports of one pod, and when.

It does no I/O and reads no clock, so the simulator and the sandbox both run it. A deleted pod goes
as it does on a real node: it runs on for its grace period, gets a last phase from its exit code,
and is then deleted again with no grace.
"""

import math

from lahar.api.disruptions import disruption_target
from lahar.api.meta import Manifest, seconds, timestamp
from lahar.api.pod import Pod
from lahar.api.tracking import told_to_stop
from lahar.sim.inputs.script import KubeletState, Script

_INITIAL_BACKOFF = 10
_MAX_BACKOFF = 300
_MIN_GRACE = 2
"""What the kubelet allows even a pod that was deleted by force."""
_REJECTION_TIME = 1
"""Rejecting a pod takes this long, so that time passes if it is replaced over and over."""
_KILLED = 137
_UNKNOWN_EXIT = 255


class PodWorker:
    """Call `follow` on each change to the pod, and `act` at the time that `due` returns."""

    def __init__(self, pod: Pod, script: Script, now: float) -> None:
        status = pod.status
        self._pod, self._script = pod, script
        self._state = KubeletState.UP
        self._admitted = status.phase == "Running" or status.start_time is not None
        self._running = status.phase == "Running" and status.start_time is not None
        self._started = min(seconds(status.start_time, math.inf), now)
        self._exits = self._next_exit(self._started)
        """When its containers next exit, or come back from a crash; infinity if never."""
        self._restarts = max((each.restart_count for each in status.container_statuses), default=0)
        self._observed = status.observed_generation
        self._crashed = self._rebooted = self._finished = self._deleted = False

    def follow(self, pod: Pod, state: KubeletState) -> None:
        """The pod, or the state of its node's kubelet, has changed."""
        self._pod, self._state = pod, state
        self._finished |= pod.finished
        self._rebooted |= state is KubeletState.DOWN and self._running

    def due(self) -> float:
        """When to call `act`: minus infinity for at once, and infinity for never."""
        if self._state is KubeletState.DOWN or self._deleted:
            return math.inf
        if self._finished:
            return -math.inf if self._pod.metadata.deletion_grace_period_seconds else math.inf
        if not self._admitted and self._state is not KubeletState.UP:
            return self._started + _REJECTION_TIME
        if not self._running or self._rebooted or self._state is KubeletState.EVICTING:
            return -math.inf
        return min(self._exits, self._deadline(), self._eviction(), self._end_of_grace())

    def end(self) -> float:
        """When the pod will be over if it is left alone; infinity if never."""
        exits = math.inf if self._restarts_after(self._script.exit_code) else self._exits
        return min(exits, self._deadline(), self._eviction())

    def act(self, now: float, stamp: str) -> Manifest | None:
        """A strategic patch for the pod's status, or None to delete it with no grace.

        `stamp` is `now` as a timestamp.
        """
        script = self._script
        if self._finished:
            # Someone else may have written its last phase.
            pod, generation = self._pod, self._pod.metadata.generation
            if self._observed < generation and told_to_stop(pod):
                self._observed = generation
                return {"observedGeneration": generation}
            self._deleted = True
            return None
        if not self._running:
            return self._start(now, stamp)
        if self._rebooted:
            self._rebooted = False
            if self._pod.terminating or not self._restarts_after(_UNKNOWN_EXIT):
                return self._end(_UNKNOWN_EXIT, stamp, "Unknown")
            return self._restart(now, stamp)
        exited = self._exits <= now and not self._crashed
        if self._pod.terminating and (exited or self._end_of_grace() <= now):
            return self._end(script.exit_code if exited else script.exit_code_on_term, stamp)
        if exited and not self._restarts_after(script.exit_code):
            return self._end(script.exit_code, stamp)
        if self._deadline() <= now:
            return self._end(_KILLED, stamp) | {"reason": "DeadlineExceeded"}
        if self._state is KubeletState.EVICTING or self._eviction() <= now:
            return self._evict(stamp)
        if self._crashed:
            return self._restart(now, stamp)
        backoff = min(_INITIAL_BACKOFF * 2 ** min(self._restarts, 5), _MAX_BACKOFF)
        self._crashed, self._exits = True, now + backoff
        return self._status("Running", {"waiting": {"reason": "CrashLoopBackOff"}}, stamp)

    def _start(self, now: float, stamp: str) -> Manifest:
        if not self._admitted and self._state is not KubeletState.UP:
            self._finished = True
            full = self._state is KubeletState.REJECTING
            return {
                "phase": "Failed",
                "reason": "OutOfcpu" if full else "Evicted",
                "message": f"Pod was rejected: the node is short of {'cpu' if full else 'memory'}",
                "startTime": stamp,
                "observedGeneration": self._pod.metadata.generation,
            }
        self._running = self._admitted = True
        if self._pod.status.start_time is None:
            self._started, self._exits = now, self._next_exit(now)
        since = stamp if self._started == now else timestamp(self._started)
        status = self._status("Running", {"running": {"startedAt": stamp}}, stamp)
        return status | {"startTime": since}

    def _restart(self, now: float, stamp: str) -> Manifest:
        self._crashed, self._exits = False, self._next_exit(now)
        self._restarts += 1
        return self._status("Running", {"running": {"startedAt": stamp}}, stamp)

    def _evict(self, stamp: str) -> Manifest:
        evicted: Manifest = {"phase": "Failed", "reason": "Evicted"}
        if self._state is not KubeletState.EVICTING:
            # It is killed at once, and its containers are removed before their end is seen.
            self._finished = True
            state = {"terminated": {"exitCode": _KILLED, "reason": "ContainerStatusUnknown"}}
            message = "The pod used more local storage than its limit"
            return self._status("Failed", state, stamp) | evicted | {"message": message}
        status = self._end(self._script.exit_code_on_term, stamp) | evicted
        # Only a node-pressure eviction gets the condition.
        message = "The node was low on memory"
        status["conditions"].append(disruption_target("TerminationByKubelet", message, stamp))
        return status | {"message": message}

    def _end(self, code: int, stamp: str, reason: str = "") -> Manifest:
        self._finished = True
        reason = reason or ("Error" if code else "Completed")
        state = {"terminated": {"exitCode": code, "reason": reason, "finishedAt": stamp}}
        return self._status("Failed" if code else "Succeeded", state, stamp)

    def _status(self, phase: str, state: Manifest, stamp: str) -> Manifest:
        ready, self._observed = "running" in state, self._pod.metadata.generation
        shared = {"imageID": "", "ready": ready, "restartCount": self._restarts, "state": state}
        return {
            "phase": phase,
            "observedGeneration": self._observed,
            "conditions": [{"type": "Ready", "status": str(ready), "lastTransitionTime": stamp}],
            "containerStatuses": [
                {"name": each.name, "image": each.image, **shared}
                for each in self._pod.spec.containers
            ],
        }

    def _next_exit(self, started: float) -> float:
        # A container that exits cleanly and is started again changes nothing that can be seen.
        unseen = self._pod.spec.restart_policy == "Always" and not self._script.exit_code
        return math.inf if unseen else started + self._script.seconds

    def _restarts_after(self, code: int) -> bool:
        policy = self._pod.spec.restart_policy
        return policy == "Always" or (policy == "OnFailure" and code != 0)

    def _deadline(self) -> float:
        limit = self._pod.spec.active_deadline_seconds
        return math.inf if limit is None else self._started + limit

    def _eviction(self) -> float:
        return self._started + self._script.evict_after

    def _end_of_grace(self) -> float:
        meta = self._pod.metadata
        forced = meta.finalizers and not meta.deletion_grace_period_seconds
        return seconds(meta.deletion_timestamp, math.inf) + (_MIN_GRACE if forced else 0)
