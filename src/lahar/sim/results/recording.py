"""What only the scheduler knows of a run, noted for the report: kept room, queues' shares, and why
jobs waited and GPUs were idle."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from lahar.api.quantity import CPU, Resources, add, is_gpu
from lahar.cluster.model.job import Job
from lahar.cluster.model.task import Assignment
from lahar.scheduler.views.idle_gpus import Idleness
from lahar.scheduler.views.inspection import Inspection, QueueAmounts
from lahar.sim.results.report import node_sizes
from lahar.sim.results.results import Report
from lahar.sim.results.wait_reasons import ReasonRecorder, WaitReasons
from lahar.sim.simulation import Simulation

Purpose = Literal["hold", "eviction"]


@dataclass(slots=True)
class Kept:
    """Room on one node that was kept for a waiting job."""

    job: str
    node: str
    purpose: Purpose
    amounts: Resources
    start: float
    end: float | None = None


class Level(NamedTuple):
    """One queue in one resource. None means that it has no such quota."""

    used: float
    deserved: float | None
    guarantee: float | None
    capability: float | None


class Usage(NamedTuple):
    since: float
    gpus: Level
    cpus: Level


class Recording(NamedTuple):
    report: Report
    sizes: list[tuple[float, str, Resources]]
    """Each time that a node came, changed its size or went."""
    kept: list[Kept]
    usage: dict[str, list[Usage]]
    """By queue, descendants included."""
    idle_gpus: list[tuple[float, int]]
    """From each time on, how many GPUs holds kept idle."""
    idleness: list[tuple[float, dict[Idleness, int]]]
    """From each time on, all idle GPUs by cause."""
    reasons: WaitReasons
    origin: float
    """The Unix time of the run's time 0."""
    interrupted: bool = False

    def largest_sizes(self) -> dict[str, Resources]:
        """The most that each node ever offered."""
        nodes: dict[str, Resources] = {}
        for _, name, size in self.sizes:
            most = nodes.setdefault(name, {})
            most |= {key: max(n, most.get(key, 0)) for key, n in size.items()}
        return nodes


class Recorder:
    """Call `note` after each instant."""

    def __init__(self, simulation: Simulation) -> None:
        self._simulation = simulation
        self._kept: list[Kept] = []
        self._open: dict[tuple[Job, Purpose], tuple[list[Assignment], dict[str, Kept]]] = {}
        self._usage: dict[str, list[Usage]] = {}
        self._amounts: dict[str, QueueAmounts] = {}
        self._idleness: list[tuple[float, dict[Idleness, int]]] = [(0.0, {})]
        self._reasons = ReasonRecorder()

    def note(self) -> None:
        clock = self._simulation.clock
        state = self._simulation.scheduler.inspect(clock.now)
        self._note_kept(state, clock.elapsed)
        self._note_usage(state, clock.elapsed)
        self._reasons.note(state, round(clock.elapsed, 3))
        if (idle := state.idle_gpus()) != self._idleness[-1][1]:
            self._idleness.append((clock.elapsed, idle))

    def recording(self, report: Report) -> Recording:
        simulation = self._simulation
        return Recording(
            report,
            node_sizes(simulation),
            self._kept,
            self._usage,
            simulation.idle_gpus,
            self._idleness,
            self._reasons.recorded,
            simulation.clock.now - simulation.clock.elapsed,
            simulation.interrupted,
        )

    def _note_kept(self, state: Inspection, now: float) -> None:
        before, self._open = self._open, {}
        for (job, purpose), assignments in _kept_room(state):
            known, spans = before.get((job, purpose), ([], {}))
            if known == assignments:
                self._open[job, purpose] = before.pop((job, purpose), ([], {}))
                continue
            by_node: dict[str, Resources] = {}
            for assignment in assignments:
                add(
                    by_node.setdefault(state.node_name(assignment.row), {}),
                    assignment.task.shape.request,
                )
            standing = {}
            for node, amounts in by_node.items():
                if node in spans and spans[node].amounts == amounts:
                    standing[node] = spans.pop(node)
                else:
                    standing[node] = Kept(job.name, node, purpose, amounts, now)
                    self._kept.append(standing[node])
            self._open[job, purpose] = assignments, standing
        for _, spans in before.values():
            for span in spans.values():
                span.end = now

    def _note_usage(self, state: Inspection, now: float) -> None:
        queues = dict(state.queues())
        for name in self._amounts.keys() - queues.keys():
            self._set_usage(name, now, QueueAmounts())
        for name, amounts in queues.items():
            self._set_usage(name, now, amounts)

    def _set_usage(self, queue: str, now: float, amounts: QueueAmounts) -> None:
        if amounts == self._amounts.get(queue):
            return
        self._amounts[queue] = QueueAmounts(*map(dict, amounts))
        gpus = [_gpus(each) for each in amounts]
        cpus = [each.get(CPU, 0) / 1000 or None for each in amounts]
        levels = Level(gpus[0] or 0, *gpus[1:]), Level(cpus[0] or 0, *cpus[1:])
        self._usage.setdefault(queue, []).append(Usage(now, *levels))


def _kept_room(state: Inspection) -> Iterator[tuple[tuple[Job, Purpose], list[Assignment]]]:
    for job, assignments in state.holds():
        yield (job, "hold"), assignments
    for job, assignments in state.preemptors():
        yield (job, "eviction"), assignments


def _gpus(amounts: Mapping[str, float]) -> float | None:
    named = [n for name, n in amounts.items() if is_gpu(name)]
    return sum(named) if named else None
