"""The nodes, queues and the like of a period, as the manifests that replay their changes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby

import msgspec
from sqlalchemy import Connection, select

from lahar.api.meta import Manifest
from lahar.api.quantity import PODS, Resources, format_amount, parse_resources
from lahar.api.requests import pod_requests
from lahar.history.reading import Period
from lahar.history.rows import PodRow
from lahar.history.schema import changes
from lahar.history.shapes import spec_of
from lahar.history.usage import seconds_in
from lahar.sim.inputs.script import DELETE_AT, SUBMIT_AT
from lahar.sim.inputs.traces.replay import duration_text

# The other kinds stay, since in a replay a job may need them later than it did.
_DELETED_KINDS = ("Node", "ResourceSlice", "HyperNode")
_TIMED_KINDS = (*_DELETED_KINDS, "Queue")


def cluster_in(
    connection: Connection, period: Period, taken: Mapping[str, Resources]
) -> Iterator[Manifest]:
    """Each node is smaller by what is `taken` of it."""
    start = max(period.since, period.recording.began)
    query = select(changes).where(changes.c.time <= max(period.until, start))
    rows = connection.execute(query.order_by(changes.c.kind, changes.c.key, changes.c.serial))
    for (kind, key), group in groupby(rows, lambda row: (row.kind, row.key)):
        versions: dict[float, str | None] = {}
        offset = 0.0
        for row in group:
            offset = max(offset, round(row.time - period.since, 3) if row.time > start else 0)
            versions[offset] = row.manifest
        for manifest in _timeline(kind, versions):
            if kind == "Node" and key in taken:
                _shrink(manifest.get("status", {}).get("allocatable", {}), taken[key])
            yield manifest


def room_taken(pods: Iterable[PodRow], period: Period) -> dict[str, Resources]:
    """By node, what these pods held on average while it had any of them."""
    held: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    spans: dict[str, tuple[float, float]] = {}
    for pod in pods:
        if length := seconds_in(pod, period):
            for name, amount in (pod_requests(spec_of(pod.shape)) | {PODS: 1}).items():
                held[pod.node][name] += amount * length
            start = max(pod.started or 0, period.since)
            first, last = spans.get(pod.node, (start, start))
            spans[pod.node] = min(first, start), max(last, start + length)
    return {
        node: {name: round(total / (last - first)) for name, total in held[node].items()}
        for node, (first, last) in spans.items()
    }


def _timeline(kind: str, versions: Mapping[float, str | None]) -> list[Manifest]:
    made: list[Manifest] = []
    current = None
    for offset, text in versions.items():
        if text is None and current and kind in _DELETED_KINDS:
            made[-1]["metadata"].setdefault("annotations", {})[DELETE_AT] = duration_text(offset)
            current = None
        elif text is not None and text != current:
            manifest = msgspec.json.decode(current := text, type=Manifest)
            if offset and (made or kind in _TIMED_KINDS):
                manifest["metadata"].setdefault("annotations", {})[SUBMIT_AT] = duration_text(
                    offset
                )
            made.append(manifest)
    return made


def _shrink(allocatable: Manifest, taken: Resources) -> None:
    for name, amount in parse_resources(allocatable).items():
        if taken.get(name):
            allocatable[name] = format_amount(name, max(amount - taken[name], 0))
