"""Parses the flags that give resources and label selectors, as kubectl does."""

import re

from lahar.api.errors import InputError, at
from lahar.api.meta import Manifest
from lahar.api.quantity import amount

_KEY = r"([^\s!=(),]+)"
_VALUE = r"([^\s!=(),]*)"


def parse_amounts(flag: str, text: str) -> Manifest:
    found = {}
    with at(flag):
        for pair in filter(str.strip, text.split(",")):
            name, equals, quantity = map(str.strip, pair.partition("="))
            if not (name and equals):
                raise InputError(f"{pair!r} is not NAME=QUANTITY, such as cpu=2")
            amount(name, quantity)
            found[name] = quantity
    return found


def parse_selector(flag: str, text: str) -> Manifest:
    """A LabelSelector, which is empty if the text is."""
    labels: dict[str, str] = {}
    expressions: list[Manifest] = []
    for term in filter(None, map(str.strip, re.split(r",(?![^()]*\))", text))):
        if found := re.fullmatch(rf"{_KEY}\s*(==?|!=)\s*{_VALUE}", term):
            key, operator, values = found[1], "NotIn" if found[2] == "!=" else "In", [found[3]]
        elif found := re.fullmatch(rf"{_KEY}\s+(in|notin)\s*\(([^()]+)\)", term):
            key, operator = found[1], "In" if found[2] == "in" else "NotIn"
            values = [each.strip() for each in found[3].split(",")]
        elif found := re.fullmatch(rf"(!?)\s*{_KEY}", term):
            key, operator, values = found[2], "DoesNotExist" if found[1] else "Exists", []
        else:
            raise InputError(f"{flag}: {term[:80]!r} is not a selector such as rack=r3")
        if operator == "In" and len(values) == 1 and key not in labels:
            labels[key] = values[0]
        else:
            expressions.append({"key": key, "operator": operator, "values": values})
    parts = {"matchLabels": labels, "matchExpressions": expressions}
    return {field: part for field, part in parts.items() if part}
