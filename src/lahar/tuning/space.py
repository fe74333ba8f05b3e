"""The configurations that a search may try: the user's, with changes."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from itertools import product
from typing import Any, NamedTuple

from lahar.api.documents import format_yaml, parse_config_file
from lahar.api.errors import InputError, at
from lahar.scheduler.framework.config import Config, parse_config
from lahar.sim.inputs.files import Setting
from lahar.tuning.edits import Edit, edited

MOST_COMBINATIONS = 100


class Change(NamedTuple):
    subject: str
    """Changes of one subject are alternatives, and those of different subjects may be combined."""
    edits: tuple[Edit, ...]


class Candidate(NamedTuple):
    number: int
    """0 for the user's own."""
    changes: tuple[Change, ...]
    edits: tuple[Edit, ...]
    """Those that make a difference."""
    text: str


class Space:
    """Numbers the candidates as they are made. Changes with the same outcome give one."""

    def __init__(self, setting: Setting) -> None:
        with at(setting.place):
            self.config = parse_config(
                setting.text, skip_unknown_plugins=setting.skip_unknown_plugins
            )
        self.setting = setting
        self.document: Any = parse_config_file(setting.text)
        self.candidates = [Candidate(0, (), (), format_yaml(self.document))]
        self._configs = [_meaning(self.config)]

    def parsed(self, edits: Iterable[Edit]) -> Config:
        text = format_yaml(edited(self.document, edits))
        config = parse_config(text, skip_unknown_plugins=self.setting.skip_unknown_plugins)
        if config.skipped_plugins != self.config.skipped_plugins:
            parse_config(text)  # a change may not name an unknown plugin
        return config

    def candidate(self, *changes: Change) -> Candidate:
        """Raises InputError if the changes give no valid configuration."""
        edits = [edit for change in changes for edit in change.edits]
        config = _meaning(self.parsed(edits))
        if config in self._configs:
            return self.candidates[self._configs.index(config)]
        for index in reversed(range(len(edits))):
            if self._gives(others := edits[:index] + edits[index + 1 :], config):
                edits = others
        text = format_yaml(edited(self.document, edits))
        self.candidates.append(Candidate(len(self.candidates), changes, tuple(edits), text))
        self._configs.append(config)
        return self.candidates[-1]

    def valid(self, combinations: Iterable[Sequence[Change]]) -> list[Candidate]:
        """The distinct candidates that these make, without the user's own."""
        found = {}
        for changes in combinations:
            try:
                candidate = self.candidate(*changes)
            except InputError:
                continue
            found[candidate.number] = candidate
        return [each for each in found.values() if each.number]

    def _gives(self, edits: Sequence[Edit], config: Config) -> bool:
        try:
            return _meaning(self.parsed(edits)) == config
        except InputError:
            return False


def all_combinations(changes: Sequence[Change]) -> list[tuple[Change, ...]] | None:
    """Each choice of at most one change for each subject, or None if there are too many."""
    subjects: dict[str, list[Change | None]] = {}
    for change in changes:
        subjects.setdefault(change.subject, [None]).append(change)
    if math.prod(map(len, subjects.values())) - 1 > MOST_COMBINATIONS:
        return None
    chosen = (tuple(filter(None, each)) for each in product(*subjects.values()))
    return sorted(filter(None, chosen), key=lambda each: (len(each), *map(changes.index, each)))


def _meaning(config: Config) -> Config:
    return dataclasses.replace(config, warnings=[])
