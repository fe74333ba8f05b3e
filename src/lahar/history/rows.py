"""What is recorded, as it passes to and from the tables of `schema`."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal, NamedTuple

from lahar.api.batch import Policy, TaskSpec
from lahar.api.meta import Model
from lahar.api.scheduling import NetworkTopology

JobOutcome = Literal["completed", "failed", "cancelled", "unknown"]
PodOutcome = Literal["succeeded", "failed", "evicted", "deleted", "unknown"]
"""`unknown` is for what went in a gap. It counts until it was last seen."""

_LONGEST_TEXT = 253


class Source(IntEnum):
    """What a job is known from. A row is never replaced by one from a lower source."""

    PODS = 0
    GROUP = 1
    JOB = 2
    """A Volcano Job or a batch/v1 Job, whose status tells how it ended. Otherwise its pods do."""


class Gang(Model, frozen=True):
    """What a job declares of its pods as a whole."""

    minimum: int = 1
    tasks: tuple[TaskSpec, ...] = ()
    """Empty if only its pods tell."""
    pods: int = 0
    gpus: float = 0
    min_resources: dict[str, str] | None = None
    min_task_member: dict[str, int] = {}
    network_topology: NetworkTopology | None = None
    policies: tuple[Policy, ...] = ()
    annotations: dict[str, str] = {}


class JobRow(NamedTuple):
    uid: str
    source: int
    namespace: str
    name: str
    kind: str
    queue: str
    username: str
    priority_class: str
    priority: int
    time_limit: float | None
    gang: str
    """A `Gang`, as JSON."""
    submitted: float
    closed: float | None = None
    """When its Job ended, or its PodGroup went."""
    outcome: JobOutcome | None = None
    """What the Job or the PodGroup said then."""


class PodRow(NamedTuple):
    """One pod. Once it has started it is a run."""

    uid: str
    job: str
    namespace: str
    name: str
    task: str
    queue: str
    username: str
    node: str
    model: str
    gpus: float
    cpus: float
    shape: str
    """A pod template, as JSON."""
    created: float
    started: float | None = None
    ended: float | None = None
    outcome: PodOutcome | None = None
    cause: str | None = None
    """The `disruptions.Cause` of its end, if the cluster ended it."""
    exit_code: int | None = None


class Change(NamedTuple):
    """A new version of a node, a queue or the like."""

    kind: str
    key: str
    time: float
    manifest: str | None
    """None if the object went."""


class Gap(NamedTuple):
    """A time in which pods may have come and gone unseen."""

    started: float
    ended: float


class Recording(NamedTuple):
    cluster: str | None
    """The uid of the cluster's namespace `kube-system`, or None for a simulation."""
    began: float
    seen_until: float
    """Runs that have not ended count up to this time."""
    versions: str = "{}"
    """By kind, the resource version up to which all is stored, as JSON."""
    writes: int = 0
    """How many batches have been stored."""


@dataclass
class Batch:
    """Rows to store in one transaction. Storing them again changes nothing."""

    jobs: dict[str, JobRow] = field(default_factory=dict)
    pods: dict[str, PodRow] = field(default_factory=dict)
    changes: list[Change] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    missed_jobs: dict[str, float] = field(default_factory=dict)
    missed_pods: dict[str, float] = field(default_factory=dict)
    """By uid, when those that went unseen were last known to be there."""

    def __len__(self) -> int:
        return sum(map(len, vars(self).values()))

    def add(self, later: "Batch") -> None:
        for uid, job in later.jobs.items():
            if uid not in self.jobs or job.source >= self.jobs[uid].source:
                self.jobs[uid] = job
        self.pods |= later.pods
        self.changes += later.changes
        self.gaps += later.gaps
        self.missed_jobs |= later.missed_jobs
        self.missed_pods |= later.missed_pods


def storable(text: str) -> str:
    """An annotation's value as PostgreSQL can keep and index it: short, and with no NUL."""
    return text[:_LONGEST_TEXT].replace("\0", "\N{REPLACEMENT CHARACTER}")
