"""Reads a period of a history: its jobs with their pods, and what is missing from it."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import ColumnElement, Connection, select

from lahar.history.rows import Gang, Gap, JobRow, PodRow, Recording, Source
from lahar.history.schema import gaps, jobs, pods, recording

_JOBS_AT_ONCE = 500


class Period(NamedTuple):
    """From `since` up to, but not including, `until`. Either may be infinite."""

    since: float
    until: float
    recording: Recording

    @property
    def end(self) -> float:
        """The last moment of it that has been recorded."""
        return min(self.until, self.recording.seen_until)


@dataclass
class PastJob:
    row: JobRow
    started: float | None
    ended: float | None
    pods: list[PodRow]
    """In order of creation."""

    @cached_property
    def gang(self) -> Gang:
        return msgspec.json.decode(self.row.gang, type=Gang)

    @property
    def is_volcanos(self) -> bool:
        """Whether it is a Volcano Job, all of whose pods are declared from the start."""
        return self.row.source == Source.JOB and self.row.kind == "Job"

    @property
    def state(self) -> str:
        """Its outcome, or else `running` or `waiting`."""
        if self.ended is None:
            runs = any(pod.started is not None and pod.ended is None for pod in self.pods)
            return "running" if runs else "waiting"
        if self.row.source == Source.JOB or not self.pods:
            return self.row.outcome or "unknown"
        return outcome_of(self.pods)

    @property
    def size(self) -> tuple[int, float]:
        """The most pods and GPUs that it had or asked for at once."""
        steps = [(pod.created, 1, pod.gpus) for pod in self.pods]
        # Within one second, what ends goes first, unless it began in that second too.
        steps += [
            (pod.ended + (pod.ended <= pod.created) / 1000, -1, -pod.gpus)
            for pod in self.pods
            if pod.ended is not None
        ]
        steps.sort()
        counts, gpus = accumulate(s[1] for s in steps), accumulate(s[2] for s in steps)
        return int(max([self.gang.pods, *counts])), max([self.gang.gpus, *gpus])


def outcome_of(members: Sequence[PodRow]) -> str:
    """How pods that have all ended fared together. One that was replaced does not count."""
    newest = max(pod.created for pod in members)
    last = {pod.name: pod for pod in members}.values()
    outcomes = {pod.outcome for pod in last if (pod.ended or 0) > newest or pod.created == newest}
    if "unknown" in outcomes:
        return "unknown"
    if outcomes & {"failed", "evicted"}:
        return "failed"
    return "completed" if "succeeded" in outcomes else "cancelled"


def read_recording(connection: Connection) -> Recording | None:
    row = connection.execute(select(*(recording.c[name] for name in Recording._fields))).first()
    return Recording(*row) if row else None


def present_of(found: Recording) -> float:
    """What a time such as "30 days ago" counts back from. A simulation has a clock of its own."""
    return time.time() if found.cluster else found.seen_until


def gaps_in(connection: Connection, period: Period) -> list[Gap]:
    overlaps = (gaps.c.ended > period.since) & (gaps.c.started < period.until)
    return [
        Gap(*row) for row in connection.execute(select(gaps).where(overlaps).order_by("started"))
    ]


def jobs_in(
    connection: Connection, period: Period, *conditions: ColumnElement[bool]
) -> Iterator[PastJob]:
    """The jobs that waited or ran in the period, in order of submission."""
    query = (
        select(jobs.c.started, jobs.c.ended, *(jobs.c[name] for name in JobRow._fields))
        .where(jobs.c.submitted < period.until, *conditions)
        .order_by(jobs.c.submitted, jobs.c.serial)
    )
    if period.since > -math.inf:
        query = query.where(jobs.c.ended.is_(None) | (jobs.c.ended >= period.since))
    streamed = connection.execute(query.execution_options(yield_per=_JOBS_AT_ONCE))
    for some in streamed.partitions():
        members = _pods_of(connection, [row.uid for row in some])
        for started, ended, *row in some:
            yield PastJob(JobRow(*row), started, ended, members[row[0]])


def _pods_of(connection: Connection, uids: list[Any]) -> dict[str, list[PodRow]]:
    found = defaultdict(list)
    query = select(*(pods.c[name] for name in PodRow._fields)).where(pods.c.job.in_(uids))
    for row in connection.execute(query):
        found[row.job].append(PodRow(*row))
    for members in found.values():
        members.sort(key=lambda pod: (pod.created, pod.ended or math.inf, pod.name))
    return found
