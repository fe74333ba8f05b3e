"""What an action is: it plans for one job, and leaves it to `cycle.commit` to carry that out."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from lahar.cluster.model.job import Job
from lahar.cluster.model.task import Assignment, Task
from lahar.cluster.nodes.arrays import Mask
from lahar.scheduler.actions.admission import Admissions
from lahar.scheduler.framework.wait import Wait
from lahar.scheduler.holds.hold import Hold
from lahar.scheduler.holds.table import Holds
from lahar.scheduler.search.demand import Demand
from lahar.scheduler.search.session import Session


class Eviction(NamedTuple):
    victim: Task
    action: str
    why: str
    """Completes "Pod is evicted, because ..."."""


class Plan(NamedTuple):
    """Committing a plan admits its job, and replaces whatever room was kept for that job.

    So `Plan(job)` only admits a job, or gives up the room of one that is admitted already.
    """

    job: Job
    assignments: Sequence[Assignment] = ()
    """Placed in the transaction, unless the plan has to wait for victims."""
    evictions: Sequence[Eviction] | None = None
    """If not None, the assignments fit only once these, and the pods that terminate, are gone."""
    moves: Sequence[Assignment] = ()
    """Where the victims that are only moved will run again."""
    lenders: tuple[str, ...] = ()
    """The uids of the groups whose held room it borrows."""
    respected: Sequence[Hold] = ()
    """The holds that it leaves room for. Other holds on its nodes are planned again."""
    overtaken: Sequence[Hold] = ()
    """Other queues' holds whose room it takes, as it is within its own queue's share."""


class Attempt(NamedTuple):
    """The input to an action: one set of pods that would start a job, and the time."""

    demand: Demand
    now: float
    over_share: bool = False
    """Whether it may go beyond its queue's fair share."""
    what_if: bool = False
    """The cluster is in a dry run, so the action must store nothing."""


class Action(ABC):
    """An action changes the cluster only through `session.txn`."""

    evicts = False
    """Whether its plans evict, so that a job which could be its next victim should not start."""
    within: Mask | None = None
    """The nodes that it may use, if not all."""

    def __init__(self, name: str, session: Session, holds: Holds, admissions: Admissions) -> None:
        self.name = name
        self.session = session
        self.holds = holds
        self.admissions = admissions

    @abstractmethod
    def attempt(self, attempt: Attempt) -> Plan | Wait | None:
        """A plan; or a `Wait` with hints; or None if only an edit could change the answer."""

    def equivalence_key(self, job: Job) -> Hashable:
        """Whatever it reads of a waiting job, beyond its pods' shapes and its PodGroup's spec."""
        return None

    def could_evict(self, claimant: Job, victim: Job) -> bool:
        """A cheap check of whether the action could evict `victim`; True when unsure."""
        return self.evicts
