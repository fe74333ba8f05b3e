"""A pod's effective resource requests and limits, by Kubernetes' rules."""

from collections.abc import Callable

from lahar.api.pod import Container, PodSpec, PodStatus, ResourceRequirements
from lahar.api.quantity import CPU, MEMORY, Resources, add, parse_resources

_NOTHING = ResourceRequirements()


def pod_requests(
    spec: PodSpec, status: PodStatus | None = None, unset: Resources | None = None
) -> Resources:
    """Return the pod's effective requests, without zeros and without the resource `pods`.

    A limit with no request counts as the request, so a template gives the same answer as the pod
    that the API server makes of it. With `status`, a container being resized counts at the largest
    of its desired, allocated and actual size. `unset` has the defaults for resources that a
    container does not name.
    """
    statuses = (*status.container_statuses, *status.init_container_statuses) if status else ()
    actual = {each.name: each for each in statuses if each.resources or each.allocated_resources}
    resize = status.condition("PodResizePending") if status and actual else None
    infeasible = resize is not None and resize.reason == "Infeasible"

    def of(container: Container) -> Resources:
        resources = container.resources or _NOTHING
        wanted = parse_resources(resources.limits | resources.requests)
        if given := actual.get(container.name):
            held = _larger(
                parse_resources((given.resources or _NOTHING).requests),
                parse_resources(given.allocated_resources or {}),
            )
            wanted = held if infeasible else _larger(wanted, held)
        return (unset or {}) | wanted

    total = _over_containers(spec, of)
    if spec.resources:
        # A pod-level limit is the request only where no container asks for that resource.
        named = _over_containers(spec, _declared)
        limits = {
            resource: value
            for resource, value in parse_resources(spec.resources.limits).items()
            if resource not in named or resource not in (CPU, MEMORY)
        }
        total |= limits | parse_resources(spec.resources.requests)
    add(total, parse_resources(spec.overhead or {}))
    return {resource: value for resource, value in total.items() if value}


def pod_limits(spec: PodSpec) -> Resources:
    total = _over_containers(spec, container_limits)
    if spec.resources:
        total |= parse_resources(spec.resources.limits)
    overhead = parse_resources(spec.overhead or {})
    add(total, {resource: value for resource, value in overhead.items() if total.get(resource)})
    return total


def qos_rank(spec: PodSpec) -> int:
    """0 for the class BestEffort, 1 for Burstable and 2 for Guaranteed."""
    parts = [each.resources or _NOTHING for each in spec.init_containers + spec.containers]
    pairs = [
        (
            parse_resources(each.limits | each.requests).get(name),
            parse_resources(each.limits).get(name),
        )
        for each in ([spec.resources] if spec.resources else parts)
        for name in (CPU, MEMORY)
    ]
    if not any(request for request, _ in pairs):
        return 0
    return 2 if all(limit and request == limit for request, limit in pairs) else 1


def container_limits(container: Container) -> Resources:
    return parse_resources((container.resources or _NOTHING).limits)


def _declared(container: Container) -> Resources:
    resources = container.resources or _NOTHING
    return dict.fromkeys(resources.limits | resources.requests, 1)


def _over_containers(spec: PodSpec, of: Callable[[Container], Resources]) -> Resources:
    """Return the peak of `of` over the pod's life. Sidecars run beside all later containers."""
    running: Resources = {}
    peak: Resources = {}
    for container in spec.init_containers:
        if container.restart_policy == "Always":
            add(running, of(container))
        else:
            during = dict(running)
            add(during, of(container))
            peak = _larger(peak, during)
    for container in spec.containers:
        add(running, of(container))
    return _larger(running, peak) if peak else running


def _larger(one: Resources, other: Resources) -> Resources:
    return {name: max(one.get(name, 0), other.get(name, 0)) for name in one | other}
