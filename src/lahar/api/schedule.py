"""The schedules of CronJobs: five cron fields, a descriptor such as `@daily`, or `@every 1h`."""

import math
import re
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from functools import lru_cache
from typing import Protocol
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from lahar.api.duration import parse_duration
from lahar.api.errors import InputError

_DESCRIPTORS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_MAX_LENGTH = 1000


class Schedule(Protocol):
    def around(self, since: float, now: float) -> tuple[float | None, float | None]:
        """Return the latest run after `since` that is due by `now`, and the next run to come."""


@dataclass(frozen=True, slots=True)
class _Every:
    period: int

    def around(self, since: float, now: float) -> tuple[float | None, float | None]:
        start = math.floor(since)
        runs = max(0, (now - start) // self.period)
        latest = start + runs * self.period
        return latest if runs else None, latest + self.period


@dataclass(frozen=True, slots=True)
class _Cron:
    fields: str
    zone: tzinfo

    def around(self, since: float, now: float) -> tuple[float | None, float | None]:
        latest = self._seek(math.floor(now) + 1, reverse=True)
        # Going back by the wall clock skips runs from the first pass of a repeated hour.
        while latest and (later := self._seek(latest, reverse=False)) and later <= now:
            latest = later
        due = latest is not None and since < latest <= now
        return latest if due else None, self._seek(max(since, now), reverse=False)

    def _seek(self, start: float, *, reverse: bool) -> float | None:
        runs = CronSim(self.fields, datetime.fromtimestamp(start, self.zone), reverse=reverse)
        # In the hour that a clock change repeats, the first run offered may be on the wrong side.
        moments = (run.timestamp() for run in runs)
        return next((each for each in moments if (each < start if reverse else each > start)), None)


@lru_cache(maxsize=1024)
def parse_schedule(text: str, time_zone: str | None = None) -> Schedule:
    """Parse a CronJob's schedule, in UTC unless `time_zone` is given. Raises InputError."""
    zone = UTC if time_zone is None else parse_time_zone(time_zone)
    text = text.strip()
    if len(text) > _MAX_LENGTH:
        raise InputError(f"schedule: longer than the limit of {_MAX_LENGTH} characters")
    if "TZ" in text:
        raise InputError("schedule: TZ and CRON_TZ are not allowed; set timeZone instead")
    if text.startswith("@every "):
        return _Every(max(1, int(parse_duration(text.removeprefix("@every ")))))
    fields = _DESCRIPTORS.get(text, text).replace("?", "*").split()
    if len(fields) != 5:
        raise InputError(
            f"schedule: {text[:60]!r} is not five cron fields, a descriptor such as @daily, "
            "or @every with a duration"
        )
    # Volcano's cron takes a stepped `*/2` as a restriction on the day, so that either day field
    # may match. Classic cron does so only if the field does not start with a star.
    for position, days in ((2, "1-31"), (4, "0-6")):
        fields[position] = re.sub(r"^\*(?=/(?!1$))", days, fields[position])
    try:
        CronSim(" ".join(fields), datetime.fromtimestamp(0, UTC))
    except CronSimError as error:
        raise InputError(f"schedule: {text[:60]!r} is not valid: {str(error).lower()}") from None
    return _Cron(" ".join(fields), zone)


def parse_time_zone(name: str) -> tzinfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InputError(f"timeZone: {name[:60]!r} is not a zone such as Europe/Paris") from None
