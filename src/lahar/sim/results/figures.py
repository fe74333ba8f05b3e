"""The summaries of several runs side by side, with which of them does better."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from lahar.sim.results.comparison import starved_queues
from lahar.sim.results.formatting import count, duration, percent, tenths
from lahar.sim.results.results import (
    SIZES,
    Groups,
    Row,
    Summary,
    Waits,
    Work,
)

_Show = Callable[[float | None], str]


class Figure(NamedTuple):
    """One row of the side-by-side table."""

    name: str
    values: list[float | None]
    show: _Show
    better: int = -1
    """The direction in which it improves; 0 if neither."""
    never_better: Collection[int] = ()
    """The configurations that may owe a good figure to the jobs that they did not serve."""
    never_worse: Collection[int] = ()
    """Those against which the first may."""

    def gain(self, index: int) -> int:
        """1 if that configuration does better than the first, -1 if worse, else 0."""
        first, value = self.values[0], self.values[index]
        if first is None or value is None or self.show(first) == self.show(value):
            return 0
        gain = self.better if value > first else -self.better
        return 0 if index in (self.never_better if gain > 0 else self.never_worse) else gain


class _Group(NamedTuple):
    """All jobs, a queue's or those of a size, under each configuration."""

    name: str
    waits: list[Waits | None]
    work: list[Work | Summary | None]
    """It is not counted by size."""
    recorded: Waits | None
    behind: set[int]
    """The configurations that serve it less than the first does."""
    ahead: set[int]
    """Those that serve it more."""
    queue: str | None = None


def figures(summaries: Sequence[Summary]) -> dict[str, list[Figure]]:
    """The summaries side by side, by subject."""
    waits, groups = [each.waits for each in summaries], list(_groups(summaries))
    queues = [group for group in groups if group.queue is not None]

    def cost(name: str, values: list[float | None], show: _Show = count) -> Figure:
        return Figure(name, values, show, -1, groups[0].behind)

    return {
        "Run": [
            _length(summaries),
            Figure("jobs started", [each.started for each in waits], count, 1),
            cost("jobs never started", [each.never_started for each in waits]),
            cost("jobs still waiting", [each.in_line for each in waits]),
            cost("jobs failed", [each.failed for each in waits]),
            cost("evicted pods", [each.evictions for each in summaries]),
            Figure("GPU-hours used", [each.gpu_hours for each in summaries], tenths, 0),
            cost("GPU-hours lost", [each.gpu_hours_lost for each in summaries], tenths),
            _idle(summaries),
        ],
        "Utilisation": _utilisation(summaries),
        "Never started": _counts(queues, "never_started"),
        "Still waiting": _counts(queues, "in_line"),
        "Failed": _counts(queues, "failed"),
        "Mean wait": _times(groups, "mean"),
        "99th-percentile wait": _times(groups, "p99"),
        "Mean time from submission to completion": _times(groups, "turnaround"),
        "Evicted pods": _work(queues, "evictions", count, -1),
        "GPU-hours used": _work(queues, "gpu_hours", tenths, 0),
        "GPU-hours lost": _work(queues, "gpu_hours_lost", tenths, -1),
    }


def figures_by_group(summaries: Sequence[Summary]) -> dict[str, list[Figure]]:
    """The same figures for all jobs, for each queue and for each size of job."""

    def of(group: _Group) -> list[Figure]:
        def waits(name: str, field: str, show: _Show, better: int = -1) -> Figure:
            ahead = group.ahead if show is duration else ()
            return Figure(name, _values(group.waits, field), show, better, group.behind, ahead)

        def work(name: str, field: str, show: _Show, better: int = -1) -> Figure:
            ahead = group.ahead if group.queue else ()
            return Figure(name, _values(group.work, field), show, better, group.behind, ahead)

        return [
            waits("Jobs", "jobs", count, 0),
            waits("Never started", "never_started", count),
            waits("Still waiting", "in_line", count),
            waits("Failed", "failed", count),
            waits("Mean wait", "mean", duration),
            waits("p99 wait", "p99", duration),
            waits("Mean time to complete", "turnaround", duration),
            work("Evicted pods", "evictions", count),
            work("GPU-hours lost", "gpu_hours_lost", tenths),
            work("GPU-hours used", "gpu_hours", tenths, 0),
        ]

    return {group.name: of(group) for group in _groups(summaries)}


def figures_of_cluster(summaries: Sequence[Summary]) -> list[Figure]:
    """Those that are about no group of jobs."""
    return [_length(summaries), *_utilisation(summaries), _idle(summaries)]


def _length(summaries: Sequence[Summary]) -> Figure:
    return Figure("length", [each.end for each in summaries], duration, 0)


def _idle(summaries: Sequence[Summary]) -> Figure:
    hours: list[float | None] = [each.gpu_hours_idle_under_holds for each in summaries]
    return Figure("GPU-hours idle under holds", hours, tenths)


def _utilisation(summaries: Sequence[Summary]) -> list[Figure]:
    return [
        *_shares("{}", [each.utilisation for each in summaries]),
        *_shares("{} while jobs wait", [each.utilisation_while_waiting for each in summaries]),
    ]


def _counts(groups: Sequence[_Group], field: str) -> list[Figure]:
    rows = (Figure(g.name, _values(g.waits, field), count, -1, g.behind) for g in groups)
    return [row for row in rows if any(row.values)]


def _times(groups: Sequence[_Group], field: str) -> list[Figure]:
    rows = []
    for group in groups:
        name, values = group.name, _values(group.waits, field)
        if (recorded := getattr(group.recorded, field, None)) is not None:
            name += f" (recorded: {duration(recorded)})"
        if any(value is not None for value in values):
            rows.append(Figure(name, values, duration, -1, group.behind, group.ahead))
    return rows


def _work(queues: Sequence[_Group], field: str, show: _Show, better: int) -> list[Figure]:
    rows = (Figure(g.name, _values(g.work, field), show, better, g.behind, g.ahead) for g in queues)
    return [row for row in rows if any(row.values)]


def _values(rows: Sequence[Row | None], field: str) -> list[float | None]:
    return [getattr(row, field, None) for row in rows]


def _shares(name: str, shares: Sequence[Mapping[str, float]]) -> Iterator[Figure]:
    for resource in sorted({key for each in shares for key, share in each.items() if share}):
        yield Figure(name.format(resource), [each.get(resource) for each in shares], percent, 1)


def _groups(summaries: Sequence[Summary]) -> Iterator[_Group]:
    first = summaries[0]
    behind = [set(starved_queues(each, first)) for each in summaries]
    ahead = [set(starved_queues(first, each)) for each in summaries]
    # A record of only some of the jobs is no measure for all.
    whole = first.recorded is not None and first.recorded.waits.jobs == first.waits.jobs

    def group(
        name: str,
        pick: Callable[[Summary | Groups], Waits | None],
        work: Callable[[Summary], Work | Summary | None],
        queue: str | None = None,
    ) -> _Group:
        def among(starved: list[set[str]]) -> set[int]:
            return {i for i, each in enumerate(starved) if (queue in each if queue else each)}

        recorded = pick(first.recorded) if first.recorded and whole else None
        results = [*map(pick, summaries)], [*map(work, summaries)]
        return _Group(name, *results, recorded, among(behind), among(ahead), queue)

    def of_queue(queue: str) -> _Group:
        return group(
            f"queue {queue}",
            lambda each: each.waits_by_queue.get(queue),
            lambda each: each.work_by_queue.get(queue),
            queue,
        )

    def of_size(size: str) -> _Group:
        return group(SIZES[size], lambda each: each.waits_by_size[size], lambda each: None)

    yield group("all jobs", lambda each: each.waits, lambda each: each)
    queues = sorted({queue for each in summaries for queue in each.waits_by_queue})
    if len(queues) > 1:
        yield from map(of_queue, queues)
    if all(any(each.waits_by_size[size].jobs for each in summaries) for size in SIZES):
        yield from map(of_size, SIZES)
