"""Reads what Slurm's `sacct -P` prints."""

import math
import re
from typing import NamedTuple

from lahar.api.errors import InputError, at
from lahar.api.quantity import CPU, GPU, MEMORY, Resources
from lahar.api.templates import MAX_REPLICAS
from lahar.sim.inputs.recorded import RecordedOutcome
from lahar.sim.inputs.traces.dates import DateOptions, Dates
from lahar.sim.inputs.traces.numbers import is_number
from lahar.sim.inputs.traces.replay import JobRecord
from lahar.sim.inputs.traces.table import Row, Table, check_size, read_table, refuse_totals
from lahar.sim.inputs.traces.trace import Models, Times, Trace, gang, outcome_of, queue_name

_WANTED = (
    "make the file with: sacct -a -P -S START -o JobID,JobName,User,Partition,Submit,Eligible,"
    "Start,End,Elapsed,Timelimit,State,AllocTRES,ReqTRES"
)
_FIELDS = """JobName Cluster Partition Account QOS Priority State Submit Eligible Start End Elapsed
    ElapsedRaw Timelimit TimelimitRaw AllocTRES ReqTRES AllocGRES ReqGRES ReqCPUS ReqMem"""
_HEADINGS = {name: [name] for name in _FIELDS.split()} | {
    "JobID": ["JobID", "JobIDRaw"],
    "User": ["User", "UID"],
    "NNodes": ["NNodes", "AllocNodes", "ReqNodes"],
    "NCPUS": ["NCPUS", "AllocCPUS"],
}
_FREE_TEXT = "jobname comment admincomment systemcomment constraints submitline workdir extra"
_NOT_YET = ("", "unknown", "none", "n/a")
_NO_LIMIT = ("", "unlimited", "partition_limit", "invalid", "infinite", "none")
_JOB_ID = re.compile(r"\d+(?:\+\d+|_\d+|_\[[^\]]*\]?)?(?P<step>\.[\w+.-]+)?", re.ASCII)
_RANGE = re.compile(r"(\d{1,9})(?:-(\d{1,9})(?::([1-9]\d{0,8}))?)?", re.ASCII)
_SIZE = re.compile(r"(\d{1,18}(?:\.\d{1,9})?)([KMGTP]?)([nc]?)", re.ASCII | re.IGNORECASE)
_GPUS = "gres/gpu"
_GRES = re.compile(r"gpu(:(?!\d+(?:\(|$))[^:(]+)?(?::(\d{1,9}))?(?:\(|$)", re.ASCII)
_EARLIEST_STAMP = 1e8


class _Shape(NamedTuple):
    nodes: int
    totals: Resources
    model: str


def read_sacct(text: str, queue_by: str | None, dates: DateOptions) -> Trace:
    """`queue_by` is Partition, Account or QOS; without it, the first of those that is there."""
    table = read_table(text, _HEADINGS, _WANTED, free_text=_FREE_TEXT.split())
    has = table.columns.keys()
    needs = [
        ("JobID",),
        ("Submit",),
        ("Elapsed", "ElapsedRaw", *["End"] * ("Start" in has)),
        ("AllocTRES", "ReqTRES", "NCPUS", "ReqCPUS", "AllocGRES", "ReqGRES"),
        *[(queue_by,)] * bool(queue_by),
    ]
    if missing := [str(names[0]) for names in needs if has.isdisjoint(names)]:
        raise InputError(f"the header has no {' and no '.join(missing)}; {_WANTED}")
    queue_by = queue_by or next((n for n in ("Partition", "Account", "QOS") if n in has), "")
    return _Reader(table, queue_by, dates).read()


class _Reader:
    def __init__(self, table: Table, queue_by: str, dates: DateOptions) -> None:
        self._table, self._queue_by = table, queue_by
        self._trace, self._models = Trace(), Models()
        self._dates = Dates(table.cells("Submit", "Eligible", "Start", "End"), dates)
        self._numbers = table.numbers("ElapsedRaw", "TimelimitRaw", "Priority", "NCPUS", "NNodes")
        self._latest = -math.inf

    def read(self) -> Trace:
        for row in self._allocations():
            with at(f"line {row.line}"):
                self._add(row)
        for job in self._trace.jobs:
            if job.deleted == math.inf:
                job.deleted = self._latest
        if self._table.columns.keys().isdisjoint(("AllocTRES", "ReqTRES", "AllocGRES", "ReqGRES")):
            self._trace.notes.append("there is no column AllocTRES, so no job asks for GPUs")
        if "Start" not in self._table.columns:
            self._trace.notes.append("there is no column Start, so real waits are not shown")
        return self._trace.finish(from_first=True)

    def _allocations(self) -> list[Row]:
        """Each job's row, without its steps. A job that is requeued has a new Submit, and a row."""
        rows: dict[tuple[str, str, str], Row] = {}
        seen = set()
        for row in self._table.rows:
            cells = row.cells
            with at(f"line {row.line}: JobID"):
                refuse_totals(row, "JobID")
                match = _JOB_ID.fullmatch(cells["JobID"])
                if match is None:
                    raise InputError(f"{cells['JobID'][:40]!r} is not such as 123 or 123_4")
            job = cells["JobID"].removesuffix(match["step"] or "")
            # A spreadsheet saves the step 123.0 as 123. Only a job has a partition or a limit.
            own = [cells[name] for name in ("User", "Partition", "Timelimit") if name in cells]
            if match["step"] or (job in seen and own and not any(own)):
                if job not in seen:
                    self._trace.note(row.line, "are steps with no job before them: left out")
                continue
            seen.add(job)
            key = cells.get("Cluster", ""), job, cells["Submit"]
            if key in rows:
                self._trace.note(row.line, "repeat a job: the last of each is used")
            rows[key] = row
        return list(rows.values())

    def _add(self, row: Row) -> None:
        cells, trace = row.cells, self._trace
        times, outcome = self._times(cells)
        if times is None:
            trace.note(row.line, "were never eligible to start, or ran elsewhere: left out")
            return
        shape = self._shape(cells)
        ids = _array_ids(cells["JobID"])
        if not shape.totals:
            trace.note(row.line, "state no resources, which ReqTRES would give: left out")
            return
        if ids is None:
            trace.note(row.line, "are arrays that never ran, throttled or cut short: left out")
            return
        limit = self._limit(cells)
        if times.duration is not None and limit is not None:
            limit = max(limit, times.duration)  # Slurm takes a moment to stop a job
        with at("Priority"):
            priority = self._numbers.whole(cells["Priority"]) if cells.get("Priority") else None
        # A job that never ran is taken to run for its limit, unless it is deleted first.
        duration = limit if times.duration is None else times.duration
        for job_id in ids:
            job = JobRecord(
                f"{cells.get('JobName', '')[:150] or 'job'}-{job_id}",
                times.submitted,
                gang(shape.totals, shape.nodes, duration, shape.model),
                # A job that has not started lists all the partitions that it could use.
                queue=queue_name(cells.get(self._queue_by, "").partition(",")[0]),
                user=cells.get("User", ""),
                priority=priority,
                limit=limit,
            )
            trace.set_times(job, times, outcome, row.line, known="Start" in cells)
            trace.add(job)

    def _times(self, cells: dict[str, str]) -> tuple[Times | None, RecordedOutcome]:
        """None for a job that Slurm would not have started, whatever was free."""
        submitted, eligible, started, ended = (
            self._moment(cells, name) for name in ("Submit", "Eligible", "Start", "End")
        )
        if submitted is None:
            raise InputError("Submit: is not known")
        duration = self._elapsed(cells, started, ended)
        with at("State"):
            outcome = outcome_of(cells["State"]) if "State" in cells else None
        ran_until = _or(started, submitted) + (duration or 0)
        self._latest = max(self._latest, submitted, _or(ended, ran_until))
        # Dependencies and holds are not replayed, so a job arrives when they let it go.
        ready = max(submitted, _or(eligible, submitted))
        # Older versions give a job that is cancelled in line its End as its Start.
        no_room = not cells["AllocTRES"] if "AllocTRES" in cells else outcome == "cancelled"
        unstarted = outcome == "waiting" or ("Start" in cells and started is None)
        if not (unstarted or (no_room and not duration)):
            if duration is None and (started is None or outcome not in (None, "running")):
                raise InputError("neither Elapsed nor End says how long the job ran")
            ready = max(min(ready, _or(started, ready)), submitted)
            outcome = outcome or ("running" if "End" in cells and ended is None else "completed")
            return Times(ready, started, math.inf, duration), outcome
        if outcome == "waiting" or (outcome is None and started is None and ended is None):
            outcome, ended = "waiting", math.inf
        else:
            outcome, ended = "cancelled", started if ended is None else ended
        held = "Eligible" in cells and eligible is None
        if held or ended is None or ready > ended or cells.get("State", "").upper() == "REVOKED":
            return None, outcome
        return Times(ready, None, ended, None), outcome

    def _moment(self, cells: dict[str, str], name: str) -> float | None:
        cell = cells.get(name, "")
        if cell.lower() in _NOT_YET:
            return None
        with at(name):
            if not is_number(cell):
                return self._dates.moment(cell)
            # SLURM_TIME_FORMAT=%s gives Unix seconds.
            if not _EARLIEST_STAMP < (stamp := self._numbers.number(cell)) < 100 * _EARLIEST_STAMP:
                raise InputError(f"{cell!r} is not a date; in a spreadsheet, format it as one")
            return stamp

    def _elapsed(
        self, cells: dict[str, str], started: float | None, ended: float | None
    ) -> float | None:
        for name, unit in (("ElapsedRaw", 1), ("Elapsed", None)):
            if cells.get(name):
                with at(name):
                    return self._numbers.duration(cells[name], unit)
        if started is None or ended is None:
            return None
        if ended < started:
            raise InputError("End is before Start")
        return ended - started

    def _limit(self, cells: dict[str, str]) -> float | None:
        for name, unit in (("TimelimitRaw", 60), ("Timelimit", None)):
            if cells.get(name, "").lower() not in _NO_LIMIT:
                with at(name):
                    return self._numbers.duration(cells[name], unit) or None
        return None

    def _shape(self, cells: dict[str, str]) -> _Shape:
        """What the job was given, or else what it asked for."""
        source = "AllocTRES" if cells.get("AllocTRES") else "ReqTRES"
        with at(source):
            tres = _tres(cells.get(source, ""))
        for name, columns in (("node", ("NNodes",)), ("cpu", ("NCPUS", "ReqCPUS"))):
            for column in columns:
                if not tres.get(name) and cells.get(column):
                    with at(column):
                        tres[name] = self._count(cells[column].partition("-")[0])
        nodes = tres.get("node") or 1
        if nodes > MAX_REPLICAS:
            raise InputError(f"{nodes:,} nodes are over the limit of {MAX_REPLICAS:,}")
        if not any(name.partition(":")[0] == _GPUS for name in tres):
            allocated = cells.get("AllocGRES")
            tres |= _gres(allocated or cells.get("ReqGRES", ""), 1 if allocated else nodes)
        if "mem" not in tres and (size := _SIZE.fullmatch(cells.get("ReqMem", ""))):
            times = {"n": nodes, "c": tres.get("cpu", 1)}.get(size[3].lower(), 1)
            tres["mem"] = _amount(size[0], "M") * times
        typed = {key.partition(":")[2]: n for key, n in tres.items() if key.startswith(f"{_GPUS}:")}
        totals = {
            GPU: tres.get(_GPUS, sum(typed.values())),
            CPU: 1000 * tres.get("cpu", 0),
            MEMORY: tres.get("mem", 0),
        }
        model = self._models.label(*typed) if len(typed) == 1 and totals[GPU] else ""
        return _Shape(nodes, {name: n for name, n in totals.items() if n}, model)

    def _count(self, cell: str) -> int:
        return self._numbers.count(cell, 0, 10**9) if is_number(cell) else _amount(cell)


def _tres(text: str) -> dict[str, int]:
    """The amounts in a string such as `cpu=8,gres/gpu:a100=2,gres/gpu=2,mem=64G,node=1`."""
    amounts = {}
    for item in filter(None, map(str.strip, text.split(","))):
        name, equals, amount = item.partition("=")
        if not equals or not name[:1].isalpha():
            raise InputError(f"{item[:40]!r} is not such as cpu=8 or gres/gpu=2")
        if (name := name.lower()) in ("cpu", "mem", "node") or name.partition(":")[0] == _GPUS:
            amounts[name] = _amount(amount, "M" if name == "mem" else "")
    return amounts


def _gres(text: str, times: int) -> dict[str, int]:
    """The GPUs in a string such as `gpu:a100:2`, which Slurm printed before version 20.11."""
    amounts = {}
    for item in text.lower().split(","):
        if match := _GRES.match(item):
            amounts[_GPUS + (match[1] or "")] = int(match[2] or 1) * times
    return amounts


def _amount(text: str, unit: str = "") -> int:
    size = _SIZE.fullmatch(text)
    if size is None:
        raise InputError(f"{text[:40]!r} is not an amount such as 8 or 62.50G")
    scale: int = 1024 ** " KMGTP".index((size[2] or unit or " ").upper())
    return round(float(size[1]) * scale)


def _array_ids(job_id: str) -> list[str] | None:
    """Tasks that never started share a row, as in `12_[3-5,9]`. None if they cannot be replayed."""
    array, bracket, tasks = job_id.partition("_[")
    if not bracket:
        return [job_id]
    ids: list[str] = []
    for part in tasks.removesuffix("]").split(","):
        match = _RANGE.fullmatch(part)
        if match is None or not tasks.endswith("]"):
            return None
        indexes = range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1))
        check_size(len(ids) + len(indexes))
        ids += (f"{array}_{index}" for index in indexes)
    return ids


def _or(value: float | None, otherwise: float) -> float:
    return otherwise if value is None else value
