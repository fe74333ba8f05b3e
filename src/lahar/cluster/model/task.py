"""A task is a pod as the scheduler sees it."""

from __future__ import annotations

import math
from enum import IntEnum, auto
from typing import TYPE_CHECKING, NamedTuple

from lahar.api.pod import Pod
from lahar.api.quantity import Resources
from lahar.cluster.model.inventory import Grants
from lahar.cluster.model.loan import Loan
from lahar.cluster.model.shape import Shape

if TYPE_CHECKING:
    from lahar.cluster.model.job import Job, Subgroup
    from lahar.cluster.model.peers import MatchingPods

NOWHERE = -1
FOREVER = math.inf


class State(IntEnum):
    PENDING = auto()
    GATED = auto()
    """Pending, but held back by a scheduling gate or a fault of its own."""
    PLACED = auto()
    """On a node: planned, being bound or running."""
    LEAVING = auto()
    """Still on its node, but evicted or being deleted."""
    SUCCEEDED = auto()
    FAILED = auto()


# In Python 3.11, reading a member from its enum takes as long as four function calls.
PENDING, GATED, PLACED, LEAVING, SUCCEEDED, FAILED = State


class Prediction(NamedTuple):
    """How long a pod will run in all, in seconds; FOREVER if nothing is known."""

    median: float
    upper_quartile: float
    at_most: float
    """Nine in ten such pods end within this time."""


class Task:
    __slots__ = (
        "declared_limit",
        "eviction_backoff_until",
        "gone_by",
        "grants",
        "is_placeholder",
        "job",
        "key",
        "loan",
        "order",
        "peers",
        "planned",
        "pod",
        "prediction",
        "prediction_basis",
        "preemptable",
        "priority",
        "role",
        "row",
        "shape",
        "started",
        "state",
        "subgroup",
    )  # fmt: skip

    def __init__(self, pod: Pod, shape: Shape, *, is_placeholder: bool = False) -> None:
        self.key = pod.key
        self.pod = pod
        self.shape = shape
        self.is_placeholder = is_placeholder
        """Its pod does not exist: its Volcano Job has yet to create it."""
        self.job: Job | None = None
        self.role = ""
        self.subgroup: Subgroup | None = None
        self.priority = 1
        self.preemptable = True
        self.order: tuple[int, str] = (0, "")
        self.peers: tuple[MatchingPods, ...] = ()
        """The affinity and spread selectors, of any pod, that match this one."""

        self.state = PENDING
        self.row = NOWHERE
        self.grants: Grants = ()
        self.planned = False
        """This process chose its node."""
        self.started = 0.0
        self.declared_limit: float | None = None
        self.gone_by = FOREVER
        """When a leaving task's grace period ends."""
        self.eviction_backoff_until = 0.0
        """After a refused eviction, it is not chosen as a victim until then."""
        self.loan: Loan | None = None
        self.prediction: Prediction | None = None
        self.prediction_basis: tuple[int, float, int] | None = None
        """The predictor's revision, the time limit and the rough age behind `prediction`."""

    def __repr__(self) -> str:
        return f"<Task {self.key} {self.state.name}>"

    @property
    def confirmed(self) -> bool:
        """The API server shows it bound, so it is no longer only assumed."""
        return bool(self.pod.spec.node_name)

    @property
    def charge(self) -> Resources:
        """What it counts for in its queue, which may depend on its grants."""
        if self.grants and (self.row != NOWHERE or self.state is not PENDING):
            return self.shape.charge_with(self.grants)
        return self.shape.charge if self.state is PENDING else self.shape.request

    @property
    def deadline(self) -> float:
        """The run time after which the kubelet, or its queue's rule, stops it."""
        deadline = self.pod.spec.active_deadline_seconds
        enforced = self.enforced_limit
        return deadline if deadline and 0 < deadline < enforced else enforced

    @property
    def enforced_limit(self) -> float:
        """The run time after which its queue has its job ended."""
        job = self.job
        return self._limit_in(job) if job and job.is_limit_enforced else FOREVER

    @property
    def asked_limit(self) -> float | None:
        """The time limit that it or its job declares, or else its `activeDeadlineSeconds`."""
        deadline = max(self.pod.spec.active_deadline_seconds or 0, 0)
        return self.declared_limit or (self.job.own_limit if self.job else 0) or deadline or None

    def _limit_in(self, job: Job) -> float:
        """What it asks for, or else its queue's default, and at most the queue's maximum."""
        own = self.declared_limit
        if own is None and job.is_limit_default:
            own = self.pod.spec.active_deadline_seconds
        return min(own, job.max_limit) if own and own > 0 else job.declared_limit

    @property
    def limit(self) -> float:
        """Its time limit in seconds: the least of its declared limit, loan and deadline."""
        declared = self._limit_in(self.job) if self.job else self.declared_limit or FOREVER
        if self.loan:
            declared = min(declared, self.loan.seconds)
        deadline = self.pod.spec.active_deadline_seconds
        return deadline if deadline and 0 < deadline < declared else declared

    @property
    def is_service(self) -> bool:
        """It is not expected to end: it restarts always, and has no time limit."""
        serves = self.pod.spec.restart_policy == "Always"
        return serves and self.state is not LEAVING and self.limit == FOREVER

    def end(self, now: float) -> float:
        """When its room is expected back; FOREVER if that is unknown or overdue."""
        end = self.gone_by if self.state is LEAVING else self.started + self.limit
        return end if end >= now else FOREVER


class Assignment(NamedTuple):
    """A node for a task, and the grants that it gets there."""

    task: Task
    row: int
    grants: Grants = ()
