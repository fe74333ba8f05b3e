"""Dates in the cells of a table. What could mean two things is an error."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import NamedTuple

from lahar.api.errors import InputError

_LONGEST = 80
_MONTH_NAMES = "january february march april may june july august september october november"
_MONTHS = {
    spelling: number
    for number, name in enumerate([*_MONTH_NAMES.split(), "december"], 1)
    for spelling in (name, name[:3], name[:4])
}
_ISO = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d|\d{8}T\d{6}Z?", re.ASCII)
_TIME = re.compile(
    r"(?:^|[\st_,])(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d+))?)? ?(?:([ap])\.?m\.?)?"
    r" ?(z\b|(?:utc|gmt)?[+-]\d\d?(?::?\d\d)?\b|utc|gmt)?(?: utc| gmt)?",
    re.ASCII,
)
_OFFSET = re.compile(r"([+-])(\d\d?):?(\d\d)?$")
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ")
_YEAR_FIRST = re.compile(r"(\d{4}) ?[-/.年] ?(\d\d?) ?[-/.月] ?(\d\d?)日?", re.ASCII)
_YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|(?<!-)\d\d)", re.ASCII)
_NAMED = (
    re.compile(r"(?P<d>\d\d?)\.?[- ](?P<m>[a-z]+)\.?,?[- ](?P<y>\d{4}|\d\d)", re.ASCII),
    re.compile(r"(?P<m>[a-z]+)\.? (?P<d>\d\d?),? (?P<y>\d{4})", re.ASCII),
)


class DateOptions(NamedTuple):
    day_first: bool | None = None
    zone: tzinfo | None = None
    """That of the dates that state none."""


class Dates:
    """Reads the dates of one file. Those that are clear show what 01/02/2024 means in it."""

    def __init__(self, cells: Iterable[str], options: DateOptions) -> None:
        self._zone = options.zone
        self._zoned: bool | None = None
        orders = set()
        for cell in cells if options.day_first is None else ():
            if match := _YEAR_LAST.match(_WEEKDAY.sub("", cell[:_LONGEST].lower())):
                if int(match[3]) > 12:
                    orders.add(False)
                elif match[2] == "." or int(match[1]) > 12:
                    orders.add(True)
        self._day_first = orders.pop() if len(orders) == 1 else options.day_first

    def moment(self, cell: str) -> float:
        """Unix seconds."""
        try:
            moment = self._parse(cell)
            zoned = moment.tzinfo is not None
            if self._zone is None and self._zoned not in (None, zoned):
                raise InputError("only some dates state a time zone; give the others' --timezone")
            self._zoned = zoned
            return (moment if zoned else moment.replace(tzinfo=self._zone or UTC)).timestamp()
        except (ValueError, OverflowError):
            raise InputError(f"{cell[:40]!r} is not a date such as 2024-03-25T14:30:00") from None

    def _parse(self, cell: str) -> datetime:
        if _ISO.fullmatch(cell):
            return datetime.fromisoformat(cell)
        text = _WEEKDAY.sub("", " ".join(cell[:_LONGEST].lower().split()))
        time = _TIME.search(text)
        if time is None:
            return datetime(*self._day(text, cell))
        day = self._day(f"{text[: time.start()]} {text[time.end() :].strip()}".strip(", "), cell)
        hour, minute, second = (int(part or 0) for part in time.groups()[:3])
        if time[5]:
            if not 1 <= hour <= 12:
                raise ValueError
            hour = hour % 12 + 12 * (time[5] == "p")
        microsecond = int((time[4] or "").ljust(6, "0")[:6])
        return datetime(*day, hour, minute, second, microsecond, _zone(time[6]))

    def _day(self, text: str, cell: str) -> tuple[int, int, int]:
        if match := _YEAR_FIRST.fullmatch(text):
            return int(match[1]), int(match[2]), int(match[3])
        if match := _YEAR_LAST.fullmatch(text):
            first, second = int(match[1]), int(match[3])
            if self._day_first is None and first != second:
                raise InputError(
                    f"the dates do not show whether {cell!r} has the day or the month first; "
                    "give --dates day-first or --dates month-first"
                )
            day, month = (first, second) if self._day_first else (second, first)
            return _year(match[4]), month, day
        for pattern in _NAMED:
            if (match := pattern.fullmatch(text)) and match["m"] in _MONTHS:
                return _year(match["y"]), _MONTHS[match["m"]], int(match["d"])
        raise ValueError


def _year(digits: str) -> int:
    return int(digits) if len(digits) == 4 else datetime.strptime(digits, "%y").year


def _zone(text: str | None) -> tzinfo | None:
    if not text:
        return None
    offset = _OFFSET.search(text)
    if offset is None:
        return UTC
    size = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
    return timezone(-size if offset[1] == "-" else size)
