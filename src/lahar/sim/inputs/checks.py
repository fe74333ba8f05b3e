"""Checks a manifest against its kind, field by field, so that an error can name the field."""

import json
from collections.abc import Callable
from datetime import datetime
from difflib import get_close_matches
from functools import cache, lru_cache
from typing import Any

import msgspec
from msgspec import inspect

from lahar.api.errors import InputError
from lahar.api.meta import Manifest, Object
from lahar.api.quantity import Quantity, amount
from lahar.api.selectors import LabelSelector
from lahar.sim.inputs.fields import RETYPED, UNREAD

_Unknown = list[tuple[list[str], str | None]]
"""The path of each unknown field, innermost part first, and the field it resembles."""
_Check = Callable[[Any, _Unknown], None]

_QUANTITY = inspect.type_info(Quantity)
_NAMES = {str: "text", int: "a whole number", bool: "true or false", dict: "a map", list: "a list"}


class _FieldError(Exception):
    def __init__(self, problem: str) -> None:
        self.problem = problem
        self.path: list[str] = []


def check_fields(kind: type[Object], manifest: Manifest, *, strict: bool) -> list[str]:
    """Raise InputError for a bad value, and return warnings about unknown fields.

    If `strict`, an unknown field that resembles a known one is an error. Others may only be newer
    than Lahar.
    """
    unknown: _Unknown = []
    try:
        _checker(kind)(manifest, unknown)
    except _FieldError as error:
        raise InputError(f"{_dotted(error.path)}: {error.problem}") from None
    warnings = []
    for path, guess in unknown:
        if guess and strict:
            raise InputError(f"{_dotted(path)}: unknown field; did you mean {guess}?")
        if guess or strict:
            warnings.append(f"{_dotted(path)}: unknown field, ignored")
    return warnings


@cache
def _checker(declared: Any) -> _Check:
    return _compile(inspect.type_info(declared))


def _compile(info: inspect.Type) -> _Check:
    match info:
        case inspect.StructType():
            return _struct(info)
        case inspect.DictType() if info.value_type == _QUANTITY:
            return _quantities
        case inspect.DictType(value_type=inspect.AnyType()):
            return _exactly(dict)
        case inspect.DictType():
            return _children(dict, _compile(info.value_type))
        case inspect.CollectionType():
            return _children(list, _compile(info.item_type))
        case inspect.UnionType():
            choices = [each for each in info.types if not isinstance(each, inspect.NoneType)]
            return _compile(choices[0]) if len(choices) == 1 else _anything
        case inspect.DateTimeType():
            return _timestamp
        case inspect.StrType():
            return _exactly(str)
        case inspect.IntType():
            return _integer
        case inspect.BoolType():
            return _exactly(bool)
    return _anything


def _struct(info: inspect.StructType) -> _Check:
    checks = {field.encode_name: _compile(field.type) for field in info.fields}
    checks |= {name: _checker(other) for name, other in RETYPED.get(info.cls, {}).items()}
    required = [field.encode_name for field in info.fields if field.required]
    unread = UNREAD.get(info.cls)
    known = frozenset(checks) | (unread or frozenset())
    is_selector = info.cls is LabelSelector

    def check(value: Any, unknown: _Unknown) -> None:
        if type(value) is not dict:
            raise _mismatch(dict, value)
        for name, child in value.items():
            if (inner := checks.get(name)) is None:
                if unread is not None and name not in unread:
                    unknown.append(([f".{name[:80]}"], _closest_field(name[:80], known)))
                continue
            before = len(unknown)
            try:
                inner(child, unknown)
            except _FieldError as error:
                error.path.append(f".{name}")
                raise
            if len(unknown) > before:
                for path, _ in unknown[before:]:
                    path.append(f".{name}")
        for name in required:
            if name not in value:
                raise _FieldError(f"{name} is missing")
        if is_selector:
            try:
                msgspec.convert(value, LabelSelector).compile()
            except InputError as error:
                raise _FieldError(str(error)) from None

    return check


def _children(container: type, inner: _Check) -> _Check:
    children: Callable[[Any], Any] = dict.items if container is dict else enumerate

    def check(value: Any, unknown: _Unknown) -> None:
        if type(value) is not container:
            raise _mismatch(container, value)
        for key, child in children(value):
            before = len(unknown)
            try:
                inner(child, unknown)
            except _FieldError as error:
                error.path.append(f"[{key}]")
                raise
            if len(unknown) > before:
                for path, _ in unknown[before:]:
                    path.append(f"[{key}]")

    return check


def _exactly(wanted: type) -> _Check:
    def check(value: Any, unknown: _Unknown) -> None:
        if type(value) is not wanted:
            raise _mismatch(wanted, value)

    return check


def _anything(value: Any, unknown: _Unknown) -> None:
    pass


def _integer(value: Any, unknown: _Unknown) -> None:
    if type(value) is not int:
        raise _mismatch(int, value)
    if abs(value) >= 2**63:
        raise _FieldError("the number is too large")


def _quantities(value: Any, unknown: _Unknown) -> None:
    if type(value) is not dict:
        raise _mismatch(dict, value)
    for resource, quantity in value.items():
        if type(quantity) not in (str, int, float):
            raise _FieldError(f"{resource}: expected a quantity such as 2, 500m or 16Gi")
        try:
            too_large = amount(resource, quantity) >= 2**63
        except InputError as error:
            raise _FieldError(str(error)) from None
        if too_large:
            raise _FieldError(f"{resource}: {quantity} is too large to count")


def _timestamp(value: Any, unknown: _Unknown) -> None:
    try:
        moment = msgspec.convert(value, datetime)
        if moment.tzinfo is not None and moment.year < 3000:
            return
    except msgspec.ValidationError:
        pass
    raise _FieldError(f"expected a time such as 2026-01-31T09:00:00Z, not {str(value)[:40]}")


def _mismatch(wanted: type, value: object) -> _FieldError:
    if isinstance(value, dict | list):
        return _FieldError(f"expected {_NAMES[wanted]}, not {_NAMES[type(value)]}")
    problem = f"expected {_NAMES[wanted]}, not {json.dumps(value)[:60]}"
    return _FieldError(f"{problem}; put it in quotes" if wanted is str else problem)


@lru_cache(maxsize=1024)
def _closest_field(name: str, known: frozenset[str]) -> str | None:
    spellings = {each.lower(): each for each in sorted(known)}
    close = get_close_matches(name.lower(), spellings, n=1, cutoff=0.8)
    return spellings[close[0]] if close else None


def _dotted(path: list[str]) -> str:
    return "".join(reversed(path)).lstrip(".")
