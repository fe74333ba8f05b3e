"""The result of a search. Its JSON form is public: keys may be added, and none removed."""

from typing import Literal

from lahar.sim.results.results import Row

Stage = Literal["sample", "search", "holdout"]


class Figures(Row):
    """Of one configuration on the jobs of one round. Waits are in seconds."""

    slowdown: float | None
    mean_wait: float | None
    p99_wait: float | None
    longest_wait: float | None
    utilisation: float | None
    lost: float
    """The part of all work that was lost."""
    completed: int
    failed: int
    waiting: int


class Trial(Row):
    config: int
    figures: Figures
    rejected: str | None
    """Why it may not be chosen, whatever its figures."""
    pareto: bool = False
    """Whether no other that may be chosen is as good in every figure, and better in one."""


class Round(Row):
    stage: Stage
    jobs: int
    trials: list[Trial]
    """The user's own configuration, then the others from best to worst."""


class Tried(Row):
    config: int
    changes: list[str]
    error: str | None = None
    """Why one of its runs failed."""


class Tuning(Row):
    objective: str
    resource: str
    """That of `utilisation` and `lost`: `gpu` or `cpu`."""
    holdout_from: float | None
    configs: list[Tried]
    rounds: list[Round]
    chosen: int | None
    """0 if no change is better, and None after Ctrl-C."""
    warnings: list[str]
