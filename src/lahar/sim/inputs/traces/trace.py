"""What every reader of a log returns, and what they share in making it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from lahar.api.errors import InputError
from lahar.api.quantity import CPU, GPU, MEMORY, Resources
from lahar.sim.inputs.recorded import Recorded, RecordedOutcome
from lahar.sim.inputs.traces.numbers import MAX_SECONDS
from lahar.sim.inputs.traces.replay import GPU_MODEL, JobRecord, TaskRecord, ascii_name
from lahar.sim.inputs.traces.table import check_size

_CLOCK_CHANGE = 3600
_OUTCOMES: dict[RecordedOutcome, str] = {
    "completed": "completed complete succeeded success successful finished done ok pass cd",
    "failed": """failed failure fail error timeout out_of_memory node_fail boot_fail deadline
        preempted special_exit launch_failed reconfig_fail oom f to nf bf dl pr""",
    "cancelled": "cancelled canceled killed aborted stopped revoked requeued resizing ca rv rq rs",
    "running": "running suspended completing configuring r s cg",
    "waiting": "waiting pending queued pd",
}
_BY_STATE = {state: outcome for outcome, states in _OUTCOMES.items() for state in states.split()}


class Times(NamedTuple):
    """One job's times, on the log's own clock. None is for what is unknown, or has not come."""

    submitted: float
    started: float | None
    ended: float | None
    duration: float | None


@dataclass
class Trace:
    jobs: list[JobRecord] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What the user should know of how the log was read."""
    _counts: Counter[str] = field(default_factory=Counter)
    _first_lines: dict[str, int] = field(default_factory=dict)
    _pods: int = 0

    def add(self, job: JobRecord) -> None:
        self._pods += sum(task.pods for task in job.tasks)
        check_size(self._pods)
        self.jobs.append(job)

    def note(self, line: int, what: str) -> None:
        """Count a row of which `what` is true."""
        self._counts[what] += 1
        self._first_lines.setdefault(what, line)

    def set_times(
        self, job: JobRecord, times: Times, outcome: RecordedOutcome, line: int, *, known: bool
    ) -> None:
        """Set when the job is submitted and ends. `known` says that the log gives real starts."""
        job.submitted, job.failed = times.submitted, outcome == "failed"
        if times.duration is None:
            job.deleted = times.ended
        if not known:
            return
        wait = turnaround = None
        if times.started is not None:
            wait = round(times.started - times.submitted, 3)
            if wait < -_CLOCK_CHANGE:
                raise InputError("the job starts before it is submitted")
            if wait < 0:
                self.note(line, "start before their submission, as when clocks go back: no wait")
            wait = max(wait, 0)
            turnaround = round(wait + (times.duration or 0), 3)
        elif times.ended is not None and outcome != "waiting":
            turnaround = round(max(times.ended - times.submitted, 0), 3)
        if (turnaround or 0) > MAX_SECONDS:
            raise InputError(f"it ends over {MAX_SECONDS:,.0f} seconds after its submission")
        over = outcome not in ("running", "waiting")
        job.recorded = Recorded(wait, outcome, turnaround=turnaround if over else None)

    def set_limits(self, factor: float | None) -> None:
        """Have each job declare a multiple of its duration, or no limit."""
        for job in self.jobs:
            duration = job.tasks[0].duration
            job.limit = None if factor is None or duration is None else duration * factor

    def finish(self, *, from_first: bool) -> "Trace":
        """`from_first` makes the first submission time 0."""
        self.notes += (
            f"{count:,} row(s), the first on line {self._first_lines[what]}, {what}"
            for what, count in self._counts.items()
        )
        if not self.jobs:
            raise InputError("; ".join(["it has no job that can be replayed", *self.notes]))
        start = min(job.submitted for job in self.jobs) if from_first else 0
        for job in self.jobs:
            job.submitted -= start
            if job.deleted is not None:
                job.deleted -= start
            if max(job.submitted, job.deleted or 0) > MAX_SECONDS:
                raise InputError(f"job {job.name[:60]!r} comes over 95 years after the first")
        return self


def outcome_of(state: str) -> RecordedOutcome:
    """Slurm's states, as in `CANCELLED by 1000`, and the usual words for them."""
    word = state.lower().partition(" by ")[0].strip(" .+").replace(" ", "_")
    if word not in _BY_STATE and state.endswith("+") and len(word) > 4:
        word = next((each for each in _BY_STATE if each.startswith(word)), word)  # cut to a width
    if word not in _BY_STATE:
        raise InputError(f"{state[:40]!r} is not one of {', '.join(_OUTCOMES)}, or a Slurm state")
    return _BY_STATE[word]


def queue_name(text: str) -> str:
    """In lower case, and in any script. The root queue takes no jobs, so that name is changed."""
    name = "-".join(text.lower().replace("/", " ").replace("%", " ").split())[:63]
    if name.isascii():
        name = ascii_name(name)
    return "root-jobs" if name == "root" else name


def gang(
    totals: Mapping[str, int], pods: int, duration: float | None, model: str = ""
) -> list[TaskRecord]:
    """Pods that share `totals`. Where GPUs or CPUs do not divide evenly, some get one more."""
    whole_cpus = totals.get(CPU, 0) % 1000 == 0 and totals.get(CPU, 0) >= 1000 * pods
    units = {CPU: 1000 if whole_cpus else 1}
    spare = {name: totals.get(name, 0) // units.get(name, 1) % pods for name in (GPU, CPU)}
    edges = sorted({0, pods, *spare.values()})
    spec = {"nodeSelector": {GPU_MODEL: model}} if model else {}
    tasks = []
    for number, (first, last) in enumerate(pairwise(edges)):
        requests: Resources = {}
        for name, total in totals.items():
            unit = units.get(name, 1)
            each = total // unit // pods + (name != MEMORY and first < spare[name])
            requests |= {name: each * unit} if each else {}
        tasks.append(TaskRecord(last - first, requests, duration, "wxy"[number], spec=spec))
    return tasks


class Models:
    """GPU models as label values. Spellings that differ only in case are one model."""

    def __init__(self) -> None:
        self._seen: dict[str, str] = {}

    def label(self, text: str) -> str:
        key = ascii_name(text)[:63].rstrip("-")
        if key in ("", "any", "none", "n-a", "na", "null"):
            return ""
        dashed = "-".join(text.split()).strip(".")
        is_label = dashed.lower().replace("_", "-").replace(".", "-") == key
        return self._seen.setdefault(key, dashed if is_label else key)
