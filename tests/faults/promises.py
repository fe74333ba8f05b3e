"""How a seed fails."""


class BrokenPromiseError(AssertionError):
    pass


def require(condition, message):
    if not condition:
        raise BrokenPromiseError(message)
