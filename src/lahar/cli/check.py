"""`lahar check`."""

from typing import Annotated

import typer

from lahar.api.errors import InputError, at
from lahar.cli.connection import Context, Kubeconfig, Master, Output, with_client
from lahar.cli.files import documents_in
from lahar.cli.printing import plain, print_data
from lahar.cli.progress import progress

_MAX_SHOWN = 3


def check(
    files: Annotated[
        list[str] | None,
        typer.Argument(
            help="Configurations, manifests, directories or -. Default: the cluster.",
            metavar="[FILE]...",
        ),
    ] = None,
    namespace: Annotated[
        str, typer.Option("--namespace", "-n", help="Where Volcano is installed.")
    ] = "volcano-system",
    output: Output = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    master: Master = None,
) -> None:
    """List what Lahar would not honour. The exit status is 1 if there is anything."""
    from lahar.cli.audit import Audit
    from lahar.sim.inputs.files import files_in, name_of, read_text

    audit = Audit()
    for file in (file for path in files or () for file in files_in(path)):
        text = read_text(file)
        with progress(f"Checking {plain(name_of(file))}"):
            with at(name_of(file)):
                documents = list(documents_in(text))
            audit.add_file(name_of(file), text, documents)
    if not files:
        with_client(
            lambda client: audit.add_cluster(client, namespace), kubeconfig, context, master
        )
    elif not audit.checked:
        raise InputError(f"there is no configuration or known object in {', '.join(files)}")
    audit.conclude()

    if output:
        lists = {"findings": _listed(audit.findings), "notes": _listed(audit.notes)}
        print_data({"checked": audit.checked, **lists}, output)
    else:
        _print(audit.findings)
        if audit.notes:
            print(
                "Not counted, as the cluster may have the configuration or class that is missing:"
            )
            _print(audit.notes)
        print(f"Checked: {audit.checked:,}. Findings: {len(audit.findings):,}.")
    if audit.findings:
        raise typer.Exit(1)


def _listed(findings: dict[str, list[str]]) -> list[dict[str, object]]:
    return [{"message": message, "objects": places} for message, places in findings.items()]


def _print(findings: dict[str, list[str]]) -> None:
    for message, places in findings.items():
        print(plain(message))
        for place in places[:_MAX_SHOWN]:
            print(f"    {plain(place)}")
        if len(places) > _MAX_SHOWN:
            print(f"    and {len(places) - _MAX_SHOWN:,} more")
