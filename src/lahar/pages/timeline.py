"""Lays a run out as boxes: time across, and down it the nodes, each one unit high."""

import heapq
import math
from bisect import insort
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter
from typing import Literal, NamedTuple

from lahar.api.quantity import CPU, PODS, Resources
from lahar.cluster.cards import GPU_MEMORY, VGPU_MEMORY
from lahar.pages.html import natural
from lahar.sim.recording import Recording
from lahar.sim.results import JobRow, Run, gpus_in, title_of

_MARGIN = 0.07
_SLIVER = 0.1
"""The height of a pod that takes none of what its node is measured in."""

_Measure = Callable[[Resources], int]
_MEASURES: list[_Measure] = [
    gpus_in,
    lambda amounts: amounts.get(GPU_MEMORY, 0),
    lambda amounts: amounts.get(VGPU_MEMORY, 0),
    lambda amounts: amounts.get(CPU, 0),
    lambda amounts: amounts.get(PODS, 1),
]
_Range = tuple[int, int]


class Box(NamedTuple):
    start: float
    end: float
    top: float
    bottom: float
    job: int
    """An index into the report's jobs."""
    kind: Literal["run", "evicted", "hold", "eviction", "wait"]
    note: str = ""


class Timeline(NamedTuple):
    nodes: list[str]
    boxes: list[Box]
    lanes: int
    waits: list[Box]
    """Down these go the lanes, not the nodes."""
    jobs: list[tuple[str, str, int, int]]
    """Title, queue, pods and GPUs."""


def lay_out(recording: Recording, end: float) -> Timeline:
    """What has not ended is drawn up to `end`."""
    report = recording.report
    # A job may take the name of one that went before it.
    namesakes: dict[str, list[int]] = defaultdict(list)
    for index, job in enumerate(report.jobs):
        namesakes[job.job].append(index)

    def job_at(name: str, time: float) -> int:
        born = (i for i in reversed(namesakes[name]) if report.jobs[i].submitted <= time)
        return next(born, namesakes[name][0])

    on_node: dict[str, list[Run]] = {name: [] for name in recording.nodes}
    of_job: dict[int, list[Run]] = defaultdict(list)
    for run in report.runs:
        on_node.setdefault(run.node, []).append(run)
        of_job[job_at(run.job, run.start)].append(run)
    nodes = {name: row for row, name in enumerate(sorted(on_node, key=natural))}

    boxes, scales = [], {}
    for name, row in nodes.items():
        runs, size = on_node[name], recording.nodes.get(name, {})
        measure = _measure([run.requests for run in runs] or [size])
        stacked = list(_stack(runs, measure))
        height = max([measure(size), 1, *(high for _, (_, high) in stacked)])
        scale = (1 - 2 * _MARGIN) / height
        scales[name] = measure, scale
        for run, (low, high) in stacked:
            top, bottom = row + _MARGIN + low * scale, row + _MARGIN + high * scale
            if low == high:
                top, bottom = row + 1 - _SLIVER, row + 1
            span = (max(run.start, 0), _or(run.end, end), round(top, 3), round(bottom, 3))
            job_index = job_at(run.job, run.start)
            if run.outcome == "evicted":
                boxes.append(Box(*span, job_index, "evicted", run.cause or ""))
            else:
                note = "" if run.outcome == "succeeded" else run.outcome
                boxes.append(Box(*span, job_index, "run", note))
    for kept in recording.kept:
        if kept.node in nodes and namesakes[kept.job] and kept.start != kept.end:
            measure, scale = scales[kept.node]
            bottom = nodes[kept.node] + 1 - _MARGIN
            top = bottom - min(max(measure(kept.amounts) * scale, _SLIVER), 1 - 2 * _MARGIN)
            span = (kept.start, _or(kept.end, end), round(top, 3), round(bottom, 3))
            boxes.append(Box(*span, job_at(kept.job, kept.start), kept.purpose))

    lanes, waits = _in_lanes(
        [
            (*gap, index)
            for index, job in enumerate(report.jobs)
            for gap in _gaps(job, of_job[index], end)
        ]
    )
    waits = [
        box._replace(note=report.jobs[box.job].reason or "") if box.end == end else box
        for box in waits
    ]
    jobs = [(title_of(job), job.queue, job.pods, job.gpus) for job in report.jobs]
    return Timeline(list(nodes), boxes, lanes, waits, jobs)


def _measure(amounts: Sequence[Resources]) -> _Measure:
    """The scarcest resource that a node's pods use."""
    return next((each for each in _MEASURES if any(map(each, amounts))), _MEASURES[-1])


def _stack(runs: Sequence[Run], measure: _Measure) -> Iterator[tuple[Run, _Range]]:
    """Give each run, in order of start, a part of the node: in one piece if there is one."""
    size = max(sum(measure(run.requests) for run in runs), 1)
    free: list[_Range] = [(0, size)]
    peak = used = 0
    ending: list[tuple[float, _Range]] = []
    for run in runs:
        while ending and ending[0][0] <= run.start:
            low, high = heapq.heappop(ending)[1]
            used -= high - low
            _release(free, low, high)
        wanted = measure(run.requests)
        if not wanted:
            yield run, (0, 0)
        used += wanted
        peak = max(peak, used)
        while wanted:
            whole = (i for i, (low, high) in enumerate(free) if low + wanted <= min(high, peak))
            low, high = free.pop(next(whole, 0))
            piece = (low, min(high, low + wanted))
            if piece[1] < high:
                insort(free, (piece[1], high))
            wanted -= piece[1] - low
            heapq.heappush(ending, (_or(run.end, math.inf), piece))
            yield run, piece


def _release(free: list[_Range], low: int, high: int) -> None:
    for neighbour in [each for each in free if each[1] == low or each[0] == high]:
        free.remove(neighbour)
        low, high = min(low, neighbour[0]), max(high, neighbour[1])
    insort(free, (low, high))


def _gaps(job: JobRow, runs: Sequence[Run], end: float) -> Iterator[tuple[float, float]]:
    """When none of its pods ran: before its start, and again after an eviction."""
    since = max(job.submitted, 0)
    for run in runs:
        if run.start > since:
            yield since, run.start
        since = max(since, _or(run.end, end))
    if (not runs or job.reason) and _or(job.finished, end) > since:
        yield since, _or(job.finished, end)


def _in_lanes(spans: list[tuple[float, float, int]]) -> tuple[int, list[Box]]:
    free: list[int] = []
    busy: list[tuple[float, int]] = []
    boxes = []
    for start, end, job in sorted(spans, key=itemgetter(0)):
        while busy and busy[0][0] <= start:
            heapq.heappush(free, heapq.heappop(busy)[1])
        lane = heapq.heappop(free) if free else len(busy)
        heapq.heappush(busy, (end, lane))
        boxes.append(Box(start, end, lane, lane + 1, job, "wait"))
    return len(free) + len(busy), boxes


def _or(moment: float | None, otherwise: float) -> float:
    return otherwise if moment is None else moment
