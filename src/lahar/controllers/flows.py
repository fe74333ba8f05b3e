"""JobFlows, which run Jobs from JobTemplates in the order of their dependencies."""

from collections import Counter
from graphlib import CycleError, TopologicalSorter

import msgspec

from lahar.api.batch import Job
from lahar.api.errors import InputError
from lahar.api.flow import Flow, JobFlow, JobTemplate
from lahar.api.meta import Manifest, Model, Ref, key_of, seconds, timestamp
from lahar.api.writes import Delete
from lahar.controllers.dependents import Dependents
from lahar.controllers.jobs import phases
from lahar.controllers.objects import Index, creation, merge_patch, owned_by, send_patch, with_user
from lahar.controllers.store import Store
from lahar.controllers.workqueue import WorkQueue

BY_FLOW = "volcano.sh/createdByJobFlow"
BY_TEMPLATE = "volcano.sh/createdByJobTemplate"
SUCCEED = "Succeed"

_LISTS = {
    phases.PENDING: "pendingJobs",
    phases.RUNNING: "runningJobs",
    phases.COMPLETED: "completedJobs",
    phases.FAILED: "failedJobs",
    phases.TERMINATED: "terminatedJobs",
}
_UNLISTED = ("Completing", "Terminating")
_HISTORY_LENGTH = 100


class _ProgressFields(Model, frozen=True):
    name: str = ""
    phase: str = ""
    running_histories: list[Manifest] = []


class _StatusFields(Model, frozen=True):
    """The fields that are read back from a status. In a simulation, no CRD has validated them."""

    state: _ProgressFields = _ProgressFields()
    conditions: dict[str, _ProgressFields] = {}
    job_status_list: list[_ProgressFields] = []


class FlowController:
    """Creates each Job of a JobFlow once those that it depends on have completed."""

    def __init__(self, store: Store, workqueue: WorkQueue) -> None:
        self._workqueue = workqueue
        self._flows = store.watch(JobFlow, self._on_flow)
        self._templates = store.watch(JobTemplate, self._on_template)
        self._jobs = Dependents(store, workqueue, self, JobFlow)
        self._users: Index[None] = Index()
        """The keys of the JobFlows that name each template."""
        self.endings: Counter[tuple[str, str]] = Counter()
        """How many JobFlows were seen to reach Succeed or Failed, by that phase and namespace."""

    def reconcile(self, key: str, now: float) -> None:
        flow = self._flows.get(key)
        if flow is None or flow.metadata.deletion_timestamp or self._workqueue.in_flight(flow.ref):
            return
        try:
            msgspec.convert(flow.status, _StatusFields)
        except msgspec.ValidationError as error:
            self._workqueue.warn(flow.ref, "InvalidJobFlow", f"status: {error}")
            return
        jobs = self._jobs.of(flow)
        status = _status(flow, jobs, self._jobs.deleted(flow))
        # A finished Job may be deleted at any time, so its result is stored before it is used.
        if patch := merge_patch(flow.status, status):
            send_patch(self._workqueue, flow, {"status": patch})
            return
        self._jobs.clear_deleted(flow)
        if flow.phase == SUCCEED and flow.spec.job_retain_policy == "delete":
            for job in jobs.values():
                if not job.metadata.deletion_timestamp:
                    self._workqueue.send(Delete(job.ref), flow.ref)
        elif flow.phase not in (SUCCEED, phases.FAILED):
            try:
                _check(flow)
            except InputError as error:
                self._workqueue.warn(flow.ref, "InvalidJobFlow", str(error))
                return
            completed = set(status.get("completedJobs", ()))
            for step in flow.spec.flows:
                name = _job_name(flow, step.name)
                ready = all(_job_name(flow, target) in completed for target in _targets(step))
                if ready and name not in jobs and name not in completed:
                    self._start(flow, step)

    def _start(self, flow: JobFlow, step: Flow) -> None:
        namespace = flow.metadata.namespace
        template = self._templates.get(key_of(namespace, step.name))
        if template is None:
            message = f"Waiting for JobTemplate {step.name}, which does not exist"
            self._workqueue.warn(flow.ref, "MissingTemplate", message)
            return
        if step.patch or (step.depends_on and step.depends_on.probe):
            message = f"Flow {step.name}: patch and dependsOn.probe have no effect, as in Volcano"
            self._workqueue.warn(flow.ref, "Unsupported", message)
        labels = {
            BY_FLOW: f"{namespace}.{flow.metadata.name}",
            BY_TEMPLATE: f"{namespace}.{step.name}",
        }
        metadata = {
            "labels": labels,
            "annotations": with_user(flow, labels),
            "ownerReferences": owned_by(flow),
        }
        target = Ref(Job, namespace, _job_name(flow, step.name))
        self._workqueue.send(creation(target, metadata, {"spec": template.spec}), flow.ref)

    def _on_flow(self, old: JobFlow | None, new: JobFlow | None) -> None:
        if old and new and old.phase != new.phase and new.phase in (SUCCEED, phases.FAILED):
            self.endings[new.phase, new.metadata.namespace] += 1
        if old:
            for step in old.spec.flows:
                self._users.drop(key_of(old.metadata.namespace, step.name), old.key)
            if new is None:
                self._jobs.clear_deleted(old)
        if new:
            for step in new.spec.flows:
                self._users.put(key_of(new.metadata.namespace, step.name), new.key, None)
            self._workqueue.enqueue(self, new.key)

    def _on_template(self, old: JobTemplate | None, new: JobTemplate | None) -> None:
        if new and not old:
            for key in self._users[new.key]:
                self._workqueue.enqueue(self, key)


class TemplateController:
    """Lists in each JobTemplate's status the Jobs that were made from it."""

    def __init__(self, store: Store, workqueue: WorkQueue) -> None:
        self._workqueue = workqueue
        self._templates = store.watch(JobTemplate, self._on_template)
        self._jobs: Index[None] = Index()
        store.watch(Job, self._on_job)

    def reconcile(self, key: str, now: float) -> None:
        template, names = self._templates.get(key), sorted(self._jobs[key])
        if template and names != sorted(template.status.job_depends_on_list):
            send_patch(self._workqueue, template, {"status": {"jobDependsOnList": names or None}})

    def _on_template(self, old: JobTemplate | None, new: JobTemplate | None) -> None:
        if new:
            self._workqueue.enqueue(self, new.key)

    def _on_job(self, old: Job | None, new: Job | None) -> None:
        before, after = _template_of(old), _template_of(new)
        if old and before and before != after:
            self._jobs.drop(before, old.metadata.name)
            self._workqueue.enqueue(self, before)
        if new and after and before != after:
            self._jobs.put(after, new.metadata.name, None)
            self._workqueue.enqueue(self, after)


def _template_of(job: Job | None) -> str | None:
    label = job and job.metadata.labels.get(BY_TEMPLATE)
    return key_of(job.metadata.namespace, label.partition(".")[2]) if job and label else None


def _job_name(flow: JobFlow, step: str) -> str:
    return f"{flow.metadata.name}-{step}"


def _targets(step: Flow) -> tuple[str, ...]:
    return step.depends_on.targets if step.depends_on else ()


def _check(flow: JobFlow) -> None:
    """Raise InputError if the dependencies name an unknown flow or form a cycle."""
    needs = {step.name: _targets(step) for step in flow.spec.flows}
    for name, targets in needs.items():
        if unknown := [target for target in targets if target not in needs]:
            raise InputError(f"flow {name} depends on {unknown[0][:60]!r}, which is not a flow")
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        raise InputError(f"dependsOn has a cycle: {', '.join(error.args[1])}") from None


def _status(flow: JobFlow, jobs: dict[str, Job], deleted: dict[str, Job]) -> Manifest:
    """Return the JobFlow's status.

    A deleted Job stays in it only if it finished; others run again.
    """
    stored = flow.status.get("conditions") or {}
    known = stored | {name: _condition(job, stored) for name, job in (deleted | jobs).items()}
    conditions = {
        name: condition
        for name, condition in sorted(known.items())
        if name in jobs or condition.get("phase") in phases.FINAL
    }
    status: Manifest = {}
    for name, condition in conditions.items():
        if (phase := condition.get("phase") or phases.PENDING) not in _UNLISTED:
            status.setdefault(_LISTS.get(phase, "unKnowJobs"), []).append(name)
    entries = {entry.get("name"): entry for entry in flow.status.get("jobStatusList") or ()}
    for name, job in sorted((deleted | jobs).items()):
        entries[name] = _entry(job, entries.get(name, {}))
    status |= {"conditions": conditions, "jobStatusList": list(entries.values())}
    status["state"] = {"phase": _phase(flow, status)}
    return {key: value for key, value in status.items() if value}


def _phase(flow: JobFlow, status: Manifest) -> str:
    completed = set(status.get("completedJobs", ()))
    if flow.phase in (SUCCEED, phases.FAILED):
        return flow.phase
    if "failedJobs" in status or "terminatedJobs" in status:
        return phases.FAILED
    if all(_job_name(flow, step.name) in completed for step in flow.spec.flows):
        return SUCCEED
    started = completed or "runningJobs" in status or flow.phase == phases.RUNNING
    return phases.RUNNING if started else phases.PENDING


def _condition(job: Job, stored: Manifest) -> Manifest:
    """Return the Job's entry in `status.conditions`.

    To save writes, it changes only with the phase.
    """
    status, old = job.status, stored.get(job.metadata.name) or {}
    phase = status.state.phase or phases.PENDING
    if old.get("phase") == phase:
        return old
    condition = {
        "phase": phase,
        "createTime": _timestamp(job),
        "runningDuration": status.running_duration,
        "taskStatusCount": msgspec.to_builtins(status.task_status_count),
    }
    return {key: value for key, value in condition.items() if value}


def _entry(job: Job, old: Manifest) -> Manifest:
    """Return the Job's entry in `status.jobStatusList`."""
    phase = job.status.state.phase or phases.PENDING
    if old.get("state") == phase:
        return old
    changed = _timestamp(job, changed=True)
    history = list(old.get("runningHistories") or ())[1 - _HISTORY_LENGTH :]
    if history:
        history[-1] = history[-1] | {"endTimestamp": changed}
    entry = {
        "name": job.metadata.name,
        "state": phase,
        "startTimestamp": _timestamp(job),
        "restartCount": job.status.retry_count,
        "runningHistories": [*history, {"state": phase, "startTimestamp": changed}],
    }
    return entry | {"endTimestamp": changed} if phase in phases.FINAL else entry


def _timestamp(job: Job, *, changed: bool = False) -> str:
    """Return when the Job was created, or when its phase last `changed`, to the second."""
    moment = job.status.state.last_transition_time if changed else None
    return timestamp(int(seconds(moment or job.metadata.creation_timestamp)))
