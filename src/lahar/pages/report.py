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
from lahar.sim.comparison import compare, describe, figures
from lahar.sim.recording import Recording
from lahar.sim.results import SIZES, SMALL_JOB_GPUS, JobRow, Report, title_of

_MOST_QUEUES = 12
_MOST_ROWS = 50


class Section(NamedTuple):
    """The part of the page that is about one run."""

    name: str
    report: Report
    timeline: dict[str, object]
    usage: dict[str, Figure]
    queues_left_out: int
    waits: dict[str, Figure]


def report_page(sources: Sequence[str], runs: Mapping[str, Recording]) -> str:
    """`runs` are by the name of their configuration."""
    reports = {name: run.report for name, run in runs.items()}
    summaries = [report.summary for report in reports.values()]
    sizes = [size for run in runs.values() for size in run.nodes.values()]
    jobs = [job for report in reports.values() for job in report.jobs]
    gpus = [name for size in sizes for name in size if is_gpu(name)]
    resource = Counter(gpus).most_common(1)[0][0] if gpus and any(j.gpus for j in jobs) else CPU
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
        grey=GREY,
        quota_lines=QUOTA_LINES,
        most_rows=_MOST_ROWS,
        describe=describe,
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
    tones = ("#7f8da0", "#1d2733")
    by_size = {
        size: (group, tone)
        for (size, group), tone in zip(_by_size(jobs).items(), tones, strict=True)
    }
    waits = {"By queue": waits_chart(by_queue), "By job size": waits_chart(by_size)}
    timeline = lay_out(run, end)._asdict() | {"end": end, "unit": Unit.suiting(end)}
    return Section(name, run.report, timeline, usage, len(active) - len(usage), waits)


def _waits_by_config(reports: Mapping[str, Report]) -> dict[str, Figure]:
    charts: dict[str, dict[str, tuple[Sequence[JobRow], str]]] = {}
    for index, (name, report) in enumerate(reports.items()):
        for size, jobs in _by_size(report.jobs).items():
            if jobs:
                charts.setdefault(f"Jobs of {size}", {})[name] = jobs, COLOURS[index % len(COLOURS)]
    return {title: waits_chart(groups) for title, groups in charts.items()}


def _by_size(jobs: Sequence[JobRow]) -> dict[str, list[JobRow]]:
    return {
        SIZES["small"]: [job for job in jobs if job.gpus <= SMALL_JOB_GPUS],
        SIZES["large"]: [job for job in jobs if job.gpus > SMALL_JOB_GPUS],
    }
