"""The report of one simulation or of a comparison: one page that needs no network."""

from collections import Counter
from collections.abc import Mapping, Sequence

from plotly.offline import get_plotlyjs

from lahar.api.quantity import CPU, is_gpu
from lahar.pages.html import page
from lahar.pages.report.charts import Line, usage_lines, wait_lines
from lahar.pages.report.comparison import side_by_side
from lahar.pages.report.idle import idle_by_cause
from lahar.pages.report.stories import stories
from lahar.pages.report.timeline import lay_out
from lahar.sim.results.comparison import warnings_of
from lahar.sim.results.formatting import count, duration, percent, tenths
from lahar.sim.results.recording import Recording
from lahar.sim.results.results import SIZES, JobRow, Report, Summary, Waits, named
from lahar.sim.results.summary import size_of

_PARTS = ("page.css", "page.html", "story.html", "charts.js", "timeline.js", "story.js", "page.js")
_MOST_QUEUES = 12
_COLOURS = (
    *("#3f77c9", "#e08a2e", "#2f9e83", "#9268c9", "#c9618f", "#7d9a34"),
    *("#2aa1bd", "#a3744f", "#c2a321", "#5b5fb0", "#5f8a68"),
)
"""For queues and configurations. Red is kept for evictions."""
_GREY = "#8b94a1"
_OTHER_QUEUES = "other queues"
_SIZE_COLOURS = {SIZES["small"]: "#5b93dd", SIZES["large"]: "#27406e"}

_Groups = dict[str, tuple[Sequence[JobRow], str]]
"""Jobs by a name, with its colour."""


def report_page(sources: Sequence[str], runs: Mapping[str, Recording]) -> str:
    """`runs` are by the name of their configuration."""
    reports = {name: run.report for name, run in runs.items()}
    asked = (name for report in reports.values() for run in report.runs for name in run.requests)
    gpus = Counter(filter(is_gpu, asked))
    resource = gpus.most_common(1)[0][0] if gpus else CPU
    queues = Counter(job.queue for report in reports.values() for job in report.jobs)
    busiest = sorted(queue for queue, _ in queues.most_common(len(_COLOURS)))
    colours = dict(zip(busiest, _COLOURS, strict=False))
    # One scale of time for all runs, with a margin in which the last instant shows.
    end = max(60, *(report.summary.end * 1.015 for report in reports.values()))
    several = len(runs) > 1
    data = {
        "sources": sources,
        "unit": "CPU" if resource == CPU else "GPU",
        "origin": next(iter(runs.values())).origin,
        "end": end,
        "runs": [_run(name, run, end, resource, colours) for name, run in runs.items()],
        "comparison": side_by_side(reports) if several else None,
        "waitsByConfig": _waits_by_config(reports) if several else [],
        "warnings": warnings_of(reports),
        "interrupted": any(run.interrupted for run in runs.values()),
    }
    parts = [f"report/{name}" for name in _PARTS]
    return page(f"Lahar: {', '.join(sources[:3])}", parts, [get_plotlyjs()], data)


def _run(
    name: str, run: Recording, end: float, resource: str, colours: Mapping[str, str]
) -> dict[str, object]:
    jobs, summary = run.report.jobs, run.report.summary
    by_queue, by_size = _by_queue(jobs, colours), _by_size(jobs)
    waits = [("By queue", wait_lines(by_queue))] if len(colours) > 1 else []
    # With one queue, colour is free to tell large jobs from small.
    key = by_queue if len(colours) > 1 else by_size
    colour_of = {id(job): colour for group, colour in key.values() for job in group}
    usage, queue_count = _usage(run, end, resource, colours)
    return {
        "name": name,
        "end": summary.end,
        "tiles": _tiles(summary, resource),
        "jobs": stories(run),
        "idle": idle_by_cause(run),
        "timeline": lay_out(run, end)._asdict(),
        "key": [(title, colour) for title, (_, colour) in key.items()],
        "colours": [colour_of[id(job)] for job in jobs],
        "usage": usage,
        "queuesLeftOut": queue_count - len(usage),
        "waitCharts": [*waits, ("By job size", wait_lines(by_size))],
        "waits": [_waits_row(title, each) for title, each in named(summary).items()],
        "replay": _replay(summary),
    }


def _tiles(summary: Summary, resource: str) -> list[tuple[str, str, str]]:
    """Each has a title, a figure and a remark."""
    waits, unit = summary.waits, "CPU" if resource == CPU else "GPU"
    nodes = f"on {count(summary.nodes)} node{'s' * (summary.nodes != 1)}"
    unserved = f"{count(waits.never_started)} never started, {count(waits.failed)} failed"
    lost = f"{tenths(summary.gpu_hours_lost)} GPU-hours lost"
    return [
        ("Simulated", duration(summary.end), nodes),
        ("Jobs", count(waits.jobs), unserved if waits.never_started or waits.failed else ""),
        (f"{unit} utilisation", percent(summary.utilisation.get(resource)), ""),
        ("Mean wait", duration(waits.mean), f"p99 {duration(waits.p99)}"),
        ("Evicted pods", count(summary.evictions), lost),
    ]


def _usage(
    run: Recording, end: float, resource: str, colours: Mapping[str, str]
) -> tuple[list[tuple[str, list[Line]]], int]:
    """The charts of the largest queues, and how many queues were active."""
    levels = {
        queue: [(each.since, each.cpus if resource == CPU else each.gpus) for each in usage]
        for queue, usage in run.usage.items()
    }
    peaks = Counter({queue: max(level.used for _, level in each) for queue, each in levels.items()})
    with_jobs = {job.queue for job in run.report.jobs}
    active = [queue for queue, peak in peaks.most_common() if peak or queue in with_jobs]
    charts = [
        (queue, usage_lines(levels[queue], end, colours.get(queue, _GREY)))
        for queue in sorted(active[:_MOST_QUEUES])
    ]
    return charts, len(active)


def _waits_row(title: str, waits: Waits) -> dict[str, object]:
    times = (waits.mean, waits.p50, waits.p99, waits.max)
    return {
        "name": title,
        "counts": (waits.jobs, waits.never_started, waits.in_line, waits.failed),
        "times": [None if each is None else round(each) for each in times],
    }


def _replay(summary: Summary) -> list[dict[str, object]]:
    if not (summary.recorded and summary.replayed):
        return []
    replayed = named(summary.replayed)
    return [
        _waits_row(f"{title}, {source}", waits)
        for title, recorded in named(summary.recorded).items()
        for source, waits in (("recorded", recorded), ("Lahar", replayed[title]))
    ]


def _waits_by_config(reports: Mapping[str, Report]) -> list[tuple[str, list[Line]]]:
    charts: dict[str, _Groups] = {}
    for index, (name, report) in enumerate(reports.items()):
        groups: dict[str, Sequence[JobRow]] = {"All jobs": report.jobs}
        if len(by_size := _by_size(report.jobs)) > 1:
            groups |= {f"Jobs of {size}": jobs for size, (jobs, _) in by_size.items()}
        for title, jobs in groups.items():
            charts.setdefault(title, {})[name] = jobs, _COLOURS[index % len(_COLOURS)]
    return [(title, wait_lines(groups)) for title, groups in charts.items()]


def _by_queue(jobs: Sequence[JobRow], colours: Mapping[str, str]) -> _Groups:
    groups: _Groups = {q: ([job for job in jobs if job.queue == q], c) for q, c in colours.items()}
    groups[_OTHER_QUEUES] = [job for job in jobs if job.queue not in colours], _GREY
    return {name: group for name, group in groups.items() if group[0]}


def _by_size(jobs: Sequence[JobRow]) -> _Groups:
    groups = {title: [job for job in jobs if size_of(job) == size] for size, title in SIZES.items()}
    return {title: (group, _SIZE_COLOURS[title]) for title, group in groups.items() if group}
