"""Volcano Commands, queued for the controller of the Job or Queue that they target.

A Command is deleted after its effect is stored, so a crash loses none. A target takes its next
Command only once the last is gone, so they are executed in order.
"""

from lahar.api.batch import Job
from lahar.api.bus import Command
from lahar.api.meta import Object, key_of, seconds
from lahar.api.scheduling import Queue
from lahar.api.writes import Delete
from lahar.controllers.objects import Index
from lahar.controllers.store import Store
from lahar.controllers.workqueue import Controller, WorkQueue

TARGET_TIMEOUT = 10.0
"""How long a Command waits for a target that the watch has yet to show."""


class Commands:
    """Indexes Commands by target, and deletes those that have no valid target."""

    def __init__(self, store: Store, workqueue: WorkQueue) -> None:
        self._workqueue = workqueue
        self._commands = store.watch(Command, self._on_command)
        self._store = store
        self._controllers: dict[type[Object], Controller] = {}
        self._waiting: dict[type[Object], Index[Command]] = {Job: Index(), Queue: Index()}

    def register(self, kind: type[Object], controller: Controller) -> None:
        """Enqueue a target for `controller` whenever a Command for this `kind` changes."""
        self._controllers[kind] = controller

    def next_for(self, kind: type[Object], key: str) -> Command | None:
        """Return the oldest Command for this target, if any."""
        waiting = self._waiting[kind][key]
        return min(waiting.values(), key=_issued) if waiting else None

    def finish(self, command: Command, ignored_because: str = "") -> None:
        """Delete `command`, with a Warning Event if it was ignored."""
        if self._workqueue.send(Delete(command.ref), command.ref) and ignored_because:
            self._workqueue.warn(command.ref, "CommandIgnored", ignored_because)

    def reconcile(self, key: str, now: float) -> None:
        """Delete the Command if its target is of an unknown kind or does not exist."""
        command = self._commands.get(key)
        if command is None or command.metadata.deletion_timestamp:
            return
        kind, target = _target(command)
        if kind is None:
            self.finish(command, "Its target must be a Volcano Job or Queue")
            return
        deadline = _issued(command) + TARGET_TIMEOUT
        if target in self._store.watch(kind):
            self._workqueue.requeue_at(now + TARGET_TIMEOUT)
        elif now < deadline:
            self._workqueue.requeue_at(deadline)
        else:
            self.finish(command, f"{kind.resource.kind} {target} does not exist")

    def _on_command(self, old: Command | None, new: Command | None) -> None:
        for command in filter(None, (old, new)):
            self._workqueue.enqueue(self, command.key)
            kind, target = _target(command)
            if kind is None:
                continue
            if command is new and not command.metadata.deletion_timestamp:
                self._waiting[kind].put(target, command.key, command)
            elif new is None or new.metadata.deletion_timestamp or new.target != command.target:
                self._waiting[kind].drop(target, command.key)
            self._workqueue.enqueue(self._controllers[kind], target)


def is_for_predecessor(command: Command, target: Object) -> bool:
    """Return True if `command` was meant for an earlier object with the target's name.

    A different uid is not proof enough, as hand-written Commands often have a made-up one.
    """
    named = command.target.uid not in ("", target.metadata.uid)
    return named and _issued(command) < seconds(target.metadata.creation_timestamp)


def _issued(command: Command) -> float:
    return seconds(command.metadata.creation_timestamp)


def _target(command: Command) -> tuple[type[Object] | None, str]:
    target = command.target
    for kind, namespace in ((Job, command.metadata.namespace), (Queue, "")):
        resource = kind.resource
        if target.kind == resource.kind and target.api_version in ("", resource.api_version):
            return kind, key_of(namespace, target.name)
    return None, ""
