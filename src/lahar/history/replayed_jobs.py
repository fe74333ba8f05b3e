"""Turns a recorded job into the jobs that replay it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import cast

import msgspec

from lahar.api import keys
from lahar.api.batch import TaskSpec
from lahar.api.meta import Manifest
from lahar.api.quantity import PODS, format_resources, parse_resources
from lahar.api.templates import task_minimum
from lahar.history.members import Member, later_wait, members_of, submissions
from lahar.history.reading import PastJob, Period, outcome_of
from lahar.history.rows import Source
from lahar.history.shapes import as_json, spec_of
from lahar.history.templates import Templates, readable
from lahar.sim.inputs.recorded import Recorded, RecordedOutcome
from lahar.sim.inputs.traces.replay import JobRecord, TaskRecord, ascii_name

_MOST_LENGTHS = 32
"""Pods of one task that ran for different times become at most this many tasks."""
_RESTARTS = ("RestartJob", "RestartTask", "RestartPartition", "RestartPod")
_AFTER_THE_RUNNING = 0.001
"""What waited when the period began comes this much later than what ran, which must fit first."""


@dataclass(slots=True)
class Task(TaskRecord):
    """With what a log of another scheduler would not have."""

    annotations: Manifest | None = None
    fields: Manifest | None = None
    """Further fields of the task."""


@dataclass(slots=True)
class _Pods:
    """Pods of one task and one template, with the seconds that each runs for."""

    task: str
    template: str
    lengths: Sequence[float | None]
    """None is for a pod that runs until its job is deleted."""
    count: int


def declared_shapes(job: PastJob) -> Iterator[tuple[str, str, int]]:
    """The task, shape and number of the pods that a job with none would have had."""
    gang = job.gang
    for task in gang.tasks:
        metadata = task.template.get("metadata", {})
        labels = metadata.get("labels", {}) | {
            keys.JOB_NAME: job.row.name,
            keys.TASK_SPEC: task.name,
        }
        shape = task.template | {"metadata": metadata | {"labels": labels}}
        yield task.name, as_json(shape), task.replicas
    if not gang.tasks and gang.min_resources and gang.minimum > 0:
        total = parse_resources(gang.min_resources)
        each = {name: n // gang.minimum for name, n in total.items() if name != PODS}
        even = all(total[name] % gang.minimum == 0 for name in each if "/" in name)
        if even:
            containers = [{"name": "main", "resources": {"limits": format_resources(each)}}]
            yield (
                "",
                as_json({"spec": {"containers": containers, "restartPolicy": "Never"}}),
                gang.minimum,
            )


def records_of(job: PastJob, period: Period, templates: Templates) -> Iterator[JobRecord]:
    """Nothing if there is no telling what the job would have asked for."""
    members = members_of(job, period)
    began_before = job.started is not None and job.started < period.since
    if not members and began_before and job.ended is not None and job.ended <= period.end:
        return
    together = list(submissions(job, members))
    for place, some in enumerate(together):
        is_first = place == 0 and job.row.source != Source.PODS and not began_before
        submitted = job.row.submitted if is_first or not some else some[0].pods[0].created
        record = _record(
            job, some, max(submitted, period.since), period, templates, alone=len(together) == 1
        )
        if record.tasks:
            if submitted < period.since and record.recorded and record.recorded.wait != 0:
                record.submitted = _AFTER_THE_RUNNING
            yield record


def _record(
    job: PastJob,
    members: list[Member],
    submitted: float,
    period: Period,
    templates: Templates,
    *,
    alone: bool,
) -> JobRecord:
    row, gang = job.row, job.gang
    pods = [pod for member in members for pod in member.pods]
    started = min((pod.started for pod in pods if pod.started is not None), default=None)
    if alone:
        ended = job.ended if job.ended is not None and job.ended <= period.until else None
    else:
        ended = (
            None if any(pod.ended is None for pod in pods) else max(pod.ended or 0 for pod in pods)
        )
    if ended is None:
        runs = any(pod.started is not None and pod.ended is None for pod in pods)
        outcome = "running" if runs else "waiting"
    else:
        outcome = job.state if alone else outcome_of(pods)
    if started is None:
        # Nobody knows how long it would have run.
        guess = (
            None if ended is not None else min(row.time_limit or period.end, period.end - submitted)
        )
        groups = _unstarted(job, members, templates, None if guess is None else max(guess, 1))
    else:
        groups = _started(members, templates)
    tasks = _tasks(job, groups)
    size = sum(task.pods for task in tasks)
    spec: Manifest = {"schedulerName": "volcano", "policies": _eviction_policies(job)}
    if row.priority_class:
        spec["priorityClassName"] = row.priority_class
    if gang.network_topology:
        spec["networkTopology"] = {"mode": "hard"} | msgspec.to_builtins(gang.network_topology)
    recorded = Recorded(
        None if started is None else round(max(started - submitted, 0), 3),
        cast("RecordedOutcome", "cancelled" if outcome == "unknown" else outcome),
        round(later_wait(members, period, period.end if outcome == "waiting" else 0), 3),
        None if ended is None else round(max(ended - submitted, 0), 3),
    )
    return JobRecord(
        row.name,
        submitted - period.since,
        tasks,
        row.namespace,
        row.queue,
        row.username,
        limit=row.time_limit,
        minimum=max(min(gang.minimum, size), 1),
        failed=outcome == "failed",
        deleted=ended - period.since if started is None and ended is not None else None,
        recorded=recorded,
        annotations=readable(gang.annotations),
        spec={key: value for key, value in spec.items() if value},
    )


def _started(members: list[Member], templates: Templates) -> list[_Pods]:
    """A member that never ran is left out, as the job did without it."""
    is_service = all(spec_of(each.last.shape).restart_policy == "Always" for each in members)
    lengths: dict[tuple[str, str], list[float | None]] = defaultdict(list)
    for member in members:
        if member.seconds is not None:
            endless = is_service and member.last.ended is None
            key = member.last.task, templates.of(member.last.shape)
            lengths[key].append(None if endless else member.seconds)
    return [_Pods(*key, each, len(each)) for key, each in lengths.items()]


def _unstarted(
    job: PastJob, members: list[Member], templates: Templates, length: float | None
) -> list[_Pods]:
    shapes = [(member.last.task, member.last.shape, 1) for member in members]
    if job.is_volcanos or not members:
        shapes = list(declared_shapes(job)) or shapes
    counts: dict[tuple[str, str], int] = defaultdict(int)
    for task, shape, count in shapes:
        counts[task, templates.of(shape)] += count
    return [_Pods(*key, [length], count) for key, count in counts.items() if count]


def _tasks(job: PastJob, groups: list[_Pods]) -> list[Task]:
    declared = {task.name: task for task in job.gang.tasks if job.is_volcanos}
    size = sum(group.count for group in groups)
    minimums = {
        name: task_minimum(task) for name, task in declared.items()
    } | job.gang.min_task_member
    made: dict[str, list[Task]] = defaultdict(list)
    names: set[str] = set()
    for group in groups:
        partitions = declared.get(group.task, TaskSpec()).partition_policy
        whole = (
            partitions and partitions.total_partitions * partitions.partition_size == group.count
        )
        for length, count in _by_length(group, 1 if whole else _MOST_LENGTHS):
            least = min(minimums.get(group.task, 0), count)
            minimums[group.task] = minimums.get(group.task, 0) - least
            name = stem = ascii_name(group.task)[:24].rstrip("-") or "w"
            while name in names:
                name = f"{stem}-{len(names)}" if name == stem else f"{name}x"
            names.add(name)
            task = _task(name, count, length, group.template)
            task.minimum = count if job.gang.minimum >= size else least
            task.fields = {"partitionPolicy": msgspec.to_builtins(partitions)} if whole else {}
            made[group.task].append(task)
    for name, tasks in made.items():
        if depends_on := declared.get(name, TaskSpec()).depends_on:
            if needed := [each.name for other in depends_on.name for each in made.get(other, ())]:
                for task in tasks:
                    waits = {"name": needed, "iteration": depends_on.iteration}
                    task.fields = (task.fields or {}) | {"dependsOn": waits}
    return [task for tasks in made.values() for task in tasks]


def _task(name: str, count: int, length: float | None, text: str) -> Task:
    template = msgspec.json.decode(text, type=Manifest)
    spec = template["spec"]
    endless = length is None and spec.get("restartPolicy", "Always") == "Always"
    spec["restartPolicy"] = "Always" if endless else "Never"
    return Task(count, {}, length, name, None, template["labels"], spec, template["annotations"])


def _by_length(group: _Pods, most: int) -> list[tuple[float | None, int]]:
    """Pods that ran for about as long share their mean, which keeps their GPU time."""
    if len(group.lengths) == 1:
        return [(group.lengths[0], group.count)]
    lengths = sorted(each for each in group.lengths if each is not None)
    tolerance = 1.0
    while True:
        alike: list[list[float]] = []
        for length in lengths:
            if not alike or length - alike[-1][0] > tolerance:
                alike.append([])
            alike[-1].append(length)
        if len(alike) <= most:
            break
        tolerance *= 2
    endless = [(None, group.count - len(lengths))] if len(lengths) < group.count else []
    return [*((fmean(each), len(each)) for each in alike), *endless]


def _eviction_policies(job: PastJob) -> list[Manifest]:
    """What its other policies did is in the recorded times already."""
    for policy in job.gang.policies:
        if policy.action in _RESTARTS and {"PodEvicted", "*"} & {policy.event, *policy.events}:
            return [{"event": "PodEvicted", "action": policy.action}]
    return []
