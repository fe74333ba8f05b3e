"""The controller of Queues."""

from collections import Counter

from lahar.api.bus import Command
from lahar.api.meta import Manifest, Ref
from lahar.api.scheduling import DEFAULT_QUEUE, ROOT_QUEUE, PodGroup, Queue
from lahar.controllers.commands import Commands, is_for_predecessor
from lahar.controllers.objects import Index, creation, send_patch
from lahar.controllers.store import Store
from lahar.controllers.workqueue import WorkQueue

CLOSED_BY_PARENT = "volcano.sh/closed-by-parent"
OPEN, CLOSING, CLOSED = "Open", "Closing", "Closed"
_GROUP_PHASES = ("pending", "inqueue", "running", "unknown", "completed")
_BUILT_IN: dict[str, Manifest] = {
    ROOT_QUEUE: {"weight": 1, "reclaimable": False},
    DEFAULT_QUEUE: {"weight": 1, "reclaimable": True, "parent": ROOT_QUEUE},
}


class QueueController:
    """Opens and closes Queues, by Command or with a parent, and creates `root` and `default`."""

    def __init__(self, store: Store, workqueue: WorkQueue, commands: Commands) -> None:
        self._workqueue, self._commands = workqueue, commands
        self._queues = store.watch(Queue, self._on_queue)
        self._children: Index[None] = Index()
        self._groups: dict[str, Counter[str]] = {}
        store.watch(PodGroup, self._on_group)
        commands.register(Queue, self)
        for name in _BUILT_IN:
            workqueue.enqueue(self, name)

    def group_counts(self) -> dict[str, dict[str, int]]:
        return {
            name: {phase: self._groups.get(name, Counter())[phase] for phase in _GROUP_PHASES}
            for name in self._queues
        }

    def reconcile(self, key: str, now: float) -> None:
        queue = self._queues.get(key)
        if queue is None:
            # The webhook refuses a queue whose parent is missing.
            if key == ROOT_QUEUE or (key in _BUILT_IN and ROOT_QUEUE in self._queues):
                target = Ref(Queue, "", key)
                self._workqueue.send(creation(target, {}, {"spec": dict(_BUILT_IN[key])}), target)
        elif not queue.metadata.deletion_timestamp and not self._workqueue.in_flight(queue.ref):
            command = self._commands.next_for(Queue, key)
            patch = (command and self._command_patch(queue, command)) or self._sync_patch(queue)
            if patch:
                send_patch(self._workqueue, queue, patch)

    def _command_patch(self, queue: Queue, command: Command) -> Manifest | None:
        """Return the next patch that `command` calls for. If there is none, delete the Command."""
        problem = ""
        closing = command.action == "CloseQueue"
        if is_for_predecessor(command, queue):
            problem = "It was meant for an earlier Queue of this name"
        elif command.action not in ("OpenQueue", "CloseQueue"):
            problem = f"Action {command.action!r} is neither OpenQueue nor CloseQueue"
        elif closing and queue.key == ROOT_QUEUE:
            problem = "The root queue cannot be closed"
        elif not closing and self._parent_is_closed(queue):
            problem = f"Queue {queue.key} cannot open while its parent is closed"
        elif closing and _closed_by_parent(queue):
            return _annotation(closed_by_parent=False)
        elif closing != _is_closed(queue):
            return _state(self._closed_state(queue) if closing else OPEN)
        if problem:
            self._workqueue.warn(queue.ref, "CommandIgnored", problem)
        self._commands.finish(command)
        return None

    def _sync_patch(self, queue: Queue) -> Manifest | None:
        """Return the next patch that brings the queue's state and parent up to date, if any.

        The closed-by-parent annotation is set before closing and removed after opening, so that a
        crash never leaves a child closed for good.
        """
        closed = _is_closed(queue)
        if self._parent_is_closed(queue):
            if not closed and not _closed_by_parent(queue):
                return _annotation(closed_by_parent=True)
            closed = True
        elif _closed_by_parent(queue):
            return _state(OPEN) if closed else _annotation(closed_by_parent=False)
        state = self._closed_state(queue) if closed else OPEN
        if state != queue.status.state:
            return _state(state)
        if not queue.spec.parent and queue.key != ROOT_QUEUE and ROOT_QUEUE in self._queues:
            return {"spec": {"parent": ROOT_QUEUE}}
        return None

    def _closed_state(self, queue: Queue) -> str:
        return CLOSING if queue.status.state != CLOSED and queue.key in self._groups else CLOSED

    def _parent_is_closed(self, queue: Queue) -> bool:
        parent = self._queues.get(queue.spec.parent)
        return parent is not None and parent is not queue and _is_closed(parent)

    def _on_queue(self, old: Queue | None, new: Queue | None) -> None:
        queue = new or old
        assert queue
        if old:
            self._children.drop(old.spec.parent or ROOT_QUEUE, old.key)
        if new:
            self._children.put(new.spec.parent or ROOT_QUEUE, new.key, None)
        self._workqueue.enqueue(self, queue.key)
        if not (old and new) or _is_closed(old) != _is_closed(new):
            for child in self._children[queue.key]:
                self._workqueue.enqueue(self, child)
            if queue.key == ROOT_QUEUE:
                self._workqueue.enqueue(self, DEFAULT_QUEUE)

    def _on_group(self, old: PodGroup | None, new: PodGroup | None) -> None:
        if new:
            name = new.spec.queue or DEFAULT_QUEUE
            if name not in self._groups:
                self._groups[name] = Counter()
            self._groups[name][new.status.phase.lower() or "pending"] += 1
        if old:
            name = old.spec.queue or DEFAULT_QUEUE
            self._groups[name][old.status.phase.lower() or "pending"] -= 1
            if not self._groups[name].total():
                del self._groups[name]
                self._workqueue.enqueue(self, name)


def _is_closed(queue: Queue) -> bool:
    return queue.status.state in (CLOSING, CLOSED)


def _closed_by_parent(queue: Queue) -> bool:
    return queue.metadata.annotations.get(CLOSED_BY_PARENT) == "true"


def _annotation(*, closed_by_parent: bool) -> Manifest:
    return {"metadata": {"annotations": {CLOSED_BY_PARENT: str(closed_by_parent).lower()}}}


def _state(state: str) -> Manifest:
    return {"status": {"state": state}}
