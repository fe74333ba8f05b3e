"""The error for input that a user can correct."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(Exception):
    """Bad input. The message names the place and the cause, and is shown with no traceback."""


@contextmanager
def at(place: str) -> Iterator[None]:
    """Put `place` (a file, an object, a field) in front of any InputError raised inside."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
