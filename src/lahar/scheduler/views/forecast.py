"""Keeps each waiting job's estimated start, and decides when to work the estimates out again."""

import logging
from collections.abc import Callable, Collection, Iterator
from weakref import WeakKeyDictionary

from lahar.api.core import ConfigMap
from lahar.cluster.model.job import Job
from lahar.cluster.model.task import FOREVER
from lahar.scheduler.cycle.loop import Cycle
from lahar.scheduler.views.carry_over import CarryOver
from lahar.scheduler.views.estimate import Estimate, NoEstimate
from lahar.scheduler.views.forward_run import Engine, ForwardRun
from lahar.scheduler.views.snapshot import snapshot

DEPTH = 100
"""How many jobs get an estimate: those that will start first."""
WORK_PER_STEP = 500
"""In the units of `Meter.work`. Beyond it, a run goes on in the next step."""
SHORTEST_PAUSE = 10.0
_PAUSE_PER_WORK = 0.002
"""Seconds between runs for each unit of work in the last, so that they take little of a core."""
_PAUSE_PER_CHANGE = 0.3
"""Seconds between runs for each estimate that changed, as that is a write to the API server."""
_QUANTILES = (0.5, 0.1, 0.9)
"""Of pods' predicted run times: for the estimate, and for the two ends of its range."""
_log = logging.getLogger(__name__)


class Forecast:
    """The only source of estimated starts. They come from the last `ForwardRun`s that ended."""

    def __init__(
        self, cycle: Cycle, new_engine: Callable[[], Engine], changed: Callable[[list[Job]], None]
    ) -> None:
        """`changed` is called with the jobs whose estimates a run has changed."""
        self._cycle = cycle
        self._new_engine = new_engine
        self._changed = changed
        self._estimates: WeakKeyDictionary[Job, Estimate] = WeakKeyDictionary()
        self._covered: Collection[str] = ()
        """The keys of the jobs that waited when the last run began."""
        self._first_start = FOREVER
        self._seen: tuple[int, int] | None = None
        """The scheduler's revision when the last run began."""
        self._cut_at: int | None = None
        """The depth of the last run, if it was cut short."""
        self._not_before = -FOREVER
        self._running: Iterator[int] | None = None

    def estimate_of(self, job: Job, now: float) -> Estimate | None:
        estimate = self._estimates.get(job)
        if estimate and estimate.start > now and not self._cycle.session.policy.started(job):
            return estimate
        return None

    def why_none(self, job: Job) -> NoEstimate:
        """Why a job that could start has no estimate."""
        if not self._can_estimate:
            return "no end known"
        if job in self._estimates or job.key not in self._covered:
            return "not yet"
        return "no end known" if self._cut_at is None else "too far"

    def advance(self, now: float) -> float:
        """Do one step's worth of a run, if one is due. Returns when to call again."""
        if self._running is None:
            due = max(now if self._seen != self._revision else self._first_start, self._not_before)
            if not (self._estimates or self._can_estimate):
                return FOREVER
            if due > now:
                return due
            self._running = self._run(now, DEPTH)
        work = 0
        for more in self._running:
            if (work := work + more) >= WORK_PER_STEP:
                return now
        self._running = None
        return self.advance(now)

    def bring_up_to_date(self, now: float, depth: int = DEPTH) -> None:
        """Make a whole run at once, unless the last one is up to date."""
        too_shallow = self._cut_at is not None and self._cut_at < depth
        if self._running or too_shallow or self._seen != self._revision or self._first_start <= now:
            self._running = None
            for _ in self._run(now, depth):
                pass

    @property
    def _revision(self) -> tuple[int, int]:
        return self._cycle.revision, len(self._cycle.pending.places)

    @property
    def _can_estimate(self) -> bool:
        """Whether a job waits, and the end of some pod may be known."""
        cluster = self._cycle.session.cluster
        ends = (
            cluster.timed or cluster.leaving or cluster.predictor.has_runs or cluster.reservations
        )
        has_windows = self._cycle.session.policy.config.plugin("tdm")
        return bool(self._cycle.pending.places and (ends or has_windows))

    def _run(self, now: float, depth: int) -> Iterator[int]:
        """Yields the work of each slice, and at its end replaces the estimates."""
        cycle, self._seen, cut_at = self._cycle, self._revision, None
        waiting = self._waiting() if self._can_estimate else {}
        estimates: dict[Job, Estimate] = {}
        work = 0
        if waiting:
            try:
                runs: list[ForwardRun] = []
                for more in self._forward_runs(set(waiting), now, depth, runs):
                    work += more
                    yield more
                estimates = {waiting[key]: _estimate(key, runs) for key in runs[0].starts}
                cut_at = depth if runs[0].cut_short else None
            except Exception:
                # An estimate is not worth stopping the scheduler for.
                if cycle.strict:
                    raise
                _log.exception("Estimating start times failed")
        self._covered, self._cut_at = set(waiting), cut_at
        before, self._estimates = dict(self._estimates), WeakKeyDictionary(estimates)
        changed = [job for job in before | estimates if before.get(job) != estimates.get(job)]
        self._changed([job for job in changed if job in cycle.pending.places])
        self._first_start = min((each.start for each in estimates.values()), default=FOREVER)
        if waiting:
            pause = work * _PAUSE_PER_WORK + len(changed) * _PAUSE_PER_CHANGE
            self._not_before = now + max(pause, SHORTEST_PAUSE)
        else:
            # Finding that there was nothing to estimate took a look at every pending job.
            self._not_before = now + len(cycle.pending.places) // 100 * _PAUSE_PER_WORK

    def _forward_runs(
        self, waiting: set[str], now: float, depth: int, done: list[ForwardRun]
    ) -> Iterator[int]:
        """Yields the work of each slice, and adds each run to `done`. There is only one unless
        it rests on predictions."""
        cycle, carry_over = self._cycle, CarryOver(self._cycle)
        batches = None
        for quantile in _QUANTILES:
            engine, work = self._new_engine(), 0
            cluster, nominations = cycle.session.cluster, cycle.nominations.by_job
            batches = batches or snapshot(cluster, nominations, (ConfigMap, *engine.watches))
            run = ForwardRun(engine, now, set(waiting), depth, quantile)
            for _ in run.slices(batches, carry_over):
                more, work = run.work - work, run.work
                yield more
            done.append(run)
            if not (done[0].predicted and done[0].starts):
                return

    def _waiting(self) -> dict[str, Job]:
        """By key, the jobs that have yet to start. It is empty if all will start at once."""
        cycle = self._cycle
        started, nominated = cycle.session.policy.started, cycle.nominations.by_job
        jobs = {
            job.key: job
            for job, (equivalents, _) in cycle.pending.places.items()
            if equivalents.feasible is not False and not started(job)
        }
        at_once = not cycle.session.cluster.leaving and all(j in nominated for j in jobs.values())
        return {} if at_once else jobs


def _estimate(key: str, runs: list[ForwardRun]) -> Estimate:
    start = runs[0].starts[key]
    if len(runs) == 1:
        return Estimate(start)
    starts = [run.starts[key] for run in runs if key in run.starts]
    return Estimate(start, min(starts), max(starts) if key in runs[-1].starts else None)
