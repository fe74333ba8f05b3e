"""Lahar, a batch scheduler for Kubernetes. Its subpackages are internal."""

__all__: list[str] = []
