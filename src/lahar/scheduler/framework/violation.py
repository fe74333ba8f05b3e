"""The error that the checker raises."""


class ViolationError(AssertionError):
    """The scheduler broke a promise, or its state differs from a recount."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise ViolationError(message)
