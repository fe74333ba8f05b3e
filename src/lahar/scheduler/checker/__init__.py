"""An independent check of the scheduler's state and promises."""


class ViolationError(AssertionError):
    """The scheduler broke a promise, or its state differs from a recount."""
