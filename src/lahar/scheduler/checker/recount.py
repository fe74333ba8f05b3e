"""Counts from scratch what the engine keeps up to date, and compares."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from lahar.api import keys
from lahar.api.core import Node
from lahar.api.pod import Pod
from lahar.api.quantity import PODS, Resources
from lahar.api.selectors import matches
from lahar.cluster.kept_room import KeptRoom
from lahar.cluster.model.task import NOWHERE, State
from lahar.cluster.model.terms import Query
from lahar.cluster.nodes.arrays import LARGEST
from lahar.cluster.state import Cluster
from lahar.scheduler.allocators.gpus.allocator import Gpus
from lahar.scheduler.binding.nominations import Nominations
from lahar.scheduler.checker.cards import shares_of
from lahar.scheduler.checker.chip_recount import ChipRecount
from lahar.scheduler.checker.devices import is_served_by_claims
from lahar.scheduler.checker.filters import host_ports, namespace_labels
from lahar.scheduler.checker.record import Entry, Record, footprint, with_granted
from lahar.scheduler.framework.violation import ViolationError, require

Tally = Counter[tuple[object, ...]]


class _Kept(NamedTuple):
    """Room kept for a nominated pod. The node is taken from the engine; the sums are recounted."""

    room: KeptRoom
    pod: Pod
    group: str
    node: str


class Recount:
    def __init__(self, record: Record, cluster: Cluster, nominations: Nominations) -> None:
        self._record = record
        self._cluster = cluster
        self._gpus = cluster.inventory(Gpus)
        self._chips = ChipRecount(record, cluster)
        self._names = cluster.nodes.names
        self._residents = record.residents()
        self._kept = [
            _Kept(room, room.assignment.task.pod, job.key, self._names[room.assignment.row])
            for job, nomination in nominations.by_job.items()
            for room in nomination.kept
            if cluster.is_kept(room)
        ]

    def compare(self) -> None:
        self._tasks()
        self._nodes()
        self._cards()
        kept = [each.room.assignment for each in self._kept]
        _same("the chip", self._chips.counted(), self._chips.recounted(self._residents, kept))
        self._ports()
        self._peers()
        self._jobs()
        self._queues()

    def _tasks(self) -> None:
        _same(
            "the place (node, leaving) of",
            {
                task.key: (self._names[task.row], task.state is State.LEAVING)
                for task in self._cluster.all_tasks()
                if task.row != NOWHERE
            },
            {entry.pod.key: (entry.node, entry.leaving) for entry in self._residents},
        )

    def _nodes(self) -> None:
        size: Tally = Counter()
        for node, amounts in self._record.sizes.items():
            _add(size, [node], amounts)
        used: Tally = Counter()
        for entry in self._residents:
            _add(used, [entry.node], entry.footprint)
        idle = size.copy()
        idle.subtract(used)
        free = idle.copy()
        free.subtract(self._kept_idle())
        for name, expected in (("allocatable", size), ("idle", idle), ("free", free)):
            found = {
                (node, resource): value
                for resource, column in getattr(self._cluster.nodes, name).items()
                for node, value in zip(self._names, column.tolist(), strict=True)
                if value
            }
            self._same_amounts(f"the {name} room of", found, expected)

    def _same_amounts(self, what: str, *both: Mapping[Any, object]) -> None:
        """As `_same`, by owner and resource. Devices are checked in their claims instead."""
        counted = (
            {
                key: value
                for key, value in amounts.items()
                if not is_served_by_claims(self._record, key[1], key[0])
            }
            for amounts in both
        )
        _same(what, *counted)

    def _kept_idle(self) -> Tally:
        """The idle room that nominations use on each node: the most by which, at any due time, the
        room due by then exceeds what terminating pods will have freed."""
        most: Tally = Counter()
        for node, due in {(kept.node, kept.room.due) for kept in self._kept}:
            lack: Tally = Counter()
            for kept in self._kept:
                if kept.node == node and kept.room.due <= due:
                    _add(lack, [node], footprint(kept.pod))
            for entry in self._residents:
                if entry.node == node and entry.leaving:
                    if self._cluster.tasks[entry.pod.key].gone_by <= due:
                        _add(lack, [node], entry.footprint, -1)
            most |= lack
        return most

    def _cards(self) -> None:
        shares = [
            (kept.node, grant.card, grant.memory, grant.cores)
            for kept in self._kept
            for grant in self._gpus.grant_in(kept.room.assignment.grants) or ()
        ]
        for entry in self._residents:
            shares += [(entry.node, *each) for each in self._shares(entry)]
        expected: Tally = Counter()
        for node, card, memory, cores in shares:
            expected.update({(node, card, "used_memory"): memory, (node, card, "users"): 1})
            expected[node, card, "used_cores"] += cores
        found = {
            (self._names[row], card, counter): value
            for counter in ("used_memory", "used_cores", "users")
            for row, values in enumerate(getattr(self._gpus.table, counter).tolist())
            for card, value in enumerate(values)
            if value
        }
        _same("the card", found, expected)

    def _shares(self, entry: Entry) -> list[tuple[int, int, int]]:
        """The card, memory and cores of each of the pod's shares."""
        cluster, task = self._cluster, self._cluster.tasks[entry.pod.key]
        if self._gpus not in task.shape.requests:
            return []
        usable = entry.node in self._record.sizes and self._gpus.table.cards.get(task.row)
        # Until its bind is sent, a recreated pod may still name the cards of the pod it replaces.
        usable = None if task in cluster.in_prebind else usable
        named = (
            shares_of(self._record, entry, self._record.all(Node)[entry.node]) if usable else None
        )
        # A pod whose annotations name no card is wherever the engine assumes it to be.
        return [
            (each.card, each.memory, each.cores)
            for each in named or self._gpus.grant_in(task.grants) or ()
        ]

    def _charge(self, entry: Entry) -> Resources:
        shares = [each[1:] for each in self._shares(entry)]
        amounts = entry.footprint | self._chips.charge(entry)
        return with_granted(amounts, entry.pod, shares) if shares else amounts

    def _ports(self) -> None:
        users = [(e.pod, e.node) for e in self._residents] + [(k.pod, k.node) for k in self._kept]
        expected: Tally = Counter((node, *port) for pod, node in users for port in host_ports(pod))
        found = {
            (self._names[row], *port, address): count
            for port, by_address in self._cluster.ports.items()
            for address, rows in by_address.items()
            for row, count in rows.items()
        }
        _same("the use of host port", found, expected)

    def _peers(self) -> None:
        for query, pods in self._cluster.peers.sets.items():
            members = [entry for entry in self._residents if self._meets(entry.pod, query)]
            present = Counter(entry.node for entry in members)
            coming = Counter(kept.node for kept in self._kept if self._meets(kept.pod, query))
            for counter, expected in (
                ("present", present),
                ("staying", Counter(entry.node for entry in members if not entry.leaving)),
                ("blocking", present + coming),
            ):
                found = {self._names[row]: n for row, n in getattr(pods, counter).items()}
                if found != expected:
                    _same(f"the count of {counter} pods that match {query} on", found, expected)

    def _meets(self, pod: Pod, query: Query) -> bool:
        namespace = pod.metadata.namespace
        for selector, listed, chosen in query:
            if not matches(selector, pod.metadata.labels):
                return False
            if namespace not in listed and (
                chosen is None or not matches(chosen, namespace_labels(self._record, namespace))
            ):
                return False
        return True

    def _jobs(self) -> None:
        expected: Tally = Counter()
        for key, members in self._record.members.items():
            require(key in self._cluster.jobs, f"the engine has lost the job {key}")
            for entry in members:
                expected[key, "pods that exist"] += 1
                expected[key, "bound"] += bool(entry.pod.spec.node_name)
                if entry.ready:
                    expected[key, "ready"] += 1
                    expected[key, "task", entry.pod.metadata.setting(keys.TASK_SPEC) or ""] += 1
                    if entry.node:
                        _add(expected, [key], self._charge(entry))
                        expected[key, PODS] -= 1
                expected[key, "waiting"] += not (entry.node or entry.pod.finished)
        found: Tally = Counter()
        for key, job in self._cluster.jobs.items():
            pending = sum(
                len(tasks) for kind, tasks in job.pending.items() if not kind.is_placeholder
            )
            counts = {"pods that exist": len(job.tasks), "bound": job.bound, "ready": job.ready}
            _add(found, [key], job.allocated | counts)
            found[key, "waiting"] = pending + job.states[State.GATED]
            found.update({(key, "task", role): n for role, n in job.ready_by_role.items()})
        self._same_amounts("the count of job", found, expected)

    def _queues(self) -> None:
        record = self._record
        counters: dict[str, Tally] = {
            counter: Counter() for counter in ("allocated", "leaving", "reserved", "pipelined")
        }
        for entry in self._residents:
            queues = record.queues_of(entry.group)
            _add(counters["allocated"], queues, self._charge(entry))
            if entry.leaving:
                _add(counters["leaving"], queues, self._charge(entry))
        for room, pod, group, _ in self._kept:
            shares = [
                (grant.memory, grant.cores)
                for grant in self._gpus.grant_in(room.assignment.grants) or ()
            ]
            _add(
                counters[room.counter],
                record.queues_of(group),
                with_granted(footprint(pod) | self._chips.granted(room.assignment), pod, shares),
            )
        for counter, expected in counters.items():
            found = {
                (name, resource): value
                for name, queue in self._cluster.queues.by_name.items()
                for resource, value in getattr(queue, counter).items()
            }
            self._same_amounts(f"what is {counter} in queue", found, expected)


def _add(tally: Tally, owners: Iterable[str], amounts: Mapping[str, int], sign: int = 1) -> None:
    for owner in owners:
        for resource, value in amounts.items():
            tally[owner, resource] += sign * min(value, LARGEST)


def _same(what: str, found: Mapping[Any, object], expected: Mapping[Any, object]) -> None:
    """A zero is as good as no entry."""
    for key in (*found, *expected):
        has, should = found.get(key) or 0, expected.get(key) or 0
        if has != should:
            raise ViolationError(f"{what} {key} is {has} in the engine, but {should} by a recount")
