"""Recounts the use of Ascend chips, to compare with the engine's counters."""

from collections import Counter
from collections.abc import Iterable

from lahar.cluster.model.inventory import Grants
from lahar.cluster.model.task import Assignment
from lahar.cluster.state import Cluster
from lahar.scheduler.allocators.ascend.allocator import Ascend
from lahar.scheduler.checker.chips import Share, chip_shares, memory_of
from lahar.scheduler.checker.record import Entry, Record

_Counts = Counter[tuple[str, str, str, str]]
"""By node, `commonWord`, chip and what is counted."""


class ChipRecount:
    def __init__(self, record: Record, cluster: Cluster) -> None:
        self._record = record
        self._cluster = cluster
        self._ascend = cluster.inventory(Ascend)

    def counted(self) -> _Counts:
        counts: _Counts = Counter()
        for row, node in self._ascend.by_row.items():
            for key, use in node.use.items():
                place = (self._cluster.nodes.names[row], *key)
                _add(counts, place, use.users, use.memory, use.cores + use.percent)
        return counts

    def recounted(self, residents: Iterable[Entry], kept: Iterable[Assignment]) -> _Counts:
        names = self._cluster.nodes.names
        held = [(entry.node, self._shares(entry)) for entry in residents]
        counts: _Counts = Counter()
        for node, shares in held + [(names[row], self._in(grants)) for _, row, grants in kept]:
            for each in shares:
                _add(counts, (node, each.model.common_word, each.chip), 1, each.memory, each.cores)
        return counts

    def charge(self, entry: Entry) -> dict[str, int]:
        asks = self._ascend in self._cluster.tasks[entry.pod.key].shape.requests
        return dict(memory_of(self._shares(entry))) if asks else {}

    def granted(self, assignment: Assignment) -> dict[str, int]:
        return dict(memory_of(self._in(assignment.grants)))

    def _shares(self, entry: Entry) -> list[Share]:
        task = self._cluster.tasks[entry.pod.key]
        named = chip_shares(self._record, entry) if entry.pod.spec.node_name else []
        # Until it is bound, or if its annotations name no chip, it is where the engine has it.
        return named or (self._in(task.grants) if task.grants else [])

    def _in(self, grants: Grants) -> list[Share]:
        return [Share(*each[1:]) for each in self._ascend.grant_in(grants) or ()]


def _add(counts: _Counts, place: tuple[str, str, str], users: int, memory: int, cores: int) -> None:
    counts.update({(*place, "users"): users, (*place, "memory"): memory, (*place, "cores"): cores})
