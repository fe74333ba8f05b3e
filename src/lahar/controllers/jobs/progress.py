"""What a Job's pods add up to: which tasks may start, and which phase follows."""

from typing import NamedTuple

from lahar.api.templates import task_waits
from lahar.controllers.jobs import phases
from lahar.controllers.jobs.indexes import Indexes, ascending
from lahar.controllers.jobs.plan import Task
from lahar.controllers.jobs.roster import Roster


class Counts(NamedTuple):
    pending: int
    running: int
    succeeded: int
    failed: int
    unknown: int
    terminating: int


def count(roster: Roster) -> Counts:
    pending = running = succeeded = failed = unknown = 0
    for name, tally in roster.tallies.items():
        pending += tally.pending.bit_count()
        running += tally.running.bit_count()
        succeeded += roster.succeeded(name).bit_count()
        failed += tally.failed.bit_count()
        unknown += tally.unknown.bit_count()
    return Counts(pending, running, succeeded, failed, unknown, len(roster.leaving))


def may_start(roster: Roster, task: Task) -> bool:
    """Whether the tasks that it depends on have their minimum of pods ready or succeeded."""
    needs = task.spec.depends_on
    if needs is None or not needs.name:
        return True
    met = (
        (roster.tallies[name].ready | roster.succeeded(name)).bit_count()
        >= roster.plan.tasks[name].minimum
        for name in needs.name
    )
    return any(met) if needs.iteration == "any" else all(met)


def next_phase(roster: Roster, phase: str, counts: Counts) -> str:
    """Where an active Job goes when no action is due. It may stay."""
    plan = roster.plan
    if phase == phases.PENDING:
        started = counts.running + counts.succeeded + counts.failed
        return phases.RUNNING if started >= plan.gang_size else phase
    if not plan.replicas:
        return phase
    min_success = plan.spec.min_success
    if min_success is not None and counts.succeeded >= min_success:
        return phases.COMPLETED
    if _has_ended(roster, counts):
        if _has_succeeded(roster, counts):
            return phases.COMPLETED
        return phase if roster.memory.alarms else phases.FAILED  # a policy may yet retry it
    return phases.PENDING if counts.pending > plan.replicas - plan.gang_size else phase


def gang_is_lost(roster: Roster) -> bool:
    """Whether so many pods have failed that the others could never again start as a gang."""
    tasks, tallies = roster.plan.tasks.values(), roster.tallies
    if not any(tally.failed for tally in tallies.values()):
        return False
    left = {task: task.spec.replicas - tallies[task.name].failed.bit_count() for task in tasks}
    if sum(n for task, n in left.items() if not task_waits(task.spec)) < roster.plan.gang_size:
        return True
    return roster.plan.min_available >= sum(task.minimum for task in tasks) and any(
        left[task] < task.minimum or _lacks_partitions(task, tallies[task.name].failed)
        for task in tasks
    )


def may_reach_min_success(roster: Roster) -> bool:
    wanted = roster.plan.spec.min_success
    if wanted is None:
        return False
    failed = sum(tally.failed.bit_count() for tally in roster.tallies.values())
    return roster.plan.replicas - failed >= wanted


def _lacks_partitions(task: Task, failed: Indexes) -> bool:
    policy = task.spec.partition_policy
    if policy is None:
        return False
    broken = {index // policy.partition_size for index in ascending(failed)}
    return task.spec.replicas // policy.partition_size - len(broken) < policy.min_partitions


def _has_ended(roster: Roster, counts: Counts) -> bool:
    """Every pod has finished, but for those that wait on a task which never will be ready."""
    if counts.pending or counts.running or counts.unknown:
        return False
    return counts.succeeded + counts.failed == roster.plan.replicas or not any(
        task.wanted & ~(roster.succeeded(name) | roster.tallies[name].failed)
        and may_start(roster, task)
        for name, task in roster.plan.tasks.items()
    )


def _has_succeeded(roster: Roster, counts: Counts) -> bool:
    plan = roster.plan
    if counts.succeeded < max(plan.min_available, plan.spec.min_success or 0):
        return False
    tasks = plan.tasks.values()
    return plan.min_available < sum(task.minimum for task in tasks) or all(
        roster.succeeded(task.name).bit_count() >= task.minimum for task in tasks
    )
