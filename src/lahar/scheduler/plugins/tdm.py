"""Time-division multiplexing: lends the nodes of revocable zones to marked pods for a window of
each day, and has `shuffle` evict them outside it."""

import math
import re
from collections.abc import Hashable, Iterator, Mapping
from datetime import datetime, time, timedelta, tzinfo
from typing import NamedTuple

import numpy as np

from lahar.api import keys
from lahar.api.errors import InputError, at
from lahar.api.schedule import parse_time_zone
from lahar.api.selectors import selector_of
from lahar.cluster.intake.pods import TRUE
from lahar.cluster.model.job import Job
from lahar.cluster.model.task import FAILED, FOREVER, PLACED, SUCCEEDED, Task
from lahar.cluster.nodes.arrays import Mask, Scores
from lahar.scheduler.framework.arguments import Arguments
from lahar.scheduler.framework.hooks import (
    Filter,
    JobOrder,
    LoadScore,
    Plugin,
    Preempt,
    Restrict,
    Shuffle,
    Shuffler,
    Starving,
    Timed,
    VictimSearch,
)
from lahar.scheduler.framework.load import Load
from lahar.scheduler.framework.verdict import Rejection, Verdict

_ZONE_ARGUMENT = "tdm.revocable-zone."
_TIME = r"\s*([01]?\d|2[0-3]):([0-5]\d)\s*"
_BUDGET = re.compile(r"(\d{1,9})(%?)", re.ASCII)
_SCORE = 100.0


class _Window(NamedTuple):
    start: time
    end: time

    def __str__(self) -> str:
        return f"{self.start:%H:%M}-{self.end:%H:%M}"

    def state(self, now: float, zone: tzinfo | None) -> tuple[bool, float]:
        """Whether it is open, and when that may next change."""
        today = datetime.fromtimestamp(now, zone).date()
        for day in (today + timedelta(offset) for offset in (-1, 0, 1)):
            last_day = day + timedelta(self.end <= self.start)
            opens = datetime.combine(day, self.start, zone).timestamp()
            closes = datetime.combine(last_day, self.end, zone).timestamp() + 1  # it is included
            if now < closes:
                return (False, opens) if now < opens else (True, closes)
        raise AssertionError("tomorrow's window has not ended")


class Tdm(Plugin, Restrict, Filter, LoadScore, JobOrder, Starving, Preempt, Timed, Shuffle):
    def configure(self, arguments: Arguments) -> None:
        self._windows = {
            key.removeprefix(_ZONE_ARGUMENT): _window(key, arguments.text(key))
            for key in arguments.with_prefix(_ZONE_ARGUMENT)
        }
        self._period = max(arguments.duration("tdm.evict.period") or 60.0, 1.0)
        with at("tdm"):
            named = arguments.text("tdm.timeZone")
            self._time_zone = parse_time_zone(named) if named else self.cluster.time_zone
        self._closed: list[str] = []
        self._next_change = self._next_eviction = -FOREVER

    def advance(self, now: float) -> float:
        if now >= self._next_change:
            states = {z: each.state(now, self._time_zone) for z, each in self._windows.items()}
            closed = [zone for zone, (is_open, _) in states.items() if not is_open]
            self.cluster.events.anything |= closed != self._closed
            self._closed = closed
            self._next_change = min((change for _, change in states.values()), default=FOREVER)
        return self._next_change

    def restrict(self, task: Task) -> Iterator[Rejection]:
        for zone, nodes in self._zones().items():
            if zone not in self._windows:
                yield Rejection(nodes, Verdict.NEVER, f"revocable zone {zone} has no window")
            elif not _may_use_zones(task.shape.annotations):
                yield Rejection(nodes, Verdict.NEVER, f"revocable zone {zone} is for marked pods")

    def filter(self, task: Task) -> Iterator[Rejection]:
        if self._closed and _may_use_zones(task.shape.annotations):
            for zone in self._closed:
                reason = f"revocable zone {zone} is open only {self._windows[zone]}"
                yield Rejection(self._nodes_of(zone), Verdict.NEVER, reason)

    def score_load(self, load: Load) -> Scores | None:
        if not (self._windows and _may_use_zones(load.shape.annotations)):
            return None
        lent = np.logical_or.reduce([self._nodes_of(zone) for zone in self._windows])
        return np.where(lent[load.rows], _SCORE, 0.0)

    def job_order(self, job: Job) -> float:
        return _is_preemptable(job)

    def equivalence_key(self, job: Job) -> Hashable:
        pods = (task for tasks in job.pending.values() for task in tasks)
        return _is_preemptable(job), any(task.preemptable for task in pods)

    def starving(self, job: Job) -> bool:
        return not _is_preemptable(job)

    def preemptable(self, search: VictimSearch, victim: Task) -> bool:
        if any(t.preemptable or _may_use_zones(t.shape.annotations) for t in search.tasks):
            return False
        if (job := victim.job) is None or self._zone_of(victim):
            return False
        taken = sum(each.job is job for each in search.taken)
        # The rest of a gang goes with the pod that breaks it, and counts in the budget.
        going = job.states[PLACED] if job.ready == job.spec.min_member else taken + 1
        return going <= self._budget(job, job.states[PLACED])

    def shuffle(self, shuffler: Shuffler, now: float) -> float:
        if not self._closed:
            return FOREVER
        if now < self._next_eviction:
            return self._next_eviction
        by_job: dict[Job, dict[Task, str]] = {}
        for zone in self._closed:
            for row in np.flatnonzero(self._nodes_of(zone)).tolist():
                for task in self.cluster.tasks_on.get(row, ()):
                    if task.job and task.state is PLACED:
                        by_job.setdefault(task.job, {})[task] = zone
        evicted = 0
        for job, zones in by_job.items():
            left = self._budget(job, job.running)
            for task in sorted(zones, key=lambda each: (each.priority, -each.order[0], each.key)):
                why = f"revocable zone {zones[task]} is open only {self._windows[zones[task]]}"
                going = len(shuffler.evict(task, why)) if left > 0 else 0
                left, evicted = left - going, evicted + going
        self._next_eviction = min(now + self._period, FOREVER if evicted else self._next_change)
        return self._next_eviction if evicted else FOREVER

    def _zone_of(self, task: Task) -> str | None:
        node = self.cluster.nodes.objects[task.row]
        return node.metadata.labels.get(keys.REVOCABLE_ZONE) if node else None

    def _budget(self, job: Job, available: int) -> int:
        """How many of the job's pods may be evicted at once."""
        least = self._budget_setting(job, keys.JDB_MIN_AVAILABLE)
        if least is not None:
            return max(available - least, 0)
        most = self._budget_setting(job, keys.JDB_MAX_UNAVAILABLE)
        unfinished = len(job.tasks) - job.states[SUCCEEDED] - job.states[FAILED]
        return 1 if most is None else max(most - (unfinished - available), 0)

    def _budget_setting(self, job: Job, key: str) -> int | None:
        if job.group is None or not (text := job.group.metadata.annotations.get(key)):
            return None
        if found := _BUDGET.fullmatch(text.strip()):
            return math.ceil(int(found[1]) * len(job.tasks) / 100) if found[2] else int(found[1])
        fault = f"{key}: {text[:40]!r} is not a number or a percentage; it is not used"
        self.cluster.changes.faults.append((job.group.ref, fault))
        return None

    def _zones(self) -> dict[str, Mask]:
        values = self.cluster.nodes.label(keys.REVOCABLE_ZONE).code_of
        return {zone: self._nodes_of(zone) for zone in values if zone}

    def _nodes_of(self, zone: str) -> Mask:
        return self.cluster.nodes.matching(selector_of({keys.REVOCABLE_ZONE: zone}))


def _window(key: str, text: str) -> _Window:
    if not (found := re.fullmatch(f"{_TIME}-{_TIME}", text, re.ASCII)):
        raise InputError(f"{key}: {text[:40]!r} is not a window such as 21:00-06:00")
    return _Window(time(int(found[1]), int(found[2])), time(int(found[3]), int(found[4])))


def _may_use_zones(annotations: Mapping[str, str]) -> bool:
    if keys.REVOCABLE_ZONE in annotations:
        return annotations[keys.REVOCABLE_ZONE] == "*"
    return annotations.get(keys.PREEMPTABLE) in TRUE


def _is_preemptable(job: Job) -> bool:
    return job.group is not None and job.group.metadata.setting(keys.PREEMPTABLE) in TRUE


PLUGIN = Tdm
