"""The `arguments` of a plugin or action, read with their types checked."""

import difflib
import math
import re
from collections.abc import Collection, Mapping

from lahar.api.duration import parse_duration
from lahar.api.errors import InputError, at

_UNSET: tuple[object, ...] = (None, False, "false", "", [])
_PERCENTAGE = re.compile(r"([0-9]{1,3}(?:\.[0-9]{1,9})?) ?%")


class Arguments:
    """Records which keys were read, so that the others can be reported as unknown."""

    def __init__(self, values: Mapping[str, object]) -> None:
        self._values = values
        self._known: set[str] = set()
        self._ignored: list[str] = []
        self._sections: list[tuple[str, Arguments]] = []

    def get(self, key: str) -> object:
        self._known.add(key)
        return self._values.get(key)

    def number(self, key: str, default: float) -> float:
        """A number that is not negative. It may be quoted."""
        value = self.get(key)
        if value is None:
            return default
        try:
            number = float(str(value))
        except ValueError:
            number = math.nan
        if not 0 <= number <= 1e9:
            raise InputError(f"{key}: {value!r} is not a number from 0 to 1e9")
        return number

    def within(self, key: str, default: float, least: float, most: float) -> float:
        """A number. One outside the range gives a warning and the default, as in Volcano."""
        value = self.get(key)
        negative = isinstance(value, int | float) and value < 0
        if not negative and least <= (number := self.number(key, default)) <= most:
            return number
        self.warn(key, f"{value} is not from {least:g} to {most:g}, so {default:g} is used")
        return default

    def section(self, key: str) -> "Arguments":
        """The arguments under a key. Their warnings become part of these ones'."""
        return self.nested(key, self.get(key))

    def nested(self, key: str, value: object) -> "Arguments":
        """As `section`, for one of the `items` under a key."""
        with at(key):
            self._sections.append((key, Arguments(mapping(value))))
        return self._sections[-1][1]

    def items(self, key: str) -> list[object]:
        with at(key):
            return sequence(self.get(key))

    def with_prefix(self, prefix: str) -> list[str]:
        return [key for key in self._values if key.startswith(prefix)]

    def percentage(self, key: str) -> float | None:
        """As a part of one. The sign is required, because 0.5 could mean either."""
        if not (text := self.text(key).strip()):
            return None
        found = _PERCENTAGE.fullmatch(text)
        if not found or float(found[1]) > 100:
            raise InputError(f"{key}: {text[:40]!r} is not a percentage from 0% to 100%")
        return float(found[1]) / 100

    def flag(self, key: str, default: bool) -> bool:
        value = self.get(key)
        with at(key):
            return default if value is None else boolean(value)

    def text(self, key: str, default: str = "") -> str:
        value = self.get(key)
        if isinstance(value, dict | list):
            raise InputError(f"{key}: expected a string")
        return default if value is None else str(value)

    def names(self, key: str) -> list[str]:
        """A comma-separated list."""
        return [name.strip() for name in self.text(key).split(",") if name.strip()]

    def duration(self, key: str) -> float | None:
        text = self.text(key)
        with at(key):
            return parse_duration(text) if text else None

    def accept(self, *keys: str) -> None:
        """Accept these Volcano keys without a warning, although Lahar does not need them."""
        self._known.update(keys)

    def refuse(self, key: str, feature: str) -> None:
        if self.get(key) not in _UNSET:
            raise InputError(f"{key}: {feature} is not supported")

    def ignore(self, key: str, why: str) -> None:
        """Warn if the key turns on a feature that Lahar lacks. Unlike `refuse`, do not fail."""
        if self.get(key) not in _UNSET:
            self.warn(key, why)

    def warn(self, key: str, why: str) -> None:
        """Warn that the key's value, whatever it is, has no effect."""
        self._ignored.append(f"{key}: has no effect: {why}")

    def warnings(self) -> list[str]:
        unread = (key for key in self._values if key not in self._known)
        nested = (f"{key}: {each}" for key, part in self._sections for each in part.warnings())
        return [*(unknown("argument", key, self._known) for key in unread), *self._ignored, *nested]


def mapping(value: object) -> dict[str, object]:
    if not isinstance(value, dict | None):
        raise InputError(f"expected a mapping of keys to values, not {str(value)[:40]!r}")
    return {str(key): each for key, each in (value or {}).items()}


def sequence(value: object) -> list[object]:
    if not isinstance(value, list | None):
        raise InputError(f"expected a list, not {str(value)[:40]!r}")
    return value or []


def boolean(value: object) -> bool:
    if str(value).lower() not in ("true", "false"):
        raise InputError(f"{value!r} is neither true nor false")
    return str(value).lower() == "true"


def unknown(what: str, name: object, known: Collection[str]) -> str:
    nearest = difflib.get_close_matches(str(name), sorted(known), n=1)
    return f"unknown {what} {name!r}" + (f"; did you mean {nearest[0]!r}?" if nearest else "")
