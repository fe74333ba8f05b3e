"""`lahar jobflow` and `lahar jobtemplate`, which have the same verbs."""

from typing import TYPE_CHECKING, Annotated

import typer

from lahar.api.errors import InputError
from lahar.api.flow import JobFlow, JobTemplate
from lahar.api.kinds import decode_as
from lahar.api.meta import Manifest, Object
from lahar.cli.connection import (
    AllNamespaces,
    FileNamespace,
    Namespace,
    Output,
    names_of,
    on_cluster,
)
from lahar.cli.files import read_objects, submit
from lahar.cli.printing import Format, age, print_object, print_objects, print_table

if TYPE_CHECKING:
    from lahar.kube.client import Client


def commands_for(kind: type[JobFlow | JobTemplate]) -> typer.Typer:
    resource = kind.resource
    noun = resource.kind
    app = typer.Typer(no_args_is_help=True, help=f"Create, list and delete {noun}s.")
    name_option = typer.Option(
        "--name", "-N", autocompletion=names_of(kind), help=f"The {noun}'s name."
    )
    file_option = typer.Option(
        "--file", "-f", metavar="FILE", help="YAML or JSON; - is standard input."
    )

    @app.command(help=f"Create the {noun}s in a file.")
    @on_cluster
    async def create(
        client: "Client", file: Annotated[str, file_option], namespace: FileNamespace = None
    ) -> None:
        for manifest in read_objects(file, kind, namespace, client.namespace):
            print(f"Created {noun} {decode_as(kind, await submit(client, kind, manifest)).key}")

    @app.command("list", help=f"List {noun}s.")
    @on_cluster
    async def list_all(
        client: "Client",
        namespace: Namespace = "",
        all_namespaces: AllNamespaces = False,
        output: Output = None,
    ) -> None:
        found = await client.items(resource, "" if all_namespaces else namespace)
        if output:
            print_objects(found, output)
        else:
            _print_summary(kind, found)

    @app.command(help=f"Show one {noun}.")
    @on_cluster
    async def get(
        client: "Client",
        name: Annotated[str, name_option],
        namespace: Namespace = "",
        output: Output = None,
    ) -> None:
        found = await client.get(resource, namespace, name)
        if output:
            print_object(found, output)
        else:
            _print_summary(kind, [found])

    @app.command(help=f"Print a {noun} in full; with no name, all in the namespace.")
    @on_cluster
    async def describe(
        client: "Client",
        name: Annotated[str, name_option] = "",
        namespace: Namespace = "",
        output: Annotated[
            Format, typer.Option("--format", "--output", "-o", help="The format.")
        ] = Format.YAML,
    ) -> None:
        if name:
            print_object(await client.get(resource, namespace, name), output)
        else:
            print_objects(await client.items(resource, namespace), output)

    @app.command(help=f"Delete one {noun}, or those in a file.")
    @on_cluster
    async def delete(
        client: "Client",
        name: Annotated[str, name_option] = "",
        file: Annotated[str, file_option] = "",
        namespace: FileNamespace = None,
    ) -> None:
        if bool(name) == bool(file):
            raise InputError("give either --name or --file")
        named = {"metadata": {"name": name, "namespace": namespace or client.namespace}}
        for manifest in read_objects(file, kind, namespace, client.namespace) if file else [named]:
            target = decode_as(kind, manifest).ref
            await client.delete(resource, target.namespace, target.name)
            print(f"Deleted {noun} {target.key}")

    return app


def _print_summary(kind: type[Object], manifests: list[Manifest]) -> None:
    def row(obj: Object) -> list[str]:
        phase = [obj.phase] if isinstance(obj, JobFlow) else []
        meta = obj.metadata
        return [meta.name, meta.namespace, *phase, age(meta.creation_timestamp)]

    header = ["Name", "Namespace", *(["Phase"] if kind is JobFlow else []), "Age"]
    print_table(header, (row(decode_as(kind, each)) for each in manifests))


jobflow = commands_for(JobFlow)
jobtemplate = commands_for(JobTemplate)
