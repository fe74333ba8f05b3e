"""The report of one simulation or of a comparison: one page that needs no network."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from markupsafe import Markup
from plotly.offline import get_plotlyjs

from lahar.api.quantity import CPU, is_gpu
from lahar.pages.charts import QUOTA_LINES, Figure, Unit, usage_chart, waits_chart
from lahar.pages.html import COLOURS, GREY, render
from lahar.pages.timeline import lay_out
from lahar.sim.results.comparison import compare, describe, figures, starvation_notes
from lahar.sim.results.recording import Recording
from lahar.sim.results.results import SIZES, JobRow, Report, named, title_of
from lahar.sim.results.summary import size_of

_MOST_QUEUES = 12
_MOST_ROWS = 50
_SIZE_COLOURS = {SIZES["small"]: "#5b93dd", SIZES["large"]: "#27406e"}


class Section(NamedTuple):
    """The part of the page that is about one run."""

    name: str
    report: Report
    timeline: dict[str, object]
    key: Mapping[str, str]
    usage: dict[str, Figure]
    queues_left_out: int
    waits: dict[str, Figure]


def report_page(sources: Sequence[str], runs: Mapping[str, Recording]) -> str:
    """`runs` are by the name of their configuration."""
    reports = {name: run.report for name, run in runs.items()}
    summaries = [report.summary for report in reports.values()]
    jobs = [job for report in reports.values() for job in report.jobs]
    asked = (name for report in reports.values() for run in report.runs for name in run.requests)
    gpus = Counter(filter(is_gpu, asked))
    resource = gpus.most_common(1)[0][0] if gpus else CPU
    busiest = Counter(job.queue for job in jobs).most_common(len(COLOURS))
    colours = dict(zip(sorted(queue for queue, _ in busiest), COLOURS, strict=False))
    # One scale of time for all runs, with a margin in which the last instant shows.
    end = max(60, *(summary.end * 1.015 for summary in summaries))
    return render(
        "report.html",
        sources=sources,
        resource=resource,
        unit="CPU" if resource == CPU else "GPU",
        colours=colours,
        sections=[_section(name, run, end, resource, colours) for name, run in runs.items()],
        comparison=compare(reports),
        figures=figures(summaries),
        waits=_waits_by_config(reports) if len(runs) > 1 else {},
        sizes=SIZES,
        quota_lines=QUOTA_LINES,
        most_rows=_MOST_ROWS,
        describe=describe,
        named=named,
        starvation_notes=starvation_notes,
        title_of=title_of,
        plotly=Markup(get_plotlyjs()),
    )


def _section(
    name: str, run: Recording, end: float, resource: str, colours: Mapping[str, str]
) -> Section:
    levels = {
        queue: [(each.since, each.cpus if resource == CPU else each.gpus) for each in usage]
        for queue, usage in run.usage.items()
    }
    peaks = Counter({queue: max(level.used for _, level in each) for queue, each in levels.items()})
    jobs = run.report.jobs
    queues = {job.queue for job in jobs}
    active = [queue for queue, peak in peaks.most_common() if peak or queue in queues]
    usage = {
        queue: usage_chart(levels[queue], end, colours.get(queue, GREY))
        for queue in sorted(active[:_MOST_QUEUES])
    }
    by_queue = {
        queue: ([job for job in jobs if job.queue == queue], colour)
        for queue, colour in colours.items()
    }
    by_size = {size: (group, _SIZE_COLOURS[size]) for size, group in _by_size(jobs).items()}
    waits = {"By queue": waits_chart(by_queue)} if len(colours) > 1 else {}
    waits["By job size"] = waits_chart(by_size)
    # With one queue, colour is free to tell large jobs from small.
    key = colours if len(colours) > 1 else {s: c for s, (group, c) in by_size.items() if group}
    timeline = lay_out(run, end)._asdict() | {
        "end": end,
        "unit": Unit.for_length(end),
        "colours": [key.get(job.queue if len(colours) > 1 else _size(job), GREY) for job in jobs],
    }
    return Section(name, run.report, timeline, key, usage, len(active) - len(usage), waits)


def _waits_by_config(reports: Mapping[str, Report]) -> dict[str, Figure]:
    charts: dict[str, dict[str, tuple[Sequence[JobRow], str]]] = {}
    for index, (name, report) in enumerate(reports.items()):
        groups = {"All jobs": report.jobs}
        if all((by_size := _by_size(report.jobs)).values()):
            groups |= {f"Jobs of {size}": jobs for size, jobs in by_size.items()}
        for title, jobs in groups.items():
            charts.setdefault(title, {})[name] = jobs, COLOURS[index % len(COLOURS)]
    return {title: waits_chart(groups) for title, groups in charts.items()}


def _by_size(jobs: Sequence[JobRow]) -> dict[str, list[JobRow]]:
    return {size: [job for job in jobs if _size(job) == size] for size in SIZES.values()}


def _size(job: JobRow) -> str:
    return SIZES[size_of(job)]
