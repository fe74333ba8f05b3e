"""Turns a period of a history into the input of a simulation."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sqlalchemy import Connection

from lahar.admission.review import Settings, admit
from lahar.api.batch import Job
from lahar.api.core import SYSTEM_PRIORITIES
from lahar.api.duration import parse_duration
from lahar.api.errors import InputError
from lahar.api.meta import Manifest
from lahar.api.scheduling import DEFAULT_QUEUE, ROOT_QUEUE, Queue
from lahar.history.reading import PastJob, Period, jobs_in
from lahar.history.replayed_cluster import cluster_in
from lahar.history.replayed_jobs import Task, declared_shapes, records_of
from lahar.history.shapes import spec_of
from lahar.history.templates import Templates
from lahar.scheduler.framework.config import parse_config
from lahar.sim.apiserver.defaults import DEFAULT_SCHEDULER
from lahar.sim.inputs.files import MAX_PODS, Inputs
from lahar.sim.inputs.script import SUBMIT_AT
from lahar.sim.inputs.traces.replay import JobRecord, workload

_NOTES = {
    "beside": "are DaemonSets or other services with no GPU that kube-scheduler placed; they are "
    "not replayed, and the nodes are smaller by what they usually held",
    "running": "had started but not ended, and run only for as long as they could have by the end",
    "waiting": "had not started by the end, and run for their time limit, or up to that end",
    "unknown": "ended in a gap, and count as cancelled when they were last seen",
    "empty": "are left out, as they had no pods, and do not say what those would ask for",
}


class Replay(NamedTuple):
    manifests: list[Manifest]
    notes: list[str]


def replay_of(connection: Connection, period: Period) -> Replay:
    """Time 0 is `period.since`, unless the history knows of nothing until later."""
    counts: Counter[str] = Counter()
    jobs, beside, pods = [], [], 0
    for job in jobs_in(connection, period):
        if _is_beside_batch_work(job):
            counts["beside"] += 1
            beside += job.pods
            continue
        jobs.append(job)
        if (pods := pods + len(job.pods)) > MAX_PODS:
            raise InputError(
                f"the period has over {MAX_PODS:,} pods, which is the limit of a simulation; "
                "shorten it with --since or --until"
            )
    arrivals = (job.row.submitted for job in jobs if job.row.submitted >= period.since)
    period = period._replace(since=max(period.since, min([period.recording.began, *arrivals])))
    templates = Templates(_shapes(jobs))
    records: list[JobRecord] = []
    for job in jobs:
        records += (made := list(records_of(job, period, templates)))
        counts["empty"] += not made and not job.pods
        counts["unknown"] += bool(made) and job.state == "unknown"
        counts["waiting"] += any(_is_guessed(each) for each in made)
        counts["running"] += any(_is_cut_short(each) for each in made)
    notes = [f"{counts[name]:,} job(s) {text}" for name, text in _NOTES.items() if counts[name]]
    records.sort(key=lambda each: each.submitted)

    cluster = _without_bad_edits(list(cluster_in(connection, period, beside)), notes)
    queues = {each["metadata"]["name"] for each in cluster if each["kind"] == "Queue"}
    manifests = [*cluster, *_missing_classes(cluster, jobs), *_workload(records, queues)]
    return Replay(list(_accepted(manifests, notes)), notes)


def _is_beside_batch_work(job: PastJob) -> bool:
    if job.row.kind in ("DaemonSet", "Node"):  # a static pod belongs to its node
        return True
    if not job.pods or any(pod.gpus or pod.model for pod in job.pods):
        return False
    specs = (spec_of(pod.shape) for pod in job.pods)
    return all((s.restart_policy, s.scheduler_name) == ("Always", DEFAULT_SCHEDULER) for s in specs)


def _shapes(jobs: Iterable[PastJob]) -> Iterator[str]:
    for job in jobs:
        yield from (pod.shape for pod in job.pods)
        if job.started is None:
            yield from (shape for _, shape, _ in declared_shapes(job))


def _is_guessed(record: JobRecord) -> bool:
    return bool(record.recorded and record.recorded.wait is None and record.deleted is None)


def _is_cut_short(record: JobRecord) -> bool:
    really = record.recorded
    is_open = really is not None and really.wait is not None and really.turnaround is None
    return is_open and any(task.duration is not None for task in record.tasks)


def _without_bad_edits(cluster: list[Manifest], notes: list[str]) -> list[Manifest]:
    """A scheduler goes on with its last good configuration. With none, the simulation says why."""
    configs, faults = [each for each in cluster if each["kind"] == "ConfigMap"], {}
    for each in configs:
        try:
            for text in each["data"].values():
                parse_config(text, skip_unknown_plugins=True)
        except InputError as error:
            faults[id(each)] = f"a version of the scheduler's configuration is left out: {error}"
    if len(faults) == len(configs):
        return cluster
    notes += faults.values()
    return [each for each in cluster if id(each) not in faults]


def _missing_classes(cluster: list[Manifest], jobs: Iterable[PastJob]) -> Iterator[Manifest]:
    """A job keeps its priority after its class has been deleted."""
    known = {each["metadata"]["name"] for each in cluster if each["kind"] == "PriorityClass"}
    used = {job.row.priority_class: job.row.priority for job in jobs}
    for name in sorted(used.keys() - known - {"", *SYSTEM_PRIORITIES}):
        head = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
        yield head | {"metadata": {"name": name}, "value": used[name]}


def _workload(records: list[JobRecord], queues: set[str]) -> Iterator[Manifest]:
    remaining = iter(records)
    for manifest in workload(records, queues):
        if manifest["kind"] == "Job":
            for task, made in zip(next(remaining).tasks, manifest["spec"]["tasks"], strict=True):
                assert isinstance(task, Task)
                made.update(task.fields or {})
                made["template"]["metadata"]["annotations"] |= task.annotations or {}
        yield manifest


def _accepted(manifests: Iterable[Manifest], notes: list[str]) -> Iterator[Manifest]:
    """One object that cannot be simulated must not make the whole replay unreadable."""
    opened, parents = {DEFAULT_QUEUE: 0.0}, {ROOT_QUEUE}
    for number, manifest in enumerate(manifests):
        kind, metadata = manifest["kind"], manifest["metadata"]
        submitted = parse_duration(metadata.get("annotations", {}).get(SUBMIT_AT, "0"))
        is_doubtful = kind in ("Queue", "HyperNode")
        if kind == "Queue":
            opened.setdefault(metadata["name"], submitted)
            parents.add(manifest.get("spec", {}).get("parent", ROOT_QUEUE))
        elif kind == "Job":
            queue = manifest["spec"]["queue"]
            is_open = queue not in parents and opened.get(queue, math.inf) <= submitted
            is_doubtful = not (is_open and _is_valid(manifest, queue))
        # With a uid it counts as admitted, as it was, whatever Lahar's webhook would say.
        if is_doubtful:
            metadata["uid"] = f"recorded-{number}"
        try:
            Inputs().add(manifest, "left out")
        except InputError as error:
            notes.append(str(error))
        else:
            yield manifest


def _is_valid(job: Manifest, queue: str) -> bool:
    try:
        admit(Job, job, None, {queue: Queue()}, Settings(refuse_by_queue_rules=False))
    except InputError:
        return False
    return True
