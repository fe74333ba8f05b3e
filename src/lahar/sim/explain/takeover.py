"""What Lahar would do if it took over a cluster, found by simulating the minutes that follow.

The scheduler's first step is not enough. A Job evicts only once the controllers have made its
pods, and a victim that its owner replaces may evict in turn.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lahar.api.cron import CronJob
from lahar.api.duration import format_duration
from lahar.api.meta import seconds
from lahar.api.pod import Pod
from lahar.api.scheduling import PodGroup
from lahar.api.writes import Bind, Delete, Evict, Write
from lahar.controllers.groups import OWNER_TIMEOUT
from lahar.scheduler.views.inspection import Inspection
from lahar.scheduler.views.no_eviction import pods
from lahar.sim.apiserver.link import Link
from lahar.sim.inputs.files import Inputs, Setting
from lahar.sim.simulation import Simulation

SHORTEST_HORIZON = 600.0
LONGEST_HORIZON = 3600.0
"""Seconds. The simulation goes on for as long as pods are leaving, up to this."""

_NAMED = 8


class PlannedAction(NamedTuple):
    job: str
    summary: str
    """Equal for as long as only nodes and numbers change."""
    text: str
    victims: tuple[str, ...] = ()
    """The names of the pods that it evicts."""


@dataclass(slots=True)
class _Removal:
    """Running pods of one job that go for one cause."""

    after: float
    names: list[str] = field(default_factory=list)


def planned_actions(
    inputs: Inputs, config: Setting, now: float, **options: Any
) -> list[PlannedAction]:
    """`options` are those of a Simulation."""
    return _Takeover(inputs, config, now, options).run()


class _Takeover:
    def __init__(
        self, inputs: Inputs, config: Setting, now: float, options: dict[str, Any]
    ) -> None:
        note = self._note

        class RecordingLink(Link):
            def carry_out(self, write: Write, now: float) -> None:
                note(write)
                super().carry_out(write, now)

        self._sim = Simulation(inputs, config, start=now, link=RecordingLink, **options)
        self._pods = self._sim.store.table(Pod)
        self._binds: dict[str, list[str]] = {}
        self._removals: dict[tuple[str, str], _Removal] = {}
        """By job, and by the reason for the eviction, which is empty for a deletion."""
        self._admitted = {
            each.ref.key
            for each in inputs.objects
            if each.kind is PodGroup
            and (each.manifest.get("status", {}).get("phase") or "Pending") != "Pending"
        }
        self._existing = {each.ref.key for each in inputs.objects if each.kind is Pod}

    def run(self) -> list[PlannedAction]:
        sim = self._sim
        sim.run(OWNER_TIMEOUT)
        starts, waits = list(self._starts()), list(self._waits())
        # What a CronJob starts later is new work, and no result of the takeover.
        for cron_job in list(sim.store.table(CronJob).values()):
            sim.store.patch(cron_job, {"spec": {"suspend": True}})
        until = SHORTEST_HORIZON
        while until <= LONGEST_HORIZON:
            sim.run(until)
            departures = (entry.obj.metadata.deletion_timestamp for entry in self._pods.values())
            coming = [seconds(each) for each in departures if seconds(each) > sim.clock.now]
            if not coming:
                break
            until = min(coming) - sim.clock.start + OWNER_TIMEOUT
        return [*starts, *self._removed(), *waits]

    @property
    def _state(self) -> Inspection:
        return self._sim.scheduler.inspect(self._sim.clock.now)

    def _note(self, write: Write) -> None:
        if not isinstance(write, Bind | Evict | Delete) or write.target.kind is not Pod:
            return
        key = write.target.key
        task, entry = self._state.task(key), self._pods.get(key)
        if task is None or entry is None:
            return
        job, pod = task.job.name if task.job else key, entry.obj
        if isinstance(write, Bind):
            self._binds.setdefault(job, []).append(write.node)
        elif pod.spec.node_name and not (pod.finished or pod.terminating):
            cause = write.why if isinstance(write, Evict) else ""
            removal = self._removals.setdefault((job, cause), _Removal(self._sim.clock.elapsed))
            removal.names.append(pod.metadata.name)

    def _starts(self) -> Iterator[PlannedAction]:
        for job in self._state.jobs():
            plain = job.name in self._binds and not self._existing.isdisjoint(job.tasks)
            if job.group and job.admitted and job.key not in self._admitted and not plain:
                yield PlannedAction(job.name, "admit", f"admit {job.name}")
        for name, nodes in self._binds.items():
            yield PlannedAction(
                name, "bind", f"bind {pods(len(nodes))} of {name} to {_some(nodes)}"
            )

    def _removed(self) -> Iterator[PlannedAction]:
        for (job, cause), removal in self._removals.items():
            names = sorted(set(removal.names))
            why = f"because {cause}" if cause else "as its Job's spec or policies ask"
            what = f"{'evict' if cause else 'delete'} {_some(names)} of {job}"
            late = removal.after > OWNER_TIMEOUT
            when = f" after {format_duration(removal.after)}" if late else ""
            victims = tuple(names) if cause else ()
            yield PlannedAction(job, f"{names} {why}", f"{what}{when}, {why}", victims)

    def _waits(self) -> Iterator[PlannedAction]:
        state = self._state
        state.update_estimates()
        for job in state.pending_jobs():
            if nodes := state.nodes_awaiting_pods(job):
                yield PlannedAction(job.name, "keep", f"keep room for {job.name} on {_some(nodes)}")
            elif diagnosis := state.diagnosis(job):
                text = f"leave {job.name} waiting: {diagnosis.message}"
                yield PlannedAction(job.name, diagnosis.cause.value, text)


def _some(names: Iterable[str]) -> str:
    distinct = sorted(set(names))
    more = f" and {len(distinct) - _NAMED} more" if len(distinct) > _NAMED else ""
    return ", ".join(distinct[:_NAMED]) + more
