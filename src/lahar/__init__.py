"""Lahar, a batch scheduler for Kubernetes. Only the names in `__all__` are public."""

from lahar.api.errors import InputError
from lahar.plugin import Job, Nodes, Plugin, Pod
from lahar.simulation import simulate

__all__ = ["InputError", "Job", "Nodes", "Plugin", "Pod", "simulate"]
