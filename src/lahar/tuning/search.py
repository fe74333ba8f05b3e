"""Successive halving: many configurations on a little of the history, and the best on more.

Nothing depends on the order in which runs finish, so any workers give the same result.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress

from lahar.api.errors import InputError
from lahar.tuning.judging import Goal, figures_of, improves, mark_pareto, rank, rejection
from lahar.tuning.measures import Measures, combined
from lahar.tuning.parts import Part, Split
from lahar.tuning.results import Round, Stage, Trial, Tried, Tuning
from lahar.tuning.runs import Request, Runs
from lahar.tuning.space import Candidate, Change, Space, all_combinations
from lahar.tuning.tasks import Failed

_FEW_PARTS, _MORE_PARTS = 2, 6
_SURVIVORS = 4
_PICKS = 3


class _InterruptedError(Exception):
    pass


class Search:
    def __init__(self, space: Space, split: Split, runs: Runs, goal: Goal) -> None:
        self.doing = "Starting"
        self._space = space
        self._split = split
        self._runs = runs
        self._goal = goal
        self._own = space.candidates[0]
        self._gpus = False
        self._rounds: dict[tuple[Part, ...], Round] = {}
        self._errors: dict[int, str] = {}

    def run(self, changes: Sequence[Change], *, exhaustive: bool) -> Tuning:
        """If `exhaustive`, every combination of the changes is tried, unless there are too many."""
        chosen = None
        with suppress(_InterruptedError):
            chosen = self._choose(changes, exhaustive).number
        tried = {trial.config for each in self._rounds.values() for trial in each.trials}
        configs = [
            Tried(each.number, list(map(str, each.edits)), self._errors.get(each.number))
            for each in self._space.candidates
            if each.number in tried or each.number in self._errors
        ]
        holdout = self._split.holdout
        return Tuning(
            objective=self._goal.objective,
            resource="gpu" if self._gpus else "cpu",
            holdout_from=holdout.start if holdout else None,
            configs=configs,
            rounds=list(self._rounds.values()),
            chosen=chosen,
            warnings=[
                f"configuration {e.config} is left out: {e.error}" for e in configs if e.error
            ],
        )

    def _choose(self, changes: Sequence[Change], exhaustive: bool) -> Candidate:
        first, second = self._samples()
        combinations = all_combinations(changes) if exhaustive else None
        candidates = self._space.valid(combinations or [(each,) for each in changes])
        best = self._round(candidates, first)
        if best and not combinations:
            best = self._round([*candidates, *self._combine(best, first)], first)
        if second:
            best = self._round(best[:_SURVIVORS], second)
        picks, holdout = best[:_PICKS], self._split.holdout
        if picks and holdout:
            # The later jobs only reject. If they also ranked, their figures would flatter.
            passed = self._round(picks, (holdout,), alike=True)
            picks = [each for each in picks if each in passed]
        return picks[0] if picks else self._own

    def _samples(self) -> tuple[tuple[Part, ...], tuple[Part, ...]]:
        """The parts for the first round and the second, if any: those where jobs now wait most."""
        self.doing = "Replaying under your configuration"
        own = self._measure([self._own], (self._split.searched,)).get(0)
        if own is None:
            raise _InterruptedError
        if not own.ended:
            raise InputError(
                "no job runs to its end under your configuration, so there is nothing to tune. "
                "`lahar simulate` says why."
            )
        self._gpus = own.gpus.run > 0

        def total_wait(part: Part) -> float:
            first, stop = (bisect_left(own.submitted, each) for each in (part.start, part.end))
            return math.fsum(own.waits[first:stop])

        parts = tuple(sorted(self._split.parts, key=total_wait, reverse=True))
        whole = (self._split.searched,)
        if len(parts) < 2 * _FEW_PARTS:
            return whole, ()
        return parts[:_FEW_PARTS], parts[:_MORE_PARTS] if len(parts) > _MORE_PARTS else whole

    def _combine(self, best: Sequence[Candidate], parts: tuple[Part, ...]) -> list[Candidate]:
        """The best change with the best of each other subject, and with all those that helped."""
        (leader,) = best[0].changes
        own, *trials = self._rounds[parts].trials
        others: dict[str, Candidate] = {}
        for trial in trials:
            candidate = self._space.candidates[trial.config]
            subject = candidate.changes[0].subject
            if subject != leader.subject and not trial.rejected and trial.figures != own.figures:
                others.setdefault(subject, candidate)
        helpful = [each.changes[0] for each in others.values() if each in best]
        pairs = [(leader, *each.changes) for each in others.values()]
        chains = [(leader, *helpful[:count]) for count in (2, len(helpful))]
        return self._space.valid([*pairs, *chains])

    def _round(
        self, candidates: Sequence[Candidate], parts: tuple[Part, ...], *, alike: bool = False
    ) -> list[Candidate]:
        """Return those that improve on the user's own, best first. Of any with the same figures
        only the simplest is returned, unless `alike`."""
        if not candidates:
            return []
        goal, jobs = self._goal, sum(part.jobs for part in parts)
        stages: dict[Part | None, Stage] = {
            self._split.searched: "search",
            self._split.holdout: "holdout",
        }
        stage = stages.get(parts[0], "sample")
        verb = "Checking" if stage == "holdout" else "Trying"
        self.doing = f"{verb} {len({each.number for each in candidates})} on {jobs:,} jobs"
        measured = self._measure([self._own, *candidates], parts)
        trials = [
            Trial(
                number,
                figures_of(each, gpus=self._gpus),
                rejection(each, measured[0], goal, gpus=self._gpus),
            )
            for number, each in measured.items()
            if 0 in measured
        ]
        known = self._space.candidates
        trials[1:] = sorted(trials[1:], key=lambda t: (rank(t, goal), len(known[t.config].edits)))
        mark_pareto(trials)
        if len(trials) > 1:
            self._rounds[parts] = Round(stage, jobs, trials)
        if self._runs.stopping():
            raise _InterruptedError
        better: list[Trial] = []
        for trial in trials[1:]:
            is_new = alike or all(trial.figures != each.figures for each in better)
            if is_new and improves(trial, trials[0], goal):
                better.append(trial)
        return [known[trial.config] for trial in better]

    def _measure(
        self, candidates: Sequence[Candidate], parts: Sequence[Part]
    ) -> dict[int, Measures]:
        """By number. A candidate is missing if any of its runs failed or was interrupted."""
        outcomes = self._runs.get([Request(c.text, part) for c in candidates for part in parts])
        measured = {}
        for candidate in candidates:
            own = [outcomes.get(Request(candidate.text, part)) for part in parts]
            if failed := next((each for each in own if isinstance(each, Failed)), None):
                if candidate is self._own:
                    raise InputError(f"the run under your configuration failed: {failed.cause}")
                self._errors[candidate.number] = failed.cause
            elif len(finished := [e for e in own if isinstance(e, Measures)]) == len(parts):
                measured[candidate.number] = combined(finished)
        return measured
