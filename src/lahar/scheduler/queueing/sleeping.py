"""The unschedulable equivalence classes, indexed by the queueing hints that will wake them."""

from collections import OrderedDict, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from lahar.cluster.events import ClusterEvent, EventBatch
from lahar.scheduler.framework.hints import Hint
from lahar.scheduler.queueing.equivalence import EquivalenceClass
from lahar.scheduler.queueing.order import Entry, JobHeap, QueueOrder


@dataclass(slots=True, eq=False)
class HintGroup:
    """The classes that sleep on one hint."""

    hint: Hint
    heap: JobHeap
    members: dict[EquivalenceClass, Entry] = field(default_factory=dict)
    newcomers: dict[EquivalenceClass, None] = field(default_factory=dict)
    """Those that fell asleep after the hint last fired. They join the heap when it next does."""
    pushes: int = 0
    within_share: JobHeap | None = None
    """The part of the heap that is within its queues' fair shares, if that was worked out."""


class _Sleep(NamedTuple):
    groups: list[HintGroup]
    since: float


class Sleeping:
    """A hint that fires wakes its classes one at a time, in order, and only while `may_help` stays
    true. So one pod's end costs one attempt, however many jobs could have used its room."""

    def __init__(self, queues: QueueOrder) -> None:
        self._queues = queues
        self.classes: OrderedDict[EquivalenceClass, _Sleep] = OrderedDict()
        """Longest asleep first."""
        self._groups: dict[Hint, HintGroup] = {}
        self._by_event: dict[ClusterEvent, dict[HintGroup, None]] = defaultdict(dict)
        self.fired: dict[HintGroup, list[EventBatch]] = {}

    def add(self, entry: Entry, hints: Iterable[Hint], now: float) -> None:
        equivalents, groups = entry.equivalents, []
        for hint in hints:
            group = self._groups.get(hint)
            if group is None:
                group = self._groups[hint] = HintGroup(hint, JobHeap(self._queues))
                for event in hint.events:
                    self._by_event[event][group] = None
            if equivalents not in group.members:
                group.members[equivalents], group.newcomers[equivalents] = entry, None
                groups.append(group)
        self.classes[equivalents] = _Sleep(groups, now)

    def remove(self, equivalents: EquivalenceClass) -> None:
        sleep = self.classes.pop(equivalents, None)
        for group in sleep.groups if sleep else ():
            del group.members[equivalents]
            group.newcomers.pop(equivalents, None)
            if not group.members:
                del self._groups[group.hint]
                self.fired.pop(group, None)
                for event in group.hint.events:
                    del self._by_event[event][group]

    def notify(self, batch: EventBatch) -> list[EquivalenceClass]:
        """Fire the hints that these events may satisfy. Returns their urgent classes, which have
        no place in the order of queues and are to be woken at once."""
        events, urgent = batch.events(), []
        for group in self.fired if batch.freed or batch.shares_changed else ():
            group.within_share = None
        for group in {each: None for event in events for each in self._by_event[event]}:
            if group.hint.may_help(batch):
                self.fired.setdefault(group, []).append(batch)
                if group.pushes > 4 * len(group.members):
                    group.heap, group.pushes = JobHeap(self._queues), 0
                    group.newcomers = dict.fromkeys(group.members)
                for equivalents in group.newcomers:
                    if equivalents.urgent:
                        urgent.append(equivalents)
                    else:
                        group.heap.add(group.members[equivalents])
                group.pushes += len(group.newcomers)
                if group.newcomers or len(self.fired[group]) == 1:
                    group.newcomers, group.within_share = {}, None
        return urgent

    def still_fires(self, group: HintGroup) -> bool:
        batches = self.fired[group]
        while batches and not group.hint.may_help(batches[-1]):
            batches.pop()
        return bool(batches)
