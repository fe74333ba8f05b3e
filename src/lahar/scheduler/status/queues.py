"""Keeps each Queue's `status.allocated` up to date."""

from collections.abc import Iterator
from functools import partial

from lahar.api.quantity import CPU, MEMORY, Quantity, format_resources
from lahar.api.writes import Patch
from lahar.cluster.model.queues import Queue, Queues
from lahar.scheduler.status.outbox import Retried


class QueueStatus:
    def __init__(self, queues: Queues) -> None:
        self._queues = queues
        self._sent: dict[Queue, tuple[str, dict[str, Quantity]]] = {}
        """The object's uid, and what it was last sent."""

    def writes(self, most: int) -> Iterator[Retried]:
        """For at most so many of the queues whose use has changed, and for their ancestors."""
        touched = list(self._queues.touched)
        touched, self._queues.touched = touched[:most], dict.fromkeys(touched[most:])
        for queue in dict.fromkeys(each for leaf in touched for each in leaf.path):
            source = queue.object
            if source is None:
                self._sent.pop(queue, None)
                continue
            staying = {name: n - queue.leaving.get(name, 0) for name, n in queue.allocated.items()}
            amounts = {CPU: 0, MEMORY: 0} | {name: n for name, n in staying.items() if n}
            allocated: dict[str, Quantity] = {**format_resources(amounts)}
            uid, last = self._sent.get(queue, ("", {}))
            if uid != source.metadata.uid:
                last = source.status.allocated
            if allocated != last:
                self._sent[queue] = (source.metadata.uid, allocated)
                removed = dict.fromkeys([*last, *source.status.allocated])
                body = {"status": {"allocated": removed | allocated}}
                patch = Patch(source.ref, body, status=True, trailing=True)
                yield Retried(patch, queue, partial(self._redo, queue))

    def _redo(self, queue: Queue) -> None:
        self._sent.pop(queue, None)
        self._queues.touched[queue] = None
