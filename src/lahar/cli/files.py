"""Reads manifests from files, and creates them in a cluster."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING

from lahar.api.errors import InputError, at
from lahar.api.kinds import decode_as
from lahar.api.meta import Manifest, Object

if TYPE_CHECKING:
    from lahar.kube.client import Client


def documents_in(text: str) -> Iterator[Manifest]:
    """Each document, and each item of a List as kubectl prints one."""
    from lahar.api.documents import parse_documents

    for line, document in parse_documents(text):
        listed = isinstance(document, dict) and str(document.get("kind")).endswith("List")
        items = document.get("items", []) if listed else [document]
        if not isinstance(items, list) or not all(isinstance(each, dict) for each in items):
            raise InputError(f"line {line}: this is not a manifest")
        yield from items


def read_objects(
    path: str, kind: type[Object], namespace: str | None, default: str
) -> list[Manifest]:
    """Return the file's objects, each with its namespace set. All must be of this kind."""
    from lahar.sim.inputs.files import name_of, read_text

    resource, text, found = kind.resource, read_text(path), []
    with at(name_of(path)):
        for manifest in documents_in(text):
            given = manifest.get("apiVersion"), manifest.get("kind")
            if given != (resource.api_version, resource.kind):
                raise InputError(
                    f"expected only {resource.kind} of {resource.api_version}, "
                    f"but found {given[1]!r} of {given[0]!r}"
                )
            own = decode_as(kind, manifest).metadata.namespace
            if own and namespace and own != namespace:
                raise InputError(f"its namespace is {own!r}, but --namespace is {namespace!r}")
            place = {"namespace": own or namespace or default}
            found.append(manifest | {"metadata": manifest.get("metadata", {}) | place})
        if not found:
            raise InputError(f"there is no {resource.kind} in it")
    return found


async def submit(client: "Client", kind: type[Object], manifest: Manifest) -> Manifest:
    """Create it as kubectl would, refusing a field that the server does not know."""
    from lahar.admission.warnings.collector import WarningCollector
    from lahar.kube.client import path_of

    collector = WarningCollector()
    collector.check(kind, manifest)
    warnings = collector.warnings(None, all_classes=False)
    path = path_of(kind.resource, manifest["metadata"].get("namespace", ""))
    answer = await client.request("POST", path, manifest, query={"fieldValidation": "Strict"})
    client.transport.warnings |= dict.fromkeys(warnings)  # for a cluster with no webhooks
    created: Manifest = json.loads(answer)
    return created
