"""Turns a trace of Microsoft's ITP clusters into manifests."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from lahar.api.errors import InputError, at
from lahar.api.keys import TIME_LIMIT
from lahar.api.meta import Manifest
from lahar.api.quantity import GPU
from lahar.api.templates import MAX_REPLICAS
from lahar.sim.inputs.script import RUN_FOR, SUBMIT_AT

NODE_GPUS = 8
COLUMNS = ("job_id", "submission_time", "duration", "num_gpu")

# One queue in order of arrival, and each pod on the fullest node that has room.
CONFIG = f"""\
actions: enqueue, allocate
tiers:
- plugins:
  - name: priority
  - name: gang
- plugins:
  - name: predicates
  - name: binpack
    arguments:
      binpack.cpu: 0
      binpack.memory: 0
      binpack.resources: {GPU}
"""

_MAX_NUMBER = 3e9
_NUMBER = re.compile(r"\d{1,15}(\.\d{0,15})?([eE][+-]?\d{1,2})?", re.ASCII)
_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.\d{3}")


class TraceJob(NamedTuple):
    name: str
    submitted: float
    duration: float
    gpus: int


def parse_trace(text: str) -> list[TraceJob]:
    """Columns are found by name, and the delimiter from the header line."""
    lines = io.StringIO(text, newline="").readlines()
    first = next((n for n, line in enumerate(lines) if "num_gpu" in _column(line)), None)
    if first is None:
        raise InputError(f"there is no header line with the columns {', '.join(COLUMNS)}")
    delimiter = max(",;\t|", key=lines[first].count)
    rows = csv.reader(lines[first:], delimiter=delimiter, skipinitialspace=True, strict=True)
    jobs: dict[str, TraceJob] = {}
    try:
        header = [_column(cell) for cell in next(rows)]
        for column in COLUMNS:
            if header.count(column) != 1:
                raise InputError(f"the header needs exactly one column {column}")
        places = [header.index(column) for column in COLUMNS]
        for row in rows:
            if not any(cell.strip() for cell in row):
                continue
            if len(row) <= max(places) or any(cell.strip() for cell in row[len(header) :]):
                raise InputError(f"it has {len(row)} cells, and the header has {len(header)}")
            job = _job([row[place].strip() for place in places], delimiter)
            if jobs.setdefault(job.name, job) is not job:
                raise InputError(f"job_id: {job.name} is given twice")
    except (InputError, csv.Error) as error:
        raise InputError(f"line {first + rows.line_num}: {error}") from None
    if not jobs:
        raise InputError("it has a header but no jobs")
    return list(jobs.values())


def manifests(jobs: list[TraceJob], nodes: int, limit_factor: float | None) -> Iterator[Manifest]:
    """Each job declares its duration times `limit_factor` as its time limit, or none."""
    yield {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "volcano-scheduler-configmap", "namespace": "volcano-system"},
        "data": {"volcano-scheduler.conf": CONFIG},
    }
    for index in range(nodes):
        name = f"node-{index:0{len(str(nodes - 1))}}"
        size = {"cpu": "96", "memory": "1Ti", "pods": "110", GPU: str(NODE_GPUS)}
        yield {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}},
            "status": {"allocatable": size},
        }
    for job in jobs:
        yield _manifest(job, limit_factor)


def _manifest(job: TraceJob, limit_factor: float | None) -> Manifest:
    pods = math.ceil(job.gpus / NODE_GPUS)
    annotations = {SUBMIT_AT: _duration(job.submitted)}
    if limit_factor is not None:
        annotations[TIME_LIMIT] = _duration(job.duration * limit_factor)
    limits = {GPU: str(min(job.gpus, NODE_GPUS))}
    template = {
        "metadata": {"annotations": {RUN_FOR: _duration(job.duration)}},
        "spec": {
            "restartPolicy": "Never",
            "containers": [{"name": "main", "image": "train", "resources": {"limits": limits}}],
        },
    }
    return {
        "apiVersion": "batch.volcano.sh/v1alpha1",
        "kind": "Job",
        "metadata": {"name": job.name, "annotations": annotations},
        "spec": {
            "minAvailable": pods,
            "tasks": [{"name": "w", "replicas": pods, "template": template}],
        },
    }


def _job(cells: list[str], delimiter: str) -> TraceJob:
    letters = unicodedata.normalize("NFKC", cells[0]).lower()
    name = re.sub("[^a-z0-9]+", "-", letters)[:50].strip("-")
    if name in ("total", "totals", "grand-total", "sum"):
        raise InputError(f"job_id: {cells[0]!r} looks like a row of totals, not a job; remove it")
    if not name:
        raise InputError("job_id: it needs at least one letter or digit from a-z and 0-9")
    numbers = []
    for column, cell in zip(COLUMNS[1:], cells[1:], strict=True):
        with at(column):
            numbers.append(_number(cell, delimiter))
    submitted, duration, gpus = numbers
    if not gpus.is_integer() or not 1 <= gpus <= MAX_REPLICAS * NODE_GPUS:
        raise InputError(f"num_gpu: {cells[3]} is not a count from 1 to {MAX_REPLICAS * NODE_GPUS}")
    if gpus > NODE_GPUS and gpus % NODE_GPUS:
        raise InputError(f"num_gpu: {cells[3]} does not fill whole nodes of {NODE_GPUS} GPUs")
    return TraceJob(name, submitted, duration, int(gpus))


def _number(cell: str, delimiter: str) -> float:
    # Where semicolons separate the cells, 5.810 is as likely to mean 5810.
    if not _NUMBER.fullmatch(cell) or (delimiter == ";" and _THOUSANDS.fullmatch(cell)):
        raise InputError(f"{cell[:40]!r} is not a plain number such as 5810, with no separators")
    if float(cell) > _MAX_NUMBER:
        raise InputError(f"{cell} is above the limit of {_MAX_NUMBER:,.0f}")
    return float(cell)


def _column(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip().lower())


def _duration(seconds: float) -> str:
    return f"{seconds:.3f}".rstrip("0").rstrip(".") + "s"
