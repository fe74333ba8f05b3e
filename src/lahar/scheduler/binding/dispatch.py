"""Sends binds and evictions, and retries or undoes those that the API server refuses."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from lahar.api.timers import Timers
from lahar.api.writes import Bind, Event, Evict, Failure, Patch, Refusal, Write
from lahar.cluster.events import Freed
from lahar.cluster.model.job import Job
from lahar.cluster.model.loan import Loan
from lahar.cluster.model.task import LEAVING, NOWHERE, PENDING, PLACED, Assignment, Task
from lahar.cluster.state import Cluster
from lahar.scheduler.binding.nominations import Awaiting, Nominations
from lahar.scheduler.binding.prebind import Prebinder
from lahar.scheduler.binding.queue_gate import GateRemoved
from lahar.scheduler.binding.recent_evictions import Eviction, RecentEvictions
from lahar.scheduler.framework.allocator import allocators_of
from lahar.scheduler.framework.precondition import Failed, Precondition

_LONGEST_BACKOFF = 60.0
_EVICTION_BACKOFF = 300.0


@dataclass(slots=True)
class _InFlight:
    task: Task
    tries: int = 0
    in_doubt: bool = False
    """An earlier try may have been applied."""
    eviction: Eviction | None = None
    """Noted when it is sent, since the pod may be gone by the time of the answer."""


@dataclass(slots=True)
class Binding:
    assignments: list[Assignment]
    binds: dict[Task, Bind]
    preconditions: list[Precondition]
    lenders: tuple[str, ...]


class Dispatcher:
    def __init__(
        self, cluster: Cluster, timers: Timers, nominations: Nominations, *, write_status: bool
    ) -> None:
        self._cluster = cluster
        self._timers = timers
        self._nominations = nominations
        self._write_status = write_status
        self._attempts: dict[Write, _InFlight] = {}
        self.writes: list[Write] = []
        self.counts: Counter[str] = Counter()
        self.last_victims = 0
        self.recent_evictions = RecentEvictions()
        self.refusals: dict[Job, tuple[int, float, str]] = {}
        """For jobs whose binds failed: how often, when to try again, and why."""
        self._nominated: dict[Job, dict[str, Task]] = {}
        self.skip_prebind = False
        """For a scheduler whose writes go nowhere, so that no precondition would be met."""
        self.prebinder = Prebinder(cluster, timers, self._write, self._unplace)

    def prepare(
        self, assignments: Sequence[Assignment], lenders: tuple[str, ...], now: float
    ) -> Binding:
        """Ask the allocators what the binds need. This changes nothing."""
        binds: dict[Task, Bind] = {}
        preconditions: list[Precondition] = []
        for assignment in assignments:
            task = assignment.task
            bind = binds[task] = Bind(task.pod.ref, self._cluster.nodes.names[assignment.row])
            for allocator in allocators_of(task):
                preconditions += allocator.prebind(assignment, bind, now)
            if task.pod.spec.scheduling_gates:
                preconditions.append(GateRemoved(assignment))
            if lenders:
                bind.annotations |= Loan(lenders, task.limit).annotations()
        return Binding(list(assignments), binds, preconditions, lenders)

    def bind(self, binding: Binding, now: float, *, contested: bool) -> None:
        """Send the binds of pods that are placed, as soon as their preconditions are met.

        `contested` pods stay in prebind until the step ends. A job that takes their room
        meanwhile then evicts nothing.
        """
        assignments, binds, lenders = binding.assignments, binding.binds, binding.lenders
        job = assignments[0].task.job
        for task in binds if lenders or job in self._nominated else ():
            task.loan = Loan(lenders, task.limit) if lenders else None
            if job in self._nominated:
                self._nominated[job].pop(task.key, None)

        preconditions = [] if self.skip_prebind else binding.preconditions
        # Affinity and spread may rest on pods whose binds are put off, so those must go first.
        follows = self.prebinder.is_due and any(task.shape.pod_rules for task in binds)
        if preconditions or contested or follows or job in self.prebinder.by_job:
            self.prebinder.add(assignments, preconditions, partial(self._release, binds), now)
        else:
            self._release(binds, assignments)
        if follows:
            self.prebinder.advance(now)

    def evict(self, evictions: Sequence[tuple[Task, str, str]], claimant: str, now: float) -> None:
        """Each eviction is a victim, the action that chose it, and why."""
        for task, _, _ in evictions:
            # A pod that is not bound yet need only give its room back.
            if task in self._cluster.in_prebind:
                self.prebinder.abandon(task, "its room went to another job", now)
        evictions = [each for each in evictions if each[0].row != NOWHERE]
        for task, action, why in evictions:
            assert task.job is not None
            task.job.was_evicted = True
            task.gone_by = now + task.pod.spec.termination_grace_period_seconds
            self._cluster.events.freed.append(Freed.of(task))
            self._cluster.set_state(task, LEAVING)
            write = Evict(task.pod.ref, f"Pod is evicted, because {why}", action, claimant, why)
            eviction = Eviction.of(write, task.job, self._cluster.nodes.names[task.row], now)
            self._send(write, _InFlight(task, eviction=eviction))
        if evictions:
            self.counts["eviction transactions"] += 1
            self.last_victims = len(evictions)

    def adopt_nominations(self, job: Job) -> None:
        """Take over the `nominatedNodeName` that an earlier process wrote on the job's pods."""
        self._nominated[job] = {
            key: task
            for key, task in job.tasks.items()
            if task.state is PENDING and task.pod.status.nominated_node_name
        }

    def write_nominated_nodes(self, job: Job, assignments: Sequence[Assignment]) -> None:
        """Record on the pods where they are to go, so that a restart keeps their room."""
        if not assignments and job not in self._nominated:
            return
        names = self._cluster.nodes.names
        assignments = [each for each in assignments if not each.task.is_placeholder]
        kept = {assignment.task.key: assignment.task for assignment in assignments}
        for key, task in self._nominated.pop(job, {}).items():
            if key not in kept and job.tasks.get(key) is task and task.row == NOWHERE:
                self._set_nomination(task, None)
        for task, row, _ in assignments:
            self._set_nomination(task, names[row])
        if kept:
            self._nominated[job] = kept

    def settle(self, write: Write, refusal: Refusal | None, now: float) -> None:
        attempt = self._attempts.pop(write, None)
        if attempt is None:
            self.prebinder.settle(write, refusal, now)
            return
        if refusal is None:
            self._accepted(write, attempt.task)
            if attempt.eviction:
                self.recent_evictions.add(attempt.eviction)
        elif not self._still_wanted(write, attempt.task):
            return
        elif refusal.failure is Failure.DENIED and not attempt.in_doubt:
            undo = self._unbind if isinstance(write, Bind) else self._reinstate
            undo(attempt.task, refusal, now)
        else:
            # It may have happened, or the watch will show why not. Until then the room stays as
            # planned, and asking again is harmless.
            attempt.in_doubt |= refusal.failure is Failure.UNKNOWN
            attempt.tries += 1
            self._timers.set(
                write, now + _backoff(attempt.tries), partial(self._resend, write, attempt)
            )

    def _release(self, binds: dict[Task, Bind], ready: list[Assignment]) -> None:
        for each in ready:
            if not each.task.confirmed:
                self._send(binds[each.task], _InFlight(each.task))

    def _write(self, write: Write) -> None:
        self.writes.append(write)

    def _send(self, write: Write, attempt: _InFlight) -> None:
        self._attempts[write] = attempt
        self.writes.append(write)

    def _resend(self, write: Write, attempt: _InFlight) -> None:
        if self._still_wanted(write, attempt.task):
            self._send(write, attempt)

    def _still_wanted(self, write: Write, task: Task) -> bool:
        if self._cluster.tasks.get(task.key) is not task or task.row == NOWHERE:
            return False
        if isinstance(write, Bind):
            return not task.confirmed and not task.pod.terminating
        return not task.pod.terminating

    def _accepted(self, write: Write, task: Task) -> None:
        if isinstance(write, Bind):
            self.counts["binds"] += 1
            if task.job in self.refusals and not task.job.pending:
                del self.refusals[task.job]
            if self._write_status:
                message = f"Successfully assigned {task.key} to {write.node}"
                self.writes.append(Event(write.target, "Normal", "Scheduled", message))
        elif isinstance(write, Evict):
            self.counts["evictions"] += 1
            self._emit(Event(write.target, "Warning", "Evict", write.message))

    def _unbind(self, task: Task, refusal: Refusal, now: float) -> None:
        """Undo a refused bind and back off. A partly bound gang keeps the pod's room meanwhile."""
        job, assignment = task.job, Assignment(task, task.row, task.grants)
        self._make_pending(task)
        self.counts["refused binds"] += 1
        self._emit(
            Event(
                task.pod.ref, "Warning", "FailedScheduling", f"Binding rejected: {refusal.message}"
            )
        )
        if job is None:
            return
        retry_at = self._back_off(job, f"the API server refused to bind it: {refusal.message}", now)
        earlier = self._nominations.cancel(job)
        kept = [room.assignment for room in earlier.kept] if earlier else []
        self._cluster.events.freed += (Freed.of(each.task, each.row) for each in kept)
        if job.ready and (not job.whole or job.dependents_lacking()):
            assignments = [
                each for each in kept if each.task.job is job and each.task.state is PENDING
            ]
            self._nominations.make(job, [*assignments, assignment], Awaiting.RETRY, retry_at)

    def _unplace(self, job: Job, tasks: list[Task], failure: Failed, now: float) -> None:
        """Undo a placement whose binds were never sent."""
        for task in tasks:
            self._make_pending(task)
        if job.group:
            if failure.pause:
                self._back_off(job, f"it will be placed again, because {failure.reason}", now)
            message = f"Placement undone, because {failure.reason}"
            self._emit(Event(job.group.ref, "Warning", "FailedScheduling", message))

    def _make_pending(self, task: Task) -> None:
        self._cluster.events.freed.append(Freed.of(task))
        task.loan = None
        self._cluster.set_state(task, PENDING)

    def _back_off(self, job: Job, reason: str, now: float) -> float:
        """Record a failure, and return when the job may try again."""
        tries, retry_at, _ = self.refusals.get(job, (0, 0.0, ""))
        if retry_at <= now:
            tries, retry_at = tries + 1, now + _backoff(tries + 1)
        self.refusals[job] = (tries, retry_at, reason)
        return retry_at

    def _reinstate(self, task: Task, refusal: Refusal, now: float) -> None:
        """Undo a refused eviction. The preemptor's next attempt finds its nomination void."""
        task.eviction_backoff_until = now + _EVICTION_BACKOFF
        self._cluster.set_state(task, PLACED)
        self._cluster.events.anything = True
        self.counts["refused evictions"] += 1
        self._emit(
            Event(
                task.pod.ref, "Warning", "FailedEviction", f"Eviction rejected: {refusal.message}"
            )
        )

    def _set_nomination(self, task: Task, node: str | None) -> None:
        if node is None or task.pod.status.nominated_node_name != node:
            self.writes.append(
                Patch(task.pod.ref, {"status": {"nominatedNodeName": node}}, status=True)
            )

    def _emit(self, event: Event) -> None:
        if self._write_status:
            self.writes.append(event)


def _backoff(tries: int) -> float:
    return min(2.0 ** min(tries - 1, 16), _LONGEST_BACKOFF)
