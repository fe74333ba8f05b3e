"""Stand-ins for Kubernetes' own workload controllers, reduced to the pods that they keep."""

from lahar.sim.fakes.workloads.manager import Workloads

__all__ = ["Workloads"]
