"""Each filter's verdict: fits, busy (pods leaving could cure it) or never."""

import pytest

from lahar.api.pod import Pod
from lahar.sim.explain.verdicts import judge_pods
from lahar.sim.simulation import initial_state
from tests.builders import cluster, inputs_of, manifest, node, pod, simulate
from tests.storage import HOST, ZONE, bound, csi_node, mounts

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
WEB = {"matchLabels": {"app": "web"}}
NODES = [
    node("n1", cpu=8, labels={ZONE: "a", "cores": "8"}),
    node("n2", cpu=8, labels={ZONE: "a", "cores": "16"}),
    node("n3", cpu=8, labels={ZONE: "b", "cores": "many"}),
    node("n4", cpu=4),
]
WEB_ON_N1 = pod("web", node="n1", cpu=3, labels={"app": "web", "version": "1"}, host_port=80)


def verdicts(*objects):
    """Of pod `p`, by the first letter for each node in turn."""
    judged = judge_pods(*initial_state(inputs_of(*objects))[:3])["default/p"]
    return "".join(each.verdict[0] for each in judged.values())


def init(cpu, **fields):
    return {"name": f"i{cpu}", "image": "i", "resources": {"requests": {"cpu": cpu}}, **fields}


def wants(operator, *values):
    term = {"matchExpressions": [{"key": "cores", "operator": operator, "values": [*values]}]}
    return {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}}


def beside(side="podAffinity", selector=WEB, **term):
    terms = [{"topologyKey": ZONE, "labelSelector": selector} | term]
    return {"affinity": {side: {REQUIRED: terms}}}


def spread(**rule):
    rule = {"topologyKey": ZONE, "maxSkew": 1, "labelSelector": WEB} | rule
    rules = [rule | {"whenUnsatisfiable": "DoNotSchedule"}]
    return {"labels": {"app": "web", "version": "2"}, "topologySpreadConstraints": rules}


SIDECAR = init(2, restartPolicy="Always")
NEW = {"app": "new"}
CASES = {
    "room that is in use, and room that is not there": ({"cpu": 6}, "bffn"),
    "an init container runs alone": ({"cpu": 4, "initContainers": [init(4)]}, "ffff"),
    "a sidecar runs beside the containers": ({"cpu": 4, "initContainers": [SIDECAR]}, "bffn"),
    "and beside later init containers": ({"initContainers": [SIDECAR, init(4)]}, "bffn"),
    "but not earlier ones": ({"initContainers": [init(4), SIDECAR]}, "ffff"),
    "NotIn takes a node without the label": (wants("NotIn", "8"), "nfff"),
    "Gt compares numbers only": (wants("Gt", "8"), "nfnn"),
    "Lt": (wants("Lt", "16"), "fnnn"),
    "DoesNotExist": (wants("DoesNotExist"), "nnnf"),
    "a host port": ({"host_port": 80}, "bfff"),
    "no eviction brings a pod to sit beside": (beside(), "ffnn"),
    "anti-affinity spares nodes with no domain": (beside("podAntiAffinity"), "bbff"),
    "affinity looks in the namespaces named": (beside(namespaces=["other"]), "nnnn"),
    "an empty namespace selector takes all": (beside(namespaceSelector={}), "ffnn"),
    "the first of its kind": (beside(selector={"matchLabels": NEW}) | {"labels": NEW}, "fffn"),
    "skew is curable, and a missing label is not": (spread(), "bbfn"),
    "matchLabelKeys counts one version": (spread(matchLabelKeys=["version"]), "fffn"),
    "domains out of reach do not count": (spread() | {"nodeSelector": {ZONE: "a"}}, "ffnn"),
    "unless the policy ignores affinity": (
        spread(nodeAffinityPolicy="Ignore") | {"nodeSelector": {ZONE: "a"}},
        "bbnn",
    ),
    "or there are too few": (spread(minDomains=2) | {"nodeSelector": {ZONE: "a"}}, "bbnn"),
}


@pytest.mark.parametrize(("asked", "expected"), CASES.values(), ids=CASES)
def test_what_a_pod_asks(asked, expected):
    assert verdicts(NODES, WEB_ON_N1, pod("p", **asked)) == expected


@pytest.mark.parametrize(
    ("tolerations", "expected"),
    [
        ([], "nnfb"),
        ([{"key": "gpu", "value": "other"}], "nnfb"),
        ([{"key": "gpu", "operator": "Exists"}], "nffb"),
        ([{"operator": "Exists"}], "fffb"),
    ],
)
def test_what_a_node_refuses(tolerations, expected):
    refusing = [node("n1", unschedulable=True), node("n2", taints=["gpu=yes:NoExecute"])]
    refusing += [node("n3", taints=["soft:PreferNoSchedule"]), node("n4", pods=1)]
    assert verdicts(refusing, pod("old", node="n4"), pod("p", tolerations=tolerations)) == expected


def test_overhead_counts():
    heavy = manifest("node.k8s.io/v1", "RuntimeClass", "vm", overhead={"podFixed": {"cpu": 2}})
    assert verdicts(NODES, WEB_ON_N1, heavy, pod("p", cpu=4, runtimeClassName="vm")) == "bffn"


def test_anti_affinity_is_symmetric():
    shy = pod("shy", node="n1", **beside("podAntiAffinity", topologyKey=HOST))
    assert verdicts(NODES, shy, pod("p", labels={"app": "web"})) == "bfff"


def test_an_attach_limit_is_final_only_if_the_pod_alone_exceeds_it():
    limits = [csi_node("n1", limit=2), csi_node("n2", limit=2), csi_node("n3", limit=1)]
    users = [pod("old", node="n1", volumes=mounts("x")), pod("p", volumes=mounts("y", "z"))]
    assert verdicts(NODES, limits, [bound(name) for name in "xyz"], users) == "bfnf"


@pytest.mark.parametrize(
    ("operator", "value", "runs"),
    [("Gt", "899", 1), ("Gt", "900", 0), ("Lt", "1000", 1), ("Lt", "90", 0)],
)
def test_a_toleration_may_compare_integers(operator, value, runs):
    tolerations = [{"key": "sla", "operator": operator, "value": value}]
    sim = simulate(node("n1", taints=["sla=900"]), pod("p", cpu=1, tolerations=tolerations))
    assert sim.running("p") == runs


def test_a_container_being_resized_counts_at_what_is_allocated_to_it():
    sim = cluster(node("n1", cpu=8), pod("resized", cpu=1)).run(5)
    given = {"name": "main", "allocatedResources": {"cpu": "6"}}
    sim.patch(Pod, "resized", {"status": {"containerStatuses": [given]}})
    assert sim.start(pod("p", cpu=4)).running("p") == 0
