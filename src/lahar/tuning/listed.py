"""The changes that a user lists with `--vary`."""

from collections.abc import Sequence

from lahar.api.documents import parse_config_file
from lahar.api.errors import InputError, at
from lahar.scheduler.framework.arguments import unknown
from lahar.scheduler.framework.config import ACTIONS
from lahar.scheduler.framework.registry import NOT_SUPPORTED, plugin_names
from lahar.tuning.edits import Edit, Value
from lahar.tuning.space import MOST_COMBINATIONS, Change, Space, all_combinations

_FORM = "expected NAME=on,off or NAME.ARGUMENT=VALUE,..., as in allocate.holdPatience=6h,48h"


def listed_changes(flags: Sequence[str], space: Space) -> list[Change]:
    """Raises InputError for a change that could be in no valid configuration."""
    edits: dict[str, Edit] = {}
    for flag in flags:
        with at(f"--vary {flag[:80]}"):
            edits |= {str(edit): edit for edit in _edits(flag, space)}
    if len(edits) > MOST_COMBINATIONS:
        raise InputError(f"--vary: there are more values than the limit of {MOST_COMBINATIONS}")
    changes = [Change(text.partition("=")[0], (edit,)) for text, edit in edits.items()]
    # `capacity=on` is valid only together with `proportion=off`.
    combinations = all_combinations(changes) or [(each,) for each in changes]
    for change in changes:
        problems = (_problem(space, each) for each in combinations if change in each)
        if (first := next(problems)) and all(problems):
            raise InputError(f"--vary {change.edits[0]}: {first}")
    if not space.valid(combinations):
        raise InputError("--vary: the configuration has these values already")
    return changes


def _problem(space: Space, changes: Sequence[Change]) -> str | None:
    try:
        space.parsed(edit for change in changes for edit in change.edits)
    except InputError as error:
        return str(error)
    return None


def _edits(flag: str, space: Space) -> list[Edit]:
    path, _, text = flag.partition("=")
    name, _, key = path.strip().partition(".")
    values = _values(text)
    if name in NOT_SUPPORTED:
        raise InputError(f"the plugin {name!r} is not supported")
    if name not in (known := [*ACTIONS, *plugin_names()]):
        raise InputError(f"{unknown('action or plugin', name, known).rstrip('?')}? {_FORM}")
    if key:
        return [_keyed(name, key, value, space) for value in values]
    if not all(isinstance(value, bool) for value in values):
        raise InputError(_FORM)
    return [Edit(name, None, value) for value in values]


def _values(text: str) -> list[Value]:
    """Read them as a list in the configuration's file would be, so that quotes protect a comma."""
    text = text.strip()
    try:
        values = parse_config_file(text if text.startswith("[") else f"[{text}]")
    except InputError:
        raise InputError(_FORM) from None
    if not (values and isinstance(values, list) and all(isinstance(v, Value) for v in values)):
        raise InputError(_FORM)
    return values


def _keyed(name: str, key: str, value: Value, space: Space) -> Edit:
    """Find whether the key is an argument, one that repeats its plugin's name, or a switch."""
    readings = [Edit(name, key, value), Edit(name, f"{name}.{key}", value)]
    if name not in ACTIONS and key.startswith("enable"):
        readings.append(Edit(name, key, value, is_switch=True))
    warnings: list[str] = []
    for edit in readings:
        try:
            new = set(space.parsed([edit]).warnings) - set(space.config.warnings)
        except InputError:
            return edit  # Whether another change would make it valid is found out later.
        if not new:
            return edit
        warnings += sorted(new)
    raise InputError(warnings[0])
