"""`lahar usage`."""

from collections.abc import Callable
from operator import itemgetter
from typing import Annotated

import typer

from lahar.api.errors import InputError
from lahar.cli.listing import Format, FormatOption, Row, print_columns, print_csv, print_json
from lahar.cli.periods import (
    DEFAULT_DATABASE,
    DatabaseOption,
    Reading,
    Since,
    Until,
    read_period,
    stamp,
)

OfQueue = Annotated[str | None, typer.Option("--queue", "-q", help="Only this queue's.")]
OfUser = Annotated[str | None, typer.Option("--user", "-u", help="Only this user's.")]
OfNamespace = Annotated[
    str | None, typer.Option("--namespace", "-n", help="Only this namespace's.")
]

_HOURS = {"GPUHours": "gpuHours", "OfThemEvicted": "gpuHoursEvicted", "CPUHours": "cpuHours"}


def usage(
    database: DatabaseOption = DEFAULT_DATABASE,
    since: Since = None,
    until: Until = None,
    by: Annotated[
        str, typer.Option(metavar="LIST", help="Any of queue, user, namespace and model.")
    ] = "queue",
    queue: OfQueue = None,
    user: OfUser = None,
    namespace: OfNamespace = None,
    output: FormatOption = Format.TABLE,
) -> None:
    """Add up the GPU-hours and CPU-hours of a period, like Slurm's sreport."""
    from lahar.history.usage import ACCOUNTS, usage_in

    accounts = list(dict.fromkeys(by.lower().replace(",", " ").split()))
    if unknown := [each for each in accounts if each not in ACCOUNTS]:
        raise InputError(f"--by: {unknown[0][:60]!r} is not one of {', '.join(ACCOUNTS)}")
    wanted = {"queue": queue, "user": user, "namespace": namespace}
    only = {account: value for account, value in wanted.items() if value is not None}
    with read_period(database, since, until) as reading:
        totals = usage_in(reading.connection, reading.period, accounts, only)
    rows = [
        dict(zip(accounts, values, strict=True))
        | {
            "runs": total.runs,
            "gpuHours": hours(total.gpu_seconds),
            "gpuHoursEvicted": hours(total.evicted_gpu_seconds),
            "cpuHours": hours(total.cpu_seconds),
        }
        for values, total in sorted(
            totals.items(), key=lambda each: (-each[1].gpu_seconds, each[0])
        )
    ]
    if output is Format.JSON:
        print_json(head_of(reading), "usage", rows)
    elif output is Format.CSV:
        print_csv([*accounts, "runs", *_HOURS.values()], rows)
    else:
        columns: dict[str, Callable[[Row], object]]
        columns = {each.capitalize(): itemgetter(each) for each in (*accounts, "runs")}
        print_columns(columns | {name: _rounded(key) for name, key in _HOURS.items()}, rows)


def head_of(reading: Reading) -> Row:
    """What the JSON says of the period."""
    period = reading.period
    return {
        "since": stamp(period.since),
        "until": stamp(period.end),
        "gaps": [{"from": stamp(gap.started), "to": stamp(gap.ended)} for gap in reading.gaps],
    }


def hours(seconds: float) -> float:
    return round(seconds / 3600, 6)


def number(value: float) -> float:
    """To a thousandth, and with no fraction if it is whole."""
    return int(value) if value == int(value) else round(value, 3)


def _rounded(key: str) -> Callable[[Row], object]:
    return lambda row: f"{row[key]:.2f}"
