"""Checks at start-up that the cluster has the CRDs and permissions that Lahar needs."""

from collections.abc import Collection

from lahar.api.batch import Job
from lahar.api.errors import InputError
from lahar.api.meta import Object
from lahar.api.pod import Pod
from lahar.api.scheduling import PodGroup, Queue
from lahar.daemon.settings import Settings
from lahar.kube.access import Permission, missing_resources, require_permissions
from lahar.kube.client import Client, qualified
from lahar.kube.election import LEASES
from lahar.kube.events import EVENTS


async def preflight(client: Client, settings: Settings, kinds: Collection[type[Object]]) -> None:
    """Raise an InputError that names the missing CRDs, or else the missing permissions.

    Other kinds may be absent, as they are from older releases of Volcano and Kubernetes.
    """
    permissions = await watch_permissions(client, kinds, jobs=settings.controllers)
    permissions += [Permission("create", EVENTS), Permission("delete", Pod.resource)]
    if settings.scheduler:
        status = "status" if client.has_status(PodGroup.resource) else ""
        permissions += [
            Permission("create", Pod.resource, "binding"),
            Permission("patch", Pod.resource, "status"),
            Permission("patch", PodGroup.resource, status),
        ]
    if settings.controllers:
        permissions += [
            Permission("create", Pod.resource),
            Permission("create", PodGroup.resource),
            Permission("patch", Job.resource, "status"),
        ]
    if election_config := settings.election:
        namespace = election_config.namespace or client.namespace
        permissions += [Permission("create", LEASES, namespace=namespace)]
        permissions += [
            Permission(verb, LEASES, "", namespace, election_config.names[0])
            for verb in ("get", "update")
        ]
    await require_permissions(client, permissions)


async def watch_permissions(
    client: Client, kinds: Collection[type[Object]], *, jobs: bool = False
) -> list[Permission]:
    """Return the permissions needed to watch those of `kinds` that the cluster serves.

    Raise InputError if an essential CRD is missing.
    """
    absent = await missing_resources(client, (kind.resource for kind in kinds))
    essential = (PodGroup, Queue, Job) if jobs else (PodGroup, Queue)
    if missing := [qualified(kind.resource) for kind in essential if kind.resource in absent]:
        raise InputError(
            f"the cluster lacks the CRDs {', '.join(missing)}. "
            "Install them with: lahar crds | kubectl apply -f -"
        )
    return [
        Permission(verb, kind.resource)
        for kind in kinds
        if kind.resource not in absent
        for verb in ("list", "watch")
    ]
