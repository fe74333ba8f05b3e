"""What a pod counts for in a ResourceQuota, and which quotas it counts in."""

from lahar.api.core import ResourceQuota
from lahar.api.pod import PodSpec
from lahar.api.quantity import CPU, MEMORY, PODS, Resources
from lahar.api.requests import pod_limits, pod_requests
from lahar.api.selectors import Requirement

_LIMITED = (CPU, MEMORY, "ephemeral-storage")
_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist")


def pod_usage(spec: PodSpec) -> Resources:
    """Return what the pod is charged, under the keys that a quota's `hard` uses.

    An extended resource counts only as `requests.NAME`.
    """
    usage = {PODS: 1, "count/pods": 1}
    for resource, value in pod_requests(spec).items():
        usage[f"requests.{resource}"] = value
        if "/" not in resource:
            usage[resource] = value
    for resource, value in pod_limits(spec).items():
        if resource in _LIMITED:
            usage[f"limits.{resource}"] = value
    return usage


def in_scope(quota: ResourceQuota, spec: PodSpec) -> bool:
    """Return True if the pod matches all of the quota's scopes."""
    terms = (quota.spec.scope_selector or {}).get("matchExpressions") or ()
    scopes = [Requirement(name, "Exists") for name in quota.spec.scopes]
    scopes += (
        Requirement(
            term.get("scopeName", ""),
            term.get("operator", "Exists"),
            tuple(term.get("values") or ()),
        )
        for term in terms
    )
    return all(_matches(scope, spec) for scope in scopes)


def _matches(scope: Requirement, spec: PodSpec) -> bool:
    match scope.key:
        case "Terminating" | "NotTerminating":
            return (spec.active_deadline_seconds is not None) == (scope.key == "Terminating")
        case "BestEffort" | "NotBestEffort":
            asks = not pod_requests(spec).keys().isdisjoint((CPU, MEMORY))
            return asks == (scope.key == "NotBestEffort")
        case "PriorityClass":
            return scope.operator in _OPERATORS and scope.accepts(spec.priority_class_name or None)
        case "CrossNamespacePodAffinity":
            return _has_cross_namespace_affinity(spec)
    return False


def _has_cross_namespace_affinity(spec: PodSpec) -> bool:
    if spec.affinity is None:
        return False
    return any(
        term.namespaces or term.namespace_selector is not None
        for rules in (spec.affinity.pod_affinity, spec.affinity.pod_anti_affinity)
        for term in (*rules.required, *(each.pod_affinity_term for each in rules.preferred))
    )
