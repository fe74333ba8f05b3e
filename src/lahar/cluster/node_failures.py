"""The nodes on which jobs' pods have lately failed."""

import math
from typing import Annotated, Literal

import msgspec

from lahar.api.core import Node
from lahar.api.disruptions import BY_KUBELET, cause_of
from lahar.api.errors import InputError
from lahar.api.meta import seconds
from lahar.api.pod import Pod
from lahar.api.tracking import has_succeeded
from lahar.api.writes import Event
from lahar.cluster.model.job import Job

MEMORY = 24 * 3600.0
SEVERAL = 3
"""A node is reported once this many jobs have failed on it, and no pod has succeeded since."""
_MOST_KEPT = 2000
"""For each of the two tables, which keeps the saved form well within a ConfigMap."""
_Times = dict[str, dict[str, Annotated[int, msgspec.Meta(ge=0, le=2**53)]]]


class _Saved(msgspec.Struct, rename="camel"):
    version: Literal[1]
    by_job: _Times
    by_node: _Times


class NodeFailures:
    def __init__(self) -> None:
        self.by_job: _Times = {}
        """By a job's uid and then by node, when a pod of it last failed there."""
        self.by_node: _Times = {}
        """The same by node and then by job, since a pod last succeeded on that node."""

    def note_end(self, job: Job, pod: Pod, host: Node | None, now: float) -> list[Event]:
        """Record a pod that has finished. Returns an Event for its node if the jobs that have
        failed there have just become several, or twice as many as at the last Event."""
        node, uid = pod.spec.node_name, job.workload_uid
        if has_succeeded(pod):
            self.by_node.pop(node, None)
            return []
        cause = cause_of(pod)
        if _was_deleted_first(pod) or (cause and cause not in BY_KUBELET) or not (node and uid):
            return []
        is_new = uid not in _recent(self.by_node, node, now)
        _record(self.by_job, uid, node, now)
        _record(self.by_node, node, uid, now)
        times, rest = divmod(jobs := len(self.by_node[node]), SEVERAL)
        if not (host and is_new and not rest and times.bit_count() == 1):
            return []
        message = f"Pods of {jobs} jobs in a row have failed on this node, lastly {pod.key}"
        return [Event(host.ref, "Warning", "JobsFailing", message)]

    def nodes_of(self, job: Job, now: float) -> list[str]:
        """The nodes on which its pods failed, the latest last."""
        return list(_recent(self.by_job, job.workload_uid, now))

    def bad_nodes(self, now: float) -> dict[str, int]:
        """The nodes on which several jobs have failed, with their number."""
        counts = {node: len(_recent(self.by_node, node, now)) for node in self.by_node}
        return {node: count for node, count in counts.items() if count >= SEVERAL}

    def copy(self) -> "NodeFailures":
        copied = NodeFailures()
        copied.by_job = dict(self.by_job)
        return copied

    def encode(self) -> str:
        return msgspec.json.encode(_Saved(1, self.by_job, self.by_node)).decode()

    def restore(self, text: str) -> None:
        try:
            saved = msgspec.json.decode(text, type=_Saved)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise InputError(str(error)) from None
        self.by_job, self.by_node = saved.by_job, saved.by_node


def _was_deleted_first(pod: Pod) -> bool:
    """The watch may show a failure only together with the deletion that followed it."""
    meta = pod.metadata
    deleted = seconds(meta.deletion_timestamp, math.inf) - meta.deletion_grace_period_seconds
    return seconds(pod.finished_at) > deleted


def _recent(table: _Times, key: str, now: float) -> dict[str, int]:
    return {name: time for name, time in table.get(key, {}).items() if now < time + MEMORY}


def _record(table: _Times, key: str, name: str, now: float) -> None:
    times = _recent(table, key, now)
    times.pop(name, None)
    table.pop(key, None)
    table[key] = times | {name: int(now)}
    excess = sum(map(len, table.values())) - _MOST_KEPT
    while excess > 0:
        oldest = next(iter(table))
        if len(table[oldest]) > 1:
            del table[oldest][next(iter(table[oldest]))]
        else:
            del table[oldest]
        excess -= 1
