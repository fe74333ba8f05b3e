"""Parses the annotations that give a queue amounts for each value of a node label."""

import json
from collections.abc import Mapping
from typing import TypeVar

import msgspec

from lahar.api import keys
from lahar.api.errors import InputError, at
from lahar.api.quantity import Quantity, Resources, parse_resources

T = TypeVar("T")
ByValue = dict[str, Resources]
ByLabel = dict[str, ByValue]

OTHER_VALUES = "*"
"""The wildcard for every value that is not listed. It is not a valid label value."""
MAX_LABELS = 16


def label_limits(annotations: Mapping[str, str]) -> ByLabel:
    """Return the limits in the capability-by-node-label annotation."""
    with at(keys.CAPABILITY_BY_LABEL):
        return amounts_by_label(annotations.get(keys.CAPABILITY_BY_LABEL, ""))


def amounts_by_label(text: str) -> ByLabel:
    form = '{"LABEL": {"VALUE": {"RESOURCE": AMOUNT}}}'
    given = read_json(text, dict[str, dict[str, dict[str, Quantity]]], form)
    if len(given) > MAX_LABELS:
        raise InputError(f"{len(given)} labels are more than the limit of {MAX_LABELS}")
    return {label: _amounts(by_value) for label, by_value in given.items()}


def amounts_for(by_value: ByValue, value: str) -> Resources:
    return by_value.get(value, by_value.get(OTHER_VALUES, {}))


def nodegroup_limits(annotations: Mapping[str, str]) -> ByValue:
    """Return the limits in Volcano's nodegroup-resource-limits annotation, by node group."""
    with at(keys.NODEGROUP_LIMITS):
        text = annotations.get(keys.NODEGROUP_LIMITS, "")
        form = '{"GROUP": {"RESOURCE": AMOUNT}}'
        return _amounts(read_json(text, dict[str, dict[str, Quantity]], form))


def read_json(text: str, shape: type[T], form: str) -> T:
    try:
        return msgspec.convert(
            json.loads(text.strip() or "{}", object_pairs_hook=_unique_keys), shape
        )
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise InputError(f"expected JSON of the form {form}: {error}") from None


def _unique_keys(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """Build a JSON object, refusing a repeated key, which would silently drop a limit."""
    mapping: dict[str, object] = {}
    for key, value in pairs:
        if key in mapping:
            raise InputError(f"{key[:80]!r} is given twice")
        mapping[key] = value
    return mapping


def _amounts(by_value: dict[str, dict[str, Quantity]]) -> ByValue:
    amounts = {}
    for value, quantities in by_value.items():
        with at(value[:80]):
            amounts[value] = parse_resources(quantities)
    return amounts
