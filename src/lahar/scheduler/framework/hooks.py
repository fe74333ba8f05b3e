"""What a plugin is, and the hooks that it may have. It has a hook by defining its methods."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, runtime_checkable

from lahar.api.meta import Object
from lahar.api.quantity import Resources, format_amount
from lahar.cluster.cards import Ask, Grants
from lahar.cluster.model.job import Job, Subgroup
from lahar.cluster.model.queues import Queue
from lahar.cluster.model.task import Assignment, Task
from lahar.cluster.nodes.arrays import Amounts, Mask, Scores
from lahar.cluster.state import Cluster
from lahar.scheduler.framework.arguments import Arguments
from lahar.scheduler.framework.load import Load
from lahar.scheduler.framework.precondition import Precondition
from lahar.scheduler.framework.verdict import Rejection


class Plugin:
    without: tuple[type, ...] = ()
    """Hooks that it defines but that its arguments switch off."""
    notices: tuple[type[Object], ...] = ()
    """The kinds whose changes `notice` is told of."""
    reads_queue = False
    """Whether its `restrict` depends on the task's queue."""

    def __init__(self, cluster: Cluster, arguments: Arguments, *, hierarchy: bool = False) -> None:
        self.cluster = cluster
        self.hierarchy = hierarchy
        self.configure(arguments)

    def configure(self, arguments: Arguments) -> None:
        """Read the arguments; raise InputError for a bad one."""

    def notice(self, obj: Object) -> None:
        """`obj` came, changed or went, and `cluster.stored` shows that already."""

    def protected_until(self, task: Task) -> float:
        """When a protection of a running task lapses by time alone."""
        return 0.0

    def evicted(self, victims: Sequence[Task]) -> None:
        """Told of each eviction that is decided."""

    def refresh(self, now: float) -> bool:
        """Called before each cycle. Return True if queues' shares changed."""
        return False


# Order. Lower keys go first.


@runtime_checkable
class JobOrder(Protocol):
    def job_order(self, job: Job) -> float:
        """Asked again only when the job, or the cluster's size, changes."""


@runtime_checkable
class TaskOrder(Protocol):
    def task_order(self, task: Task) -> float: ...


@runtime_checkable
class QueueOrder(Protocol):
    def queue_order(self, queue: Queue) -> tuple[float, ...]: ...


# Admit.


@dataclass(slots=True)
class Admission:
    """A job at enqueue."""

    job: Job
    queue: Queue
    amounts: Resources
    """Its `minResources`; for a Volcano Job, what the pods that would start it request."""
    now: float
    nodes: Mask
    """The nodes that its pods can use."""
    rivals: Resources
    """`minResources` not yet allocated to admitted jobs that want some of the same nodes."""
    must_wait: bool
    """It could not start now, so it lines up behind the backlog. A job that could start is not
    kept out by jobs that cannot."""
    declares_unseen_pods: bool = False
    """It declares more than the pods that can be seen, so only totals can judge it."""
    needs_new_nodes: bool = False
    """No present node can take it, so refusals that more nodes would change do not count."""
    yielding: dict[Queue, Resources] = field(default_factory=dict)
    """Allocated to work that has to give way to it; by queue, descendants included."""


class Vote(NamedTuple):
    admit: bool
    reason: str = ""
    holds: bool = True
    """False if room in the cluster would not change a refusal."""
    for_nodes: bool = False
    """More nodes would change the refusal."""


@runtime_checkable
class Admit(Protocol):
    def admit(self, admission: Admission) -> Vote | None:
        """None abstains."""


class Shortfall(NamedTuple):
    queue: Queue
    resource: str
    limit: float
    taken: int
    wanted: int
    rule: str
    """The limit's name, such as `capability`."""
    soft: bool = False
    """A fair share. Room that no queue within its share can use is lent beyond it."""
    of_cluster: bool = False
    """The limit follows from the cluster's size, so more nodes would raise it."""

    @property
    def missing(self) -> float:
        return self.taken + self.wanted - self.limit

    def __str__(self) -> str:
        limit, taken, wanted = (
            format_amount(self.resource, int(each))
            for each in (self.limit, self.taken, self.wanted)
        )
        return (
            f"queue {self.queue.name} is short of {self.resource}: its {self.rule} is {limit}, "
            f"{taken} is taken and the job needs {wanted}"
        )


@runtime_checkable
class Quota(Protocol):
    def shortfall(self, queue: Queue, amounts: Resources) -> Shortfall | None:
        """The limit that `amounts` more would break; a hard one if there is any."""

    def excess(self, queue: Queue, amounts: Resources) -> Shortfall | None:
        """The hard limit that `amounts` would break even if nothing else ran."""


@runtime_checkable
class Shares(Protocol):
    def within_share(self, queue: Queue, amounts: Resources) -> bool:
        """Whether the queue is entitled to `amounts` more."""

    def may_reclaim(self, job: Job, amounts: Resources) -> bool: ...

    def borrows(self, queue: Queue) -> bool:
        """Whether any of its pods could be reclaimed."""


# Filter.


@runtime_checkable
class Validate(Protocol):
    def fault(self, job: Job) -> str:
        """Why the job cannot be scheduled until its group, a queue or the nodes change, if so."""


@runtime_checkable
class Restrict(Protocol):
    def restrict(self, task: Task) -> Iterable[Rejection]:
        """Nodes that can never take the task. The answer is kept for the task's shape (and queue,
        with `reads_queue`) until a node or a queue changes, so it must depend on nothing else."""


@runtime_checkable
class Filter(Protocol):
    def filter(self, task: Task) -> Iterable[Rejection]:
        """Nodes that cannot take the task as things stand.

        Yield every rule that applies to it, even one that rejects no node yet: equal pods to
        which no rule applies are placed together, without asking again.
        """


@runtime_checkable
class Devices(Protocol):
    def slots(self, task: Task) -> Amounts | None:
        """At most how many such tasks each node's devices could take."""

    def grant(self, task: Task, row: int, choosers: Sequence["CardScore"]) -> Grants:
        """The cards for a task on a node that passed the filters."""

    def annotations(self, assignment: Assignment, now: float) -> dict[str, str]:
        """What tells the node's device plugin of the choice."""


@runtime_checkable
class Prepare(Protocol):
    def prepare(self, assignments: Sequence[Assignment]) -> Iterable[Precondition]:
        """What must happen before these pods, which have their room, are bound."""


@runtime_checkable
class Confine(Protocol):
    def domains(
        self, job: Job, part: Subgroup | None, slots: Amounts, count: int, *, widest: bool
    ) -> Iterator[Mask] | None:
        """The sets of nodes that the job, or one part of it, may be placed within, best first;
        None if it may go anywhere.

        Leave out those whose `slots` sum to less than `count`. With `widest`, leave out those
        that lie within another.
        """


# Score. Scores add up, and the highest wins.


@runtime_checkable
class LoadScore(Protocol):
    def score_load(self, load: Load) -> Scores | None:
        """A score for each of `load.rows` that depends on that node alone. It is kept for the
        shape until the node changes."""


@runtime_checkable
class Score(Protocol):
    def score(self, task: Task, fits: Mask) -> Scores | None:
        """A score for every node, asked afresh for each pod. None means that this plugin has no
        say about such a task, wherever other pods go."""


@runtime_checkable
class CardScore(Protocol):
    def score_cards(self, task: Task, row: int, ask: Ask) -> Scores | None:
        """A score for each card of one node."""


# Evict.


@dataclass(slots=True)
class VictimSearch:
    """A search for victims. The cluster shows those in `taken` as gone already."""

    claimant: Job
    tasks: Sequence[Task]
    amounts: Resources
    """What they request, less those that the search has placed, which the cluster shows too."""
    reclaim: bool
    now: float
    taken: Collection[Task] = ()


@runtime_checkable
class Starving(Protocol):
    def starving(self, job: Job) -> bool:
        """Whether a job with pending pods may evict for them."""


@runtime_checkable
class Preempt(Protocol):
    def preemptable(self, search: VictimSearch, victim: Task) -> bool: ...


@runtime_checkable
class Reclaim(Protocol):
    def reclaimable(self, search: VictimSearch, victim: Task) -> bool: ...


@runtime_checkable
class Protect(Protocol):
    def protects(self, search: VictimSearch, victims: Sequence[Task]) -> str | None:
        """Why these tasks of one job must not go, if so. No other plugin can overrule it."""
