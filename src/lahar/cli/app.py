"""The `lahar` command."""

import sys

import typer

from lahar.api.errors import InputError
from lahar.cli import crds

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def lahar() -> None:
    """A batch scheduler for Kubernetes that replaces Volcano, and its simulator."""


app.command()(crds.crds)


def main() -> None:
    try:
        app()
    except InputError as error:
        sys.exit(f"lahar: {error}")
