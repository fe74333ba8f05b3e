"""Where volumes let a pod go, and how a gang waits for them."""

import cProfile
import random

import pytest

from lahar.api.core import Node
from lahar.api.pod import Pod
from lahar.api.scheduling import PodGroup
from lahar.api.selectors import matches
from lahar.api.storage import SELECTED_NODE, PersistentVolume, PersistentVolumeClaim
from lahar.api.writes import Failure, Patch, Refusal
from lahar.scheduler.engine import Scheduler
from lahar.scheduler.framework.config import parse_config
from lahar.sim.apiserver.link import Link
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
    pod_group,
    simulate,
)
from tests.storage import (
    HOST,
    ZONE,
    bound,
    capacity,
    capacity_driver,
    claim,
    csi_node,
    ephemeral,
    mounts,
    storage_class,
    volume,
)

PREEMPT = config(
    "enqueue, allocate, preempt",
    ["priority", plugin("gang", enablePreemptable=False), "predicates"],
)
ZONED = [node(f"{z}{n}", gpus=8, labels={ZONE: z}) for z in "ab" for n in (1, 2)]
LOCAL = storage_class("local", provisioner=None)
SLOW = storage_class("slow", takes="60s")


def local(name, host, size="10Gi", **options):
    return volume(name, "local", size, near=(HOST, host), **options)


def members(name, claims, **options):
    """A gang with one pod for each claim."""
    return pod_group(name, len(claims), priority=options.get("priority")), [
        pod(f"{name}-{index}", group=name, volumes=mounts(each), **{"gpus": 8} | options)
        for index, each in enumerate(claims)
    ]


def volume_of(sim, name):
    return sim.get(PersistentVolumeClaim, name).spec.volume_name


@pytest.mark.parametrize(
    "where",
    [
        pytest.param({"near": (ZONE, "b")}, id="node affinity"),
        pytest.param({"labels": {ZONE: "b__c"}}, id="zone label"),
        pytest.param({"labels": {"failure-domain.beta.kubernetes.io/zone": "b"}}, id="old label"),
    ],
)
def test_a_bound_volume_keeps_its_pods_within_reach(where):
    sim = simulate(ZONED, bound("data", **where), job("a", pods=2, gpus=8, volumes=mounts("data")))
    assert sim.nodes("a") == {"b1", "b2"}


@pytest.mark.parametrize(
    ("before", "cure", "reason"),
    [
        ([], bound("data"), "claim default/data does not exist"),
        (claim("data"), volume("late"), "claim default/data is not bound"),
        (claim("data", "fast"), storage_class("fast"), "no storageclass fast"),
        ([LOCAL, claim("data", "local")], local("disk", "n1"), "no available volume"),
    ],
)
def test_a_pod_waits_for_its_claim_with_the_reason(before, cure, reason):
    sim = simulate(nodes(1), before, job("a", cpu=1, volumes=mounts("data")), until=50)
    assert reason in sim.reason("a")
    assert sim.submit(cure).run().started("a") == 50


def test_a_claim_gets_the_smallest_volume_that_suits_it():
    sim = simulate(
        nodes(1),
        LOCAL,
        [local("tiny", "n1", "1Gi"), local("huge", "n1", "1Ti"), local("right", "n1", "20Gi")],
        [local("block", "n1", volumeMode="Block"), local("away", "n9")],
        local("shared", "n1", mode="ReadOnlyMany"),
        claim("data", "local"),
        pod("p", cpu=1, volumes=mounts("data")),
    )
    assert (sim.running("p"), volume_of(sim, "data")) == (1, "right")


def test_no_volume_is_given_to_two_claims():
    sim = simulate(
        nodes(2, gpus=64),
        [LOCAL, local("one", "n1"), local("two", "n2"), local("three", "n2")],
        [claim(name, "local") for name in "abcdefg"],
        members("large", "abcd"),
        pod("twice", cpu=1, volumes=mounts("e", "f"), at=1),
        pod("once", cpu=1, volumes=mounts("g"), at=1),
    )
    assert (sim.running("large"), sim.node("twice"), sim.node("once")) == (0, "n2", "n1")
    assert [volume_of(sim, name) for name in "abcdg"] == ["", "", "", "", "one"]
    assert {volume_of(sim, "e"), volume_of(sim, "f")} == {"two", "three"}


def test_a_dry_run_leaves_the_volumes_as_it_found_them():
    sim = cluster(nodes(2, gpus=8), LOCAL, local("x", "n1"), local("y", "n2"), config=PREEMPT)
    sim.start(job("low", pods=2, gpus=8, priority=1), [claim(name, "local") for name in "abcde"])
    sim.start(members("hopeless", "abc", priority=9, gpus=4))
    assert sim.evicted() == []
    sim.submit(members("urgent", "de", priority=9)).run_for(100)
    assert {volume_of(sim, "d"), volume_of(sim, "e")} == {"x", "y"}
    assert sim.running("urgent") == 2


def test_no_member_is_bound_until_every_volume_is_ready():
    claims = [claim("quick", "fast"), claim("late", "slow")]
    sim = cluster(nodes(2, gpus=8), SLOW, storage_class("fast"), claims)
    sim.start(members("g", ["quick", "late"]), pod("g-2", group="g", cpu=1))
    sim.submit(job("other", gpus=8)).run(30)
    assert sim.runs() == []
    assert "a volume is provisioned for claim default/late" in sim.reason("g")
    assert "default/late" in sim.get(PodGroup, "g").status.conditions[-1].message
    assert [run.start for run in sim.run().runs()] == [60, 60, 60]


def test_a_gang_gives_its_room_back_when_time_runs_out():
    stuck = storage_class("stuck", takes="1h")
    sim = cluster(nodes(2, gpus=8), stuck, claim("data", "stuck"), bound("ready"))
    sim.start(members("g", ["data", "ready"])).submit(job("other", pods=2, gpus=8, run_for=60))
    assert sim.run(600.5).started("other") == 600
    assert "gave up after waiting 10m" in sim.reason("g")
    assert sim.run().started("g") == 3600


@pytest.mark.parametrize(
    "mishap",
    [
        pytest.param(lambda sim: sim.delete(Pod, "g-1"), id="a member is deleted"),
        pytest.param(lambda sim: sim.delete(Node, "n2"), id="a node goes"),
        pytest.param(lambda sim: sim.delete(PersistentVolumeClaim, "data"), id="a claim goes"),
    ],
)
def test_a_mishap_while_waiting_undoes_the_whole_gang(mishap):
    sim = cluster(nodes(2, gpus=8), SLOW, claim("data", "slow"), bound("ready"))
    mishap(sim.start(members("g", ["data", "ready"]), job("other", gpus=8, at=1)))
    assert (sim.run().started("g"), sim.started("other")) == (NEVER, 1)


def test_a_provisioner_may_ask_for_another_try():
    sim = cluster(nodes(1, gpus=8), SLOW, claim("data", "slow")).start(members("g", ["data"]))
    sim.patch(PersistentVolumeClaim, "data", {"metadata": {"annotations": {SELECTED_NODE: None}}})
    assert "no volume could be provisioned" in sim.run_for(0.5).reason("g")
    assert sim.run().running("g") == 1


@pytest.mark.parametrize("failure", [Failure.DENIED, Failure.UNKNOWN])
def test_a_refused_change_to_a_volume_is_made_again(failure):
    refused = []

    class Refusing(Link):
        def carry_out(self, write, now):
            if type(write) is Patch and write.target.kind is PersistentVolume and not refused:
                refused.append(write)
                self.decider.settle(write, Refusal(failure, "no"), now)
                self.wake_at = now
            else:
                super().carry_out(write, now)

    disks = [LOCAL, local("x", "n1"), local("y", "n2"), claim("a", "local"), claim("b", "local")]
    sim = simulate(nodes(2, gpus=8), disks, members("g", "ab"), link=Refusing)
    assert [run.start for run in sim.runs("g")] == [1, 1]


def test_preempting_a_gang_that_is_not_bound_yet_deletes_no_pod():
    sim = cluster(nodes(1, gpus=8), SLOW, claim("data", "slow"), config=PREEMPT)
    sim.start(members("g", ["data"], priority=1)).submit(
        job("urgent", gpus=8, priority=9, run_for=5)
    )
    assert (sim.run().started("urgent"), sim.started("g")) == (1, 60)


def test_a_volume_is_provisioned_within_the_allowed_topologies():
    zonal = storage_class("zonal", zones=["b"])
    sim = simulate(ZONED, zonal, job("a", pods=2, gpus=8, volumes=ephemeral("zonal")))
    assert sim.nodes("a") == {"b1", "b2"}
    assert sim.get(PersistentVolumeClaim, "a-w-0-scratch").selected_node == sim.node("a-w-0")


def test_members_do_not_count_on_the_same_capacity():
    pools = [capacity(n, "lvm", size, {HOST: n}) for n, size in (("n1", "25Gi"), ("n2", "10Gi"))]
    storage = [storage_class("lvm"), capacity_driver(), pools]
    sim = simulate(nodes(3), storage, job("large", pods=4, cpu=1, volumes=ephemeral("lvm")))
    assert "not enough storage of class lvm" in sim.reason("large")
    sim.submit(job("a", pods=3, cpu=1, volumes=ephemeral("lvm"))).run()
    assert sorted(run.node for run in sim.runs()) == ["n1", "n1", "n2"]
    assert not [each for each in sim.events() if "undone" in each.message]


def test_members_that_share_a_single_node_claim_find_the_node_that_holds_them_all():
    sizes = [node("n1", gpus=2, cpu=640), node("n2", gpus=3, cpu=4)]
    shared = gang("g", 3, gpus=1, cpu=1, volumes=mounts("data"))
    assert simulate(sizes, SLOW, claim("data", "slow"), shared).nodes("g") == {"n2"}


def test_members_that_share_a_many_node_claim_end_up_within_its_reach():
    drivers = [csi_node(each["metadata"]["name"], keys=[ZONE]) for each in ZONED]
    data = claim("data", "slow", mode="ReadWriteMany")
    busy = [
        pod(f"busy-{name}", node=name, cpu=cpu) for name, cpu in (("a2", 32), ("b1", 8), ("b2", 16))
    ]
    sim = simulate(
        ZONED, drivers, SLOW, data, busy, gang("g", 2, gpus=8, cpu=1, volumes=mounts("data"))
    )
    assert (sim.nodes("g"), sim.started("g")) == ({"a1", "a2"}, 60)
    assert any("cannot reach" in each.message for each in sim.events("g"))


@pytest.mark.parametrize("late", [True, False])
def test_a_job_is_admitted_before_its_ephemeral_claims_exist(late):
    marks = {
        "storageclass.kubernetes.io/is-default-class": "true",
        "lahar.dev/provision-time": "9s",
    }
    scratch = ephemeral()
    del scratch[0]["ephemeral"]["volumeClaimTemplate"]["spec"]["storageClassName"]
    sim = simulate(
        nodes(2, gpus=8),
        storage_class("standard", late=late, annotations=marks),
        job("a", pods=2, gpus=8, volumes=scratch),
        job("later", gpus=8, at=1),
    )
    assert (sim.started("a"), sim.running("a"), sim.running("later")) == (9, 2, 0)


def test_a_jobs_own_volumes_count_before_it_has_pods():
    own = {"volumes": [{"mountPath": "/data", "volumeClaimName": "data"}]}
    sim = simulate(ZONED, bound("data", near=(ZONE, "c")), job("a", gpus=8, spec=own))
    assert "out of reach of volume data" in sim.reason("a")


def test_an_ephemeral_claim_must_belong_to_the_pod():
    sim = simulate(nodes(1), bound("p-scratch"), pod("p", cpu=1, volumes=ephemeral()))
    assert "does not belong to the pod" in sim.reason("p")


def test_a_volume_counts_once_against_the_attach_limit():
    sim = cluster(nodes(1), csi_node("n1", limit=2), [bound(name) for name in "xyz"])
    for name, claims in (("a", "xy"), ("b", "y"), ("c", "z")):
        sim.start(job(name, cpu=1, volumes=mounts(*claims), run_for=100 if name == "a" else None))
    assert "attach limit" in sim.reason("c")
    assert [sim.run().started(name) for name in "abc"] == [0, 1, 100]


@pytest.mark.parametrize(
    ("storage", "wanted", "host"),
    [
        pytest.param([bound("x"), bound("y"), csi_node("n1", limit=1)], "y", "n1", id="limit"),
        pytest.param(bound("x", "ReadWriteOncePod"), "x", "n2", id="ReadWriteOncePod"),
    ],
)
def test_eviction_frees_a_volume(storage, wanted, host):
    sim = cluster(nodes(2), storage, config=PREEMPT)
    on_n1 = {"cpu": 1, "priority": 1, "nodeSelector": {HOST: "n1"}}
    sim.start(job("user", volumes=mounts("x"), **on_n1), job("bystander", **on_n1))
    sim.submit(job("urgent", cpu=1, priority=9, volumes=mounts(wanted), nodeSelector={HOST: host}))
    assert (sim.run().evicted(), sim.started("urgent")) == (["user-w-0"], 31)


@pytest.mark.parametrize("seed", range(8))
def test_random_gangs_start_whole_with_bound_volumes_in_reach_through_restarts(seed):
    pick = random.Random(seed).choice
    hosts = [each["metadata"]["name"] for each in ZONED]
    disks = [local(f"d{n}", pick(hosts), pick(["10Gi", "20Gi"])) for n in range(8)]
    drivers = [csi_node(name, limit=pick([2, 4]), keys=[pick([ZONE, HOST])]) for name in hosts]
    sim = cluster(ZONED, LOCAL, SLOW, disks, drivers, config=PREEMPT)
    for number in range(10):
        names = [f"c{number}-{pick('abc')}" for _ in range(pick([1, 2, 3]))]
        for name in sorted(set(names)):
            kind = pick(["local", "slow"])
            mode = "ReadWriteOnce" if kind == "local" else pick(["ReadWriteOnce", "ReadWriteMany"])
            sim.submit(claim(name, kind, pick(["5Gi", "20Gi"]), mode))
        sizes = {"gpus": pick([2, 4, 8]), "priority": pick([1, 5]), "run_for": pick([40, 200])}
        sim.submit(members(f"g{number}", names, **sizes)).run_for(pick([1, 30, 70]))
        if pick([False, False, True]):
            sim.simulation.links[1].connect(Scheduler(parse_config(PREEMPT), validate=True))
    runs = sim.run().runs()

    assert len({run.job for run in runs}) >= 3
    assert len({(run.job, run.start) for run in runs}) == len({run.job for run in runs})
    given = [each.spec.claim_ref.key for each in sim.all(PersistentVolume) if each.spec.claim_ref]
    assert len(given) == len(set(given))
    for each in (each for each in sim.all(Pod) if each.spec.node_name):
        name = volume_of(sim, each.spec.volumes[0].persistent_volume_claim.claim_name)
        (term,) = sim.get(PersistentVolume, name).spec.node_affinity.required.node_selector_terms
        assert matches(term.match_expressions, sim.get(Node, each.spec.node_name).metadata.labels)


def _elastic(claims):
    """A group that starts with one pod, and has a pod for each of these claims."""
    members = [
        pod(f"member-{i}", group="group", cpu=1, volumes=mounts(name))
        for i, name in enumerate(claims)
    ]
    return [pod_group("group", 1), members]


@pytest.mark.parametrize("actions", ["enqueue, allocate", "enqueue, allocate, preempt, reclaim"])
def test_the_work_for_an_elastic_job_with_a_claim_for_each_pod_grows_linearly(actions):
    def calls(count):
        names = [f"data-{i}" for i in range(count)]
        sim = cluster(
            nodes(2),
            storage_class("disk"),
            [claim(name, "disk") for name in names],
            _elastic(names),
            config=config(actions, "priority gang", "predicates proportion"),
            validate=False,
        )
        with cProfile.Profile() as profile:
            sim.run(10)
        assert sim.running("group") == count
        return sum(entry.callcount for entry in profile.getstats())

    assert calls(100) < 4.2 * calls(25)


def test_the_work_for_an_elastic_job_with_ephemeral_claims_grows_linearly():
    def calls(count):
        sweep = job("sweep", pods=count, minimum=1, cpu=1, volumes=ephemeral("disk"))
        sim = cluster(nodes(2), storage_class("disk"), sweep, validate=False)
        with cProfile.Profile() as profile:
            sim.run(10)
        assert sim.running("sweep") == count
        return sum(entry.callcount for entry in profile.getstats())

    assert calls(100) < 4.2 * calls(25)


def test_an_extra_pod_is_not_held_back_by_the_claims_of_the_pods_before_it():
    sim = simulate(
        node("small", cpu=1),
        node("large"),
        bound("first", near=(HOST, "small")),
        bound("no-room", near=(HOST, "small")),
        bound("last", near=(HOST, "large")),
        _elastic(["first", "missing", "no-room", "last"]),
        until=10,
    )
    assert [sim.node(f"member-{i}") for i in range(4)] == ["small", None, None, "large"]


def test_storage_that_is_being_provisioned_stays_counted_across_a_new_configuration():
    storage = [storage_class("lvm", takes="60s"), capacity_driver()]
    sim = cluster(
        node("n1"),
        [*storage, capacity("pool", "lvm", "15Gi", {HOST: "n1"})],
        [claim(name, "lvm") for name in "ab"],
        pod("first", cpu=1, volumes=mounts("a")),
    ).run(10)

    sim.scheduler.configure(parse_config(PREEMPT))
    sim.submit(pod("second", cpu=1, volumes=mounts("b"))).run(20)
    assert not sim.get(PersistentVolumeClaim, "b").selected_node

    sim.run(200)
    assert (sim.started("first"), sim.running("second")) == (60, 0)
