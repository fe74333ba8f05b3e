"""Kubernetes Events waiting to be sent. A repeat raises a count instead of adding an object."""

import time
from collections import OrderedDict
from typing import NamedTuple

from lahar.api.meta import Manifest, Ref, Resource, timestamp
from lahar.api.writes import Event, Failure
from lahar.kube.client import MERGE_PATCH, path_of
from lahar.kube.sender import Sender

EVENTS = Resource("v1", "Event", "events", status_subresource=False)
MAX_WAITING = 200_000
_RECENT_EVENTS = 4096
_MESSAGE_LIMIT = 1024


class _Key(NamedTuple):
    target: Ref
    type: str
    reason: str
    message: str


class Occurrences(NamedTuple):
    times: int
    first: float
    last: float


class EventQueue:
    def __init__(self, sender: Sender, component: str) -> None:
        self._sender = sender
        self._component = component
        self._waiting: OrderedDict[_Key, Occurrences] = OrderedDict()
        self._sent: OrderedDict[_Key, tuple[str, int]] = OrderedDict()
        """The name and count of each recent Event object."""

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, event: Event) -> None:
        key = _Key(event.target, event.type, event.reason, event.message[:_MESSAGE_LIMIT])
        now = time.time()
        times, first, _ = self._waiting.get(key, (0, now, now))
        self._waiting[key] = Occurrences(times + 1, first, now)
        if len(self._waiting) > MAX_WAITING:
            self._waiting.popitem(last=False)
            self._sender.outcomes["event", "dropped"] += 1

    def take(self) -> tuple[_Key, Occurrences]:
        return self._waiting.popitem(last=False)

    async def send(self, key: _Key, occurrences: Occurrences) -> None:
        namespace = key.target.namespace or "default"
        name, count = self._sent.pop(key, ("", 0))
        count += occurrences.times
        update = {"count": count, "lastTimestamp": timestamp(int(occurrences.last))}
        refusal = None
        if name:
            path = path_of(EVENTS, namespace, name)
            refusal = await self._sender.request("PATCH", path, update, "events", MERGE_PATCH)
        if not name or (refusal and refusal.failure is Failure.NOT_FOUND):  # Events expire
            name = f"{key.target.name[:230].rstrip('.-')}.{time.time_ns():x}"
            body = self._manifest(key, name, occurrences.first) | update
            refusal = await self._sender.request("POST", path_of(EVENTS, namespace), body, "events")
        self._sender.count("event", refusal)
        self._sent[key] = name, count
        if len(self._sent) > _RECENT_EVENTS:
            self._sent.popitem(last=False)

    def _manifest(self, key: _Key, name: str, first: float) -> Manifest:
        resource = key.target.kind.resource
        return {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": name},
            "involvedObject": {
                "apiVersion": resource.api_version,
                "kind": resource.kind,
                "namespace": key.target.namespace,
                "name": key.target.name,
                "uid": key.target.uid,
            },
            "type": key.type,
            "reason": key.reason,
            "message": key.message,
            "firstTimestamp": timestamp(int(first)),
            "source": {"component": self._component},
            "reportingComponent": self._component,
        }
