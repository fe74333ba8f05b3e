"""Finds plugins by name: Lahar's own, then those of the `lahar.plugins` entry-point group."""

from functools import cache
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from pkgutil import iter_modules

from lahar.api.errors import InputError
from lahar.plugin import Plugin as PublicPlugin
from lahar.scheduler.framework.adapter import adapted
from lahar.scheduler.framework.hooks import Plugin

NOT_SUPPORTED = {
    "extender": "it needs I/O in the middle of a decision; write a Python plugin (docs/plugins.md)",
    "group-topology-affinity": "its format is not settled in Volcano",
}
"""Volcano's plugins that Lahar refuses, each with the reason."""
_PACKAGE = "lahar.scheduler.plugins"


@cache
def _built_in() -> dict[str, str]:
    """A plugin is a module named after it, whose `PLUGIN` is its class."""
    modules = iter_modules(import_module(_PACKAGE).__path__)
    return {each.name.replace("_", "-"): each.name for each in modules}


@cache
def _installed() -> dict[str, EntryPoint]:
    return {each.name: each for each in entry_points(group="lahar.plugins")}


def plugin_names() -> list[str]:
    return [*_built_in(), *_installed()]


@cache
def plugin_class(name: str) -> type[Plugin]:
    if name in _built_in():
        found: type[Plugin] = import_module(f"{_PACKAGE}.{_built_in()[name]}").PLUGIN
        return found
    entry = _installed()[name]
    try:
        public = entry.load()
    except Exception as error:  # whatever another package's import does
        raise InputError(f"{entry.value} cannot be loaded: {error}") from None
    if not (isinstance(public, type) and issubclass(public, PublicPlugin)):
        raise InputError(f"{entry.value} is not a subclass of lahar.Plugin")
    return adapted(name, public)
