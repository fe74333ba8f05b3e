"""Label selectors and node selectors."""

import re
from collections.abc import Mapping

from lahar.api.errors import InputError
from lahar.api.meta import Model

_INTEGER = re.compile(r"[+-]?\d{1,19}", re.ASCII)


class Requirement(Model, frozen=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def accepts(self, value: str | None) -> bool:
        """Return True if a label's value meets this requirement. None means it is absent."""
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        if value is None or not all(map(_INTEGER.fullmatch, (value, *self.values))):
            return False
        bound = int(self.values[0])
        return int(value) > bound if self.operator == "Gt" else int(value) < bound

    def check(self, *, numeric: bool = False) -> None:
        """Raise InputError if this is malformed. `numeric` allows Gt and Lt, as for nodes."""
        operators = ["In", "NotIn", "Exists", "DoesNotExist", *(["Gt", "Lt"] if numeric else [])]
        if self.operator not in operators:
            raise InputError(f"operator {self.operator!r} is not one of {', '.join(operators)}")
        if self.operator in ("In", "NotIn") and not self.values:
            raise InputError(f"operator {self.operator} on {self.key} needs values")
        if self.operator in ("Exists", "DoesNotExist") and self.values:
            raise InputError(f"operator {self.operator} on {self.key} takes no values")
        if self.operator in ("Gt", "Lt") and len(self.values) != 1:
            raise InputError(f"operator {self.operator} on {self.key} needs exactly one value")


Selector = tuple[Requirement, ...]
"""Requirements that must all hold. It is hashable, and empty matches everything."""


def matches(selector: Selector, labels: Mapping[str, str]) -> bool:
    return all(requirement.accepts(labels.get(requirement.key)) for requirement in selector)


def selector_of(labels: Mapping[str, str]) -> Selector:
    return tuple(Requirement(key, "In", (value,)) for key, value in sorted(labels.items()))


class LabelSelector(Model, frozen=True):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()

    def compile(self) -> Selector:
        for requirement in self.match_expressions:
            requirement.check()
        return selector_of(self.match_labels) + self.match_expressions


class NodeSelectorTerm(Model, frozen=True):
    """Matches no node when empty."""

    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()


class NodeSelector(Model, frozen=True):
    """Matches a node when any of its terms does."""

    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()
