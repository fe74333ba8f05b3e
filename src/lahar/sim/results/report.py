"""Turns the history of a simulation into runs and jobs."""

import math
from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import msgspec

from lahar.api import keys
from lahar.api.batch import Job
from lahar.api.core import BatchJob, Deployment
from lahar.api.meta import Object, key_of, seconds
from lahar.api.pod import Pod, PodSpec
from lahar.api.quantity import Resources, gpus_in, parse_resources
from lahar.api.requests import pod_requests
from lahar.api.scheduling import DEFAULT_QUEUE, PodGroup
from lahar.sim.apiserver.store import Entry
from lahar.sim.history import Life, PodRun
from lahar.sim.inputs.fields import WORKLOADS
from lahar.sim.inputs.recorded import DISPLAY_NAME, RECORDED, parse_recorded
from lahar.sim.inputs.warnings import input_warnings
from lahar.sim.results.results import JobEnding, JobRow, Report, Run, Wait
from lahar.sim.results.summary import add_totals, summarise
from lahar.sim.results.waiting import waits_in_line
from lahar.sim.simulation import Simulation

_POD_PHASES = {"Succeeded": "Completed"}
_ENDINGS: dict[str, JobEnding] = {
    "Completed": "completed",
    "Complete": "completed",
    "Failed": "failed",
    "Terminated": "failed",
    "Aborted": "failed",
}
"""By a phase, or by the condition of a batch/v1 Job."""


@dataclass(slots=True, eq=False)
class _Job:
    """All that belongs to one row. `head` is the Job, PodGroup or pod that it is named after."""

    name: str
    head: Life
    group: Life | None = None
    pods: list[Life] = field(default_factory=list)
    pod_runs: list[PodRun] = field(default_factory=list)


def report(simulation: Simulation) -> Report:
    """What has happened so far. The simulation can go on afterwards."""
    return _Reporter(simulation).report()


def node_sizes(simulation: Simulation) -> list[tuple[float, str, Resources]]:
    """Each time that a node came, changed its size or went."""
    return [
        (round(when - simulation.clock.start, 3), node, parse_resources(size))
        for when, node, size in simulation.history.sizes
    ]


class _Reporter:
    def __init__(self, simulation: Simulation) -> None:
        self._sim = simulation
        self._lives = simulation.history.lives
        self._jobs: dict[str, _Job] = {}
        self._by_group: dict[str, _Job] = {}

    def report(self) -> Report:
        sim = self._sim
        job_of = self._gather()
        jobs = sorted(self._jobs.values(), key=_seniority)
        index_of = {job: index for index, job in enumerate(jobs)}
        runs = [
            self._run(pod_run, job_of[entry], index_of[job_of[entry]])
            for entry, pod_run in sim.history.pod_runs.items()
        ]
        runs.sort(key=lambda run: run.start)
        rows = [self._row(job) for job in jobs]
        end = self._offset(sim.end)
        end = max((end, *(row.submitted for row in rows)))
        add_totals(rows, runs, end)
        cut = sim.interrupted or sim.until is not None
        summary = summarise(runs, rows, node_sizes(sim), sim.idle_gpus, end, cut=cut)
        return Report(runs, rows, summary, self._warnings(runs))

    def _gather(self) -> dict[Entry[Pod], _Job]:
        """Sort the objects into jobs, oldest first, so that a pod joins the group of its time."""
        lives = self._lives.values()
        for life in lives:
            if type(life.entry.obj) is Job:
                self._job(life)
        groups = [life for life in lives if type(life.entry.obj) is PodGroup]
        for life in reversed(groups):
            self._join_group(life)
        job_of = {}
        for life in lives:
            if type(life.entry.obj) is PodGroup:
                self._join_group(life)
            elif type(life.entry.obj) is Pod:
                job = job_of[life.entry] = self._job_of_pod(life)
                job.pods.append(life)
                if pod_run := self._sim.history.pod_runs.get(life.entry):
                    job.pod_runs.append(pod_run)
        # A workload that could make no pod has no group either, yet its user wants to know why.
        for uid in self._sim.server.refusals:
            owner = self._lives.get(uid)
            is_workload = owner is not None and type(owner.entry.obj) in WORKLOADS
            if owner and is_workload and not self._sim.store.dependents(owner.entry.obj, Pod):
                self._job(owner)
        return job_of

    def _job(self, head: Life, name: str = "") -> _Job:
        obj = head.entry.obj
        if obj.metadata.uid not in self._jobs:
            self._jobs[obj.metadata.uid] = _Job(name or obj.key, head)
        return self._jobs[obj.metadata.uid]

    def _join_group(self, life: Life) -> None:
        group: PodGroup = life.entry.obj
        owner = self._owner(group)
        of_pod = self._lives.get(group.metadata.name.removeprefix("podgroup-"))
        if owner is not None and type(owner.entry.obj) is Job:
            job = self._job(owner)
        elif of_pod is not None and type(of_pod.entry.obj) is Pod:
            job = self._job(of_pod)
        else:
            job = self._job(life)
        job.group = life
        self._by_group[group.key] = job

    def _job_of_pod(self, life: Life) -> _Job:
        meta, owner = life.entry.obj.metadata, self._owner(life.entry.obj)
        if owner is not None and type(owner.entry.obj) is Job:
            return self._job(owner)
        group = key_of(meta.namespace, meta.annotations.get(keys.GROUP_NAME, ""))
        return self._by_group.get(group) or self._job(life)

    def _owner(self, obj: Object) -> Life | None:
        owner = obj.metadata.controller
        return self._lives.get(owner.uid) if owner else None

    def _requests_of(self, entry: Entry[Pod]) -> Resources:
        spec = entry.obj.spec
        sizes = PodSpec(
            spec.containers, spec.init_containers, resources=spec.resources, overhead=spec.overhead
        )
        requests = _requests(msgspec.json.encode(sizes))
        if mappings := entry.obj.status.extended_resource_claim_status.request_mappings:
            # What its claim stands in for is counted as devices of the class.
            served = {each.resource_name for each in mappings}
            requests = {name: n for name, n in requests.items() if name not in served}
        elif not spec.resource_claims:
            return requests
        history = self._sim.history
        had = history.pod_runs[entry].devices if entry in history.pod_runs else None
        wanted = history.devices_wanted(spec, entry.obj.metadata.namespace)
        return requests | (wanted if had is None else had)

    def _template_gpus(
        self, template: dict[str, Any], namespace: str, *, shared: bool = True
    ) -> int:
        """Without `shared`, the claims that all its pods would share are left out."""
        spec = template.get("spec", {})
        if spec.get("resourceClaims") and not shared:
            own = [each for each in spec["resourceClaims"] if not each.get("resourceClaimName")]
            spec = spec | {"resourceClaims": own}
        requests = _requests(msgspec.json.encode(spec))
        if spec.get("resourceClaims"):
            requests = requests | self._sim.history.devices_wanted(
                msgspec.convert(spec, PodSpec), namespace
            )
        return gpus_in(requests)

    def _run(self, pod_run: PodRun, job: _Job, job_index: int) -> Run:
        pod = pod_run.pod.obj
        evicted = (pod_run.lost_with or pod_run).pod.obj.metadata.uid
        claimant = self._by_group.get(self._sim.server.claimants.get(evicted, ""))
        return Run(
            pod=pod.key,
            job=job.name,
            node=pod.spec.node_name,
            gpus=self._sim.server.cards.get(pod.metadata.uid) or _annotated_cards(pod),
            start=self._offset(pod_run.start),
            end=None if pod_run.end is None else self._offset(pod_run.end),
            outcome=pod_run.outcome,
            requests=self._requests_of(pod_run.pod),
            cause=pod_run.cause,
            lost_at=None if pod_run.lost_at is None else self._offset(pod_run.lost_at),
            job_index=job_index,
            evicted_for=claimant.name if claimant else None,
        )

    def _row(self, job: _Job) -> JobRow:
        head = job.head.entry.obj
        end = job.head.end
        if type(head) is PodGroup and job.pods and all(pod.end is not None for pod in job.pods):
            end = max(pod.end or 0 for pod in job.pods)
        pods, gpus = self._size(job)
        started = min((pod_run.start for pod_run in job.pod_runs), default=None)
        phase, annotations = self._phase(job), head.metadata.annotations
        waits = [
            Wait(self._offset(since), None if until == math.inf else self._offset(until))
            for since, until in waits_in_line(job.head, job.pods, job.pod_runs)
        ]
        in_line = bool(waits) and waits[-1].end is None
        going_on: JobEnding = "waiting" if in_line else "running"
        return JobRow(
            job=job.name,
            queue=_queue(job),
            phase=phase,
            submitted=self._offset(seconds(head.metadata.creation_timestamp)),
            started=None if started is None else self._offset(started),
            finished=None if end is None else self._offset(end),
            reason=self._reason(job) if end is None else None,
            kind=head.resource.kind,
            owner=self._workload(head),
            pods=pods,
            gpus=gpus,
            deleted=job.head.entry.gone,
            outcome=going_on if end is None else self._ending(job, phase),
            waits=waits,
            display_name=annotations.get(DISPLAY_NAME),
            recorded=parse_recorded(annotations[RECORDED]) if RECORDED in annotations else None,
        )

    def _ending(self, job: _Job, phase: str) -> JobEnding:
        """Only a Job's phase says how it ended: a PodGroup is Completed even if its pods failed."""
        head = job.head.entry.obj
        if type(head) is Job:
            return _ENDINGS.get(phase, "deleted")
        owner = self._owner(head)
        if owner and type(owner.entry.obj) is BatchJob:
            for condition in owner.entry.manifest.get("status", {}).get("conditions", ()):
                if condition.get("status") == "True" and condition.get("type") in _ENDINGS:
                    return _ENDINGS[condition["type"]]
        if owner and type(owner.entry.obj) in WORKLOADS:
            return "deleted"
        if not job.pod_runs:
            phases = {pod.entry.obj.status.phase for pod in job.pods}
            if "Failed" in phases:
                return "failed"
            return "completed" if phases == {"Succeeded"} else "deleted"
        latest = {pod_run.pod.obj.key: pod_run for pod_run in job.pod_runs}.values()
        if any(pod_run.outcome == "evicted" for pod_run in latest):
            return "evicted"
        if any(pod_run.outcome == "failed" or pod_run.lost_at is not None for pod_run in latest):
            return "failed"
        return "deleted" if any(each.outcome == "deleted" for each in latest) else "completed"

    def _phase(self, job: _Job) -> str:
        match head := job.head.entry.obj:
            case Job():
                return self._sim.controllers.phase_of(head)
            case PodGroup():
                return head.status.phase or "Pending"
            case Pod():
                return _POD_PHASES.get(head.status.phase, head.status.phase)
        return "Pending"

    def _size(self, job: _Job) -> tuple[int, int]:
        """Its pods, and their GPUs."""
        head = job.head.entry.obj
        if type(head) is Job:
            tasks = head.spec.tasks
            pods = sum(task.replicas for task in tasks)
            gpus = partial(self._template_gpus, namespace=head.metadata.namespace)
            own = sum(task.replicas * gpus(task.template, shared=False) for task in tasks)
            shared = {name: None for task in tasks for name in _shared_claims(task.template)}
            claims = [{"name": name, "resourceClaimName": name} for name in shared]
            return pods, own + (gpus({"spec": {"resourceClaims": claims}}) if claims else 0)
        # A pod that took the place of one that went is not another member.
        members = [pod for pod in job.pods if not pod.entry.gone] or job.pods
        if not members and type(head) is PodGroup:
            return head.spec.min_member, gpus_in(_minimum(head))
        return len(members), sum(gpus_in(self._requests_of(pod.entry)) for pod in members)

    def _reason(self, job: _Job) -> str | None:
        """The first obstacle on the way from a manifest to a node, if the job has met one."""
        sim, head = self._sim, job.head.entry.obj
        live = [life.entry.obj for life in job.pods if life.end is None]
        unbound = [pod for pod in live if not pod.spec.node_name]
        wanted = [pod.spec.scheduler_name for pod in unbound]
        if type(head) is Job and not job.pods:
            specs = (task.template.get("spec", {}) for task in head.spec.tasks)
            wanted = [spec.get("schedulerName") or head.spec.scheduler_name for spec in specs]
        for name in wanted:
            if name and name not in sim.scheduler_names:
                return f"Its schedulerName is {name}, not {' or '.join(sim.scheduler_names)}."
        owners = [head.metadata.uid, *(owner.uid for owner in head.metadata.owner_references)]
        for uid in owners:
            if uid in sim.server.refusals:
                return sim.server.refusals[uid]
        if live and not unbound and self._phase(job) != "Pending":
            return None
        group = job.group.entry if job.group else None
        if group and not group.gone:
            # Estimates take a forward run, which someone who pressed Ctrl-C does not wait for.
            explain = sim.scheduler.plain_reason if sim.interrupted else sim.scheduler.reason
            if why := explain(group.obj.key, sim.clock.now):
                return why
        if warning := sim.server.warnings.get(head.metadata.uid):
            return warning
        if group is None and keys.GROUP_NAME in head.metadata.annotations:
            return f"There is no PodGroup {head.metadata.annotations[keys.GROUP_NAME]}."
        if unbound:
            return "Its pods are waiting for nodes."
        return None if live else "It has no pods to schedule."

    def _workload(self, head: Object) -> str | None:
        reference = head.metadata.controller
        if reference is None:
            return None
        owner = self._owner(head)
        top = owner and self._owner(owner.entry.obj)
        if top is not None and type(top.entry.obj) is Deployment:
            return f"Deployment/{top.entry.obj.metadata.name}"
        return f"{reference.kind}/{reference.name}"

    def _warnings(self, runs: list[Run]) -> list[str]:
        configs = [config for _, config in self._sim.configs]
        warnings = self._sim.warnings + input_warnings(self._sim.inputs.objects, configs)
        known = {node for _, node, _ in self._sim.history.sizes}
        strays = Counter(run.node for run in runs if run.node not in known)
        warnings += (
            f"{count} pod(s) run on {node}, a node that is not in the input"
            for node, count in strays.items()
        )
        if self._sim.cut_short:
            warnings.append("stopped after a day of only recurring work; --until sets the end")
        return warnings

    def _offset(self, moment: float) -> float:
        return round(moment - self._sim.clock.start, 3) + 0.0


def _seniority(job: _Job) -> tuple[float, int]:
    entry: Entry[Any] = job.head.entry
    return seconds(entry.obj.metadata.creation_timestamp), entry.rank


def _queue(job: _Job) -> str:
    head = job.head.entry.obj
    named = head if type(head) is Job or job.group is None else job.group.entry.obj
    if isinstance(named, Job | PodGroup):
        return named.spec.queue or DEFAULT_QUEUE
    return str(head.metadata.annotations.get(keys.POD_QUEUE, DEFAULT_QUEUE))


def _shared_claims(template: dict[str, Any]) -> list[str]:
    claims = template.get("spec", {}).get("resourceClaims") or ()
    return [name for each in claims if (name := each.get("resourceClaimName"))]


def _minimum(group: PodGroup) -> dict[str, int]:
    resources = parse_resources(group.spec.min_resources or {})
    return {
        name: n for name, n in resources.items() if not name.startswith(("requests.", "limits."))
    }


@lru_cache(maxsize=1024)
def _requests(spec: bytes) -> Resources:
    """The requests of a pod spec, given as JSON."""
    return pod_requests(msgspec.json.decode(spec, type=PodSpec))


def _annotated_cards(pod: Pod) -> tuple[int, ...]:
    """The cards of a pod that was placed before the simulation began."""
    indexes = pod.metadata.annotations.get(keys.GPU_INDEX, "").split(",")
    return tuple(int(index) for index in indexes if index.isdecimal() and len(index) < 5)
