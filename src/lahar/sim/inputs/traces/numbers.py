"""Numbers and durations in the cells of a table. What could mean two things is an error."""

import re
from collections.abc import Iterable

from lahar.api.errors import InputError

SECONDS_IN = {
    spelling: seconds
    for seconds, spellings in (
        (0.001, "ms millis millisecond milliseconds"),
        (1, "s sec secs second seconds"),
        (60, "m min mins minute minutes"),
        (3600, "h hr hrs hour hours"),
        (86400, "d day days"),
    )
    for spelling in spellings.split()
}
MAX_SECONDS = 3e9

_LONGEST = 60
_EXPONENT = r"(?:[eE][+-]?\d{1,2})?"
_SPELLINGS = {
    point: re.compile(
        rf"\+?(?:(?:\d+(?:[{point}]\d*)?|[{point}]\d+){_EXPONENT}"
        rf"|[1-9]\d{{0,2}}([{group} '\u2019])\d{{3}}(?:\1\d{{3}})*(?:[{point}]\d*)?)",
        re.ASCII,
    )
    for point, group in (".,", ",.")
}
"""By the decimal mark."""
_CLOCK = re.compile(
    r"(?:(\d+)(?:-| days?,? ))?(\d+):([0-5]\d):([0-5]\d(?:[.,]\d+)?)|(\d+)-(\d\d?)(?::([0-5]\d))?",
    re.ASCII,
)
_AMOUNT = re.compile(r"(\d[\d.,' ]*?) ?([a-z]+)\.?,? ?", re.ASCII)


class Numbers:
    """Reads the numbers of one file. Those that are clear show what 1,234 and 1.234 mean in it."""

    def __init__(self, cells: Iterable[str], *, point_is_usual: bool) -> None:
        """`point_is_usual` says whether 1.234 is a fraction when no other number tells."""
        marks: set[str] = set()
        for cell in cells:
            if not cell.isdecimal() and len(readings := _readings(cell)) == 1:
                marks |= readings.keys()
        self._mark = marks.pop() if len(marks) == 1 else ""
        self._point_is_usual = point_is_usual and not self._mark and not marks

    def number(self, cell: str) -> float:
        if cell.isascii() and cell.isdecimal() and len(cell) < _LONGEST:
            return float(cell)
        readings = _readings(cell)
        if len({*readings.values()}) == 1:
            return readings.popitem()[1]
        if not readings:
            raise InputError(f"{cell[:40]!r} is not a number of 0 or more" if cell else "is empty")
        if mark := self._mark or ("." if self._point_is_usual and "." in cell else ""):
            return readings[mark]
        low, high = sorted(readings.values())
        raise InputError(
            f"{cell!r} is not a plain number: it may mean {low:g} or {high:g}; "
            "save it with no thousands separator, or with another count of decimals"
        )

    def count(self, cell: str, least: int, most: int) -> int:
        value = self.number(cell)
        if not value.is_integer() or not least <= value <= most:
            raise InputError(f"{cell} is not a count from {least} to {most:,}")
        return int(value)

    def whole(self, cell: str) -> int:
        """A whole number, which may be negative."""
        digits = cell.removeprefix("-").removeprefix("\N{MINUS SIGN}")
        if not _readings(digits) or not (value := self.number(digits)).is_integer():
            raise InputError(f"{cell[:40]!r} is not a whole number")
        return int(value) if digits == cell else -int(value)

    def duration(self, cell: str, unit: float | None = 1) -> float:
        """Seconds. A bare number is in `unit`s of so many seconds, and an error without one."""
        seconds = self._duration(cell, unit)
        if seconds > MAX_SECONDS:
            raise InputError(f"{cell} is above the limit of {MAX_SECONDS:,.0f} seconds")
        return seconds

    def _duration(self, cell: str, unit: float | None) -> float:
        text = cell.lower() if len(cell) < _LONGEST else "?"
        if clock := _CLOCK.fullmatch(text):
            parts = clock.groups()[:4] if clock[2] else clock.groups()[4:]
            values = (float((part or "0").replace(",", ".")) for part in parts)
            return sum(n * scale for n, scale in zip(values, (86400, 3600, 60, 1), strict=False))
        if re.fullmatch(r"\d+:\d\d", text):
            raise InputError(f"{cell!r} may be hours or minutes; write it as HH:MM:SS")
        if not text or is_number(text):
            if unit is None and text:
                raise InputError(f"{cell!r} has no known unit; write it as [DAYS-]HH:MM:SS")
            return self.number(text) * (unit or 1)
        amounts = _AMOUNT.findall(text)
        if _AMOUNT.sub("", text) or any(name not in SECONDS_IN for _, name in amounts):
            raise InputError(f"{cell[:40]!r} is not a time such as 5810, 1h30m or 1-02:03:04")
        return sum(self.number(amount) * SECONDS_IN[name] for amount, name in amounts)


def is_number(cell: str) -> bool:
    return (cell.isascii() and cell.isdecimal()) or bool(_readings(cell))


def seconds_in(unit: str) -> float | None:
    """The seconds in the unit of a heading, if it is one of time. With none, it is the second."""
    return SECONDS_IN.get(unit) if unit else 1


def _readings(cell: str) -> dict[str, float]:
    """Its value under each decimal mark that it can be read with."""
    return {
        mark: float(re.sub(rf"[^\deE+\-{mark}]", "", cell).replace(",", "."))
        for mark, spelling in _SPELLINGS.items()
        if len(cell) < _LONGEST and spelling.fullmatch(cell)
    }
