"""Limits how often wrong predictions of run times can delay a holder."""

from typing import NamedTuple

from lahar.cluster.model.job import Job
from lahar.cluster.model.task import FOREVER
from lahar.scheduler.holds.hold import Hold


class Record(NamedTuple):
    misses: int = 0
    deadline: float = FOREVER
    """The earliest start that was predicted for the job since its last miss, plus the slack."""


class Misses:
    """A miss is a predicted start that passes with the job still waiting. After `most` of them, the
    job's holds go by time limits alone."""

    def __init__(self, most: int, slack: float) -> None:
        self._most = most
        self._slack = slack
        self.records: dict[Job, Record] = {}

    def may_predict(self, job: Job, now: float) -> bool:
        """Whether the job's next hold may rest on predictions."""
        misses, deadline = self.records.get(job, Record())
        if deadline < now:
            self.records[job] = Record(misses := misses + 1)
        return misses < self._most

    def set_lending(self, hold: Hold) -> None:
        """Set until when a hold that rests on predictions lends its room."""
        hold.lends_until = -FOREVER
        if hold.predicts and hold.expected < FOREVER:
            record, with_slack = self.records.get(hold.job, Record()), hold.expected + self._slack
            # Or else, after a pod that ended early, borrowers could follow each other for as long
            # as it was predicted to run.
            record = self.records[hold.job] = Record(
                record.misses, min(record.deadline, with_slack)
            )
            hold.lends_until = max(hold.expected, record.deadline)

    def forget(self, job: Job) -> None:
        self.records.pop(job, None)
