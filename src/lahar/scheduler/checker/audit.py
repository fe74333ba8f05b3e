"""Follows a scheduler's input and output, and checks each of its steps."""

from collections.abc import Callable

from lahar.api.devices import ResourceClaim
from lahar.api.scheduling import PodGroup
from lahar.api.writes import Bind, Evict, Failure, Patch, Refusal, Step, Write
from lahar.cluster.model.task import NOWHERE
from lahar.cluster.state import Cluster
from lahar.scheduler.binding.nominations import Nominations
from lahar.scheduler.checker import devices, rules
from lahar.scheduler.checker.binds import check_bind, check_gang, check_placement
from lahar.scheduler.checker.evictions import check_evictions
from lahar.scheduler.checker.record import Entry, Record
from lahar.scheduler.checker.recount import Recount
from lahar.scheduler.framework.violation import require

_OBJECTS_PER_STEP = 200
"""The average number of objects recounted in a step. Larger clusters are recounted less often."""


class Checker:
    """Raises ViolationError from `check`. The caller keeps `record` up to date."""

    def __init__(
        self,
        record: Record,
        cluster: Cluster,
        nominations: Nominations,
        reason: Callable[[str, float], str | None],
    ) -> None:
        self.record = record
        self._cluster = cluster
        self._nominations = nominations
        self._reason = reason
        self._explained: set[tuple[str, str, int]] = set()
        self._credit = 0

    def settle(self, write: Write, refusal: Refusal | None) -> None:
        if refusal is None or not isinstance(write, Bind | Evict):
            return
        entry = self.record.find(write.target.key, write.target.uid)
        if entry is None:
            return
        entry.in_doubt |= refusal.failure is Failure.UNKNOWN
        if isinstance(write, Bind):
            entry.binding = entry.in_doubt
            self._follow_withdrawal(entry)
        elif refusal.failure is Failure.DENIED and not entry.in_doubt:
            entry.evicted = False

    def check(self, step: Step, now: float) -> None:
        record = self.record
        record.now = now
        record.reserved = {
            each.name: set(each.rows.values()) for each in self._cluster.reservations
        }
        clash = next(rules.clashes(record), None)
        require(clash is None, str(clash))
        for write in step.writes:
            if type(write) is Patch and write.target.kind is ResourceClaim:
                fault = next(devices.allocating(record, write), None)
                require(fault is None, f"the claim {write.target.key} is written, but {fault}")
        self._check_decisions(step.writes, now)
        self.record.nominated = []
        self._credit += _OBJECTS_PER_STEP
        if self._credit >= len(self.record.pods) + len(self.record.sizes):
            self._credit = 0
            Recount(self.record, self._cluster, self._nominations).compare()
            if step.wake_at is None or step.wake_at > now:
                self._check_reasons(now)

    def _check_decisions(self, writes: list[Write], now: float) -> None:
        record = self.record
        decisions = [write for write in writes if isinstance(write, Bind | Evict)]
        in_prebind = self._in_prebind({each.target.key for each in decisions if type(each) is Bind})
        if not decisions and not in_prebind:
            return
        residents = record.residents()
        record.nominated = [
            Entry(task.pod, job.key, task.shape.footprint, self._cluster.nodes.names[row])
            for job, nomination in self._nominations.by_job.items()
            for task, row, _ in (room.assignment for room in nomination.kept)
        ]
        groups: dict[str, None] = {}
        evictions: dict[Entry, Evict] = {}

        def place(entry: Entry, node: str) -> None:
            # Pods still in prebind do not show in which order they were placed.
            check_placement(record, entry, node, residents, in_order=not in_prebind)
            entry.planned, entry.in_doubt = node, False
            residents.append(entry)
            groups[entry.group] = None

        for write in decisions:
            entry = record.find(write.target.key, write.target.uid)
            require(entry, f"{write.target.key} is written to, but there is no such pod")
            assert entry is not None
            if isinstance(write, Bind):
                if entry.planned != write.node:
                    place(entry, write.node)
                first_try = not entry.bind_annotations
                entry.binding, entry.bind_annotations = True, write.annotations
                if first_try:
                    check_bind(record, entry, residents)
            elif not entry.evicted:
                require(not entry.pod.terminating, f"{entry.pod.key} is evicted while it leaves")
                entry.evicted, entry.in_doubt = True, False
                evictions[entry] = write
        for entry, node in in_prebind.items():
            place(entry, node)
        for key in groups:
            check_gang(record, key, evictions)
        check_evictions(record, self._cluster, self._nominations, evictions, groups, now)

    def _in_prebind(self, bound: set[str]) -> dict[Entry, str]:
        """Pods that this step placed without sending their binds yet."""
        in_prebind = {}
        for key, entry in self.record.pods.items():
            if not entry.pod.spec.node_name:
                self._follow_withdrawal(entry)
                if not entry.planned and key not in bound and (node := self._planned(entry)):
                    in_prebind[entry] = node
        return in_prebind

    def _follow_withdrawal(self, entry: Entry) -> None:
        """Forget a placement that the scheduler withdrew before any bind could take effect."""
        if entry.planned and not entry.binding and self._planned(entry) != entry.planned:
            entry.planned, entry.bind_annotations = "", {}

    def _planned(self, entry: Entry) -> str:
        task = self._cluster.tasks.get(entry.pod.key)
        return self._cluster.nodes.names[task.row] if task and task.row != NOWHERE else ""

    def _check_reasons(self, now: float) -> None:
        """Each waiting group must have a reason. Rechecked when its pending count changes."""
        groups = self.record.all(PodGroup)
        waiting = {
            (key, groups[key].metadata.uid, count)
            for key, members in self.record.members.items()
            if key in groups and (count := sum(entry.waiting for entry in members))
        }
        for key, _, _ in sorted(waiting - self._explained):
            require(self._reason(key, now), f"the job {key} waits, and no reason is given")
        self._explained = waiting
