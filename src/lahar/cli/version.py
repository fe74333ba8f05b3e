"""`lahar version`."""


def version() -> None:
    """Print Lahar's version."""
    from importlib import metadata

    print(f"lahar {metadata.version('lahar')}")
