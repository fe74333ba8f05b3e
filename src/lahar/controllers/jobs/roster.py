"""A Job's pods, tallied as they change: which count, which must go, and what policies they trip."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from lahar.api.batch import Job
from lahar.api.disruptions import BY_KUBELET, Cause, cause_of
from lahar.api.meta import seconds
from lahar.api.pod import Pod
from lahar.api.templates import JOB_VERSION, RETRY_COUNT
from lahar.api.tracking import TRACKING, told_to_stop
from lahar.controllers.jobs import phases
from lahar.controllers.jobs.indexes import Indexes, from_text
from lahar.controllers.jobs.plan import (
    DEFAULT_MAX_RETRY,
    GROUP_UNKNOWN,
    POD_EVICTED,
    POD_FAILED,
    POD_PENDING,
    TASK_COMPLETED,
    TASK_FAILED,
    Plan,
    Rule,
    Task,
    first_match,
)
from lahar.controllers.jobs.record import Alarm, Memory, Record
from lahar.controllers.jobs.tracking import Tracker

OUT_OF_SYNC = "volcano.sh/controller-out-of-sync"
"""Volcano's mark on a pod that it is about to delete."""
FREE_RESTARTS = "lahar.dev/free-restarts"
"""On a pod, how many restarts that used no retry its Job had had. It is left out when 0."""


@dataclass(slots=True)
class Tally:
    """One task's pods. Those that are leaving are only in `present`."""

    present: Indexes = 0
    pending: Indexes = 0
    running: Indexes = 0
    ready: Indexes = 0
    failed: Indexes = 0
    unknown: Indexes = 0
    restarts: int = 0
    restarts_by_pod: dict[int, int] = field(default_factory=dict)

    def remove(self, index: int) -> None:
        others = ~(1 << index)
        self.present &= others
        self.pending &= others
        self.running &= others
        self.ready &= others
        self.failed &= others
        self.unknown &= others
        self.restarts -= self.restarts_by_pod.pop(index, 0)


@dataclass(slots=True)
class Sightings:
    """What this process has seen of a Job's pods, which outlasts a roster. The sets hold uids."""

    dismissed: set[str] = field(default_factory=set)
    """Those that the Job has sent a deletion."""
    stopped: set[str] = field(default_factory=set)
    """Those that were deleted while they ran."""


class Roster:
    """Valid for one spec, version and retry of the Job, and built anew when any of them changes."""

    def __init__(
        self,
        job: Job,
        plan: Plan,
        record: Record,
        memory: Memory,
        sightings: Sightings,
        tracker: Tracker,
    ) -> None:
        self.plan, self.memory = plan, memory
        self.tallies = {name: Tally() for name in plan.tasks}
        self.leaving: set[str] = set()
        """The names of pods that are terminating or must go."""
        self.doomed: dict[str, Pod] = {}
        """Those of them that are not terminating yet."""
        self.undeleted: dict[str, Pod] = {}
        """Those of them for which no deletion is under way."""
        self.memory_changed = False
        self.urgent = False
        """A pod has gone, since the record was last written, that only the record can tell of."""
        self.disruptions: list[tuple[Pod, Cause, bool]] = []
        """For the Job to take: a pod, its cause, and whether its index was disrupted already."""
        self.free_restarts = record.free_restarts
        self._sightings, self._tracker = sightings, tracker
        self._prefix = len(job.metadata.name) + 1
        self._version = job.status.version
        phase = job.status.state.phase
        self._stopped = phase in phases.STOPPED
        # The last restart fails the Job instead, and leaves its pods to be looked at.
        spent = phase == phases.RESTARTING and job.status.retry_count >= plan.max_retry
        self._frozen = spent or self._stopped
        self._renewal, self._restart = record.renewal, record.restart
        self._restarted = from_text(record.restart.pods) if record.restart else 0

    def fill(self, pods: Iterable[Pod], now: float) -> None:
        if not self.plan.fault:  # forget the pods that were scaled away
            tasks = self.plan.tasks
            self.memory = self.memory.within(
                lambda name: tasks[name].wanted if name in tasks else 0
            )
        memory = self.memory
        for pod in pods:
            self.put(pod, now)
        for name, task in self.plan.tasks.items():
            self._vanished(task, memory.seen.get(name, 0) & ~self.tallies[name].present, now)

    def succeeded(self, task: str) -> Indexes:
        return self.memory.succeeded.get(task, 0)

    def put(self, pod: Pod, now: float) -> None:
        name = pod.metadata.name
        task, index = self._slot(name)
        self._unlist(name)
        if task is None:
            # With no version, it names the Job as its owner but is none of its replicas.
            replica = JOB_VERSION in pod.metadata.annotations
            doomed = replica and self._is_doomed(pod, task, index)
            if doomed or (replica and pod.terminating):
                self._list(pod)
            self._tracker.put(pod, "", 0, doomed=doomed)
            return
        tally, bit = self.tallies[task.name], 1 << index
        tally.remove(index)
        tally.present |= bit
        doomed = self._is_doomed(pod, task, index)
        cause = None if doomed else self._cause(pod, task, bit)
        if not doomed and (pod.terminating or pod.status.phase != "Pending"):
            if cause and not self._frozen:
                again = bool(self.memory.disrupted.get(task.name, 0) & bit)
                self.disruptions.append((pod, cause, again))
            self._set(self.memory.disrupted, task, bit, cause is not None)
        if cause in BY_KUBELET and not (self._frozen or _answers_failure(task, pod)):
            doomed = True  # it is replaced
        self._tracker.put(pod, task.name, bit, doomed=doomed)
        if doomed or pod.terminating or (cause is Cause.NODE_LOST and not self._frozen):
            self._list(pod)
        if doomed or OUT_OF_SYNC in pod.metadata.annotations:
            self._set(self.memory.seen, task, bit, False)
        if doomed:
            self._cancel(task.name, bit, POD_PENDING)
        elif name not in self.leaving or self._ended_by_itself(pod, task, bit, cause):
            self._count(pod, task, tally, bit, cause)
            if task.rules and not self._frozen:
                self._judge(pod, task, tally, index, now)
        elif task.rules:
            self._judge_stopped(pod, task, bit, now)

    def remove(self, pod: Pod, now: float) -> None:
        self._sightings.dismissed.discard(pod.metadata.uid)
        self._sightings.stopped.discard(pod.metadata.uid)
        self._tracker.remove(pod)
        self._unlist(pod.metadata.name)
        task, index = self._slot(pod.metadata.name)
        if task is not None:
            self.tallies[task.name].remove(index)
            seen = self.memory.seen.get(task.name, 0) & 1 << index
            self.urgent |= bool(seen or self.succeeded(task.name) >> index & 1)
            self._vanished(task, seen, now)

    def dismiss(self, pod: Pod) -> None:
        """The Job has sent it a deletion, and so no policy fires when it goes."""
        # The pod of a lost node was on its way out already.
        if cause_of(pod) is not Cause.NODE_LOST:
            self._sightings.dismissed.add(pod.metadata.uid)

    def note_group(self, phase: str, now: float) -> None:
        rule = first_match(self.plan.rules, GROUP_UNKNOWN)
        if phase != "Unknown":
            self._cancel("", 1, GROUP_UNKNOWN)
        elif rule and rule.action not in phases.PARTIAL_RESTARTS:
            self._arm("", GROUP_UNKNOWN, rule, 1, now)

    def _slot(self, name: str) -> tuple[Task | None, int]:
        task_name, _, number = name[self._prefix :].rpartition("-")
        task = self.plan.tasks.get(task_name)
        index = _number(number, -1)
        return (task, index) if task and index >= 0 and task.wanted >> index & 1 else (None, 0)

    def _list(self, pod: Pod) -> None:
        name = pod.metadata.name
        self.leaving.add(name)
        if not pod.terminating:
            self.doomed[name] = self.undeleted[name] = pod

    def _unlist(self, name: str) -> None:
        if name in self.leaving:
            self.leaving.remove(name)
            self.doomed.pop(name, None)
            self.undeleted.pop(name, None)

    def _is_current(self, pod: Pod) -> bool:
        return _number(pod.metadata.annotations.get(JOB_VERSION, ""), 0) >= self._version

    def _is_doomed(self, pod: Pod, task: Task | None, index: int) -> bool:
        if pod.metadata.uid in self._sightings.dismissed and not self._beat_its_deletion(pod):
            return True
        if OUT_OF_SYNC in pod.metadata.annotations and not (pod.spec.node_name or pod.finished):
            return True
        if self._frozen:
            return self._stopped and not pod.finished
        kept = self._renewal == phases.RESUME_JOB and pod.status.phase == "Succeeded"
        if self._renewal and not (kept or self._is_current(pod)):
            return True
        if task is None:
            return not self.plan.fault
        restart = self._restart
        if restart is None or restart.task != task.name or not self._restarted >> index & 1:
            return False
        marks = (pod.metadata.annotations.get(key, "") for key in (RETRY_COUNT, FREE_RESTARTS))
        return sum(_number(mark, 0) for mark in marks) < restart.retry

    def _cause(self, pod: Pod, task: Task, bit: Indexes) -> Cause | None:
        """What is known of a pod stands, though a late eviction marks it again."""
        if pod.status.phase == "Succeeded" and self.succeeded(task.name) & bit:
            return None
        cause = cause_of(pod)
        if cause is None and pod.terminating and self.memory.disrupted.get(task.name, 0) & bit:
            if pod.status.condition("DisruptionTarget") and told_to_stop(pod) is not False:
                return Cause.PREEMPTED
        return cause

    def _beat_its_deletion(self, pod: Pod) -> bool:
        """Whether it succeeded just before the Job was stopped, and so need not run on resuming."""
        if pod.status.phase != "Succeeded" or cause_of(pod):
            return False
        if not (self._stopped or self._renewal == phases.RESUME_JOB):
            return False
        if not pod.terminating:
            self._sightings.dismissed.remove(pod.metadata.uid)
        return not pod.terminating or told_to_stop(pod) is False

    def _ended_by_itself(self, pod: Pod, task: Task, bit: Indexes, cause: Cause | None) -> bool:
        """Whether a pod that is leaving has an outcome from before it was deleted."""
        meta, stopped = pod.metadata, self._sightings.stopped
        if pod.status.phase == "Succeeded" and self.succeeded(task.name) & bit:
            return True
        if TRACKING not in meta.finalizers:
            return False
        if cause:
            return cause in BY_KUBELET
        # The kubelet's last delete wipes out the time of the first.
        if told_to_stop(pod) or (meta.uid in stopped and not meta.deletion_grace_period_seconds):
            stopped.add(meta.uid)
            return False
        stopped.discard(meta.uid)
        return True

    def _count(self, pod: Pod, task: Task, tally: Tally, bit: Indexes, cause: Cause | None) -> None:
        status = pod.status
        self._set(self.memory.succeeded, task, bit, status.phase == "Succeeded" and not cause)
        if status.phase == "Running":
            tally.running |= bit
            if all(container.ready for container in status.container_statuses):
                tally.ready |= bit
        elif status.phase == "Pending":
            tally.pending |= bit
        elif status.phase == "Failed" or cause:
            tally.failed |= bit
        elif status.phase != "Succeeded":
            tally.unknown |= bit

    def _judge(self, pod: Pod, task: Task, tally: Tally, index: int, now: float) -> None:
        """Set and cancel the alarms that this pod's state calls for."""
        status, bit = pod.status, 1 << index
        if status.phase != "Pending":
            self._cancel(task.name, bit, POD_PENDING)
        if status.phase in ("Running", "Succeeded"):
            self._cancel(task.name, bit, POD_FAILED, POD_EVICTED)
        if not self._is_current(pod) or OUT_OF_SYNC in pod.metadata.annotations:
            return
        self._set(self.memory.seen, task, bit, status.phase != "Succeeded")
        if status.phase == "Succeeded":
            if self.succeeded(task.name) == task.wanted:
                self._raise(task, TASK_COMPLETED, bit, now)
        elif status.phase == "Failed":
            self._raise(task, POD_FAILED, bit, now, _exit_code(pod))
        else:
            if status.phase == "Pending":
                self._raise(task, POD_PENDING, bit, seconds(pod.metadata.creation_timestamp, now))
            containers = (*status.container_statuses, *status.init_container_statuses)
            if restarts := sum(container.restart_count for container in containers):
                tally.restarts += restarts
                tally.restarts_by_pod[index] = restarts
                if tally.restarts >= (task.spec.max_retry or DEFAULT_MAX_RETRY) > 0:
                    self._raise(task, TASK_FAILED, bit, now)

    def _judge_stopped(self, pod: Pod, task: Task, bit: Indexes, now: float) -> None:
        self._cancel(task.name, bit, POD_PENDING)
        meta = pod.metadata
        if self._frozen or not self._is_current(pod) or OUT_OF_SYNC in meta.annotations:
            return
        if TRACKING in meta.finalizers:
            self._set(self.memory.seen, task, bit, True)
        # A kubelet fails the pods that it stops. An eviction policy knows better what to do.
        failed = pod.status.phase == "Failed" and self.memory.seen.get(task.name, 0) & bit
        if failed and not first_match(task.rules, POD_EVICTED):
            self._raise(task, POD_FAILED, bit, now, _exit_code(pod))

    def _vanished(self, task: Task, pods: Indexes, now: float) -> None:
        if pods:
            self._set(self.memory.seen, task, pods, False)
            self._raise(task, POD_EVICTED, pods, now)
        if self.memory.alarms:
            self._cancel(task.name, ~self.tallies[task.name].pending, POD_PENDING)

    def _set(self, table: dict[str, Indexes], task: Task, pods: Indexes, member: bool) -> None:
        old = table.get(task.name, 0)
        new = old | pods if member else old & ~pods
        if new != old:
            table[task.name] = new
            self.memory_changed = True

    def _raise(self, task: Task, event: str, pods: Indexes, since: float, code: int = 0) -> None:
        rule = first_match(task.rules, event, code)
        if rule and not self._frozen:
            self._arm(task.name, event, rule, pods, since)

    def _arm(self, task: str, event: str, rule: Rule, pods: Indexes, since: float) -> None:
        alarms = self.memory.alarms
        for alarm, causes in alarms.items():
            if alarm.event == event and alarm.task == task:
                pods &= 0 if event in (TASK_COMPLETED, TASK_FAILED) else ~causes
        if pods:
            # Whole seconds let the pods of one incident share an alarm.
            due = math.ceil(since + rule.delay) if rule.delay else math.floor(since)
            alarm = Alarm(due, task, event, rule.action)
            alarms[alarm] = alarms.get(alarm, 0) | pods
            self.memory_changed = True

    def _cancel(self, task: str, pods: Indexes, *events: str) -> None:
        alarms = self.memory.alarms
        for alarm, causes in list(alarms.items()):
            if causes & pods and alarm.task == task and alarm.event in events:
                alarms[alarm] &= ~pods
                if not alarms[alarm]:
                    del alarms[alarm]
                self.memory_changed = True


def _answers_failure(task: Task, pod: Pod) -> bool:
    return pod.status.phase == "Failed" and bool(
        first_match(task.rules, POD_FAILED, _exit_code(pod))
    )


def _exit_code(pod: Pod) -> int:
    statuses = pod.status.container_statuses
    ending = statuses[0].state.terminated if statuses else None
    # The kubelet makes up this code only after the pod has failed, too late for a policy.
    if ending is None or (ending.reason, pod.status.reason) == (
        "ContainerStatusUnknown",
        "Evicted",
    ):
        return 0
    return ending.exit_code


def _number(text: str, default: int) -> int:
    return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else default
