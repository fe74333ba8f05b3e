"""Prints the result of `lahar tune` for people."""

from collections.abc import Callable, Sequence

from rich.console import Console
from rich.text import Text

from lahar.cli.printing import plain
from lahar.cli.results import new_console, new_table
from lahar.sim.results.formatting import count, duration, percent
from lahar.tuning.judging import OBJECTIVES, cost
from lahar.tuning.results import Figures, Round, Trial, Tuning

_MOST_BEST = 6
_COLUMNS: dict[str, tuple[str, Callable[[float | None], str]]] = {
    "slowdown": ("SLOWDOWN", lambda value: "-" if value is None else f"{value:,.2f}"),
    "mean-wait": ("MEAN WAIT", duration),
    "p99-wait": ("P99", duration),
    "longest-wait": ("LONGEST", duration),
    "utilisation": ("UTILISATION", percent),
    "lost": ("LOST", percent),
}


def print_tuning(result: Tuning, target: str) -> None:
    console = new_console()
    shown: set[int] = set()
    for index, each in enumerate(result.rounds):
        if not index or each.stage != "sample":
            trials = each.trials if index else _trade_offs(each, result)
            _print_round(console, _title(each, result, is_first=not index), trials)
            shown.update(trial.config for trial in trials)
    changes = new_table(["CONFIG", "CHANGES"], [])
    for tried in result.configs:
        if tried.config and tried.config in shown:
            changes.add_row(_name(tried.config), plain("  ".join(tried.changes)))
    if changes.row_count:
        console.print(changes)
        console.print()
    if result.chosen is not None:
        console.print(plain(_conclusion(result, target)), style="bold", soft_wrap=True)


def _title(each: Round, result: Tuning, *, is_first: bool) -> str:
    which = {
        "sample": "from the busiest parts of the history",
        "search": "of the search",
        "holdout": f"from {duration(result.holdout_from)} on, which the search did not see",
    }[each.stage]
    what = f"Trade-offs among {len(each.trials):,} configurations" if is_first else "The best"
    return f"{what} on the {each.jobs:,} jobs {which}"


def _trade_offs(first: Round, result: Tuning) -> list[Trial]:
    """The best few, the best in each figure, and those that lead but for being rejected."""
    own, *others = first.trials
    if len(others) <= _MOST_BEST:
        return first.trials
    pareto: list[Trial] = []
    for trial in others:
        if trial.pareto and all(trial.figures != each.figures for each in (own, *pareto)):
            pareto.append(trial)
    extremes = [
        min([own, *among], key=lambda trial: cost(trial.figures, name))
        for name in OBJECTIVES
        for among in (pareto, others)
    ]
    finalists = [trial for each in result.rounds[1:][-1:] for trial in each.trials]
    wanted = {trial.config for trial in (*pareto[:_MOST_BEST], *extremes, *finalists)}
    return [own, *(trial for trial in others if trial.config in wanted)]


def _print_round(console: Console, title: str, trials: Sequence[Trial]) -> None:
    console.print(title, style="bold", soft_wrap=True)
    table = new_table(["CONFIG"], [*(name for name, _ in _COLUMNS.values()), "FAILED", "WAITING"])
    own = trials[0].figures
    for trial in trials:
        cells = (_cell(trial, own, name) for name in _COLUMNS)
        unserved = count(trial.figures.failed), count(trial.figures.waiting)
        table.add_row(_name(trial.config), *cells, *unserved)
    console.print(table)
    for trial in trials:
        if trial.rejected:
            verb = "is rejected" if trial.config else "falls short"
            console.print(plain(f"{_name(trial.config)} {verb}: {trial.rejected}"), soft_wrap=True)
    console.print()


def _cell(trial: Trial, own: Figures, name: str) -> Text:
    text = _shown(trial.figures, name)
    if text == _shown(own, name):
        return Text(text)
    if cost(trial.figures, name) > cost(own, name):
        return Text(text, "red")
    return Text(text, "" if trial.rejected else "green")


def _shown(figures: Figures, name: str) -> str:
    return _COLUMNS[name][1](getattr(figures, OBJECTIVES[name]))


def _name(number: int) -> str:
    return f"#{number}" if number else "yours"


def _conclusion(result: Tuning, target: str) -> str:
    last = result.rounds[-1] if result.rounds else None
    is_checked = last is not None and last.stage == "holdout"
    if not (result.chosen and last):
        why = "No pick held up on the later jobs" if is_checked else "No change did better"
        if any(each.error for each in result.configs):
            why += ", of those whose runs did not fail"
        return f"{why}, so {target} is your configuration as it was."
    own, chosen = (next(t for t in last.trials if t.config == n) for n in (0, result.chosen))
    before, after = (_shown(each.figures, result.objective) for each in (own, chosen))
    gain = f"{result.objective} goes from {before} to {after}"
    unserved = [each.figures.failed + each.figures.waiting for each in (own, chosen)]
    if unserved[1] < unserved[0]:
        gain += f", and jobs that fail or never run from {unserved[0]:,} to {unserved[1]:,}"
    where = "On the later jobs" if is_checked else "With no check on later jobs"
    return f"Wrote {_name(result.chosen)} to {target}. {where}, {gain}."
