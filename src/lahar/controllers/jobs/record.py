"""What a Job's pods cannot tell a controller that has just started.

It is kept as JSON under one key of `status.controlledResources`. Volcano's CRD accepts that,
Volcano ignores it, and it changes in the same write as the phase. The format is stored in
clusters, so fields may be added but never changed.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from lahar.api.batch import Job
from lahar.api.meta import Model
from lahar.controllers.jobs.indexes import Indexes, from_text, to_text
from lahar.controllers.jobs.phases import RESTART_JOB

RECORD = "lahar.dev/record"


class Timer(Model, frozen=True):
    task: str
    event: str
    action: str
    due: float
    pods: str


class Restart(Model, frozen=True):
    """These pods of one task must go if they were made before this restart."""

    task: str
    pods: str
    retry: int
    """Its number among all the Job's restarts, the free ones included."""


class Record(Model, frozen=True):
    succeeded: dict[str, str] = {}
    seen: dict[str, str] = {}
    timers: tuple[Timer, ...] = ()
    renewal: str = ""
    """RestartJob or ResumeJob, if that began this version. It decides what older pods may stay."""
    restart: Restart | None = None
    """The latest restart of less than the whole Job."""
    command: str = ""
    """The uid of the latest Command that was obeyed."""
    sizes: str = ""
    """The replica counts that the plugins' objects were written for."""
    disrupted: dict[str, str] = {}
    free_restarts: int = 0
    """Restarts that `status.retryCount` leaves out, as the Job was not at fault."""

    def encode(self) -> str | None:
        text = msgspec.json.encode(self).decode()
        return None if text == "{}" else text


_BLANK = Record()


def record_of(job: Job) -> Record:
    text = job.status.controlled_resources.get(RECORD)
    try:
        return msgspec.json.decode(text, type=Record) if text else _BLANK
    except msgspec.DecodeError:
        return _BLANK  # edited by hand: carry on from what the pods show, as after a takeover


class Alarm(NamedTuple):
    """A policy has matched, and its action is due at this time unless it is cancelled first."""

    due: float
    task: str
    event: str
    action: str


@dataclass(slots=True)
class Memory:
    """The part of the record that pods change, in the form that is quick to change."""

    succeeded: dict[str, Indexes] = field(default_factory=dict)
    """By task. They never run again, even when the pod objects go."""
    seen: dict[str, Indexes] = field(default_factory=dict)
    """By task, the pods whose disappearance would set off a policy."""
    alarms: dict[Alarm, Indexes] = field(default_factory=dict)
    """With the pods that set off each."""
    disrupted: dict[str, Indexes] = field(default_factory=dict)
    """By task, the pods that were disrupted and have not run since."""

    @classmethod
    def load(cls, record: Record) -> "Memory":
        return cls(
            {task: from_text(pods) for task, pods in record.succeeded.items()},
            {task: from_text(pods) for task, pods in record.seen.items()},
            {Alarm(t.due, t.task, t.event, t.action): from_text(t.pods) for t in record.timers},
            {task: from_text(pods) for task, pods in record.disrupted.items()},
        )

    def stored_in(self, record: Record) -> Record:
        return msgspec.structs.replace(
            record,
            succeeded={task: to_text(pods) for task, pods in self.succeeded.items() if pods},
            seen={task: to_text(pods) for task, pods in self.seen.items() if pods},
            disrupted={task: to_text(pods) for task, pods in self.disrupted.items() if pods},
            timers=tuple(
                Timer(alarm.task, alarm.event, alarm.action, alarm.due, to_text(pods))
                for alarm, pods in self.alarms.items()
            ),
        )

    def within(self, kept: Callable[[str], Indexes]) -> "Memory":
        """As if each task had only ever run the pods that `kept` gives for its name."""
        return Memory(
            {task: pods & kept(task) for task, pods in self.succeeded.items()},
            {task: pods & kept(task) for task, pods in self.seen.items()},
            {
                alarm: left
                for alarm, pods in self.alarms.items()
                if (left := pods & kept(alarm.task) if alarm.task else pods)
            },
            {task: pods & kept(task) for task, pods in self.disrupted.items()},
        )

    def differences(self, other: "Memory", task: str) -> Indexes:
        """The task's pods of which the two tell different things."""
        pods = 0
        for own, others in (
            (self.succeeded, other.succeeded),
            (self.seen, other.seen),
            (self.disrupted, other.disrupted),
        ):
            pods |= own.get(task, 0) ^ others.get(task, 0)
        for alarm in self.alarms.keys() | other.alarms.keys():
            if alarm.task == task:
                pods |= self.alarms.get(alarm, 0) ^ other.alarms.get(alarm, 0)
        return pods

    def copy(self) -> "Memory":
        return self.within(lambda task: ~0)

    def after_restart(self, restart: Restart | None) -> "Memory":
        if restart is None:
            return self
        others = ~from_text(restart.pods)
        return self.within(lambda task: others if task == restart.task else ~0)

    def after_renewal(self, renewal: str) -> "Memory":
        """What is remembered into a new version of the Job."""
        return Memory({} if renewal == RESTART_JOB else dict(self.succeeded))
