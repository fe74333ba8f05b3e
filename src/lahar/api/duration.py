"""Go durations such as `1h30m`, as seconds."""

import re
from functools import lru_cache

from lahar.api.errors import InputError

_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = re.compile(r"(\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})(ns|us|µs|ms|s|m|h|d)", re.ASCII)
_DURATION = re.compile(rf"0|\+?(?:{_PART.pattern}){{1,8}}", re.ASCII)
_MAX_SECONDS = 2**63 / 1e9  # Go's own limit, about 292 years


@lru_cache(maxsize=4096)
def parse_duration(text: str) -> float:
    """Return the seconds in a Go duration. Unlike Go, it also takes `d` for 24 hours."""
    if not _DURATION.fullmatch(text.strip()):
        raise InputError(f"{text[:60]!r} is not a duration such as 90s, 10m or 1h30m")
    total = 0.0
    for number, unit in _PART.findall(text):
        total += float(number) * _UNITS[unit]
    if total > _MAX_SECONDS:
        raise InputError(f"{text!r} is longer than the limit of 292 years")
    return total


def format_duration(seconds: float) -> str:
    """Format a duration in its two largest units, such as `2d3h`."""
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    day, hour = divmod(hours, 24)
    parts = [(day, "d"), (hour, "h"), (minute, "m"), (second, "s")]
    while len(parts) > 1 and not parts[0][0]:
        del parts[0]
    return "".join(f"{value}{unit}" for value, unit in parts[:2] if value) or "0s"
