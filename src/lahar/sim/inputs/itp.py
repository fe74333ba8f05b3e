"""Turns a trace of Microsoft's ITP clusters into manifests."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from lahar.api.errors import InputError, at
from lahar.api.meta import Manifest
from lahar.api.quantity import GPU
from lahar.api.templates import MAX_REPLICAS
from lahar.sim.inputs.traces.nodes import NODE_GPUS, Pool, node_size, nodes, packing_config
from lahar.sim.inputs.traces.numbers import Numbers, seconds_in
from lahar.sim.inputs.traces.replay import JobRecord, ascii_name, config_map, workload
from lahar.sim.inputs.traces.table import Row, Table, read_table, refuse_totals
from lahar.sim.inputs.traces.trace import gang

COLUMNS = ("job_id", "submission_time", "duration", "num_gpu")
CONFIG = packing_config()


class TraceJob(NamedTuple):
    name: str
    submitted: float
    duration: float
    gpus: int


def parse_trace(text: str) -> list[TraceJob]:
    wanted = f"it needs the columns {', '.join(COLUMNS)}"
    table = read_table(text, {name: (name,) for name in COLUMNS}, wanted, required=COLUMNS)
    numbers = table.numbers(*COLUMNS[1:])
    jobs: dict[str, TraceJob] = {}
    for row in table.rows:
        with at(f"line {row.line}"):
            job = _job(row, table, numbers)
            if jobs.setdefault(job.name, job) is not job:
                raise InputError(f"job_id: {job.name[:60]} is given twice")
    return list(jobs.values())


def manifests(jobs: list[TraceJob], count: int, limit_factor: float | None) -> Iterator[Manifest]:
    """Each job declares its duration times `limit_factor` as its time limit, or none."""
    records = [
        JobRecord(
            job.name,
            job.submitted,
            gang({GPU: job.gpus}, math.ceil(job.gpus / NODE_GPUS), job.duration),
            limit=None if limit_factor is None else job.duration * limit_factor,
        )
        for job in jobs
    ]
    yield config_map(CONFIG)
    yield from nodes([Pool(count)], node_size(records, {}))
    yield from workload(records)


def _job(row: Row, table: Table, numbers: Numbers) -> TraceJob:
    name = row.cells["job_id"]
    with at("job_id"):
        refuse_totals(row, "job_id")
        if not ascii_name(name):
            raise InputError("it needs at least one letter or digit")
    times = []
    for column in ("submission_time", "duration"):
        with at(column):
            times.append(
                numbers.duration(row.cells[column], seconds_in(table.columns[column].unit))
            )
    with at("num_gpu"):
        gpus = numbers.count(row.cells["num_gpu"], 1, MAX_REPLICAS * NODE_GPUS)
        if gpus > NODE_GPUS and gpus % NODE_GPUS:
            raise InputError(f"{gpus} does not fill whole nodes of {NODE_GPUS} GPUs")
    return TraceJob(ascii_name(name) if name.isascii() else name, times[0], times[1], gpus)
