"""A Job's pods, tallied as they change: which count, which must go, and what policies they trip."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from lahar.api.batch import Job
from lahar.api.disruptions import cause_of
from lahar.api.meta import seconds
from lahar.api.pod import Pod
from lahar.api.templates import JOB_VERSION, RETRY_COUNT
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


class Roster:
    """Valid for one spec, version and retry of the Job, and built anew when any of them changes."""

    def __init__(
        self, job: Job, plan: Plan, record: Record, memory: Memory, dismissed: set[str]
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
        self.lost_success = False
        """A succeeded pod has gone since the record was last written."""
        self.free_restarts = record.free_restarts
        self._dismissed = dismissed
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
        if task is None and JOB_VERSION not in pod.metadata.annotations:
            return  # it names the Job as its owner, but is none of its replicas
        self._unlist(name)
        doomed = self._is_doomed(pod, task, index)
        if doomed or pod.terminating:
            self.leaving.add(name)
            if not pod.terminating:
                self.doomed[name] = self.undeleted[name] = pod
        if task is None:
            return
        tally = self.tallies[task.name]
        tally.remove(index)
        tally.present |= 1 << index
        if doomed or OUT_OF_SYNC in pod.metadata.annotations:
            self._set(self.memory.seen, task, 1 << index, False)
        if not doomed and (pod.terminating or pod.status.phase != "Pending"):
            self._set(self.memory.disrupted, task, 1 << index, cause_of(pod) is not None)
        if not doomed and (not pod.terminating or _succeeded_undisturbed(pod)):
            self._count(pod, task, tally, index)
            if task.rules and not self._frozen:
                self._judge(pod, task, tally, index, now)
        elif task.rules:
            self._cancel(task.name, 1 << index, POD_PENDING)
            # A kubelet fails the pods that it stops. An eviction policy knows better what to do.
            failed = pod.status.phase == "Failed" and not doomed and self._is_current(pod)
            seen = self.memory.seen.get(task.name, 0) >> index & 1
            if failed and seen and not first_match(task.rules, POD_EVICTED):
                self._raise(task, POD_FAILED, 1 << index, now, _exit_code(pod))

    def remove(self, pod: Pod, now: float) -> None:
        self._dismissed.discard(pod.metadata.uid)
        self._unlist(pod.metadata.name)
        task, index = self._slot(pod.metadata.name)
        if task is not None:
            self.tallies[task.name].remove(index)
            self.lost_success |= bool(self.succeeded(task.name) >> index & 1)
            self._vanished(task, self.memory.seen.get(task.name, 0) & 1 << index, now)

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

    def _unlist(self, name: str) -> None:
        if name in self.leaving:
            self.leaving.remove(name)
            self.doomed.pop(name, None)
            self.undeleted.pop(name, None)

    def _is_current(self, pod: Pod) -> bool:
        return _number(pod.metadata.annotations.get(JOB_VERSION, ""), 0) >= self._version

    def _is_doomed(self, pod: Pod, task: Task | None, index: int) -> bool:
        if pod.metadata.uid in self._dismissed:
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

    def _count(self, pod: Pod, task: Task, tally: Tally, index: int) -> None:
        status, bit = pod.status, 1 << index
        self._set(self.memory.succeeded, task, bit, status.phase == "Succeeded")
        if status.phase == "Running":
            tally.running |= bit
            if all(container.ready for container in status.container_statuses):
                tally.ready |= bit
        elif status.phase == "Pending":
            tally.pending |= bit
        elif status.phase == "Failed":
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


def _succeeded_undisturbed(pod: Pod) -> bool:
    """Whether a terminating pod had succeeded already. Many exit cleanly when told to stop."""
    meta, statuses = pod.metadata, pod.status.container_statuses
    if pod.status.phase != "Succeeded" or not statuses:
        return False
    deleted = seconds(meta.deletion_timestamp) - meta.deletion_grace_period_seconds
    endings = (each.state.terminated for each in statuses)
    return all(ending and seconds(ending.finished_at, math.inf) < deleted for ending in endings)


def _exit_code(pod: Pod) -> int:
    statuses = pod.status.container_statuses
    ending = statuses[0].state.terminated if statuses else None
    return ending.exit_code if ending else 0


def _number(text: str, default: int) -> int:
    return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else default
