"""Devices under preemption, holds, reservations and queues' limits, and in the figures."""

import pytest

from lahar.api.scheduling import Queue
from tests.builders import (
    NEVER,
    cluster,
    config,
    gang,
    job,
    node,
    nodes,
    plugin,
    pod,
    queue,
    reservation,
    simulate,
)
from tests.devices import (
    DEVICES,
    allocated,
    attribute,
    claim_template,
    device,
    device_class,
    exactly,
    resource_claim,
    resource_slice,
    uses,
)
from tests.pages.asking import ask

ONE = [device_class(), claim_template("one")]
PREEMPT = config("enqueue, allocate, preempt", "priority conformance", "predicates")
CAPACITY = config(
    "enqueue, allocate, reclaim",
    [plugin("gang", enableReclaimable=False), "capacity", "predicates"],
)


def test_a_shared_claim_comes_free_only_if_all_its_pods_are_evicted():
    sharing = [pod(name, priority=1, **uses(claims=["card"])) for name in "ab"]
    objects = (node("n1"), resource_slice("n1"), ONE, resource_claim("card"), sharing)
    sim = simulate(*objects, pod("urgent", priority=9, at=10, **uses("one")), config=PREEMPT)
    assert (sim.evicted(), sim.started("urgent")) == (["a", "b"], 40)


def test_nobody_is_evicted_for_a_claim_that_a_protected_pod_shares():
    sharing = [
        pod("a", priority=1, **uses(claims=["card"])),
        pod("b", priority=99, **uses(claims=["card"])),
    ]
    objects = (node("n1"), resource_slice("n1"), ONE, resource_claim("card"), sharing)
    sim = simulate(*objects, pod("urgent", priority=9, at=10, **uses("one")), config=PREEMPT)
    assert (sim.evicted(), sim.started("urgent")) == ([], NEVER)


def test_the_pods_on_overlapping_partitions_are_evicted_and_no_others():
    halves = {"left": {"a": 1}, "right": {"b": 1}, "whole": {"a": 1, "b": 1}}
    parts = [device(name, {"whole": len(c) > 1}, draws={"card": c}) for name, c in halves.items()]
    card = resource_slice(
        "n1", [*parts, device("other", {"whole": False})], counters={"card": halves["whole"]}
    )
    half, whole = (
        claim_template(n, exactly(1, f"{no}{attribute('whole')}"))
        for n, no in (("half", "!"), ("whole", ""))
    )
    work = [pod(f"p{n}", priority=1, at=n, **uses("half")) for n in range(3)]
    urgent = pod("urgent", priority=9, at=10, **uses("whole"))
    sim = simulate(node("n1"), card, ONE, half, whole, work, urgent, config=PREEMPT)
    assert (sim.evicted(), sim.started("urgent")) == (["p0", "p1"], 40)


def test_a_pod_on_another_node_is_evicted_for_a_device_that_both_reach():
    link = resource_slice(None, 1, pool="fabric", allNodes=True)
    low, high = (
        pod(name, priority=n, at=n, nodeSelector={"kubernetes.io/hostname": host}, **uses("one"))
        for name, n, host in (("low", 1, "n1"), ("high", 9, "n2"))
    )
    sim = simulate(nodes(2), link, ONE, low, high, config=PREEMPT)
    assert (sim.evicted(), sim.started("high")) == (["low"], 39)


@pytest.mark.parametrize("holds", [True, False])
def test_a_hold_keeps_devices_for_a_large_job(holds):
    small = [job(f"s{n}", at=20 * n, run_for=50, limit=50, **uses("one")) for n in range(20)]
    patience = {"volcano.sh/sla-waiting-time": "1s"}
    large = job("large", at=25, run_for=10, annotations=patience, **uses("four"))
    objects = (node("n1"), resource_slice("n1", 4), ONE, claim_template("four", exactly(4)))
    sim = simulate(*objects, small, large, config=config(allocate={"holds": holds}))
    assert (sim.started("large") < 150) == holds


def test_a_waiting_job_gets_an_estimate_from_when_devices_come_free():
    work = [job("a", limit="1h", **uses("one")), job("b", at=1, **uses("one"))]
    sim = simulate(node("n1"), resource_slice("n1"), ONE, work, until=2)
    assert "01:00" in sim.reason("b")


def test_a_reservation_takes_as_many_nodes_as_have_its_devices():
    slices = [resource_slice(each, 2) for each in ("n1", "n2", "n3")]
    kept = reservation("r", start=0, duration="100s", resources={DEVICES: "3"})
    sim = simulate(nodes(3), slices, ONE, kept, gang("g", 6, minimum=1, at=1, **uses("one")))
    assert (sim.running("g", at=50), sim.running("g", at=101)) == (2, 6)


def test_a_queue_is_charged_the_class_that_was_chosen_and_stays_within_its_capability():
    spare = "spare.example.com"
    slices = [resource_slice("n1", 4), resource_slice("n1", 4, driver=spare)]
    either = claim_template("either", [exactly(2), exactly(of=spare)])
    team = queue("team", capability={DEVICES: "3", f"deviceclass/{spare}": "1"})
    work = gang("g", 4, minimum=1, queue="team", **uses("either"))
    sim = simulate(
        node("n1"), slices, ONE, device_class(spare), either, team, work, config=CAPACITY
    )
    used = sim.get(Queue, "team").status.allocated
    assert (sim.running("g"), used[DEVICES], used[f"deviceclass/{spare}"]) == (2, "2", "1")
    assert "queue team over its capability" in sim.reason("g")


def test_a_shared_claim_counts_once_for_as_long_as_any_pod_has_it():
    sharing = [
        pod(n, queue="team", run_for=t, **uses(claims=["card"])) for n, t in (("a", 10), ("b", 50))
    ]
    objects = (node("n1"), resource_slice("n1", 4), ONE, resource_claim("card"), sharing)
    team, other = (
        queue("team", capability={DEVICES: "1"}),
        pod("c", queue="team", at=5, **uses("one")),
    )
    sim = simulate(*objects, team, other, config=CAPACITY)
    assert [sim.started(each) for each in "abc"] == [0, 0, 50]


def test_a_queue_limits_the_capacity_that_its_shares_request():
    shared = resource_slice("n1", [device("gpu", memory="80Gi", policy={})])
    team = queue("team", capability={f"memory.{DEVICES}": "25Gi"})
    work = [
        claim_template("part", exactly(memory="10Gi")),
        job("a", pods=4, minimum=1, queue="team", **uses("part")),
    ]
    assert simulate(node("n1"), shared, ONE, team, work, config=CAPACITY).running("a") == 2


def test_a_guarantee_keeps_devices_from_other_queues():
    queues = [queue("a"), queue("b", guarantee={DEVICES: "3"}, deserved={DEVICES: "3"})]
    work = job("a", pods=4, minimum=1, queue="a", **uses("one"))
    assert (
        simulate(node("n1"), resource_slice("n1", 4), ONE, queues, work, config=CAPACITY).running(
            "a"
        )
        == 1
    )


def test_a_claim_for_all_devices_keeps_to_nodes_that_leave_a_guarantee_its_due():
    queues = [queue("a"), queue("b", guarantee={DEVICES: "3"}, deserved={DEVICES: "3"})]
    slices = [resource_slice("n1", 4), resource_slice("n2", 2)]
    work = [
        claim_template("all", exactly("All")),
        gang("a", 2, minimum=1, queue="a", **uses("all")),
        job("b", pods=3, queue="b", at=10, **uses("one")),
    ]
    sim = simulate(nodes(2), slices, ONE, queues, work, config=CAPACITY, until=5)
    assert "guaranteed to queue b" in sim.reason("a")
    assert (sim.run().nodes("a"), sim.started("b"), sim.evicted()) == ({"n2"}, 10, [])


def test_a_claim_that_is_allocated_already_waits_for_room_in_its_pods_queue():
    claim = resource_claim("card", status=allocated("n1", "gpu-1", reserved=True))
    work = [
        pod("a", queue="team", run_for=50, **uses("one")),
        pod("b", queue="team", at=5, **uses(claims=["card"])),
    ]
    team = queue("team", capability={DEVICES: "1"})
    sim = simulate(node("n1"), resource_slice("n1", 2), ONE, claim, team, work, config=CAPACITY)
    assert sim.started("b") == 50


def test_a_pod_with_a_claim_of_its_own_reclaims_what_its_queue_deserves():
    queues = [queue(name, deserved={DEVICES: "1"}) for name in ("red", "blue")]
    sim = cluster(node("n1"), resource_slice("n1", 2), ONE, queues, config=CAPACITY)
    sim.start(job("borrower", pods=2, minimum=1, queue="red", **uses("one")))
    sim.submit(resource_claim("own"), pod("owner", queue="blue", **uses(claims=["own"]))).run()
    assert (sim.running("borrower"), sim.running("owner")) == (1, 1)


def test_gpus_behind_claims_are_in_the_summary_and_on_the_page():
    backing = device_class(extendedResourceName="nvidia.com/gpu")
    work = [job("a", pods=2, run_for="1h", **uses("one")), job("b", gpus=1, run_for="1h")]
    sim = simulate(
        node("n1"), resource_slice("n1", 4), claim_template("one"), backing, work, until=9
    )
    total = ask(sim).nodes.total
    assert (total.used, total.size) == (3, 4)
    summary = sim.run().report.summary
    assert (sim.job("a").gpus, summary.gpu_hours) == (2, 3)
    assert summary.utilisation[DEVICES] == 0.75


def test_a_jobs_size_counts_a_shared_claim_once():
    devices = [
        device_class(),
        resource_slice("n1", 8),
        resource_claim("both"),
        claim_template("own"),
    ]
    work = job("a", pods=3, cpu=1, **uses("own", claims=["both"]))
    assert cluster(node("n1"), devices, work).run(10).job("a").gpus == 4
