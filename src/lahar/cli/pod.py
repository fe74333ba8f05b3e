"""`lahar pod`."""

from typing import TYPE_CHECKING, Annotated

import typer

from lahar.api import keys
from lahar.api.batch import Job
from lahar.api.duration import parse_duration
from lahar.api.errors import at
from lahar.api.kinds import decode_as
from lahar.api.meta import Manifest, key_of
from lahar.api.pod import Pod
from lahar.api.scheduling import DEFAULT_QUEUE, PodGroup
from lahar.cli.connection import AllNamespaces, InQueue, Namespace, Output, names_of, on_cluster
from lahar.cli.printing import age, print_objects, print_table

if TYPE_CHECKING:
    from lahar.kube.client import Client

app = typer.Typer(no_args_is_help=True, help="List the pods of Jobs and queues, or untrack them.")


@app.command("list")
@on_cluster
async def list_pods(
    client: "Client",
    namespace: Namespace = "",
    all_namespaces: AllNamespaces = False,
    queue: InQueue = "",
    job: Annotated[
        str, typer.Option("--job", "-j", autocompletion=names_of(Job), help="Only this Job's.")
    ] = "",
    output: Output = None,
) -> None:
    """List the pods of Volcano Jobs or, with --queue, of any workload in that queue."""
    namespace = "" if all_namespaces else namespace
    labels = keys.JOB_NAME if job or not queue else ""
    found = await client.items(Pod.resource, namespace, labels=labels)
    pods = [(decode_as(Pod, each), each) for each in found]
    if job:
        pods = [pair for pair in pods if pair[0].metadata.labels[keys.JOB_NAME] == job]
    if queue:
        groups = [
            decode_as(PodGroup, each) for each in await client.items(PodGroup.resource, namespace)
        ]
        queues = {group.key: group.spec.queue or DEFAULT_QUEUE for group in groups}
        pods = [pair for pair in pods if _queue_of(pair[0], queues) == queue]
    if output:
        print_objects((manifest for _, manifest in pods), output)
        return
    header = ["Namespace", "Name", "Ready", "Status", "Restart", "Age"]
    first = 0 if all_namespaces else 1
    print_table(header[first:], (_row(*pair)[first:] for pair in pods))


@app.command()
@on_cluster
async def untrack(
    client: "Client",
    after: Annotated[
        str, typer.Option(metavar="DURATION", help="First wait, for a leader that is stopping.")
    ] = "0s",
) -> None:
    """Take Lahar's finalizer off all pods. Run it once Lahar's controllers are gone for good."""
    import asyncio

    from lahar.kube.untracking import untrack_all

    with at("--after"):
        seconds = parse_duration(after)
    await asyncio.sleep(seconds)
    print(f"Pods untracked: {await untrack_all(client)}")


def _queue_of(pod: Pod, queues: dict[str, str]) -> str | None:
    """Return the queue of the pod's group or, if a finished Job has none, of its metadata."""
    meta = pod.metadata
    group = key_of(meta.namespace, meta.annotations.get(keys.GROUP_NAME, ""))
    return queues.get(group) or meta.labels.get(keys.QUEUE_NAME) or meta.setting(keys.POD_QUEUE)


def _row(pod: Pod, manifest: Manifest) -> list[object]:
    containers = pod.status.container_statuses
    return [
        pod.metadata.namespace,
        pod.metadata.name,
        f"{sum(each.ready for each in containers)}/{len(pod.spec.containers)}",
        _status(pod, manifest.get("status", {})),
        sum(each.restart_count for each in containers),
        age(pod.metadata.creation_timestamp),
    ]


def _status(pod: Pod, status: Manifest) -> str:
    """Return the STATUS column: a container's reason, such as ImagePullBackOff, or the phase."""
    if pod.terminating and not pod.finished:
        return "Terminating"
    for prefix, key in (("Init:", "initContainerStatuses"), ("", "containerStatuses")):
        for container in status.get(key, ()):
            for state in container.get("state", {}).values():
                if state.get("reason") not in (None, "Completed", "PodInitializing"):
                    return f"{prefix}{state['reason']}"
    return pod.status.reason or pod.status.phase.replace("Succeeded", "Completed")
