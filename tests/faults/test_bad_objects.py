"""A malformed object that got past admission harms only itself, and is told what is wrong."""

import pytest

from lahar.api.kinds import decode
from lahar.sim.apiserver.defaults import node_defaults
from tests.builders import (
    cluster,
    config,
    job,
    manifest,
    node,
    plugin,
    pod,
    pod_group,
    queue,
    task,
    workload,
)
from tests.scheduler.properties.worlds import CARD_MEMORY, CARDS, HOST, REQUIRED, SHARING

HUGE = 2**63 - 1
NONSENSE = {"matchExpressions": [{"key": "app", "operator": "Resembles"}]}
EVERYTHING = config(
    "enqueue, allocate, preempt, reclaim, backfill",
    ["priority", plugin("gang", enablePreemptable=False), "conformance", "pdb", "cdp", "sla"],
    ["overcommit", "drf", "predicates", SHARING, "proportion", "nodeorder", "binpack"],
    [plugin("network-topology-aware")],
)


def member(**options):
    return [pod_group("group"), pod("bad", group="group", **{"cpu": 1} | options)]


def group(minimum=1, **options):
    labelled = {"group": "bad", "cpu": 1, "labels": {"part": "0"}}
    return [pod_group("bad", minimum, **options), pod("member", **labelled)]


def in_queue(**spec):
    return [queue("bad", **spec), pod_group("group", queue="bad"), pod("p", group="group", cpu=1)]


def spread(**fields):
    rule = {"topologyKey": HOST, "whenUnsatisfiable": "DoNotSchedule", "maxSkew": 1}
    return member(topologySpreadConstraints=[rule | {"labelSelector": {}} | fields])


def subgroups(**fields):
    policy = {"name": "p", "matchLabelKeys": ["part"], "minSubGroups": 1}
    return group(subGroupPolicy=[policy | fields])


def hypernode(tier=1, pattern="n1"):
    members = [{"type": "Node", "selector": {"regexMatch": {"pattern": pattern}}}]
    spec = {"tier": tier, "members": members}
    return [manifest("topology.volcano.sh/v1alpha1", "HyperNode", "bad", spec=spec)]


def cron(schedule="* * * * *", **fields):
    spec = {"schedule": schedule, "jobTemplate": {"spec": job("x", run_for=1)["spec"]}} | fields
    return [manifest("batch.volcano.sh/v1alpha1", "CronJob", "bad", spec=spec)]


def budget(**spec):
    return [manifest("policy/v1", "PodDisruptionBudget", "bad", spec=spec)]


def carded(**options):
    return [node("bad", **{"resources": {CARDS: 2, CARD_MEMORY: 20}} | options)]


MALFORMED = {
    "a pod's quantity": member(cpu="lots"),
    "a pod's negative quantity": member(cpu=-1),
    "a pod's huge quantity": member(memory="9e99"),
    "a pod's time limit": member(limit="soon"),
    "a pod's task priority": member(annotations={"volcano.sh/task-priority": "high"}),
    "a pod's cooldown time": member(annotations={"volcano.sh/cooldown-time": "a while"}),
    "a pod's negative deadline": member(activeDeadlineSeconds=-5),
    "a pod's node selector": member(
        affinity={"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [NONSENSE]}}}
    ),
    "a pod's label selector": member(
        affinity={"podAntiAffinity": {REQUIRED: [{"labelSelector": NONSENSE, "topologyKey": HOST}]}}
    ),
    "a pod's negative maxSkew": spread(maxSkew=-1),
    "a running pod's card": member(
        node="n1", resources={CARD_MEMORY: 1}, annotations={"volcano.sh/gpu-index": "first"}
    ),
    "a lone pod's quantity": [pod("bad", cpu="lots")],
    "a group's quantity": group(minResources={"cpu": "lots"}),
    "a group's huge quantity": group(minResources={"cpu": "9e99"}),
    "a group's waiting time": group(annotations={"sla-waiting-time": "-1"}),
    "a group's negative minMember": group(-1),
    "a group's huge minMember": group(HUGE),
    "a group's negative task minimum": group(minTaskMember={"w": -1}),
    "a group's negative tier": group(networkTopology={"highestTierAllowed": -1}),
    "a subgroup's selector": subgroups(labelSelector=NONSENSE),
    "a negative subGroupSize": subgroups(subGroupSize=-1),
    "a huge subGroupSize": subgroups(subGroupSize=HUGE),
    "a huge minSubGroups": subgroups(minSubGroups=HUGE),
    "a queue's quantity": in_queue(capability={"cpu": "lots"}),
    "a queue's negative weight": in_queue(weight=-1),
    "a node's quantity": [node("bad", cpu="lots")],
    "a node's huge card count": carded(resources={CARDS: HUGE}),
    "a node's card annotation": carded(annotations={"volcano.sh/node-vgpu-register": "a,b"}),
    "a HyperNode's regex": hypernode(pattern="(n"),
    "a HyperNode's negative tier": hypernode(tier=-1),
    "a budget's selector": budget(selector=NONSENSE, minAvailable=1),
    "a Job's quantity": [job("bad", cpu="lots")],
    "a Job's huge replica count": [job("bad", pods=HUGE, cpu=1)],
    "a Job's negative replica count": [job("bad", pods=-1, cpu=1)],
    "a Job's negative minAvailable": [job("bad", task(cpu=1), minimum=-1)],
    "a Job's huge minAvailable": [job("bad", task(cpu=1), minimum=HUGE)],
    "a Job's running estimate": [job("bad", cpu=1, spec={"runningEstimate": "soon"})],
    "a Job's policy timeout": [
        job("bad", policies=[{"event": "PodPending", "action": "AbortJob", "timeout": "soon"}])
    ],
    "a CronJob's schedule": cron("often"),
    "a CronJob's time zone": cron(timeZone="../Nowhere"),
    "an owner's gang size": [
        workload(
            "ReplicaSet", "bad", annotations={"scheduling.volcano.sh/group-min-member": "many"}
        )
    ],
}
EXTREME = {
    "a huge weight": in_queue(weight=HUGE),
    "a zero weight": in_queue(weight=0),
    "a huge capability": in_queue(capability={"cpu": "9e99"}),
    "a huge tier": hypernode(tier=HUGE),
    "a huge tier allowed": group(networkTopology={"highestTierAllowed": HUGE}),
    "a regex that would backtrack": [node("a" * 62 + "b"), *hypernode(pattern="^(a+)+$")],
    "a huge node": [node("bad", cpu="9e99", memory="9e99", pods=HUGE)],
    "a huge maxSkew": spread(maxSkew=HUGE),
    "a huge minDomains": spread(minDomains=HUGE),
    "a huge deadline": member(activeDeadlineSeconds=HUGE),
    "a huge grace period": member(terminationGracePeriodSeconds=2**31),
    "a huge task priority": member(annotations={"volcano.sh/task-priority": "9" * 400}),
    "a huge time to live": [job("bad", run_for=1, spec={"ttlSecondsAfterFinished": HUGE})],
    "a huge starting deadline": cron(startingDeadlineSeconds=HUGE),
}


def beside_good_jobs(objects):
    """The good jobs need all of the one node's GPUs, so the second evicts the first."""
    sim = cluster(node("n1", gpus=4, resources={CARDS: 2, CARD_MEMORY: 20}), config=EVERYTHING)
    sim.run(1)
    for each in objects:
        kind = type(decode(each))
        if kind.resource.namespaced:
            each = each | {"metadata": {"namespace": "default"} | each["metadata"]}
        if each["kind"] == "Pod":
            each = each | {"status": {"phase": "Pending"}}
        sim.simulation.store.add(kind, node_defaults(each) if each["kind"] == "Node" else each)
    good = {"pods": 2, "cpu": 1, "gpus": 2, "terminationGracePeriodSeconds": 0, "run_for": 20}
    sim.submit(job("low", at=2, priority=1, **good), job("high", at=5, priority=2, **good))
    sim.run(100)
    return sim, [
        (life.entry.obj.status.state.phase, life.end - sim.simulation.clock.start)
        for life in sim.simulation.history.lives.values()
        if life.entry.obj.key in ("default/low", "default/high") and life.end
    ]


@pytest.mark.parametrize("objects", MALFORMED.values(), ids=MALFORMED)
def test_a_malformed_object_gets_an_event_and_delays_nobody(objects):
    sim, ends = beside_good_jobs(objects)
    assert ends == [("Completed", 45), ("Completed", 25)]
    warned = [event for event in sim.events() if event.type == "Warning"]
    assert [event for event in warned if event.target.name.startswith("bad")], warned


@pytest.mark.parametrize("objects", EXTREME.values(), ids=EXTREME)
def test_an_extreme_value_delays_nobody(objects):
    assert beside_good_jobs(objects)[1] == [("Completed", 45), ("Completed", 25)]
