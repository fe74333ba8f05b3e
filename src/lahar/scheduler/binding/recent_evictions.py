"""The latest evictions that this scheduler has made, for the live page."""

from collections import deque

import msgspec

from lahar.api.writes import Evict
from lahar.cluster.model.job import Job

MOST_EVICTIONS = 100
_NODES_NAMED = 4
_TOGETHER_SECONDS = 10


class Eviction(msgspec.Struct, rename="camel", gc=False):
    """Pods of one job that went together, for one cause."""

    time: float
    namespace: str
    name: str
    kind: str
    pod_group: str
    action: str
    message: str
    for_pod_group: str | None
    """The job that got their room."""
    nodes: list[str]
    """The first few."""
    pods: int = 1

    @classmethod
    def of(cls, write: Evict, job: Job, node: str, now: float) -> "Eviction":
        kind, name = job.workload
        facts = (write.action, write.message, write.claimant or None)
        return cls(now, job.namespace, name, kind, job.key, *facts, [node])


class RecentEvictions:
    def __init__(self) -> None:
        self._newest_first: deque[Eviction] = deque(maxlen=MOST_EVICTIONS)

    def add(self, eviction: Eviction) -> None:
        for earlier in self._newest_first:
            if earlier.time < eviction.time - _TOGETHER_SECONDS:
                break
            if (earlier.pod_group, earlier.message) == (eviction.pod_group, eviction.message):
                earlier.pods += eviction.pods
                earlier.nodes = list(dict.fromkeys(earlier.nodes + eviction.nodes))[:_NODES_NAMED]
                return
        self._newest_first.appendleft(eviction)

    def latest(self) -> list[Eviction]:
        """Newest first. Another thread may call this, even during a step."""
        return list(self._newest_first)
