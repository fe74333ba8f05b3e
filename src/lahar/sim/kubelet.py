"""One kubelet for all nodes: it starts bound pods at once, and ends them as their script says."""

import math
from dataclasses import dataclass

from lahar.api.meta import Manifest, seconds, timestamp
from lahar.api.pod import Pod
from lahar.sim.clock import Clock, Timer
from lahar.sim.patches import with_conditions
from lahar.sim.script import Script, script_of
from lahar.sim.store import Entry, Store

_FIRST_BACKOFF = 10
_LONGEST_BACKOFF = 300
_KILLED = 137


@dataclass(slots=True)
class _Running:
    entry: Entry[Pod]
    script: Script
    started: float
    exits: float
    """When its containers next exit, or come back from a crash; infinity if never."""
    restarts: int = 0
    crashed: bool = False
    due: float = math.inf
    timer: Timer | None = None


class Kubelet:
    def __init__(self, store: Store, clock: Clock) -> None:
        self._store = store
        self._clock = clock
        self._pods: dict[str, _Running] = {}
        store.watch(Pod, self._pod_changed)

    def end_of(self, pod: Pod) -> float:
        """When a running pod will be over if it is left alone; infinity if never."""
        running = self._pods[pod.metadata.uid]
        endless = _restarts(pod, running.script)
        return min(math.inf if endless else running.exits, _deadline(running))

    def _pod_changed(self, entry: Entry[Pod]) -> None:
        pod = entry.obj
        if not pod.spec.node_name:
            return
        running = self._pods.get(pod.metadata.uid)
        if entry.gone or pod.finished:
            if running is not None:
                del self._pods[pod.metadata.uid]
                self._wake(running, math.inf)
            if pod.terminating and not entry.gone:
                self._clock.soon(lambda: self._store.remove(entry))
            return
        if running is None:
            running = self._pods[pod.metadata.uid] = self._adopt(entry)
        if pod.status.phase != "Running" or pod.status.start_time is None:
            self._wake(running, self._clock.now)
        else:
            gone_at = seconds(pod.metadata.deletion_timestamp, math.inf)
            self._wake(running, min(running.exits, _deadline(running), gone_at))

    def _adopt(self, entry: Entry[Pod]) -> _Running:
        pod, script = entry.obj, script_of(entry.manifest)
        started = min(seconds(pod.status.start_time, math.inf), self._clock.now)
        # A container that exits cleanly and is started again changes nothing that can be seen.
        unseen = pod.spec.restart_policy == "Always" and not script.exit_code
        restarts = max((each.restart_count for each in pod.status.container_statuses), default=0)
        exits = math.inf if unseen else started + script.seconds
        return _Running(entry, script, started, exits, restarts)

    def _wake(self, running: _Running, when: float) -> None:
        if when == running.due:
            return
        if running.timer is not None:
            running.timer.cancel()
        running.due = when
        running.timer = (
            None if when == math.inf else self._clock.at(when, lambda: self._act(running))
        )

    def _act(self, running: _Running) -> None:
        entry, now = running.entry, self._clock.now
        pod = entry.obj
        running.due, running.timer = math.inf, None
        if pod.status.phase != "Running" or pod.status.start_time is None:
            self._report(running, "Running", {"running": {"startedAt": self._clock.timestamp}})
        elif pod.terminating:
            self._store.remove(entry)
        elif running.exits > now or (running.crashed and _deadline(running) <= now):
            self._report(running, "Failed", self._exited(_KILLED), reason="DeadlineExceeded")
        elif running.crashed:
            running.crashed, running.exits = False, now + running.script.seconds
            running.restarts += 1
            self._report(running, "Running", {"running": {"startedAt": self._clock.timestamp}})
        elif _restarts(pod, running.script):
            backoff = min(_FIRST_BACKOFF * 2 ** min(running.restarts, 5), _LONGEST_BACKOFF)
            running.crashed, running.exits = True, now + backoff
            self._report(running, "Running", {"waiting": {"reason": "CrashLoopBackOff"}})
        else:
            code = running.script.exit_code
            self._report(running, "Failed" if code else "Succeeded", self._exited(code))

    def _exited(self, code: int) -> Manifest:
        return {"terminated": {"exitCode": code, "finishedAt": self._clock.timestamp}}

    def _report(self, running: _Running, phase: str, state: Manifest, reason: str = "") -> None:
        entry, ready = running.entry, "running" in state
        condition = {
            "type": "Ready",
            "status": str(ready),
            "lastTransitionTime": self._clock.timestamp,
        }
        containers = [
            {"name": each.name, "ready": ready, "restartCount": running.restarts, "state": state}
            for each in entry.obj.spec.containers
        ]
        status = entry.manifest["status"] | {
            "phase": phase,
            "conditions": with_conditions(entry.manifest, [condition]),
            "containerStatuses": containers,
        }
        if "startTime" not in status:
            status["startTime"] = timestamp(running.started)
        if reason:
            status["reason"] = reason
        self._store.update(entry, entry.manifest | {"status": status})


def _restarts(pod: Pod, script: Script) -> bool:
    policy = pod.spec.restart_policy
    return policy == "Always" or (policy == "OnFailure" and script.exit_code != 0)


def _deadline(running: _Running) -> float:
    limit = running.entry.obj.spec.active_deadline_seconds
    return math.inf if limit is None else running.started + limit
