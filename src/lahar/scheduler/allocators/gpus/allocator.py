"""The allocator for Volcano's shared GPUs: `gpu-memory`, `gpu-number`, vGPU and MIG."""

from collections.abc import Iterator, Sequence

import numpy as np

from lahar.api import keys
from lahar.api.core import Node
from lahar.api.device_config import Nvidia, read_nvidia
from lahar.api.errors import InputError, at
from lahar.api.meta import Object
from lahar.api.pod import Pod
from lahar.api.quantity import GPU, VGPU_MEMORY, VGPU_NUMBER, Resources
from lahar.api.writes import Bind
from lahar.cluster.model.inventory import Grants
from lahar.cluster.model.task import Assignment, Task
from lahar.cluster.nodes.arrays import Amounts, resized
from lahar.cluster.state import Cluster
from lahar.scheduler.allocators.geometries_configmap import read_section, report_problems
from lahar.scheduler.allocators.gpus import cards
from lahar.scheduler.allocators.gpus.capability import over_capability
from lahar.scheduler.allocators.gpus.cards import Card, CardRequest, CardTable, Shares
from lahar.scheduler.allocators.gpus.node_lock import Locked, Unlocked
from lahar.scheduler.allocators.gpus.picker import CardPicker, CardScore
from lahar.scheduler.allocators.gpus.settings import Settings, read_settings
from lahar.scheduler.framework.allocator import Allocator
from lahar.scheduler.framework.hints import ANY_POD_LEAVES, Hint
from lahar.scheduler.framework.hooks import ReportsGpus, SharedGpu
from lahar.scheduler.framework.policy import Policy
from lahar.scheduler.framework.precondition import Precondition
from lahar.scheduler.framework.verdict import Rejection, Verdict

_NO_VGPU_NUMBER = (
    f"a container asks for vGPU memory with no {VGPU_NUMBER}, so the device plugin will give "
    "it no card, and may give its share to the node's next pod"
)


class Gpus(Allocator[CardRequest, Shares], ReportsGpus):
    """Always counts what bound pods hold. It hands out cards only as `deviceshare` says."""

    annotations = (*cards.CARD_SELECTORS, cards.GROUP_POLICY)
    charged = (VGPU_MEMORY,)

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.table = CardTable()
        self.picker = CardPicker(self, self.table, cluster.nodes)
        self._settings = Settings()
        self._scorers: Sequence[CardScore] = ()
        self._limits_queues = False
        self._stamp = 0
        self._nvidia: Nvidia | None = None
        self._no_geometries = ""
        """Why MIG cards are not used, if they are not."""

    def configure(self, policy: Policy) -> None:
        arguments = policy.arguments("deviceshare", "Predicate")
        rules = self._settings.exclusive_rules
        self._settings = read_settings(arguments) if arguments else Settings()
        self.configmap = self._settings.configmap
        self.outdated |= rules != self._settings.exclusive_rules
        self.labels = tuple(key for rule in self._settings.exclusive_rules for key, _ in rule)
        self._read_configmap()
        self.picker.schedule_policy = self._settings.schedule_policy
        self._scorers = policy.having(CardScore, "NodeOrder")
        self._limits_queues = bool(policy.quotas)

    def notice(self, obj: Object) -> Sequence[str]:
        self._read_configmap()
        return ()

    def request(self, pod: Pod) -> CardRequest | None:
        with at("resources"):
            request = cards.card_request(pod.spec)
        if request and request.sharing == "vgpu" and self.labels:
            labels = pod.metadata.labels.items()
            rules = tuple(each for each in self._settings.exclusive_rules if set(each) <= labels)
            asks = tuple(ask._replace(rules=rules) for ask in request.containers)
            return request._replace(containers=asks)
        return request

    def warning(self, request: CardRequest) -> str:
        return _NO_VGPU_NUMBER if request.lacks_number else ""

    def set_node(self, row: int, node: Node | None) -> bool:
        table = self.table
        found: tuple[Card, ...] = ()
        if node:
            try:
                found = cards.cards_of(node)
            except InputError as error:
                self.cluster.changes.faults.append((node.ref, f"{error}; its cards are not used"))
        if self._nvidia:
            found = cards.with_geometries(found, self._nvidia)
        table.also_whole.discard(row)
        if node and found and cards.offered_twice(node, found):
            table.also_whole.add(row)
        if found == table.cards.get(row, ()):
            return False
        smallest = table.smallest_vgpu
        table.set(row, found, self.cluster.nodes.size)
        if table.smallest_vgpu != smallest:
            self.cluster.shapes.update_charges()
        return True

    def recover(self, task: Task, row: int) -> Shares | None:
        request, table = self.request_of(task), self.table
        if not table.cards.get(row):
            return None
        try:
            if shares := table.read_shares(row, request, task.pod.metadata.annotations):
                return shares
        except InputError as error:
            self.cluster.changes.faults.append((task.pod.ref, str(error)))
        # It uses some card, whatever its annotations say: assume the first with room.
        assumed = tuple(
            ask.share(number, index, table.cards[row][index])
            for number, ask in enumerate(request.containers)
            for index in table.fitting(ask, row).nonzero()[0][: ask.cards].tolist()
        )
        return assumed or None

    def count(self, task: Task, row: int, grant: Shares, sign: int) -> None:
        self.table.count(row, grant, sign, self.request_of(task).containers[0].rules)

    def charge(self, request: CardRequest, grant: Shares | None) -> Resources:
        if request.sharing != "vgpu":
            return {}
        return cards.granted(grant) if grant else request.least_granted(self.table.smallest_vgpu)

    def restrict(self, task: Task) -> Iterator[Rejection]:
        if self._serves(task):
            asks = self.request_of(task).containers
            lacking = np.logical_or.reduce([self.picker.room(task, ask).lacking for ask in asks])
            if both := list(self.table.also_whole):
                wanted = max(ask.cards for ask in asks) + task.shape.request.get(GPU, 0)
                lacking[both] |= self.cluster.nodes.allocatable[GPU][both] < wanted
            if self._no_geometries and self.table.mig_rows:
                unused = lacking & self.cluster.nodes.mask(self.table.mig_rows)
                lacking &= ~unused
                reason = f"MIG cards are not used: {self._no_geometries}"
                yield Rejection(unused, Verdict.NEVER, reason)
            yield Rejection(lacking, Verdict.NEVER, "too few healthy GPUs of the size and type")

    def filter(self, task: Task) -> Iterator[Rejection]:
        request, picker = self.request_of(task), self.picker
        if self._serves(task):
            first, *others = request.containers
            full = picker.free_room(task, first).copies() == 0
            if self.table.also_whole:
                full |= picker.taken_whole(task, first)
            for ask in others:
                full |= picker.free_room(task, ask).copies() == 0
            # Containers may compete for the same cards.
            for row in (~full).nonzero()[0].tolist() if others else ():
                full[row] = not picker.pick(task, row)
            whole = request.sharing == "gpu-number"
            reason = "no GPU free" if whole else "no GPU with enough memory and cores left"
            if first.rules:
                reason += " and no other pod of its GPUExclusiveRules"
            if self.table.mig_rows and request.sharing == "vgpu":
                cut = full & self.table.is_cut.any(axis=1)
                full &= ~cut
                yield Rejection(cut, Verdict.BUSY, reason.replace("GPU", "MIG instance", 1))
            yield Rejection(full, Verdict.BUSY, reason)
        yield from self._over_capability(task)

    def hints(self, task: Task) -> Iterator[Hint]:
        if any(self._over_capability(task)):
            yield ANY_POD_LEAVES

    def slots(self, task: Task) -> Amounts | None:
        if not self._serves(task):
            return None
        return self.picker.free_room(task, self.request_of(task).containers[0]).copies()

    def choose(self, task: Task, row: int, earlier: Grants, prefer: Shares | None) -> Shares | None:
        if not self._serves(task):
            return None
        if prefer and not self.picker.still_serves(task, row, prefer):
            prefer = None
        if row not in self.table.mig_rows:
            return prefer or self.picker.pick(task, row, self._scorers) or None
        # The queue's capability was checked for this very pick, so take no more than it.
        picked = self.picker.pick(task, row)
        choices = filter(None, (prefer, picked))
        return min(choices, key=lambda shares: sum(each.memory for each in shares), default=None)

    def prebind(self, assignment: Assignment, bind: Bind, now: float) -> Sequence[Precondition]:
        shares = self.grant_in(assignment.grants)
        if not shares:
            return ()
        bind.cards = tuple(dict.fromkeys(share.card for share in shares))
        is_vgpu = self.request_of(assignment.task).sharing == "vgpu"
        if is_vgpu:
            ids = cards.format_vgpu_ids(shares, self.table.cards[assignment.row])
            bind.annotations |= {
                keys.VGPU_IDS: ids,
                "volcano.sh/devices-to-allocate": ids,
                "volcano.sh/vgpu-node": bind.node,
                "volcano.sh/vgpu-time": str(int(now)),
                "volcano.sh/bind-time": str(int(now)),
                "volcano.sh/bind-phase": "allocating",
            }
        else:
            # The device plugin tells a node's pods of equal size apart by this stamp alone.
            self._stamp = max(self._stamp + 1, int(now * 1e9))
            bind.annotations[keys.GPU_INDEX] = ",".join(map(str, bind.cards))
            bind.annotations["volcano.sh/predicate-time"] = str(self._stamp)
        if not self._settings.node_lock:
            return ()
        unlocked = Unlocked(self.cluster.nodes, assignment, "hamivgpu" if is_vgpu else "gpu")
        return unlocked, Locked(unlocked)

    def gpus_by_node(self) -> tuple[Amounts, Amounts]:
        table, rows = self.table, self.cluster.nodes.size
        in_use, total = (np.count_nonzero(each, axis=1) for each in (table.users, table.memory))
        return resized(in_use, rows), resized(total, rows)

    def shared_gpus(self) -> Iterator[SharedGpu]:
        cluster = self.cluster
        for row, found in self.table.cards.items():
            gpus = [SharedGpu(cluster.nodes.names[row], c.uuid, c.memory, []) for c in found]
            for task in cluster.tasks_on.get(row, ()) if found else ():
                for _, card, memory, cores, *_ in self.grant_in(task.grants) or ():
                    gpus[card].pods.append((task.pod.metadata.name, memory, cores))
            yield from (each for each in gpus if each.uuid)

    def _read_configmap(self) -> None:
        nvidia, problem, key = None, "", self.configmap
        if "vgpu" in self._settings.enabled:
            report_problems(self.cluster, key)
            nvidia, problem = read_section(self.cluster, key, read_nvidia)
        self.outdated |= nvidia != self._nvidia
        self._nvidia, self._no_geometries = nvidia, problem

    def _serves(self, task: Task) -> bool:
        return self.request_of(task).sharing in self._settings.enabled

    def _over_capability(self, task: Task) -> Iterator[Rejection]:
        if self._limits_queues:
            yield from over_capability(self, self.table, self.picker, self.cluster.nodes.size, task)
