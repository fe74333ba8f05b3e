"""The features that a configuration turns on."""

from lahar.api.features import Feature
from lahar.scheduler.framework.arguments import Arguments
from lahar.scheduler.framework.config import EVICTING_ACTIONS, Config


def features_of(config: Config) -> frozenset[Feature]:
    def on(name: str, *switches: str) -> bool:
        plugin = config.plugin(name)
        return plugin is not None and all(map(plugin.on, switches))

    def arguments(name: str) -> Arguments:
        plugin = config.plugin(name)
        return Arguments(plugin.arguments if plugin else {})

    def filters(name: str) -> bool:
        wanted = arguments("predicates").flag(f"predicate.{name}Enable", True)
        return wanted and on("predicates", "Predicate")

    def scores(name: str) -> bool:
        weight = arguments("nodeorder").number(f"{name}.weight", 1)
        return weight > 0 and on("nodeorder", "NodeOrder")

    def shares(name: str) -> bool:
        wanted = arguments("deviceshare").flag(f"deviceshare.{name}Enable", False)
        return wanted and on("deviceshare", "Predicate")

    def for_queues(switch: str) -> bool:
        return on("proportion", switch) or on("capacity", switch)

    table = {
        Feature.WEIGHTS: on("proportion"),
        Feature.DESERVED: on("capacity"),
        Feature.QUEUE_LIMITS: for_queues("Allocatable") or for_queues("JobEnqueued"),
        Feature.QUEUE_ORDER: for_queues("QueueOrder"),
        Feature.QUEUE_TREE: on("capacity", "Hierarchy"),
        Feature.INHERITED_NODE_GROUPS: on("nodegroup", "Hierarchy"),
        Feature.DRF_HIERARCHY: on("drf", "Hierarchy"),
        Feature.RECLAIM: any(action.endswith("reclaim") for action in config.actions),
        Feature.EVICTION: any(
            action in (*EVICTING_ACTIONS, "consolidate", "shuffle") for action in config.actions
        ),
        Feature.HOLDS: config.holds,
        Feature.WAITING_TIME: config.holds or on("sla"),
        Feature.NODE_GROUPS: on("nodegroup"),
        Feature.GANGS: on("gang", "JobReady"),
        Feature.PRIORITY: on("priority"),
        Feature.COOLDOWN: on("cdp"),
        Feature.DISRUPTION_BUDGETS: on("pdb"),
        Feature.REVOCABLE_ZONES: on("tdm"),
        Feature.POD_WEBHOOK: False,
        Feature.TOPOLOGY: on("network-topology-aware", "HyperNodeGradient"),
        Feature.TASK_TOPOLOGY: on("task-topology"),
        Feature.RESOURCE_STRATEGY: on("resource-strategy-fit", "NodeOrder"),
        Feature.GPU_MEMORY: shares("GPUSharing"),
        Feature.GPU_NUMBER: shares("GPUNumber"),
        Feature.VGPU: shares("VGPU"),
        Feature.NUMA: on("numa-aware", "Predicate"),
        Feature.VNPU: shares("AscendHAMiVNPU"),
        Feature.CORDONS: on("predicates", "Predicate"),
        Feature.TAINTS: filters("TaintToleration"),
        Feature.NODE_AFFINITY: filters("NodeAffinity"),
        Feature.POD_AFFINITY: filters("PodAffinity"),
        Feature.SPREAD: filters("PodTopologySpread"),
        Feature.HOST_PORTS: filters("NodePorts"),
        Feature.VOLUMES: filters("VolumeBinding"),
        Feature.PREFERRED_NODES: scores("nodeaffinity"),
        Feature.PREFERRED_PODS: scores("podaffinity"),
        Feature.PREFERRED_SPREAD: scores("podtopologyspread"),
    }
    return frozenset(feature for feature in Feature if table[feature])
