"""`status.nodeCount` of HyperNodes: the nodes beneath each, at any depth."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from lahar.api.core import Node
from lahar.api.errors import InputError, at
from lahar.api.members import Matcher, member_matcher
from lahar.api.meta import Object
from lahar.api.scheduling import HyperNode
from lahar.controllers.objects import Index, send_patch
from lahar.controllers.store import Store
from lahar.controllers.workqueue import WorkQueue

RECOUNT_INTERVAL = 1.0
_TOTALS = ""
"""The key of the work that concerns all HyperNodes."""
_MATCHES_PER_WRITE = 20
"""How many pattern matches count as one write against a step's budget."""


@dataclass(slots=True)
class _Selection:
    """A HyperNode's members of one type."""

    names: set[str] = field(default_factory=set)
    patterns: list[Matcher] = field(default_factory=list)

    def matches(self, obj: Object) -> bool:
        meta = obj.metadata
        return meta.name in self.names or any(
            fits(meta.name, meta.labels) for fits in self.patterns
        )

    def among(self, objects: Mapping[str, Object]) -> set[str]:
        if not self.patterns:
            return {name for name in self.names if name in objects}
        return {name for name, obj in objects.items() if self.matches(obj)}


@dataclass(slots=True)
class _Members:
    of_nodes: _Selection
    of_hypernodes: _Selection
    nodes: set[str]


class HyperNodeController:
    """Keeps `status.nodeCount` up to date, and warns about invalid HyperNodes."""

    def __init__(self, store: Store, workqueue: WorkQueue) -> None:
        self._workqueue = workqueue
        self._nodes = store.watch(Node, self._on_node)
        self._hypernodes = store.watch(HyperNode, self._on_hypernode)
        self._members: dict[str, _Members] = {}
        self._naming: Index[_Members] = Index()
        """By node, the HyperNodes that select it by exact name."""
        self._patterned: dict[str, _Members] = {}
        self._unread: set[str] = set()
        """HyperNodes whose member selectors have yet to be evaluated."""
        self._next_count = 0.0

    def reconcile(self, key: str, now: float) -> None:
        if key in self._unread:
            self._read(self._hypernodes[key])
        elif key == _TOTALS and not self._unread:
            if now < self._next_count:
                self._workqueue.requeue_at(self._next_count)
            else:
                self._next_count = now + RECOUNT_INTERVAL
                self._count()

    def _read(self, hypernode: HyperNode) -> None:
        nodes, children = _Selection(), _Selection()
        if hypernode.spec.tier < 0:
            problem = f"spec.tier: {hypernode.spec.tier} is negative"
            self._workqueue.warn(hypernode.ref, "InvalidHyperNode", problem)
        for position, member in enumerate(hypernode.spec.members):
            selection = nodes if member.type == "Node" else children
            if member.selector.exact_match:
                selection.names.add(member.selector.exact_match.name)
                continue
            try:
                with at(f"spec.members[{position}]"):
                    selection.patterns.append(member_matcher(member.selector))
            except InputError as error:
                self._workqueue.warn(hypernode.ref, "InvalidHyperNode", str(error))
        if not self._workqueue.spend(len(nodes.patterns) * len(self._nodes) // _MATCHES_PER_WRITE):
            return
        key = hypernode.key
        members = self._members[key] = _Members(nodes, children, nodes.among(self._nodes))
        for name in nodes.names:
            self._naming.put(name, key, members)
        if nodes.patterns:
            self._patterned[key] = members
        self._unread.remove(key)
        self._workqueue.enqueue(self, _TOTALS)

    def _count(self) -> None:
        beneath: dict[str, set[str]] = {}
        # Lower tiers first. A member that is not lower, as in a cycle, adds nothing.
        for hypernode in sorted(self._hypernodes.values(), key=lambda h: (h.spec.tier, h.key)):
            members = self._members[hypernode.key]
            children = members.of_hypernodes.among(self._hypernodes)
            nodes = members.nodes.union(*(beneath.get(child, ()) for child in children))
            beneath[hypernode.key] = nodes
            if len(nodes) != hypernode.status.node_count:
                patch = {"status": {"nodeCount": len(nodes)}}
                send_patch(self._workqueue, hypernode, patch, conditional=False)

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        node = new or old
        if node is None or (old and new and old.metadata.labels == new.metadata.labels):
            return
        for members in (*self._naming[node.key].values(), *self._patterned.values()):
            inside = new is not None and members.of_nodes.matches(new)
            if inside != (node.key in members.nodes):
                members.nodes ^= {node.key}
                self._workqueue.enqueue(self, _TOTALS)

    def _on_hypernode(self, old: HyperNode | None, new: HyperNode | None) -> None:
        self._workqueue.enqueue(self, _TOTALS)
        if old and new and old.spec == new.spec:
            return
        if old:
            self._unread.discard(old.key)
            self._patterned.pop(old.key, None)
            if members := self._members.pop(old.key, None):
                for name in members.of_nodes.names:
                    self._naming.drop(name, old.key)
        if new:
            self._unread.add(new.key)
            self._workqueue.enqueue(self, new.key)
