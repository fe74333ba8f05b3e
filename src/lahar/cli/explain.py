"""`lahar explain`."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

_FILE_FLAGS = ("-f", "--filename")


class Output(StrEnum):
    TEXT = "text"
    JSON = "json"


class ManyFiles(TyperCommand):
    """Lets one `-f` take several files, as a shell's `*.yaml` gives them."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spelt: list[str] = []
        for word in args:
            after_file = len(spelt) > 1 and spelt[-2] in _FILE_FLAGS
            spelt += ["-f", word] if after_file and _is_file(word) else [word]
        return super().parse_args(ctx, spelt)


def _is_file(word: str) -> bool:
    if word.startswith("-"):
        return word == "-"
    return word.lower().endswith((".yaml", ".yml", ".json")) or Path(word).exists()


def explain(
    name: Annotated[str | None, typer.Argument()] = None,
    files: Annotated[list[str] | None, typer.Option(*_FILE_FLAGS)] = None,
    config: Annotated[str | None, typer.Option(metavar="FILE")] = None,
    output: Annotated[Output, typer.Option("--output", "-o")] = Output.TEXT,
) -> None:
    """Say why work waits."""
    import msgspec

    from lahar.cli.results import print_warnings
    from lahar.scheduler.explain.verdicts import judge_pods
    from lahar.sim.files import read_objects, read_setting
    from lahar.sim.simulation import as_they_stand

    standing = as_they_stand(read_objects(files or []), read_setting(config) if config else None)
    print_warnings(standing.warnings)
    pods = judge_pods(standing.objects, standing.config, standing.now)
    wanted = {k: {"nodes": v} for k, v in pods.items() if name in (None, k, k.partition("/")[2])}
    sys.stdout.buffer.write(msgspec.json.encode({"pods": wanted}) + b"\n")
