"""What the commands that read a history share: the database, the period, and what it lacks."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from lahar.api.duration import format_duration, parse_duration
from lahar.api.errors import InputError
from lahar.api.meta import timestamp

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from lahar.history.reading import Period
    from lahar.history.rows import Gap

DEFAULT_DATABASE = "lahar-history.db"
_STALE_AFTER = 120
_GAPS_NAMED = 5

DatabaseOption = Annotated[
    str,
    typer.Option(
        metavar="URL",
        envvar="LAHAR_DATABASE",
        help="A SQLite file, or postgresql://USER:PASSWORD@HOST/NAME.",
    ),
]
Since = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="From this long ago, such as 30d, or from a date in UTC."),
]
Until = Annotated[
    str | None, typer.Option(metavar="TIME", help="Up to, but not including, such a time.")
]


class Reading(NamedTuple):
    connection: "Connection"
    period: "Period"
    gaps: "list[Gap]"


@contextmanager
def read_period(
    location: str, since: str | None, until: str | None, *, from_start: bool = False
) -> Iterator[Reading]:
    """Open a history, and warn of what the period lacks.

    With no `since`, `from_start` leaves out what happened before recording began.
    """
    from lahar.cli.results import print_warnings
    from lahar.history.database import Database
    from lahar.history.reading import Period, gaps_in, present_of, read_recording

    with Database(location) as database:
        database.migrate(create=False)
        with database.reading() as connection:
            if (found := read_recording(connection)) is None:
                raise InputError(f"{database.name}: nothing has been recorded in it yet")
            now = present_of(found)
            first = found.began if from_start or not found.cluster else -math.inf
            period = Period(
                first if since is None else _moment("--since", since, now),
                math.inf if until is None else _moment("--until", until, now),
                found,
            )
            if period.since >= period.until:
                start = "--since" if since else f"the history's start, {stamp(first)},"
                raise InputError(f"{start} is not before --until")
            gaps = gaps_in(connection, period)
            print_warnings(list(_omissions(period, gaps, now)))
            yield Reading(connection, period, gaps)


def stamp(moment: float | None) -> str | None:
    return timestamp(int(moment)) if moment is not None and math.isfinite(moment) else None


def _moment(flag: str, text: str, now: float) -> float:
    if text.strip() == "now":
        return now
    with suppress(InputError):
        return now - parse_duration(text)
    with suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(text.strip())
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    raise InputError(
        f"{flag}: {text[:60]!r} is not a time ago such as 30d or 12h, or a date such as "
        "2027-01-07 or 2027-01-07T09:00+01:00"
    )


def _omissions(period: "Period", gaps: "list[Gap]", now: float) -> Iterator[str]:
    found = period.recording
    if found.cluster and -math.inf < period.since < found.began:
        yield f"the history begins at {stamp(found.began)}, and lacks what was gone by then"
    if min(period.until, now) > found.seen_until + _STALE_AFTER:
        yield f"nothing has been recorded since {stamp(found.seen_until)}"
    for gap in gaps[:_GAPS_NAMED]:
        length = format_duration(gap.ended - gap.started)
        yield f"a gap of {length} from {stamp(gap.started)} may hide pods that came and went"
    if len(gaps) > _GAPS_NAMED:
        yield f"there are {len(gaps) - _GAPS_NAMED:,} more gaps; -o json lists them"
