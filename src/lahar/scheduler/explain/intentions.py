"""What a scheduler would do if it took over a cluster now."""

from collections.abc import Iterable
from typing import NamedTuple

from lahar.api.meta import Object
from lahar.api.writes import Bind, Evict
from lahar.cluster.job import Job
from lahar.scheduler.diagnosis import Diagnoses
from lahar.scheduler.engine import Scheduler
from lahar.scheduler.explain.eviction import pods
from lahar.scheduler.reservations import Awaiting

_NAMED = 8
_MOST_STEPS = 10_000


class Intention(NamedTuple):
    job: str
    gist: str
    """Equal for as long as only nodes and numbers change."""
    text: str


def intentions(scheduler: Scheduler, objects: Iterable[Object], now: float) -> list[Intention]:
    """Uses up a new scheduler: its writes are read, and never sent."""
    for each in objects:
        scheduler.observe(each, now)
    cluster = scheduler.cluster
    pending = [job for job in cluster.jobs.values() if job.group and not job.admitted]
    binds: dict[Job | None, list[str]] = {}
    evictions: dict[tuple[Job | None, str], list[str]] = {}
    for _ in range(_MOST_STEPS):
        writes, wake_at = scheduler.step(now)
        for write in writes:
            if isinstance(write, Bind):
                binds.setdefault(cluster.tasks[write.target.key].job, []).append(write.node)
            elif isinstance(write, Evict):
                why = write.message.removeprefix("Pod is evicted, ")
                victim = cluster.tasks[write.target.key].job
                evictions.setdefault((victim, why), []).append(write.target.name)
        if wake_at is None or wake_at > now:
            break

    found = [
        Intention(job.name, "admit", f"admit {job.name}")
        for job in pending
        if job.admitted and job not in binds
    ]
    found += [
        Intention(job.name, "bind", f"bind {pods(len(nodes))} of {job.name} to {_some(nodes)}")
        for job, nodes in binds.items()
        if job
    ]
    found += [
        Intention(job.name, f"evict {why}", f"evict {_some(names)} of {job.name}, {why}")
        for (job, why), names in evictions.items()
        if job
    ]
    diagnoses = Diagnoses(scheduler.cycle, now)
    for job in scheduler.cycle.line.places:
        kept = scheduler.reservations.by_job.get(job)
        if kept and kept.awaiting is Awaiting.PODS:
            nodes = _some(cluster.nodes.names[row] for row in kept.rows.values())
            found.append(Intention(job.name, "keep", f"keep room for {job.name} on {nodes}"))
        elif diagnosis := diagnoses.of(job):
            text = f"leave {job.name} waiting: {diagnosis.message}"
            found.append(Intention(job.name, diagnosis.cause.value, text))
    return found


def _some(names: Iterable[str]) -> str:
    distinct = sorted(set(names))
    more = f" and {len(distinct) - _NAMED} more" if len(distinct) > _NAMED else ""
    return ", ".join(distinct[:_NAMED]) + more
