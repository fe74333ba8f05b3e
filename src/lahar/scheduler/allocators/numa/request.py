"""What a pod asks of the kubelet's CPU Manager, and what it holds."""

from typing import NamedTuple

from lahar.api.numa import POLICY_ANNOTATION
from lahar.api.numa_cells import Counts
from lahar.api.pod import Container, Pod
from lahar.api.quantity import CPU, MEMORY, parse_resources
from lahar.api.requests import container_limits


class CpuRequest(NamedTuple):
    policy: str
    """The policy that its node must have; empty for any node."""
    containers: tuple[int, ...]
    """The exclusive CPUs of each container that gets some, in the order of admission."""
    is_guaranteed: bool = True


class CpuGrant(NamedTuple):
    row: int
    containers: tuple[int, ...]
    cpus: Counts


def cpu_request(pod: Pod) -> CpuRequest | None:
    spec = pod.spec
    policy = pod.metadata.annotations.get(POLICY_ANNOTATION, "")
    policy = "" if policy == "none" else policy
    everyone = spec.init_containers + spec.containers
    # The CPU Manager leaves a pod with pod-level resources in the shared pool.
    pod_level = spec.resources and (spec.resources.limits or spec.resources.requests)
    if pod_level or not all(map(_is_guaranteed, everyone)):
        return CpuRequest("", (), is_guaranteed=False) if policy else None
    sidecars = (each for each in spec.init_containers if each.restart_policy == "Always")
    containers = tuple(filter(None, map(_exclusive_cpus, (*sidecars, *spec.containers))))
    # An init container is not judged, but the agent may list CPUs that it still has.
    return CpuRequest(policy, containers) if policy or any(map(_exclusive_cpus, everyone)) else None


def _is_guaranteed(container: Container) -> bool:
    limits = container_limits(container)
    requests = limits | parse_resources(container.resources.requests if container.resources else {})
    return all(limits.get(name) and limits[name] == requests[name] for name in (CPU, MEMORY))


def _exclusive_cpus(container: Container) -> int:
    whole, part = divmod(container_limits(container)[CPU], 1000)
    return 0 if part else whole
