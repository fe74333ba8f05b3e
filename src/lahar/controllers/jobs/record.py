"""The state of a Job that a restarted controller could not recover from its pods.

It is kept as JSON under one key of `status.controlledResources`. Volcano's CRD accepts that,
Volcano ignores it, and it changes in the same write as the phase. The format is stored in clusters,
so fields may be added but never changed.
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
    """The stored form of a `DelayedAction`."""

    task: str
    event: str
    action: str
    due: float
    pods: str


class Restart(Model, frozen=True):
    """A restart of some pods of one task. Those created before it must be deleted."""

    task: str
    pods: str
    retry: int
    """Its number among all the Job's restarts, the free ones included."""


class Record(Model, frozen=True):
    """The stored form. Sets of pods are by task, as ranges of indexes; see `PodHistory`."""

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


class DelayedAction(NamedTuple):
    """A policy has matched, and its action is due at this time unless it is cancelled first."""

    due: float
    task: str
    event: str
    action: str


@dataclass(slots=True)
class PodHistory:
    """The part of the record that changes with the pods, as bit sets."""

    succeeded: dict[str, Indexes] = field(default_factory=dict)
    """By task, the pods that succeeded. They never run again, even if the objects are deleted."""
    seen: dict[str, Indexes] = field(default_factory=dict)
    """By task, the pods whose disappearance would raise PodEvicted."""
    delayed_actions: dict[DelayedAction, Indexes] = field(default_factory=dict)
    """The actions that are waiting for their timeout, each with the pods that triggered it."""
    disrupted: dict[str, Indexes] = field(default_factory=dict)
    """By task, the pods that were disrupted and have not run since."""

    @classmethod
    def load(cls, record: Record) -> "PodHistory":
        if record is _BLANK:
            return cls()
        return cls(
            {task: from_text(pods) for task, pods in record.succeeded.items()},
            {task: from_text(pods) for task, pods in record.seen.items()},
            {
                DelayedAction(t.due, t.task, t.event, t.action): from_text(t.pods)
                for t in record.timers
            },
            {task: from_text(pods) for task, pods in record.disrupted.items()},
        )

    @property
    def is_empty(self) -> bool:
        return not (self.succeeded or self.seen or self.delayed_actions or self.disrupted)

    def stored_in(self, record: Record) -> Record:
        """Return `record` with this history in it."""
        if record is _BLANK and self.is_empty:
            return record
        return msgspec.structs.replace(
            record,
            succeeded={task: to_text(pods) for task, pods in self.succeeded.items() if pods},
            seen={task: to_text(pods) for task, pods in self.seen.items() if pods},
            disrupted={task: to_text(pods) for task, pods in self.disrupted.items() if pods},
            timers=tuple(
                Timer(delayed.task, delayed.event, delayed.action, delayed.due, to_text(pods))
                for delayed, pods in self.delayed_actions.items()
            ),
        )

    def within(self, kept: Callable[[str], Indexes]) -> "PodHistory":
        """Return a copy with only the pods that `kept` returns for each task's name."""
        return PodHistory(
            {task: pods & kept(task) for task, pods in self.succeeded.items()},
            {task: pods & kept(task) for task, pods in self.seen.items()},
            {
                delayed: left
                for delayed, pods in self.delayed_actions.items()
                if (left := pods & kept(delayed.task) if delayed.task else pods)
            },
            {task: pods & kept(task) for task, pods in self.disrupted.items()},
        )

    def differences(self, other: "PodHistory", task: str) -> Indexes:
        """Return the task's pods on which the two histories differ."""
        pods = 0
        for own, others in (
            (self.succeeded, other.succeeded),
            (self.seen, other.seen),
            (self.disrupted, other.disrupted),
        ):
            pods |= own.get(task, 0) ^ others.get(task, 0)
        for delayed in self.delayed_actions.keys() | other.delayed_actions.keys():
            if delayed.task == task:
                pods |= self.delayed_actions.get(delayed, 0) ^ other.delayed_actions.get(delayed, 0)
        return pods

    def copy(self) -> "PodHistory":
        return PodHistory(
            dict(self.succeeded), dict(self.seen), dict(self.delayed_actions), dict(self.disrupted)
        )

    def after_restart(self, restart: Restart | None) -> "PodHistory":
        """Return the history without the pods that `restart` replaces."""
        if restart is None:
            return self
        others = ~from_text(restart.pods)
        return self.within(lambda task: others if task == restart.task else ~0)

    def after_renewal(self, renewal: str) -> "PodHistory":
        """Return what is kept when the Job's version rises: the successes, unless by RestartJob."""
        return PodHistory({} if renewal == RESTART_JOB else dict(self.succeeded))
