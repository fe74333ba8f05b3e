"""Finds missing CRDs and rights before they turn into puzzling failures."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from lahar.api.errors import InputError
from lahar.api.meta import Resource
from lahar.kube.client import Client, qualified

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_IN_FLIGHT = 8


class Right(NamedTuple):
    verb: str
    resource: Resource
    subresource: str = ""
    namespace: str = ""
    name: str = ""


async def unserved(client: Client, resources: Iterable[Resource]) -> list[Resource]:
    return [each for each in resources if not await client.served(each.api_version, each.kind)]


async def lacking(client: Client, rights: Iterable[Right]) -> list[Right]:
    slots = asyncio.Semaphore(_IN_FLIGHT)

    async def allowed(right: Right) -> bool:
        attributes = {
            "verb": right.verb,
            "group": right.resource.api_version.rpartition("/")[0],
            "resource": right.resource.plural,
            "subresource": right.subresource,
            "namespace": right.namespace,
            "name": right.name,
        }
        async with slots:
            review = await client.request(
                "POST", _REVIEWS, {"spec": {"resourceAttributes": attributes}}
            )
        return bool(msgspec.json.decode(review)["status"]["allowed"])

    distinct = list(dict.fromkeys(rights))
    answers = await asyncio.gather(*map(allowed, distinct))
    return [right for right, answer in zip(distinct, answers, strict=True) if not answer]


async def require(client: Client, rights: Iterable[Right]) -> None:
    """Raise an InputError that names every one of `rights` that we lack."""
    verbs = defaultdict(list)
    for right in await lacking(client, rights):
        place = f"{qualified(right.resource)}/{right.subresource}".rstrip("/")
        verbs[f"{place} in {right.namespace}" if right.namespace else place].append(right.verb)
    if verbs:
        lines = "".join(f"\n  {', '.join(each)} {place}" for place, each in verbs.items())
        raise InputError(f"this identity is forbidden what Lahar needs. Grant it, by RBAC:{lines}")
