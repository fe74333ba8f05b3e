"""Checks placements against measured load and against the windows of revocable zones."""

from collections.abc import Iterator
from datetime import datetime
from zoneinfo import ZoneInfo

from lahar.api import keys
from lahar.api.core import Node
from lahar.api.pod import Pod
from lahar.scheduler.checker.record import Entry, Record


def objections(record: Record, pod: Pod, node: Node) -> Iterator[str]:
    usage, sample = record.config.plugin("usage"), record.samples.get(node.key)
    if usage and usage.on("Predicate") and sample and sample.is_fresh(record.now):
        given = usage.arguments.get("thresholds")
        for key, percent in (("cpu", sample.cpu), ("mem", sample.memory)):
            most = float(str(given.get(key, 80))) if isinstance(given, dict) else 80
            if percent > (most if 0 <= most <= 100 else 80):
                yield f"its {key} usage is {percent}%"
    zone, marks = node.metadata.labels.get(keys.REVOCABLE_ZONE), pod.metadata.annotations
    if zone and record.switched_on("tdm", "Predicate"):
        preemptable = marks.get(keys.PREEMPTABLE, "").lower() in ("1", "t", "true")
        if marks.get(keys.REVOCABLE_ZONE, "*" * preemptable) != "*":
            yield f"it is not marked for revocable zone {zone}"
        if not _is_open(record, zone):
            yield f"revocable zone {zone} is closed"


def grounds_to_shuffle(record: Record, victim: Entry) -> bool:
    """Whether a member of the victim's job is in a closed zone, or on a node that is measured."""
    for member in record.members[victim.group]:
        node = record.all(Node).get(member.node)
        zone = node.metadata.labels.get(keys.REVOCABLE_ZONE) if node else None
        if zone and record.switched_on("tdm", "Victim") and _is_open(record, zone) is False:
            return True
        sample = record.samples.get(member.node)
        if sample and sample.is_fresh(record.now) and record.switched_on("rescheduling", "Victim"):
            return victim.pod.metadata.controller is not None
    return False


def _is_open(record: Record, zone: str) -> bool | None:
    """None if the zone has no window."""
    tdm = record.config.plugin("tdm")
    assert tdm is not None
    if not (window := tdm.arguments.get(f"tdm.revocable-zone.{zone}")):
        return None
    times = (each.split(":") for each in str(window).split("-"))
    start, end = (3600 * int(hour) + 60 * int(minute) for hour, minute in times)
    named = tdm.arguments.get("tdm.timeZone")
    clock = datetime.fromtimestamp(record.now, ZoneInfo(str(named)) if named else record.time_zone)
    second = 3600 * clock.hour + 60 * clock.minute + clock.second
    return start <= second <= end if start < end else second >= start or second <= end
