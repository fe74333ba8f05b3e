"""Why one job waits, as `lahar explain` and the live page give it. Its JSON form is public."""

from typing import Literal

import msgspec

from lahar.api.core import SYSTEM_PRIORITIES
from lahar.cluster.model.job import Job
from lahar.cluster.model.task import NOWHERE, State
from lahar.scheduler.views.diagnosis import Diagnosis
from lahar.scheduler.views.inspection import Inspection
from lahar.scheduler.views.node_counts import NodeCounts
from lahar.sim.explain.edits import Edit


class Suggestion(msgspec.Struct):
    change: str
    description: str
    resubmit: bool
    edits: list[Edit]
    evicts: list[str]
    """The pods that would be evicted."""


class JobExplanation(msgspec.Struct, rename="camel"):
    state: Literal["waiting", "starts", "running", "idle"]
    """`starts` if the scheduler would bind it now; `idle` if it asks nothing of the scheduler."""
    summary: str
    queue: str | None = None
    stage: str | None = None
    cause: str | None = None
    limits: list[str] = []
    ahead: list[str] = []
    held_for: list[str] = []
    nodes: NodeCounts | None = None
    preemption: list[str] = []
    estimated_start: str | None = None
    starts_in: float | None = None
    suggestions: list[Suggestion] = []
    evicts: list[str] = []
    """The pods that leave, or are evicted, to make room for it."""
    predicted: bool = False
    """Whether the estimated start rests on predicted run times. It then has a range."""
    earliest_start: str | None = None
    latest_start: str | None = None


def explain_job(
    state: Inspection, job: Job, diagnosis: Diagnosis | None, refusal: str | None = None
) -> JobExplanation:
    """`refusal` is why the API server denied the last pod of its Job."""
    queue = job.queue.name if job.queue else None
    placed = job.placed()
    if diagnosis is None:
        if not placed:
            return JobExplanation("idle", "It has no pod that runs or waits.", queue)
        names = sorted({state.node_name(task.row) for task in placed if task.row != NOWHERE})
        where = ", ".join(names[:5]) + (f" and {len(names) - 5} more nodes" if names[5:] else "")
        if any(map(state.is_starting, placed)):
            return JobExplanation("starts", f"It can start now, on {where}.", queue)
        return JobExplanation("running", f"It is bound to {where}.", queue)
    limits = diagnosis.limits
    if placed:
        waiting = job.states[State.PENDING] + job.states[State.GATED]
        limits = [*limits, f"of its pods, {len(placed)} have a node and {waiting} wait"]
    if refusal:
        limits = [*limits, refusal]
    classes, named = {each.key for each in state.priority_classes()}, job.spec.priority_class_name
    reported = job.owner is not None and job.owner.status.state.blocked
    if named and named not in classes and named not in SYSTEM_PRIORITIES and not reported:
        limits = [*limits, f"its PriorityClass {named} does not exist"]
    diagnosis.limits = limits
    result = JobExplanation(
        "waiting",
        diagnosis.message,
        queue,
        diagnosis.stage,
        diagnosis.cause.value,
        limits,
        diagnosis.ahead,
        diagnosis.holders,
        diagnosis.nodes,
        diagnosis.preemption,
        evicts=state.victims_of(job),
    )
    if estimate := diagnosis.estimate:
        result.estimated_start, result.earliest_start, result.latest_start = estimate.times()
        result.starts_in, result.predicted = estimate.start - state.now, estimate.predicted
    return result
