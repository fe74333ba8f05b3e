"""Stand-ins for Kubernetes' own workload controllers, reduced to the pods that they keep."""

from lahar.sim.workloads.manager import Workloads

__all__ = ["Workloads"]
