"""Tracks a Job's pods: their phases, which must be deleted, and which policies they trigger."""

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
from lahar.controllers.jobs.finalizers import Finalizers
from lahar.controllers.jobs.indexes import Indexes, from_text
from lahar.controllers.jobs.job_info import (
    DEFAULT_MAX_RETRY,
    GROUP_UNKNOWN,
    POD_EVICTED,
    POD_FAILED,
    POD_PENDING,
    TASK_COMPLETED,
    TASK_FAILED,
    JobInfo,
    Rule,
    Task,
    first_match,
)
from lahar.controllers.jobs.record import DelayedAction, PodHistory, Record

OUT_OF_SYNC = "volcano.sh/controller-out-of-sync"
"""Volcano's annotation on a pod that it is about to delete."""
FREE_RESTARTS = "lahar.dev/free-restarts"
"""A pod annotation: how many of its Job's earlier restarts used no retry. Absent when 0."""


@dataclass(slots=True)
class TaskPods:
    """The indexes of one task's pods, by phase. Those that are leaving are only in `present`."""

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
class Deletions:
    """The uids of a Job's deleted pods, by how they were deleted. It outlives a `JobPods`."""

    by_controller: set[str] = field(default_factory=set)
    """Pods that this controller deleted."""
    while_running: set[str] = field(default_factory=set)
    """Pods that were deleted while they ran."""


class JobPods:
    """One Job's pods, updated one at a time. Rebuilt when the spec, version or retry changes."""

    def __init__(
        self,
        job: Job,
        info: JobInfo,
        record: Record,
        history: PodHistory,
        deletions: Deletions,
        finalizers: Finalizers,
    ) -> None:
        self.info, self.history = info, history
        self.by_task = {name: TaskPods() for name in info.tasks}
        self.leaving: set[str] = set()
        """The names of pods that are terminating or must go."""
        self.unwanted: dict[str, Pod] = {}
        """The leaving pods that are not terminating yet."""
        self.undeleted: dict[str, Pod] = {}
        """The unwanted pods for which no deletion is in flight."""
        self.history_changed = False
        self.urgent = False
        """Whether to write the record at once, as it alone has the outcome of a deleted pod."""
        self.disruptions: list[tuple[Pod, Cause, bool]] = []
        """For `Lifecycle` to drain: each disrupted pod, the cause, and whether it is a repeat."""
        self.free_restarts = record.free_restarts
        self._deletions, self._finalizers = deletions, finalizers
        self._prefix = len(job.metadata.name) + 1
        self._version = job.status.version
        phase = job.status.state.phase
        self._stopped = phase in phases.STOPPED
        # The last restart fails the Job instead, and leaves its pods to be looked at.
        spent = phase == phases.RESTARTING and job.status.retry_count >= info.max_retry
        self._frozen = spent or self._stopped
        """Whether the Job is stopping or has stopped, so that no policy fires any more."""
        self._renewal, self._restart = record.renewal, record.restart
        self._restarted = from_text(record.restart.pods) if record.restart else 0

    def fill(self, pods: Iterable[Pod], now: float) -> None:
        """Add all the Job's pods, and raise PodEvicted for those that vanished unseen."""
        if not (self.info.error or self.history.is_empty):  # forget the pods that were scaled away
            tasks = self.info.tasks
            self.history = self.history.within(
                lambda name: tasks[name].wanted if name in tasks else 0
            )
        history = self.history
        for pod in pods:
            self.put(pod, now)
        for name, task in self.info.tasks.items():
            self._vanished(task, history.seen.get(name, 0) & ~self.by_task[name].present, now)

    def stop(self) -> None:
        """Note that the Job has stopped. Enough only if all its pods have finished and may stay."""
        self._stopped = self._frozen = True

    def is_complete(self) -> bool:
        """Return True if each of the Job's pods exists or has succeeded."""
        succeeded = self.history.succeeded
        for name, task in self.info.tasks.items():
            if task.wanted & ~(self.by_task[name].present | succeeded.get(name, 0)):
                return False
        return True

    def succeeded(self, task: str) -> Indexes:
        return self.history.succeeded.get(task, 0)

    def put(self, pod: Pod, now: float) -> None:
        """Classify a new or changed pod."""
        name, terminating = pod.metadata.name, pod.terminating
        task, index = self._parse_name(name)
        self._drop_leaving(name)
        if task is None:
            # With no version, it names the Job as its owner but is none of its replicas.
            replica = JOB_VERSION in pod.metadata.annotations
            unwanted = replica and self._is_unwanted(pod, task, index)
            if unwanted or (replica and terminating):
                self._add_leaving(pod)
            self._finalizers.put(pod, "", 0, unwanted=unwanted)
            return
        task_pods, bit = self.by_task[task.name], 1 << index
        if task_pods.present & bit:
            task_pods.remove(index)
        task_pods.present |= bit
        unwanted = self._is_unwanted(pod, task, index)
        cause = None
        if not unwanted and (terminating or pod.status.phase != "Pending"):
            cause = self._cause(pod, task, bit)
            if cause and not self._frozen:
                again = bool(self.history.disrupted.get(task.name, 0) & bit)
                self.disruptions.append((pod, cause, again))
            self._set(self.history.disrupted, task, bit, cause is not None)
        if cause in BY_KUBELET and not (self._frozen or _has_failure_policy(task, pod)):
            unwanted = True  # it is replaced
        self._finalizers.put(pod, task.name, bit, unwanted=unwanted)
        if unwanted or terminating or (cause is Cause.NODE_LOST and not self._frozen):
            self._add_leaving(pod)
        if unwanted or OUT_OF_SYNC in pod.metadata.annotations:
            self._set(self.history.seen, task, bit, False)
        if unwanted:
            self._cancel(task.name, bit, POD_PENDING)
        elif name not in self.leaving or self._ended_by_itself(pod, task, bit, cause):
            self._count(pod, task, task_pods, bit, cause)
            if task.rules and not self._frozen:
                self._apply_policies(pod, task, task_pods, index, now)
        elif task.rules:
            self._apply_policies_to_deleted(pod, task, bit, now)

    def remove(self, pod: Pod, now: float) -> None:
        """Drop a pod that no longer exists, and raise PodEvicted if it had not finished."""
        self._deletions.by_controller.discard(pod.metadata.uid)
        self._deletions.while_running.discard(pod.metadata.uid)
        self._finalizers.remove(pod)
        self._drop_leaving(pod.metadata.name)
        task, index = self._parse_name(pod.metadata.name)
        if task is not None:
            self.by_task[task.name].remove(index)
            seen = self.history.seen.get(task.name, 0) & 1 << index
            self.urgent |= bool(seen or self.succeeded(task.name) >> index & 1)
            self._vanished(task, seen, now)

    def note_deleted(self, pod: Pod) -> None:
        """Note that the controller deleted `pod`, so that no policy fires when it goes."""
        # The pod of a lost node was on its way out already.
        if cause_of(pod) is not Cause.NODE_LOST:
            self._deletions.by_controller.add(pod.metadata.uid)

    def note_group(self, phase: str, now: float) -> None:
        """Trigger or cancel the policy for the Unknown event, given the PodGroup's phase."""
        rule = first_match(self.info.rules, GROUP_UNKNOWN)
        if phase != "Unknown":
            self._cancel("", 1, GROUP_UNKNOWN)
        elif rule and rule.action not in phases.PARTIAL_RESTARTS:
            self._schedule_action("", GROUP_UNKNOWN, rule, 1, now)

    def _parse_name(self, name: str) -> tuple[Task | None, int]:
        """Return the task and index in a pod's name, or (None, 0) if there is no such replica."""
        task_name, _, number = name[self._prefix :].rpartition("-")
        task = self.info.tasks.get(task_name)
        index = _number(number, -1)
        return (task, index) if task and index >= 0 and task.wanted >> index & 1 else (None, 0)

    def _add_leaving(self, pod: Pod) -> None:
        name = pod.metadata.name
        self.leaving.add(name)
        if not pod.terminating:
            self.unwanted[name] = self.undeleted[name] = pod

    def _drop_leaving(self, name: str) -> None:
        if name in self.leaving:
            self.leaving.remove(name)
            self.unwanted.pop(name, None)
            self.undeleted.pop(name, None)

    def _is_current(self, pod: Pod) -> bool:
        return _number(pod.metadata.annotations.get(JOB_VERSION, ""), 0) >= self._version

    def _is_unwanted(self, pod: Pod, task: Task | None, index: int) -> bool:
        """Return True if the Job must delete `pod`, as after a restart, a stop or a scale-down."""
        if pod.metadata.uid in self._deletions.by_controller and not self._succeeded_before_stop(
            pod
        ):
            return True
        if OUT_OF_SYNC in pod.metadata.annotations and not (pod.spec.node_name or pod.finished):
            return True
        if self._frozen:
            return self._stopped and not pod.finished
        kept = self._renewal == phases.RESUME_JOB and pod.status.phase == "Succeeded"
        if self._renewal and not (kept or self._is_current(pod)):
            return True
        if task is None:
            return not self.info.error
        restart = self._restart
        if restart is None or restart.task != task.name or not self._restarted >> index & 1:
            return False
        counters = (pod.metadata.annotations.get(key, "") for key in (RETRY_COUNT, FREE_RESTARTS))
        return sum(_number(counter, 0) for counter in counters) < restart.retry

    def _cause(self, pod: Pod, task: Task, bit: Indexes) -> Cause | None:
        """Return what disrupted `pod`, if anything.

        A late eviction does not change a known outcome.
        """
        if pod.status.phase == "Succeeded" and self.succeeded(task.name) & bit:
            return None
        cause = cause_of(pod)
        if cause is None and pod.terminating and self.history.disrupted.get(task.name, 0) & bit:
            if pod.status.condition("DisruptionTarget") and told_to_stop(pod) is not False:
                return Cause.PREEMPTED
        return cause

    def _succeeded_before_stop(self, pod: Pod) -> bool:
        """Return True if `pod` succeeded just before the Job stopped, so need not run again."""
        if pod.status.phase != "Succeeded" or cause_of(pod):
            return False
        if not (self._stopped or self._renewal == phases.RESUME_JOB):
            return False
        if not pod.terminating:
            self._deletions.by_controller.remove(pod.metadata.uid)
        return not pod.terminating or told_to_stop(pod) is False

    def _ended_by_itself(self, pod: Pod, task: Task, bit: Indexes, cause: Cause | None) -> bool:
        """Return True if a leaving pod finished before it was deleted, so its outcome counts."""
        meta, stopped = pod.metadata, self._deletions.while_running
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

    def _count(
        self, pod: Pod, task: Task, task_pods: TaskPods, bit: Indexes, cause: Cause | None
    ) -> None:
        status = pod.status
        self._set(self.history.succeeded, task, bit, status.phase == "Succeeded" and not cause)
        if status.phase == "Running":
            task_pods.running |= bit
            if all(container.ready for container in status.container_statuses):
                task_pods.ready |= bit
        elif status.phase == "Pending":
            task_pods.pending |= bit
        elif status.phase == "Failed" or cause:
            task_pods.failed |= bit
        elif status.phase != "Succeeded":
            task_pods.unknown |= bit

    def _apply_policies(
        self, pod: Pod, task: Task, task_pods: TaskPods, index: int, now: float
    ) -> None:
        """Trigger and cancel the policies that this pod's state calls for."""
        status, bit = pod.status, 1 << index
        if status.phase != "Pending":
            self._cancel(task.name, bit, POD_PENDING)
        if status.phase in ("Running", "Succeeded"):
            self._cancel(task.name, bit, POD_FAILED, POD_EVICTED)
        if not self._is_current(pod) or OUT_OF_SYNC in pod.metadata.annotations:
            return
        self._set(self.history.seen, task, bit, status.phase != "Succeeded")
        if status.phase == "Succeeded":
            if self.succeeded(task.name) == task.wanted:
                self._raise_event(task, TASK_COMPLETED, bit, now)
        elif status.phase == "Failed":
            self._raise_event(task, POD_FAILED, bit, now, _exit_code(pod))
        else:
            if status.phase == "Pending":
                self._raise_event(
                    task, POD_PENDING, bit, seconds(pod.metadata.creation_timestamp, now)
                )
            containers = (*status.container_statuses, *status.init_container_statuses)
            if restarts := sum(container.restart_count for container in containers):
                task_pods.restarts += restarts
                task_pods.restarts_by_pod[index] = restarts
                if task_pods.restarts >= (task.spec.max_retry or DEFAULT_MAX_RETRY) > 0:
                    self._raise_event(task, TASK_FAILED, bit, now)

    def _apply_policies_to_deleted(self, pod: Pod, task: Task, bit: Indexes, now: float) -> None:
        """Trigger and cancel policies for a pod that somebody else deleted while it ran."""
        self._cancel(task.name, bit, POD_PENDING)
        meta = pod.metadata
        if self._frozen or not self._is_current(pod) or OUT_OF_SYNC in meta.annotations:
            return
        if TRACKING in meta.finalizers:
            self._set(self.history.seen, task, bit, True)
        # A kubelet fails the pods that it stops, so a PodEvicted policy takes precedence.
        failed = pod.status.phase == "Failed" and self.history.seen.get(task.name, 0) & bit
        if failed and not first_match(task.rules, POD_EVICTED):
            self._raise_event(task, POD_FAILED, bit, now, _exit_code(pod))

    def _vanished(self, task: Task, pods: Indexes, now: float) -> None:
        if pods:
            self._set(self.history.seen, task, pods, False)
            self._raise_event(task, POD_EVICTED, pods, now)
        if self.history.delayed_actions:
            self._cancel(task.name, ~self.by_task[task.name].pending, POD_PENDING)

    def _set(self, table: dict[str, Indexes], task: Task, pods: Indexes, member: bool) -> None:
        """Add `pods` to one of the history's tables if `member`, or else remove them."""
        old = table.get(task.name, 0)
        new = old | pods if member else old & ~pods
        if new != old:
            table[task.name] = new
            self.history_changed = True

    def _raise_event(
        self, task: Task, event: str, pods: Indexes, since: float, code: int = 0
    ) -> None:
        """Schedule the action of the policy that matches `event`, if there is one."""
        rule = first_match(task.rules, event, code)
        if rule and not self._frozen:
            self._schedule_action(task.name, event, rule, pods, since)

    def _schedule_action(
        self, task: str, event: str, rule: Rule, pods: Indexes, since: float
    ) -> None:
        """Schedule the rule's action, for those of `pods` that have not triggered it already."""
        delayed_actions = self.history.delayed_actions
        for delayed, causes in delayed_actions.items():
            if delayed.event == event and delayed.task == task:
                pods &= 0 if event in (TASK_COMPLETED, TASK_FAILED) else ~causes
        if pods:
            # Whole seconds let the pods of one incident share a delayed action.
            due = math.ceil(since + rule.delay) if rule.delay else math.floor(since)
            delayed = DelayedAction(due, task, event, rule.action)
            delayed_actions[delayed] = delayed_actions.get(delayed, 0) | pods
            self.history_changed = True

    def _cancel(self, task: str, pods: Indexes, *events: str) -> None:
        """Withdraw `pods` from the delayed actions of these events, and drop any left with none."""
        delayed_actions = self.history.delayed_actions
        for delayed, causes in list(delayed_actions.items()):
            if causes & pods and delayed.task == task and delayed.event in events:
                delayed_actions[delayed] &= ~pods
                if not delayed_actions[delayed]:
                    del delayed_actions[delayed]
                self.history_changed = True


def _has_failure_policy(task: Task, pod: Pod) -> bool:
    """Return True if `pod` failed and a policy matches that failure."""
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
