"""The part of the report that sets several runs side by side."""

from collections.abc import Mapping

from lahar.sim.results.comparison import (
    changes_among,
    describe,
    same_jobs,
    starvation_notes,
    trials_of,
)
from lahar.sim.results.figures import Figure, figures_by_group, figures_of_cluster
from lahar.sim.results.results import JobRow, Report


def side_by_side(reports: Mapping[str, Report]) -> dict[str, object]:
    summaries = [report.summary for report in reports.values()]
    index_of = {id(job): n for report in reports.values() for n, job in enumerate(report.jobs)}
    jobs = same_jobs(list(reports.values()))

    def indexes(rows: list[JobRow | None]) -> list[int | None]:
        return [index_of[id(row)] if row else None for row in rows]

    return {
        "groups": [
            {"name": name, "figures": list(map(_cells, figures))}
            for name, figures in figures_by_group(summaries).items()
        ],
        "cluster": list(map(_cells, figures_of_cluster(summaries))),
        "notes": list(starvation_notes(trials_of(reports))),
        "sameJobs": list(map(indexes, jobs)),
        "changes": [
            {
                "title": change.job,
                "queue": change.queue,
                "gpus": change.gpus,
                "fates": list(map(describe, change.fates)),
                "indexes": indexes(rows),
            }
            for change, rows in changes_among(jobs)
        ],
    }


def _cells(figure: Figure) -> dict[str, object]:
    cells = [
        {"value": value, "text": figure.show(value), "gain": figure.gain(index)}
        for index, value in enumerate(figure.values)
    ]
    return {"name": figure.name, "cells": cells}
