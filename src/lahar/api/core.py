"""Kubernetes' own kinds, other than pods and storage."""

from datetime import datetime

from lahar.api.meta import Manifest, Model, Object, Resource
from lahar.api.pod import Toleration
from lahar.api.quantity import Quantity
from lahar.api.selectors import LabelSelector


class Taint(Model, frozen=True):
    key: str
    effect: str
    value: str = ""


class NodeSpec(Model, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeCondition(Model, frozen=True):
    type: str = ""
    status: str = ""


class Image(Model, frozen=True):
    names: tuple[str, ...] | None = None
    size_bytes: int = 0


class NodeStatus(Model, frozen=True):
    capacity: dict[str, Quantity] = {}
    allocatable: dict[str, Quantity] = {}
    conditions: tuple[NodeCondition, ...] = ()
    images: tuple[Image, ...] = ()


class Node(Object, frozen=True):
    resource = Resource("v1", "Node", "nodes", namespaced=False)
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()


class Namespace(Object, frozen=True):
    resource = Resource("v1", "Namespace", "namespaces", namespaced=False)


class ConfigMap(Object, frozen=True):
    resource = Resource("v1", "ConfigMap", "configmaps", status_subresource=False)
    data: dict[str, str] = {}


class Secret(Object, frozen=True):
    """Its data is not decoded, so that no key is ever held or logged."""

    resource = Resource("v1", "Secret", "secrets", status_subresource=False)


class Service(Object, frozen=True):
    resource = Resource("v1", "Service", "services")


class NetworkPolicy(Object, frozen=True):
    resource = Resource(
        "networking.k8s.io/v1", "NetworkPolicy", "networkpolicies", status_subresource=False
    )


class PriorityClass(Object, frozen=True):
    resource = Resource("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", False, False)
    value: int = 0
    global_default: bool = False
    preemption_policy: str = "PreemptLowerPriority"


SYSTEM_PRIORITIES = {
    "system-cluster-critical": 2_000_000_000,
    "system-node-critical": 2_000_001_000,
}


class Overhead(Model, frozen=True):
    pod_fixed: dict[str, Quantity] = {}


class RuntimeScheduling(Model, frozen=True):
    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()


class RuntimeClass(Object, frozen=True):
    resource = Resource("node.k8s.io/v1", "RuntimeClass", "runtimeclasses", False, False)
    overhead: Overhead = Overhead()
    scheduling: RuntimeScheduling = RuntimeScheduling()


class QuotaSpec(Model, frozen=True):
    hard: dict[str, Quantity] = {}
    scopes: tuple[str, ...] = ()
    scope_selector: Manifest | None = None


class QuotaStatus(Model, frozen=True):
    hard: dict[str, Quantity] = {}
    used: dict[str, Quantity] = {}


class ResourceQuota(Object, frozen=True):
    resource = Resource("v1", "ResourceQuota", "resourcequotas")
    spec: QuotaSpec = QuotaSpec()
    status: QuotaStatus = QuotaStatus()


class BudgetSpec(Model, frozen=True):
    selector: LabelSelector | None = None
    min_available: int | str | None = None
    max_unavailable: int | str | None = None


class BudgetStatus(Model, frozen=True):
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0
    expected_pods: int = 0
    disrupted_pods: dict[str, datetime] = {}


class PodDisruptionBudget(Object, frozen=True):
    resource = Resource("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")
    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus = BudgetStatus()


class Replicas(Model, frozen=True):
    replicas: int = 1


class Deployment(Object, frozen=True):
    resource = Resource("apps/v1", "Deployment", "deployments")
    spec: Replicas = Replicas()


class ReplicaSet(Object, frozen=True):
    resource = Resource("apps/v1", "ReplicaSet", "replicasets")
    spec: Replicas = Replicas()


class StatefulSet(Object, frozen=True):
    resource = Resource("apps/v1", "StatefulSet", "statefulsets")
    spec: Replicas = Replicas()


class DaemonSet(Object, frozen=True):
    resource = Resource("apps/v1", "DaemonSet", "daemonsets")


class BatchJob(Object, frozen=True):
    resource = Resource("batch/v1", "Job", "jobs")
