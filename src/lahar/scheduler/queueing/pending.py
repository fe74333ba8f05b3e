"""The pending queue: every waiting job, and which of them to attempt next."""

import heapq
import itertools
from collections.abc import Collection, Hashable

from lahar.cluster.events import EventBatch
from lahar.cluster.model.job import Job
from lahar.cluster.model.queues import Queue
from lahar.cluster.model.task import FOREVER
from lahar.cluster.prediction.predictor import Predictor
from lahar.scheduler.framework.policy import Policy
from lahar.scheduler.framework.wait import LoanTime
from lahar.scheduler.queueing.equivalence import EquivalenceClass, JobKey
from lahar.scheduler.queueing.order import Entry, JobHeap, QueueKey, QueueOrder, first_valid
from lahar.scheduler.queueing.sleeping import HintGroup, Sleeping


class PendingQueue:
    """Urgent jobs go first, then those within their queues' fair shares, then those beyond.

    When an attempt fails, the job's whole equivalence class sleeps until one of its hints fires.
    """

    def __init__(self, policy: Policy, predictor: Predictor) -> None:
        self._predictor = predictor
        self._policy = policy
        self.classes: dict[Hashable, EquivalenceClass] = {}
        self.places: dict[Job, tuple[EquivalenceClass, JobKey]] = {}
        """Each waiting job's class and sort key."""
        self.by_priority: dict[int, dict[Queue, dict[EquivalenceClass, None]]] = {}
        """The classes that have no nomination, by priority and queue."""
        self.queue_order = QueueOrder(policy.line_key)
        self._generations = itertools.count(1)
        self._urgent: list[Entry] = []
        self._active = JobHeap(self.queue_order)
        self._over_share = JobHeap(self.queue_order)
        self._sleeping = Sleeping(self.queue_order)

    def add(self, job: Job, class_key: Hashable, urgency: float | None) -> EquivalenceClass:
        """Add or update a job. If that could change its class's answer, the class is woken.

        Jobs that have an `urgency` go before all queues, the lowest first. It is finite only for
        those that are nominated.
        """
        key = self._policy.job_key(job)
        if urgency is not None:
            # A gang that is partly bound goes before a job that has been put on top.
            top = -job.top if job.top and not job.ready else -FOREVER
            key, class_key = (urgency, top, *key), (urgency, class_key)
        limit = min([tasks[0].limit for tasks in job.pending.values()], default=FOREVER)
        predicted = self._predictor.of_pending(job).at_most
        needed = LoanTime(limit, FOREVER if predicted == limit else predicted)
        if job in self.places:
            old, old_key = self.places[job]
            if (old_key, old.key) == (key, class_key) and old.loan_time_at(
                old.index(key)
            ) == needed:
                return old
            self.remove(job)
        equivalents = self.classes.get(class_key)
        if equivalents is None:
            assert job.queue is not None
            equivalents = EquivalenceClass(class_key, job.queue, job.priority, urgency is not None)
            if urgency in (None, FOREVER):
                by_queue = self.by_priority.setdefault(job.priority, {})
                by_queue.setdefault(job.queue, {})[equivalents] = None
            self.classes[class_key] = equivalents
        index = equivalents.index(key)
        equivalents.job_keys.insert(index, key)
        equivalents.jobs.insert(index, job)
        equivalents.limits.insert(index, limit)
        equivalents.predictions.insert(index, needed.predicted)
        self.places[job] = (equivalents, key)
        # Behind a job that must wait, only one that can borrow held room could do better.
        may_borrow = equivalents.loan_time is not None and needed.is_within(equivalents.loan_time)
        if index == 0 or (may_borrow and self.is_asleep(equivalents)):
            self.wake(equivalents)
        return equivalents

    def remove(self, job: Job) -> None:
        if job not in self.places:
            return
        equivalents, key = self.places.pop(job)
        index = equivalents.index(key)
        del equivalents.job_keys[index], equivalents.jobs[index]
        del equivalents.limits[index], equivalents.predictions[index]
        if not equivalents.jobs:
            self._sleeping.remove(equivalents)
            equivalents.generation = 0
            del self.classes[equivalents.key]
            self._unindex(equivalents)
        elif index == 0 or not self.is_asleep(equivalents):
            self.wake(equivalents)

    def class_of(self, job: Job) -> EquivalenceClass | None:
        return self.places[job][0] if job in self.places else None

    def position(self, job: Job) -> tuple[bool, QueueKey, JobKey]:
        """Sorts waiting jobs in the order of their attempts, as it is while none starts."""
        equivalents, key = self.places[job]
        if equivalents.urgent:
            return False, [], key
        return True, self._policy.line_key(self._policy.line_of(job, equivalents.queue, key)), key

    def is_asleep(self, equivalents: EquivalenceClass) -> bool:
        return equivalents in self._sleeping.classes

    def next(self) -> Job | None:
        """The job to attempt. It stays next until its class is woken, deferred or put to sleep."""
        if self._sleeping.fired:
            self._wake_ahead_of(self._active)
        entry = first_valid(self._urgent) or self._active.first()
        if entry is None and self._sleeping.fired:
            self._wake_ahead_of(self._over_share)
            entry = self._active.first()
        entry = entry or self._over_share.first()
        return entry.job if entry else None

    def notify(self, batch: EventBatch) -> None:
        for equivalents in self._sleeping.notify(batch) if self._sleeping.classes else ():
            self.wake(equivalents)

    def wake(self, equivalents: EquivalenceClass) -> None:
        equivalents.over_share = False
        self._queue(equivalents, 0, self._active)

    def wake_job(self, job: Job) -> None:
        if job in self.places:
            self.wake(self.places[job][0])

    def wake_all(self) -> None:
        for equivalents in list(self._sleeping.classes):
            self.wake(equivalents)

    def promote(self, equivalents: EquivalenceClass) -> None:
        """Attempt the class next, ahead of the queue order."""
        heapq.heappush(self._urgent, self._entry(equivalents, 0)._replace(key=()))

    def defer(self, job: Job) -> None:
        """Attempt the job again after all that are within their queues' shares."""
        equivalents, key = self.places[job]
        self._queue(equivalents, equivalents.index(key), self._over_share)

    def sleep(self, equivalents: EquivalenceClass, now: float) -> None:
        hints, equivalents.hints = equivalents.hints, ()
        equivalents.over_share = False
        self._sleeping.add(self._entry(equivalents, 0), hints, now)

    def skip_to_borrower(self, job: Job, loan_time: LoanTime, holders: Collection[Job]) -> bool:
        """Queue the next job of this job's class that has a hold, or would end within `loan_time`.
        Return False if there is none."""
        equivalents, key = self.places[job]
        held = (self.places[each] for each in holders)
        indexes = [
            equivalents.index(own) for other, own in held if other is equivalents and own > key
        ]
        indexes += equivalents.borrowers(equivalents.index(key) + 1, loan_time)
        if indexes:
            heap = self._over_share if equivalents.over_share else self._active
            self._queue(equivalents, min(indexes), heap)
        return bool(indexes)

    def asleep_since(self, time: float) -> EquivalenceClass | None:
        """The class that has slept longest, if it fell asleep before `time`."""
        equivalents, sleep = next(iter(self._sleeping.classes.items()), (None, None))
        return equivalents if sleep and sleep.since < time else None

    def _unindex(self, equivalents: EquivalenceClass) -> None:
        by_queue = self.by_priority.get(equivalents.priority, {})
        if equivalents in by_queue.get(equivalents.queue, ()):
            del by_queue[equivalents.queue][equivalents]
            if not by_queue[equivalents.queue]:
                del by_queue[equivalents.queue]
            if not by_queue:
                del self.by_priority[equivalents.priority]

    def _wake_ahead_of(self, awake: JobHeap) -> None:
        """Of the classes whose hints have fired, wake the first, if it goes before all of `awake`.
        One that is beyond its queue's fair share does not go before any that is within."""
        sleeping = self._sleeping
        while True:
            best, first = None, awake.first()
            for group in list(sleeping.fired):
                entry = group.heap.first()
                if entry is None:
                    del sleeping.fired[group]
                elif awake is self._active and self._is_over_share(entry.equivalents):
                    entry = self._first_within_share(group)
                if entry and (first is None or self._goes_before(entry, first)):
                    best, first = group, entry
            if best is None or first is None:
                return None
            if sleeping.still_fires(best):
                return self.wake(first.equivalents)
            del sleeping.fired[best]

    def _first_within_share(self, group: HintGroup) -> Entry | None:
        if group.within_share is None:
            group.within_share = JobHeap(self.queue_order)
            for each, entry in group.members.items() if self._sleeping.still_fires(group) else ():
                if not (self._is_over_share(each) or each.urgent or each in group.newcomers):
                    group.within_share.add(entry)
        return group.within_share.first()

    def _is_over_share(self, equivalents: EquivalenceClass) -> bool:
        amounts = equivalents.amounts
        return amounts is not None and self._policy.is_over_share(equivalents.queue, amounts)

    def _goes_before(self, one: Entry, other: Entry) -> bool:
        if one.line == other.line:
            return one.key < other.key
        line_key = self._policy.line_key
        return (line_key(one.line), one.key) < (line_key(other.line), other.key)

    def _queue(self, equivalents: EquivalenceClass, index: int, heap: JobHeap) -> None:
        entry = self._entry(equivalents, index)
        if equivalents.urgent:
            heapq.heappush(self._urgent, entry)
        else:
            heap.add(entry)

    def _entry(self, equivalents: EquivalenceClass, index: int) -> Entry:
        self._sleeping.remove(equivalents)
        equivalents.generation = next(self._generations)
        key, job = equivalents.job_keys[index], equivalents.jobs[index]
        line = self._policy.line_of(job, equivalents.queue, key)
        return Entry(key, equivalents.generation, equivalents, job, line)
