"""Admits a job only if its namespace's ResourceQuotas have room for its `minResources`."""

from lahar.api.quantity import format_amount
from lahar.scheduler.framework.hooks import Admission, Admit, Plugin, Vote
from lahar.scheduler.rules.resource_quotas import limits_on, promised, uncreated


class ResourceQuotas(Plugin, Admit):
    def admit(self, admission: Admission) -> Vote:
        job = admission.job
        limits = list(limits_on(self.cluster, job))
        if not limits:
            return Vote(admit=True)
        wanted, others = uncreated([job]), promised(self.cluster, job.namespace)
        for quota, name, hard, used in limits:
            taken = used + others.get(name, 0)
            if wanted.get(name) and taken + wanted[name] > hard:
                most, gone, need = (format_amount(name, n) for n in (hard, taken, wanted[name]))
                reason = (
                    f"ResourceQuota {quota} is short of {name}: it allows {most}, "
                    f"{gone} is taken and the job needs {need}"
                )
                return Vote(False, reason, holds=False)
        return Vote(admit=True)


PLUGIN = ResourceQuotas
