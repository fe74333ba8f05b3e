"""Why a scheduling attempt did not start a job, and when to attempt it again."""

from collections.abc import Hashable
from enum import Enum
from typing import NamedTuple

from lahar.cluster.model.task import FOREVER
from lahar.scheduler.framework.hints import Hint
from lahar.scheduler.framework.hooks import Vote


class Cause(Enum):
    INVALID = "invalid"
    """Its PodGroup, its queue or its pods are invalid."""
    PODS = "pods"
    """Too few of its pods exist."""
    ON_HOLD = "on hold"
    """Its user or an administrator has told it not to start."""
    RULE = "rule"
    """A rule of its queue stops it, whatever room there is."""
    NEVER = "never"
    """Not even an empty cluster would take it."""
    ENQUEUE = "enqueue"
    """There is room, but a plugin does not admit it."""
    QUOTA = "quota"
    NODES = "nodes"
    HELD = "held"
    """The room that it needs is held for others."""
    PREEMPTED = "preempted"
    """There is room, but a waiting job would evict it at once."""
    EVICTING = "evicting"
    """Room is kept for it, and pods are leaving that room."""
    STARTING = "starting"
    """Room is kept for it while its pods are created or prepared."""


STOPPED = (Cause.INVALID, Cause.ON_HOLD, Cause.RULE)
"""A job that waits for one of these keeps no room, and its reason's `detail` is all to say."""


class Reason(NamedTuple):
    """Why a job waits. `views.diagnosis` formats it as a message."""

    cause: Cause
    detail: str = ""
    """By cause: the resource that the queue lacks, the other job's name, or the fault."""
    refusal: Vote | None = None
    """Why it is not admitted either."""

    @property
    def summary(self) -> Hashable:
        """The reason without its amounts, to tell whether it has really changed."""
        vote = self.refusal
        return self.cause, self.detail, vote and (vote.resource, vote.holds, vote.for_nodes)


class LoanTime(NamedTuple):
    """A job can borrow held room if either of these is short enough."""

    limit: float
    predicted: float
    """The time within which it will very likely end."""

    def is_within(self, most: "LoanTime") -> bool:
        return self.limit <= most.limit or self.predicted <= most.predicted


class Wait(NamedTuple):
    reason: Reason
    hints: tuple[Hint, ...] = ()
    until: float = FOREVER
    """When to attempt it again even if nothing changes."""
    may_hold: bool = False
    loan_time: LoanTime | None = None
    """If holds block the job, the longest that could still be backfilled."""

    def also(self, other: "Wait") -> "Wait":
        """This wait, with the hints and the retry time of `other` added."""
        return self._replace(hints=self.hints + other.hints, until=min(self.until, other.until))


OVER_SHARE = Wait(Reason(Cause.QUOTA))
"""The job is beyond its queue's fair share, and is attempted again after those within theirs."""
