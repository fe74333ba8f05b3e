"""Finds plugins by name: Lahar's own, then those of the `lahar.plugins` entry-point group."""

from functools import cache
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from pkgutil import iter_modules

from lahar.api.errors import InputError
from lahar.scheduler import plugins
from lahar.scheduler.plugin import Plugin

NOT_SUPPORTED = ("extender", "numa-aware", "rescheduling", "reservation", "tdm", "usage")


@cache
def _built_in() -> dict[str, str]:
    """A plugin is a module named after it, whose `PLUGIN` is its class."""
    return {each.name.replace("_", "-"): each.name for each in iter_modules(plugins.__path__)}


@cache
def _installed() -> dict[str, EntryPoint]:
    return {each.name: each for each in entry_points(group="lahar.plugins")}


def plugin_names() -> list[str]:
    return [*_built_in(), *_installed()]


def plugin_class(name: str) -> type[Plugin]:
    if name in _built_in():
        found = import_module(f"{plugins.__name__}.{_built_in()[name]}").PLUGIN
    else:
        try:
            found = _installed()[name].load()
        except (ImportError, AttributeError) as error:
            raise InputError(f"{_installed()[name].value} cannot be loaded: {error}") from None
    if not (isinstance(found, type) and issubclass(found, Plugin)):
        raise InputError(f"{found!r} is not a Plugin class")
    return found
