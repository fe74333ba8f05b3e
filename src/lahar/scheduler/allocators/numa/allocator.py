"""The allocator for exclusive CPUs. The kubelet chooses them, so it predicts and writes nothing."""

from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter

from lahar.api.core import Node
from lahar.api.errors import InputError, at
from lahar.api.meta import Object
from lahar.api.numa import BEST_EFFORT, POLICIES, POLICY_ANNOTATION, Numatopology
from lahar.api.numa_cells import Counts, Report, report_of
from lahar.api.pod import Pod
from lahar.api.writes import Bind
from lahar.cluster.model.inventory import Grants
from lahar.cluster.model.task import Assignment, Task
from lahar.cluster.nodes.arrays import Amounts
from lahar.cluster.state import Cluster
from lahar.scheduler.allocators.numa.attribution import Unlisted, attribute, predict
from lahar.scheduler.allocators.numa.kubelet import admit, assume, less
from lahar.scheduler.allocators.numa.request import CpuGrant, CpuRequest, cpu_request
from lahar.scheduler.allocators.numa.table import CellTable
from lahar.scheduler.framework.allocator import Allocator
from lahar.scheduler.framework.hints import Hint
from lahar.scheduler.framework.policy import Policy
from lahar.scheduler.framework.precondition import Precondition
from lahar.scheduler.framework.verdict import Rejection, Verdict

_STATIC_POD_UID = "kubernetes.io/config.hash"
_NOT_GUARANTEED = (
    f"{POLICY_ANNOTATION} has no effect: only a Guaranteed pod without pod-level resources gets "
    "exclusive CPUs"
)


class NumaCpus(Allocator[CpuRequest, CpuGrant]):
    """Without the plugin `numa-aware`, no pod has a request for it and it reads no object."""

    watches = (Numatopology,)
    annotations = (POLICY_ANNOTATION,)

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.table = CellTable(cluster.nodes, self._grants_on)
        self._enabled = False
        self._newcomers: dict[int, set[Task]] = {}
        """By row, the unlisted pods that were first seen there since the last cycle."""

    def configure(self, policy: Policy) -> None:
        enabled = policy.arguments("numa-aware", "Predicate") is not None
        if enabled != self._enabled:
            self._enabled, self.outdated = enabled, True
            for row in self.cluster.nodes.present.nonzero()[0].tolist():
                self._read(row, exists=enabled)

    def request(self, pod: Pod) -> CpuRequest | None:
        with at("resources"):
            return cpu_request(pod) if self._enabled else None

    def warning(self, request: CpuRequest) -> str:
        return "" if request.is_guaranteed else _NOT_GUARANTEED

    def set_node(self, row: int, node: Node | None) -> bool:
        if not self._enabled or self.cluster.nodes.present[row] == (node is not None):
            return False
        return self._read(row, exists=node is not None)

    def notice(self, obj: Object) -> Iterable[str]:
        """An update that only confirms what was predicted disturbs no hold and wakes no job."""
        nodes = self.cluster.nodes
        row = nodes.row_of.get(obj.key) if self._enabled else None
        if row is not None and nodes.present[row] and self._read(row, exists=True):
            return (obj.key,)
        return ()

    def recover(self, task: Task, row: int) -> CpuGrant | None:
        report = self.table.reports.get(row)
        if report is None:
            return None
        containers = self.request_of(task).containers
        cpus = self._listed(task, report, by_name=not task.planned) or self._believed(task, row)
        if cpus is None:
            self._newcomers.setdefault(row, set()).add(task)
            cpus = assume(report.layout, self.table.use(row).idle, containers)
        return CpuGrant(row, containers, cpus) if any(cpus) else None

    def refresh(self, now: float) -> None:
        """Place the newcomers in cells together, as they are not seen in order of age."""
        while self._newcomers:
            row, newcomers = self._newcomers.popitem()
            tasks = [each for each in self._users(row) if each in newcomers]
            if tasks and row in self.table.reports:
                before = self._view(row)
                for task in tasks:
                    self._regrant(task, None)
                self._infer(row, tasks, [None] * len(tasks))
                self.cluster.events.anything |= self._view(row) != before

    def count(self, task: Task, row: int, grant: CpuGrant, sign: int) -> None:
        self.table.count(row, grant, sign)

    def restrict(self, task: Task) -> Iterator[Rejection]:
        policy, containers, _ = self.request_of(task)
        if policy:
            reason = f"no Numatopology with the static CPU manager and the policy {policy}"
            if policy not in POLICIES:
                reason = f"the pod's NUMA policy {policy[:40]!r} is none of {', '.join(POLICIES)}"
            yield Rejection(~self.table.with_policy(policy), Verdict.NEVER, reason)
        if self._may_be_refused(task):
            reason = "NUMA cells too small even when empty"
            yield Rejection(self.table.too_small(containers), Verdict.NEVER, reason)

    def filter(self, task: Task) -> Iterator[Rejection]:
        if (slots := self.slots(task)) is not None:
            yield Rejection(slots == 0, Verdict.BUSY, "too few free CPUs in a NUMA cell")

    def hints(self, task: Task) -> Iterable[Hint]:
        """None: `notice` names the node if an update changes anything."""
        return ()

    def slots(self, task: Task) -> Amounts | None:
        if not self._may_be_refused(task):
            return None
        return self.table.rooms(self.request_of(task).containers).slots

    def choose(
        self, task: Task, row: int, earlier: Grants, prefer: CpuGrant | None
    ) -> CpuGrant | None:
        """What the kubelet will choose, whatever was kept for the pod."""
        containers = self.request_of(task).containers
        if not containers or row not in self.table.reports:
            return None
        layout, idle, _ = self.table.use(row)
        cpus = admit(layout, idle, containers) or assume(layout, idle, containers)
        return CpuGrant(row, containers, cpus)

    def prebind(self, assignment: Assignment, bind: Bind, now: float) -> Iterable[Precondition]:
        return ()

    def _may_be_refused(self, task: Task) -> bool:
        policy, containers, _ = self.request_of(task)
        return self.table.may_refuse and bool(containers) and policy != BEST_EFFORT

    def _read(self, row: int, *, exists: bool) -> bool:
        """Read the node's Numatopology, and give its pods their grants anew. Returns whether that
        changed anything."""
        source = self.cluster.stored(Numatopology).get(self.cluster.nodes.names[row])
        report = None
        try:
            report = report_of(source.spec) if source and exists else None
        except InputError as error:
            assert source is not None
            self.cluster.changes.faults.append((source.ref, f"{error}; the object is not used"))
        if report is None and row not in self.table.reports:
            return False
        before = self._view(row)
        newcomers = self._newcomers.pop(row, ())
        self.table.set(row, report)
        users = self._users(row) if report else []
        believed = {task: self._believed(task, row) for task in users if task not in newcomers}
        for task in self.cluster.tasks_on.get(row, ()):
            self._regrant(task, None)
        if report:
            unlisted = []
            for task in users:
                by_name = not task.planned or _has_started(task)
                if cpus := self._listed(task, report, by_name=by_name):
                    self._regrant(task, cpus)
                else:
                    unlisted.append(task)
            self._infer(row, unlisted, [believed.get(task) for task in unlisted])
        return self._view(row) != before

    def _infer(self, row: int, tasks: Sequence[Task], believed: Sequence[Counts | None]) -> None:
        """Give grants to pods that have none and are not listed."""
        table, report = self.table, self.table.reports[row]
        pods = [
            Unlisted(self.request_of(task).containers, cpus, task.confirmed, _has_started(task))
            for task, cpus in zip(tasks, believed, strict=True)
        ]
        found: dict[int, Counts] = {}
        # An agent that lists pods would have listed these, had it seen their CPUs taken.
        if not report.pods:
            found, unowned = attribute(report.layout, table.unowned[row], pods)
            table.set_unowned(row, unowned)
        free = table.use(row).idle
        for cpus in found.values():
            free = less(free, cpus)
        rest = [index for index in range(len(pods)) if index not in found]
        predicted = predict(report.layout, free, [pods[index] for index in rest])
        for index, cpus in (*found.items(), *zip(rest, predicted, strict=True)):
            self._regrant(tasks[index], cpus)

    def _listed(self, task: Task, report: Report, *, by_name: bool) -> Counts | None:
        """Its CPUs in `podAllocations`. A name there may be that of an earlier pod."""
        meta = task.pod.metadata
        listed = report.pods.get(meta.annotations.get(_STATIC_POD_UID, meta.uid))
        if listed is None and by_name and (named := report.pods.get(task.key)):
            listed = None if named.uid and task.planned else named
        if listed and task.confirmed and sum(listed.cpus) >= sum(self.request_of(task).containers):
            return listed.cpus
        return None

    def _believed(self, task: Task, row: int) -> Counts | None:
        """The CPUs that it was last granted, if they still make sense."""
        grant, cells = self.grant_in(task.grants), len(self.table.reports[row].layout.sizes)
        wanted = self.request_of(task).containers
        if grant and (grant.row, grant.containers, len(grant.cpus)) == (row, wanted, cells):
            return grant.cpus
        return None

    def _regrant(self, task: Task, cpus: Counts | None) -> None:
        """Replace the grant of a pod on a node, which need not be bound yet. No charge depends on
        it, so nothing else has to be counted again."""
        if old := self.grant_in(task.grants):
            self.table.count(task.row, old, -1)
            task.grants = tuple(each for each in task.grants if each[0] is not self)
        if cpus and any(cpus):
            grant = CpuGrant(task.row, self.request_of(task).containers, cpus)
            task.grants += ((self, grant),)
            self.table.count(task.row, grant, 1)

    def _users(self, row: int) -> list[Task]:
        tasks = (each for each in self.cluster.tasks_on.get(row, ()) if self in each.shape.requests)
        return sorted(tasks, key=attrgetter("started"))

    def _grants_on(self, row: int) -> Iterator[CpuGrant]:
        for task in self.cluster.tasks_on.get(row, ()):
            if task.grants and (grant := self.grant_in(task.grants)):
                yield grant

    def _view(self, row: int) -> object:
        """All that decisions about the node rest on."""
        report, tasks = self.table.reports.get(row), self.cluster.tasks_on.get(row, ())
        grants = [self.grant_in(task.grants) for task in tasks]
        return report and (report.layout, self.table.unowned[row], grants)


def _has_started(task: Task) -> bool:
    return task.pod.status.start_time is not None
