"""A warning about a field, and the conditions under which it applies."""

from typing import NamedTuple

from lahar.api.features import Feature


class FieldWarning(NamedTuple):
    """A possible warning. With no conditions, it applies on any cluster."""

    message: str
    """It begins with the field's path."""
    unless: tuple[Feature, ...] = ()
    """It does not apply if the configuration has any of these features."""
    only_with: Feature | None = None
    """It applies only if the configuration has this feature."""
    unless_class: str = ""
    """It does not apply if this PriorityClass exists."""


def needs(path: str, feature: Feature) -> FieldWarning:
    return FieldWarning(f"{path}: has no effect without {feature.value}", (feature,))


def unsupported(path: str, what: str) -> FieldWarning:
    return FieldWarning(f"{path}: needs {what}, which Lahar does not have")
