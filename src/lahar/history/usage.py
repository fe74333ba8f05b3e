"""Adds up runs, each for the part of it that lies in a period."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, case, func, select, text

from lahar.history.reading import Period
from lahar.history.rows import PodRow
from lahar.history.schema import pods

ACCOUNTS = {
    "queue": pods.c.queue,
    "user": pods.c.username,
    "namespace": pods.c.namespace,
    "model": pods.c.model,
}
"""What usage can be grouped by, in the order of the index."""


@dataclass(slots=True)
class Usage:
    runs: int = 0
    gpu_seconds: float = 0
    evicted_gpu_seconds: float = 0
    cpu_seconds: float = 0


def usage_in(
    connection: Connection, period: Period, by: Sequence[str], only: Mapping[str, str]
) -> dict[tuple[str, ...], Usage]:
    """By the values of the accounts `by`. `only` gives the value that some accounts must have."""
    started, ended = pods.c.started, func.coalesce(pods.c.ended, period.recording.seen_until)
    first = case((started < period.since, period.since), else_=started)
    last = case((ended > period.until, period.until), (ended < started, started), else_=ended)
    gpu_seconds = pods.c.gpus * (last - first)
    query = (
        select(
            func.count(),
            func.sum(gpu_seconds),
            func.sum(case((pods.c.outcome == "evicted", gpu_seconds), else_=0.0)),
            func.sum(pods.c.cpus * (last - first)),
            *ACCOUNTS.values(),
        )
        .where(started < period.until, (ended > period.since) | (started >= period.since))
        .where(*(ACCOUNTS[name] == value for name, value in only.items()))
        .group_by(*ACCOUNTS.values())
    )
    if connection.dialect.name == "postgresql":
        # It expects far more groups than there are, and would sort all rows on disk.
        connection.execute(text("SET LOCAL work_mem = '128MB'"))
    places = [list(ACCOUNTS).index(name) for name in by]
    totals: dict[tuple[str, ...], Usage] = defaultdict(Usage)
    for runs, gpus, evicted, cpus, *accounts in connection.execute(query):
        total = totals[tuple(accounts[place] for place in places)]
        total.runs += runs
        total.gpu_seconds += gpus
        total.evicted_gpu_seconds += evicted
        total.cpu_seconds += cpus
    return totals


def seconds_in(pod: PodRow, period: Period) -> float:
    """The part of one run that `usage_in` counts."""
    if pod.started is None:
        return 0.0
    ended = period.recording.seen_until if pod.ended is None else pod.ended
    return max(min(ended, period.until) - max(pod.started, period.since), 0.0)
