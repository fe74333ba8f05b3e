"""A warning, with the condition under which it is given."""

from typing import NamedTuple

from lahar.api.features import Feature


class Doubt(NamedTuple):
    """With no condition, the warning is given on any cluster."""

    message: str
    """It begins with the field's path."""
    unless: tuple[Feature, ...] = ()
    """Any one of these gives the field its effect."""
    only_with: Feature | None = None
    unless_class: str = ""
    """The PriorityClass that must exist."""


def needs(path: str, feature: Feature) -> Doubt:
    return Doubt(f"{path}: has no effect without {feature.value}", (feature,))


def unsupported(path: str, what: str) -> Doubt:
    return Doubt(f"{path}: needs {what}, which Lahar does not have")
