"""Finds the table in a text file, as people and spreadsheets save it."""

import csv
import io
import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from lahar.api.errors import InputError
from lahar.sim.inputs.files import MAX_PODS
from lahar.sim.inputs.traces.numbers import SECONDS_IN, Numbers

_DELIMITERS = ",;\t|"
_MOST_TITLE_LINES = 1000
_INVISIBLE = re.compile("\x1b\\[[0-9;]*m|[\0\u200b\u2060\ufeff]")
_HEADING = re.compile(r"(.*?)\s*(?:[(\[]([^)\]]*)[)\]])?", re.DOTALL)
_LONGEST_HEADING = 100
_TOTALS = re.compile(r"(grand |sub)?totals?|sum|summe|gesamt|итого|合计|总计|合計", re.IGNORECASE)


class Column(NamedTuple):
    place: int
    heading: str
    unit: str
    """As in `duration (min)` or `duration_min`; else ""."""


class Row(NamedTuple):
    line: int
    cells: dict[str, str]
    """By the name of each column that was found."""


@dataclass
class Table:
    line: int
    """The header's."""
    delimiter: str
    columns: dict[str, Column]
    unread: list[str]
    """The headings of the other columns."""
    rows: list[Row] = field(default_factory=list)

    def cells(self, *names: str) -> Iterator[str]:
        names = tuple(name for name in names if name in self.columns)
        return (row.cells[name] for row in self.rows for name in names)

    def numbers(self, *names: str) -> Numbers:
        """A reader for these columns. Where commas part the cells, they are no decimal mark."""
        return Numbers(self.cells(*names), point_is_usual=self.delimiter == ",")


def read_table(
    text: str,
    headings: Mapping[str, Sequence[str]],
    wanted: str,
    *,
    required: Collection[str] = (),
    free_text: Collection[str] | None = None,
) -> Table:
    """`headings` gives the spellings of each column's heading, best first. `wanted` describes them.

    `free_text` is for a program that parts its cells with `|` and quotes none. It names the
    columns in which a `|` may then be text.
    """
    lines = io.StringIO(text, newline="").readlines()
    first, delimiter = _find_header(lines, headings, wanted)
    raw = free_text is not None and delimiter == "|" and '"' not in lines[first]
    rows = csv.reader(
        (line.rstrip(" \r\n") + "\n" for line in lines[first:]),
        delimiter=delimiter,
        skipinitialspace=True,
        strict=True,
        quoting=csv.QUOTE_NONE if raw else csv.QUOTE_MINIMAL,
    )
    try:
        header = next(rows)
        columns = _columns(header, headings, required)
        read = {column.place for column in columns.values()}
        unread = [clean(cell) for place, cell in enumerate(header) if place not in read]
        table = Table(first + 1, delimiter, columns, list(filter(None, unread)))
        loose = [n for n, cell in enumerate(header) if raw and _key(cell) in (free_text or ())]
        needed = max(read, default=0) + 1
        for cells in rows:
            if _is_decoration(cells, header):
                continue
            if len(loose) == 1 and (surplus := len(cells) - len(header)) > 0:
                parts = slice(loose[0], loose[0] + surplus + 1)
                cells[parts] = ["|".join(cells[parts])]
            if len(cells) < needed or any(map(str.strip, cells[len(header) :])):
                raise InputError(f"it has {len(cells)} cells, and the header has {len(header)}")
            found = {name: clean(cells[column.place]) for name, column in table.columns.items()}
            table.rows.append(Row(first + rows.line_num, found))
    except (InputError, csv.Error) as error:
        raise InputError(f"line {first + rows.line_num}: {error}") from None
    if not table.rows:
        raise InputError("it has a header but no jobs")
    return table


def clean(cell: str) -> str:
    """Without what cannot be seen, and with full-width and composed characters in one form."""
    if not (cell.isascii() and cell.isprintable()):
        cell = unicodedata.normalize("NFKC", _INVISIBLE.sub("", cell))
    return cell.strip()


def refuse_totals(row: Row, name: str) -> None:
    if _TOTALS.fullmatch(row.cells[name].rstrip(":").replace("-", " ")):
        raise InputError(f"{row.cells[name]!r} looks like a row of totals, not a job; remove it")


def check_size(pods: int) -> None:
    if pods > MAX_PODS:
        raise InputError(f"it takes the trace past the limit of {MAX_PODS:,} pods")


def _find_header(
    lines: Sequence[str], headings: Mapping[str, Sequence[str]], wanted: str
) -> tuple[int, str]:
    """The line, and the delimiter, that give the most known headings."""
    known = {_key(each) for spellings in headings.values() for each in spellings}
    best, most = (0, ","), 1
    for number, line in enumerate(lines[:_MOST_TITLE_LINES]):
        for delimiter in _DELIMITERS:
            cells = line.split(delimiter, 1000)
            if (found := len({_split_unit(cell)[0] for cell in cells} & known)) > most:
                best, most = (number, delimiter), found
    if most > 1:
        return best
    for number, line in enumerate(lines[:_MOST_TITLE_LINES], 1):
        if len(known.intersection(map(_key, line.split(None, 1000)))) > 2:
            raise InputError(
                f"line {number}: the columns are parted by spaces, not by , ; | or tabs; {wanted}"
            )
    raise InputError(f"there is no header line; {wanted}")


def _columns(
    header: Sequence[str], headings: Mapping[str, Sequence[str]], required: Collection[str]
) -> dict[str, Column]:
    keys = [_split_unit(cell) for cell in header]
    columns: dict[str, Column] = {}
    for name, spellings in headings.items():
        for spelling in spellings:
            places = [place for place, (key, _) in enumerate(keys) if key == _key(spelling)]
            if len(places) > 1:
                raise InputError(f"the header needs exactly one column {spelling}")
            if places:
                columns[name] = Column(places[0], clean(header[places[0]]), keys[places[0]][1])
                break
        if name in required and name not in columns:
            raise InputError(f"the header needs exactly one column {name}")
    return columns


def _split_unit(heading: str) -> tuple[str, str]:
    match = _HEADING.fullmatch(clean(heading[:_LONGEST_HEADING]).strip('"').lower())
    assert match
    name, unit = match[1], (match[2] or "").strip().removeprefix("in ")
    *words, last = re.split(r"[\s_-]+", name)
    if words and not unit and (last in SECONDS_IN or re.fullmatch("[kmgt]i?b", last)):
        name, unit = "".join(words).removesuffix("in"), last
    return _key(name), unit


def _key(heading: str) -> str:
    return re.sub(r"[\W_]+", "", clean(heading[:_LONGEST_HEADING]).lower())


def _is_decoration(cells: Sequence[str], header: Sequence[str]) -> bool:
    """An empty row, a comment, a rule, a code fence, or the header again in joined files."""
    filled = [cell for cell in map(str.strip, cells) if cell]
    if all(not cell.strip("-=:+ ") for cell in filled):
        return True
    if len(filled) == 1:
        return filled[0].startswith(("#", "```"))
    return list(cells[1:]) == list(header[1:])
