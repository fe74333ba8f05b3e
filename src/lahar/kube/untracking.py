"""Removes the Job controller's finalizer from every pod, after Lahar is uninstalled."""

import asyncio
from collections.abc import Iterator

import msgspec

from lahar.api.errors import InputError
from lahar.api.meta import Ref
from lahar.api.pod import Pod
from lahar.api.tracking import TRACKING, untrack
from lahar.api.writes import Failure
from lahar.kube.access import Permission, require_permissions
from lahar.kube.client import Client
from lahar.kube.decoding import at_any_depth
from lahar.kube.sender import Sender
from lahar.kube.writer import URGENT_SLOTS

_ROUNDS = 3
_PAUSE_SECONDS = 1  # long enough for a controller that still runs to add it again


class _Metadata(msgspec.Struct):
    name: str
    namespace: str
    uid: str
    finalizers: list[str] = []


class _Pod(msgspec.Struct):
    metadata: _Metadata


_decode = msgspec.json.Decoder(_Pod).decode


async def untrack_all(client: Client) -> int:
    """Remove the finalizer, and return how many pods had it. Raise InputError if any keeps it."""
    await require_permissions(
        client, (Permission(verb, Pod.resource) for verb in ("list", "patch"))
    )
    sender = Sender(client)
    seen: set[Ref] = set()
    refused: dict[Ref, str] = {}

    async def work(pods: Iterator[Ref]) -> None:
        for pod in pods:
            refusal = await sender.send(untrack(pod))
            if refusal and refusal.failure is not Failure.NOT_FOUND:
                refused[pod] = refusal.message

    tracked = await _tracked(client)
    for _ in range(_ROUNDS):
        if not tracked:
            break
        seen.update(tracked)
        remaining = iter(tracked)
        await asyncio.gather(*(work(remaining) for _ in range(URGENT_SLOTS)))
        await asyncio.sleep(_PAUSE_SECONDS)
        tracked = await _tracked(client)
    if tracked:
        cause = refused.get(tracked[0], "it is put back. Stop Lahar's controllers first")
        raise InputError(
            f"{TRACKING} is still on {len(tracked)} of the pods. {tracked[0].key}: {cause}"
        )
    return len(seen)


async def _tracked(client: Client) -> list[Ref]:
    """List the pods that have the finalizer. It uses no selector, as labels can be removed."""
    found = []
    async for page in client.pages(Pod.resource):
        for item in page.items or ():
            pod = at_any_depth(_decode, item).metadata
            if TRACKING in pod.finalizers:
                found.append(Ref(Pod, pod.namespace, pod.name, pod.uid))
    return found
