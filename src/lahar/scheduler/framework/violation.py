"""How the checker fails."""


class ViolationError(AssertionError):
    """The scheduler broke a promise, or its state differs from a recount."""


def require(holds: object, complaint: str) -> None:
    if not holds:
        raise ViolationError(complaint)
