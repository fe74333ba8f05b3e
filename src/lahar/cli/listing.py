"""Prints rows of a history as a table, JSON or CSV."""

import csv
import io
import json
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import StrEnum
from typing import Annotated, Any

import typer

from lahar.cli.printing import plain, print_table

Row = Mapping[str, Any]

# A spreadsheet takes the full-width forms for formulas too.
_FORMULA = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"


FormatOption = Annotated[Format, typer.Option("--output", "-o", help="What to print.")]


def print_json(head: Row, key: str, rows: Iterable[Row]) -> None:
    """Print `head` with the rows under `key`, one to a line, as they come."""
    sys.stdout.write(f"{json.dumps(head)[:-1]}, {json.dumps(key)}: [")
    for number, row in enumerate(rows):
        sys.stdout.write(f"{',' if number else ''}\n{json.dumps(row)}")
    sys.stdout.write("\n]}\n")


def print_csv(columns: Sequence[str], rows: Iterable[Row]) -> None:
    """In UTF-8. All text is quoted, so no separator of any locale can split it."""
    sys.stdout.flush()
    stream = io.TextIOWrapper(sys.stdout.buffer, "utf-8", newline="")
    try:
        writer = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        writer.writerow(columns)
        writer.writerows([_inert(row[name]) for name in columns] for row in rows)
    finally:
        stream.detach()


def print_columns(columns: Mapping[str, Callable[[Row], object]], rows: Iterable[Row]) -> None:
    cells = ([cell(row) for cell in columns.values()] for row in rows)
    print_table(list(columns), (["" if each is None else each for each in row] for row in cells))


def _inert(value: object) -> object:
    """A spreadsheet shows text that starts with an apostrophe, and does not run it."""
    if not isinstance(value, str):
        return value
    text = plain(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA) else text
