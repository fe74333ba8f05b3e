"""The Kubernetes API's verbs, on manifests."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec

from lahar.api.errors import InputError
from lahar.api.meta import Manifest, Resource
from lahar.kube.credentials import load_credentials
from lahar.kube.decoding import at_any_depth, read
from lahar.kube.transport import JSON, ApiError, Query, Transport

MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
_APPLY_PATCH = "application/apply-patch+yaml"
_PAGE_SIZE = 1000
_THROTTLED_ATTEMPTS = 10


class ListMeta(msgspec.Struct, rename="camel"):
    resource_version: str = ""
    continue_token: str = msgspec.field(default="", name="continue")


class Page(msgspec.Struct):
    metadata: ListMeta
    items: list[msgspec.Raw] | None = None
    whole: bool = False
    """This page has every object, and replaces the pages before it."""


_decode_page = msgspec.json.Decoder(Page).decode
_decode_manifest = msgspec.json.Decoder(Manifest).decode


def path_of(resource: Resource, namespace: str = "", name: str = "", subresource: str = "") -> str:
    path = _group_path(resource.api_version)
    if namespace and resource.namespaced:
        path += f"/namespaces/{_segment(namespace)}"
    path += f"/{resource.plural}"
    if name:
        path += f"/{_segment(name)}"
    return f"{path}/{subresource}" if subresource else path


def qualified(resource: Resource) -> str:
    """The name that kubectl, RBAC and CRDs know it by, such as `queues.scheduling.volcano.sh`."""
    return f"{resource.plural}.{resource.api_version.rpartition('/')[0]}".rstrip(".")


def _group_path(api_version: str) -> str:
    return f"/{'apis' if '/' in api_version else 'api'}/{quote(api_version)}"


def _segment(name: str) -> str:
    if name in (".", "..") or "/" in name:
        raise ApiError(HTTPStatus.BAD_REQUEST, f"{name!r} cannot be the name of an object")
    return quote(name, safe=":")


class Client:
    """Every method raises ApiError when refused. A cluster-wide kind ignores `namespace`."""

    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self.namespace = transport.credentials.namespace
        """The namespace of the kubeconfig's context, or of the pod that we run in."""
        self._served: dict[str, list[Resource]] = {}

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Query | None = None,
        content_type: str = JSON,
    ) -> bytes:
        """The body of the answer, after waiting out any throttling."""
        attempts = 0
        while True:
            try:
                async with self.transport.open(
                    method, path, body, query=query, content_type=content_type
                ) as response:
                    return await response.read()
            except ApiError as error:
                attempts += 1
                if error.retry_after is None or attempts == _THROTTLED_ATTEMPTS:
                    raise
                await asyncio.sleep(error.retry_after)

    async def get(self, resource: Resource, namespace: str, name: str) -> Manifest:
        return await self._manifest("GET", _named(resource, namespace, name))

    async def find(self, resource: Resource, namespace: str, name: str) -> Manifest | None:
        try:
            return await self.get(resource, namespace, name)
        except ApiError as error:
            if error.code != HTTPStatus.NOT_FOUND:
                raise
            return None

    async def pages(
        self, resource: Resource, namespace: str = "", query: Query | None = None
    ) -> AsyncIterator[Page]:
        """List objects at one resource version, a page at a time.

        If the continue token expires, a new one could too, so the list is read again as one `whole`
        page.
        """
        path = path_of(resource, namespace)
        query = {**(query or {}), "limit": _PAGE_SIZE}
        while True:
            try:
                page = read(_decode_page, await self.request("GET", path, query=query))
            except ApiError as error:
                if error.code != HTTPStatus.GONE or "continue" not in query:
                    raise
                del query["continue"], query["limit"]
                continue
            page.whole = "limit" not in query
            yield page
            if not page.metadata.continue_token:
                return
            query["continue"] = page.metadata.continue_token

    async def items(
        self, resource: Resource, namespace: str = "", *, labels: str = "", fields: str = ""
    ) -> list[Manifest]:
        """The objects that match both selectors, in all namespaces unless one is given."""
        kind = {"apiVersion": resource.api_version, "kind": resource.kind}
        query = {"labelSelector": labels, "fieldSelector": fields}
        found: list[Manifest] = []
        async for page in self.pages(resource, namespace, query):
            if page.whole:
                found.clear()
            found += (kind | at_any_depth(_decode_manifest, item) for item in page.items or ())
        return found

    async def create(self, manifest: Manifest) -> Manifest:
        resource, namespace, _ = await self._locate(manifest)
        return await self._manifest("POST", path_of(resource, namespace), manifest)

    async def replace(self, manifest: Manifest) -> Manifest:
        return await self._manifest("PUT", _named(*await self._locate(manifest)), manifest)

    async def apply(self, manifest: Manifest) -> Manifest:
        """Create or update by server-side apply, taking over the fields given."""
        path = _named(*await self._locate(manifest))
        query = {"fieldManager": "lahar", "force": "true"}
        return await self._manifest("PATCH", path, manifest, query=query, content_type=_APPLY_PATCH)

    async def patch(
        self,
        resource: Resource,
        namespace: str,
        name: str,
        patch: Manifest,
        *,
        subresource: str = "",
        content_type: str = MERGE_PATCH,
    ) -> Manifest:
        path = _named(resource, namespace, name, subresource)
        return await self._manifest("PATCH", path, patch, content_type=content_type)

    async def delete(
        self, resource: Resource, namespace: str, name: str, options: Manifest | None = None
    ) -> None:
        options = {"propagationPolicy": "Background", **(options or {})}
        await self.request("DELETE", _named(resource, namespace, name), options)

    async def served(self, api_version: str, kind: str) -> Resource | None:
        """Look a kind up by API discovery. Return None if the cluster does not serve it."""
        for afresh in (False, True):
            if afresh:
                self._served[api_version] = await self.resources(api_version)
            for resource in self._served.get(api_version, ()):
                if resource.kind == kind:
                    return resource
        return None

    def has_status(self, resource: Resource) -> bool:
        """Whether the kind has a status subresource, which Volcano's releases differ on."""
        seen = self._served.get(resource.api_version, ())
        return next((r for r in seen if r.kind == resource.kind), resource).status_subresource

    async def resources(self, api_version: str) -> list[Resource]:
        try:
            listed = (await self._manifest("GET", _group_path(api_version)))["resources"]
        except ApiError as error:
            if error.code != HTTPStatus.NOT_FOUND:
                raise
            return []
        names = {each["name"] for each in listed}
        return [
            Resource(api_version, each["kind"], name, each["namespaced"], f"{name}/status" in names)
            for each in listed
            if "/" not in (name := each["name"])
        ]

    async def _locate(self, manifest: Manifest) -> tuple[Resource, str, str]:
        api_version, kind = manifest["apiVersion"], manifest["kind"]
        resource = await self.served(api_version, kind)
        if resource is None:
            raise ApiError(HTTPStatus.NOT_FOUND, f"the cluster has no {kind} in {api_version}")
        metadata = manifest.get("metadata", {})
        return resource, metadata.get("namespace") or self.namespace, metadata.get("name", "")

    async def _manifest(self, method: str, path: str, body: object = None, **how: Any) -> Manifest:
        return read(_decode_manifest, await self.request(method, path, body, **how))


def _named(resource: Resource, namespace: str, name: str, subresource: str = "") -> str:
    """Return the path of one object. An empty name is refused, as it would mean all of them."""
    if not name:
        raise ApiError(HTTPStatus.BAD_REQUEST, f"the name of a {resource.kind} cannot be empty")
    return path_of(resource, namespace, name, subresource)


@asynccontextmanager
async def connect(
    kubeconfig: Path | None = None, context: str | None = None, server: str | None = None
) -> AsyncIterator[Client]:
    """A client for the block. An ApiError that the block leaves unhandled becomes an InputError."""
    first = await load_credentials(kubeconfig, context, server)
    # By the context's name, as the user may switch to another while we run.
    transport = Transport(first, partial(load_credentials, kubeconfig, first.context, server))
    try:
        yield Client(transport)
    except ApiError as error:
        raise InputError(str(error)) from None
    finally:
        await transport.close()
