"""`lahar job`."""

import shlex
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from lahar.api.batch import Job
from lahar.api.disruptions import disruptions_of
from lahar.api.errors import InputError
from lahar.api.kinds import decode_as
from lahar.api.meta import Manifest, Resource, timestamp
from lahar.api.scheduling import DEFAULT_QUEUE, PodGroup, Queue
from lahar.api.templates import group_name, min_available, task_minimum, task_names
from lahar.cli import job_control
from lahar.cli.connection import (
    AllNamespaces,
    FileNamespace,
    InQueue,
    Namespace,
    Output,
    issue_command,
    names_of,
    on_cluster,
)
from lahar.cli.files import read_objects, submit
from lahar.cli.flags import parse_amounts
from lahar.cli.printing import Format, age, plain, print_object, print_objects, print_table
from lahar.cli.snapshot import SchedulerConfigMap
from lahar.cli.workloads import stored_reason

if TYPE_CHECKING:
    from lahar.kube.client import Client

app = typer.Typer(no_args_is_help=True, help="Run, list, steer and delete jobs.")
for control in (job_control.hold, job_control.release, job_control.top, job_control.update):
    app.command()(control)


class ListFormat(StrEnum):
    JSON = "json"
    YAML = "yaml"
    WIDE = "wide"


Name = Annotated[
    str, typer.Option("--name", "-N", autocompletion=names_of(Job), help="The Job's name.")
]
_DEFAULT_RESOURCES = "cpu=1000m,memory=100Mi"
_EVENTS = Resource("v1", "Event", "events")
_POD_PHASES = ("Pending", "Running", "Succeeded", "Failed", "Unknown")


@app.command()
@on_cluster
async def run(
    client: "Client",
    filename: Annotated[
        str,
        typer.Option("--filename", "-f", metavar="FILE", help="A file of Jobs to submit."),
    ] = "",
    name: Annotated[str, typer.Option("--name", "-N", help="For a Job made from the flags.")] = "",
    namespace: FileNamespace = None,
    image: Annotated[str, typer.Option("--image", "-i", help="Its container's image.")] = "busybox",
    command: Annotated[
        str, typer.Option("--command", "-c", help="What it runs, split as a shell would.")
    ] = "",
    minimum: Annotated[int, typer.Option("--min", "-m", min=0, help="Its minAvailable.")] = 1,
    replicas: Annotated[int, typer.Option("--replicas", "-r", min=0, help="How many pods.")] = 1,
    requests: Annotated[
        str, typer.Option("--requests", "-R", help="For each pod.")
    ] = _DEFAULT_RESOURCES,
    limits: Annotated[
        str, typer.Option("--limits", "-L", help="For each pod.")
    ] = _DEFAULT_RESOURCES,
    scheduler: Annotated[
        str, typer.Option("--scheduler", "-S", help="Its schedulerName.")
    ] = "volcano",
    queue: Annotated[
        str, typer.Option("--queue", "-q", autocompletion=names_of(Queue), help="Its queue.")
    ] = "",
    output: Output = None,
) -> None:
    """Submit the Jobs in a file, or one made from the flags."""
    if name.lower().endswith((".yaml", ".yml", ".json")):
        raise InputError(f"{name} looks like a file; give one file, with --filename")
    if filename:
        manifests = read_objects(filename, Job, namespace, client.namespace)
    elif name:
        resources = {
            "requests": parse_amounts("--requests", requests),
            "limits": parse_amounts("--limits", limits),
        }
        container: Manifest = {"name": name, "image": image, "imagePullPolicy": "IfNotPresent"}
        try:
            container |= {"command": shlex.split(command)} if command else {}
        except ValueError as error:
            raise InputError(f"--command: {str(error).lower()}") from None
        pod = {"restartPolicy": "Never", "containers": [container | {"resources": resources}]}
        template = {"metadata": {"labels": {"job.volcano.sh": name}}, "spec": pod}
        tasks = [{"replicas": replicas, "template": template}]
        manifests = [
            {
                "apiVersion": Job.resource.api_version,
                "kind": Job.resource.kind,
                "metadata": {"name": name, "namespace": namespace or client.namespace},
                "spec": {"minAvailable": minimum, "schedulerName": scheduler, "tasks": tasks},
            }
        ]
    else:
        raise InputError("give a file with --filename, or a NAME")
    for manifest in manifests if queue else ():
        spec = manifest.setdefault("spec", {})
        if (own := spec.get("queue") or queue) != queue:
            raise InputError(f"{filename}: a Job's queue is {own!r}, but --queue is {queue!r}")
        spec["queue"] = queue
    created = []
    for manifest in manifests:
        created.append(await submit(client, Job, manifest))
        if not output:
            print(f"Submitted job {created[-1]['metadata']['name']}")
    if output and len(created) == 1:
        print_object(created[0], output)
    elif output:
        print_objects(created, output)


@app.command("list")
@on_cluster
async def list_jobs(
    client: "Client",
    namespace: Namespace = "",
    all_namespaces: AllNamespaces = False,
    queue: InQueue = "",
    scheduler: Annotated[
        str, typer.Option("--scheduler", "-S", help="Only this scheduler's.")
    ] = "",
    selector: Annotated[str, typer.Option(help="Part of the name.")] = "",
    output: Annotated[
        ListFormat | None,
        typer.Option("--output", "-o", help="wide: all workloads, in the order of their turns."),
    ] = None,
    scheduler_configmap: SchedulerConfigMap = None,
) -> None:
    """List Jobs, with their pods counted by phase."""
    if output is ListFormat.WIDE:
        from lahar.cli.job_table import print_rows, read_rows

        where = "" if all_namespaces else namespace
        rows = await read_rows(client, where, scheduler_configmap, scheduler or "volcano")
        rows = [row for row in rows if selector in row.name and queue in ("", row.queue)]
        print_rows(rows, with_namespace=all_namespaces)
        return
    found = [
        manifest
        for manifest in await client.items(Job.resource, "" if all_namespaces else namespace)
        if selector in manifest["metadata"]["name"]
        and queue in ("", manifest.get("spec", {}).get("queue") or DEFAULT_QUEUE)
        and scheduler in ("", manifest.get("spec", {}).get("schedulerName"))
    ]
    if output:
        print_objects(found, Format(output))
        return
    header = ["Namespace", "Name", "Creation", "Phase", "JobType", "Replicas", "Min"]
    header += [*_POD_PHASES, "RetryCount"]
    first = 0 if all_namespaces else 1
    print_table(header[first:], (_row(decode_as(Job, each))[first:] for each in found))


@app.command()
@on_cluster
async def view(
    client: "Client", name: Name, namespace: Namespace = "", output: Output = None
) -> None:
    """Show a Job's state, why it waits, its tasks and its events."""
    manifest = await client.get(Job.resource, namespace, name)
    if output:
        print_object(manifest, output)
        return
    job = decode_as(Job, manifest)
    facts = {
        "Name": name,
        "Namespace": namespace,
        "Queue": job.spec.queue or DEFAULT_QUEUE,
        "Scheduler": job.spec.scheduler_name,
        "Priority class": job.spec.priority_class_name,
        "Plugins": ", ".join(job.spec.plugins),
        "Age": age(job.metadata.creation_timestamp),
        "Phase": job.status.state.phase,
        "Message": job.status.state.message,
        "Waiting": await _why_waiting(client, job),
        "Min available": str(min_available(job)),
        "Retries": str(job.status.retry_count),
    }
    for label, value in facts.items():
        if value:
            print(f"{label + ':':16}{plain(value)}")
    print()
    counts = {task: each.phase for task, each in job.status.task_status_count.items()}
    print_table(
        ["Task", "Replicas", "Min", *_POD_PHASES],
        (
            [task_name, task.replicas, task_minimum(task)]
            + [counts.get(task_name, {}).get(phase, 0) for phase in _POD_PHASES]
            for task_name, task in zip(task_names(job), job.spec.tasks, strict=True)
        ),
    )
    if disruptions := disruptions_of(job):
        print()
        print_table(
            ["Time", "Disruption"],
            ([timestamp(int(each.time)), each.describe()] for each in disruptions),
        )
    about = f"involvedObject.uid={job.metadata.uid}"
    if events := await client.items(_EVENTS, namespace, fields=about):
        rows = [
            [each.get("lastTimestamp") or each["metadata"]["creationTimestamp"]]
            + [each.get(key, "") for key in ("type", "reason", "message")]
            for each in events
        ]
        print()
        print_table(["Time", "Type", "Reason", "Message"], sorted(rows, key=lambda row: row[0]))


@app.command()
@on_cluster
async def delete(client: "Client", name: Name, namespace: Namespace = "") -> None:
    """Delete a Job and its pods."""
    await client.delete(Job.resource, namespace, name)
    print(f"Deleted job {name}")


@app.command()
@on_cluster
async def suspend(client: "Client", name: Name, namespace: Namespace = "") -> None:
    """Stop a Job's pods until it is resumed."""
    await _send_command(client, "AbortJob", namespace, name)
    print(f"Suspending job {name}")


@app.command()
@on_cluster
async def resume(client: "Client", name: Name, namespace: Namespace = "") -> None:
    """Queue a suspended Job again. That uses none of its retries."""
    await _send_command(client, "ResumeJob", namespace, name)
    print(f"Resuming job {name}")


async def _send_command(client: "Client", action: str, namespace: str, name: str) -> None:
    manifest = await client.get(Job.resource, namespace, name)
    phase = decode_as(Job, manifest).status.state.phase
    if phase in ("Completed", "Failed", "Terminated"):
        raise InputError(f"job {name} is {phase}, which is final")
    await issue_command(client, action, manifest)


async def _why_waiting(client: "Client", job: Job) -> str:
    if job.status.state.phase != "Pending":
        return ""
    for name in (group_name(job), job.metadata.name):
        if manifest := await client.find(PodGroup.resource, job.metadata.namespace, name):
            return stored_reason(decode_as(PodGroup, manifest))
    return ""


def _row(job: Job) -> list[object]:
    meta, status = job.metadata, job.status
    return [
        meta.namespace,
        meta.name,
        f"{meta.creation_timestamp:%Y-%m-%d}",
        status.state.phase,
        meta.labels.get("volcano.sh/job-type", "Batch"),
        sum(task.replicas for task in job.spec.tasks),
        min_available(job),
        *(status.pending, status.running, status.succeeded, status.failed, status.unknown),
        status.retry_count,
    ]
