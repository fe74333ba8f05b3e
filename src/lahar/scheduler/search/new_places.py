"""Whether a running pod would come back after an eviction, and where it would then go."""

from collections.abc import Collection

from lahar.api.queue_rules import NO_RULES
from lahar.cluster.model.job import Job, TaskClass
from lahar.cluster.model.task import Assignment, Task
from lahar.cluster.nodes.arrays import Mask
from lahar.scheduler.rules.moved_pods import replaced_by
from lahar.scheduler.rules.queue_entry import refusal_of
from lahar.scheduler.rules.reserved_nodes import closed_at
from lahar.scheduler.search.demand import Demand
from lahar.scheduler.search.session import Session


def restarts(session: Session, job: Job) -> bool:
    """Whether the job's replacement pods would be scheduled."""
    assert job.queue is not None
    stopped = job.on_hold or job.has_ended or job.fault or job.interrupted
    if stopped or job.workload_uid in session.moved_pods.by_job:
        return False
    if job.queue.rules is not NO_RULES and refusal_of(job, job.placed()):
        return False
    return not (session.cluster.queues.fault(job.queue) or session.policy.fault(job))


def demands_of(victims: Collection[Task]) -> list[Demand]:
    """What each job would ask for to replace these pods."""
    by_job: dict[Job, dict[TaskClass, list[Task]]] = {}
    for task in victims:
        assert task.job is not None
        alike = TaskClass.of(task)._replace(shape=task.shape)
        by_job.setdefault(task.job, {}).setdefault(alike, []).append(task)
    return [Demand.of(job, list(pods.values())) for job, pods in by_job.items()]


def place_again(
    session: Session,
    demand: Demand,
    victims: Collection[Task],
    now: float,
    within: Mask | None = None,
) -> list[Assignment] | None:
    """Place pods that the transaction has removed, as their replacements would be placed."""
    shortfall = session.policy.shortfall(demand.queue, demand.amounts)
    if (shortfall and not shortfall.soft) or session.exceeded(demand):
        return None
    # By the time that a replacement comes, a reservation may keep it out.
    closed = closed_at(session.cluster, demand.tasks, replaced_by(victims, now))
    if closed is not None:
        within = ~closed if within is None else within & ~closed
    return session.placer.place(demand, within=within)
