"""Counts, by node, the pods that match each affinity term and spread constraint.

Counts are kept only for queries that some known pod makes, and both directions are indexed by one
label of the query, so neither a new pod nor a new query scans the cluster.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from lahar.api.selectors import Requirement, matches
from lahar.cluster.model.task import LEAVING, NOWHERE, Task
from lahar.cluster.model.terms import Query

ByRow = dict[int, int]


@dataclass(slots=True, eq=False)
class MatchingPods:
    """The pods that match one query (`members`), and the pods whose rules use it (`referrers`)."""

    query: Query
    referrers: dict[Task, None] = field(default_factory=dict)
    members: dict[Task, None] = field(default_factory=dict)
    present: ByRow = field(default_factory=dict)
    staying: ByRow = field(default_factory=dict)
    """Members that are not leaving; spread counts only these."""
    blocking: ByRow = field(default_factory=dict)
    """Members that are present or have room kept for them; anti-affinity avoids both."""
    anti_affinity: dict[str, ByRow] = field(default_factory=dict)
    """By topology key, the pods that have required anti-affinity to the members."""
    kept_affinity: dict[str, ByRow] = field(default_factory=dict)
    """By topology key, the room kept for pods that have required affinity to the members."""
    weights: dict[str, ByRow] = field(default_factory=dict)
    """By topology key, the summed weights of the terms that score nodes for the members."""

    def count(self, task: Task, row: int, sign: int, *, kept: bool = False) -> None:
        bump(self.blocking, row, sign)
        if not kept:
            bump(self.present, row, sign)
            if task.state is not LEAVING:
                bump(self.staying, row, sign)


def bump(counts: ByRow, row: int, change: int) -> None:
    if total := counts.get(row, 0) + change:
        counts[row] = total
    else:
        counts.pop(row, None)


class Peers:
    def __init__(
        self,
        tasks: Callable[[], Iterable[Task]],
        regroup: Callable[[Task, tuple[MatchingPods, ...]], None],
    ) -> None:
        """`tasks` lists every known task; `regroup` sets the `peers` of one."""
        self.sets: dict[Query, MatchingPods] = {}
        self._tasks = tasks
        self._regroup = regroup
        self.namespaces: dict[str, Mapping[str, str]] = {}
        self._tasks_by_label: dict[str, dict[str, dict[Task, None]]] = {}
        self._sets_by_label: dict[tuple[str, str] | None, dict[MatchingPods, None]] = {}

    def add(self, task: Task) -> None:
        """Call while `task` is on no node, in no job, and not yet among the known tasks."""
        for query in task.shape.queries:
            (self.sets.get(query) or self._create(query)).referrers[task] = None
        near = list(self._sets_by_label.get(None, ()))
        labels = task.pod.metadata.labels
        for key, by_value in self._tasks_by_label.items():
            if key in labels:
                by_value.setdefault(labels[key], {})[task] = None
                near += self._sets_by_label.get((key, labels[key]), ())
        if near:
            task.peers = tuple(each for each in near if self._meets(task, each.query))
            for each in task.peers:
                each.members[task] = None

    def remove(self, task: Task) -> None:
        labels = task.pod.metadata.labels
        for key, by_value in self._tasks_by_label.items():
            if key in labels:
                del by_value[labels[key]][task]
                if not by_value[labels[key]]:
                    del by_value[labels[key]]
        for each in task.peers:
            del each.members[task]
        task.peers = ()
        for query in task.shape.queries:
            del self.sets[query].referrers[task]
            if not self.sets[query].referrers:
                self._drop(self.sets.pop(query))

    def count(self, task: Task, row: int, sign: int, *, kept: bool = False) -> None:
        for each in task.peers:
            each.count(task, row, sign, kept=kept)
        if rules := task.shape.pod_rules:
            for term in rules.anti_affinity:
                bump(
                    self.sets[term.query].anti_affinity.setdefault(term.topology_key, {}), row, sign
                )
            for term in rules.affinity if kept else ():
                rows = self.sets[term.query].kept_affinity.setdefault(term.topology_key, {})
                bump(rows, row, sign)
            for term in () if kept else rules.scoring:
                weights = self.sets[term.query].weights.setdefault(term.topology_key, {})
                bump(weights, row, sign * term.weight)

    def label_namespace(self, name: str, labels: Mapping[str, str] | None) -> bool:
        """Record a namespace's labels, and say whether any query reads them."""
        if self.namespaces.get(name) == labels:
            return False
        if labels is None:
            del self.namespaces[name]
        else:
            self.namespaces[name] = labels
        affected = [
            each
            for each in self.sets.values()
            if any(match.namespace_selector for match in each.query)
        ]
        for each in affected:
            self._update_members(each)
        return bool(affected)

    def _create(self, query: Query) -> MatchingPods:
        created = self.sets[query] = MatchingPods(query)
        indexed = _index_label(query)
        if indexed and indexed.key not in self._tasks_by_label:
            by_value = self._tasks_by_label[indexed.key] = {}
            for task in self._tasks():
                if indexed.key in task.pod.metadata.labels:
                    by_value.setdefault(task.pod.metadata.labels[indexed.key], {})[task] = None
        for label in _labels_of(indexed):
            self._sets_by_label.setdefault(label, {})[created] = None
        self._update_members(created)
        return created

    def _drop(self, dropped: MatchingPods) -> None:
        for label in _labels_of(_index_label(dropped.query)):
            del self._sets_by_label[label][dropped]
            if not self._sets_by_label[label]:
                del self._sets_by_label[label]
        for task in dropped.members:
            self._regroup(task, tuple(each for each in task.peers if each is not dropped))

    def _update_members(self, pods: MatchingPods) -> None:
        candidates = self._tasks()
        if indexed := _index_label(pods.query):
            by_value = self._tasks_by_label[indexed.key]
            candidates = [task for value in indexed.values for task in by_value.get(value, ())]
        for task in candidates:
            belongs = self._meets(task, pods.query)
            if belongs == (task in pods.members):
                continue
            if task.row != NOWHERE:
                pods.count(task, task.row, 1 if belongs else -1)
            if belongs:
                pods.members[task] = None
                self._regroup(task, (*task.peers, pods))
            else:
                del pods.members[task]
                self._regroup(task, tuple(each for each in task.peers if each is not pods))

    def _meets(self, task: Task, query: Query) -> bool:
        meta = task.pod.metadata
        for selector, namespaces, namespace_selector in query:
            inside = meta.namespace in namespaces or (
                namespace_selector is not None
                and matches(namespace_selector, self._namespace_labels(meta.namespace))
            )
            if not inside or not matches(selector, meta.labels):
                return False
        return True

    def _namespace_labels(self, name: str) -> Mapping[str, str]:
        return {"kubernetes.io/metadata.name": name, **self.namespaces.get(name, {})}


def _index_label(query: Query) -> Requirement | None:
    """A label that every member must have. The last is likeliest to be particular to one job."""
    required = [each for match in query for each in match.selector if each.operator == "In"]
    return required[-1] if required else None


def _labels_of(indexed: Requirement | None) -> list[tuple[str, str] | None]:
    return [(indexed.key, value) for value in dict.fromkeys(indexed.values)] if indexed else [None]
