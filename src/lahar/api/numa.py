"""Volcano's Numatopology, in which a node's agent reports its CPUs and who has them."""

from msgspec import field

from lahar.api.meta import Model, Object, Resource

POLICY_ANNOTATION = "volcano.sh/numa-topology-policy"
BEST_EFFORT, RESTRICTED, SINGLE_NUMA_NODE = POLICIES = (
    "best-effort",
    "restricted",
    "single-numa-node",
)
"""The Topology Manager's policies, other than `none`."""


class CpuInfo(Model, frozen=True):
    numa: int = 0
    socket: int = 0
    core: int = 0


class ResourceInfo(Model, frozen=True):
    allocatable: str = ""
    """For `cpu`, the list of CPUs that no container has to itself."""
    capacity: int = 0


class ContainerAllocation(Model, frozen=True):
    name: str = ""
    allocations: dict[str, str] = {}


class PodAllocation(Model, frozen=True):
    """Agents give either the pod's uid, or its namespace and name."""

    uid: str = ""
    namespace: str = ""
    name: str = ""
    container_allocations: tuple[ContainerAllocation, ...] = ()


class NumatopologySpec(Model, frozen=True):
    policies: dict[str, str] = {}
    res_reserved: dict[str, str] = {}
    resources: dict[str, ResourceInfo] = field(default={}, name="numares")
    cpu_detail: dict[str, CpuInfo] = {}
    pod_allocations: tuple[PodAllocation, ...] = ()


class Numatopology(Object, frozen=True):
    resource = Resource(
        "nodeinfo.volcano.sh/v1alpha1",
        "Numatopology",
        "numatopologies",
        namespaced=False,
        status_subresource=False,
    )
    spec: NumatopologySpec = NumatopologySpec()
