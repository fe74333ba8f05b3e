"""Works out from a job's pods what work it brought, and when."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from heapq import heappop, heappush

from lahar.api.disruptions import Cause
from lahar.history.reading import PastJob, Period
from lahar.history.rows import PodRow

_TOGETHER = 2.0
"""Pods that are created within this many seconds are submitted as one job."""
_GRACE = 60.0
"""How long a pod is taken to need for stopping."""
_REPLAYED = (Cause.PREEMPTED, Cause.NODE_LOST, Cause.TAINTED)
"""A replay has its own evictions, and the same nodes go or are tainted. It drains none."""


@dataclass(slots=True)
class Member:
    """A pod, and those that took its place after a restart or an eviction."""

    pods: list[PodRow] = field(default_factory=list)
    seconds: float | None = None
    """How long it must run to do its work; None if it never started."""

    @property
    def last(self) -> PodRow:
        return self.pods[-1]


def members_of(job: PastJob, period: Period) -> list[Member]:
    """In order of creation. Their pods are cut to the period, and open if they outlast it."""
    pods = [cut for pod in job.pods if (cut := _cut(pod, period))]
    members: list[Member] = []
    by_name: dict[str, Member] = {}
    vacant: dict[str, list[tuple[float, int, PodRow, Member]]] = defaultdict(list)
    for place, pod in enumerate(pods):
        member = by_name.get(pod.name)
        # A batch/v1 Job or a ReplicaSet gives a new name to the pod that replaces an evicted one.
        waiting = vacant[pod.task]
        while member is None and waiting and waiting[0][0] <= pod.created:
            *_, evicted, candidate = heappop(waiting)
            member = candidate if candidate.last is evicted else None
        if member is None:
            members.append(member := Member())
        member.pods.append(pod)
        by_name[pod.name] = member
        if pod.cause and pod.ended is not None and not job.is_volcanos:
            # It may be replaced as soon as it is told to stop.
            heappush(waiting, (max(pod.ended - _GRACE, pod.created + 1), place, pod, member))
    evictions = sorted(pod.ended or 0 for pod in pods if pod.cause in _REPLAYED)
    is_open = job.ended is None or job.ended > period.until
    for member in members:
        runs = [pod for pod in member.pods if pod.started is not None]
        needed = [pod for pod in runs[:-1] if not _is_lost(pod, evictions)] + runs[-1:]
        if needed:
            # It was interrupted and has yet to run again, so all that is known is that it is long.
            is_awaited = job.is_volcanos or member.last is not needed[-1]
            if is_open and is_awaited and _is_lost(needed[-1], evictions):
                needed[-1] = needed[-1]._replace(ended=None)
            member.seconds = sum(_end(pod, period) - (pod.started or 0) for pod in needed)
    return members


def submissions(job: PastJob, members: Sequence[Member]) -> Iterator[list[Member]]:
    """The members that came together. Those that an owner adds later are work of their own."""
    if job.is_volcanos or not members:
        yield list(members)
        return
    starts = (pod.started for each in members for pod in each.pods if pod.started is not None)
    gang_complete = min(starts, default=math.inf) if job.gang.minimum > 1 else -math.inf
    together: list[Member] = []
    for member in members:
        created = member.pods[0].created
        if together and created > max(together[0].pods[0].created + _TOGETHER, gang_complete):
            yield together
            together = []
        together.append(member)
    yield together


def later_wait(members: Sequence[Member], period: Period, until: float) -> float:
    """For how long none of the pods ran because some had been evicted or had failed."""
    runs = [pod for member in members for pod in member.pods if pod.started is not None]
    total, busy_until, is_broken = 0.0, -math.inf, False
    for pod in sorted(runs, key=lambda pod: pod.started or 0):
        if (start := pod.started or 0) > busy_until:
            total += start - busy_until if is_broken else 0
            is_broken = False
        busy_until = max(busy_until, _end(pod, period))
        is_broken |= bool(pod.cause) or pod.outcome == "failed"
    return total + (max(until - busy_until, 0) if is_broken else 0)


def _is_lost(pod: PodRow, evictions: Sequence[float]) -> bool:
    """Whether the run was wasted by something that a replay decides anew."""
    if pod.cause or pod.outcome != "deleted":
        return pod.cause in _REPLAYED
    # A restart of the job takes the other members down, about when the evicted one ends.
    first = bisect_right(evictions, pod.started or 0)
    return first < len(evictions) and evictions[first] <= (pod.ended or 0) + _GRACE


def _end(pod: PodRow, period: Period) -> float:
    return max(period.end if pod.ended is None else pod.ended, pod.started or 0)


def _cut(pod: PodRow, period: Period) -> PodRow | None:
    since, until = period.since, period.until
    if pod.created >= until or (
        pod.ended is not None and pod.created < since and pod.ended <= since
    ):
        return None
    if pod.ended is not None and pod.ended > until:
        pod = pod._replace(ended=None, outcome=None, cause=None)
    started = None if pod.started is None or pod.started >= until else max(pod.started, since)
    return pod._replace(started=started)
