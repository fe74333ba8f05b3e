"""The node lock, which shows a device plugin one new pod at a time. The plugin releases it."""

from collections.abc import Iterator
from datetime import datetime

import msgspec

from lahar.api.core import Node
from lahar.api.meta import timestamp
from lahar.cluster.model.task import Assignment
from lahar.cluster.nodes.table import NodeTable
from lahar.scheduler.framework.precondition import Failed, Precondition, Subject, Unmet

STALE_AFTER = 300.0


class Unlocked(Precondition):
    """Waits until the node is unlocked, so that a stuck node cannot leave a gang half bound."""

    def __init__(self, nodes: NodeTable, assignment: Assignment, lock: str) -> None:
        super().__init__(assignment)
        self._nodes = nodes
        self.lock = lock
        self._seen = ("", 0.0)

    @property
    def node(self) -> Node:
        node = self._nodes.objects[self.assignment.row]
        assert node is not None
        return node

    def subjects(self) -> Iterator[Subject]:
        yield Node, self.node.key

    def check(self, now: float) -> Unmet | Failed | None:
        text = self.node.metadata.annotations.get(self.lock)
        if text is None:
            return None
        if text != self._seen[0]:
            self._seen = (text, now)
        try:
            # HAMi's scheduler names the pod after the time.
            taken = msgspec.convert(text.partition(",")[0], datetime)
            # A clock that is ahead must not make the lock last longer.
            since = min(taken.timestamp(), self._seen[1])
        except msgspec.ValidationError:
            return None
        until = since + STALE_AFTER
        reason = f"node {self.node.key} is locked for its device plugin"
        return Unmet(reason, until=until) if now < until else None


class Locked(Precondition):
    """Takes the lock for one pod."""

    alone = True

    def __init__(self, unlocked: Unlocked) -> None:
        super().__init__(unlocked.assignment)
        self._unlocked = unlocked

    def subjects(self) -> Iterator[Subject]:
        return self._unlocked.subjects()

    def check(self, now: float) -> Unmet | Failed | None:
        if self.changed:
            return None
        node = self._unlocked.node
        patch = {"metadata": {"annotations": {self._unlocked.lock: timestamp(int(now))}}}
        return self._unlocked.check(now) or Unmet(f"node {node.key} is being locked", (node, patch))
