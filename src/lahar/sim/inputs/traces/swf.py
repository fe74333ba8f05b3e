"""Reads the Standard Workload Format of the Parallel Workloads Archive."""

import io
import re
from typing import NamedTuple

from lahar.api.errors import InputError, at
from lahar.api.quantity import CPU
from lahar.sim.inputs.recorded import RecordedOutcome
from lahar.sim.inputs.traces.numbers import MAX_SECONDS, Numbers, is_number
from lahar.sim.inputs.traces.replay import JobRecord, TaskRecord
from lahar.sim.inputs.traces.table import clean
from lahar.sim.inputs.traces.trace import Times, Trace

_FIELDS = 18
_UNKNOWN = -1
_PARTS = (2, 3, 4)
"""The statuses of the parts of a job that was swapped out. The last says that it failed."""
_OUTCOMES: dict[float, RecordedOutcome] = {0: "failed", 4: "failed", 5: "cancelled"}
_MOST_PROCESSORS = 10**8
_SIZE = re.compile(r"""[";#\s]*Max(Procs|Nodes):\s*(\d{1,8})\b""", re.IGNORECASE | re.ASCII)


class _Line(NamedTuple):
    """The fields that are read."""

    job: float
    submitted: float
    wait: float
    duration: float
    given: float
    asked: float
    limit: float
    status: float
    user: float
    queue: float


_PLACES = (1, 2, 3, 4, 5, 8, 9, 11, 12, 15)


class Log(NamedTuple):
    trace: Trace
    processors: int | None
    """The machine's, if the header says."""


def read_swf(text: str) -> Log:
    """A job is one pod, and a user a namespace."""
    rows, sizes = _rows(text)
    dotted = (cell for _, cells in rows for cell in cells if not cell.lstrip("-").isdecimal())
    numbers = Numbers(dotted, point_is_usual=False)
    lines_of: dict[float, list[tuple[int, _Line]]] = {}
    for number, cells in rows:
        with at(f"line {number}"):
            line = _parse(cells, numbers)
        lines_of.setdefault(line.job, []).append((number, line))
    trace = Trace()
    for lines in lines_of.values():
        number, line = _whole_job(lines)
        with at(f"line {number}"):
            _add(trace, line, number)
    return Log(trace.finish(from_first=False), sizes.get("procs") or sizes.get("nodes"))


def _rows(text: str) -> tuple[list[tuple[int, list[str]]], dict[str, int]]:
    """The fields of each job's line that are read, and the sizes that the comments give."""
    rows: list[tuple[int, list[str]]] = []
    sizes = {}
    for number, raw in enumerate(io.StringIO(text, newline=None), 1):
        line = raw.strip()
        if not line.isascii() or not line.isprintable():
            line = "\t".join(map(clean, line.split("\t"))).replace("\N{MINUS SIGN}", "-")
        if size := _SIZE.match(line):
            sizes[size[1].lower()] = int(size[2])
        if not line.strip(',|" \t') or line.lstrip('"').startswith((";", "#", "```")):
            continue
        cells = _cells(line)
        numeric = sum(is_number(cell.lstrip("-")) for cell in cells[:_FIELDS]) if not rows else 0
        if not rows and numeric < _FIELDS // 3 and numeric < len(cells):
            continue  # a title, or the names of the fields
        if len(cells) != _FIELDS:
            raise InputError(f"line {number}: it has {len(cells)} fields, and the format {_FIELDS}")
        rows.append((number, [cells[place - 1] for place in _PLACES]))
    if not rows:
        raise InputError(f"there is no job's line, of {_FIELDS} numbers")
    return rows, sizes


def _cells(line: str) -> list[str]:
    line = line.replace('"', "")
    for delimiter in ";|\t,":
        if line.count(delimiter) >= _FIELDS - 1:
            cells = [cell.strip() for cell in line.strip(f"{delimiter} ").split(delimiter)]
            if delimiter != "\t" or len(cells) == _FIELDS:
                return cells
    return line.partition(";")[0].rstrip(",").split()


def _parse(cells: list[str], numbers: Numbers) -> _Line:
    values = []
    for place, cell in zip(_PLACES, cells, strict=True):
        with at(f"field {place}"):
            negative = cell.startswith("-") and numbers.number(cell[1:])
            values.append(_UNKNOWN if negative else numbers.number(cell.removeprefix("-")))
            if values[-1] > MAX_SECONDS:
                raise InputError(f"{cell} is above the limit of {MAX_SECONDS:,.0f}")
    line = _Line(*values)
    if line.job == _UNKNOWN or line.status not in range(-1, 6):
        raise InputError("field 1 must be a job's number, and field 11 a status from -1 to 5")
    if max(line.given, line.asked) > _MOST_PROCESSORS or line.given % 1 or line.asked % 1:
        raise InputError(f"fields 5 and 8 must be counts of up to {_MOST_PROCESSORS:,} processors")
    return line


def _whole_job(lines: list[tuple[int, _Line]]) -> tuple[int, _Line]:
    """A job that ran in parts has a line for each, and may have one for all."""
    wholes = [(number, line) for number, line in lines if line.status not in _PARTS]
    if len(wholes) > 1:
        raise InputError(f"line {wholes[1][0]}: job {wholes[1][1].job:.0f} is given twice")
    if wholes:
        return wholes[0]
    number, first = lines[0]
    duration = sum(max(line.duration, 0) for _, line in lines)
    return number, first._replace(duration=duration, status=lines[-1][1].status)


def _add(trace: Trace, line: _Line, number: int) -> None:
    processors = line.asked if line.asked > 0 else line.given
    outcome = _OUTCOMES.get(line.status, "completed")
    waited = None if line.wait == _UNKNOWN else line.submitted + line.wait
    if outcome == "cancelled" and line.duration <= 0 and min(line.duration, line.given - 1) < 0:
        times = Times(line.submitted, None, waited, None)
    else:
        times = Times(line.submitted, waited, None, line.duration)
    if processors <= 0 or _UNKNOWN in (line.submitted, times.duration):
        trace.note(number, "give no submit time, run time or processors: left out")
        return
    if times.duration is None and times.ended is None:
        trace.note(number, "were cancelled before they ran, at no known time: left out")
        return
    limit = max(line.limit, line.duration) if line.limit > 0 else None
    duration = limit if times.duration is None else times.duration
    job = JobRecord(
        f"j{line.job:.0f}",
        line.submitted,
        [TaskRecord(1, {CPU: 1000 * int(processors)}, duration)],
        namespace="" if line.user == _UNKNOWN else f"user-{line.user:.0f}",
        queue="" if line.queue == _UNKNOWN else f"queue-{line.queue:.0f}",
        limit=limit,
    )
    trace.set_times(job, times, outcome, number, known=waited is not None)
    trace.add(job)
