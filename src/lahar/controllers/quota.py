"""A PodGroup's `minResources`, whose keys are those of a ResourceQuota."""

from lahar.api.pod import PodSpec
from lahar.api.quantity import CPU, MEMORY, PODS, Resources
from lahar.api.requests import pod_limits, pod_requests

_LIMITED = (CPU, MEMORY, "ephemeral-storage")


def quota_usage(spec: PodSpec) -> Resources:
    """What one pod counts for. A limit with no request counts as the request."""
    usage = {PODS: 1, "count/pods": 1}
    for resource, value in pod_requests(spec).items():
        usage[resource] = usage[f"requests.{resource}"] = value
    for resource, value in pod_limits(spec).items():
        if resource in _LIMITED:
            usage[f"limits.{resource}"] = value
    return usage
