"""Renders the HTML templates. Every value that they are given is escaped."""

import re

from jinja2 import Environment, PackageLoader, StrictUndefined

from lahar.sim.results.formatting import count, duration, percent, tenths

COLOURS = (
    *("#3f77c9", "#e08a2e", "#2f9e83", "#9268c9", "#c9618f", "#7d9a34"),
    *("#2aa1bd", "#a3744f", "#c2a321", "#5b5fb0", "#5f8a68"),
)
"""For queues and configurations. Red is kept for evictions."""
GREY = "#8b94a1"

_TEMPLATES = Environment(
    loader=PackageLoader("lahar.pages"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {each.__name__: each for each in (count, duration, percent, tenths)}
_TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":")}


def natural(name: str) -> list[tuple[int, str]]:
    """A key by which n2 comes before n10."""
    parts = re.split(r"([0-9]+)", name)
    return [(len(part) if index % 2 else 0, part) for index, part in enumerate(parts)]


def render(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(template).render(values)
