"""Lays a simulation out as boxes: time on the x axis, and nodes, each one unit high, on the y."""

import heapq
import math
from bisect import insort
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Literal, NamedTuple

from lahar.api.quantity import CPU, GPU_MEMORY, PODS, VGPU_MEMORY, Resources, gpus_in, is_gpu
from lahar.pages.report.labels import natural, short_names
from lahar.pages.report.stories import JobIndex
from lahar.sim.results.formatting import tenths
from lahar.sim.results.recording import Recording
from lahar.sim.results.results import Run

_MARGIN = 0.07
_SLIVER = 0.1
"""The height of a pod that takes none of what its node is measured in."""

_Measure = Callable[[Resources], int]
_MEASURES: list[_Measure] = [
    # A node may offer the same cards under several names.
    lambda amounts: max((n for name, n in amounts.items() if is_gpu(name)), default=0),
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
    labels: list[str]
    """Their names, shortened."""
    boxes: list[Box]
    wait_rows: int
    waits: list[Box]
    """These are laid out in rows of their own, as they have no node."""


class _Band(NamedTuple):
    """A node's strip of the chart."""

    row: int
    measure: _Measure
    size: int

    def place(self, low: int, high: int) -> tuple[float, float]:
        if low == high:
            return self.row + 1 - _SLIVER, self.row + 1
        scale, top = (1 - 2 * _MARGIN) / self.size, self.row + _MARGIN
        return round(top + low * scale, 4), round(top + high * scale, 4)


def lay_out(recording: Recording, end: float) -> Timeline:
    """What has not ended is drawn up to `end`."""
    report, jobs = recording.report, JobIndex(recording.report.jobs)
    sizes = recording.largest_sizes()
    on_node: dict[str, list[Run]] = {name: [] for name in sizes}
    for run in report.runs:
        on_node.setdefault(run.node, []).append(run)

    boxes: list[Box] = []
    bands: dict[str, _Band] = {}
    for row, name in enumerate(sorted(on_node, key=natural)):
        runs, size = on_node[name], sizes.get(name, {})
        measure = _measure([run.requests for run in runs] or [size])
        stacked = list(_stack(runs, measure))
        peak = max((high for _, (_, high) in stacked), default=0)
        band = bands[name] = _Band(row, measure, max(measure(size), peak, 1))
        boxes += _joined(_run_box(run, band.place(*piece), end) for run, piece in stacked)
    for kept in recording.kept:
        job = jobs.at(kept.job, kept.start)
        if kept.node in bands and job is not None and kept.start != kept.end:
            band = bands[kept.node]
            place = band.place(max(band.size - band.measure(kept.amounts), 0), band.size)
            boxes.append(Box(kept.start, _or(kept.end, end), *place, job, kept.purpose))

    wait_rows, waits = _in_rows(
        Box(wait.start, _or(wait.end, end), 0, 0, index, "wait")
        for index, row in enumerate(report.jobs)
        for wait in row.waits
        if _or(wait.end, end) > 0
    )
    return Timeline(list(bands), short_names(list(bands)), boxes, wait_rows, waits)


def _run_box(run: Run, place: tuple[float, float], end: float) -> Box:
    kind: Literal["run", "evicted"] = "evicted" if run.outcome == "evicted" else "run"
    note = run.cause or {"failed": "Pod failed", "deleted": "Pod is deleted"}.get(run.outcome, "")
    if run.lost_at is not None and (gpus := gpus_in(run.requests)):
        hours = gpus * (_or(run.end, run.lost_at) - run.start) / 3600
        note += f"\nThe pod loses {tenths(hours)} GPU-hours"
    return Box(run.start, _or(run.end, end), *place, run.job_index, kind, note)


def _joined(boxes: Iterable[Box]) -> list[Box]:
    """Pods of one job that lie side by side for the same time are one box."""
    joined: list[Box] = []
    for box in boxes:
        last = joined[-1] if joined else None
        if last and box == last._replace(top=last.bottom, bottom=box.bottom):
            joined[-1] = last._replace(bottom=box.bottom)
        else:
            joined.append(box)
    return joined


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


def _in_rows(waits: Iterable[Box]) -> tuple[int, list[Box]]:
    free: list[int] = []
    busy: list[tuple[float, int]] = []
    boxes = []
    for wait in sorted(waits, key=attrgetter("start")):
        while busy and busy[0][0] <= wait.start:
            heapq.heappush(free, heapq.heappop(busy)[1])
        row = heapq.heappop(free) if free else len(busy)
        heapq.heappush(busy, (wait.end, row))
        boxes.append(wait._replace(top=row, bottom=row + 1))
    return len(free) + len(busy), boxes


def _or(moment: float | None, otherwise: float) -> float:
    return otherwise if moment is None else moment
