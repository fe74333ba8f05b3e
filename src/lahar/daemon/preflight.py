"""What a cluster must offer before Lahar starts on it."""

from collections.abc import Collection

from lahar.api.batch import Job
from lahar.api.errors import InputError
from lahar.api.meta import Object
from lahar.api.pod import Pod
from lahar.api.scheduling import PodGroup, Queue
from lahar.daemon.settings import Settings
from lahar.kube.access import Right, require, unserved
from lahar.kube.client import Client, qualified
from lahar.kube.election import LEASES
from lahar.kube.events import EVENTS


async def preflight(client: Client, settings: Settings, kinds: Collection[type[Object]]) -> None:
    """Raise an InputError that names the missing CRDs, or else the missing rights.

    Other kinds may be absent, as they are from older releases of Volcano and Kubernetes.
    """
    rights = await readable(client, kinds, jobs=settings.controllers)
    rights += [Right("create", EVENTS), Right("delete", Pod.resource)]
    if settings.scheduler:
        status = "status" if client.has_status(PodGroup.resource) else ""
        rights += [
            Right("create", Pod.resource, "binding"),
            Right("patch", Pod.resource, "status"),
            Right("patch", PodGroup.resource, status),
        ]
    if settings.controllers:
        rights += [
            Right("create", Pod.resource),
            Right("create", PodGroup.resource),
            Right("patch", Job.resource, "status"),
        ]
    if terms := settings.election:
        namespace = terms.namespace or client.namespace
        rights += [Right("create", LEASES, namespace=namespace)]
        rights += [Right(verb, LEASES, "", namespace, terms.names[0]) for verb in ("get", "update")]
    await require(client, rights)


async def readable(
    client: Client, kinds: Collection[type[Object]], *, jobs: bool = False
) -> list[Right]:
    """The rights to watch those of `kinds` that are served. An essential one that is not raises."""
    absent = await unserved(client, (kind.resource for kind in kinds))
    essential = (PodGroup, Queue, Job) if jobs else (PodGroup, Queue)
    if missing := [qualified(kind.resource) for kind in essential if kind.resource in absent]:
        raise InputError(
            f"the cluster lacks the CRDs {', '.join(missing)}. "
            "Install them with: lahar crds | kubectl apply -f -"
        )
    return [
        Right(verb, kind.resource)
        for kind in kinds
        if kind.resource not in absent
        for verb in ("list", "watch")
    ]
