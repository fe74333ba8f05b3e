"""What a plugin is, and the hooks that it may inherit."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from lahar.api.quantity import Resources, format_amount
from lahar.cluster.model.job import Job, Subgroup
from lahar.cluster.model.queues import Queue
from lahar.cluster.model.task import FOREVER, Assignment, Task
from lahar.cluster.nodes.arrays import Amounts, Mask, Scores
from lahar.cluster.nodes.hypernodes import Domains
from lahar.cluster.state import Cluster
from lahar.scheduler.framework.arguments import Arguments
from lahar.scheduler.framework.hints import Hint
from lahar.scheduler.framework.load import Load
from lahar.scheduler.framework.verdict import Rejection


class Plugin:
    without: tuple[type, ...] = ()
    """Hooks that it inherits but that its arguments switch off."""
    reads_queue = False
    """Whether its `restrict` depends on the task's queue."""

    def __init__(self, cluster: Cluster, arguments: Arguments, *, hierarchy: bool = False) -> None:
        self.cluster = cluster
        self.hierarchy = hierarchy
        self.configure(arguments)

    def configure(self, arguments: Arguments) -> None:
        """Read the arguments; raise InputError for a bad one."""

    def equivalence_key(self, job: Job) -> Hashable:
        """Everything that the plugin reads from a job besides its pods' shapes and its PodGroup's
        spec. Jobs with different keys are put in different equivalence classes."""
        return None

    def refresh(self, now: float) -> bool:
        """Called before each cycle. Return True if queues' shares changed."""
        return False


class Rule(ABC):
    """Has hooks like a plugin, but is turned on by the cluster's objects, not the configuration.
    Its hooks are not called until it is first in use."""

    @abstractmethod
    def update(self) -> bool:
        """Called after nodes, queues or reservations change. Returns whether it is in use."""

    def equivalence_key(self, job: Job) -> Hashable:
        """As a plugin's."""
        return None


class Timed(ABC):
    """For a plugin whose answers change with the time."""

    @abstractmethod
    def advance(self, now: float) -> float:
        """Called first in each step. Returns when there must be another. To wake the waiting
        jobs, set `cluster.events.anything`."""


# Order. Lower keys go first.


class JobOrder(ABC):
    @abstractmethod
    def job_order(self, job: Job) -> float:
        """A sort key. It is recomputed only when the job or the cluster's size changes."""


class Standing(NamedTuple):
    """A rough place by past use, which changes seldom. Lower goes first, within one `scope`."""

    use: tuple[float, ...] = ()
    scope: str = ""


class AccountOrder(ABC):
    """Orders a queue's jobs by whose they are. It has a `JobOrder`'s place among the plugins."""

    @abstractmethod
    def account(self, job: Job) -> str: ...

    @abstractmethod
    def account_order(self, queue: Queue, account: str) -> tuple[float, ...]:
        """A sort key, with the same rule as a `QueueOrder`'s."""

    @abstractmethod
    def standing(self, job: Job) -> Standing:
        """For holds. When it changes, list the account's waiting jobs in `cluster.changes`."""


class TaskOrder(ABC):
    @abstractmethod
    def task_order(self, task: Task) -> float: ...


class QueueOrder(ABC):
    @abstractmethod
    def queue_order(self, queue: Queue) -> tuple[float, ...]:
        """A sort key. If no element of it is positive, it must not decrease until a queue is
        edited, because such keys are not recomputed when usage falls."""


class WaitingTime(ABC):
    @property
    @abstractmethod
    def waiting_time(self) -> float | None:
        """The default `sla-waiting-time`: how long jobs of equal priority may overtake a job."""


class KeepsGangs:
    """With this hook, gangs start whole, and give up only the pods above their minimum."""


# Admit.


@dataclass(slots=True)
class Admission:
    """What the `Admit` plugins are told about a job in the enqueue action."""

    job: Job
    queue: Queue
    amounts: Resources
    """Its `minResources`; for a Volcano Job, what the pods that would start it request."""
    now: float
    nodes: Mask
    """The nodes that its pods can use."""
    promised: Resources
    """`minResources` not yet allocated to admitted jobs that want some of the same nodes."""
    must_wait: bool
    """It could not start now, so admitted jobs that also wait count against it. They do not
    count against a job that could start."""
    declares_unseen_pods: bool = False
    """Its `minResources` exceed what its known pods request, so only totals can be checked."""
    needs_new_nodes: bool = False
    """No existing node can take it, so refusals that more nodes would lift are ignored."""
    releasable: dict[Queue, Resources] = field(default_factory=dict)
    """By queue, descendants included: allocated resources that this job may count as free."""


class Vote(NamedTuple):
    admit: bool
    reason: str = ""
    holds: bool = True
    """Whether the refused job may hold room: False if room would not change the refusal."""
    for_nodes: bool = False
    """More nodes would change the refusal."""
    resource: str = ""
    """The resource that is short, if the refusal depends only on how much of it is wanted, in use
    and promised. The job is then retried only when those amounts could admit it."""
    shortfall: "Shortfall | None" = None
    hint: Hint | None = None


class Admit(ABC):
    depends_on_queue = True
    """False if its votes depend only on the nodes that the job can use."""

    @abstractmethod
    def admit(self, admission: Admission) -> Vote | None:
        """None abstains."""


class Shortfall(NamedTuple):
    """A queue's limit that a job would exceed."""

    queue: Queue
    resource: str
    limit: float
    taken: int
    wanted: int
    rule: str
    """The limit's name, such as `capability`."""
    soft: bool = False
    """The limit is a fair share, which may be exceeded in room that no other queue can use."""
    of_cluster: bool = False
    """The limit follows from the cluster's size, so more nodes would raise it."""

    @property
    def is_of_sharing(self) -> bool:
        """Whether it comes of dividing the cluster among the queues, and not of a capability."""
        return self.soft or self.of_cluster

    @property
    def missing(self) -> float:
        return self.taken + self.wanted - self.limit

    def __str__(self) -> str:
        limit, taken, wanted = (
            format_amount(self.resource, int(each))
            for each in (self.limit, self.taken, self.wanted)
        )
        if self.of_cluster:
            cause, taken = "the cluster is short of", f"{taken} is in use or promised"
        else:
            cause = (
                f"queue {self.queue.name} would exceed its {'share' if self.soft else 'quota'} of"
            )
            taken = f"{taken} is taken"
        numbers = f"its {self.rule} is {limit}, {taken} and the job needs {wanted}"
        return f"{cause} {self.resource}: {numbers}"


class Quota(ABC):
    has_soft_limits = False
    """Whether a `Shortfall` of its may be soft."""

    @abstractmethod
    def shortfall(self, queue: Queue, amounts: Resources) -> Shortfall | None:
        """The limit that `amounts` more would break; a hard one if there is any."""

    @abstractmethod
    def excess(self, queue: Queue, amounts: Resources) -> Shortfall | None:
        """The hard limit that `amounts` would break even if nothing else ran."""


class Exceeded(NamedTuple):
    reason: str
    """It must not change while the job waits for the same thing, so it gives no present use."""
    hint: Hint | None = None


class Limit(ABC):
    @abstractmethod
    def exceeded(self, job: Job, tasks: Sequence[Task], amounts: Resources) -> Exceeded | None:
        """Why these pods may not start, whatever room there is. Unlike a job that lacks quota,
        such a job neither holds nor evicts, and is not admitted."""


class SharesOfNodes(ABC):
    """Shares of particular nodes, which take precedence over the queues' shares of the cluster."""

    @abstractmethod
    def entitles(self, queue: Queue, amounts: Resources) -> bool:
        """Whether `amounts` more are within the queue's share of some nodes."""

    @abstractmethod
    def reclaimable(self, search: "VictimSearch", victim: Task) -> bool | None:
        """None leaves it to the shares of the cluster."""

    @abstractmethod
    def guaranteed_nodes(self, queue: Queue, amounts: Resources) -> Iterator[Mask]:
        """The sets of nodes on which `amounts` more are within the queue's guarantee."""


class Shares(ABC):
    nests_queues = False
    """Whether a queue's `parent` counts."""

    @abstractmethod
    def deserved(self, queue: Queue) -> dict[str, float]: ...

    @abstractmethod
    def share(self, queue: Queue) -> float:
        """The largest ratio of used to deserved, over all resources."""

    @abstractmethod
    def within_share(self, queue: Queue, amounts: Resources) -> bool:
        """Whether the queue is entitled to `amounts` more."""

    @abstractmethod
    def may_reclaim(self, job: Job, amounts: Resources) -> bool: ...

    @abstractmethod
    def borrows(self, queue: Queue) -> bool:
        """Whether any of its pods could be reclaimed."""


# Filter.


class Validate(ABC):
    @abstractmethod
    def fault(self, job: Job) -> str:
        """Why the job is invalid until its PodGroup, a queue or the nodes change; else ""."""


class Restrict(ABC):
    @abstractmethod
    def restrict(self, task: Task) -> Iterable[Rejection]:
        """Nodes that can never take the task. The answer is kept for the task's shape (and queue,
        with `reads_queue`) until a node or a queue changes, so it must depend on nothing else."""


class Filter(ABC):
    @abstractmethod
    def filter(self, task: Task) -> Iterable[Rejection]:
        """The nodes that cannot take the task now.

        Yield a rejection for every rule that applies to it, even one that rejects no node yet:
        equal pods to which no rule applies are placed in a batch, without being filtered again.
        """

    def hints(self, task: Task) -> Iterable[Hint]:
        """The changes that could undo a rejection of the task, besides a pod leaving that node."""
        return ()


class Confine(ABC):
    @property
    @abstractmethod
    def tree(self) -> Domains: ...

    @abstractmethod
    def domains(
        self,
        job: Job,
        part: Subgroup | None,
        slots: Amounts,
        count: int,
        *,
        widest: bool,
        ordered: bool,
    ) -> Iterator[Mask] | None:
        """The sets of nodes that the job, or one part of it, may be placed within, best first if
        `ordered`; None if it may go anywhere.

        Leave out those whose `slots` sum to less than `count`. With `widest`, leave out those
        that lie within another.
        """


# Score. Scores add up, and the highest wins.


class LoadScore(ABC):
    @abstractmethod
    def score_load(self, load: Load) -> Scores | None:
        """A score for each of `load.rows` that depends on that node alone. It is kept for the
        shape until the node changes."""


class Score(ABC):
    @abstractmethod
    def score(self, task: Task, fits: Mask) -> Scores | None:
        """A score for every node, computed for each pod. Return None only if the plugin would not
        score such a task wherever other pods were placed: equal pods can then be batched."""


# Evict.


@dataclass(slots=True)
class VictimSearch:
    """The state of a search for victims. The pods in `taken` are already off their nodes."""

    claimant: Job
    tasks: Sequence[Task]
    amounts: Resources
    """What `tasks` request, without those that the search has already put on nodes."""
    reclaim: bool
    now: float
    taken: Collection[Task] = ()


class Starving(ABC):
    @abstractmethod
    def starving(self, job: Job) -> bool:
        """Whether a job with pending pods may preempt for them, as Volcano's JobStarving."""


class Preempt(ABC):
    by_priority = False
    """Whether it allows exactly the pods of lower priority."""

    @abstractmethod
    def preemptable(self, search: VictimSearch, victim: Task) -> bool: ...


class Reclaim(ABC):
    @abstractmethod
    def reclaimable(self, search: VictimSearch, victim: Task) -> bool: ...


class Protection(NamedTuple):
    reason: str
    """Completes "pods stay because ..."."""
    until: float = FOREVER
    """When the protection expires."""


class Protect(ABC):
    @abstractmethod
    def protects(self, search: VictimSearch, victims: Sequence[Task]) -> Protection | None:
        """Why these tasks of one job must not be evicted, or None. No plugin can overrule it."""

    def evicted(self, victims: Sequence[Task]) -> None:  # noqa: B027
        """Called with the victims of each plan that is committed."""


class Shuffler(Protocol):
    """Takes a pod, with those that cannot stay without it, unless one of them is protected.
    `why` is a clause for the eviction's message."""

    def evict(self, task: Task, why: str) -> Sequence[Task]:
        """Returns the pods that go."""

    def move(
        self,
        task: Task,
        within: Mask,
        why: str,
        accepts: Callable[[Sequence[Assignment], Sequence[Assignment]], bool],
    ) -> None:
        """Evict only if the pods will come back, and have room on these nodes. `accepts` is given
        their old and new places, and has the last word."""


class Shuffle(ABC):
    @abstractmethod
    def shuffle(self, shuffler: Shuffler, now: float) -> float:
        """Name pods for the action shuffle, if any are due. Returns when there must be a step."""


# Report.


class SharedGpu(NamedTuple):
    node: str
    uuid: str
    memory: int
    pods: list[tuple[str, int, int]]
    """The name of each pod on it, with its memory and cores."""


class ReportsGpus(ABC):
    """For an allocator of GPUs, so that the live page and the metrics show them."""

    @abstractmethod
    def gpus_by_node(self) -> tuple[Amounts, Amounts]:
        """How many of its GPUs are in use on each node, and how many there are."""

    @abstractmethod
    def shared_gpus(self) -> Iterable[SharedGpu]:
        """The GPUs that the vGPU metrics are to cover."""
