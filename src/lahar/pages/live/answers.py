"""What the live page's routes answer. The JSON forms are public: keys may be added, none removed.

Each answer is worked out by a generator. It yields wherever the scheduler may step in between, and
afterwards calls `look` for the scheduler's state again.
"""

import heapq
from collections.abc import Callable, Generator, Iterable
from itertools import islice
from typing import TypeVar

import msgspec

from lahar.api.duration import parse_duration
from lahar.api.errors import InputError
from lahar.api.reservation import Reservation
from lahar.cluster.model.job import Job
from lahar.scheduler.views.diagnosis import Detail
from lahar.scheduler.views.fair_share import ShareRow
from lahar.scheduler.views.inspection import Inspection
from lahar.scheduler.views.job_rows import (
    JobRow,
    end_order,
    in_order_of_turns,
    job_row,
    state_of,
    suspended_row,
)
from lahar.scheduler.views.node_rows import Counts, NodeRow, Unit
from lahar.scheduler.views.queue_rows import QueueRow
from lahar.sim.explain.job_explanation import JobExplanation, explain_job

MOST_JOBS = 200
MOST_QUEUES = 500
MOST_SHARES = 500
MOST_NODES = 2000
MOST_RACKS = 500
_MOST_PODS_EXAMINED = 20_000
"""With more, a job's explanation leaves out what takes a look at every pod."""
_MOST_PODS_PLANNED_OVER = 1000
"""Planning a hold looks closely at every pod, in one slice. This is for all holds together."""
_MOST_HOLDS_PLANNED = 4

T = TypeVar("T")
Slices = Generator[None, None, T]
Look = Callable[[], Inspection]


class Answer(msgspec.Struct, rename="camel"):
    as_of: float


class Jobs(msgspec.Struct, rename="camel"):
    waiting: list[JobRow]
    """In the order of their turns."""
    waiting_count: int
    running: list[JobRow]
    """The first to reach its time limit comes first."""
    running_count: int
    suspended: list[JobRow]
    suspended_count: int


class Rack(Counts):
    name: str
    nodes: int = 0
    tainted: int = 0
    """How much of `idle` is on nodes with a taint."""


class Nodes(msgspec.Struct, rename="camel"):
    unit: Unit
    total: Rack
    grouping: str
    racks: list[Rack]
    rack_count: int
    nodes: list[NodeRow]
    """Those that are out of service, reserved or held come first."""


class ReservationRow(msgspec.Struct, rename="camel"):
    name: str
    phase: str
    start: float | None
    end: float | None
    queues: tuple[str, ...]
    node_count: int
    late_job_count: int
    late_jobs: tuple[str, ...]
    message: str


class Found(Answer):
    jobs: Jobs
    nodes: Nodes


class Overview(Found):
    queues: list[QueueRow]
    queue_count: int
    shares: list[ShareRow]
    reservations: list[ReservationRow]


class OneJob(Answer):
    job: JobRow
    explanation: JobExplanation
    nodes: list[str]
    """Those that its pods are on."""


def overview(look: Look) -> Slices[Overview]:
    found = yield from search(look, "")
    queues = list(look().queue_rows())
    yield
    shares = list(islice(look().share_rows(), MOST_SHARES))
    reservations = sorted(map(_reservation, look().reservations()), key=lambda r: r.start or 0)
    parts = (queues[:MOST_QUEUES], len(queues), shares, reservations)
    return Overview(found.as_of, found.jobs, found.nodes, *parts)


def search(look: Look, text: str) -> Slices[Found]:
    """The jobs and nodes that have every word of `text` in some name, in either case."""
    words = text.lower().split()

    def matches(names: Iterable[str]) -> bool:
        together = " ".join(names).lower() if words else ""
        return all(word in together for word in words)

    as_of = look().now
    jobs = yield from _jobs(look, matches)
    nodes = yield from _nodes(look, lambda n: matches((n.name, n.rack, n.state, *_marks_of(n))))
    return Found(as_of, jobs, nodes)


def one_job(look: Look, key: str) -> Slices[OneJob | None]:
    """`key` is `namespace/name` of a workload, a PodGroup or a pod."""
    if (stored := look().volcano_jobs().get(key)) and (row := suspended_row(stored)):
        summary = "It is suspended, until `lahar job resume`."
        return OneJob(look().now, row, JobExplanation("idle", summary, row.queue), [])
    task = look().task(key)
    job = look().job(key) or (task.job if task else None)
    for other in [] if job else list(look().jobs()):
        if other.workload_key == key and (not job or other.pending):
            job = other
        yield
    state = look()

    if job is None or state.job(job.key) is not job:
        return None
    row = job_row(state, job)
    row.turn = _turns(state.turns(MOST_JOBS)).get(job)
    is_small = max(state.pod_count(), len(state.jobs())) <= _MOST_PODS_EXAMINED
    detail = Detail.THOROUGH if is_small else Detail.USUAL
    nodes = sorted({state.node_name(task.row) for task in job.placed()})
    return OneJob(state.now, row, explain_job(state, job, state.diagnosis(job, detail)), nodes)


def _jobs(look: Look, matches: Callable[[Iterable[str]], bool]) -> Slices[Jobs]:
    suspended = []
    for each in list(look().volcano_jobs().values()):
        if (row := suspended_row(each)) and matches((each.key, row.state, row.queue, row.user)):
            suspended.append(row)
        yield
    waiting, running = list[Job](), dict[Job, tuple[float, float]]()
    for job in list(look().jobs()):
        if matches(_names_of(job)):
            if (job_state := state_of(look(), job)) == "Pending":
                waiting.append(job)
            elif job_state != "Idle":
                running[job] = end_order(job)
        yield
    turns = _turns(in_order_of_turns(look(), waiting, MOST_JOBS))
    first = heapq.nsmallest(MOST_JOBS, waiting, lambda job: turns.get(job, MOST_JOBS + 1))
    rows: dict[Job, JobRow] = {}
    for job in (*first, *heapq.nsmallest(MOST_JOBS, running, running.__getitem__)):
        yield
        rows[job] = job_row(look(), job)
        rows[job].turn = turns.get(job) if job.group else None
    # A job may have started or ended meanwhile.
    listed = [row for row in rows.values() if row.state != "Idle"]
    return Jobs(
        [row for row in listed if row.state == "Pending"],
        len(waiting),
        [row for row in listed if row.state != "Pending"],
        len(running),
        suspended[:MOST_JOBS],
        len(suspended),
    )


def _nodes(look: Look, wanted: Callable[[NodeRow], bool]) -> Slices[Nodes]:
    state = look()
    unit, grouping = state.unit(), state.rack_grouping()
    total, racks, nodes = Rack(name=""), dict[str, Rack](), list[NodeRow]()
    holds = min(_MOST_PODS_PLANNED_OVER // max(state.pod_count(), 1), _MOST_HOLDS_PLANNED)
    for node in state.node_rows(unit, holds):
        if wanted(node):
            nodes.append(node)
            for rack in (total, racks.setdefault(node.rack, Rack(name=node.rack))):
                rack.add(node)
                rack.nodes += 1
                rack.tainted += node.idle if node.taints else 0
        yield
    nodes.sort(key=lambda n: not (n.held or n.state in ("cordoned", "down", "reserved")))
    sized = [racks[name] for name in sorted(racks) if racks[name].size]
    return Nodes(unit, total, grouping, sized[:MOST_RACKS], len(sized), nodes[:MOST_NODES])


def _turns(jobs: Iterable[Job]) -> dict[Job, int]:
    return {job: turn for turn, job in enumerate(jobs, 1)}


def _names_of(job: Job) -> Iterable[str]:
    yield from (job.workload_key, job.workload[0], job.user, job.queue.name if job.queue else "")
    yield from (job.key, *job.tasks)


def _marks_of(node: NodeRow) -> Iterable[str]:
    return (node.reservation, *node.held_for, *node.taints, "tainted" * bool(node.taints))


def _reservation(reservation: Reservation) -> ReservationRow:
    spec, status = reservation.spec, reservation.status
    start = spec.start.timestamp() if spec.start else None
    try:
        end = start and start + parse_duration(spec.duration)
    except InputError:  # its status says so
        end = None
    counts = (status.node_count, status.late_job_count, status.late_jobs)
    return ReservationRow(
        reservation.key, status.phase, start, end, spec.queues, *counts, status.message
    )
