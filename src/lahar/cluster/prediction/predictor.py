"""Learns from each pod that ends, and predicts the run time of the others.

A prediction is a quantile of the latest runs in the pod's most specific category that has enough
of them. For a running pod, only the runs that lasted longer than it has so far count.
"""

import sys
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from lahar.api.disruptions import cause_of
from lahar.api.meta import seconds
from lahar.api.pod import Pod
from lahar.cluster.model.job import Job
from lahar.cluster.model.task import FOREVER, NOWHERE, PLACED, Prediction, Task
from lahar.cluster.prediction.categories import Category, categories
from lahar.cluster.prediction.run_times import LONGEST_RUN, RunTimes

_QUANTILES = (0.5, 0.75, 0.9)
"""Those of a `Prediction`."""
_FEWEST_LONGER = 3
_FIRST_DOUBLING = 512
_PARTS_OF_A_LIMIT = 100_000
"""The run time of a pod with a time limit is kept as a part of that limit."""
_SAME_RUN = 60.0
"""The pods of one role that start within this time count as one run."""
_WORTH_A_REVISION = (1, 2, 4)
"""Multiples of a category's fewest runs at which predictions are made again."""
_PREDICTIONS_PER_RUN = 4
_FEWEST_FOR_DRIFT = 16
_MOST_UNREAD = 10_000
_INTERRUPTED = ("Restarting", "Aborting", "Aborted")
_UNKNOWN = Prediction(FOREVER, FOREVER, FOREVER)


class Predictor:
    def __init__(self) -> None:
        self.run_times = RunTimes()
        self.enabled = True
        self.learns = True
        self.revision = 0
        """Predictions are kept until it rises."""
        self._fresh_runs = 0
        """How many runs it has learned from since the waiting jobs were last predicted."""
        self._has_news = False
        """Whether some category knows much more than it did then."""
        self._unfinished: dict[Task, list[str]] = {}
        """The running pods that count as unfinished runs, with the keys of their categories."""
        self.outcomes: deque[tuple[Prediction, float]] = deque(maxlen=_MOST_UNREAD)
        """For each run that ended, what the runs before it predicted, and its true length."""

    @property
    def has_runs(self) -> bool:
        return self.enabled and bool(self.run_times)

    def adopt(self, run_times: RunTimes) -> None:
        self.run_times, self._has_news, self._fresh_runs = run_times, True, sys.maxsize
        self._unfinished.clear()
        self.outcomes.clear()

    def is_worth_revising(self, waiting: int) -> bool:
        """Whether to predict that many waiting jobs again. The more they are, the more runs must
        have ended first, so that each costs little."""
        if self._has_news:
            return self._fresh_runs * _PREDICTIONS_PER_RUN >= waiting
        return self._fresh_runs >= _FEWEST_FOR_DRIFT + waiting

    def revise(self) -> None:
        for task in [task for task in self._unfinished if task.row == NOWHERE]:
            self._finish(task)
        self.revision, self._has_news, self._fresh_runs = self.revision + 1, False, 0

    def of(self, task: Task, age: float = 0.0) -> Prediction:
        """For a pod that has run for `age`. It stays the same until the pod outlasts it, or
        its age has doubled."""
        if not self.has_runs:
            return _UNKNOWN
        doublings = int(age / _FIRST_DOUBLING).bit_length()
        known, basis = task.prediction, (self.revision, task.limit, doublings)
        if known is None or task.prediction_basis != basis or known.median < age:
            known = task.prediction = self._predict(task, age)
            task.prediction_basis = basis
        return known

    def of_pending(self, job: Job) -> Prediction:
        """For the longest of the job's pending pods."""
        if not (self.has_runs and job.pending):
            return _UNKNOWN
        found = [self.of(tasks[0]) for tasks in job.pending.values()]
        return found[0] if len(found) == 1 else Prediction(*map(max, *found))

    def similar_runs(self, task: Task, age: float) -> list[float]:
        """Run times above `age`, in seconds, that the pod could have; the shortest first."""
        return _in_seconds(task, _longer(self._known(self._categories(task)), task, age))

    def note_end(self, task: Task, pod: Pod, now: float) -> None:
        """Learn from a running pod that has finished or is deleted, unless it was cut short."""
        if task in self._unfinished:
            self._finish(task)
        job, began = task.job, task.pod.status.start_time or pod.status.start_time
        ran = task.state is PLACED and began and pod.metadata.uid == task.pod.metadata.uid
        if not (self.enabled and self.learns and ran and job and job.group) or task.is_service:
            return
        if cause_of(pod) or (job.owner and job.owner.status.state.phase in _INTERRUPTED):
            return
        if len(job.tasks) > 1 and _run_goes_on(task, job):
            return
        lasted, found = max(_ended(pod, now) - seconds(began), 1), categories(task, job)
        runs = next(self._known(found), None)
        if runs and (before := _prediction(task, runs)).median < FOREVER:
            self.outcomes.append((before, lasted))
        whole, parts = _scale(task)
        run = min(max(round(lasted / whole * parts), 1), LONGEST_RUN)
        self._fresh_runs += 1
        for key, _, fewest in found:
            self._has_news |= self.run_times.add(key, run) / fewest in _WORTH_A_REVISION

    def _predict(self, task: Task, age: float) -> Prediction:
        found = self._categories(task)
        nearest = next(known := self._known(found), None)
        if nearest is None:
            return _UNKNOWN
        usual = _prediction(task, nearest)
        if not age:
            return usual
        if age > 2 * usual.at_most:
            self._note_unfinished(task, found)
        if longer := _longer(chain([nearest], known), task, age):
            return _prediction(task, longer)
        # It has outlasted nearly all like it. Such pods tend to overrun by as much again.
        guess = age + max(age - usual.median if usual.median < FOREVER else age, 1)
        guess = min(guess, task.limit) if age <= task.limit else guess
        return Prediction(guess, guess, FOREVER)

    def _note_unfinished(self, task: Task, found: Sequence[Category]) -> None:
        """Until it ends, count a pod as an endless run of its name. If the first to end were
        crashes, all the others would otherwise be predicted to be as short."""
        keys = [each.key for each in found if each.is_named]
        if keys and self.learns and task.job and not task.job.outlasted_its_name:
            task.job.outlasted_its_name, self._unfinished[task] = True, keys
            self._count_unfinished(keys, 1)

    def _finish(self, task: Task) -> None:
        self._count_unfinished(self._unfinished.pop(task), -1)

    def _count_unfinished(self, keys: list[str], change: int) -> None:
        for key in keys:
            self.run_times.count_unfinished(key, change)
        self.revision, self._has_news = self.revision + 1, True
        self._fresh_runs += 1

    def _categories(self, task: Task) -> Sequence[Category]:
        predictable = self.has_runs and not task.is_service
        return categories(task, task.job) if predictable and task.job else []

    def _known(self, found: Sequence[Category]) -> Iterator[Sequence[float]]:
        """The runs of each category that has enough, as they are stored."""
        for key, _, fewest in found:
            if len(runs := self.run_times.of(key)) >= fewest:
                yield runs


def quantile(ordered: Sequence[float], part: float) -> float:
    return ordered[int(part * len(ordered))]


def _prediction(task: Task, ordered: Sequence[float]) -> Prediction:
    return Prediction(*_in_seconds(task, [quantile(ordered, part) for part in _QUANTILES]))


def _longer(known: Iterable[Sequence[float]], task: Task, age: float) -> Sequence[float]:
    """The finished runs above `age` in the first category that has enough of those."""
    whole, parts = _scale(task)
    for runs in known:
        longer = runs[bisect_right(runs, age / whole * parts) : bisect_left(runs, FOREVER)]
        if len(longer) >= _FEWEST_LONGER:
            return longer
    return ()


def _in_seconds(task: Task, runs: Sequence[float]) -> list[float]:
    (whole, parts), deadline = _scale(task), task.deadline
    return [min(run / parts * whole, deadline) for run in runs]


def _scale(task: Task) -> tuple[float, int]:
    """A time in seconds, and the number that is stored for it."""
    limit = task.limit
    return (limit, _PARTS_OF_A_LIMIT) if 0 < limit < FOREVER else (1, 1)


def _run_goes_on(task: Task, job: Job) -> bool:
    """Whether a pod that started with it, in its role, still runs."""
    # Pods mostly end in the order of their creation.
    return any(
        other.state is PLACED
        and other is not task
        and other.role == task.role
        and abs(other.started - task.started) < _SAME_RUN
        for other in reversed(job.tasks.values())
    )


def _ended(pod: Pod, now: float) -> float:
    """The pod's own times count, because the watch may show its end late."""
    meta = pod.metadata
    deleted = seconds(meta.deletion_timestamp, now) - (meta.deletion_grace_period_seconds or 0)
    return min(seconds(pod.finished_at, now), deleted)
