"""Puts off a new Job's first status until it can have the counts of the first pods too."""

from lahar.controllers.workqueue import WorkQueue

_SCHEDULER_TIME = 5.0
"""How long the scheduler gets to admit a new group, or to say why it does not."""
_LONGEST_DELAY = 300.0
"""Long, because on an API server that lags this much, more writes only add to the lag."""


class FirstStatus:
    """An empty phase already means Pending, so writing it only informs."""

    def __init__(self, workqueue: WorkQueue, now: float) -> None:
        self._workqueue = workqueue
        self._latest = now + _LONGEST_DELAY
        self._due: float | None = None

    def can_wait(self, now: float, *, creating: bool) -> bool:
        """For a Job with no pods and no known obstacle. `creating` says that its group or its pods
        are being created."""
        if creating:
            self._due = None
        elif self._due is None:
            self._due = now + _SCHEDULER_TIME
        due = min(self._due or self._latest, self._latest)
        if now < due:
            self._workqueue.requeue_at(due)
        return now < due
