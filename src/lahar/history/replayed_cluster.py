"""The nodes, queues and the like of a period, as the manifests that replay their changes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate, groupby, pairwise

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
    connection: Connection, period: Period, beside: Iterable[PodRow]
) -> Iterator[Manifest]:
    """The pods `beside` are not replayed, and make their nodes smaller."""
    on_node = defaultdict(list)
    for pod in beside:
        on_node[pod.node].append(pod)
    start = max(period.since, period.recording.began)
    query = select(changes).where(changes.c.time <= max(period.until, start))
    rows = connection.execute(query.order_by(changes.c.kind, changes.c.key, changes.c.serial))
    for (kind, key), group in groupby(rows, lambda row: (row.kind, row.key)):
        versions: dict[float, str | None] = {}
        offset = 0.0
        for row in group:
            offset = max(offset, round(row.time - period.since, 3) if row.time > start else 0)
            versions[offset] = row.manifest
        taken = {}
        if kind == "Node" and key in on_node:
            spans = pairwise([*versions, period.end - period.since])
            lifetime = sum(until - since for since, until in spans if versions[since])
            taken = _median_held(on_node[key], period, lifetime)
        for manifest in _timeline(kind, versions):
            _shrink(manifest.get("status", {}).get("allocatable", {}), taken)
            yield manifest


def _median_held(pods: Iterable[PodRow], period: Period, lifetime: float) -> Resources:
    """What the pods held of a node for most of the time that it was there."""
    steps: dict[str, list[tuple[float, int]]] = defaultdict(list)
    for pod in pods:
        if length := seconds_in(pod, period):
            start = max(pod.started or 0, period.since)
            for name, amount in (pod_requests(spec_of(pod.shape)) | {PODS: 1}).items():
                steps[name] += (start, amount), (start + length, -amount)
    medians = {}
    for name, each in steps.items():
        times, amounts = zip(*sorted(each), strict=True)
        lengths = (until - since for since, until in pairwise(times))
        left = lifetime / 2
        for level, length in sorted(zip(accumulate(amounts), lengths, strict=False), reverse=True):
            if (left := left - length) < 0:
                medians[name] = level
                break
    return medians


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
