"""Admits a job only if its namespace's ResourceQuotas have room for its `minResources`."""

from lahar.api.core import ResourceQuota
from lahar.api.errors import InputError
from lahar.api.quantity import Quantity, Resources, add, format_amount, parse_resources
from lahar.api.requests import pod_limits
from lahar.api.selectors import Requirement
from lahar.cluster.job import Job
from lahar.cluster.task import State
from lahar.scheduler.plugin import Admission, Plugin, Vote

_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist")


class ResourceQuotas(Plugin):
    def admit(self, admission: Admission) -> Vote:
        job = admission.job
        namespace = job.key.partition("/")[0]
        quotas = [
            quota
            for quota in self.cluster.stored(ResourceQuota).values()
            if quota.metadata.namespace == namespace and _applies(quota, job)
        ]
        if not quotas:
            return Vote(admit=True)
        wanted, promised = _uncreated(job), Resources()
        for other in self.cluster.jobs.values():
            if other.phase == "Inqueue" and other.key.startswith(f"{namespace}/"):
                add(promised, _uncreated(other))
        for quota in quotas:
            try:
                hard = _in_quota_form(quota.status.hard or quota.spec.hard)
                used = _in_quota_form(quota.status.used)
            except InputError:
                continue
            for name, limit in hard.items():
                taken = used.get(name, 0) + promised.get(name, 0)
                if wanted.get(name) and taken + wanted[name] > limit:
                    most, gone, need = (
                        format_amount(name, n) for n in (limit, taken, wanted[name])
                    )
                    reason = (
                        f"ResourceQuota {quota.key} is short of {name}: it allows {most}, "
                        f"{gone} is taken and the job needs {need}"
                    )
                    return Vote(False, reason, holds=False)
        return Vote(admit=True)


def _in_quota_form(quantities: dict[str, Quantity]) -> Resources:
    return {
        name.removeprefix("requests.").replace("count/pods", "pods"): value
        for name, value in parse_resources(quantities).items()
    }


def _uncreated(job: Job) -> Resources:
    """Its `minResources`, less the pods that exist: the quota counts those as used already."""
    declared = _in_quota_form(job.spec.min_resources or {})
    for task in job.tasks.values():
        if task.state not in (State.SUCCEEDED, State.FAILED):
            add(declared, task.shape.footprint, -1)
            add(
                declared, {f"limits.{name}": n for name, n in pod_limits(task.pod.spec).items()}, -1
            )
    return {name: value for name, value in declared.items() if value > 0}


def _applies(quota: ResourceQuota, job: Job) -> bool:
    """A quota for certain priority classes binds only their jobs. Other scopes depend on pods
    that may not exist yet, and are left to the API server."""
    if quota.spec.scopes:
        return False
    for term in (quota.spec.scope_selector or {}).get("matchExpressions") or ():
        rule = Requirement("", term.get("operator", ""), tuple(term.get("values") or ()))
        known = term.get("scopeName") == "PriorityClass" and rule.operator in _OPERATORS
        if not known or not rule.accepts(job.spec.priority_class_name or None):
            return False
    return True


PLUGIN = ResourceQuotas
