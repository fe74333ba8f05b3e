"""Checks at start-up for missing CRDs and RBAC permissions."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from http import HTTPStatus
from typing import NamedTuple

import msgspec

from lahar.api.errors import MissingRightsError
from lahar.api.meta import Resource
from lahar.kube.client import Client, qualified
from lahar.kube.transport import ApiError

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_SELF = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
_IN_FLIGHT = 8


class Permission(NamedTuple):
    verb: str
    resource: Resource
    subresource: str = ""
    namespace: str = ""
    name: str = ""


async def own_username(client: Client) -> str:
    """Return "" before Kubernetes 1.28, which does not tell."""
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    try:
        answer = msgspec.json.decode(await client.request("POST", _SELF, review))
    except ApiError as error:
        if error.code not in (HTTPStatus.NOT_FOUND, HTTPStatus.FORBIDDEN):
            raise
        return ""
    return str(answer["status"]["userInfo"].get("username", ""))


async def missing_resources(client: Client, resources: Iterable[Resource]) -> list[Resource]:
    """Return those of `resources` that the cluster does not serve."""
    return [each for each in resources if not await client.served(each.api_version, each.kind)]


async def missing_permissions(
    client: Client, permissions: Iterable[Permission]
) -> list[Permission]:
    """Return those of `permissions` that a SelfSubjectAccessReview denies."""
    slots = asyncio.Semaphore(_IN_FLIGHT)

    async def allowed(permission: Permission) -> bool:
        attributes = {
            "verb": permission.verb,
            "group": permission.resource.api_version.rpartition("/")[0],
            "resource": permission.resource.plural,
            "subresource": permission.subresource,
            "namespace": permission.namespace,
            "name": permission.name,
        }
        async with slots:
            review = await client.request(
                "POST", _REVIEWS, {"spec": {"resourceAttributes": attributes}}
            )
        return bool(msgspec.json.decode(review)["status"]["allowed"])

    distinct = list(dict.fromkeys(permissions))
    answers = await asyncio.gather(*map(allowed, distinct))
    return [permission for permission, answer in zip(distinct, answers, strict=True) if not answer]


async def require_permissions(client: Client, permissions: Iterable[Permission]) -> None:
    """Raise an InputError that names each of `permissions` that is missing."""
    verbs = defaultdict(list)
    for permission in await missing_permissions(client, permissions):
        place = f"{qualified(permission.resource)}/{permission.subresource}".rstrip("/")
        verbs[f"{place} in {permission.namespace}" if permission.namespace else place].append(
            permission.verb
        )
    if verbs:
        lines = "".join(f"\n  {', '.join(each)} {place}" for place, each in verbs.items())
        raise MissingRightsError(
            f"this user is forbidden what Lahar needs. Grant it by RBAC:{lines}"
        )
