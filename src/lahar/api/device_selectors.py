"""Evaluates the CEL expressions that select devices.

The CEL library is large, so it is loaded only when the first expression is met.
"""

import re
from collections.abc import Callable, Hashable, Iterable
from fractions import Fraction
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

from lahar.api.devices import Attribute, Device, DeviceSelector, qualified
from lahar.api.errors import InputError
from lahar.api.quantity import Quantity, parse_quantity

if TYPE_CHECKING:
    from cel_expr_python import cel

LONGEST_EXPRESSION = 10 * 1024
"""Kubernetes' limit."""
_ANSWERS_KEPT = 100_000
_MAPS = re.compile(r"attributes|capacity")
_LOOKUP = re.compile(
    r"""(?:attributes|capacity)\[\s*["']([^"'\\]*)["']\s*\]\s*\.\??(\w+)\b(?!\s*\()"""
)
_STRING = re.compile(r"""(?=["']([\w.-]+)["'])""")
_TESTED = re.compile(r"""["']([\w.-]+)["']\s*in\b""")
_VERSION = re.compile(
    r"(0|[1-9]\d{0,18})\.(0|[1-9]\d{0,18})\.(0|[1-9]\d{0,18})(?:-([\w.-]{1,64}))?(?:\+[\w.-]+)?",
    re.ASCII,
)
_STATUS = re.compile(r"^[A-Z_]+: (ERROR: <input>:)?| \[[A-Z_]+\]$")
# CEL has no types for quantities and versions, so they travel as bytes: a tag, then one canonical
# form, which makes `==` work.
_QUANTITY_TAG, _VERSION_TAG = b"q", b"v"


def selects(selectors: Iterable[DeviceSelector], driver: str, device: Device) -> bool:
    """Whether the device passes all of them. Raises InputError if one fails to evaluate."""
    return all(_compiled(each.cel.expression).selects(driver, device) for each in selectors)


def check_selectors(selectors: Iterable[DeviceSelector]) -> None:
    """Raise InputError if one of them does not compile."""
    for each in selectors:
        if fault := _compiled(each.cel.expression).fault:
            raise InputError(fault)


class _Expression:
    def __init__(self, text: str) -> None:
        self.fault = ""
        """Why it cannot be evaluated on any device."""
        self._title = f"the selector {' '.join(text[:200].split())[:80]!r}"
        self._answers: dict[Hashable, bool | str] = {}
        if len(text) > LONGEST_EXPRESSION:
            self.fault = f"{self._title} is longer than {LONGEST_EXPRESSION:,} characters"
            return
        lookups = _LOOKUP.findall(text)
        self._reads_all = len(lookups) < len(_MAPS.findall(text))
        self._reads = {f"{domain}/{name}" for domain, name in lookups}
        self._domains = set(_STRING.findall(text)) - set(_TESTED.findall(text))
        """Those that it may look up, other than any whose presence it tests."""
        try:
            self._program = _environment().compile(text)
        except RuntimeError as error:
            self.fault = f"{self._title} does not compile: {_cause(error)}"

    def selects(self, driver: str, device: Device) -> bool:
        if self.fault:
            raise InputError(self.fault)
        # Devices mostly differ only in what it does not read, such as their UUIDs.
        attributes = self._read(driver, device.attributes.items())
        capacity = self._read(driver, ((name, c.value) for name, c in device.capacity.items()))
        key = (driver, device.allow_multiple_allocations, attributes, capacity)
        if key not in self._answers:
            if len(self._answers) > _ANSWERS_KEPT:
                self._answers.clear()
            self._answers[key] = self._evaluate(*key)
        if isinstance(answer := self._answers[key], str):
            raise InputError(answer)
        return answer

    def _read(self, driver: str, items: Iterable[tuple[str, Any]]) -> tuple[tuple[str, Any], ...]:
        if not (self._reads or self._reads_all):
            return ()
        named = ((qualified(name, driver), value) for name, value in items)
        return tuple([each for each in named if self._reads_all or each[0] in self._reads])

    def _evaluate(
        self,
        driver: str,
        shared: bool,
        attributes: Iterable[tuple[str, Attribute]],
        capacity: Iterable[tuple[str, Quantity]],
    ) -> bool | str:
        """The answer, or what went wrong."""
        try:
            maps = {
                "attributes": _by_domain(attributes, _attribute),
                "capacity": _by_domain(capacity, _quantity),
            }
            device = {"driver": driver, "allowMultipleAllocations": shared}
            result = self._program.eval(data={"device": device | maps})
            if result.type().name() == "ERROR":
                # Looking up an unknown domain gives an empty map, yet the domain is not a key.
                empty: dict[str, dict[str, object]] = {
                    each: {} for each in (*self._domains, driver)
                }
                maps = {name: empty | each for name, each in maps.items()}
                result = self._program.eval(data={"device": device | maps})
        except InputError as error:
            return f"{self._title} fails: {error}"
        except RuntimeError as error:  # it ran out of iterations, and would on other devices too
            self.fault = f"{self._title} costs too much: {_cause(error)}"
            return self.fault
        if isinstance(value := result.value(), bool):
            return value
        if result.type().name() == "ERROR":
            cause = _cause(value).replace("Key not found in map ", "no such key")
            return f"{self._title} fails: {cause}"
        return f"{self._title} gives neither true nor false"


def _by_domain(
    items: Iterable[tuple[str, Any]], convert: Callable[[Any], object]
) -> dict[str, dict[str, object]]:
    domains: dict[str, dict[str, object]] = {}
    for key, value in items:
        domain, _, name = key.partition("/")
        domains.setdefault(domain, {})[name] = convert(value)
    return domains


_compiled = lru_cache(maxsize=4096)(_Expression)


@cache
def _environment() -> "cel.Env":
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_bindings, ext_lists, ext_optional, ext_strings

    text, whole, flag, tagged = cel.Type.STRING, cel.Type.INT, cel.Type.BOOL, cel.Type.BYTES
    items, anything = cel.Type.LIST, cel.Type.DYN
    signatures: list[tuple[str, list[cel.Type], cel.Type, Callable[..., object]]] = [
        ("quantity", [text], tagged, _quantity),
        ("isQuantity", [text], flag, lambda given: _is_valid(_quantity, given)),
        ("semver", [text], tagged, _version),
        ("semver", [text, flag], tagged, _version),
        ("isSemver", [text], flag, lambda given: _is_valid(_version, given)),
        ("compareTo", [tagged, tagged], whole, _compare),
        ("isGreaterThan", [tagged, tagged], flag, lambda a, b: _compare(a, b) > 0),
        ("isLessThan", [tagged, tagged], flag, lambda a, b: _compare(a, b) < 0),
        ("major", [tagged], whole, lambda version: _precedence(version)[0]),
        ("minor", [tagged], whole, lambda version: _precedence(version)[1]),
        ("patch", [tagged], whole, lambda version: _precedence(version)[2]),
        ("isInteger", [tagged], flag, lambda quantity: _number(quantity).denominator == 1),
        ("asInteger", [tagged], whole, _as_integer),
        ("asApproximateFloat", [tagged], cel.Type.DOUBLE, lambda q: float(_number(q))),
        ("sign", [tagged], whole, lambda quantity: _compare(quantity, _quantity(0))),
        *(
            ("add", [tagged, other], tagged, lambda a, b: _tagged(_number(a) + _number(b)))
            for other in (tagged, whole)
        ),
        *(
            ("sub", [tagged, other], tagged, lambda a, b: _tagged(_number(a) - _number(b)))
            for other in (tagged, whole)
        ),
        ("min", [items], anything, min),
        ("max", [items], anything, max),
        ("sum", [items], anything, sum),
        ("isSorted", [items], flag, lambda given: given == sorted(given)),
        ("sets.contains", [items, items], flag, lambda a, b: set(a) >= set(b)),
        ("sets.equivalent", [items, items], flag, lambda a, b: set(a) == set(b)),
        ("sets.intersects", [items, items], flag, lambda a, b: not set(a).isdisjoint(b)),
    ]
    overloads: dict[str, list[cel.Overload]] = {}
    for index, (name, parameters, result, function) in enumerate(signatures):
        is_member = parameters[0] != text and "." not in name
        overload = cel.Overload(f"{name}{index}", result, parameters, is_member, function)
        overloads.setdefault(name, []).append(overload)
    return cel.NewEnv(
        variables={"device": cel.Type.Map(text, cel.Type.DYN)},
        extensions=[
            *(ext_bindings.ExtBindings(), ext_lists.ExtLists()),
            *(ext_optional.ExtOptional(), ext_strings.ExtStrings()),
        ],
        functions=[cel.FunctionDecl(name, each) for name, each in overloads.items()],
    )


def _cause(error: object) -> str:
    return _STATUS.sub("", str(error).partition("\n")[0])[:200]


def _attribute(attribute: Attribute) -> object:
    if attribute.version is not None:
        return _version(attribute.version)
    given = (attribute.string, attribute.number, attribute.flag)
    return next((each for each in given if each is not None), None)


def _is_valid(parse: Callable[[str], bytes], text: str) -> bool:
    try:
        return bool(parse(text))
    except InputError:
        return False


def _quantity(text: Quantity) -> bytes:
    return _tagged(parse_quantity(text))


def _tagged(number: Fraction) -> bytes:
    return _QUANTITY_TAG + str(number).encode()


def _number(quantity: bytes | int) -> Fraction:
    if isinstance(quantity, int):
        return Fraction(quantity)
    if quantity[:1] != _QUANTITY_TAG:
        raise ValueError("a quantity was expected")
    return Fraction(quantity[1:].decode())


def _as_integer(quantity: bytes) -> int:
    if (number := _number(quantity)).denominator != 1:
        raise ValueError("the quantity is not an integer")
    return int(number)


def _version(text: str, normalize: bool = False) -> bytes:
    if normalize and re.fullmatch(r"v?\d{1,19}(\.\d{1,19}){0,2}", text):
        text = ".".join(str(int(part)) for part in f"{text.lstrip('v')}.0.0".split(".")[:3])
    if not _VERSION.fullmatch(text := text.removeprefix("v") if normalize else text):
        raise InputError(f"{text[:60]!r} is not a semantic version such as 1.2.3")
    return _VERSION_TAG + text.partition("+")[0].encode()


def _precedence(version: bytes) -> tuple[Any, ...]:
    """Semantic versions order as these do: a pre-release before its release, numbers first."""
    found = _VERSION.fullmatch(version[1:].decode()) if version[:1] == _VERSION_TAG else None
    if found is None:
        raise ValueError("a semantic version was expected")
    *numbers, pre_release = found.groups()
    parts = pre_release.split(".") if pre_release else ()
    ordered = [(0, int(part), "") if part.isdecimal() else (1, 0, part) for part in parts]
    return (*map(int, numbers), not parts, ordered)


def _compare(one: bytes, other: bytes) -> int:
    key: Callable[[bytes], Any] = _precedence if one[:1] == _VERSION_TAG else _number
    return int(key(one) > key(other)) - int(key(one) < key(other))
