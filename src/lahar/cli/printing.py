"""Prints objects, and tables that scripts can parse."""

import json
import sys
import time
from collections.abc import Iterable, Sequence
from datetime import datetime
from enum import StrEnum

from lahar.api.duration import format_duration
from lahar.api.meta import Manifest, seconds


class Format(StrEnum):
    JSON = "json"
    YAML = "yaml"


def print_yaml(*documents: object) -> None:
    from lahar.api.documents import format_yaml

    sys.stdout.write(format_yaml(*documents))


def print_data(data: object, output: Format) -> None:
    if output is Format.YAML:
        print_yaml(data)
    else:
        print(json.dumps(data, indent=2))


def print_object(manifest: Manifest, output: Format) -> None:
    print_data(_without_managed_fields(manifest), output)


def print_objects(manifests: Iterable[Manifest], output: Format) -> None:
    print_data(
        {
            "apiVersion": "v1",
            "kind": "List",
            "items": list(map(_without_managed_fields, manifests)),
        },
        output,
    )


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [[plain(str(cell)) or "-" for cell in row] for row in rows]
    if not lines:
        print("No resources found")
        return
    lines.insert(0, list(header))
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("   ".join(map(str.ljust, line, widths)).rstrip())


def age(moment: datetime | None) -> str:
    now = time.time()
    return format_duration(max(now - seconds(moment, now), 0))


def plain(text: str) -> str:
    """Escape control characters, so that an object's text cannot control the terminal."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def _without_managed_fields(manifest: Manifest) -> Manifest:
    metadata = {key: value for key, value in manifest["metadata"].items() if key != "managedFields"}
    return manifest | {"metadata": metadata}
