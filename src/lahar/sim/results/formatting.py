"""A simulation's figures as people read them. A figure that does not exist is a dash."""

from lahar.api.duration import format_duration


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    return f"-{format_duration(-seconds)}" if seconds < 0 else format_duration(seconds)


def count(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}"


def tenths(value: float | None) -> str:
    return "-" if value is None else f"{value:,.1f}"


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"
