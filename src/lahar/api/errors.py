"""The error for input that a user can correct."""


class InputError(Exception):
    """Bad input. The message names the place and the cause, and is shown with no traceback."""


class MissingRightsError(InputError):
    """The user of the kubeconfig may not do all that a command needs."""


class at:  # noqa: N801 (it reads as a function, like contextlib.suppress)
    """Put `place` (a file, an object, a field) in front of any InputError raised inside."""

    __slots__ = ("_place",)

    def __init__(self, place: str) -> None:
        self._place = place

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, InputError):
            raise InputError(f"{self._place}: {error}") from None
