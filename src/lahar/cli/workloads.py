"""Finds a workload by the name that its owner knows, with the rights of one namespace."""

from typing import TYPE_CHECKING

from lahar.api import keys
from lahar.api.batch import Job
from lahar.api.errors import InputError
from lahar.api.kinds import decode_as
from lahar.api.meta import seconds
from lahar.api.pod import Pod
from lahar.api.scheduling import PodGroup, workload_of

if TYPE_CHECKING:
    from lahar.kube.client import Client


async def find_groups(client: "Client", namespace: str, name: str) -> list[PodGroup]:
    """The PodGroups of the workload, PodGroup or pod of that name."""
    groups = [
        decode_as(PodGroup, each) for each in await client.items(PodGroup.resource, namespace)
    ]
    found = [each for each in groups if name == workload_of(each)[1]]
    found = found or [each for each in groups if name in _other_names(each)]
    if not found and (pod := await client.find(Pod.resource, namespace, name)):
        named = pod["metadata"].get("annotations", {}).get(keys.GROUP_NAME)
        found = [each for each in groups if each.metadata.name == named]
    if len(kinds := sorted({workload_of(each)[0] for each in found})) > 1:
        raise InputError(f"a {' and a '.join(kinds)} are both named {name}; name its PodGroup")
    return found


async def find_workload(client: "Client", namespace: str, name: str) -> list[Job] | list[PodGroup]:
    """The Volcano Job of that name, or else the PodGroups of another workload."""
    if manifest := await client.find(Job.resource, namespace, name):
        return [decode_as(Job, manifest)]
    groups = await find_groups(client, namespace, name)
    if not groups:
        raise InputError(f"namespace {namespace} has no Job, PodGroup or other workload {name}")
    kind, owner = workload_of(groups[0])
    if kind == Job.resource.kind:
        return [decode_as(Job, await client.get(Job.resource, namespace, owner))]
    return groups


def stored_reason(group: PodGroup) -> str:
    """Why it waits, as the scheduler last wrote; else ""."""
    conditions = reversed(group.status.conditions)
    newest = max(conditions, key=lambda each: seconds(each.last_transition_time), default=None)
    waits = newest and newest.type == "Unschedulable" and newest.status == "True"
    return newest.message if newest and waits else ""


def _other_names(group: PodGroup) -> set[str]:
    kind, name = workload_of(group)
    # A Deployment's ReplicaSets are named after it.
    return {group.metadata.name, name, name.rpartition("-")[0] if kind == "ReplicaSet" else name}
