"""Sums of what jobs use, for rules that group pods in a way of their own."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Generic, TypeVar

from lahar.api.quantity import Resources, add
from lahar.cluster.model.job import Job
from lahar.cluster.model.task import Task

Key = TypeVar("Key", bound=Hashable)


class Tally(Generic[Key]):
    """Once added to the cluster, it counts the pods of queues that are on nodes, and the room kept
    for nominated ones. Dry runs count too, and holds do not."""

    def __init__(self, keys_of: Callable[[Task, Job, int], Sequence[Key]]) -> None:
        """`keys_of` is given a task, its job and its row."""
        self.keys_of = keys_of
        self._counted: dict[tuple[Task, int, bool], list[tuple[Sequence[Key], Job, Resources]]] = {}
        self._amounts: dict[Key, Resources] = defaultdict(dict)
        self._jobs: dict[Key, Counter[Job]] = defaultdict(Counter)

    def amounts(self, key: Key) -> Resources:
        return self._amounts.get(key, {})

    def jobs(self, key: Key) -> Counter[Job]:
        return self._jobs.get(key) or Counter()

    def count(self, task: Task, row: int, charge: Resources, sign: int, *, kept: bool) -> None:
        place = (task, row, kept)
        if sign > 0:
            if task.job and (keys := self.keys_of(task, task.job, row)):
                self._counted.setdefault(place, []).append((keys, task.job, charge))
                self.add(keys, task.job, charge, 1, kept)
        elif counted := self._counted.get(place):
            # What was added is taken off, whatever has been edited since.
            self.add(*counted.pop(), -1, kept)
            if not counted:
                del self._counted[place]

    def clear(self) -> None:
        for (_, _, kept), counted in self._counted.items():
            for each in counted:
                self.add(*each, -1, kept)
        self._counted = {}

    def changed(self, key: Key, charge: Resources, sign: int, *, kept: bool) -> None:
        """For a subclass: `charge` was added under `key` (1), or taken off (-1)."""

    def add(self, keys: Sequence[Key], job: Job, charge: Resources, sign: int, kept: bool) -> None:
        """Add (1) or take off (-1) a charge under these keys, whether or not a pod has it."""
        for key in keys:
            add(self._amounts[key], charge, sign)
            jobs = self._jobs[key]
            jobs[job] += sign
            if not jobs[job]:
                del jobs[job]
            if not jobs:
                del self._jobs[key], self._amounts[key]
            self.changed(key, charge, sign, kept=kept)
