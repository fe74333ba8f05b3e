"""What `lahar explain` finds. Its JSON form is public: keys may be added, and none removed."""

from collections.abc import Callable, Sequence
from difflib import get_close_matches

import msgspec

from lahar.api import batch
from lahar.api.errors import InputError
from lahar.api.kinds import find_kind
from lahar.api.meta import Object
from lahar.api.pod import Pod
from lahar.api.scheduling import PodGroup, Queue
from lahar.cluster.model.job import Job
from lahar.scheduler.views.diagnosis import Detail, Diagnosis
from lahar.scheduler.views.node_verdicts import NodeVerdict
from lahar.sim.explain.dry_run import DryRun, DryRunOptions
from lahar.sim.explain.job_explanation import JobExplanation, explain_job
from lahar.sim.explain.suggestions import find_suggestions
from lahar.sim.explain.verdicts import is_pending, judge_pods
from lahar.sim.inputs.files import Input, Inputs, Setting
from lahar.sim.inputs.warnings import input_warnings
from lahar.sim.simulation import initial_state

ESTIMATE_DEPTH = 1000
"""How many jobs get an estimated start. A command can afford more than a running scheduler."""


class PodExplanation(msgspec.Struct):
    nodes: dict[str, NodeVerdict]


class Explanation(msgspec.Struct):
    pods: dict[str, PodExplanation]
    jobs: dict[str, JobExplanation]
    warnings: list[str]


def explain(
    inputs: Inputs,
    config: Setting | None = None,
    name: str | None = None,
    *,
    namespace: str | None = None,
    default_namespace: str = "default",
    scheduler_names: Sequence[str] = ("volcano",),
    stopping: Callable[[], bool] = lambda: False,
) -> Explanation:
    """Explain one Job, PodGroup or pod in full; without `name`, briefly all that wait.

    No further change is tried once `stopping` returns True.
    """
    objects, parsed, now, warnings = initial_state(inputs, config)
    dry_run = DryRun(inputs.objects, DryRunOptions(parsed, now, scheduler_names))
    state = dry_run.state
    pods = [each for each in objects if isinstance(each, Pod) and is_pending(each)]
    if name is None:
        state.update_estimates(ESTIMATE_DEPTH)
        pods = [pod for pod in pods if namespace in (None, pod.metadata.namespace)]
        found = {
            job.name: _explain(dry_run, job, state.diagnosis(job))
            for job in state.jobs()
            if namespace in (None, job.key.partition("/")[0])
        }
        jobs = {key: each for key, each in found.items() if each.state in ("waiting", "starts")}
        judged = [
            e for e in inputs.objects if e.ref.namespace in ("", namespace or e.ref.namespace)
        ]
    else:
        subject = _find(dry_run, name, namespace, default_namespace)
        job = _job_of(dry_run, subject)
        pods = _pods_of(subject, job, pods, objects)
        judged = _inputs_about(subject, job, inputs)
        if job is None:
            jobs = {subject.key: JobExplanation("idle", _why_no_job(dry_run, subject))}
        else:
            jobs = {job.name: _explain_in_full(dry_run, job, stopping)}
    warnings += input_warnings(judged, [parsed], inputs.objects)
    verdicts = judge_pods(objects, parsed, now, pods)
    return Explanation({k: PodExplanation(v) for k, v in verdicts.items()}, jobs, warnings)


def _find(dry_run: DryRun, name: str, namespace: str | None, default: str) -> Object:
    kinds = (batch.Job, PodGroup, Pod)
    everything = [each.obj for kind in kinds for each in dry_run.store.table(kind).values()]
    wanted = name if "/" in name else f"{namespace or default}/{name}"
    found = [each for each in everything if each.key == wanted]
    if not found and namespace is None:
        found = [each for each in everything if each.metadata.name == name]
    if len(keys := sorted({each.key for each in found})) > 1:
        raise InputError(f"{name} is in several namespaces; say which: {', '.join(keys[:5])}")
    found = found or _groups_of_workload(dry_run, wanted)
    if not found:
        close = get_close_matches(wanted, [each.key for each in everything[:10_000]], 1, 0.8)
        hint = f"; did you mean {close[0]}?" if close else ""
        raise InputError(f"there is no Job, PodGroup or pod {wanted}{hint}")
    return found[0]


def _groups_of_workload(dry_run: DryRun, key: str) -> list[Object]:
    """The PodGroups of a Deployment or another owner. One that waits comes first."""
    jobs = [job for job in dry_run.state.jobs() if job.workload_key == key]
    return [job.group for job in sorted(jobs, key=lambda job: not job.pending) if job.group]


def _job_of(dry_run: DryRun, subject: Object) -> Job | None:
    state = dry_run.state
    if isinstance(subject, Pod):
        task = state.task(subject.key)
        return task.job if task else None
    if isinstance(subject, PodGroup):
        return state.job(subject.key)
    return next((j for j in state.jobs() if j.owner and j.name == subject.key), None)


def _pods_of(
    subject: Object, job: Job | None, pending: list[Pod], objects: list[Object]
) -> list[Pod]:
    """Its pending pods. If the input has none of its pods, one of each task stands for them."""
    tasks = job.placeholders | job.tasks if job else {}
    keys = {subject.key} if isinstance(subject, Pod) else tasks.keys()
    if any(isinstance(each, Pod) and each.key in keys for each in objects):
        return [pod for pod in pending if pod.key in keys]
    replace = msgspec.structs.replace
    firsts = {tasks[key].role: tasks[key].pod for key in reversed(list(keys)) if key in tasks}
    return [
        replace(pod, spec=replace(pod.spec, node_name="", scheduler_name="volcano"))
        for pod in reversed(firsts.values())
    ]


def _inputs_about(subject: Object, job: Job | None, inputs: Inputs) -> list[Input]:
    """The subject, and its job's owner, group, pods and queue."""
    related: list[Object | None] = [subject]
    if job:
        related += job.owner, job.group, *(task.pod for task in job.tasks.values())
    names = {each.ref[:3] for each in related if each}
    if job and job.queue:
        names.add((Queue, "", job.queue.name))
    if job and job.group and (owner := job.group.metadata.controller):
        if kind := find_kind(owner.api_version, owner.kind):
            names.add((kind, job.group.metadata.namespace, owner.name))
    return [each for each in inputs.objects if each.ref[:3] in names]


def _why_no_job(dry_run: DryRun, subject: Object) -> str:
    server, uid = dry_run.server, subject.metadata.uid
    if trouble := server.refusals.get(uid) or server.warnings.get(uid):
        return f"It has no PodGroup: {trouble}"
    if isinstance(subject, Pod):
        if subject.spec.node_name:
            return f"It is bound to {subject.spec.node_name}."
        if subject.spec.scheduler_name not in dry_run.options.scheduler_names:
            return f"It is left to the scheduler {subject.spec.scheduler_name}."
    phase = subject.status.state.phase if isinstance(subject, batch.Job) else ""
    return f"It is {phase}, and has no PodGroup." if phase else "It has no PodGroup."


def _explain_in_full(dry_run: DryRun, job: Job, stopping: Callable[[], bool]) -> JobExplanation:
    state = dry_run.state
    waits = not state.has_started(job)
    if waits:
        state.update_estimates(ESTIMATE_DEPTH)
    diagnosis = state.diagnosis(job, Detail.THOROUGH)
    result = _explain(dry_run, job, diagnosis)
    if diagnosis and waits and not state.awaits_victims(job):
        result.suggestions = find_suggestions(dry_run, job, diagnosis, stopping)
    return result


def _explain(dry_run: DryRun, job: Job, diagnosis: Diagnosis | None) -> JobExplanation:
    refusal = dry_run.server.refusals.get(job.owner.metadata.uid) if job.owner else None
    return explain_job(dry_run.state, job, diagnosis, refusal)
