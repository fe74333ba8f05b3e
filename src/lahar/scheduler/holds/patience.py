"""Lets a hold lapse when none of its awaited pods with no time limit ends in `holdPatience`."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

from lahar.cluster.events import Freed
from lahar.cluster.model.job import Job
from lahar.cluster.model.task import FOREVER, State, Task
from lahar.scheduler.holds.hold import Hold


@dataclass(slots=True)
class _Record:
    span: float
    since: float
    awaited: set[Task] = field(default_factory=set)
    given_up: set[Task] = field(default_factory=set)


class Patience:
    """Tracks when each job's hold lapses. After a lapse, the job assumes that the pods it waited
    for never end, and its next hold waits twice as long, so that it cannot starve."""

    def __init__(self, span: float) -> None:
        self._span = span
        self.records: dict[Job, _Record] = {}

    def watch(self, hold: Hold, now: float) -> None:
        """Set the time at which a hold that was planned, or has made progress, will lapse."""
        awaited = {
            task
            for task, (_, end, _) in hold.awaited.items()
            if end == FOREVER and task.state is State.PLACED
        }
        record, hold.lapses = self.records.get(hold.job), FOREVER
        if not awaited:
            return
        if record is None or record.since < hold.job.placed_at:
            record = self.records[hold.job] = _Record(self._span, now)
        if not record.awaited:
            record.since = now
        record.awaited, hold.lapses = awaited, record.since + record.span

    def lapse(self, job: Job) -> None:
        record = self.records[job]
        record.given_up |= record.awaited
        record.awaited, record.span = set(), 2 * record.span

    def given_up(self, job: Job) -> Collection[Task]:
        """The running pods that the job no longer waits for."""
        return self.records[job].given_up if job in self.records else ()

    def note_freed(self, freed: list[Freed], now: float) -> bool:
        """Note that these pods ended. Returns whether some job had given up on one of them."""
        if not self.records:
            return False
        tasks, given_up_ended = {each.task for each in freed}, False
        for record in self.records.values():
            if not record.awaited.isdisjoint(tasks):
                record.awaited, record.since = record.awaited - tasks, now
            if not record.given_up.isdisjoint(tasks):
                record.given_up, given_up_ended = record.given_up - tasks, True
        return given_up_ended

    def copy_of_records(self) -> dict[Job, _Record]:
        return {job: replace(r, given_up=set(r.given_up)) for job, r in self.records.items()}

    def forget(self, job: Job) -> None:
        self.records.pop(job, None)
