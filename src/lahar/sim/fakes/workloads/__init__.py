"""Fakes of Kubernetes' own workload controllers, which only create and delete pods."""

from lahar.sim.fakes.workloads.manager import Workloads

__all__ = ["Workloads"]
