"""The cluster's state, and the operations that put pods on nodes and take them off."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, tzinfo
from typing import Any, Protocol, TypeVar

from lahar.api.meta import Object, Ref
from lahar.api.pod import Pod
from lahar.api.quantity import Resources, add
from lahar.api.writes import Write
from lahar.cluster.events import EventBatch
from lahar.cluster.kept_room import HeldRoom, KeptOnNodes, KeptRoom
from lahar.cluster.model.inventory import AnyInventory, Grants
from lahar.cluster.model.job import Job
from lahar.cluster.model.peers import ByRow, MatchingPods, Peers, bump
from lahar.cluster.model.queues import Queue, Queues
from lahar.cluster.model.reservation import Reservation
from lahar.cluster.model.shape import Shape, Shapes
from lahar.cluster.model.task import FOREVER, LEAVING, NOWHERE, PENDING, Assignment, State, Task
from lahar.cluster.node_failures import NodeFailures
from lahar.cluster.node_usage import NodeUsage
from lahar.cluster.nodes.table import NodeTable
from lahar.cluster.past_use import PastUse
from lahar.cluster.prediction.predictor import Predictor
from lahar.cluster.tally import Tally
from lahar.cluster.usable import UsableRoom

AnyObject = TypeVar("AnyObject", bound=Object)
Found = TypeVar("Found")


class PodCounter(Protocol):
    """A plugin's own count of the pods on each node. Transactions undo it along with the rest."""

    def count(self, task: Task, row: int, sign: int) -> None:
        """`task` took (1) or left (-1) room on `row`, or room there is kept for it."""


@dataclass(slots=True)
class Changes:
    """Jobs that changed and have yet to be synced, and faults in objects to report as Events."""

    jobs: dict[Job, None] = field(default_factory=dict)
    statuses: list[Job] = field(default_factory=list)
    """Jobs of which only the PodGroup's status changed."""
    faults: list[tuple[Ref, str]] = field(default_factory=list)
    writes: list[Write] = field(default_factory=list)
    """Events, and other writes whose results nobody waits for."""


class Cluster:
    def __init__(self) -> None:
        self.now = 0.0
        """The time of the latest change or step."""
        self.time_zone: tzinfo | None = UTC
        """For times of day. None is the machine's."""
        self.nodes = NodeTable()
        self.usage = NodeUsage(self.nodes)
        self.shapes = Shapes()
        self.inventories: list[AnyInventory] = []
        self.device_revisions: Counter[int] = Counter()
        """By row; rises when an inventory says that the node's devices changed."""
        self.catch_up_at = FOREVER
        """When the inventories next have something to work in."""
        self.queues = Queues()
        self.usable = UsableRoom(self.nodes, self.queues.root)
        self.peers = Peers(self.all_tasks, self._regroup)
        self.jobs: dict[str, Job] = {}
        self.tasks: dict[str, Task] = {}
        self.placeholders: dict[Task, None] = {}
        self.tasks_on: dict[int, dict[Task, None]] = defaultdict(dict)
        self.leaving: dict[Task, None] = {}
        self.nominees: dict[str, tuple[Pod, Shape]] = {}
        """Other schedulers' pending pods that have a `nominatedNodeName`, by key."""
        self.owned_pods: dict[str, dict[Task, None]] = {}
        """By the uid of a pod, the pods that name it as an owner."""
        self.in_prebind: set[Task] = set()
        """Placed tasks whose binds have not been sent, so that they can simply be unplaced."""
        self.timed = False
        """Whether any job or pod has declared a time limit."""
        self.overrun: dict[Task, None] = {}
        """Tasks in borrowed room whose time limit has passed."""
        self.ports: dict[tuple[str, int], dict[str, ByRow]] = {}
        """By protocol and host port, then by address, the number of users on each node."""
        self.pod_counters: list[PodCounter] = []
        self.tallies: list[Tally[Any]] = []
        self.reservations: list[Reservation] = []
        """The valid ones that have not ended."""
        self.bound_for_reservation: frozenset[Task] = frozenset()
        """The pods of the job being attempted that are assumed to go to its reserved nodes."""
        self.node_failures = NodeFailures()
        self.past_use = PastUse()
        self.on_new_task: list[Callable[[Task], object]] = []
        """Plugins that are told of each pod once, when it is first seen."""
        self.predictor = Predictor()
        self.changes = Changes()
        self.events = EventBatch()
        self.kept_on_nodes = KeptOnNodes(self.nodes)
        self.revisions: dict[type[Object], int] = defaultdict(int)
        """By kind; rises with each change to an object in `stored`."""
        self._stored: dict[type[Object], dict[str, Any]] = defaultdict(dict)
        self._kept: dict[Task, dict[KeptRoom, Queue | None]] = {}

    def stored(self, kind: type[AnyObject]) -> dict[str, AnyObject]:
        """The objects of a kind that has no model of its own, such as PriorityClass, by key."""
        return self._stored[kind]

    def all_tasks(self) -> Iterator[Task]:
        yield from self.tasks.values()
        yield from self.placeholders

    def add_inventory(self, inventory: AnyInventory) -> None:
        """Call this before any pod or node is observed."""
        self.inventories.append(inventory)
        self.shapes.add_inventory(inventory)

    def catch_up_by(self, time: float = -FOREVER) -> None:
        """Have `Inventory.catch_up` called at that time; by default, before the next decision."""
        self.catch_up_at = min(self.catch_up_at, time)

    def inventory(self, kind: type[Found]) -> Found:
        return next(each for each in self.inventories if isinstance(each, kind))

    def add_pod_counter(self, counter: PodCounter) -> None:
        """Tell an empty counter of all that is on nodes now, and of every later change."""
        self.pod_counters.append(counter)
        for row, tasks in self.tasks_on.items():
            for task in tasks:
                counter.count(task, row, 1)
        for task, rooms in self._kept.items():
            for room in rooms:
                counter.count(task, room.assignment.row, 1)
        for held in self.kept_on_nodes.held:
            for task, row, _ in held.assignments:
                counter.count(task, row, 1)

    def add_tally(self, tally: Tally[Any]) -> None:
        """Have it count all that is on nodes now, afresh, and every later change."""
        self.remove_tally(tally)
        self.tallies.append(tally)
        for row, tasks in self.tasks_on.items():
            for task in tasks:
                if task.job and task.job.queue:
                    charge = _charge(task, task.grants, task.shape.footprint)
                    tally.count(task, row, charge, 1, kept=False)
        for task, rooms in self._kept.items():
            for room, queue in rooms.items():
                if queue:
                    _, row, grants = room.assignment
                    tally.count(task, row, _charge(task, grants, room.amounts), 1, kept=True)

    def remove_tally(self, tally: Tally[Any]) -> None:
        if tally in self.tallies:
            self.tallies.remove(tally)
            tally.clear()

    def attach(self, task: Task, row: int, grants: Grants) -> None:
        """Put a task on a node, and count it there, in its job and in its queue."""
        task.row, task.grants = row, grants
        self.tasks_on[row][task] = None
        if task.state is LEAVING:
            self.leaving[task] = None
        self._count(task, 1)

    def detach(self, task: Task) -> None:
        self._count(task, -1)
        del self.tasks_on[task.row][task]
        if task.state is LEAVING:
            del self.leaving[task]
        task.row = NOWHERE

    def set_state(self, task: Task, state: State) -> None:
        """Move a task between pending, placed and leaving, outside any transaction."""
        row = task.row
        if row != NOWHERE:
            self.detach(task)
        if task.job:
            task.job.count_state(task, -1)
            self.changes.jobs[task.job] = None
        task.state = state
        if task.job:
            task.job.count_state(task, 1)
        if row != NOWHERE and state is not PENDING:
            self.attach(task, row, task.grants)

    def keep(self, room: KeptRoom) -> None:
        task = room.assignment.task
        queue = task.job.queue if task.job else None
        self._kept.setdefault(task, {})[room] = queue
        self._count_kept(room, queue, 1)

    def release(self, room: KeptRoom) -> None:
        """Undo `keep`, unless that happened when its task changed or went."""
        task = room.assignment.task
        if (rooms := self._kept.get(task)) and room in rooms:
            queue = rooms.pop(room)
            if not rooms:
                del self._kept[task]
            self._count_kept(room, queue, -1)

    def release_all(self, task: Task) -> None:
        for room in list(self._kept[task]) if task in self._kept else ():
            self.release(room)

    def is_kept(self, room: KeptRoom) -> bool:
        return room in self._kept.get(room.assignment.task, ())

    def has_room_kept(self, task: Task) -> bool:
        return task in self._kept

    def count_held(self, held: HeldRoom, sign: int) -> None:
        """Take (1) or give back (-1) a hold's room. No object may be observed in between."""
        self.kept_on_nodes.count_held(held, sign)
        for each in held.assignments:
            task, shape = each.task, each.task.shape
            if each.grants or task.peers or shape.pod_rules or shape.ports or self.pod_counters:
                self._count_extras(each, sign, kept=True)

    def affinity_targets(self) -> set[Task]:
        """The running pods that nominated pods have required affinity to."""
        anchors: set[Task] = set()
        for task, rooms in self._kept.items():
            rows = [room.assignment.row for room in rooms]
            for term in task.shape.pod_rules.affinity if task.shape.pod_rules and rows else ():
                codes = self.nodes.label(term.topology_key).codes
                members = self.peers.sets[term.query].members
                anchors.update(
                    m for m in members if m.row != NOWHERE and codes[m.row] in codes[rows]
                )
        return anchors

    def recycle_rows(self, rows: set[int]) -> None:
        """Give up those of `rows` that have no node, no pod and no kept room."""
        nodes = self.nodes
        rows = {row for row in rows if nodes.objects[row] is None and not self.tasks_on.get(row)}
        if not rows:
            return
        rows -= {room.assignment.row for rooms in self._kept.values() for room in rooms}
        for row in sorted(rows):
            if nodes.row_of.get(nodes.names[row]) == row:
                nodes.recycle(row)

    def _count(self, task: Task, sign: int) -> None:
        shape, row, job = task.shape, task.row, task.job
        leaving = task.state is LEAVING
        self.nodes.use(row, shape.footprint, shape.padding, sign)
        if job is None or job.queue is None or row in self.usable.closed:
            self.usable.forget_totals()
        if leaving:
            self.kept_on_nodes.count_leaving(task, row, sign)
        if task.grants or task.peers or shape.pod_rules or shape.ports or self.pod_counters:
            self._count_extras(Assignment(task, row, task.grants), sign, kept=False)
        if job:
            if not leaving:
                job.count_ready(task, sign)
            if job.queue:
                self.queues.touched[job.queue] = None
                charge = shape.footprint
                if task.grants:
                    charge = _charge(task, task.grants, charge)
                    add(self.usable.overcharge, charge, sign)
                    add(self.usable.overcharge, shape.footprint, -sign)
                job.queue.count("allocated", charge, sign)
                if leaving:
                    job.queue.count("leaving", charge, sign)
                for tally in self.tallies:
                    tally.count(task, row, charge, sign, kept=False)

    def _count_kept(self, room: KeptRoom, queue: Queue | None, sign: int) -> None:
        self.kept_on_nodes.count_kept(room, sign)
        self._count_extras(room.assignment, sign, kept=True)
        if queue:
            task, row, grants = room.assignment
            charge = _charge(task, grants, room.amounts)
            queue.count(room.counter, charge, sign)
            for tally in self.tallies:
                tally.count(task, row, charge, sign, kept=True)

    def _count_extras(self, assignment: Assignment, sign: int, *, kept: bool) -> None:
        task, row, grants = assignment
        for inventory, grant in grants:
            inventory.count(task, row, grant, sign)
        for protocol, port, address in task.shape.ports:
            by_address = self.ports.setdefault((protocol, port), {})
            bump(by_address.setdefault(address, {}), row, sign)
            if not any(by_address.values()):
                del self.ports[protocol, port]
        if task.peers or task.shape.pod_rules:
            self.peers.count(task, row, sign, kept=kept)
        for counter in self.pod_counters:
            counter.count(task, row, sign)

    def _regroup(self, task: Task, peers: tuple[MatchingPods, ...]) -> None:
        for room in self._kept.get(task, ()):
            for sign, sets in ((-1, task.peers), (1, peers)):
                for each in sets:
                    each.count(task, room.assignment.row, sign, kept=True)
        job = task.job if task.state is PENDING else None
        if job:
            job.remove_pending(task)
        task.peers = peers
        if job:
            job.add_pending(task)
            self.changes.jobs[job] = None


def _charge(task: Task, grants: Grants, footprint: Resources) -> Resources:
    return footprint | task.shape.charge_with(grants) if grants else footprint
