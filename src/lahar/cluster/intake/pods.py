"""Applies changes to pods to the cluster's tasks."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from lahar.api import keys
from lahar.api.disruptions import BY_KUBELET, disruption_of
from lahar.api.duration import parse_duration
from lahar.api.errors import InputError, at
from lahar.api.meta import key_of, seconds
from lahar.api.pod import Pod
from lahar.api.queue_gate import is_gated
from lahar.api.selectors import matches
from lahar.api.tracking import has_succeeded, is_effectively_deleted
from lahar.cluster.events import Freed
from lahar.cluster.model.inventory import Grants
from lahar.cluster.model.job import Job, Subgroup
from lahar.cluster.model.loan import loan_of
from lahar.cluster.model.shape import Shape
from lahar.cluster.model.task import (
    FAILED,
    FOREVER,
    GATED,
    LEAVING,
    NOWHERE,
    PENDING,
    PLACED,
    SUCCEEDED,
    State,
    Task,
)
from lahar.cluster.state import Cluster

_TASK_PRIORITY = "volcano.sh/task-priority"
_OUT_OF_SYNC = "volcano.sh/controller-out-of-sync"
"""The Job controller marks a pod so before it deletes it."""
_SETTINGS = (
    *(keys.GROUP_NAME, keys.TASK_SPEC, keys.TIME_LIMIT),
    *(keys.PREEMPTABLE, keys.COOLDOWN_TIME, _TASK_PRIORITY),
)
_DISRUPTIONS_KEPT = 16
TRUE = ("1", "t", "T", "true", "True", "TRUE")


class PodIntake:
    def __init__(self, cluster: Cluster, scheduler_names: Collection[str]) -> None:
        self._cluster = cluster
        self._scheduler_names = scheduler_names

    def observe(self, pod: Pod, now: float) -> None:
        cluster = self._cluster
        task = cluster.tasks.get(pod.key)
        if ours := pod.spec.scheduler_name in self._scheduler_names:
            relevant = pod.metadata.deletion_timestamp is None or not is_effectively_deleted(pod)
        else:
            relevant = bool(pod.spec.node_name) and not pod.released
        if task and (task.pod.metadata.uid != pod.metadata.uid or not relevant):
            self.forget(pod if task.pod.metadata.uid == pod.metadata.uid else task.pod)
            task = None
        if not ours and (pod.status.nominated_node_name or cluster.nominees):
            self._note_nominee(pod, gone=relevant or pod.finished or pod.terminating)
        if not relevant:
            return
        shape = task.shape if task and _same_needs(task.pod, pod) else cluster.shapes.of(pod)
        if task is None:
            task = Task(pod, shape)
            self.enter(task, self._job_of(pod, joining=True), now)
            for tell in cluster.on_new_task:
                tell(task)
            if task.row != NOWHERE:
                cluster.events.placed.append(task)
            elif task.job and pod.status.nominated_node_name:
                task.job.nomination_to_recover = True
        else:
            self._update(task, pod, shape, now)

    def forget(self, pod: Pod) -> None:
        if self._cluster.nominees:
            self._note_nominee(pod, gone=True)
        task = self._cluster.tasks.get(pod.key)
        if task and task.pod.metadata.uid == pod.metadata.uid:
            if task.row != NOWHERE:
                self._cluster.events.freed.append(Freed.of(task))
                # A StatefulSet deletes a failed pod at once, so this may be the first sign of it.
                if task.job and task.job.owner is None:
                    _note_disruption(task.job, pod)
            self.withdraw(task)

    def enter(self, task: Task, job: Job | None, now: float, row: int = NOWHERE) -> None:
        """Add a task to the cluster. `row` is its node if its bind has yet to be seen."""
        cluster, pod = self._cluster, task.pod
        task.state = _state_of(task, row)
        _read_times(task, now)
        if job:
            self._read_settings(task)
            if task.shape.fault and not task.confirmed:
                self._report(task, task.shape.fault)
            for inventory, request in task.shape.requests.items():
                if not task.confirmed and (warning := inventory.warning(request)):
                    self._report(task, warning)
        for inventory in task.shape.requests:
            inventory.track(task, 1)
        cluster.peers.add(task)
        if task.is_placeholder:
            cluster.placeholders[task] = None
        else:
            cluster.tasks[task.key] = task
            for uid in _owning_pods(pod):
                cluster.owned_pods.setdefault(uid, {})[task] = None
        if job:
            self._join(task, job)
        if task.declared_limit or pod.spec.active_deadline_seconds:
            cluster.timed = True
        if task.state in (PLACED, LEAVING):
            if task.confirmed:
                row = cluster.nodes.row(pod.spec.node_name)
                task.grants = _recover(task, row) if task.shape.requests else ()
            cluster.attach(task, row, task.grants)
            if task.loan:
                cluster.events.placed.append(task)

    def withdraw(self, task: Task) -> None:
        """The reverse of `enter`."""
        cluster, job = self._cluster, task.job
        self._vacate(task)
        if job:
            job.count_state(task, -1)
            if task.shape.node_rules.tolerations:
                cluster.usable.count_pod(task.shape, -1)
            if task.state is SUCCEEDED:
                job.count_ready(task, -1)
            del (job.placeholders if task.is_placeholder else job.tasks)[task.key]
            if subgroup := task.subgroup:
                del subgroup.tasks[task]
                if not subgroup.tasks:
                    del job.subgroups[subgroup.policy.name, *subgroup.values]
            cluster.changes.jobs[job] = None
        task.job = task.subgroup = None
        if task.is_placeholder:
            del cluster.placeholders[task]
        else:
            del cluster.tasks[task.key]
            for uid in _owning_pods(task.pod):
                del cluster.owned_pods[uid][task]
                if not cluster.owned_pods[uid]:
                    del cluster.owned_pods[uid]
        for inventory in task.shape.requests:
            inventory.track(task, -1)
        cluster.peers.remove(task)

    def read_again(self, task: Task, now: float, *, always: bool = False) -> None:
        """Count a task anew if its shape has changed although its pod has not, or else `always`."""
        cluster = self._cluster
        if cluster.tasks.get(task.key) is not task and task not in cluster.placeholders:
            return
        shape = cluster.shapes.of(task.pod)
        if always or shape is not task.shape:
            if task.row != NOWHERE:
                cluster.events.freed.append(Freed.of(task))
                cluster.events.placed.append(task)
            with self.recounting([task], now):
                task.shape = shape

    def withdraw_placeholders(self, job: Job) -> None:
        for task in list(job.placeholders.values()) if job.placeholders else ():
            self.withdraw(task)

    @contextmanager
    def recounting(self, tasks: Iterable[Task], now: float) -> Iterator[None]:
        """Withdraw `tasks`, let the block change what they count against, then enter them."""
        places = [(task, task.job, task.row) for task in tasks]
        for task, _, _ in places:
            self.withdraw(task)
        yield
        for task, job, row in places:
            self.enter(task, job, now, row)

    def job(self, key: str) -> Job:
        if (job := self._cluster.jobs.get(key)) is None:
            job = self._cluster.jobs[key] = Job(key)
        return job

    def _job_of(self, pod: Pod, *, joining: bool) -> Job | None:
        name = _group_name(pod)
        ours = pod.spec.scheduler_name in self._scheduler_names
        if not (name and ours):
            return None
        job = self.job(key_of(pod.metadata.namespace, name))
        if joining and job.group is None and not job.tasks:
            self._charge_without_group(job, pod)
        return job

    def _charge_without_group(self, job: Job, pod: Pod) -> None:
        """A job whose PodGroup is gone, or unseen, counts against the queue that a pod names."""
        if job.queue:
            del job.queue.jobs[job]
        name = _queue_named_by(pod)
        job.queue = self._cluster.queues.get(name) if name else None
        if job.queue:
            job.queue.jobs[job] = None

    def _note_nominee(self, pod: Pod, *, gone: bool) -> None:
        nominees = self._cluster.nominees
        old = nominees.pop(pod.key, None)
        node = "" if gone else pod.status.nominated_node_name
        if node:
            nominees[pod.key] = (pod, self._cluster.shapes.of(pod))
        if node != (old[0].status.nominated_node_name if old else ""):
            self._cluster.events.anything = True

    def _update(self, task: Task, pod: Pod, shape: Shape, now: float) -> None:
        cluster, old = self._cluster, task.pod
        row, state, end, before = task.row, task.state, task.end(now), Freed.of(task)
        same_needs = shape is task.shape and pod.metadata.labels == old.metadata.labels
        alike = same_needs and self._counts_alike(task, pod)
        recounted = not (alike and pod.finished == old.finished)
        if not recounted:
            if job := task.job:
                job.bound += bool(pod.spec.node_name) - bool(old.spec.node_name)
                if state is PLACED:
                    job.running += (pod.status.phase == "Running") - (old.status.phase == "Running")
                if old.spec.scheduling_gates and not pod.spec.scheduling_gates:
                    job.gates_removed += 1
                cluster.changes.jobs[job] = None
            task.pod = pod
            _read_times(task, now)
        elif alike and row != NOWHERE and task.job:
            self._finish(task, task.job, pod, now)
        else:
            job = self._job_of(pod, joining=_group_name(pod) != _group_name(old))
            self.withdraw(task)
            task.pod, task.shape = pod, shape
            self.enter(task, job, now, row)
        moved = task.row != row or not same_needs
        if row != NOWHERE and (moved or task.state is not state or task.end(now) < end):
            cluster.events.freed.append(before)
        if recounted and state is PLACED and _settings(old) != _settings(pod):
            cluster.events.anything = True
        if pod.spec.node_name and task.row != NOWHERE and (recounted or not old.spec.node_name):
            cluster.events.placed.append(task)

    def _finish(self, task: Task, job: Job, pod: Pod, now: float) -> None:
        """Take a pod that has just ended off its node. It stays a member of its job."""
        self._vacate(task)
        job.count_state(task, -1)
        task.pod = pod
        task.state = _state_of(task, NOWHERE)
        _read_times(task, now)
        self._count_member(task, job)

    def _vacate(self, task: Task) -> None:
        cluster = self._cluster
        cluster.release_all(task)
        cluster.overrun.pop(task, None)
        if task.row != NOWHERE:
            cluster.detach(task)

    def _counts_alike(self, task: Task, pod: Pod) -> bool:
        """Whether the update changes only its status, or its node as planned."""
        old = task.pod
        node = self._cluster.nodes.names[task.row] if task.row != NOWHERE else ""
        return (
            pod.spec.node_name in (node, "")
            and pod.metadata.deletion_timestamp == old.metadata.deletion_timestamp
            and (pod.spec.scheduling_gates == old.spec.scheduling_gates or not is_gated(old))
            and pod.metadata.annotations == old.metadata.annotations
            and pod.metadata.owner_references == old.metadata.owner_references
        )

    def _join(self, task: Task, job: Job) -> None:
        task.job = job
        (job.placeholders if task.is_placeholder else job.tasks)[task.key] = task
        if task.shape.node_rules.tolerations:
            self._cluster.usable.count_pod(task.shape, 1)
        labels = task.pod.metadata.labels
        for policy in job.spec.sub_group_policy:
            selector = policy.label_selector.compile() if policy.label_selector else ()
            named = policy.match_label_keys
            if named and matches(selector, labels) and all(key in labels for key in named):
                values = tuple(labels[key] for key in named)
                subgroup = job.subgroups.setdefault(
                    (policy.name, *values), Subgroup(policy, values)
                )
                subgroup.tasks[task] = None
                task.subgroup = subgroup
                break
        self._count_member(task, job)

    def _count_member(self, task: Task, job: Job) -> None:
        job.count_state(task, 1)
        job.had_pods |= not (task.is_placeholder or task.pod.metadata.deletion_timestamp)
        if task.state is SUCCEEDED:
            job.count_ready(task, 1)
        elif task.state is FAILED and job.owner is None:
            _note_disruption(job, task.pod)
        self._cluster.changes.jobs[job] = None

    def _read_settings(self, task: Task) -> None:
        meta, spec = task.pod.metadata, task.pod.spec
        marks = meta.annotations
        task.role = meta.setting(keys.TASK_SPEC) or ""
        index = meta.name.rpartition("-")[2]
        task.order = (int(index) if index.isdecimal() and len(index) < 10 else 0, meta.name)
        preemptable = meta.setting(keys.PREEMPTABLE)
        task.preemptable = preemptable is None or preemptable in TRUE
        task.priority = 1 if spec.priority is None else spec.priority
        task.loan = task.loan or loan_of(marks)
        if (spec.active_deadline_seconds or 0) < 0:
            self._report(task, "activeDeadlineSeconds is negative, and is not used")
        task.declared_limit = None
        try:
            if keys.TIME_LIMIT in marks:
                with at(keys.TIME_LIMIT):
                    task.declared_limit = parse_duration(marks[keys.TIME_LIMIT]) or FOREVER
        except InputError as error:
            self._report(task, f"{error}; the pod is taken to have no limit")
        try:
            task.priority = int(marks.get(_TASK_PRIORITY, task.priority))
        except ValueError:
            self._report(task, f"{_TASK_PRIORITY} is not a whole number, and is not used")

    def _report(self, task: Task, fault: str) -> None:
        if not task.is_placeholder:
            self._cluster.changes.faults.append((task.pod.ref, fault))


def _recover(task: Task, row: int) -> Grants:
    found = ((inventory, inventory.recover(task, row)) for inventory in task.shape.requests)
    return tuple(each for each in found if each[1] is not None)


def _same_needs(old: Pod, new: Pod) -> bool:
    """A quick check, True only if two versions of a pod have one shape."""
    if new.spec is not old.spec and new.spec != replace(old.spec, node_name=new.spec.node_name):
        return False
    if old.status.resource_claim_statuses != new.status.resource_claim_statuses:
        return False
    for pod in (old, new):
        for each in pod.status.container_statuses + pod.status.init_container_statuses:
            if each.resources or each.allocated_resources:
                return False
    before, after = old.metadata, new.metadata
    return before.annotations == after.annotations and before.labels == after.labels


def _settings(pod: Pod) -> tuple[object, ...]:
    """What decides whose a running pod is, and whether it may be evicted."""
    return pod.metadata.owner_references, *map(pod.metadata.annotations.get, _SETTINGS)


def _group_name(pod: Pod) -> str | None:
    return pod.metadata.annotations.get(keys.GROUP_NAME)


def _queue_named_by(pod: Pod) -> str:
    marks = pod.metadata.annotations
    return marks.get(keys.QUEUE_NAME) or marks.get(keys.POD_QUEUE, "")


def _owning_pods(pod: Pod) -> Collection[str]:
    owners = pod.metadata.owner_references
    return {each.uid for each in owners if each.kind == "Pod"} if owners else ()


def _note_disruption(job: Job, pod: Pod) -> None:
    """Record that the kubelet ended a pod. A Volcano Job keeps this record in its status."""
    found = disruption_of(pod)
    if found and found.cause in BY_KUBELET and found not in job.disruptions:
        job.disruptions = (*job.disruptions[1 - _DISRUPTIONS_KEPT :], found)


def _state_of(task: Task, row: int) -> State:
    pod = task.pod
    if pod.finished:
        return SUCCEEDED if has_succeeded(pod) else FAILED
    if pod.spec.node_name or row != NOWHERE:
        evicted = task.state is LEAVING
        return LEAVING if pod.terminating or evicted else PLACED
    held_back = pod.terminating or is_gated(pod) or task.shape.fault
    doomed = _OUT_OF_SYNC in pod.metadata.annotations
    return GATED if held_back or doomed else PENDING


def _read_times(task: Task, now: float) -> None:
    pod = task.pod
    if pod.spec.node_name:
        task.started = seconds(pod.status.start_time, task.started or now)
    if pod.metadata.deletion_timestamp:
        task.gone_by = seconds(pod.metadata.deletion_timestamp)
