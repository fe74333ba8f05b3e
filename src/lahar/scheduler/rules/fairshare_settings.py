"""The arguments of the plugin `fairshare`, and what they make of jobs and queues."""

from dataclasses import dataclass

from lahar.api.errors import InputError
from lahar.api.quantity import CPU, MEMORY, Resources
from lahar.cluster.model.job import Job
from lahar.cluster.model.queues import Queue
from lahar.cluster.state import Cluster
from lahar.scheduler.framework.arguments import Arguments
from lahar.scheduler.framework.config import Config

_NO_SHARE = 1e-6
"""Stands for a share of nothing, so that such queues go last, and in the order of their use."""


@dataclass(frozen=True, slots=True)
class FairShareSettings:
    target_queues: frozenset[str]
    default_resource: str
    resource_by_queue: dict[str, str]
    half_life: float
    gate: bool
    across_queues: bool
    by: str
    """What an account is: `namespace` or `user`."""
    configmap: tuple[str, str] | None
    """The namespace and name under which to keep the state in Volcano's form too."""
    flush_interval: float

    @staticmethod
    def of(config: Config) -> "FairShareSettings | None":
        plugin = config.plugin("fairshare")
        return FairShareSettings.read(Arguments(plugin.arguments)) if plugin else None

    @staticmethod
    def read(arguments: Arguments) -> "FairShareSettings":
        def positive(key: str, default: float) -> float:
            if (number := arguments.number(f"fairshare.{key}", default)) < 1:
                raise InputError(f"fairshare.{key}: must be at least 1")
            return number

        targets = arguments.names("fairshare.targetQueues")
        resources = {queue: arguments.text(f"fairshare.resourceKey.{queue}") for queue in targets}
        if (by := arguments.text("fairshare.by", "namespace")) not in ("namespace", "user"):
            raise InputError(f"fairshare.by: {by[:40]!r} is neither namespace nor user")
        configmap = (
            arguments.text("fairshare.stateNamespace") or "volcano-system",
            arguments.text("fairshare.stateConfigMap") or "fairshare-usage-state",
        )
        return FairShareSettings(
            target_queues=frozenset(targets),
            default_resource=arguments.text("fairshare.resourceKey") or "nvidia.com/gpu",
            resource_by_queue={queue: name for queue, name in resources.items() if name},
            half_life=60 * positive("halfLifeMinutes", 240),
            gate=arguments.flag("fairshare.enableEnqueueGate", False),
            across_queues=arguments.flag("fairshare.acrossQueues", False),
            by=by,
            configmap=configmap if arguments.flag("fairshare.persistState", False) else None,
            flush_interval=positive("flushIntervalSeconds", 30),
        )

    @property
    def measure(self) -> str:
        others = (f"{queue}={name}" for queue, name in sorted(self.resource_by_queue.items()))
        return ",".join((self.by, self.default_resource, *others))

    def orders(self, queue: str) -> bool:
        return not self.target_queues or queue in self.target_queues

    def counts(self, queue: str) -> bool:
        return self.across_queues or self.orders(queue)

    def account(self, job: Job) -> str:
        return (self.by == "user" and job.user) or job.namespace

    def resource(self, queue: str) -> str:
        return self.resource_by_queue.get(queue, self.default_resource)

    def amount(self, queue: str, charge: Resources) -> float:
        """In Volcano's units: bytes of memory, and thousandths of all else."""
        name = self.resource(queue)
        return charge.get(name, 0) * (1 if name in (CPU, MEMORY) else 1000)

    def share(self, queue: Queue) -> float:
        """Its part among its siblings: by what they deserve if any does, and else by weight."""
        name, siblings = (
            self.default_resource,
            queue.path[1].children if queue.path[1:] else [queue],
        )
        parts = {q: max(q.deserved.get(name, 0), q.guarantee.get(name, 0)) for q in siblings}
        if not any(parts.values()):
            parts = {each: max(each.spec.weight, 1) for each in siblings}
        return parts[queue] / sum(parts.values()) or _NO_SHARE

    def use_by_queue(self, cluster: Cluster) -> dict[Queue, float]:
        """The decayed use of each queue that has any, with its descendants'."""
        uses: dict[Queue, float] = {}
        for name, accounts in cluster.past_use.queues.items():
            if queue := cluster.queues.by_name.get(name):
                use = sum(each.at(cluster.now, self.half_life) for each in accounts.values())
                for each in queue.path:
                    uses[each] = uses.get(each, 0.0) + use
        return uses
