"""Dynamic resource allocation: which devices a claim gets, and why a pod with one waits."""

import subprocess
import sys

import pytest

from lahar.api.devices import ResourceClaim, ResourceSlice
from lahar.api.errors import InputError
from lahar.api.pod import Pod
from lahar.api.scheduling import Queue
from tests.builders import (
    GPU,
    NEVER,
    cluster,
    config,
    gang,
    job,
    node,
    nodes,
    plugin,
    pod,
    simulate,
    task,
    workload,
)
from tests.devices import (
    CLASS,
    DRIVER,
    allocated,
    attribute,
    claim_template,
    device,
    device_class,
    exactly,
    resource_claim,
    resource_slice,
    selectors,
    taint_rule,
    uses,
)

ONE = [device_class(), claim_template("one")]


def held(sim, name):
    """The devices of the claims that are reserved for a pod."""
    claims = (each for each in sim.all(ResourceClaim) if each.is_reserved_for(sim.get(Pod, name)))
    return sorted(result.device for each in claims for result in each.results)


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        (f"{attribute('colour')} == 'red'", 'no such key: "colour"'),
        ("device.driver ==", "does not compile"),
        ("device.driver", "neither true nor false"),
        ("quantity('lots') == quantity('1')", "'lots' is not a quantity"),
        ("lists.range(999).all(a, lists.range(999).all(b, true))", "costs too much"),
        ("true" + " " * 11_000, "longer than 10,240 characters"),
    ],
    ids=["missing", "syntax", "type", "quantity", "cost", "length"],
)
def test_a_selector_that_fails_stops_only_its_job_and_is_its_reason(expression, words):
    bad = [claim_template("bad", exactly(1, expression)), job("bad", **uses("bad"))]
    sim = simulate(node("n1"), resource_slice("n1"), ONE, bad, job("good", **uses("one")))
    assert (sim.running("bad"), sim.running("good")) == (0, 1)
    assert words in sim.reason("bad")


@pytest.mark.parametrize(
    "expression",
    [
        "'nic.io' in device.attributes",
        "'nic.io' in device.attributes && device.attributes['nic.io'].ports > 0",
        "device.attributes.exists(domain, domain == 'nic.io')",
        "has(device.attributes['nic.io'].ports)",
        "'nic.io' in device.attributes || has(device.attributes['other.io'].ports)",
        "device.attributes['nic.io'].?ports.orValue(0) == 2",
    ],
)
def test_a_domain_that_a_device_lacks_is_empty_and_is_not_a_key(expression):
    cards = [device("plain", {"a": 1}), device("linked", {"nic.io/ports": 2})]
    wanted = claim_template("t", exactly("All", expression))
    sim = simulate(node("n1"), resource_slice("n1", cards), ONE, wanted, pod("p", **uses("t")))
    assert held(sim, "p") == ["linked"]


@pytest.mark.parametrize(
    "expression",
    [
        "[N, 1].max() == 2 && [N, 3].min() == 2 && [N, 1].sum() == 3",
        "[2, N].isSorted()",
        "sets.contains([2, 3], [N]) && sets.intersects([N], [2, 3]) && sets.equivalent([N], [2])",
    ],
)
def test_selectors_have_kubernetes_functions_of_lists_and_sets(expression):
    cards = [device("one", {"n": 1}), device("two", {"n": 2})]
    wanted = claim_template("t", exactly("All", expression.replace("N", attribute("n"))))
    sim = simulate(node("n1"), resource_slice("n1", cards), ONE, wanted, pod("p", **uses("t")))
    assert held(sim, "p") == ["two"]


@pytest.mark.parametrize("count", [33, "All"])
def test_a_claim_for_more_devices_than_one_can_have_says_so(count):
    wanted = [claim_template("t", exactly(count)), pod("p", **uses("t"))]
    sim = simulate(node("n1"), resource_slice("n1", 40), ONE, wanted)
    assert "more than 32 devices" in sim.reason("p")


def test_devices_that_differ_only_in_what_a_selector_scans_are_told_apart():
    cards = [device("plain", {"a": 1}), device("rich", {"a": 1, "b": 2})]
    wanted = claim_template("rich", exactly(1, f"size(device.attributes['{DRIVER}']) == 2"))
    sim = simulate(node("n1"), resource_slice("n1", cards), ONE, wanted, pod("p", **uses("rich")))
    assert held(sim, "p") == ["rich"]


def test_a_node_whose_device_makes_a_selector_fail_does_not_keep_the_pod_off_others():
    slices = [resource_slice("n1"), resource_slice("n2", [device("gpu", {"fast": True})])]
    wanted = claim_template("fast", exactly(1, attribute("fast")))
    assert simulate(nodes(2), slices, ONE, wanted, pod("p", **uses("fast"))).node("p") == "n2"


@pytest.mark.parametrize(
    ("late", "words"),
    [
        (device_class(at=50), f"deviceclass {CLASS} does not exist"),
        (claim_template("one", at=50), "resourceclaimtemplate default/one does not exist"),
        (resource_claim("own", at=50), "resourceclaim default/own does not exist"),
        (resource_slice("n1", 2, at=50), f"too few devices of deviceclass/{CLASS}"),
    ],
    ids=["class", "template", "claim", "slice"],
)
def test_a_job_says_what_is_missing_and_starts_when_it_comes(late, words):
    there = [*ONE, resource_claim("own"), resource_slice("n1", 2)]
    others = [each for each in there if each["kind"] != late["kind"]]
    sim = simulate(node("n1"), others, late, job("a", **uses("one", claims=["own"])), until=40)
    assert words in sim.reason("a")
    assert sim.run().started("a") == 50


def test_a_search_that_would_take_too_long_is_given_up_and_named():
    """Thirteen devices must all differ in an attribute that has only twelve values."""
    cards = [device(f"gpu-{n}", {"port": n % 12, "slot": n}) for n in range(120)]
    distinct = [{"distinctAttribute": f"{DRIVER}/{name}"} for name in ("port", "slot")]
    hard = [claim_template("hard", exactly(13), constraints=distinct), pod("p", **uses("hard"))]
    sim = simulate(node("n1"), resource_slice("n1", cards), ONE, hard, pod("q", **uses("one")))
    assert "too many steps" in sim.reason("p")
    assert sim.running("q") == 1


def test_distinct_attribute_compares_values():
    cards = [device(name, {"port": port}) for name, port in (("a", 1), ("b", 1), ("c", 2))]
    apart = claim_template("t", exactly(2), constraints=[{"distinctAttribute": f"{DRIVER}/port"}])
    sim = simulate(node("n1"), resource_slice("n1", cards), ONE, apart, pod("p", **uses("t")))
    assert held(sim, "p") == ["a", "c"]


def test_the_first_choice_on_one_node_beats_the_second_on_a_better_one():
    slices = [resource_slice("n1", 2), resource_slice("n2", [device("big", {"large": True})])]
    either = claim_template("t", [exactly(1, f"has({attribute('large')})"), exactly(2)])
    sizes = [node("n1", cpu=64), node("n2", cpu=8)]
    assert simulate(sizes, slices, ONE, either, pod("p", cpu=4, **uses("t"))).node("p") == "n2"


@pytest.mark.parametrize(("any_count", "large_pods"), [(1, 2), (2, 1)])
def test_a_pod_leaves_the_devices_that_only_suit_others_of_its_gang(any_count, large_pods):
    cards = [device(name, {"large": name != "c"}) for name in "abc"]
    wanted = [
        claim_template("any", exactly(any_count)),
        claim_template("large", exactly(1, attribute("large"))),
    ]
    work = job("j", task("first", **uses("any")), task("second", large_pods, **uses("large")))
    sim = simulate(node("n1"), resource_slice("n1", cards), ONE, wanted, work)
    assert sim.running("j") == 1 + large_pods


def test_all_waits_for_the_whole_pool_while_single_devices_do_not():
    half = resource_slice("n1", [device("a"), device("b")], slices=2)
    rest = resource_slice("n1", [device("c")], slices=2, name="rest", at=50)
    work = [pod("all", **uses("all")), pod("one", run_for=10, **uses("one"))]
    sim = simulate(
        node("n1"), half, rest, ONE, claim_template("all", exactly("All")), work, until=40
    )
    assert "not fully published" in sim.reason("all")
    assert (sim.run().started("one"), sim.started("all")) == (0, 50)
    assert held(sim, "all") == ["a", "b", "c"]


def test_counters_in_a_slice_of_their_own_limit_the_partitions():
    parts = [device(name, draws={"card": {"memory": "30Gi"}}) for name in "abc"]
    counters = resource_slice(
        "n1", [], name="sets", slices=2, counters={"card": {"memory": "80Gi"}}
    )
    work = gang("g", 3, minimum=1, **uses("one"))
    sim = simulate(node("n1"), counters, resource_slice("n1", parts, slices=2), ONE, work)
    assert sim.running("g") == 2


def test_partitions_that_must_share_a_card_skip_one_with_room_for_only_some():
    halves = [device(c + h, {"parent": c}, draws={c: {h: 1}}) for c in "ab" for h in "12"]
    cards = resource_slice("n1", halves, counters={card: {"1": 1, "2": 1} for card in "ab"})
    pair = claim_template("pair", exactly(2), constraints=[{"matchAttribute": f"{DRIVER}/parent"}])
    work = [pod("first", **uses("one")), pod("p", at=1, **uses("pair"))]
    assert held(simulate(node("n1"), cards, ONE, pair, work), "p") == ["b1", "b2"]


def test_a_device_plugin_serves_a_limit_beside_a_claim():
    backing = [device_class(extendedResourceName="nvidia.com/gpu"), claim_template("one")]
    sim = simulate(
        node("n1", gpus=2), resource_slice("n1"), backing, pod("p", gpus=2, **uses("one"))
    )
    assert held(sim, "p") == ["gpu-0"]


def test_admin_access_takes_a_device_in_use_and_keeps_it_from_nobody():
    admin = claim_template("admin", exactly(adminAccess=True))
    work = [pod("a", run_for=10, **uses("one")), pod("watch", at=5, **uses("admin"))]
    sim = simulate(
        node("n1"), resource_slice("n1"), ONE, admin, work, pod("b", at=6, **uses("one"))
    )
    assert (sim.started("watch"), sim.started("b")) == (5, 10)


@pytest.mark.parametrize(
    ("broken", "words"),
    [
        (resource_slice("n1", [device("a"), device("a")]), "listed twice"),
        (resource_slice("n1", [device("a", bindingConditions=["ready"])]), "bindingConditions"),
    ],
    ids=["repeated name", "binding conditions"],
)
def test_devices_that_cannot_be_used_get_an_event_and_others_serve(broken, words):
    sim = simulate(
        nodes(2), broken, resource_slice("n2"), ONE, gang("g", 2, minimum=1, **uses("one"))
    )
    assert sim.nodes("g") == {"n2"}
    assert words in sim.events(f"n1-{DRIVER}")[0].message


def test_a_claim_in_a_file_keeps_its_devices_from_others_and_its_pod_on_its_node():
    slices = [resource_slice("n1", 1), resource_slice("n2", 2)]
    claims = [
        resource_claim("vm", status=allocated("n1", "gpu-0", reserved=True)),
        resource_claim("mine", status=allocated("n2", "gpu-1")),
    ]
    work = [pod("p", **uses(claims=["mine"])), gang("g", 2, minimum=1, **uses("one"))]
    sim = simulate(nodes(2), slices, ONE, claims, work)
    assert (sim.node("p"), held(sim, "p"), sim.running("g")) == ("n2", ["gpu-1"], 1)
    assert sim.delete(ResourceClaim, "vm").run().nodes("g") == {"n1", "n2"}


def test_a_claim_that_nobody_has_reserved_moves_if_its_node_does_not_suit_the_pod():
    slices = [resource_slice(name) for name in ("n1", "n2")]
    claim = resource_claim("mine", status=allocated("n1", "gpu-0"))
    work = pod("p", nodeSelector={"kubernetes.io/hostname": "n2"}, **uses(claims=["mine"]))
    sim = simulate(nodes(2), slices, ONE, claim, work)
    assert (sim.node("p"), sim.started("p")) == ("n2", 1)


def test_a_pod_that_runs_from_the_start_has_a_device_although_its_claim_shows_none():
    work = [pod("old", node="n1", run_for=30, **uses("one")), pod("new", **uses("one"))]
    assert simulate(node("n1"), resource_slice("n1"), ONE, work).started("new") == 30


def test_a_restart_knows_who_has_which_device():
    sim = cluster(node("n1"), resource_slice("n1", 2), ONE)
    sim.start(pod("a", run_for=50, **uses("one")), pod("b", **uses("one")))
    first = held(sim, "a")
    sim.restart_scheduler().submit(pod("c", **uses("one"))).run()
    assert (sim.started("c"), held(sim, "c")) == (50, first)


def test_a_running_pod_keeps_its_device_when_the_driver_publishes_anew():
    sim = cluster(node("n1"), resource_slice("n1", 1), ONE).start(pod("a", **uses("one")))
    sim.delete(ResourceSlice, f"n1-{DRIVER}").run_for(5)
    sim.submit(resource_slice("n1", 2, generation=2), gang("g", 2, minimum=1, **uses("one"))).run()
    assert (held(sim, "a"), held(sim, "g-0"), sim.running("g")) == (["gpu-0"], ["gpu-1"], 1)


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("asks", [uses("one"), {"gpus": 1}], ids=["claim", "extended"])
def test_a_device_withdrawn_from_under_a_pod_leaves_the_others_free(asks, restart):
    backing = [device_class(extendedResourceName=GPU), claim_template("one")]
    sim = cluster(node("n1"), resource_slice("n1", 2), backing).start(pod("a", **asks))
    charged = sim.run_for(60).get(Queue, "default").status.allocated
    sim.start(resource_slice("n1", [device("gpu-1")], generation=2))
    if restart:
        sim.restart_scheduler()
    assert sim.run_for(60).get(Queue, "default").status.allocated == charged
    sim.submit(gang("g", 2, minimum=1, **asks)).run()
    assert (held(sim, "a"), held(sim, "g-0"), sim.running("g")) == (["gpu-0"], ["gpu-1"], 1)


def test_a_device_that_has_left_its_class_leaves_the_others_free():
    cards = resource_slice("n1", [device("a", {"ok": False}), device("b", {"ok": True})])
    work = [pod("old", **uses("one")), pod("new", at=10, **uses("one"))]
    sim = simulate(node("n1"), cards, ONE, device_class(CLASS, attribute("ok"), at=5), work)
    assert (held(sim, "old"), held(sim, "new")) == (["a"], ["b"])


def test_no_pod_joins_a_shared_claim_from_whose_device_it_would_be_evicted():
    slices = [resource_slice("n1"), resource_slice("n2", at=5)]
    work = workload("Deployment", "d", spec={"replicas": 2}, **uses(claims=["card"]))
    broken = taint_rule("t", "NoExecute", pool="n1", at=10)
    sim = simulate(nodes(2), slices, ONE, resource_claim("card"), work, broken)
    assert [(run.node, run.start) for run in sim.runs()] == [("n1", 0)] * 2 + [("n2", 40)] * 2


def test_a_pod_says_that_its_claims_device_is_tainted_and_starts_when_it_is_not():
    claim = resource_claim("card", status=allocated("n1", "gpu-0", reserved=True))
    broken = taint_rule("t", "NoExecute", pool="n1", delete_at=50)
    work = pod("p", **uses(claims=["card"]))
    sim = simulate(node("n1"), resource_slice("n1"), ONE, claim, broken, work, until=40)
    assert "default/card has the noexecute taint broken" in sim.reason("p")
    assert sim.run().started("p") == 50


def test_a_taint_rule_for_a_class_evicts_once_the_class_exists():
    rule = taint_rule("t", "NoExecute", deviceClassName="old")
    late = device_class("old", "true", at=20)
    sim = simulate(node("n1"), resource_slice("n1"), ONE, rule, late, pod("p", **uses("one")))
    assert (sim.running("p", at=19), sim.running("p")) == (1, 0)


def test_a_pod_is_judged_by_its_claim_once_its_template_is_gone():
    work = [pod("a", run_for=50, **uses("one")), pod("b", **uses("one"))]
    template = claim_template("one", delete_at=10)
    sim = simulate(node("n1"), resource_slice("n1"), device_class(), template, work)
    assert sim.started("b") == 50


def test_a_no_execute_taint_moves_a_job_to_other_devices_unless_it_is_tolerated():
    slices = [resource_slice("n1", 2), resource_slice("n2", 1, at=5)]
    tolerant = claim_template("any", exactly(tolerations=[{"operator": "Exists"}]))
    work = [job("a", **uses("one")), job("b", **uses("any"))]
    sim = simulate(
        nodes(2), slices, ONE, tolerant, work, taint_rule("t", "NoExecute", pool="n1", at=10)
    )
    assert ([run.node for run in sim.runs("a")], sim.attempts("b")) == (["n1", "n2"], 1)


def test_a_class_that_gains_an_extended_resource_serves_pods_that_wait_for_it():
    later = device_class(extendedResourceName="nvidia.com/gpu", at=20)
    sim = simulate(node("n1"), resource_slice("n1", 2), device_class(), later, job("a", gpus=2))
    assert (sim.started("a"), held(sim, "a-w-0")) == (20, ["gpu-0", "gpu-1"])


def test_every_class_backs_an_extended_resource_of_its_own_name():
    asking = job("a", resources={f"deviceclass.resource.kubernetes.io/{CLASS}": 1})
    assert held(simulate(node("n1"), resource_slice("n1"), ONE, asking), "a-w-0") == ["gpu-0"]


def test_a_class_that_is_edited_changes_which_devices_are_in_it():
    cards = resource_slice("n1", [device("a", {"ok": False}), device("b", {"ok": True})])
    edited = device_class(CLASS, attribute("ok"), at=5)
    work = gang("g", 2, minimum=1, at=10, **uses("one"))
    sim = simulate(node("n1"), cards, ONE, edited, work)
    assert (sim.running("g"), held(sim, "g-0")) == (1, ["b"])


def test_the_switch_keeps_pods_with_claims_waiting_and_says_so():
    off = plugin("predicates", {"predicate.DynamicResourceAllocationEnable": False})
    work = [pod("p", **uses("one")), pod("plain", gpus=1)]
    backing = device_class(extendedResourceName="nvidia.com/gpu")
    objects = (node("n1", gpus=1), resource_slice("n1"), ONE, backing, work)
    sim = simulate(*objects, config=config("allocate", ["gang", off]))
    assert (sim.started("p"), sim.started("plain")) == (NEVER, 0)
    assert "dynamicresourceallocationenable is false" in sim.reason("p")


@pytest.mark.parametrize(
    ("request_", "words"),
    [
        (exactly(0), "count must be at least 1"),
        (exactly(allocationMode="Some"), "allocationMode 'Some'"),
        (exactly(memory="much"), "'much' is not a quantity"),
        ({"deviceClass": CLASS}, "did you mean deviceClassName"),
    ],
)
def test_a_file_with_a_malformed_request_is_refused_with_the_cause(request_, words):
    with pytest.raises(InputError, match=words):
        cluster(claim_template("t", request_))


def test_a_class_whose_selector_fails_is_named_in_the_reason():
    bad = device_class() | {"spec": {"selectors": selectors(attribute("nope"))}}
    sim = simulate(
        node("n1"), resource_slice("n1"), bad, claim_template("one"), job("a", **uses("one"))
    )
    assert f"in deviceclass {CLASS}, the selector" in sim.reason("a")


def test_a_cluster_without_devices_does_not_load_cel():
    program = (
        "import sys; from tests.builders import *; "
        "assert simulate(node('n', gpus=1), job('a', gpus=1)).running('a'); "
        "sys.exit('cel_expr_python' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
