"""Fields without effect, as `simulate`, `check`, `explain` and the webhooks name them."""

import json

import pytest
import yaml

from lahar.api.features import Feature
from lahar.api.scheduling import Queue
from lahar.scheduler.features import features_of
from lahar.scheduler.framework.config import DEFAULT_CONFIG, parse_config
from tests.builders import (
    amounts,
    config,
    job,
    manifest,
    node,
    plugin,
    pod,
    pod_group,
    priority_class,
    queue,
    simulate,
    task,
    workload,
)
from tests.cli.terminal import Terminal
from tests.explain.asking import explained
from tests.install.release import Release
from tests.live import eventually

SHARING = {
    f"deviceshare.{kind}Enable": True
    for kind in ("GPUSharing", "GPUNumber", "VGPU", "AscendHAMiVNPU")
}
OTHERS = [
    *["priority", "gang", "cdp", "pdb", "sla", "predicates", "nodeorder", "task-topology"],
    *["network-topology-aware", "resource-strategy-fit", "numa-aware", "tdm"],
    plugin("deviceshare", SHARING),
    *(plugin(name, enableHierarchy=True) for name in ("drf", "nodegroup")),
]
RICH = config("allocate, reclaim, shuffle", OTHERS, [plugin("capacity", enableHierarchy=True)])
WEIGHTED = config("allocate", "proportion")
POOR = config("allocate, preempt", "conformance", allocate={"holds": False})

NODE = node("n1", gpus=8)
HARD = {"mode": "hard", "highestTierAllowed": 1}
COOLDOWN, SLA = "volcano.sh/cooldown-time", "volcano.sh/sla-waiting-time"
QUEUE = "scheduling.volcano.sh/queue-name"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
TERM = {"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "a"}}}
EIGHT = amounts(gpus=8)


def from_simulate(objects, conf):
    return simulate(objects, config=conf, until=0, validate=False).report.warnings


def from_check(objects, conf, key="findings"):
    data = {"default-scheduler.conf": conf}
    given = [*objects, *([manifest("v1", "ConfigMap", "c", data=data)] if conf else [])]
    result = Terminal().invoke("check -o json -", stdin=yaml.safe_dump_all(given))
    answer = json.loads(result.stdout)
    assert result.exit_code == bool(answer["findings"])
    return [each["message"] for each in answer[key]]


def spread(when):
    return [{"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": when}]


def hyper_node(selector):
    spec = {"tier": 1, "members": [{"type": "Node", "selector": selector}]}
    return manifest("topology.volcano.sh/v1alpha1", "HyperNode", "rack", spec=spec)


def cron_job(held):
    spec = {"schedule": "@daily", "jobTemplate": {k: held[k] for k in ("metadata", "spec")}}
    return manifest("batch.volcano.sh/v1alpha1", "CronJob", "c", spec=spec)


PARTITIONS = {"totalPartitions": 1, "partitionSize": 1, "networkTopology": HARD}
NEEDS = [
    (Feature.WEIGHTS, "weight", queue("q", weight=5)),
    (Feature.DESERVED, "deserved", queue("q", deserved=EIGHT)),
    (Feature.RECLAIM, "deserved", queue("q", deserved=EIGHT)),
    (Feature.QUEUE_LIMITS, "capability", queue("q", capability=EIGHT)),
    (Feature.QUEUE_LIMITS, "guarantee", queue("q", guarantee=EIGHT, deserved=EIGHT)),
    (Feature.QUEUE_ORDER, "priority", queue("q", priority=3)),
    (Feature.QUEUE_TREE, "parent", queue("q", parent="default")),
    (Feature.HOLDS, "dequeueStrategy", queue("q", dequeueStrategy="fifo")),
    (
        Feature.NODE_GROUPS,
        "affinity",
        queue("q", affinity={"nodeGroupAffinity": {REQUIRED: ["a"]}}),
    ),
    (
        Feature.DRF_HIERARCHY,
        "hierarchy-weights",
        queue("q", annotations={"volcano.sh/hierarchy": "a", "volcano.sh/hierarchy-weights": "1"}),
    ),
    (Feature.GANGS, "minAvailable", job("j", pods=2)),
    (Feature.GANGS, "minMember", pod_group("g", 2)),
    (Feature.PRIORITY, "priorityClassName", job("j", priority="system-node-critical")),
    (Feature.TOPOLOGY, "spec.networkTopology", job("j", spec={"networkTopology": HARD})),
    (Feature.TOPOLOGY, "spec.networkTopology", pod_group("g", networkTopology=HARD)),
    (Feature.TOPOLOGY, "partitionPolicy", job("j", task(spec={"partitionPolicy": PARTITIONS}))),
    (Feature.TOPOLOGY, "mode", pod("p", annotations={"volcano.sh/network-topology-mode": "hard"})),
    (Feature.TOPOLOGY, "members", hyper_node({"exactMatch": {"name": "n1"}})),
    (Feature.COOLDOWN, COOLDOWN, job("j", annotations={COOLDOWN: "30m"})),
    (Feature.COOLDOWN, COOLDOWN, job("j", pod_labels={COOLDOWN: "30m"})),
    (Feature.COOLDOWN, "jobTemplate.metadata", cron_job(job("j", labels={COOLDOWN: "30m"}))),
    (Feature.WAITING_TIME, SLA, workload("Job", "b", annotations={SLA: "1h"})),
    (
        Feature.TASK_TOPOLOGY,
        "task-topology-affinity",
        job("j", annotations={"volcano.sh/task-topology-affinity": "w"}),
    ),
    (
        Feature.RESOURCE_STRATEGY,
        "scoring-type",
        pod("p", annotations={"volcano.sh/resource-strategy-scoring-type": "MostAllocated"}),
    ),
    (Feature.GPU_MEMORY, "gpu-memory", pod("p", resources={"volcano.sh/gpu-memory": 1})),
    (Feature.GPU_NUMBER, "gpu-number", job("j", resources={"volcano.sh/gpu-number": 1})),
    (Feature.VGPU, "vgpu-number", workload("Job", "b", resources={"volcano.sh/vgpu-number": 1})),
    (Feature.NUMA, "topologyPolicy", job("j", task(cpu=1, spec={"topologyPolicy": "restricted"}))),
    (Feature.NUMA, "numa", pod("p", annotations={"volcano.sh/numa-topology-policy": "restricted"})),
    (Feature.VNPU, "310P-memory", pod("p", resources={"huawei.com/Ascend310P-memory": 1})),
    (Feature.NODE_AFFINITY, "nodeSelector", job("j", nodeSelector={"a": "b"})),
    (Feature.POD_AFFINITY, "Anti", pod("p", affinity={"podAntiAffinity": {REQUIRED: [TERM]}})),
    (
        Feature.PREFERRED_NODES,
        "node",
        pod("p", affinity={"nodeAffinity": {PREFERRED: [{"weight": 1}]}}),
    ),
    (
        Feature.PREFERRED_PODS,
        "podAffinity",
        pod("p", affinity={"podAffinity": {PREFERRED: [{"weight": 1, "podAffinityTerm": TERM}]}}),
    ),
    (Feature.SPREAD, "Spread", pod("p", topologySpreadConstraints=spread("DoNotSchedule"))),
    (
        Feature.PREFERRED_SPREAD,
        "Spread",
        pod("p", topologySpreadConstraints=spread("ScheduleAnyway")),
    ),
    (Feature.REVOCABLE_ZONES, "jdb", job("j", annotations={"volcano.sh/jdb-min-available": "1"})),
    (Feature.HOST_PORTS, "hostPort", pod("p", host_port=80)),
    (Feature.VOLUMES, "volumes", pod("p", volumes=[{"name": "v", "persistentVolumeClaim": {}}])),
    (Feature.TAINTS, "taints", node("n2", taints=["a=b"])),
    (Feature.CORDONS, "unschedulable", node("n2", unschedulable=True)),
    (
        Feature.DISRUPTION_BUDGETS,
        "spec",
        manifest("policy/v1", "PodDisruptionBudget", "b", spec={}),
    ),
]


@pytest.mark.parametrize(("feature", "field", "given"), NEEDS, ids=[row[0].name for row in NEEDS])
def test_a_field_is_named_only_where_it_has_no_effect(feature, field, given):
    assert any(
        field in each and feature.value in each for each in from_simulate([NODE, given], POOR)
    )
    assert from_simulate([NODE, given], WEIGHTED if feature is Feature.WEIGHTS else RICH) == []


def test_every_feature_is_tried_and_can_be_turned_on():
    only_conditions = {Feature.EVICTION, Feature.INHERITED_NODE_GROUPS, Feature.POD_WEBHOOK}
    assert {row[0] for row in NEEDS} | only_conditions == set(Feature)
    assert features_of(parse_config(RICH)) == set(Feature) - {Feature.WEIGHTS, Feature.POD_WEBHOOK}


FLOW = {"flows": [{"name": "a"}, {"name": "a"}]}
IN_VAIN = {
    "'30min' is not a duration": job("j", annotations={COOLDOWN: "30min"}),
    "'soon' is not a duration": pod_group("g", annotations={SLA: "soon"}),
    "'5' is not a duration": pod("p", labels={COOLDOWN: "5"}),
    "'no' is not true or false": pod("p", annotations={"volcano.sh/preemptable": "no"}),
    "belongs on the pod, the pod template": queue("q", annotations={COOLDOWN: "1h"}),
    "belongs on a Job, a PodGroup or": pod("p", annotations={SLA: "1h"}),
    "belongs on the Job or the PodGroup": job(
        "j", pod_annotations={"volcano.sh/jdb-min-available": "1"}
    ),
    "revocable-zone]: has no effect here": workload(
        "Deployment", "d", annotations={"volcano.sh/revocable-zone": "*"}
    ),
    "belongs on the Deployment": pod(
        "p", annotations={"scheduling.volcano.sh/group-min-member": "2"}
    ),
    "it must be an annotation": job("j", labels={SLA: "1h"}),
    f"annotations[{QUEUE}]: has no effect here": workload("Job", "b", annotations={QUEUE: "q"}),
    "labels[volcano.sh/queue-name]: has no": pod("p", labels={"volcano.sh/queue-name": "q"}),
    "spec.priorityClassName: there is no PriorityClass 'hihg'": job("j", priority="hihg"),
    "template.spec.priorityClassName: there is no": workload("Job", "b", priorityClassName="x"),
    "guaranteed 9 nvidia.com/gpu in all, and the nodes have 8": queue(
        "q", guarantee=amounts(gpus=9), deserved=amounts(gpus=9)
    ),
    "needs volcano.sh/vgpu-number beside it": job("j", resources={"volcano.sh/vgpu-memory": 9}),
    "so it selects nothing": hyper_node({"labelMatch": {}}),
    "runs only once": manifest("flow.volcano.sh/v1alpha1", "JobFlow", "f", spec=FLOW),
    "without the webhook on pods": pod("p", annotations={"volcano.sh/resource-group": "gpu"}),
    "needs colocation": job("j", annotations={"volcano.sh/qos-level": "BE"}),
}


@pytest.mark.parametrize("message", IN_VAIN)
def test_what_no_configuration_would_honour(message):
    (warning,) = from_simulate([NODE, IN_VAIN[message]], RICH)
    assert message in warning


def test_check_says_the_same():
    needy = [NODE, *(given for _, _, given in NEEDS)]
    found = from_check(needy, POOR)
    assert [f for f, field, _ in NEEDS if not any(field in x and f.value in x for x in found)] == []
    assert from_check(needy, RICH) == [
        f"spec.weight: has no effect without {Feature.WEIGHTS.value}"
    ]
    found = from_check([NODE, *IN_VAIN.values()], RICH)
    assert [message for message in IN_VAIN if not any(message in each for each in found)] == []


def test_guarantees_add_up_beside_each_other_but_not_within_a_tree():
    def guaranteed(name, **more):
        return queue(name, guarantee=amounts(gpus=5), deserved=amounts(gpus=5), **more)

    assert from_simulate([NODE, guaranteed("a"), guaranteed("b", parent="a")], RICH) == []
    (warning,) = from_simulate([NODE, guaranteed("a"), guaranteed("b")], RICH)
    assert "Queue a and 1 more: spec.guarantee: the queues are guaranteed 10 " in warning


def test_the_default_schedulers_pods_are_not_judged():
    theirs = pod("p", schedulerName="default-scheduler", nodeSelector={"a": "b"})
    assert from_check([NODE, theirs], POOR) == []


def test_manifests_alone_get_notes_for_what_the_cluster_may_have():
    given = [queue("q", parent="default"), job("j", priority="high")]
    assert from_check(given, None) == []
    assert len(from_check(given, None, "notes")) == len(from_check([NODE, *given], None)) == 2


def test_explain_names_a_missing_priority_class_and_nothing_of_other_jobs():
    other = job("other", gpus=8, annotations={COOLDOWN: "1h"})
    result = explained("j", NODE, other, job("j", gpus=8, priority="hihg"))
    (warning,) = result["warnings"]
    assert "there is no PriorityClass 'hihg'" in warning
    assert result["jobs"]["default/j"]["summary"].count("PriorityClass hihg") == 1


def test_explain_names_the_missing_priority_class_of_a_pod_group():
    work = pod_group("g", priority="hihg"), pod("p", group="g", gpus=9)
    limits = explained("g", NODE, work)["jobs"]["default/g"]["limits"]
    assert "its PriorityClass hihg does not exist" in limits


@pytest.mark.parametrize("with_scheduler", ["true", "false"])
def test_the_webhooks_warn_by_the_configuration_in_force(cluster, with_scheduler):
    release = Release(cluster, f"scheduler.enabled={with_scheduler}")
    cluster.configure(DEFAULT_CONFIG)
    cluster.create(NODE, priority_class("high", 9))
    release.start_replica()

    def said(given, *how):
        return cluster.kubectl("apply", "-f", "-", *how, stdin=[given]).stderr

    racked = job("j", priority="high", spec={"networkTopology": HARD})
    assert (
        said(racked)
        == f"Warning: spec.networkTopology: has no effect without {Feature.TOPOLOGY.value}\n"
    )
    assert "no PriorityClass 'hihg'" in said(
        job("j", priority="hihg", spec={"networkTopology": HARD})
    )
    assert "'30min' is not a duration" in said(job("k", annotations={COOLDOWN: "30min"}))
    greedy = queue("q", guarantee=amounts(gpus=64), deserved=amounts(gpus=64))
    assert "and the nodes have 8" in said(greedy)
    assert cluster.get(Queue, "q")

    cluster.configure(RICH)
    fresh = job("l", spec={"networkTopology": HARD})
    eventually(lambda: said(fresh, "--dry-run=server") == "")
