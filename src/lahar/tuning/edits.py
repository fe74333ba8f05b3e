"""Changes one thing in the document of a scheduler configuration, and leaves all else."""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

from lahar.scheduler.framework.config import ACTIONS

Value = bool | int | float | str

_JOB_ORDER = ("priority", "gang", "fairshare", "smallest-first", "sla")
"""The first plugin with a preference decides, so these have their place ahead of the others."""


class Edit(NamedTuple):
    name: str
    """An action or a plugin."""
    key: str | None
    """Its argument or switch. With None, the value says whether it is listed at all."""
    value: Value
    is_switch: bool = False

    def __str__(self) -> str:
        """As `--vary` takes it."""
        if self.key is None:
            return f"{self.name}={'on' if self.value else 'off'}"
        is_plain = isinstance(self.value, str) and "," not in self.value
        value = self.value if is_plain else json.dumps(self.value)
        return f"{self.name}.{self.key.removeprefix(f'{self.name}.')}={value}"


def edited(document: Any, edits: Iterable[Edit]) -> Any:
    """Return a changed copy, in which what were aliases no longer share their values."""
    copy = json.loads(json.dumps(document))
    apply(copy, edits)
    return copy


def apply(document: Any, edits: Iterable[Edit]) -> None:
    """Change a valid configuration in place. To set a plugin's key also lists the plugin."""
    for edit in edits:
        if edit.name in ACTIONS and edit.key is None:
            _list_action(document, edit.name, bool(edit.value))
        elif edit.name in ACTIONS:
            _child(_action_entry(document, edit.name), "arguments", {})[edit.key] = edit.value
        elif edit.key is None and not edit.value:
            _remove_plugin(document, edit.name)
        elif edit.key is None:
            _plugin(document, edit.name)
        elif edit.is_switch:
            plugin = _plugin(document, edit.name)
            stem = edit.key.removeprefix("enabled").removeprefix("enable")
            spelt = [key for key in (f"enable{stem}", f"enabled{stem}") if key in plugin]
            plugin.update(dict.fromkeys(spelt or [edit.key], edit.value))
        else:
            _child(_plugin(document, edit.name), "arguments", {})[edit.key] = edit.value


def _child(parent: Any, key: str, empty: Any) -> Any:
    if parent.get(key) is None:
        parent[key] = empty
    return parent[key]


def _list_action(document: Any, name: str, wanted: bool) -> None:
    given = document["actions"]
    names = given if isinstance(given, list) else [each.strip() for each in given.split(",")]
    if wanted == (name in names):
        return
    if not wanted:
        while name in names:
            names.remove(name)
    elif name == "enqueue":
        names.insert(0, name)
    else:
        names.insert(len(names) - (names[-1] == "backfill"), name)
    if names is not given:
        document["actions"] = ", ".join(filter(None, names))


def _action_entry(document: Any, name: str) -> Any:
    entries = _child(document, "configurations", [])
    own = [each for each in entries if each and each.get("name") == name]
    if own:
        return own[-1]
    entries.append({"name": name})
    return entries[-1]


def _places(document: Any) -> list[tuple[Any, int]]:
    """Each plugin, as its tier's list and its index there."""
    tiers = [tier.get("plugins") or [] for tier in document.get("tiers") or () if tier]
    return [(plugins, index) for plugins in tiers for index, each in enumerate(plugins) if each]


def _remove_plugin(document: Any, name: str) -> None:
    for plugins, index in reversed(_places(document)):
        if plugins[index]["name"] == name:
            del plugins[index]


def _plugin(document: Any, name: str) -> Any:
    """Return the plugin's entry, which is added if there is none."""
    places = _places(document)
    for plugins, index in places:
        if plugins[index]["name"] == name:
            return plugins[index]
    entry = {"name": name}
    if not places:
        _child(document, "tiers", []).append({"plugins": [entry]})
    elif name in _JOB_ORDER:
        ahead = _JOB_ORDER[: _JOB_ORDER.index(name)]
        after = [(plugins, i + 1) for plugins, i in places if plugins[i]["name"] in ahead]
        plugins, index = after[-1] if after else places[0]
        plugins.insert(index, entry)
    else:
        places[-1][0].append(entry)
    return entry
