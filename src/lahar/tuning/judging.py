"""Says which of two configurations did better on the same jobs, and which may not be chosen."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from lahar.api.duration import format_duration
from lahar.tuning.measures import ALL, Group, Measures
from lahar.tuning.results import Figures, Trial

OBJECTIVES = {
    "slowdown": "slowdown",
    "mean-wait": "mean_wait",
    "p99-wait": "p99_wait",
    "longest-wait": "longest_wait",
    "utilisation": "utilisation",
    "lost": "lost",
}
"""The field of `Figures` for each."""
LEAST_GAIN = 0.01
_HARMLESS_WAIT = 3600.0


class Goal(NamedTuple):
    objective: str
    max_wait: float | None
    max_lost: float


def figures_of(measures: Measures, *, gpus: bool) -> Figures:
    waits, jobs = sorted(measures.waits), measures.groups[ALL]
    use = measures.gpus if gpus else measures.cpus
    return Figures(
        slowdown=round(measures.total_slowdown / measures.ended, 3) if measures.ended else None,
        mean_wait=round(math.fsum(waits) / len(waits), 3) if waits else None,
        p99_wait=waits[math.ceil(len(waits) * 99 / 100) - 1] if waits else None,
        longest_wait=waits[-1] if waits else None,
        utilisation=round(use.used / use.offered, 4) if use.offered else None,
        lost=round(use.lost / use.run, 4) if use.run else 0.0,
        completed=jobs.completed,
        failed=jobs.failed,
        waiting=jobs.waiting,
    )


def cost(figures: Figures, objective: str) -> float:
    """Less is better."""
    value: float | None = getattr(figures, OBJECTIVES[objective])
    if value is None:
        return math.inf
    return -value if objective == "utilisation" else value


def rank(trial: Trial, goal: Goal) -> tuple[bool, int, float]:
    """Less is better. To serve more jobs counts for more than any objective."""
    figures = trial.figures
    return bool(trial.rejected), figures.failed + figures.waiting, cost(figures, goal.objective)


def improves(trial: Trial, own: Trial, goal: Goal) -> bool:
    """Whether it is worth changing from the user's own configuration to this."""
    rejected, unserved, before = rank(own, goal)
    needed = before - LEAST_GAIN * abs(before) if before < math.inf else before
    return not trial.rejected and rank(trial, goal) < (rejected, unserved, needed)


def mark_pareto(trials: Sequence[Trial]) -> None:
    allowed = [trial for trial in trials if not trial.rejected]
    costs = [
        (trial.figures.failed, trial.figures.waiting, *(cost(trial.figures, o) for o in OBJECTIVES))
        for trial in allowed
    ]
    for trial, own in zip(allowed, costs, strict=True):
        trial.pareto = not any(
            other != own and all(a <= b for a, b in zip(other, own, strict=True)) for other in costs
        )


def rejection(measures: Measures, own: Measures, goal: Goal, *, gpus: bool) -> str | None:
    """Why a configuration may not replace the user's own: some jobs would pay for its figures."""
    pairs = [
        (name, measures.groups.get(name, Group()), own.groups.get(name, Group()))
        for name in sorted({*measures.groups, *own.groups}, key=lambda name: (name == ALL, name))
    ]
    for name, new, old in pairs:
        if new.waiting > old.waiting:
            return f"{name}: {new.waiting - old.waiting:,} more never get to run"
        if new.completed < old.completed:
            return f"{name}: {old.completed - new.completed:,} fewer complete"
        # A job that at last gets to run may fail by itself.
        if new.failed + new.waiting > old.failed + old.waiting:
            return f"{name}: {new.failed - old.failed:,} more fail"
    longest, longest_before = max(measures.waits, default=0), max(own.waits, default=0)
    if goal.max_wait is not None and longest > goal.max_wait:
        return f"a job waits {format_duration(longest)}, which is over --max-wait"
    # Any wait is shorter than that of a job which never ran.
    serves_more = measures.groups[ALL].waiting < own.groups[ALL].waiting
    allowed = longest_before + max(longest_before, _HARMLESS_WAIT)
    if goal.max_wait is None and longest > allowed and not serves_more:
        return f"the longest wait grows {_from_to(longest_before, longest)}"
    for name, new, old in pairs:
        # In a small group, one job's bad luck would otherwise decide.
        allowed = old.total_wait + max(old.total_wait, _HARMLESS_WAIT * old.jobs, longest_before)
        if new.total_wait > allowed and new.waiting == old.waiting and old.jobs and new.jobs:
            means = old.total_wait / old.jobs, new.total_wait / new.jobs
            return f"{name}: the mean wait grows {_from_to(*means)}"
    lost, lost_before = (figures_of(each, gpus=gpus).lost for each in (measures, own))
    if lost > max(goal.max_lost, lost_before):
        return f"{lost:.1%} of the work is lost, which is over --max-lost"
    return None


def _from_to(before: float, after: float) -> str:
    return f"from {format_duration(before)} to {format_duration(after)}"
