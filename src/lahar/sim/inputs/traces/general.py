"""Reads a table of jobs that any system may have written."""

import re

from lahar.api.errors import InputError, at
from lahar.api.quantity import CPU, GPU, MEMORY
from lahar.api.templates import MAX_REPLICAS
from lahar.sim.inputs.recorded import RecordedOutcome
from lahar.sim.inputs.traces.dates import DateOptions, Dates
from lahar.sim.inputs.traces.numbers import is_number, seconds_in
from lahar.sim.inputs.traces.replay import JobRecord
from lahar.sim.inputs.traces.table import Row, Table, read_table, refuse_totals
from lahar.sim.inputs.traces.trace import Models, Times, Trace, gang, outcome_of, queue_name

_HEADINGS = {
    name: (name, *others.split())
    for name, others in {
        "job_id": "job id job_name name",
        "submission_time": "submit_time submitted submit submitted_at submission arrival_time",
        "duration": "run_time elapsed",
        "num_gpu": "num_gpus gpus gpu_count gpu_num ngpus gpu",
        "queue": "queue_name partition",
        "user": "user_name user_id owner",
        # Beside one of the first two, `model` is likelier to be the neural network's.
        "gpu_model": "gpu_type model",
        "priority": "",
        "limit": "time_limit",
        "num_cpu": "num_cpus cpus cpu_count cpu_num ncpus cpu",
        "memory": "mem",
        "nodes": "num_nodes node_num nnodes",
        "start_time": "started start started_at",
        "end_time": "ended end ended_at finish_time finished finished_at",
        "wait": "wait_time",
        "state": "status outcome",
    }.items()
}

_WANTED = "it needs the columns job_id, submission_time, duration and num_gpu"
_MOMENTS = ("submission_time", "start_time", "end_time")
_FROM_THE_START = "seconds from the start"
_BLANK = ("", "-", "none", "null", "n/a", "na", "nan", "nat", "unknown")
_NO_LIMIT = (*_BLANK, "unlimited", "infinite", "infinity", "inf")
_PRIORITIES = {"low": -1, "normal": 0, "medium": 0, "default": 0, "high": 1, "urgent": 2}
_LARGEST_AMOUNT = 10**10
_MEMORY = re.compile(r"(.*?) ?(?:([kmgt])i?b?)?", re.DOTALL)
_TIME_SINCE_START = re.compile(
    r"(\d+(-| days?,? ))?\d+:\d\d:[\d.]+|([\d.,]+ ?(m?s|[mhd]|sec|min) ?)+"
)
_DATE_IN_DIGITS = re.compile(r"20\d\d[01]\d[0-3]\d(\d{4}|\d{6})?")
_UNIX_SECONDS, _UNIX_MILLISECONDS = 3e8, 1e11
"""A number of seconds above one of these is taken for such a timestamp."""
_SPREADSHEET_DAYS = 40_000, 55_000
"""The years 2009 to 2050, as a spreadsheet numbers days."""


def read_csv(text: str, node_gpus: int, dates: DateOptions) -> Trace:
    """A job that names no number of nodes takes as few of `node_gpus` GPUs as it can."""
    table = read_table(text, _HEADINGS, _WANTED)
    has = set(table.columns)
    has |= {"duration"} if {"start_time", "end_time"} <= has else set()
    has |= {"num_gpu"} if "num_cpu" in has else set()
    if missing := [name for name in list(_HEADINGS)[:4] if name not in has]:
        raise InputError(f"line {table.line}: the header has no column {', '.join(missing)}")
    return _Reader(table, node_gpus, dates).read()


class _Reader:
    def __init__(self, table: Table, node_gpus: int, dates: DateOptions) -> None:
        self._table, self._node_gpus = table, node_gpus
        self._trace, self._models = Trace(), Models()
        numeric = (*_MOMENTS, "duration", "limit", "wait", "num_gpu", "num_cpu", "memory")
        self._numbers = table.numbers(*numeric)
        self._gives_starts = not table.columns.keys().isdisjoint(("start_time", "wait"))
        self._dates = Dates(table.cells(*_MOMENTS), dates)
        self._clock = ""
        """What the first time in the file counts from."""

    def read(self) -> Trace:
        table, trace = self._table, self._trace
        self._refuse_dates_as_numbers()
        seen = set()
        for row in table.rows:
            with at(f"line {row.line}"):
                refuse_totals(row, "job_id")
                # Jobs of one sweep may share a name and a time, but not an id.
                key = row.cells["job_id"], row.cells["submission_time"]
                if key in seen and "name" not in table.columns["job_id"].heading.lower():
                    raise InputError(f"job_id: {key[0][:60]} is given twice")
                seen.add(key)
                self._add(row)
        if table.unread:
            trace.notes.append(f"these columns are not read: {', '.join(table.unread[:20])[:400]}")
        return trace.finish(from_first=self._clock != _FROM_THE_START)

    def _refuse_dates_as_numbers(self) -> None:
        """These would pass for seconds, and put the jobs at the wrong times."""
        cells = list(self._table.cells("submission_time"))
        column = self._table.columns["submission_time"]
        if all(re.fullmatch(r"\d([.,]\d{1,5})?E\+1\d", cell) for cell in cells):
            raise InputError(
                f"{column.heading}: {cells[0]} has lost its last digits; "
                "in the spreadsheet, format the column as a number"
            )
        if not column.unit and all(map(_DATE_IN_DIGITS.fullmatch, cells)):
            raise InputError(
                f"{column.heading}: {cells[0]} may be seconds or a date; "
                f"name the column '{column.heading} (s)', or write dates as 2024-03-25 14:30"
            )
        low, high = _SPREADSHEET_DAYS
        wholes = (re.fullmatch(r"(\d\d)[., ]?(\d{3})(?:[.,]\d*)?", cell) for cell in cells)
        if not column.unit and all(n and low < int(n[1] + n[2]) < high for n in wholes):
            doubt = (
                f"{column.heading}: {cells[0]} may be seconds or a spreadsheet's date; "
                f"name the column '{column.heading} (s)' or '{column.heading} (d)'"
            )
            if not all(map(str.isdecimal, cells)):
                raise InputError(doubt)
            self._trace.notes.append(f"{doubt}. It is read as seconds")

    def _add(self, row: Row) -> None:
        cells, trace = row.cells, self._trace
        if not cells["job_id"]:
            raise InputError("job_id: is empty")
        times, outcome = self._times(row)
        limit = None
        if cells.get("limit", "").lower() not in _NO_LIMIT:
            limit = self._duration(cells, "limit") or None
        if times.duration is None and times.ended is None:
            trace.note(row.line, "have neither a duration nor an end: left out")
            return
        if limit and (times.duration or 0) > limit:
            trace.note(row.line, "ran for longer than their limit; are both in the right unit?")
        gpus = self._count(cells, "num_gpu", MAX_REPLICAS * self._node_gpus)
        with at("num_cpu"):
            cpus = self._amount(cells["num_cpu"]) if cells.get("num_cpu") else 0
        nodes = self._count(cells, "nodes", MAX_REPLICAS) or -(-gpus // self._node_gpus) or 1
        # A pod that asks for nothing would never wait.
        totals = {GPU: gpus, CPU: round(1000 * cpus) or 1000 * nodes * (not gpus)}
        totals[MEMORY] = self._memory(cells)
        duration = limit if times.duration is None else times.duration
        model = cells.get("gpu_model", "") if gpus else ""
        if re.search("[|,;]", model):
            raise InputError(f"model: {model[:40]!r} is a list, and a job can have only one")
        job = JobRecord(
            cells["job_id"],
            times.submitted,
            gang(totals, nodes, duration, self._models.label(model)),
            queue=queue_name(cells.get("queue", "")),
            user=cells.get("user", ""),
            priority=self._priority(cells.get("priority", "")),
            limit=limit,
        )
        known = self._gives_starts and (times.started is not None or times.duration is None)
        trace.set_times(job, times, outcome, row.line, known=known)
        trace.add(job)

    def _times(self, row: Row) -> tuple[Times, RecordedOutcome]:
        cells = row.cells
        submitted, started, ended = (self._moment(cells, name) for name in _MOMENTS)
        if submitted is None:
            raise InputError("submission_time: is empty")
        if started is None and cells.get("wait", "").lower() not in _BLANK:
            started = submitted + self._duration(cells, "wait")
        with at("state"):
            outcome = outcome_of(cells["state"]) if cells.get("state") else None
        duration = None
        if cells.get("duration", "").lower() not in _BLANK:
            duration = self._duration(cells, "duration")
        elif started is not None and ended is not None and (duration := ended - started) < 0:
            raise InputError("end_time is before start_time")
        unstarted = self._gives_starts or outcome in ("waiting", "cancelled")
        if unstarted and started is None and not duration:
            return Times(submitted, None, ended, None), "cancelled"
        if duration is None and outcome != "running" and "end_time" not in cells:
            raise InputError(f"duration: {cells['duration'][:40]!r} is not a time")
        return Times(submitted, started, None, duration), outcome or "completed"

    def _moment(self, cells: dict[str, str], name: str) -> float | None:
        cell = cells.get(name, "")
        if cell.lower() in _BLANK:
            return None
        unit = self._table.columns[name].unit
        with at(name):
            if is_number(cell):
                moment = self._numbers.number(cell) * (seconds_in(unit) or 1)
                while moment > _UNIX_MILLISECONDS:
                    moment /= 1000
                clock = "a date" if moment > _UNIX_SECONDS else _FROM_THE_START
                if clock == _FROM_THE_START and seconds_in(unit) is None:
                    raise InputError(f"the unit {unit!r} is not one of ms, s, min, h and d")
            elif _TIME_SINCE_START.fullmatch(cell[:40]):
                moment, clock = self._numbers.duration(cell), _FROM_THE_START
            else:
                moment, clock = self._dates.moment(cell), "a date"
            self._clock = self._clock or clock
            if clock != self._clock:
                raise InputError(f"{cell[:40]!r} is {clock}, but the first time is {self._clock}")
        return moment

    def _duration(self, cells: dict[str, str], name: str) -> float:
        with at(name):
            return self._numbers.duration(cells[name], seconds_in(self._table.columns[name].unit))

    def _count(self, cells: dict[str, str], name: str, most: int) -> int:
        if name not in cells or (not cells[name] and (name == "nodes" or cells.get("num_cpu"))):
            return 0
        with at(name):
            return self._numbers.count(re.sub("(?i) ?(gpu|node)s?$", "", cells[name]), 0, most)

    def _memory(self, cells: dict[str, str]) -> int:
        if cells.get("memory", "").lower() in (*_BLANK, "0"):
            return 0
        match = _MEMORY.fullmatch(cells["memory"][:60].lower())
        assert match
        unit = match[2] or self._table.columns["memory"].unit[:1]
        with at("memory"):
            if unit not in ("k", "m", "g", "t"):
                raise InputError(f"{match[0]!r} has no unit; name the column 'memory (GB)', say")
            scale: int = 1024 ** " kmgt".index(unit)
            return round(self._amount(match[1]) * scale)

    def _amount(self, cell: str) -> float:
        if (amount := self._numbers.number(cell)) > _LARGEST_AMOUNT:
            raise InputError(f"{cell} is above the limit of {_LARGEST_AMOUNT:,}")
        return amount

    def _priority(self, cell: str) -> int | None:
        word = cell.lower().rstrip(".")
        if word in _BLANK or word in _PRIORITIES:
            return _PRIORITIES.get(word)
        try:
            return self._numbers.whole(cell)
        except InputError as error:
            raise InputError(f"priority: {error}, or one of {', '.join(_PRIORITIES)}") from None
