"""Never evicts the pods that keep the cluster running."""

from collections.abc import Sequence

from lahar.api.core import SYSTEM_PRIORITIES
from lahar.cluster.model.task import Task
from lahar.scheduler.framework.hooks import Plugin, Protect, Protection, VictimSearch


class Conformance(Plugin, Protect):
    def protects(self, search: VictimSearch, victims: Sequence[Task]) -> Protection | None:
        for pod in (victim.pod for victim in victims):
            critical = pod.spec.priority_class_name in SYSTEM_PRIORITIES
            if critical or pod.metadata.namespace == "kube-system":
                return Protection("they are system pods (plugin conformance)")
        return None


PLUGIN = Conformance
