"""`lahar job hold`, `release`, `top` and `update`. None of them costs a job its age."""

from http import HTTPStatus
from typing import TYPE_CHECKING, Annotated

import typer

from lahar.api import keys
from lahar.api.batch import Job
from lahar.api.core import SYSTEM_PRIORITIES, PriorityClass
from lahar.api.duration import parse_duration
from lahar.api.errors import InputError, at
from lahar.api.kinds import decode_as
from lahar.api.meta import Manifest
from lahar.api.pod import Pod
from lahar.api.scheduling import ROOT_QUEUE, PodGroup, Queue, workload_of
from lahar.api.top import MOST_JOBS, top_annotation, top_jobs
from lahar.cli.connection import Namespace, names_of, on_cluster
from lahar.cli.workloads import find_workload

if TYPE_CHECKING:
    from lahar.kube.client import Client

Name = Annotated[
    str,
    typer.Option("--name", "-N", autocompletion=names_of(Job), help="A Job or other workload."),
]
_FINAL = ("Completed", "Failed", "Terminated")


@on_cluster
async def hold(client: "Client", name: Name, namespace: Namespace = "") -> None:
    """Keep a waiting job from starting, until it is released."""
    found = await _unfinished(client, namespace, name)
    for each in found:
        await _patch(client, each, _annotated({keys.ON_HOLD: "true"}))
    runs = "; it runs already, so this only stops it from starting again" * any(map(_runs, found))
    print(f"Job {name} is on hold{runs}")


@on_cluster
async def release(client: "Client", name: Name, namespace: Namespace = "") -> None:
    """Let a job that is on hold start, in the place that it had."""
    found = await find_workload(client, namespace, name)
    held = [each for each in found if keys.ON_HOLD in each.metadata.annotations]
    for each in held:
        await _patch(client, each, _annotated({keys.ON_HOLD: None}))
    print(f"Released job {name}" if held else f"Job {name} was not on hold")


@on_cluster
async def top(
    client: "Client",
    name: Name,
    namespace: Namespace = "",
    undo: Annotated[bool, typer.Option("--undo", help="Give it its own place back.")] = False,
) -> None:
    """Put a waiting job before those of all queues. It needs the right to edit the root queue."""
    from lahar.kube.access import Permission, missing_permissions
    from lahar.kube.transport import ApiError

    if await missing_permissions(client, [Permission("patch", Queue.resource, name=ROOT_QUEUE)]):
        raise InputError("only administrators may do this: it needs the right to patch queue root")
    found = await (find_workload if undo else _unfinished)(client, namespace, name)
    if not undo and all(map(_runs, found)):
        raise InputError(f"job {name} runs already")
    uids = [each.metadata.uid for each in found]
    while True:
        root = decode_as(Queue, await client.get(Queue.resource, "", ROOT_QUEUE))
        others = [each for each in top_jobs(root.metadata.annotations) if each not in uids]
        jobs = (others if undo else uids + others)[:MOST_JOBS]
        patch = _annotated({keys.TOP: top_annotation(jobs) if jobs else None})
        patch["metadata"]["resourceVersion"] = root.metadata.resource_version
        try:
            await client.patch(Queue.resource, "", ROOT_QUEUE, patch)
            break
        except ApiError as error:
            if error.code != HTTPStatus.CONFLICT:
                raise
    print(f"Job {name} {'has its own place again' if undo else 'goes first'}")


@on_cluster
async def update(
    client: "Client",
    name: Name,
    namespace: Namespace = "",
    queue: Annotated[
        str,
        typer.Option("--queue", "-q", autocompletion=names_of(Queue), help="Only while it waits."),
    ] = "",
    priority_class: Annotated[str, typer.Option(help="The name of a PriorityClass.")] = "",
    time_limit: Annotated[str, typer.Option(metavar="DURATION", help="Such as 2h.")] = "",
) -> None:
    """Change a job's queue, priority class or time limit."""
    spec = {"queue": queue, "priorityClassName": priority_class}
    patch: Manifest = {"spec": {field: value for field, value in spec.items() if value}}
    if time_limit:
        with at("--time-limit"):
            parse_duration(time_limit)
        patch |= _annotated({keys.TIME_LIMIT: time_limit})
    if not (queue or priority_class or time_limit):
        raise InputError("give --queue, --priority-class or --time-limit")
    found = await _unfinished(client, namespace, name)
    await _check_names(client, queue, priority_class)
    for each in found:
        _check_updatable(each, name, queue=queue, time_limit=time_limit)
    for each in found:
        await _patch(client, each, patch)
        if queue and isinstance(each, Job):
            await _relabel_pods(client, each, queue)
    print(f"Updated job {name}")


async def _unfinished(client: "Client", namespace: str, name: str) -> list[Job] | list[PodGroup]:
    found = await find_workload(client, namespace, name)
    phase = found[0].status.state.phase if isinstance(found[0], Job) else found[0].status.phase
    if phase in _FINAL:
        raise InputError(f"job {name} is {phase}, which is final")
    return found


async def _check_names(client: "Client", queue: str, priority_class: str) -> None:
    """A user who may not read these leaves the checks to the webhook."""
    from lahar.admission.queues import check_leaf, check_open
    from lahar.kube.transport import ApiError

    try:
        if priority_class not in ("", *SYSTEM_PRIORITIES):
            if not await client.find(PriorityClass.resource, "", priority_class):
                raise InputError(f"--priority-class: there is no PriorityClass {priority_class}")
        if queue:
            queues = (decode_as(Queue, each) for each in await client.items(Queue.resource))
            by_name = {each.key: each for each in queues}
            check_open("--queue", queue, by_name)
            check_leaf("--queue", queue, by_name)
    except ApiError as error:
        if error.code != HTTPStatus.FORBIDDEN:
            raise


def _check_updatable(work: Job | PodGroup, name: str, *, queue: str, time_limit: str) -> None:
    if queue not in ("", work.spec.queue) and _runs(work):
        raise InputError(f"job {name} runs, so it stays in queue {work.spec.queue}")
    if isinstance(work, PodGroup):
        if work.is_automatic:
            kind, owner = workload_of(work)
            raise InputError(f"its PodGroup follows its pods, so edit {kind} {owner} instead")
    elif time_limit:
        for task in work.spec.tasks:
            if keys.TIME_LIMIT in (task.template.get("metadata") or {}).get("annotations", ()):
                raise InputError(f"task {task.name} sets its own {keys.TIME_LIMIT}, which wins")


async def _relabel_pods(client: "Client", job: Job, queue: str) -> None:
    """Pods that wait already carry the name of the old queue."""
    namespace, named = job.metadata.namespace, {keys.QUEUE_NAME: queue}
    selector = f"{keys.JOB_NAME}={job.metadata.name}"
    for pod in await client.items(Pod.resource, namespace, labels=selector):
        patch = {"metadata": {"labels": named, "annotations": named}}
        await client.patch(Pod.resource, namespace, pod["metadata"]["name"], patch)


def _runs(work: Job | PodGroup) -> bool:
    phase = work.status.state.phase if isinstance(work, Job) else work.status.phase
    return phase == "Running" or work.status.running > 0


def _annotated(annotations: dict[str, str | None]) -> Manifest:
    return {"metadata": {"annotations": annotations}}


async def _patch(client: "Client", work: Job | PodGroup, patch: Manifest) -> None:
    await client.patch(work.resource, work.metadata.namespace, work.metadata.name, patch)
