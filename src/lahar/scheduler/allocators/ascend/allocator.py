"""The allocator for Ascend chips that are shared as vNPUs."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence

import numpy as np

from lahar.api.core import Node
from lahar.api.device_config import DEFAULT_VNPUS, Vnpus, read_vnpus
from lahar.api.errors import InputError, at
from lahar.api.meta import Object
from lahar.api.pod import Pod
from lahar.api.quantity import Resources, parse_resources
from lahar.api.writes import Bind
from lahar.cluster.model.inventory import Grants
from lahar.cluster.model.task import Assignment, Task
from lahar.cluster.nodes.arrays import LARGEST, Amounts, Scores
from lahar.cluster.state import Cluster
from lahar.scheduler.allocators.ascend import annotations
from lahar.scheduler.allocators.ascend.annotations import Chip, Shares
from lahar.scheduler.allocators.ascend.chips import ALL_CORES, NodeChips, Registration
from lahar.scheduler.allocators.ascend.requests import MODE, ChipRequest, chip_request
from lahar.scheduler.allocators.geometries_configmap import read_section, report_problems
from lahar.scheduler.allocators.gpus.node_lock import Locked, Unlocked
from lahar.scheduler.allocators.gpus.settings import Settings, read_settings
from lahar.scheduler.framework.allocator import Allocator
from lahar.scheduler.framework.policy import Policy
from lahar.scheduler.framework.precondition import Precondition
from lahar.scheduler.framework.verdict import Rejection, Verdict

_CACHED_REQUESTS = 1024
_NO_CHIPS = Registration({}, hami_core=False)


class Ascend(Allocator[ChipRequest, Shares]):
    """It reads no node and no pod unless `deviceshare.AscendHAMiVNPUEnable` is on."""

    annotations = (MODE,)

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.by_row: dict[int, NodeChips] = {}
        self._settings = Settings()
        self._vnpus: Vnpus | None = None
        self._problem = ""
        self._offered: dict[int, Resources] = {}
        self._cache: dict[Hashable, tuple[int, Scores]] = {}
        """Values for each node, as of a `NodeTable.clock`."""
        self._cached_at = -1

    def configure(self, policy: Policy) -> None:
        arguments = policy.arguments("deviceshare", "Predicate")
        self._settings = read_settings(arguments) if arguments else Settings()
        self.configmap = self._settings.configmap
        self._read_configmap()

    def notice(self, obj: Object) -> Sequence[str]:
        self._read_configmap()
        return ()

    def request(self, pod: Pod) -> ChipRequest | None:
        if self._vnpus is None:
            return None
        with at("resources"):
            return chip_request(pod, self._vnpus)

    def set_node(self, row: int, node: Node | None) -> bool:
        if self._vnpus is None and row not in self.by_row:
            return False
        found, offered = _NO_CHIPS, dict[str, int]()
        if node and self._vnpus is not None:
            found, offered = self._read_node(node, self._vnpus)
        before = self.by_row[row].registration if row in self.by_row else _NO_CHIPS
        if (found, offered) == (before, self.offers(row)):
            return False
        self._node(row).registration, self._offered[row] = found, offered
        return True

    def offers(self, row: int) -> Resources:
        return self._offered.get(row, {})

    def recover(self, task: Task, row: int) -> Shares | None:
        request = self.request_of(task)
        try:
            if shares := annotations.read_shares(task.pod.metadata.annotations, request):
                return shares
        except InputError as error:
            self.cluster.changes.faults.append((task.pod.ref, str(error)))
        # It uses some chips, whatever its annotations say: assume the first with room.
        return self._node(row).pick(request) or None

    def count(self, task: Task, row: int, grant: Shares, sign: int) -> None:
        self._node(row).count(grant, sign)
        self.cluster.nodes.touch(row)

    def charge(self, request: ChipRequest, grant: Shares | None) -> Resources:
        memory: Counter[str] = Counter()
        for share in grant or ():
            memory[share.model.resource_memory_name] += share.memory
        for ask in () if grant else request.containers:
            memory[ask.model.resource_memory_name] += ask.chips * ask.memory
        return {name: min(amount, LARGEST) for name, amount in memory.items() if amount}

    def restrict(self, task: Task) -> Iterator[Rejection]:
        request, nodes = self.request_of(task), self.cluster.nodes
        for word in request.unknown:
            shared = (row for row, each in self.by_row.items() if word in each.registration.chips)
            why = self._problem or f"vnpus in ConfigMap {self.configmap} lacks them"
            yield Rejection(nodes.mask(shared), Verdict.NEVER, f"{word} chips are not used: {why}")
        if request.fault:
            yield Rejection(nodes.present.copy(), Verdict.NEVER, request.fault)
        elif request.containers:
            able = self._by_node(
                ("unused", request), lambda each: bool(NodeChips(each.registration).pick(request))
            )
            mode = " in the mode hami-core" if request.hami_core else ""
            reason = f"too few healthy Ascend chips of the size and type{mode}"
            yield Rejection(able == 0, Verdict.NEVER, reason)

    def filter(self, task: Task) -> Iterator[Rejection]:
        if (slots := self.slots(task)) is not None:
            yield Rejection(
                slots == 0, Verdict.BUSY, "no Ascend chip with enough memory and cores left"
            )

    def slots(self, task: Task) -> Amounts | None:
        request = self.request_of(task)
        if not request.containers:
            return None
        return self._by_node(request, lambda each: each.copies(request)).astype(np.int64)

    def scores(self, request: ChipRequest) -> Scores:
        """By `deviceshare.SchedulePolicy`. Do not change the result."""
        policy = self._settings.schedule_policy
        return self._by_node((policy, request), lambda each: each.score(request, policy))

    def choose(self, task: Task, row: int, earlier: Grants, prefer: Shares | None) -> Shares | None:
        request, node = self.request_of(task), self._node(row)
        if prefer and node.still_serves(request, prefer):
            return prefer
        return node.pick(request, self._settings.schedule_policy) or None

    def prebind(self, assignment: Assignment, bind: Bind, now: float) -> Sequence[Precondition]:
        shares = self.grant_in(assignment.grants)
        if not shares:
            return ()
        request = self.request_of(assignment.task)
        bind.annotations |= annotations.bind_annotations(request, shares, bind.node, now)
        chips = self.by_row[assignment.row].registration.chips
        bind.cards = bind.cards or tuple(
            chip.index for s in shares for chip in chips[s.model.common_word] if chip.id == s.chip
        )
        if not self._settings.node_lock:
            return ()
        unlocked = Unlocked(self.cluster.nodes, assignment, annotations.LOCK)
        return unlocked, Locked(unlocked)

    def _node(self, row: int) -> NodeChips:
        if row not in self.by_row:
            self.by_row[row] = NodeChips(_NO_CHIPS)
        return self.by_row[row]

    def _read_configmap(self) -> None:
        vnpus, problem, key = None, "", self.configmap
        if self._settings.ascend:
            report_problems(self.cluster, key)
            vnpus, problem = read_section(self.cluster, key, read_vnpus, missing=DEFAULT_VNPUS)
            vnpus = vnpus or Vnpus()
        self.outdated |= (vnpus, problem) != (self._vnpus, self._problem)
        self._vnpus, self._problem = vnpus, problem
        # The names stay, as tasks that were counted with them have yet to be counted out.
        names = (each.resource_memory_name for each in vnpus.configs) if vnpus else ()
        self.charged = tuple(dict.fromkeys((*self.charged, *names)))

    def _read_node(self, node: Node, vnpus: Vnpus) -> tuple[Registration, Resources]:
        """Its chips, and their memory and cores, which its device plugin does not list."""
        marks, prefix = node.metadata.annotations, annotations.REGISTER
        chips: dict[str, tuple[Chip, ...]] = {
            key.removeprefix(prefix): () for key in marks if key.startswith(prefix)
        }
        if not chips:
            return _NO_CHIPS, {}
        size, offered = parse_resources(node.status.allocatable or node.status.capacity), {}
        for model in (each for each in vnpus.configs if size.get(each.resource_name)):
            try:
                found = annotations.read_chips(marks, model.common_word)
            except InputError as error:
                self.cluster.changes.faults.append((node.ref, f"{error}; its chips are not used"))
                continue
            if found:
                chips[model.common_word] = found
                memory = sum(max(chip.devmem, model.largest_request) for chip in found)
                offered[model.resource_memory_name] = memory
                offered[model.resource_core_name] = sum(max(c.devcore, ALL_CORES) for c in found)
        mode = marks.get(annotations.HAMI_CORE)
        return Registration(chips, mode == "true" if mode else vnpus.hami_vnpu_core), offered

    def _by_node(self, key: Hashable, value: Callable[[NodeChips], float]) -> Scores:
        """`value` for each node, worked out again only where something has changed."""
        nodes = self.cluster.nodes
        if self._cached_at != nodes.epoch or len(self._cache) > _CACHED_REQUESTS:
            self._cache, self._cached_at = {}, nodes.epoch
        if key in self._cache:
            clock, values = self._cache[key]
            rows = (nodes.changed_at > clock).nonzero()[0].tolist()
        else:
            values, rows = np.zeros(nodes.size), list(self.by_row)
        for row in filter(self.by_row.__contains__, rows):
            values[row] = value(self.by_row[row])
        self._cache[key] = nodes.clock, values
        return values
